"""Conditions that SQL would read otherwise than R are refused, and the advice gives R's values."""

import duckdb
import pytest

ROWS = """(VALUES (1, 1, 'small'), (2, 1, 'medium'), (6, 0, 'large')) AS v(n, treated, label)"""


def values(con, term):
    con.execute(f"CREATE OR REPLACE TABLE t AS SELECT *, label::ENUM('small', 'medium', 'large') AS size FROM {ROWS}")
    found = con.execute("SELECT value FROM lm_model_matrix(?, 't')", [f"~ 0 + as.numeric({term})"]).fetchall()
    return [value for (value,) in found]


@pytest.mark.parametrize("term", ["n > 1 & treated", "treated & n > 1", "treated & 1 < n", "n | treated"])
def test_integers_are_not_joined_by_their_bits(con, term):
    with pytest.raises(duckdb.Error, match="AND and OR"):
        values(con, term)


@pytest.mark.parametrize(
    "term", ["size > 'small'", "'medium' <= size", "size BETWEEN 'medium' AND 'large'", "size NOT BETWEEN 'a' AND 'n'"]
)
def test_an_enum_is_not_compared_alphabetically(con, term):
    with pytest.raises(duckdb.Error, match="order of its levels"):
        values(con, term)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("n > 1 AND treated", [0, 1, 0]),
        ("n & 2", [0, 2, 2]),
        ("n & 4 > 0", [0, 0, 1]),
        ("(1 << 2) | n", [5, 6, 6]),
        ("size IN ('medium', 'large')", [0, 1, 1]),
        ("as.character(size) > 'medium'", [1, 0, 0]),
        ("round_even(n + 0.5, 0)", [2, 2, 6]),
    ],
)
def test_the_advised_spellings(con, term, expected):
    assert values(con, term) == expected
