"""Where marginal means hold each variable, against the mean of predictions for rows written out here."""

import datetime

import duckdb
import numpy as np
import pytest
from reference import close, numbers

import duckdb_lm

ROWS = """
    CREATE TABLE d AS SELECT
        i, i % 2 AS g, chr(97 + (i % 7 % 3)::INTEGER) AS f, 5 + 3 * sin(i * i) + g AS x, 2 + cos(i * 1.3) AS z,
        (i % 5 = 0)::INTEGER AS p, 3 + 2 * (i % 11 < 3)::INTEGER AS q, i % 13 % 3 AS k, 1 + i % 4 + x AS w,
        DATE '2024-01-01' + (i * i % 301)::INTEGER AS day, TIMESTAMP '2024-01-01' + to_minutes(i * 77) AS ts,
        nullif(z, greatest(z, 2.5)) AS gappy, x::VARCHAR AS spelt,
        if(i % 17 = 0, NULL, x * x / 3 + ascii(f) * z / 50 + p * q + i / 40 + cos(i * 2.7)) AS y
    FROM range(240) AS r(i);
    CREATE MACRO cubed(v) AS v * v * v"""
MEANS = "SELECT g, avg(x) AS x, avg(z) AS z, avg(gappy) AS gappy FROM d WHERE y IS NOT NULL GROUP BY g"
GRID = f"FROM ({MEANS}), (SELECT DISTINCT f FROM d), (SELECT DISTINCT p FROM d), (SELECT DISTINCT q FROM d)"
FORMULAS = [
    "y ~ f * (x + I(x^2))",
    "y ~ f + log(x) * sqrt(z) + offset(log(z))",
    "y ~ f * p + I(p * q * x) + log(q) + poly(log(x), 2)",
    "y ~ f + I(p + q > 4):z + I(p * q)",
    "y ~ f * I(x > 5.5) + I(x > 5.5):x",
    "y ~ f + scale(x) + I(scale(x)^2) + poly(scale(z), 2)",
    "y ~ f + coalesce(gappy, 0)",
]


@pytest.fixture
def con(con):
    con.execute(ROWS)
    return con


def predicted(con, formula, grid=GRID, by="g, f"):
    con.execute(f"CREATE OR REPLACE TABLE grid AS {grid}")
    call = f"lm_predict('{formula}', d, newdata := grid, group_by := g, weights := w)"
    return numbers(con, f"SELECT avg(predicted) FROM {call} GROUP BY {by} ORDER BY {by}")


def estimates(relation):
    return relation.df().estimate.to_numpy()


def means(con, formula, more=""):
    return estimates(con.sql(f"FROM lm_means($${formula}$$, d, f{more})"))


@pytest.mark.parametrize("formula", FORMULAS)
def test_every_term_is_computed_from_the_columns_means(con, formula):
    expected = predicted(con, formula)
    close(means(con, formula, ", group_by := g, weights := w"), expected)
    fit = duckdb_lm.lm(formula, "d", group_by="g", weights="w", con=con)
    close(estimates(fit.means("f")), expected)
    by_level = expected.reshape(2, 3)
    close(estimates(fit.pairs("f")), (by_level[:, [1, 2, 2]] - by_level[:, [0, 0, 1]]).ravel())
    con.execute(f"CREATE TABLE kept AS FROM lm_fit('{formula}', d, group_by := g, weights := w)")
    close(estimates(con.sql(f"FROM lm_means('{formula}', models := kept, factors := f)")), expected)
    close(estimates(duckdb_lm.load("kept", formula, con=con).means("f")), expected)


@pytest.mark.parametrize("formula", [each for each in FORMULAS if "scale" not in each])
def test_merged_parts_give_the_means_of_the_whole(con, formula):
    formula = formula.replace("poly(log(x), 2)", "log(x)")
    con.execute(f"CREATE TABLE parts AS FROM lm_fit('{formula}', d, group_by := [g, p, k], weights := w)")
    con.execute("CREATE TABLE whole AS FROM lm_merge(parts, group_by := g)")
    close(estimates(con.sql(f"FROM lm_means('{formula}', models := whole, factors := f)")), predicted(con, formula))


def test_parts_with_two_values_each_can_have_more_together(con):
    con.execute(
        "CREATE TABLE parts AS FROM lm_fit('y ~ f + exp(k)', 'SELECT *, k > 0 AS part FROM d', group_by := part)"
    )
    found = duckdb_lm.load("SELECT fit FROM parts", "y ~ f + exp(k)", con=con).means("f")
    close(estimates(found), means(con, "y ~ f + exp(k)"))


def test_lists_give_a_column_each(con):
    formula = "y ~ f * (x + I(x^2)) + log(z)"
    grid = "FROM (SELECT DISTINCT g, f FROM d), (VALUES (2), (9), (4)) AS a(x), (VALUES (1.5), (3)) AS b(z)"
    expected = predicted(con, formula, grid, "g, z, x, f")
    at = "at := {x: [2, 4, 9], z: [1.5, 3]}, group_by := g, weights := w"
    found = con.sql(f"FROM lm_means('{formula}', d, f, {at})")
    assert found.columns[:5] == ["g", "f", "x", "z", "estimate"]
    assert [row[:4] for row in found.fetchall()[2:4]] == [(0, "c", 2.0, 1.5), (0, "a", 4.0, 1.5)]
    close(estimates(found), expected)
    close(estimates(con.sql(f"FROM lm_means('{formula}', d, [], {at})")), expected.reshape(-1, 3).mean(axis=1))
    fit = duckdb_lm.lm(formula, "d", group_by="g", weights="w", con=con)
    pairs = fit.pairs("f", at={"x": np.array([2, 4, 9]), "z": [1.5, 3]})
    assert pairs.columns[:4] == ["g", "x", "z", "level_1"]
    by_level = expected.reshape(-1, 3)
    close(estimates(pairs), (by_level[:, [1, 2, 2]] - by_level[:, [0, 0, 1]]).ravel())
    assert con.sql(f"FROM lm_pairs('{formula}', d, f, {at})").project("g, x, z").fetchall() == [
        row[:3] for row in pairs.fetchall()
    ]


def test_a_value_outside_a_terms_domain_spoils_only_its_rows(con):
    found = means(con, "y ~ f + log(x)", ", at := {x: [0, -1, 2]}")
    assert np.isnan(found[:6]).all()
    close(found[6:], means(con, "y ~ f + log(x)", f", at := {{'log(x)': {np.log(2)}}}"))
    pairs = estimates(con.sql("FROM lm_pairs('y ~ f + log(x)', d, f, at := {x: [0, 2]})"))
    close(pairs[3:], found[[7, 8, 8]] - found[[6, 6, 7]])


def test_at_sets_a_factor_of_the_same_column(con):
    formula = "y ~ f + factor(k) + z:k"
    expected = predicted(con, formula, f"SELECT *, 2 AS k {GRID}")
    close(means(con, formula, ", at := {k: 2}, group_by := g, weights := w"), expected)
    assert np.isnan(means(con, formula, ", at := {k: 7}")).all()


def test_a_window_is_held_at_its_own_mean(con):
    con.execute("CREATE TABLE lagged AS SELECT *, lag(x) OVER (PARTITION BY g ORDER BY i) AS before FROM d")
    call = "FROM lm_means('y ~ f + x + {0} + I({0}^2 * x)', {1}, f, group_by := g, at := {{x: 3}})"
    expected = estimates(con.sql(call.format("before", "lagged")))
    close(estimates(con.sql(call.format("lag(x) OVER (ORDER BY i)", "d"))), expected)


@pytest.mark.parametrize(
    ("terms", "same", "at", "same_at"),
    [
        ("day + I((day - DATE '2024-01-01')^2)", "n + I(n^2)", "day: DATE '2024-02-01'", "n: 31"),
        ("day + I(as.numeric(day)^2)", "n + I(n^2)", "day: DATE '2024-02-01'", "n: 31"),
        ("I(day - min(day) OVER ())", "n", "day: DATE '2024-02-01'", "n: 31"),
        ("ts + I((epoch(ts) - 1704067200)^2)", "i + I(i^2)", "ts: TIMESTAMP '2024-01-01 01:17'", "i: 1"),
        ("try_cast(spelt AS DOUBLE)", "x", "'try_cast(spelt AS DOUBLE)': 2", "x: 2"),
        ("cubed(x)", "I(x^3)", "x: 2", "x: 2"),
    ],
)
def test_other_spellings_give_the_same_means(con, terms, same, at, same_at):
    con.execute("CREATE OR REPLACE TABLE d AS SELECT *, day - DATE '2024-01-01' AS n FROM d")
    close(means(con, f"y ~ f + {terms}"), means(con, f"y ~ f + {same}"), 1e-7)
    found = means(con, f"y ~ f + {terms}", f", at := {{{at}}}")
    close(found, means(con, f"y ~ f + {same}", f", at := {{{same_at}}}"), 1e-7)


def test_dates_in_a_list_and_in_a_stored_model(con):
    formula, days = "y ~ f + day + month(day)", [datetime.date(2024, 3, 5), datetime.date(2024, 8, 1)]
    fit = duckdb_lm.lm(formula, "d", group_by="g", weights="w", con=con)
    grid = "FROM (SELECT DISTINCT g, f FROM d), (VALUES (DATE '2024-03-05'), (DATE '2024-08-01')) AS a(day)"
    found = duckdb_lm.load(fit.models(), formula, con=con).means("f", at={"day": days})
    close(estimates(found), predicted(con, formula, grid, "g, day, f"))
    assert [row[2] for row in found.fetchall()[:6:3]] == days


def test_a_stored_model_may_have_factors_computed_from_text(con):
    formula = "y ~ factor(k) + I(f = 'a') + left(spelt, 1) + log(x)"
    con.execute(f"CREATE TABLE kept AS FROM lm_fit($${formula}$$, d)")
    found = con.sql(f"FROM lm_means($${formula}$$, models := kept, factors := k)")
    close(estimates(found), estimates(con.sql(f"FROM lm_means($${formula}$$, d, k)")))


def test_zoned_times_and_durations(con):
    con.execute("""
        SET TimeZone = 'Asia/Tokyo';
        CREATE OR REPLACE TABLE d AS SELECT *, ts::TIMESTAMPTZ AS zoned, to_minutes(i) AS span, TIME '01:00' + span AS clock FROM d""")
    expected = means(con, "y ~ f + i + I(i^2)")
    for column in ("zoned", "span", "clock"):
        close(means(con, f"y ~ f + {column} + I((epoch({column}) - min(epoch({column})) OVER ())^2)"), expected, 1e-7)
    found = means(con, "y ~ f + hour(zoned)", ", at := {zoned: TIMESTAMPTZ '2024-01-01 05:00'}")
    close(found, means(con, "y ~ f + hour(ts)", ", at := {'hour(ts)': 5}"))
    with pytest.raises(duckdb.Error, match="needs a TIMESTAMPTZ"):
        means(con, "y ~ f + zoned", ", at := {zoned: TIMESTAMP '2024-01-01 05:00'}")


def test_many_two_valued_columns_need_no_large_grid(con):
    dummies = [f"(hash(i, {k}) % 3 = 0)::INTEGER AS d{k}" for k in range(40)]
    con.execute(f"CREATE OR REPLACE TABLE d AS SELECT y, f, {', '.join(dummies)} FROM d")
    close(means(con, "y ~ ."), means(con, "y ~ .", f", at := {{{', '.join(f'd{k}: 0.5' for k in range(40))}}}"))


def test_a_group_with_no_fit_has_nulls(con):
    con.execute("UPDATE d SET y = NULL WHERE g = 0")
    found = means(con, "y ~ f + log(x)", ", group_by := g")
    close(found, [np.nan, *means(con, "y ~ f + log(x)")])
    assert con.sql("FROM lm_means('y ~ f + log(x)', 'FROM d LIMIT 0', f, group_by := g)").fetchall() == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("'y ~ f + x + log(x)', d, f, at := {'log(x)': 1}", "also uses x"),
        ("'y ~ f + log(x)', d, f, at := {'log(x)': 1, x: 2}", "also set"),
        ("'y ~ f + factor(k) + z:k', d, f", "both use k"),
        ("'y ~ I(x > 5) * x', d, 'I(x > 5)'", "both use x"),
        ("$$y ~ f + ifelse(f = 'a', x, 0)$$, d, f", "both use f"),
        ("$$y ~ factor(k) + ifelse(f = 'a', x, 0)$$, d, k", "has no mean"),
        ("'y ~ f + I(i // 7)', d, f", "whole numbers"),
        ("'y ~ f + x', d, f, at := {z: 1}", "not a numeric column"),
        ("'y ~ f + x', d, f, at := {f: 1}", "is a factor"),
        ("'y ~ f + x', d, f, at := {x: []}", "empty"),
        ("'y ~ f + x', d, f, at := {x: [1, NULL]}", "finite"),
        ("'y ~ f + x', d, f, at := {x: DATE '2024-01-01'}", "needs a number"),
        ("models := logged, factors := f", "formula again"),
        ("'y ~ f + month(day)', models := monthly, factors := f", "load"),
    ],
)
def test_refused(con, call, message):
    con.execute("CREATE TABLE logged AS FROM lm_fit('y ~ f + log(x)', d)")
    con.execute("CREATE TABLE monthly AS FROM lm_fit('y ~ f + month(day)', d)")
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM lm_means({call})").fetchall()
