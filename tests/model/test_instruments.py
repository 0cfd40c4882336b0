"""Two-stage least squares, against the textbook's two regressions."""

import numpy as np
import pandas as pd
import pytest

import duckdb_lm


@pytest.fixture
def rows(con):
    random = np.random.default_rng(0)
    n = 400
    rows = pd.DataFrame({name: random.normal(size=n) for name in ["u", "c", "z1", "z2", "z3", "x1", "x2", "y"]})
    for name, count in [("firm", 20), ("year", 5), ("site", 15), ("g", 2)]:
        rows[name] = random.integers(count, size=n)
    rows["id"] = np.arange(n)
    rows["judge"] = random.choice(["a", "b", "c", "d"], n)
    rows["kind"] = random.choice(["p", "q"], n)
    rows["w"] = random.uniform(0.5, 2, n)
    rows["z1"] += 50
    rows["x1"] += rows.z1 + rows.u + (rows.judge == "b") + np.sin(rows.firm)
    rows["x2"] += rows.z2 - rows.z3 + rows.u
    rows["y"] += rows.x1 - rows.x2 + rows.c + rows.u + rows.year
    con.from_df(rows).create("t")
    return rows.assign(one=1.0, q=1.0 * (rows.kind == "q")).eval("x1q = x1 * q\nz1q = z1 * q")


def numbers(con, sql):
    return np.array(con.execute(sql).fetchall(), float)


def matrix(rows, names):
    """A name in capitals stands for dummies."""
    columns = [
        pd.get_dummies(rows[name.lower()], drop_first=True) if name.isupper() else rows[[name]]
        for name in names.split()
    ]
    return np.hstack(columns).astype(float)


MODELS = [
    ("c | x1 ~ z1", "one x1 c", "one c z1", ""),
    ("1 | x1 ~ z1", "one x1", "one z1", ""),
    ("c | x1 + x2 ~ z1 + z2 + z3", "one x1 x2 c", "one c z1 z2 z3", ""),
    ("0 + c | x1 ~ z1 + z2", "x1 c", "c z1 z2", ""),
    ("0 | x1 ~ judge", "x1", "one JUDGE", ""),
    ("kind | x1 ~ judge", "one x1 q", "one q JUDGE", ""),
    ("kind | x1 + x1:kind ~ z1 + z1:kind", "one x1 x1q q", "one q z1 z1q", ""),
    ("c | x1 ~ z1 + I(2 * z1) + I(c + z1)", "one x1 c", "one c z1", ""),
    ("c | firm | x1 ~ z1 + judge", "x1 c", "c z1 JUDGE", "one FIRM"),
    ("1 | firm | x1 ~ z1 + I(sin(firm))", "x1", "z1", "one FIRM"),
    ("c | firm + year | x1 + x2 ~ z1 + z2 + z3 + judge", "x1 x2 c", "c z1 z2 z3 JUDGE", "one FIRM YEAR"),
    ("kind | firm + year | x1 + x1:kind ~ z1 + z1:kind", "x1 x1q q", "q z1 z1q", "one FIRM YEAR"),
]


@pytest.mark.parametrize(("formula", "regressors", "instruments", "absorbed"), MODELS)
def test_two_stages(con, rows, formula, regressors, instruments, absorbed):
    root = np.sqrt(rows[["w"]].to_numpy())
    observed = matrix(rows, f"{regressors} {absorbed}")
    x = root * observed
    z = root * matrix(rows, f"{instruments} {absorbed}")
    y = root[:, 0] * rows.y.to_numpy()
    inverse = np.linalg.pinv(z @ np.linalg.pinv(z) @ x)
    estimates = inverse @ y
    residuals = y - x @ estimates
    n, rank = x.shape
    shown = len(regressors.split())
    scores = (inverse * residuals).T
    sums = pd.DataFrame(scores).groupby(rows.site).sum().to_numpy()
    covariances = {
        "": inverse @ inverse.T * (residuals @ residuals) / (n - rank),
        ", se := 'HC1'": scores.T @ scores * n / (n - rank),
        ", cluster := site": sums.T @ sums * 15 / 14 * (n - 1) / (n - rank),
    }
    call = f"'y ~ {formula}', t, weights := w"
    slopes = slice(int(regressors.startswith("one")), shown)
    total = rows.y - (np.average(rows.y, weights=rows.w) if "one" in regressors + absorbed else 0)
    r_squared = 1 - residuals @ residuals / (rows.w @ total**2)
    for errors, covariance in covariances.items():
        expected = np.column_stack([estimates, np.sqrt(np.diag(covariance))])[:shown]
        np.testing.assert_allclose(numbers(con, f"SELECT estimate, std_error FROM lm({call}{errors})"), expected, 1e-7)
        wald = estimates[slopes] @ np.linalg.solve(covariance[slopes, slopes], estimates[slopes])
        found = numbers(con, f"SELECT f_value, df_residual, r_squared, aic FROM lm_summary({call}{errors})")
        np.testing.assert_allclose(found[0], [wald / len(estimates[slopes]), n - rank, r_squared, np.nan], 1e-7)
        found = numbers(
            con, f"SELECT p_value FROM lm_hypothesis({call.replace(', w', ', hypothesis := $$x1 = 0$$, w')}{errors})"
        )
        np.testing.assert_allclose(
            found, numbers(con, f"SELECT p_value FROM lm({call}{errors}) WHERE term = 'x1'"), 1e-6
        )
    found = numbers(con, f"SELECT fitted, residual FROM lm_residuals({call}) ORDER BY id")
    np.testing.assert_allclose(found, np.column_stack([observed @ estimates, residuals / root[:, 0]]), atol=1e-8)
    con.execute("CREATE TABLE fresh AS SELECT id, x1, x2, c, kind, firm, year FROM t")
    found = numbers(con, f"SELECT predicted, std_error FROM lm_predict({call}, newdata := fresh) ORDER BY id")
    np.testing.assert_allclose(found[:, 0], observed @ estimates, atol=1e-8)
    if "YEAR" not in absorbed:
        expected = np.sqrt(np.einsum("ij,jk,ik->i", observed, covariances[""], observed))
        np.testing.assert_allclose(found[:, 1], expected, 1e-6)
    if not absorbed:
        found = numbers(con, f"SELECT std_error FROM lm_predict({call}, newdata := fresh, se := 'HC1') ORDER BY id")
        expected = np.sqrt(np.einsum("ij,jk,ik->i", observed, covariances[", se := 'HC1'"], observed))
        np.testing.assert_allclose(found[:, 0], expected, 1e-6)


@pytest.mark.parametrize("absorbed", ["", "| firm", "| firm + year"])
@pytest.mark.parametrize("errors", ["", ", cluster := site"])
def test_a_group_without_enough_instruments_has_no_estimates(con, rows, absorbed, errors):
    con.execute("UPDATE t SET z1 = 2 * c + 1 WHERE g = 0")
    formula = f"'y ~ c {absorbed} | x1 ~ z1'"
    grouped = f"{formula}, t, group_by := g{errors}"
    assert con.execute(f"SELECT count(estimate) FROM lm({grouped}) WHERE g = 0").fetchall() == [(0,)]
    summary = con.execute(f"SELECT sigma, r_squared, f_value, fit_status FROM lm_summary({grouped}) WHERE g = 0")
    assert summary.fetchall() == [(None, None, None, "rank_deficient")]
    np.testing.assert_allclose(
        numbers(con, f"SELECT estimate, std_error FROM lm({grouped}) WHERE g = 1"),
        numbers(con, f"SELECT estimate, std_error FROM lm({formula}, 'FROM t WHERE g = 1'{errors})"),
    )
    fitted = f"SELECT count(fitted) FROM lm_residuals({formula}, t, group_by := g) WHERE g = 0"
    assert con.execute(fitted).fetchall() == [(0,)]
    with pytest.raises(Exception, match="too few instruments"):
        con.execute(f"FROM lm({formula}, 'FROM t WHERE g = 0'{errors})").fetchall()


@pytest.mark.parametrize("formula", ["y ~ c + kind | x1 ~ z1 + judge", "y ~ c | firm | x1 ~ z1 + z2"])
def test_stored_merged_and_on_dask(con, rows, formula):
    import dask.dataframe

    from duckdb_lm.integrations.dask import lm

    whole = duckdb_lm.lm(formula, "t", con=con)
    con.execute(f"CREATE TABLE fits AS FROM lm_fit('{formula}', t, group_by := site)")
    first = duckdb_lm.lm(formula, con.sql("FROM t WHERE g = 0"), con=con)
    for other in (
        duckdb_lm.load(con.sql("FROM lm_merge(fits)"), formula=formula, con=con),
        first.update(con.sql("FROM t WHERE g = 1")),
        lm(formula, dask.dataframe.from_pandas(rows, npartitions=3), con=con),
    ):
        pd.testing.assert_frame_equal(other.coefficients().df(), whole.coefficients().df())
        fresh = con.sql("SELECT c, kind, firm, x1 FROM t")
        pd.testing.assert_frame_equal(other.predict(fresh).df(), whole.predict(fresh).df())
        pd.testing.assert_frame_equal(other.residuals("t").df(), whole.residuals().df())
        assert "x1" in repr(other)


def test_partitions_need_not_be_identified_alone(con, rows):
    import dask.dataframe

    from duckdb_lm.integrations.dask import lm

    formula = "y ~ c | x1 ~ g"
    parts = dask.dataframe.from_pandas(rows.sort_values("g", ignore_index=True), npartitions=4)
    expected = duckdb_lm.lm(formula, "t", con=con).coefficients().df()
    pd.testing.assert_frame_equal(lm(formula, parts, con=con).coefficients().df(), expected)


def test_model_matrix_and_means_use_the_regressors(con, rows):
    fit = duckdb_lm.lm("y ~ kind | x1 ~ z1 + judge", "t", con=con)
    columns = fit.model_matrix().df().drop(columns="row_number")
    assert list(columns) == ["(Intercept)", "x1", "kindq"]
    np.testing.assert_allclose(columns, matrix(rows, "one x1 q"))
    intercept, slope, gap = fit.coefficients().df().estimate
    expected = intercept + slope * rows.x1.mean() + np.array([0, gap])
    np.testing.assert_allclose(fit.means("kind").df().estimate, expected)
    np.testing.assert_allclose(abs(fit.pairs("kind").df().estimate), abs(gap))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x1 + c | z1 + c",
        "y ~ x1 + c | . - x1 + z1",
        "y ~ c | x1 | z1",
        "y ~ c | firm | (x1 ~ z1)",
        "y ~ c | 0 | (x1 ~ z1) | firm",
        "y ~ c + (x1 = z1)",
        "y ~ c + [x1 ~ z1]",
        "y ~ x1 | z1",
        "y ~ x1 | z1 + z2",
    ],
)
def test_other_spellings_are_told_ours(con, rows, formula):
    with pytest.raises(Exception, match=r"\| x ~ z"):
        con.execute(f"FROM lm('{formula}', t)").fetchall()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lm('y ~ c | x1 + x2 ~ z1', t)", "too few instruments"),
        ("lm('y ~ c | x1 ~ c', t)", "too few instruments"),
        ("lm('y ~ c | judge ~ z1', t)", "too few instruments"),
        ("lm('y ~ c | firm | x1 ~ I(sin(firm))', t)", "too few instruments"),
        ("lm('y ~ c | firm + year | x1 ~ I(sin(firm) + year)', t)", "too few instruments"),
        ("lm('y ~ x1:kind | x1 ~ z1', t)", "its own instrument"),
        ("lm('y ~ c | x1 ~ z1 + x1:kind', t)", "its own instrument"),
        ("lm('y ~ c | x1 ~ z1', t, se := 'HC3')", "HC3"),
        ("lm_pairs('y ~ c | x1 ~ judge', t, judge)", "only an instrument"),
        ("lm_anova('y ~ c | x1 ~ z1', t)", "lm_hypothesis"),
        ("lm_compare(['y ~ 1 | x1 ~ z1', 'y ~ c | x1 ~ z1'], t)", "lm_hypothesis"),
    ],
)
def test_refusals(con, rows, call, message):
    with pytest.raises(Exception, match=message):
        con.execute(f"FROM {call}").fetchall()


@pytest.mark.parametrize("term", ["(judge ~ '[ab]')::INT", "(g = 1)::INT", "I(judge ~ 'a')", "I(x1 + fe(x2))"])
def test_sql_that_looks_like_another_tool_is_sql(con, rows, term):
    con.execute("CREATE MACRO fe(x) AS x * x")
    formula = f"y ~ c + {term}"
    assert duckdb_lm.lm(formula, "t", con=con).coefficients().df().estimate.count() == 3
