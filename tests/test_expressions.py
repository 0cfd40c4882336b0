"""Expressions compute what R or mathematics would."""

import math

import pytest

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
