"""Strings, comments and names are read as DuckDB reads them."""

import duckdb
import pytest

from duckdb_lm.binding.schema import enum_labels, read_schema
from duckdb_lm.formula.tokens import tokenize

DATA = """SELECT sin(i) AS y, i::INTEGER AS i, cos(i) AS z, 1 + i % 4 AS w, ['a', 'a''', '--'][1 + i % 3] AS s,
    DATE '2024-01-01' AS d, sqrt(i) AS नाम, i % 5 AS "€", i % 7 AS "it's -- odd" FROM range(30) AS r(i)"""


def estimates(con, formula, weights=None, data=DATA):
    found = con.execute("SELECT estimate FROM lm(?, ?, weights := ?)", [formula, data, weights])
    return [estimate for (estimate,) in found.fetchall()]


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("I(s = $$a$$)", "I(i % 3 = 0)"),
        ("I(s = $t$a'$t$)", "I(i % 3 = 1)"),
        (r"I(s = E'a\'')", "I(i % 3 = 1)"),
        ("I(s = '--')", "I(i % 3 = 2)"),
        ("day(d + INTERVAL (i) DAY)", "I(i + 1)"),
        ("day(d + INTERVAL (i // 2) DAY)", "I(i // 2 + 1)"),
        ("I(i /* it's /* nested */ ) */ + 1)", "I(i + 1)"),
        ("I(i -- note\n + 1)", "I(i + 1)"),
        ("w -- it's (the) last", "w"),
        ("I(नाम + €)", "I(sqrt(i) + i % 5)"),
        ("list_transform([i], lambda मान: मान + 1)[1]", "I(i + 1)"),
        ("I(`it's -- odd` + (s = 'a')::INT)", "I(i % 7 + (i % 3 = 0)::INT)"),
        ("I(i--w)", "I(i + w)"),
        ("I(i -- w)", "I(i + w)"),
    ],
)
def test_in_formulas_and_weights(con, written, plain):
    assert estimates(con, f"y ~ {written}") == pytest.approx(estimates(con, f"y ~ {plain}"))
    assert estimates(con, "y ~ z", written) == pytest.approx(estimates(con, "y ~ z", plain))


@pytest.mark.parametrize("condition", ["s <> $$);$$", r"s <> E'\')' -- )", "d + INTERVAL (i) DAY >= d /* ; */"])
def test_in_a_source(con, condition):
    assert estimates(con, "y ~ z", data=f"FROM ({DATA}) WHERE {condition}") == pytest.approx(estimates(con, "y ~ z"))


def test_a_table_function_with_comments(con):
    assert estimates(con, "range ~ 1", data="/* five */ range(5) -- rows") == pytest.approx([2])


def test_a_baseline_in_any_spelling(con):
    expected = estimates(con, "y ~ relevel(s, ref = 'a''')")
    for level in ("$$a'$$", r"E'a\''"):
        assert estimates(con, f"y ~ relevel(s, ref = {level})") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("formula", "weights", "message"),
    [
        ("y ~ z /* open", None, "comment is never closed"),
        ("y ~ I(s = $$a)", None, "quote is never closed"),
        (r"y ~ I(s = E'a\')", None, "quote is never closed"),
        ("y ~ t$z$w", None, "name alone"),
        ("y ~ z", "w -- i", "two minus signs"),
        ("y ~ I(z -- i\n)", None, "two minus signs"),
    ],
)
def test_refusals(con, formula, weights, message):
    with pytest.raises(duckdb.Error, match=message):
        estimates(con, formula, weights)


def test_keys_ignore_spelling():
    assert tokenize("f(नाम, $$a'$$ /* c */, A.b)").key == """f ( "नाम" , 'a''' , a.b )"""
    assert tokenize("""F("नाम", 'a''', `a.b`)""").key == """f ( "नाम" , 'a''' , a.b )"""


def test_types_with_odd_names_and_labels():
    enum = "ENUM('a,)', 'it''s', '', 'x\0y', '\\')"
    schema = read_schema(f'STRUCT("a ""b" {enum}, é STRUCT(c DECIMAL(5,2))[], n "NULL")', "data")
    assert schema.columns == (('a "b', enum), ("é", "STRUCT(c DECIMAL(5,2))[]"), ("n", '"NULL"'))
    assert enum_labels(enum) == ("a,)", "it's", "", "x\0y", "\\")
