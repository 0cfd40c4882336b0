"""`| a^b` alone is one absorbed factor, whose levels are text such as 'north:3'. So it merges and stores like any.

A cluster of combinations is such text too.
"""

from collections.abc import Sequence

from ..errors import LmError, shorten
from ..state.spec import Factor, KeyType, Numeric
from .enums import label_of
from .quoting import literal
from .sqltypes import Key, as_key, presence


def combine(
    members: Sequence[int],
    sql: Sequence[str],
    variables: list[Numeric | Factor],
    levels: dict[int, Key],
    numbers: dict[int, str],
) -> None:
    """The first member becomes the combination, and the others go unused. All but `members` are by variable."""
    label = "^".join(variables[i].label for i in members)
    key = "^".join(variables[i].key for i in members)
    joined = " || ':' || ".join(_member(sql[i], levels.pop(i), variables[i]) for i in members)
    first, *others = members
    levels[first] = as_key(f"({joined})", "VARCHAR")
    variables[first] = Factor(label, key, levels[first].type)
    for i in others:
        unused = presence("0", "INTEGER")
        variables[i] = Numeric(variables[i].label, variables[i].key, unused.unit, unused.rounding)
        numbers[i] = unused.sql


def combined_cluster(members: Sequence[tuple[str, Key]]) -> Key:
    """From each member's SQL and key. It is NULL where any of them is missing, and is never shown."""
    texts = (
        f"system.main.hex({key.columns[0]})" if key.type.family in ("sorted", "ranked") else _escaped(sql, key, "")
        for sql, key in members
    )
    joined = "({})".format(" || ':' || ".join(texts))
    if any(key.type.family == "ranked" for _, key in members):  # its window reorders the rows
        return Key((joined, joined), KeyType("ranked"), "VARCHAR")
    return as_key(joined, "VARCHAR")


def _member(sql: str, key: Key, variable: Numeric | Factor) -> str:
    """Its text. Fractional numbers are refused outside factor(), as they are for any absorbed factor."""
    assert isinstance(variable, Factor)
    text = _escaped(sql, key, variable.label)
    may_be_fractional = key.sql_type in ("DOUBLE", "FLOAT") or key.sql_type.startswith("DECIMAL")
    if variable.key != variable.argument or not may_be_fractional:
        return text
    name = shorten(variable.label, 40)
    message = (
        f"{name} has fractional values, and ^ gives each its own intercept. For a slope, put {name} before the |. "
        f"If its values are categories, write factor({name})."
    )
    return f"CASE WHEN ({sql}) <> system.main.floor({sql}) THEN system.main.error({literal(message)}) ELSE {text} END"


def _escaped(sql: str, key: Key, label: str) -> str:
    """Text that is equal just where the values are, and in which no colon is taken for the separator."""
    if key.type.family == "ranked":
        raise LmError(f"{shorten(label)} cannot be combined with ^. Cast it to plain text first.")
    if key.sql_type in ("INTERVAL", "TIMESTAMP WITH TIME ZONE"):  # equal values have several spellings
        return f"system.main.hex({key.columns[0]})"
    if key.sql_type in ("DOUBLE", "FLOAT"):
        sql = f"(({sql}) + 0)"  # -0 becomes 0
    text = f'({key.columns[0]}) COLLATE "binary"' if key.sql_type == "VARCHAR" else label_of(sql, key.sql_type)
    return text if key.type.family == "integer" else rf"replace(replace({text}, '\', '\\'), ':', '\:')"
