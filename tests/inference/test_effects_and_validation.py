"""Effects against fitted values, the triangle against NumPy, and cross-validation against refitting."""

import contextlib

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference import load, sample

import duckdb_lm


@pytest.fixture(scope="module")
def con():
    random = np.random.default_rng(5)
    n = 150
    frame = pd.DataFrame({name: random.normal(size=n) for name in ("x", "z", "e")})
    frame = frame.assign(i=range(n), g=random.integers(2, size=n), k=random.integers(7, size=n))
    frame = frame.assign(f=random.choice(list("abc"), n), h=random.choice(list("pq"), n), w=random.uniform(1, 3, n))
    frame = frame.assign(firm=random.integers(12, size=n), x=frame.x + frame.z + 50)
    frame["y"] = frame.x + frame.firm + frame.e
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE t AS SELECT *, if(i = 0, 'lone', f) AS rare, nullif(k, 2) AS gaps FROM frame")
        yield connection


@pytest.mark.parametrize("contrasts", ["treatment", "sum"])
@pytest.mark.parametrize(
    "formula",
    ["y ~ x * f * h", "y ~ x * f | firm", "y ~ x * f | firm + k", "y ~ 1 | firm", "y ~ h | firm | x ~ z",
     "y ~ h | firm + k | x ~ z"],
)  # fmt: skip
def test_effects_add_up_to_the_fitted_values(con, formula, contrasts):
    fit = duckdb_lm.lm(formula, "t", group_by="g", weights="w", contrasts=contrasts, con=con)
    effects = {row[:3]: row[3] for row in fit.effects().fetchall()}
    for row in fit.residuals().df().to_dict("records"):
        total = 0.0
        for term in {key[1] for key in effects}:
            names = term.split(":")
            level = ":".join(str(row[name]) for name in names if name not in ("x", "(Intercept)")) or None
            total += effects[row["g"], term, level] * (row["x"] if "x" in names else 1)
        assert total == pytest.approx(row["fitted"])


def test_later_absorbed_factors_start_at_zero(con):
    rows = con.sql("SELECT level, estimate FROM lm_effects('y ~ x | firm + k', t) WHERE term = 'k'").fetchall()
    assert rows[0] == ("0", 0.0)
    assert [level for level, _ in rows] == list("0123456")


def test_effects_of_polynomials_indicators_and_aliased_columns(con):
    formula = "'y ~ poly(z, 2) + i(f, ref = ''b'') + x + I(2 * x)'"
    effects = con.sql(f"FROM lm_effects({formula}, t, se := 'HC1')").fetchall()
    coefficients = con.sql(f"SELECT estimate, std_error FROM lm({formula}, t, se := 'HC1')").fetchall()
    assert [row[2:] for row in effects if row[1] == "b"] == [(0, 0)]
    assert [row[2:] for row in effects if row[1] != "b"] == [pytest.approx(row) for row in coefficients]
    assert effects[1][:2] == ("poly(z, 2)1", None)


def test_the_triangle_with_an_absorbed_factor_is_of_the_centred_columns(con):
    frame = con.sql("FROM t").df()
    columns = frame[["x", "z", "y"]] - frame.groupby("firm")[["x", "z", "y"]].transform("mean")
    expected = np.linalg.qr(columns.to_numpy(), mode="r")
    expected *= np.sign(np.diag(expected))[:, None]
    found = con.sql("FROM lm_qr('y ~ x + z + I(x + z) | firm', t)").df()
    assert found.value.tolist() == pytest.approx(expected[np.triu_indices(3)])


def refitted(con, formula, folds, where):
    parts = []
    for (fold,) in con.sql(f"SELECT DISTINCT {folds} FROM t WHERE {where} AND {folds} IS NOT NULL").fetchall():
        fit = duckdb_lm.lm(formula, f"FROM t WHERE {where} AND {folds} <> {fold}", weights="w", con=con)
        parts.append(fit.predict(f"FROM t WHERE {where} AND {folds} = {fold}").df())
    rows = pd.concat(parts).dropna(subset="predicted")
    error = rows.y - rows.predicted
    mse = np.average(error**2, weights=rows.w)
    variance = np.average((rows.y - np.average(rows.y, weights=rows.w)) ** 2, weights=rows.w)
    return len(rows), mse**0.5, np.average(abs(error), weights=rows.w), 1 - mse / variance


@pytest.mark.parametrize("folds", ["k", "gaps"])
def test_folds_equal_refitting(con, folds):
    formulas = ["y ~ x + rare", "y ~ poly(z, 2) * h", "y ~ x | firm", "y ~ z + I(1.0 * (i = 3)::INT)", "y ~ h | x ~ z"]
    found = con.execute("FROM lm_cv(?, t, folds := ?, group_by := g, weights := w)", [formulas, folds]).fetchall()
    assert [row[:2] for row in found] == [(g, formula) for g in (0, 1) for formula in formulas]
    for g, formula, *scores in found:
        assert scores == pytest.approx(refitted(con, formula, folds, f"g = {g}"))


@pytest.mark.parametrize("formula", ["y ~ x * h + rare", "y ~ poly(z, 2) | rare", "y ~ x + offset(z)"])
def test_leverages_give_what_a_fold_for_each_row_does(con, formula):
    fit = duckdb_lm.lm(formula, "t", weights="w", con=con)
    assert fit.cv().fetchall()[0][1:] == pytest.approx(fit.cv(folds="i").fetchall()[0][1:])


def test_groups_that_cannot_be_scored_get_nulls(con):
    rows = "SELECT y, firm, if(firm = 0, 1, k) AS k, if(firm = 1 AND k = 1, 'inf'::DOUBLE, x) AS x FROM t"
    found = con.execute("FROM lm_cv('y ~ x', ?, folds := k, group_by := firm)", [rows]).fetchall()
    assert found[0][2:] == (0, None, None, None)
    assert found[2][3] > 0
    assert not con.sql("FROM lm_cv('y ~ x', 'FROM t WHERE i < 0', folds := k, group_by := g)").fetchall()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lm_cv('y ~ x | firm + k', t)", "Give folds"),
        ("lm_cv('y ~ 1 | x ~ z', t)", "Give folds"),
        ("lm_cv('y ~ x', 'FROM t WHERE k = 1', folds := k)", "only one value"),
        ("lm_cv('y ~ x', 'FROM t WHERE k < 0', folds := k)", "no usable rows"),
        ("lm_cv('y ~ x', t, folds := nowhere)", "folds"),
    ],
)
def test_refusals(con, call, message):
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM {call}").fetchall()


def test_compacted_states_give_the_same_scores(con, monkeypatch):
    rows = "SELECT sin(i * i) AS y, cos(i) AS x, i % 5 AS k, {} FROM range(20000) AS r(i)".format(
        ", ".join(f"'v' || hash(i, {j}) % 6 AS f{j}" for j in range(5))
    )
    call = "SELECT n_obs, rmse, mae FROM lm_cv('y ~ x + f0 + f1 + f2 + f3 + f4', ?, folds := k)"
    [expected] = con.execute(call, [rows]).fetchall()
    monkeypatch.setattr("duckdb_lm.model.compaction._BUDGET", 0)
    assert con.execute(call, [rows]).fetchall() == [pytest.approx(expected)]


def test_stored_models_give_their_absorbed_effects(con):
    stored = "FROM lm_fit('y ~ x | firm', t, group_by := g)"
    con.execute(f"CREATE OR REPLACE TABLE fits AS {stored}")
    expected = con.sql("FROM lm_effects('y ~ x | firm', t, group_by := g)").df()
    pd.testing.assert_frame_equal(con.sql("FROM lm_effects(models := fits)").df(), expected)


@pytest.mark.parametrize(
    ("window", "is_refused"),
    [
        ("avg(y) OVER (PARTITION BY c)", True),
        ("avg(y) OVER (ORDER BY i ROWS 3 PRECEDING)", True),
        ("avg(y) OVER (ORDER BY i ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING)", False),
        ("lag(y) OVER (ORDER BY i)", False),
        ("avg(x) OVER (PARTITION BY c)", False),
    ],
)
def test_a_held_out_row_does_not_see_its_own_response_through_a_window(con, window, is_refused):
    load(con, sample(60))
    with pytest.raises(duckdb.Error, match="own response") if is_refused else contextlib.nullcontext():
        assert con.sql(f"SELECT rmse > 0 FROM lm_cv('y ~ I({window})', 'd')").fetchall() == [(True,)]


def panel_of(con):
    rng, n = np.random.default_rng(8), 300
    rows = pd.DataFrame({"z": rng.normal(size=n), "v": rng.normal(size=n), "fold": np.arange(n) % 4})
    rows = rows.assign(a=rng.integers(0, 6, n), b=rng.integers(0, 4, n), x=rows.z + rows.v + rng.normal(size=n))
    rows = rows.assign(x=rows.x + rows.a, y=rows.x + rows.b + rng.normal(size=n))
    con.register("p", rows)
    return rows


def test_folds_of_several_absorbed_factors_are_refitted(con):
    rows = panel_of(con)
    errors = []
    for fold in range(4):
        fit = smf.ols("y ~ x + C(a) + C(b)", rows[rows.fold != fold]).fit()
        errors += list(rows.y[rows.fold == fold] - fit.predict(rows[rows.fold == fold]))
    found = con.sql("SELECT n_obs, rmse, mae FROM lm_cv('y ~ x | a + b', 'p', folds := 'fold')").fetchall()
    assert found == [pytest.approx((300, np.sqrt(np.mean(np.square(errors))), np.abs(errors).mean()))]
    with pytest.raises(duckdb.Error, match="at most 100"):
        con.sql("FROM lm_cv('y ~ x | a + b', 'p', folds := 'z')").fetchall()


@pytest.mark.parametrize(("absorbed", "dummies"), [("", ""), ("| a", "+ C(a)"), ("| a + b", "+ C(a) + C(b)")])
def test_inflation_and_triangle_with_instruments_are_the_second_stages(con, absorbed, dummies):
    rows = panel_of(con)
    rows["fitted"] = smf.ols(f"x ~ z + v {dummies}", rows).fit().fittedvalues
    others = smf.ols(f"fitted ~ v {dummies}", rows).fit()
    formula = f"y ~ v {absorbed} | x ~ z"
    assert con.sql(f"SELECT gvif FROM lm_vif('{formula}', 'p') WHERE term = 'x'").fetchall() == [
        (pytest.approx(1 / (1 - others.rsquared)),)
    ]
    length = np.sqrt(smf.ols(f"fitted ~ 1 {dummies}", rows).fit().ssr)
    diagonal = con.sql(f"SELECT value FROM lm_qr('{formula}', 'p') WHERE term_1 = 'x' AND term_2 = 'x'").fetchall()
    assert diagonal == [(pytest.approx(length),)]
