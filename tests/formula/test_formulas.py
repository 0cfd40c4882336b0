"""Operators give the terms that R's terms() gives."""

import pytest

DATA = "SELECT sin(i) AS y, i AS x, cos(i) AS z, i * i AS w FROM range(20) AS r(i)"


def terms(con, formula, data=DATA):
    return " ".join(term for (term,) in con.execute("SELECT term FROM lm(?, ?)", [formula, data]).fetchall())


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("y ~ x / z / w", "1 x x:z x:z:w"),
        ("y ~ (x + z) / w", "1 x z x:z:w"),
        ("y ~ x + z %in% w * x", "1 x z:w x:z:w"),
        ("y ~ (x + z - 1)^2", "x z x:z"),
        ("y ~ -x:z + x * z", "1 x z x:z"),
        ("y ~ x - (z - 1)", "1 x"),
        ("y ~ (x + x)^2", "1 x"),
        ("y ~ x^1", "1 x"),
        ("y ~ x - 0", "1 x"),
        ("y ~ x + + z", "1 x z"),
        ("y ~ 1 * x", "1"),
        ("y ~ x * 1", "1 x"),
        ("log(y + 2) ~ . - z", "1 x w"),
        ('y ~ "x" + X + `x`', "1 x"),
    ],
)
def test_terms(con, formula, expected):
    assert terms(con, formula).replace("(Intercept)", "1") == expected


def test_a_quoted_name_is_not_the_expression_it_looks_like(con):
    data = f'SELECT *, w AS "x - z" FROM ({DATA})'
    assert terms(con, 'y ~ 0 + I("x - z") + I(x - z)', data) == 'I("x - z") I(x - z)'


def test_only_ascii_letters_ignore_case(con):
    assert terms(con, "y ~ 0 + .", f'SELECT y, x AS "Δ", z AS "δ" FROM ({DATA})') == "Δ δ"
