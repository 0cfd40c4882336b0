"""Ordinary mistakes get a message that leads to the fix, and leave the connection usable."""

import duckdb
import pytest


def message(con, formula, data="t", options=""):
    con.execute("CREATE TABLE t AS SELECT i AS x, sin(i) AS y, 'g' || i % 2 AS g, current_date AS d FROM range(9) r(i)")
    with pytest.raises(duckdb.Error) as caught:
        con.execute(f"FROM lm(?, ?{options})", [formula, data]).fetchall()
    assert not any(leak in str(caught.value) for leak in ("Python exception", "Traceback", "_lm_"))
    assert con.sql("SELECT count(*) FROM lm('y ~ x', t)").fetchall() == [(2,)]
    return str(caught.value)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y = x", "has a ~"),
        ("y ~ x, g", "Join predictors with +"),
        ("y ~ xx", "Did you mean x?"),
        ("y ~ 'x'", "double quotes"),
        ("y ~ 2 * x", "inside I()"),
        ("y ~ x WHERE x > 0", "Filter rows in the data"),
        ("g ~ x", "must be a number"),
        ("y ~ log(g)", "CAST(g AS DOUBLE)"),
        ("y ~ log(d)", "as.numeric(d)"),
        ("y ~ lag(x)", "OVER (PARTITION BY unit ORDER BY"),
        ("y ~ lag(x) OVER w", "goes in brackets"),
        ("y ~ t$x", "name alone"),
        ("y ~ I(x - mean(x))", "scale(x)"),
        ("y ~ x[2:9]", "lag(x)"),
        ("y ~ I(x > 1 & x < 3)", "AND and OR"),
        ("y ~ I(x > 1 && x < 3)", "AND and OR"),
        ('y ~ I(g == "g1")', "single quotes"),
        ("y ~ cut(x, 3)", "breaks themselves"),
        ("y ~ s(x)", "ns(x, df = 4)"),
        ("y ~ as.integer(x)", "trunc(x)"),
        ("y ~ pmax(x, 1, na.rm = TRUE)", "no argument na.rm"),
        ("y ~ x + (1 | g)", "Random effects"),
        ("y ~ C(g, contr.treatment(2, base = 2))", "relevel()"),
        ("y ~ factor(offset(x))", "stand alone"),
        ("y ~ poly(x, 2, 3)", "raw = TRUE"),
        ("y ~ abs(I(x)) + abs(i(x))", "a term of its own"),
        ("y ~ i(g):x", "i(f, x)"),
        ("y ~ c(x)", "factor(x)"),
        ("y ~ x + Error(g)", "whole plots' means"),
        ("y ~ i.x", "write factor(x)"),
        ("y ~ L.x", "lag(x) OVER (PARTITION BY"),
        ("y ~ g#x", "a:b"),
        ("y ~ 1 | g[x]", "factor(g):x | g"),
        ("y ~ 1 | x[d, y]", "factor(x):d + factor(x):y | x"),
        ("y ~ 1 | g[[x]]", "add factor(g):x to"),
        ("y ~ 1 | d + g[x]", "factor(g):x | g"),
        ("y ~ g[x]", "factor(g):x | g"),
        ("y ~ x + x^2", "I(x^2)"),
        ("y ~ x**3", "I(x^3)"),
        ("y ~ g:x^2", "I(x^2)"),
        ("y ~ log(x + 1)^2", "I(log(x + 1)^2)"),
        ("y ~ (x + 1)^2", "I((x + 1)^2)"),
        ("y ~ (x - d)^2", "I((x - d)^2)"),
        ("y ~ g + 1/x", "I(1 / x)"),
        ("y ~ g - offset(x)", "offset(-x)"),
        ("y ~ I(1 < x < 5)", "AND"),
        ("y ~ I(x %in% 1:3)", "c(1, 2, 3)"),
        ("y ~ I(g || x %in% c('g00'))", "(a || b)"),
        ("y ~ max(x, 3)", "pmax()"),
        ("y ~ rank(x)", "rank() OVER (ORDER BY x)"),
        ("y ~ cumsum(x)", "PARTITION BY unit"),
        ("y ~ diff(x)", "PARTITION BY unit"),
        ("y ~ s(x, 4)", "x + pmax(x - 10, 0)"),
        ("bs(y, 4) ~ x", "stand alone"),
        ("y ~ I(cut(x, c(0, 3, Inf)))", "stand alone"),
        ("y ~ round(x, places = 2)", "no argument places"),
        ("y ~ lspline(x, knots = c(2, 5))", "no argument knots"),
        ("y ~ I(x - mean(x, na.rm = TRUE))", "scale(x, scale = FALSE)"),
        ("y ~ ifelse(gg = 'g1', 1, 0)", "Did you mean g?"),
    ],
)
def test_formulas(con, formula, advice):
    assert advice in message(con, formula)


@pytest.mark.parametrize(
    ("data", "advice"),
    [("t WHERE x > 3", "FROM t WHERE"), ("FROM t; FROM t", "single query"), ("FROM t /* x", "single query")],
)
def test_sources(con, data, advice):
    assert advice in message(con, "y ~ x", data)


def test_an_option_that_cannot_apply(con):
    assert "HC1" in message(con, "y ~ x", options=", se := 'HC3', cluster := g")


def test_an_error_in_a_late_chunk_of_groups_is_plain(con):
    con.execute("CREATE TABLE t AS SELECT least(i, 20000) AS g, i AS f, sin(i) AS y FROM range(20100) AS r(i)")
    with pytest.raises(duckdb.InvalidInputException, match=r"^Invalid Input Error: Polynomial contrasts take"):
        con.execute("FROM lm('y ~ ordered(f)', t, group_by := g)").fetchall()


def test_swapped_arguments(con):
    with pytest.raises(duckdb.InvalidInputException, match="formula comes first"):
        con.execute("FROM lm(sales, 'y ~ x')")
