"""Keys joined by + or ^ are never taken for arithmetic, and order_by and folds take expressions."""

import re

import duckdb
import pandas as pd
import pytest
from pytest import approx

import duckdb_lm
from duckdb_lm import LmError


@pytest.fixture(autouse=True)
def table(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT i::INT AS i, sin(i * 1.3) AS x, i // 9 AS firm, i % 5 AS year, i % 2 AS side,
               x + cos(i * i) + sin(firm) + cos(year * 2) * x AS y,
               firm AS "firm + year", 'f:' || firm AS "the firm", [side::VARCHAR] AS sides, side / 2 AS half
        FROM range(90) AS r(i)""")


def error_of_x(con, cluster, data='SELECT * EXCLUDE ("firm + year") FROM t'):
    query = "SELECT std_error FROM lm('y ~ x', ?, cluster := ?) WHERE term = 'x'"
    return con.execute(query, [data, cluster]).fetchone()[0]


@pytest.mark.parametrize(
    ("cluster", "fixest"),
    [
        ("firm^side", 0.12036608031),
        ("~firm:side", 0.12036608031),
        ('"the firm"^half', 0.12036608031),
        ("`the firm`^sides", 0.12036608031),
        (["firm^side", "year"], 0.3021718475),
        ("firm^side^year", 0.13582353642),
        ("~firm", 0.12914795222),
        ("(firm + year)", 0.20055974246),
        ("firm * 2 + side", 0.12036608031),
    ],
)
def test_a_cluster_of_combinations(con, cluster, fixest):
    assert error_of_x(con, cluster) == approx(fixest)


def test_a_row_that_lacks_either_member_is_dropped(con, feed):
    data = "SELECT y, x, if(i % 7 = 0, NULL, firm) AS firm, if(i % 11 = 0, 'nan'::DOUBLE, side) AS side FROM t"
    assert error_of_x(con, "firm^side", data) == approx(0.14079276857)


def test_a_column_is_a_column_whatever_its_name(con):
    assert error_of_x(con, "firm + year", "t") == approx(0.12914795222)
    assert duckdb_lm.lm("y ~ x", "t", group_by="firm + year", con=con).n_groups == 10


@pytest.mark.parametrize("cluster", ["firm + side + year", ["firm + side", "year"]])
def test_three_clusters_are_refused(con, cluster):
    with pytest.raises(duckdb.Error, match="one or two"):
        error_of_x(con, cluster)


@pytest.mark.parametrize("keys", ["firm + side", "firm^side", '~"firm" + `side`'])
def test_group_keys_joined_by_an_operator_are_shown_a_list(con, keys):
    with pytest.raises(LmError, match=r"\['firm', 'side'\].*parentheses"):
        duckdb_lm.lm("y ~ x", "t", group_by=keys, con=con)


@pytest.mark.parametrize("keys", ["(firm + side)", "firm + side AS total"])
def test_a_sum_in_parentheses_or_with_a_name_is_a_group_key(con, keys):
    assert duckdb_lm.lm("y ~ x", "t", group_by=keys, con=con).n_groups == 11


@pytest.mark.parametrize("call", ["lm_cv('y ~ x', 't', folds := ?)", "lm_checks('y ~ x', 't', order_by := ?)"])
def test_a_sum_of_columns_is_no_order_and_no_folds(con, call):
    with pytest.raises(duckdb.Error, match=r"parentheses: '\(firm \+ side\)'"):
        con.execute(f"FROM {call}", ["firm + side"])


@pytest.mark.parametrize(
    ("call", "expression"),
    [
        ("lm('y ~ .', ?, se := 'HAC', order_by := ?)", "i * 7 % 30"),
        ("lm_checks('y ~ .', ?, order_by := ?)", "i * 7 % 90"),
        ("lm_cv(['y ~ .', 'y ~ 1'], ?, folds := ?)", "i % 4"),
        ("lm_rolling('y ~ .', ?, order_by := ?, span := 20)", "-i"),
        ("lm_rolling('y ~ .', ?, order_by := ?, span := INTERVAL 9 DAY)", "DATE '2025-01-01' + i // 2"),
    ],
)
def test_an_expression_gives_what_its_column_does_and_is_left_out_of_a_dot(con, call, expression):
    computed = con.execute(f"FROM {call}", ["SELECT y, x, i FROM t", f"{expression} AS k"]).df()
    stored = con.execute(f"FROM {call}".replace("y ~ .", "y ~ x"), [f"SELECT y, x, {expression} AS k FROM t", "k"]).df()
    pd.testing.assert_frame_equal(*(each.drop(columns="formula", errors="ignore") for each in (computed, stored)))


def test_a_python_model_takes_them_too(con):
    fit = duckdb_lm.lm("y ~ .", "SELECT y, x, i FROM t", con=con)
    checks = con.sql("SELECT statistic FROM lm_checks('y ~ x + i', 't', order_by := 'i')").df().statistic
    assert fit.checks(order_by="2 * i").df().statistic.tolist() == approx(checks.tolist())
    assert fit.rolling("-i AS back", 20).columns[0] == "back"
    [(rmse,)] = con.sql("SELECT rmse FROM lm_cv('y ~ x', 't', folds := 'year')").fetchall()
    assert fit.cv(folds="i % 5").df().rmse[0] == approx(rmse)


@pytest.mark.parametrize(
    ("cluster", "fixest"),
    [
        ("firm + year", 0.28426098167),
        ('~"the firm" + abs(year)', 0.28426098167),
        (["firm+year"], 0.28426098167),
        ("firm^side + year", 0.3021718475),
    ],
)
def test_a_plus_joins_two_clusters(con, feed, cluster, fixest):
    assert error_of_x(con, cluster) == approx(fixest)


def test_the_printed_summary_names_each_cluster(con):
    fit = duckdb_lm.lm("y ~ x", "t", cluster="~firm^side + year", con=con)
    assert "clustered by firm^side (20) and year (5)" in repr(fit)


@pytest.mark.parametrize("cluster", ["~(firm + year)", "~factor(firm) + as.factor(year)", "firm + I(year // 1)"])
def test_r_spellings_of_two_clusters(con, cluster):
    assert error_of_x(con, cluster) == approx(error_of_x(con, ["firm", "year"]))


@pytest.mark.parametrize("cluster", ["firm + i % 5", "firm + (i % 5)", "~firm + i % 5", "firm + year AS k"])
def test_arithmetic_beside_a_plus_is_refused_with_both_spellings(con, cluster):
    with pytest.raises(duckdb.Error, match="mixes arithmetic") as caught:
        error_of_x(con, cluster)
    several, one = re.findall("'(.*?)'", str(caught.value).partition("notation")[2])[:2]
    assert error_of_x(con, several) == approx(error_of_x(con, ["firm", "year"]))
    assert error_of_x(con, one) == approx(0.20055974246)
