"""FLOAT columns: their powers are real terms, and their rounded totals are not."""

import numpy as np
import pytest
from reference import close, numbers

POWERS = [
    "y ~ x + I(x^2)",
    "y ~ I(x^2) + x",
    "y ~ x + I(x * x) + I(x * x * x)",
    "y ~ poly(x, 3, raw = TRUE)",
    "y ~ x + abs(x * x)",
    "y ~ x * z",
    "y ~ I(x * z) + x + z",
    "y ~ z * poly(x, 2, raw = TRUE)",
    "y ~ f * (x + I(x^2))",
    "y ~ x * z + I(z^2) | f",
    'y ~ "it\'s (z" + I("it\'s (z"^2)',
]


@pytest.fixture
def tables(con):
    """The same values as FLOAT and as DOUBLE."""
    con.execute("""
        CREATE TABLE singles AS
        SELECT i, i % 2 AS g, 'f' || i % 3 AS f, (5000 + i % 7)::FLOAT AS x, (-120 + sin(i) / 100)::FLOAT AS z,
               z AS "it's (z", (i % 7 - 3)^2 + (i % 7) * sin(i) + cos(i * i) AS y
        FROM range(240) AS r(i);
        CREATE TABLE doubles AS
        SELECT * REPLACE (x::DOUBLE AS x, z::DOUBLE AS z, z::DOUBLE AS "it's (z") FROM singles""")


@pytest.mark.parametrize("formula", POWERS)
@pytest.mark.parametrize(
    "query",
    [
        "SELECT estimate FROM lm($1, {})",
        "SELECT estimate FROM lm($1, {}, group_by := g)",
        "WITH m AS (FROM lm_fit($1, {}, group_by := g)), p AS (FROM lm_merge(m)) SELECT estimate FROM lm(models := p)",
        "SELECT f_value FROM lm_anova($1, {}, type := 2) WHERE term <> 'Residuals'",
        "SELECT estimate FROM lm_rolling(split_part($1, '|', 1), {}, order_by := i, span := 60) WHERE i >= 59",
    ],
    ids=["whole", "grouped", "stored", "anova", "rolling"],
)
def test_powers_and_products_fit_as_doubles_do(con, tables, formula, query):
    singles, doubles = (
        np.array(con.execute(query.format(table), [formula]).fetchall(), float) for table in ("singles", "doubles")
    )
    assert np.isfinite(doubles).all()
    close(singles, doubles, 1e-6)


def test_a_square_has_the_coefficient_of_the_centred_fit(con, tables):
    x, y = numbers(con, "SELECT x - 5003, y FROM doubles").T
    found = numbers(con, "SELECT estimate FROM lm('y ~ x + I(x^2)', singles)")
    close(found[-1], np.polyfit(x, y, 2)[0], 1e-7)


@pytest.mark.parametrize(
    ("terms", "aliased"),
    [
        ("a + b + total", ["total"]),
        ("total + a + b", ["b"]),
        ("a * b + I(a^2) + total", ["total"]),
        ("total + I(a + b)", ["I(a + b)"]),
        ("log(a) + log(b) + log(product)", ["log(product)"]),
        ("a + b + total | f", ["total"]),
        ("(a + b + total) * I(f = 'f1')", ["total", "total:I(f = 'f1')TRUE"]),
        ("(a + b + total) * i", ["total", "total:i"]),
        ("a + b + near", []),
    ],
)
def test_rounded_totals_are_aliased_up_to_the_tolerance_of_r(con, terms, aliased):
    con.execute("""
        CREATE TABLE parts AS
        SELECT i, (5 + sin(i))::FLOAT AS a, (7 + cos(i * 3))::FLOAT AS b, a + b AS total, a * b AS product,
               (a::DOUBLE + b + if(i % 2, 2e-6, -2e-6))::FLOAT AS near, 'f' || i % 5 AS f, sin(i * i) AS y
        FROM range(3000) AS r(i)""")
    found = con.execute("SELECT term FROM lm(?, parts) WHERE estimate IS NULL", [f"y ~ {terms}"]).fetchall()
    assert [term for (term,) in found] == aliased


def test_a_small_column_is_not_lost_in_the_rounding_of_large_ones(con):
    con.execute("""
        CREATE TABLE sales AS
        SELECT (1e6 + 1e5 * sin(i))::FLOAT AS net, (3 + cos(i * 3))::FLOAT AS fee, net + fee AS gross, sin(i * i) AS y
        FROM range(500) AS r(i)""")
    assert con.sql("SELECT rank FROM lm_summary('y ~ gross + net + fee', sales)").fetchall() == [(4,)]
