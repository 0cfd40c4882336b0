"""A rolling fit's numbers come from its window alone, and keep the meaning of its group's terms."""

import duckdb
import numpy as np
import pytest
from reference import close, numbers

import duckdb_lm
from duckdb_lm.errors import LmError


@pytest.fixture(autouse=True)
def series(con):
    con.execute("""
        CREATE TABLE d AS
        SELECT i, i % 2 AS g, sin(i) AS x, cos(i * 3) AS z, 1.5e0 + sin(i * 5) AS w, x + cos(i * i) AS y
        FROM range(60) AS r(i)""")


@pytest.mark.parametrize("groups", ["", ", group_by := g"])
@pytest.mark.parametrize("change", ["x = 'inf'", "y = '-inf'", "w = 'inf'", "x = 1e200, z = 1e200"])
def test_an_infinite_value_spoils_only_its_windows(con, change, groups):
    call = f"lm_rolling('y ~ x * z', d, order_by := i, span := 8, min_obs := 6, weights := w{groups})"
    query = f"SELECT i, n_obs, estimate, std_error, r_squared FROM {call}"
    expected = numbers(con, query)
    con.execute(f"UPDATE d SET {change} WHERE i = 20")
    expected[np.isin(expected[:, 0], range(20, 36, 2) if groups else range(20, 28)), 2:] = np.nan
    close(numbers(con, query), expected)


def test_an_infinite_value_in_a_row_that_does_not_count_spoils_nothing(con):
    con.execute("UPDATE d SET w = 0 WHERE i = 20; UPDATE d SET y = NULL WHERE i = 30")
    query = "SELECT n_obs, estimate FROM lm_rolling('y ~ x', d, order_by := i, weights := w)"
    expected = numbers(con, query)
    con.execute("UPDATE d SET x = 'inf' WHERE i IN (20, 30)")
    close(numbers(con, query), expected)


@pytest.mark.parametrize(
    "formula", ["y ~ scale(x)", "y ~ poly(x, 2)", "y ~ I(scale(x)^2)", "scale(y) ~ x", "y ~ factor(scale(x) > 0)"]
)
def test_learnt_terms_are_refused(con, formula):
    with pytest.raises(duckdb.Error, match="outside its window"):
        con.execute("FROM lm_rolling(?, d, order_by := i)", [formula]).fetchall()
    with pytest.raises(LmError, match="outside its window"):
        duckdb_lm.lm(formula, "d", con=con).rolling("i")


def test_given_constants_are_not_learnt(con):
    query = "SELECT estimate FROM lm_rolling('y ~ {}', d, order_by := i, span := 9)"
    found = numbers(con, query.format("scale(x, center = 1, scale = 2) + poly(z, 2, raw = TRUE)"))
    close(found, numbers(con, query.format("I((x - 1) / 2) + z + I(z^2)")))


@pytest.mark.parametrize(
    ("rare", "contrasts", "unknown"),
    [
        ("a", "treatment", ["(Intercept)", "fm", "fn"]),
        ("z", "treatment", ["fz"]),
        ("z", "sas", ["(Intercept)", "fm", "fn"]),
        ("a", "sum", ["(Intercept)", "f1", "f2"]),
        ("z", "helmert", ["(Intercept)", "f2"]),
        ("a", "poly", ["(Intercept)", "f.L", "f.Q"]),
        ("a", "none", ["fa", "fn"]),
        ("z", "none", ["(Intercept)", "fm", "fn", "fz"]),
    ],
)
def test_a_window_that_lacks_a_level(con, rare, contrasts, unknown):
    con.execute(f"CREATE TABLE s AS SELECT *, if(i < 4, '{rare}', ['m', 'n'][g + 1]) AS f FROM d")
    call = f"lm_rolling('y ~ x + f', s, order_by := i, span := 20, contrasts := '{contrasts}')"
    found = dict(con.sql(f"SELECT term, estimate FROM {call} WHERE i = 59").fetchall())
    assert [term for term, estimate in found.items() if estimate is None] == unknown
    close(found["x"], numbers(con, "SELECT estimate FROM lm('y ~ x + f', 'FROM s WHERE i >= 40')")[1])


def test_a_number_that_is_constant_in_a_window_takes_the_intercept_with_it(con):
    call = "lm_rolling('y ~ x + {}', d, order_by := i, span := 10)"
    query = f"SELECT term FROM {call} WHERE i = 59 AND estimate IS NOT NULL"
    assert con.sql(query.format("pmin(i, 30)")).fetchall() == [("x",)]
    assert con.sql(query.format("pmax(30 - i, 0)")).fetchall() == [("(Intercept)",), ("x",)]


def test_a_column_aliased_in_the_whole_group_takes_no_other_with_it(con):
    query = "SELECT estimate FROM lm_rolling('y ~ {}', d, order_by := i, span := 10, group_by := g) WHERE term IN {}"
    kept = ("(Intercept)", "x")
    close(numbers(con, query.format("x + I(2 * x + 1) + factor(g)", kept)), numbers(con, query.format("x", kept)))


def spelt(con, text):
    """Steps of 11 days and 5 hours, so that every field of a time varies."""
    con.execute(f"""
        CREATE TABLE s AS SELECT y, {text} AS t
        FROM (SELECT *, TIMESTAMP '2019-10-03' + to_hours(269 * i) AS ts FROM d)""")
    return "SELECT n_obs FROM lm_rolling('y ~ 1', s, order_by := t)"


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"strftime(ts, '{spelling}')"
            for spelling in [
                "%d.%m.%Y", "%m/%d/%y", "%Y-%-m-%-d", "%b %Y", "%B", "%A", "%d %B %Y %H:%M", "%m/%Y", "%Y-%b", "%I:%M %p",
                "%d%b%Y", "%b-%y", "%m.%Y",
            ]
        ),
        "i::VARCHAR",
        "printf('%03d', i - 30)",
        "(i / 4)::VARCHAR",
        "'week ' || i",
        "'Q' || quarter(ts) || ' ' || year(ts)",
        "if(i = 0, 'n/a', i::VARCHAR)",
        "i::VARCHAR COLLATE nocase",
        "printf('%s %02d', if(i % 2 = 0, 'Week', 'week'), i)",
        "if(i % 2 = 0, ' ', '') || ts",
        "printf('%de%d', 1000 + i % 10, i // 10)",
        "strftime(TIMESTAMP '2020-01-01' + to_hours(i), '%Y-%m-%d %I:%M %p')",
    ],
)  # fmt: skip
def test_text_out_of_order_is_refused(con, text):
    with pytest.raises(duckdb.Error, match="t is text"):
        con.sql(spelt(con, text)).fetchall()


@pytest.mark.parametrize(
    "text",
    [
        "ts::VARCHAR",
        "strftime(ts, '%Y-%m-%dT%H:%M:%SZ')",
        "strftime(ts, '%Y/%m/%d')",
        "strftime(ts, '%Y%m%d')",
        "strftime(ts, '%Y-%m')",
        "year(ts) || 'Q' || quarter(ts)",
        "printf('%04d', i)",
        "printf('run-%02d', i)",
        "printf('%05.2f', i / 4)",
        "chr(65 + i::INTEGER)",
        "md5(i::VARCHAR)",
        "['Nov', 'Dec', 'Jan'][i // 20 + 1]::ENUM('Nov', 'Dec', 'Jan')",
    ],
)
def test_text_in_order_is_accepted(con, text):
    found = con.sql(spelt(con, text)).fetchall()
    assert found == con.sql("SELECT count(*) OVER (ORDER BY t) FROM s ORDER BY t").fetchall()
