"""Models with robust errors or several absorbed factors, stored. The expected values are statsmodels', with dummies."""

import base64
import json
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import duckdb_lm

FIXTURES = json.loads((Path(__file__).parents[1] / "fixtures" / "format_3.json").read_text())


@pytest.fixture
def rows(con):
    rng, n = np.random.default_rng(5), 400
    rows = pd.DataFrame({"g": np.arange(n) % 2, "x": rng.normal(size=n), "f": rng.choice(list("pqr"), n)})
    rows = rows.assign(a=rng.integers(0, 8, n), b=rng.integers(0, 4, n), c=rng.integers(0, 20, n))
    rows = rows.assign(y=rows.x * (rows.f == "q") + rows.a / 4 + rng.normal(size=n) * (1 + rows.b))
    con.register("t", rows)
    return rows


@pytest.mark.parametrize("name", FIXTURES)
def test_format_3_opens(con, name):
    case = FIXTURES[name]
    con.execute("CREATE TABLE m AS SELECT ? AS fit", [base64.b64decode(case["fit"])])
    assert con.sql("SELECT estimate, std_error FROM lm(models := 'm') WHERE term = 'x'").fetchall() == [
        approx(case["x"])
    ]
    new = "SELECT 'q' AS f, 1.5 AS x, 2 AS a, 'v' AS b, 1 AS d"
    predicted = duckdb_lm.load("m", case["formula"], con=con).predict(new).project("predicted")
    assert predicted.fetchall() == [(approx(case["predicted"]),)]


@pytest.mark.parametrize("absorbed", ["", "| a", "| a + b"])
@pytest.mark.parametrize("se", ["classical", "HC1"])
def test_other_contrasts_and_type_3_tests(con, rows, absorbed, se):
    dummies = {"": "", "| a": "+ C(a)", "| a + b": "+ C(a) + C(b)"}[absorbed]
    fit = smf.ols(f"y ~ x * C(f, Sum) {dummies}", rows).fit(cov_type=se.replace("classical", "nonrobust"))
    con.execute(f"CREATE TABLE m AS FROM lm_fit('y ~ x * f {absorbed}', 't', se := '{se}')")
    table = con.sql("FROM lm(models := 'm', contrasts := 'sum')").df().set_index("term")
    assert table.loc["x", ["estimate", "std_error"]].tolist() == approx([fit.params["x"], fit.bse["x"]])
    assert table.std_error["f2"] == approx(fit.bse["C(f, Sum)[S.q]"])
    for source in ("models := 'm'", f"'y ~ x * f {absorbed}', 't', se := '{se}'"):
        tests = con.sql(f"FROM lm_anova({source}, type := 3)").df().set_index("term")
        assert tests.f_value["x"] == approx(fit.tvalues["x"] ** 2)
    effects = [con.sql(f"FROM lm_effects({source}, contrasts := 'sum')").df() for source in ("models := 'm'", source)]
    pd.testing.assert_frame_equal(*effects, atol=1e-9)


def test_a_saved_model_keeps_its_errors(con, rows, tmp_path):
    fit = duckdb_lm.lm("y ~ x + f | a + b", rows, cluster="c", con=con)
    fit.save(tmp_path / "m.parquet")
    loaded = duckdb_lm.load(tmp_path / "m.parquet", con=con)
    assert str(loaded) == str(fit)
    assert loaded.errors == "clustered by c"
    classical = smf.ols("y ~ x + f + C(a) + C(b)", rows).fit().bse["x"]
    assert loaded.coefficients(se="classical").df().std_error[0] == approx(classical)
    assert con.sql(f"FROM lm(models := '{tmp_path}/m.parquet', se := 'classical')").df().std_error[0] == approx(
        classical
    )
    with pytest.raises(duckdb_lm.LmError, match="needs the fitted rows"):
        loaded.coefficients(se="HC0")


def test_models_from_several_calls_and_failed_groups_are_read_together(con, rows):
    sources = [
        "FROM t WHERE g = 0",
        "FROM t WHERE g = 1 AND f <> 'p'",
        "SELECT * REPLACE (2 AS g, NULL + y AS y) FROM t",
    ]
    stored = " UNION ALL ".join(f"FROM lm_fit('y ~ x + f | a + b', ${k}, 'g', se := 'HC1')" for k in (1, 2, 3))
    con.execute(f"CREATE TABLE m AS {stored}", sources)
    errors = con.sql("SELECT std_error FROM lm(models := 'm') WHERE term = 'x'").fetchall()
    fits = [smf.ols("y ~ x + f + C(a) + C(b)", con.sql(each).df()).fit(cov_type="HC1") for each in sources[:2]]
    assert errors == [(approx(fits[0].bse["x"]),), (approx(fits[1].bse["x"]),), (None,)]
    predicted = con.sql("FROM lm_predict('y ~ x + f | a + b', newdata := 't', models := 'm', group_by := 'g')").df()
    assert predicted.query("g == 1 and f != 'p'").predicted.tolist() == approx(fits[1].fittedvalues.tolist())
    assert predicted.query("g == 1 and f == 'p'").predicted.isna().all()
    with pytest.raises(duckdb.Error, match="merges"):
        con.sql("FROM lm_merge('m')").fetchall()
    with pytest.raises(duckdb_lm.LmError, match="merges"):
        duckdb_lm.load("SELECT fit FROM m", con=con)


@pytest.mark.parametrize(
    ("absorbed", "kept"),
    [("a + b", "a // 4 == b // 2"), ("a + b + total", "a >= 0"), ("a^g + b", "a + g > 0")],
    ids=["islands", "entangled", "combinations"],
)
def test_sql_of_several_factors_predicts_just_what_is_estimable(con, rows, absorbed, kept):
    rows = rows.assign(total=rows.a + rows.b)
    fitted = rows.query(kept, engine="python")
    new = rows.assign(total=np.where(rows.c < 5, rows.total // 2, rows.total))

    def matrix(data):
        columns = {"a + b": "C(a) + C(b)", "a + b + total": "C(a) + C(b) + C(total)"}.get(absorbed, "C(a):C(g) + C(b)")
        return smf.ols(f"y ~ x + {columns}", pd.concat([rows, data])).exog[len(rows) :]

    inverse = np.linalg.pinv(matrix(fitted), 1e-10)
    is_estimable = np.isclose(matrix(new) @ inverse @ matrix(fitted), matrix(new), atol=1e-8).all(axis=1)
    expected = np.where(is_estimable, matrix(new) @ inverse @ fitted.y.to_numpy(), np.nan)
    assert 0 < is_estimable.sum() < len(new)
    formula = f"y ~ x | {absorbed}"
    fit = duckdb_lm.load(duckdb_lm.lm(formula, fitted, con=con).models(), formula, con=con)
    con.register("new", new)
    with sqlite3.connect(":memory:") as other:
        new.to_sql("new", other, index=False)
        elsewhere = pd.read_sql(fit.to_sql("new", "sqlite"), other)
    for table in (fit.predict("new").df(), con.sql(fit.to_sql("new")).df(), elsewhere):
        np.testing.assert_allclose(table.predicted.astype(float), expected, atol=1e-8)


@pytest.mark.parametrize("errors", [("classical", "HC3"), ("HC3", "classical")])
def test_loaded_models_may_differ_in_their_errors(con, rows, errors):
    stored = (f"FROM lm_fit('y ~ x', 'FROM t WHERE g = {g}', 'g', se := '{se}')" for g, se in enumerate(errors))
    loaded = duckdb_lm.load(" UNION ALL ".join(stored), con=con)
    fits = [smf.ols("y ~ x", rows[rows.g == g]).fit() for g in (0, 1)]
    own = [fit.HC3_se["x"] if se == "HC3" else fit.bse["x"] for fit, se in zip(fits, errors, strict=True)]
    assert loaded.coefficients().df().std_error[1::2].tolist() == approx(own)
    assert loaded.coefficients(se="classical").df().std_error[1::2].tolist() == approx([fit.bse["x"] for fit in fits])
    for refused in (loaded.anova, lambda: loaded.coefficients(se="HC3")):
        with pytest.raises(duckdb_lm.LmError, match="lacks"):
            refused()


def test_a_clustered_model_gives_classical_errors_when_asked(con, rows):
    found = duckdb_lm.lm("y ~ x", rows, cluster="c", con=con).coefficients(se="classical").df()
    assert found.std_error.tolist() == approx(smf.ols("y ~ x", rows).fit().bse.tolist())
