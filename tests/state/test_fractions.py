"""Absorbing a measurement is refused by its values, not by its type."""

import duckdb
import pytest


def slope(con, absorbed, rate):
    data = f"SELECT sin(i) AS x, 2 * x + i % 3 AS y, {rate} AS rate FROM range(30) AS r(i)"
    return con.execute("SELECT estimate FROM lm(?, ?)", [f"y ~ x | {absorbed}", data]).fetchone()[0]


@pytest.mark.parametrize("kind", ["DOUBLE", "FLOAT", "DECIMAL(4, 2)", "DECIMAL(30, 2)"])
def test_fractions_are_absorbed_only_in_factor(con, kind):
    with pytest.raises(duckdb.Error, match=r"fractional values such as 0\.5.*factor\(rate\)"):
        slope(con, "rate", f"(i % 3 / 2)::{kind}")
    assert slope(con, "factor(rate)", f"(i % 3 / 2)::{kind}") == pytest.approx(2)
    assert slope(con, "rate", f"nullif(i % 3, 2)::{kind}") == pytest.approx(2)


def test_an_expression_is_judged_by_its_values(con):
    with pytest.raises(duckdb.Error, match="fractional"):
        slope(con, "sqrt(rate)", "i % 3")
    assert slope(con, "floor(rate)", "i % 3 + x / 4 + 0.5") == pytest.approx(2)
