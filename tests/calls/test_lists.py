"""A list of formulas gives what each gives alone, and `lm_wide` what `lm` does."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import duckdb_lm

SAME_SIDE = ["a ~ x + z", "b ~ x + z", "c ~ x + z"]
OTHERS = [
    "a ~ f * x",
    "b ~ poly(x, 2)",
    "c ~ x | f + k",
    "a ~ 1 | x ~ z",
    "b ~ 0 + x:z + offset(w)",
    "c ~ 0 + x:z + offset(w)",
]
OPTIONS = [
    "",
    ", group_by := g, weights := w",
    ", cluster := 'k // 2', group_by := 'g % 2'",
    ", se := 'HAC', order_by := k",
]


def make(con, seed, count=400, gaps=0.1):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.normal(50, 2, count) for name in "abcxz"})
    frame = frame.mask(random.random(frame.shape) < gaps)
    frame = frame.assign(g=random.integers(4, size=count), k=random.integers(20, size=count))
    frame = frame.assign(w=random.integers(4, size=count), f=random.choice(["p", "q", "r"], count))
    con.from_df(frame).create("t")


def assert_as_alone(con, function, formulas, options, data="t"):
    listed = con.execute(f"FROM {function}($1, {data}{options})", [formulas]).df()
    assert list(listed.formula.unique()) == formulas
    assert "group_by" not in options or listed.iloc[:, 0].is_monotonic_increasing
    for formula in formulas:
        own = listed[listed.formula == formula].drop(columns="formula").reset_index(drop=True)
        alone = con.execute(f"FROM {function}($1, {data}{options})", [formula]).df()
        pd.testing.assert_frame_equal(own, alone, rtol=1e-7, check_dtype=False)


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
@pytest.mark.parametrize("function", ["lm", "lm_summary"])
def test_a_list_equals_each_formula_alone(con, function, seed, options):
    make(con, seed)
    assert_as_alone(con, function, [SAME_SIDE[0], *OTHERS, *SAME_SIDE[1:]], options)


@pytest.mark.parametrize("options", ["", ", cluster := 'nullif(k, 3)'"])
def test_many_rows_with_a_few_gaps(feed, con, options):
    make(con, 7, 150_000, 0.00001)
    assert_as_alone(con, "lm_summary", SAME_SIDE, options)


@pytest.mark.parametrize("value", ["'inf'", "NULL", "1e200", "1.7e308 * sign(x - 50)", "5"])
def test_one_bad_response_leaves_the_others_alone(con, value):
    make(con, 8)
    con.execute(f"UPDATE t SET a = {value} WHERE g = 1")
    assert_as_alone(con, "lm_summary", SAME_SIDE, ", group_by := g")


def test_a_csv_file(con, tmp_path):
    make(con, 9)
    con.table("t").write_csv(str(tmp_path / "t.csv"))
    assert_as_alone(con, "lm", [*SAME_SIDE, "a ~ f"], ", se := 'HC1'", f"'{tmp_path / 't.csv'}'")


def test_wide_has_the_values_of_lm(feed, con):
    make(con, 10)
    con.execute("UPDATE t SET a = NULL WHERE g = 1; DELETE FROM t WHERE g = 2 AND f = 'q'")
    call = "(['a ~ f + x + I(2 * x)', 'b ~ x | f', 'b ~ 1 | f'], t, group_by := g, se := 'HC1')"
    wide = con.sql(
        f"""SELECT g, formula, term, estimate[term], std_error[term], p_value[term]
        FROM lm_wide{call}, unnest(map_keys(estimate)) AS terms(term) ORDER BY ALL"""
    ).df()
    long = con.sql(
        f"""SELECT g, formula, term, estimate, std_error, p_value FROM lm{call}
        WHERE NOT (g = 1 AND formula LIKE 'a%') ORDER BY ALL"""
    ).df()
    pd.testing.assert_frame_equal(wide.set_axis(long.columns, axis=1), long)
    assert con.sql(f"SELECT g, fit_status FROM lm_wide{call} WHERE estimate IS NULL").fetchall() == [(1, "no_rows")]


def test_refusals_say_what_to_do(con):
    make(con, 11)
    with pytest.raises(duckdb.Error, match="named fq"):
        con.sql("FROM lm_wide('a ~ f + fq', 'SELECT *, x AS fq FROM t')").fetchall()
    with pytest.raises(duckdb.Error, match=r"\['a ~ x', 'b ~ x'\]"):
        con.sql("FROM lm('cbind(a, b) ~ x', t)").fetchall()
    with pytest.raises(duckdb.Error, match="prefix"):
        con.sql("FROM lm(['a ~ x'], t, group_by := 'g AS formula')").fetchall()
    with pytest.raises(duckdb_lm.LmError, match="for formula in formulas"):
        duckdb_lm.lm(SAME_SIDE, "t", con=con)
