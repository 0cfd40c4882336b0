"""Expressions compute what R or mathematics would."""

import math

import pytest

from duckdb_lm.binding.expressions import translate
from duckdb_lm.binding.schema import Schema
from duckdb_lm.formula.tokens import tokenize

BIG = 2_000_000_000
ROW = f"""SELECT 3 AS i, {BIG} AS big, 3::UTINYINT AS u, 1.5::DOUBLE AS x, true AS b, 'ab' AS g, NULL::INT AS gap,
    DATE '1970-01-11' AS d, {{'u': 4}} AS s, [7, 8] AS l, 5 AS "order", 6 AS "end", 2 AS "Sepal.Length", 4 AS "case" """


def values(con, expression, data=ROW, **options):
    named = "".join(f", {name} := {value}" for name, value in options.items())
    rows = con.execute(f"SELECT value FROM lm_model_matrix(?, ?{named})", [f"~ 0 + {expression}", data])
    return [value for (value,) in rows.fetchall()]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(-i^2)", -9),
        ("I((-i)^2)", 9),
        ("I(2^i^2)", 512),
        ("I(2^-i * 3)", 3 / 8),
        ("exp(1 - -i^2 / 9)", math.exp(2)),
        ("I(big * big * big)", BIG**3),
        ("I(big + big)", 2 * BIG),
        ("I(u - 5)", -2),
        ("I(-u)", -3),
        ("round(big * big)", BIG**2),
        ("sum(big * big) OVER ()", BIG**2),
        ("I((big - 1) * (big - 1) % 7)", (BIG - 1) ** 2 % 7),
        ("I(i // 2 * 3)", 3),
        ("length((i * 2)::VARCHAR)", 1),
        ("round(x, i * 1)", 1.5),
        ("I(b + b)", 2),
        ("I(starts_with(g, 'a') * x)", 1.5),
        ("I((g %in% c('ab', 'c')) + (!b))", 1),
        ("I(d + i * 2)", 16),
        ("I(d - DATE '1970-01-01')", 10),
        ("I(d + INTERVAL (i * 2) DAY)", 16 * 86400),
        ("as.numeric(d)", 10),
        ("extract(day FROM d)", 11),
        ("I(CASE WHEN i > 1 THEN end ELSE order END * case)", 24),
        ("I(s.u * Sepal.Length)", 8),
        ('"s".u', 4),
        ("l[i % 2 + 1]", 8),
        ("list_sum(list_transform(l, lambda k: k * 2))", 30),
        ("i::DOUBLE PRECISION", 3),
        ("log(x)", math.log(1.5)),
        ("x.log()", math.log(1.5)),
        ("log(8, base = 2)", 3),
        ("log1p(1e-20)", 1e-20),
        ("ifelse(b, 1, 2)", 1),
        ("coalesce(ifelse(gap > 0, 1, 2), pmax(gap, 1), 9)", 9),
        ("I(x - (SELECT log(100)))", -0.5),
    ],
)
def test_value(con, expression, expected):
    assert values(con, expression) == [pytest.approx(expected, rel=1e-14, abs=0)]


def test_division_ignores_the_integer_division_setting(con):
    con.execute("SET integer_division = true")
    assert values(con, "I(i / 2) + round(i / 2, 1)") == [1.5, 1.5]


def test_a_macro_of_the_users(con):
    con.execute("CREATE MACRO twice(a) AS 2 * a")
    assert values(con, "I(twice(i) * big)") == [6 * BIG]


@pytest.mark.parametrize("own", ["", "PARTITION BY i > 0"])
def test_windows_stay_inside_groups(con, own):
    data = "SELECT i, i % 2 AS g FROM range(1, 6) AS r(i)"
    assert values(con, f"sum(i) OVER ({own} ORDER BY i)", data, group_by="g") == [1, 2, 4, 6, 9]


def test_a_long_sum(con):
    assert values(con, "I(" + " + ".join(["i - x"] * 1000) + ")") == [1500]


def test_the_deepest_nesting(con):
    assert values(con, "I(" + "1 + (" * 99 + "i" + ")" * 100) == [102]
    assert values(con, "abs(" * 100 + "i" + ")" * 100) == [3]


@pytest.mark.parametrize("nan", ["v", "f", "sqrt(-x)", "(v * 2)", "twice(v)", "s.v", "l[1]"])
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("{} > 0", -1),
        ("NOT {} <= 0", -1),
        ("{} BETWEEN 0 AND 1", -1),
        ("{} IN (1, 2)", -1),
        ("{}::BOOLEAN", -1),
        ("CAST({} AS INTEGER)", -1),
        ("sign({})", -1),
        ("ifelse({}, 1, 0)", -1),
        ("ifelse({} > 0, 1, 0)", -1),
        ("pmin({}, 0)", -1),
        ("length(as.character({}))", -1),
        ("CASE WHEN {0} > 0 THEN x WHEN {0} <= 0 THEN -x END", -1),
        ("if({} > 0, x, 0)", 0),
        ("if({}, x, 0)", 0),
        ("coalesce({}, 7)", 7),
        ("count({}) OVER ()", 0),
        ("{} IS NULL", 1),
        ("is.na({})", 1),
        ("{} %in% c(1, 2)", 0),
    ],
)
def test_nan_is_missing(con, condition, nan, expected):
    con.execute("CREATE MACRO twice(a) AS 2 * a")
    data = "SELECT 'nan'::DOUBLE AS v, 'nan'::FLOAT AS f, 2e0 AS x, {'v': v} AS s, [v] AS l"
    assert values(con, f"coalesce(as.numeric({condition.format(nan)}), -1)", data) == [expected]


def test_isnan_still_sees_nan(con):
    assert values(con, "as.numeric(isnan(sqrt(-x)))") == [1]


def test_text_that_spells_nan_is_not_missing(con):
    assert values(con, "as.numeric(is.na(name))", "SELECT 'Nan' AS name") == [0]


def test_deeply_nested_conditions(con):
    assert values(con, "I(" + "(" * 40 + "x" + " > 1) * x" * 40 + ")") == [1.5]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("gap %in% c(1, 2)", 0),
        ("!gap %in% c(1, 2)", 1),
        ("NOT (gap %in% c(1, 2))", 1),
        ("gap %in% c(1, NA)", 1),
        ("i %in% c(1, NA)", 0),
        ("i %in% c(3, NULL)", 1),
        ("i %in% c()", 0),
        ("i %in% 3", 1),
        ("-i %in% c(-3)", 1),
        ("i^2 %in% c(9)", 1),
        ("i % 2 %in% c(1)", 1),
        ("x * i %in% c(3)", 1.5),
        ("x + i %in% c(3) * 2", 3.5),
        ("i %in% c(3) AND b", 1),
        ("g %in% c('abc')", 0),
        ("g %in% 'abc'", 0),
        ("g IN ('abc')", 0),
        ("d %in% c('1970-01-11')", 1),
        ("i + 4 %in% l", 3),
        ("(i + 4) %in% l", 1),
        ("gap %in% l", 0),
        ("gap %in% [1, NULL]", 1),
        ("gap %in% (SELECT 1)", 0),
        ("gap %in% (SELECT NULL::INTEGER)", 1),
    ],
)
def test_membership_is_never_missing(con, expression, expected):
    assert values(con, f"as.numeric({expression})") == [expected]


@pytest.mark.parametrize(
    ("window", "is_anchored"),
    [
        ("avg(x) OVER ()", True),
        ("row_number() OVER (ORDER BY x ROWS 1 PRECEDING)", True),
        ("sum(x) OVER (ORDER BY x)", True),
        ("sum(x) OVER (ORDER BY x ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING)", True),
        ("sum(x) OVER (ORDER BY x ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)", False),
        ("lag(x) OVER (ORDER BY x)", False),
    ],
)
def test_a_window_is_anchored_unless_it_reads_only_nearby_rows(window, is_anchored):
    found = translate(tokenize(f"I(z * {window})"), Schema((("x", "DOUBLE"), ("z", "DOUBLE"))), ())
    assert (found.anchored is not None) == is_anchored
    assert found.grid_columns == {"z"}


def test_learnt_scales_and_windows_can_be_read_from_columns(con):
    found = translate(tokenize("I(scale(x)^2 + lag(x) OVER (ORDER BY x))"), Schema((("x", "DOUBLE"),)), ())
    [scale] = found.scales
    [window] = found.windows
    row = f"SELECT 7e0 AS x, 1e0 AS {scale.centre_column}, 2e0 AS {scale.spread_column}, 0.5e0 AS {window.column}"
    assert con.sql(f"SELECT {found.grid_sql}, {found.learnt_sql} FROM ({row})").fetchall() == [(9.5, None)]
