"""Coefficients and summaries against plain least squares, at the shapes that reach each kernel."""

import numpy as np
import pandas as pd
import pytest
from reference import COEFFICIENTS, Ols, close, design, load, numbers, ols, sample

from duckdb_lm.extension import driver
from duckdb_lm.model import compaction

MODELS = {
    "y ~ 1": "1",
    "y ~ x + z": "1 x z",
    "y ~ 0 + x + z": "x z",
    "y ~ x * z": "1 x z x:z",
    "y ~ a * b": "1 a b a:b",
    "y ~ a:b": "1 a!:b!",
    "y ~ x * a + b": "1 x a b x:a",
    "y ~ a / x": "1 a a!:x",
    "y ~ 0 + x + a + b": "x a! b",
    "y ~ x + x:a": "1 x x:a",
    "y ~ a * b * x": "1 a b x a:b a:x b:x a:b:x",
    "y ~ x + z + s + a + u": "1 x z s a u",
    "y ~ s + a + x:a + z": "1 s a z a!:x",
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("formula", MODELS)
def test_coefficients_and_summary(con, formula, weighted):
    data = load(con, sample(700, holes=True).eval("s = 2 * x - z + 1"))
    used = data.dropna(subset=[name for name in "xays" if name in formula])
    expected, arguments = ols(used, MODELS[formula], weighted), f"'{formula}', d" + ", weights := w" * weighted
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm({arguments})"), expected.table())
    total = ols(used, "" if "0" in formula else "1", weighted).rss
    n, weights = expected.n, expected.w[expected.w > 0]
    log_lik = (np.log(weights).sum() - n * (np.log(2 * np.pi * expected.rss / n) + 1)) / 2
    close(
        numbers(con, f"SELECT n_obs, n_dropped, rank, rss, r_squared, log_lik FROM lm_summary({arguments})"),
        [n, len(data) - len(used), expected.rank, expected.rss, 1 - expected.rss / total, log_lik],
    )


def test_model_with_no_columns(con):
    data = load(con, sample(30))
    assert con.sql("FROM lm('y ~ 0', d)").fetchall() == []
    close(numbers(con, "SELECT rank, df_residual, rss FROM lm_summary('y ~ 0', d)"), [0, 30, data.y @ data.y])
    close(numbers(con, "SELECT df, sum_sq FROM lm_anova('y ~ 0', d, type := 2)"), [30, data.y @ data.y])
    found = numbers(con, "SELECT fitted, residual, leverage FROM lm_residuals('y ~ 0 + offset(x)', d)")
    close(found, np.column_stack([data.x, data.y - data.x, np.zeros(30)]))


@pytest.mark.parametrize("order", ["i", "g, i"])
@pytest.mark.parametrize("width", [6, 7, 8, 9, 15, 16, 17, 130])
def test_widths_around_the_tiles(con, width, order):
    rng, n = np.random.default_rng(width), 1800
    names = [f"v{j}" for j in range(width)]
    data = pd.concat([sample(n, holes=True), pd.DataFrame(rng.normal(2, 1, (n, width)), columns=names)], axis=1)
    load(con, data.sort_values(order.split(", ")))
    arguments = f"'y ~ {' + '.join(names)}', d, weights := w, group_by := g"
    fits = [ols(part, " ".join(["1", *names]), True) for _, part in data.dropna(subset="y").groupby("g")]
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm({arguments})"), np.vstack([fit.table() for fit in fits]))
    robust = np.vstack([fit.table(fit.robust("HC3")) for fit in fits])
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm({arguments}, se := 'HC3')"), robust)


@pytest.mark.parametrize("source", ["d", "'FROM d ORDER BY g'", "'FROM d ORDER BY a, g'"])
@pytest.mark.parametrize("groups", [3, 5000])
def test_many_rows_on_several_threads(con, groups, source):
    con.execute("SET threads = 4")
    data = sample(260_000, holes=True)
    data["g"] = np.random.default_rng(1).integers(0, groups, len(data))
    load(con, data)
    found = numbers(con, f"SELECT g, {COEFFICIENTS} FROM lm('y ~ x * a + z', {source}, group_by := g, weights := w)")
    assert len(found) == 7 * groups
    for g in {0, 1, groups - 1, min(4096, groups - 1)}:
        close(found[found[:, 0] == g, 1:], ols(data[data.g == g].dropna(), "1 x a z x:a", True).table(), 1e-7)


def test_threads_give_up_states_that_grow_large(con, monkeypatch):
    monkeypatch.setattr(driver, "_MOST_BYTES", 2_000_000)
    con.execute("SET threads = 4")
    data = load(con, sample(500_000).eval("g = i // 100"))
    found = numbers(con, "SELECT estimate FROM lm('y ~ 1', d, group_by := g)")
    close(found, data.groupby("g").y.mean())


@pytest.mark.parametrize("budget", [0, 1 << 19])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("x + f0 + f1 + f2 + f3 + f4 + f5", "1 x f0 f1 f2 f3 f4 f5"),
        ("x * f0 + f1 * f2 + f3 + f4 + z:f5", "1 x f0 f1 f2 f3 f4 x:f0 f1:f2 z:f5!"),
        ("0 + x:f0 + f1 + f2 + f3 + f4 + f5", "f1! f2 f3 f4 f5 x:f0!"),
    ],
)
def test_many_crossed_factors(con, monkeypatch, formula, terms, budget):
    monkeypatch.setattr(compaction, "_BUDGET", budget)
    compactions = []
    without = compaction._without
    monkeypatch.setattr(compaction, "_without", lambda *given: compactions.append(1) or without(*given))
    rng, data = np.random.default_rng(2), sample(40_000, holes=True)
    for f in range(6):  # levels keep arriving, and not in their order
        data[f"f{f}"] = np.array(list("dbeac"))[rng.integers(0, 4 + (data.i > 6000 * f))]
    data["g"] = np.where(data.i % 200 == 0, 2, data.g % 2)  # one group is too small to compact
    load(con, data)
    found = numbers(con, f"SELECT {COEFFICIENTS} FROM lm('y ~ {formula}', d, group_by := g, weights := w)")
    parts = data.dropna(subset=["x", "y"]).groupby("g")
    close(found, np.vstack([ols(part, terms, True).table() for _, part in parts]), 1e-7)
    assert compactions


@pytest.mark.parametrize("n", [40, 3000])
@pytest.mark.parametrize(("sx", "sy"), [(1e160, 1), (1e-160, 1), (1, 1e160), (1, 1e-160), (1e160, 1e160)])
def test_extreme_scales(con, sx, sy, n):
    data = sample(n)
    queries = [
        "SELECT t_value, p_value FROM lm('y ~ x * a + z', d)",
        "SELECT t_value FROM lm('y ~ x * a + z', d, se := 'HC2')",
        "SELECT t_value FROM lm('y ~ x + z | b', d, cluster := c)",
        "SELECT t_value FROM lm('y ~ poly(x, 2) + scale(z)', d)",
        "SELECT r_squared, f_value FROM lm_summary('y ~ x * a + z', d)",
        *(f"SELECT f_value FROM lm_anova('y ~ x * a + z', d, type := {kind})" for kind in (1, 2, 3)),
        "SELECT f_value FROM lm_compare(['y ~ z', 'y ~ x * a + z'], d)",
        "SELECT f_value FROM lm_hypothesis('y ~ x + z', d, ['x = 0', 'z = 0'])",
        "SELECT f_value FROM lm_hypothesis('y ~ x + z', d, 'x = 0')",
        "SELECT gvif FROM lm_vif('y ~ x * a + z', d)",
        "SELECT correlation FROM lm_vcov('y ~ x + z', d)",
        "SELECT t_value FROM lm_pairs('y ~ x * a + z', d, a)",
        "SELECT leverage, student_residual, cooks_distance FROM lm_residuals('y ~ x * a + z', d)",
        "SELECT t_value, r_squared FROM lm_rolling('y ~ x + z', d, order_by := i, span := 20)",
    ]
    load(con, data)
    expected = [numbers(con, query) for query in queries]
    load(con, data.assign(x=data.x * sx, y=data.y * sy))
    for query, plain in zip(queries, expected, strict=True):
        np.testing.assert_allclose(numbers(con, query), plain, 1e-6, 1e-10, err_msg=query)


@pytest.mark.parametrize(
    ("formula", "terms", "slopes"),
    [
        ("y ~ t", "1 i", [1]),
        ("y ~ t * a", "1 i a i:a", [1, 4, 5]),
        ("y ~ 0 + a + t", "a! i", [3]),
        ("y ~ a / t", "1 a a!:i", [3, 4, 5]),
    ],
)
def test_timestamps_a_second_apart(con, formula, terms, slopes):
    data = sample(30)
    load(con, data.assign(t=pd.Timestamp("2024-05-01") + pd.to_timedelta(data.i, "s")))
    expected = ols(data, terms)
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm('{formula}', d)")[slopes], expected.table()[slopes])
    found = numbers(con, f"SELECT residual, leverage FROM lm_residuals('{formula}', d)")
    close(found, np.column_stack([expected.residual, expected.leverage]))


def test_groups_have_their_own_levels_and_troubles(con):
    con.execute("""
        CREATE TABLE d AS FROM (VALUES
            ('two', 'q', 1.0), ('two', 'q', 3.0), ('two', 'r', 7.0), ('one', 'p', 1.0), ('one', 'p', 2.0),
            ('empty', NULL, 1.0), ('infinite', 'p', 'inf'::DOUBLE), (NULL, 'p', 5.0), (NULL, 'r', 6.0)
        ) t(g, a, y)""")
    assert con.sql("SELECT g, term, round(estimate, 9) FROM lm('y ~ a', d, group_by := g)").fetchall() == [
        ("empty", "(Intercept)", None),
        ("infinite", "(Intercept)", None),
        ("one", "(Intercept)", 1.5),
        ("one", "a", None),
        ("two", "(Intercept)", 2),
        ("two", "ar", 5),
        (None, "(Intercept)", 5),
        (None, "ar", 1),
    ]
    statuses = con.sql("SELECT fit_status FROM lm_summary('y ~ a', d, group_by := g)").fetchall()
    assert statuses == [("no_rows",), ("non_finite",), ("rank_deficient",), ("ok",), ("saturated",)]


def test_offsets(con):
    data = load(con, sample(80))
    expected = Ols(design(data, "1 x a"), data.y - data.z - 2 * data.u, data.w)
    arguments = "'y ~ x + a + offset(z) + offset(2 * u)', d, weights := w"
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm({arguments})"), expected.table())
    close(numbers(con, f"SELECT predicted FROM lm_predict({arguments}, newdata := d)"), data.y - expected.residual)


def test_model_matrix_by_group(con):
    data = sample(60)
    load(con, data := data[(data.g > 0) | (data.a != "p")].reset_index(drop=True))
    found = numbers(con, "SELECT row_number, value FROM lm_model_matrix('~ x * a', d, group_by := g)")
    for _, part in data.groupby("g"):
        close(found[np.isin(found[:, 0], part.index + 1), 1], design(part, "1 x a x:a").ravel())


def test_rows_keep_their_digits_when_timestamps_multiply_a_number(con):
    data = load(con, sample(60).eval("t = i + 1700000000"))
    expected = ols(data, "1 i x a i:x i:a x:a i:x:a")
    close(numbers(con, "SELECT leverage FROM lm_residuals('y ~ t * x * a', d)"), expected.leverage, 1e-5)
    found = numbers(con, "SELECT std_error FROM lm('y ~ t * x * a', d, se := 'HC3')")
    close(found[-2:], expected.table(expected.robust("HC3"))[-2:, 1], 1e-5)


def test_a_product_with_timestamps_is_not_aliased(con):
    data = load(con, sample(200).eval("t = i / 1024 + 1700000000"))
    close(numbers(con, "SELECT t_value FROM lm('y ~ t * x', d)")[-1], ols(data, "1 i x i:x").table()[-1, 2], 1e-4)


@pytest.mark.parametrize("total", ["x * 0.3 + z * 7", "(x + z)::FLOAT", "round(x + z, 10)"])
def test_rounded_sums_are_aliased(con, total):
    load(con, sample(100_000).assign(k=0.1))
    rows = f"'SELECT *, {total} AS s FROM d'"
    found = con.sql(f"SELECT term FROM lm('y ~ k + x + z + s + u', {rows}, weights := w) WHERE estimate IS NULL")
    assert found.fetchall() == [("k",), ("s",)]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x * a + z", ["(Intercept)", "x", "z"]),
        ("x + a | b", ["x"]),
        ("0 + a", [None]),
        ("poly(x, 2, raw = TRUE):poly(z, 2, raw = TRUE)", None),
    ],
)
def test_a_failed_group_keeps_a_row_for_each_coefficient_with_no_factor(con, is_stored, terms, names):
    data = sample(90)
    load(con, data.assign(y=data.y.where(data.g != 1).where(data.g != 2, np.inf)))
    arguments = f"'y ~ {terms}', d, group_by := g"
    con.execute(f"CREATE TABLE stored AS FROM lm_fit({arguments})")
    rows = con.sql(f"SELECT g, term, estimate FROM lm({'models := stored' if is_stored else arguments})").fetchall()
    names = names or [term for g, term, _ in rows if g == 0]
    assert [row for row in rows if row[0] > 0] == [(g, name, None) for g in (1, 2) for name in names]
