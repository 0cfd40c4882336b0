"""lm_checks against statsmodels' tests of residuals, and against the regressions that define the tests of instruments."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats import diagnostic, stattools

import duckdb_lm


@pytest.fixture
def data(con):
    rng = np.random.default_rng(5)
    n = 400
    d = pd.DataFrame(rng.normal(size=(n, 5)), columns=["x", "z1", "z2", "z3", "u"])
    d = d.assign(
        i=rng.permutation(n), f=rng.choice(list("abcdefghijk"), n), k=rng.integers(0, 9, n), g=np.arange(n) % 2
    )
    d = d.assign(e1=d.z1 + d.u + rng.normal(size=n), e2=d.z2 - d.z3 + rng.normal(size=n), w=rng.uniform(1, 3, n))
    d["y"] = 1 + d.x + 0.2 * d.x**2 + d.e1 + d.u * np.exp(d.x / 3) + np.sin(d.i / 3)
    d["gaps"] = d.y.where(d.i % 17 > 0)
    con.register("frame", d)
    con.execute("CREATE TABLE t AS FROM frame")
    return d


def statistics(con, call):
    return np.array(con.execute(f"SELECT statistic, df, df_residual, p_value FROM lm_checks({call})").fetchall(), float)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("gaps ~ x + e1", "gaps ~ x + e1"), ("y ~ x * f", "y ~ x * f"), ("gaps ~ x + e1 | f", "gaps ~ x + e1 + f")],
)
@pytest.mark.parametrize("lags", [1, 9])
def test_residuals_of_each_group(con, data, ours, theirs, lags):
    expected = []
    for _, part in data.sort_values("i").groupby("g"):
        fit = smf.ols(theirs, part).fit()
        larger = smf.ols(f"{theirs} + I(h**2) + I(h**3)", part.assign(h=fit.fittedvalues)).fit()
        expected += [
            diagnostic.het_breuschpagan(fit.resid, fit.model.exog)[:2],
            larger.compare_f_test(fit)[:2],
            stattools.jarque_bera(fit.resid)[:2],
            (stattools.durbin_watson(fit.resid), np.nan),
            diagnostic.acorr_breusch_godfrey(fit, lags)[:2],
        ]
    found = statistics(con, f"'{ours}', t, order_by := i, lags := {lags}, group_by := g")
    np.testing.assert_allclose(found[:, [0, 3]], expected, rtol=1e-6)


def test_a_large_constant_in_the_response_changes_no_test(con, data):
    np.testing.assert_allclose(statistics(con, "'y + 1e7 ~ x', t"), statistics(con, "'y ~ x', t"), rtol=1e-5)


def test_what_cannot_be_tested_is_null(con, data):
    assert np.isnan(statistics(con, "'y ~ f', t")[1, 0])  # the fitted values' powers are dummies again
    assert np.isnan(statistics(con, "'2 * x + 1 ~ x', t, order_by := i")[:, 0]).all()
    assert np.isnan(statistics(con, "'y ~ x', t, group_by := i, order_by := i")[:, 0]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("'y ~ x', t, order_by := k", "tie on k"),
        ("'y ~ x', t, order_by := gaps", "gaps is NULL"),
        ("'y ~ x', t, weights := w", "without weights"),
        ("'y ~ x', t, lags := 2", "needs order_by"),
        ("'y ~ x', t, se := 'HC1'", "needs classical errors"),
        ("'y ~ x | f + k', t", "several absorbed factors lacks"),
        ("'y ~ x | e1 ~ z1', t, order_by := i", "Leave out order_by"),
        ("models := 'FROM lm_fit(''y ~ x'', t)'", "needs the fitted rows"),
    ],
)
def test_refusals(con, data, call, message):
    with pytest.raises(duckdb.Error, match=message):
        statistics(con, call)


@pytest.mark.parametrize("absorbed", ["", " | f", " | f + k"])
@pytest.mark.parametrize(
    "errors", ["", ", se := 'HC1'", ", cluster := k", ", cluster := [f, k]", ", se := 'HAC', order_by := i"]
)
def test_instruments_are_tested_by_their_own_regressions(con, data, absorbed, errors):
    options = f", weights := w{errors}"
    first = f"x + z1 + z2 + z3{absorbed}"
    con.execute(f"""
        CREATE TABLE u AS SELECT t.*, a.residual AS v1, b.residual AS v2
        FROM t JOIN lm_residuals('e1 ~ {first}', 't', weights := 'w') AS a USING (i)
        JOIN lm_residuals('e2 ~ {first}', 't', weights := 'w') AS b USING (i)""")
    excluded = ["z1 = 0", "z2 = 0", "z3 = 0"]
    tests = [
        (f"e1 ~ {first}", excluded),
        (f"e2 ~ {first}", excluded),
        (f"y ~ x + e1 + e2 + v1 + v2{absorbed}", ["v1 = 0", "v2 = 0"]),
    ]
    columns = "SELECT f_value, df, df_residual, p_value"
    expected = [
        con.execute(f"{columns} FROM lm_hypothesis('{text}', u, {equations}{options})").fetchone()
        for text, equations in tests
    ]
    found = statistics(con, f"'y ~ x{absorbed} | e1 + e2 ~ z1 + z2 + z3', t{options}")
    # A two-way covariance that must be made definite depends on which columns span the augmented regression.
    count = 2 if "[" in errors else 3
    np.testing.assert_allclose(found[:count], np.array(expected[:count], float), rtol=1e-7)
    assert found[3, 1] == 1


def test_python_checks_a_model_that_was_fitted_with_robust_errors(con, data):
    table = duckdb_lm.lm("y ~ x", "t", se="HC1", con=con).checks("i", se="classical")
    assert table.fetchall() == [pytest.approx(row) for row in con.execute("FROM lm_checks('y ~ x', t, i)").fetchall()]
