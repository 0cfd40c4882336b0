"""What R and DuckDB read differently has the meaning that is asked for, or is refused. The values are R's."""

import re

import duckdb
import pytest
from pytest import approx

import duckdb_lm

ROW = """SELECT 2.5e0 AS x, 25e0 AS size, 25 AS n, 'abcdef' AS s, 'treat' AS arm, 'ctl' AS treat, 'treat' AS "old arm",
    DATE '2021-01-01' AS day, TIMESTAMP '2021-01-01 00:00:01.5' AS ts, 1.5e0 AS base, 3 AS high, 2 AS low"""


def value(con, expression):
    query = "SELECT value FROM lm_model_matrix(?, ?)"
    [(found,)] = con.execute(query, [f"~ 0 + coalesce(as.numeric({expression}), -99)", ROW]).fetchall()
    return found


@pytest.mark.parametrize(
    ("expression", "package", "in_r", "in_duckdb"),
    [
        ("round(x)", "base", 2, 3),
        ("ROUND(-x)", "base", -2, -3),
        ("round(n, -1)", "base", 20, 30),
        ("round(0.45e0, 1)", "base", 0.4, 0.5),
        ("round(0.15, 1)", "base", 0.1, 0.2),
        ("substr(s, 3, 3) = 'c'", "base", 1, 0),
        ("substring(s, 0, 2) = 'ab'", "base", 1, 0),
        ("substr(s, low, high) = 'bc'", "base", 1, 0),
        ("julian(day)", "base", 18628, 2459216),
        ("as.character(size) == '25'", "base", 1, 0),
        ("as.character(size * 4000) == '1e+05'", "base", 1, 0),
        ("as.character(2.50) == '2.5'", "base", 1, 0),
        ("as.character(x > 0) == 'TRUE'", "base", 1, 0),
        ("xor(high, low)", "base", 0, 1),
        ("week(day)", "lubridate", 1, 53),
        ("second(ts)", "lubridate", 1.5, 1),
        ("make_date(1971)", "lubridate", 365, 1971),
    ],
)
def test_both_meanings_are_offered(con, expression, package, in_r, in_duckdb):
    with pytest.raises(duckdb.Error, match=rf"Write {package}::\w.* for R's, or duckdb::\w"):
        value(con, expression)
    assert value(con, f"{package}::{expression}") == approx(in_r)
    assert value(con, f"duckdb::{expression}") == approx(in_duckdb)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("round(x + 1)", 4),
        ("round(x / 3, 2)", 0.83),
        ("round(sqrt(-x), 1)", -99),
        ("substr(s, 1, 2) = 'ab'", 1),
        ("substring(s, 5, 100) = 'ef'", 1),
        ("as.character(x) = '2.5'", 1),
        ("as.character(size)", 25),
        ("week(day + 1096)", 1),
        ("base::substr(n, 2, 2)", 5),
        ("base::xor(x > 0, n < 0)", 1),
        # Only SQL can be meant.
        ("substr(s, 3, 2) = 'cd'", 1),
        ("substr(s, -2, 2) = 'ef'", 1),
        ("substring(s FROM 3 FOR 3) = 'cde'", 1),
        ("x.round()", 3),
        ("TRY(round(x))", 3),
        ("base::DECIMAL(5, 2)", 1.5),
        ("-7 % 2", -1),
        ("-7 // 2", -3),
        # R's operators
        ("-7 %% 2", 1),
        ("7 %% -2", -1),
        ("-7 %/% 2", -4),
        ("-x %% 2", 1.5),
        ("-x %/% 2", -2),
        ("1 %/% 0.1", 9),
        ("2 * 7 %% 4", 6),
        ("12 / 7 %% 4", 4),
        ("2^3 %% 3", 2),
        ("n %% 2 %in% c(1)", 1),
        ("n %% 0", -99),
        ("x %% 0", -99),
        ("x %/% 0 == Inf", 1),
        # Double quotes that can only be a column's
        ("\"treat\" == 'ctl'", 1),
        ('"arm" = "treat"', 0),
        ('arm = "old arm"', 1),
        ("arm == `treat`", 0),
        ('n > "high"', 1),
        ("\"arm\" %in% c('treat', NA)", 1),
        ('ifelse("n" > 0, "high", "low")', 3),
    ],
)
def test_what_has_one_meaning(con, expression, expected):
    assert value(con, expression) == approx(expected)


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("x // 2", "%/%"),
        ("n / 2 // 2 * 3", "%/%"),
        ("own(x) // 2", "%/%"),
        ('arm == "treat"', "'treat'"),
        ('"treat" != upper(arm)', "'treat'"),
        ('arm == "high"', "'high'"),
        ("arm %in% c('a', \"treat\")", "'treat'"),
        ('arm NOT IN ("treat")', "'treat'"),
        ('ifelse(x > 0, "high", "low")', "'high'"),
        ("factorial(x)", "gamma(x + 1)"),
        ("format(day, '%Y')", "strftime"),
        ("x / length(x)", "count(*) OVER ()"),
        ("base::length(s)", "count(*) OVER ()"),
        ("substr(n, 1, 1)", "base::substr"),
        ("strftime(day, '%g')", "%G"),
        ("wday(day)", "dayofweek(x) + 1"),
        ("duckdb::log(x)", "log10(x)"),
        *((f"{name}(x, n)", "list of them") for name in ("sw", "sw0", "csw", "csw0", "mvsw")),
        ("sunab(n, x)", "Sun and Abraham"),
        ("x - l(x)", "fixest's lag"),
        ("f(x, 1:2)", "fixest's lead"),
        ("d(x, k = 2)", "fixest's difference"),
        (".[names]", "fixest's"),
        ("x.[1:3]", "fixest's"),
    ],
)
def test_refusals(con, expression, advice):
    con.execute("CREATE MACRO own(a) AS a")
    with pytest.raises(duckdb.Error, match=re.escape(advice)):
        value(con, expression)


def test_macros_of_the_users(con):
    con.execute("CREATE MACRO f(a) AS 2 * a; CREATE MACRO d(a) AS 3 * a")
    assert value(con, "f(n) // 4 + duckdb::d(x)") == 19.5
    assert value(con, "base::as.character(f(x)) == '5'") == 1


def test_a_stored_model_keeps_its_meaning(con, feed):
    con.execute("""
        CREATE TABLE t AS SELECT i / 2 AS x, 2 * round(x) AS y, ['a', 'b'][i % 2 + 1] AS g FROM range(11) AS r(i);
        CREATE TABLE stored AS FROM lm_fit('y ~ duckdb::round(x) + g', 't')""")
    predict = "SELECT predicted FROM lm_predict(?, newdata := ?, models := 'stored')"

    def predicted(term, x):
        return con.execute(predict, [f"y ~ {term} + g", f"SELECT {x} AS x, 'a' AS g"]).fetchone()[0]

    assert predicted("round(x)", 2.4) == approx(4)
    assert predicted("duckdb::round(x)", 2.5) == approx(6)
    with pytest.raises(duckdb.Error, match="duckdb::round"):
        predicted("round(x)", 2.5)
    with pytest.raises(duckdb.Error, match="stored models' formula"):
        predicted("base::round(x)", 2.5)
    means = "SELECT * FROM lm_means('y ~ round(x) + g', models := 'stored', factors := 'g', \"at\" := {x: 2.4})"
    assert [row[1] for row in con.execute(means).fetchall()] == approx([4, 4])


def test_weights_are_read_as_formulas_are(con):
    with pytest.raises(duckdb.Error, match="base::round"):
        duckdb_lm.lm("n ~ 1", ROW, weights="round(x)", con=con)


@pytest.fixture
def panel(con):
    con.execute("""
        CREATE TABLE panel AS
        SELECT i // 5 AS unit, i % 5 + 1 AS period, [3, 3, 4, 1000][unit % 4 + 1] AS cohort,
               sin(i * i) + (period >= cohort)::INT * cohort AS y, if(cohort = 1000, -1, period - cohort) AS rel
        FROM range(60) AS r(i)""")


def test_a_function_with_its_package(con, panel):
    found = duckdb_lm.lm("y ~ splines::ns(period, 2)", "panel", con=con).coef
    assert list(found) == ["(Intercept)", "splines::ns(period, 2)1", "splines::ns(period, 2)2"]
    assert list(found.values()) == approx([-0.3735207552, 3.8722862246, 2.4487397662])


def test_the_advice_for_sunab_gives_fixests_estimate(con, panel):
    found = duckdb_lm.lm("y ~ i(rel, factor(cohort), ref = -1) | unit + period", "panel", con=con).coef
    assert (6 * found["rel::0:factor(cohort)::3"] + 3 * found["rel::0:factor(cohort)::4"]) / 9 == approx(3.4288805678)


def test_the_advice_for_a_split_plot_gives_the_tests_of_aov(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT i % 3 AS N, i // 3 % 3 AS V, i // 9 AS B, sin(i * i) + V * 0.5 + N * 0.3 + cos((i // 3)^2) AS y
        FROM range(36) AS r(i)""")
    with pytest.raises(duckdb_lm.LmError) as raised:
        duckdb_lm.lm("y ~ V * N + Error(B/V)", "t", con=con)
    calls = re.findall(r"lm_anova\('.*?'\)", str(raised.value))
    found = dict(row for call in calls for row in con.execute(f"SELECT term, p_value FROM {call}").fetchall())
    expected = {"factor(V)": 0.28838, "factor(N)": 0.064285, "factor(N):factor(V)": 0.595904}
    assert {term: found[term] for term in expected} == approx(expected, rel=1e-4)


def test_digits_may_be_named(con):
    assert value(con, "base::round(0.25e0, digits = 1)") == approx(0.2)


def test_a_stored_models_plain_division_has_a_spelling(con):
    with pytest.raises(duckdb.Error, match="duckdb::I"):
        value(con, "I(x // 2)")
    assert value(con, "duckdb::I(x // 2)") == 1.25


def test_t_is_not_taken_for_a_column_of_times(con):
    with pytest.raises(duckdb.Error, match="T is TRUE in R"):
        con.execute("FROM lm('y ~ I(b == T)', 'SELECT range AS t, t > 2 AS b, sin(t) AS y FROM range(9)')")
