"""Text as the response is refused with advice that suits its values."""

import re

import duckdb
import pytest
from pytest import approx

import duckdb_lm
from duckdb_lm import LmError


@pytest.fixture(autouse=True)
def table(con, feed):
    con.execute("""
        CREATE TABLE t AS
        SELECT i AS x, i * 100.5 AS y, format('{:,.1f}', y::DOUBLE) AS money, ['Yes', 'No', 'No', 'NA'][1 + i % 4] AS deny,
               (i % 2)::VARCHAR AS flag
        FROM range(40) AS r(i)""")


def test_yes_and_no_are_shown_a_comparison_that_keeps_missing_values_missing(con):
    with pytest.raises(LmError) as raised:
        duckdb_lm.glm("deny ~ 1", "t", family="binomial", con=con)
    [response] = re.findall("write (.*) before", str(raised.value))
    assert duckdb_lm.lm(f"{response} ~ 1", "t", con=con).coef["(Intercept)"] == approx(1 / 3)


@pytest.mark.parametrize("response", ["deny", "flag", "money"])
def test_a_binomial_response_is_never_advised_a_cast(con, response):
    with pytest.raises(duckdb.Error, match=f"{response} has type VARCHAR") as raised:
        con.execute(f"FROM glm('{response} ~ x', 't', 'binomial')").fetchall()
    assert not re.search("cast|::", str(raised.value), re.IGNORECASE)


def test_thousands_separators_are_shown_and_read(con):
    with pytest.raises(LmError, match=r"'1,005\.0'") as raised:
        duckdb_lm.lm("money ~ x", "t", con=con)
    [response] = re.findall(r"Write (.*)\.", str(raised.value))
    assert duckdb_lm.lm(f"{response} ~ x", "t", con=con).coef["x"] == approx(100.5)
