"""Users' text as SQL text. Nothing reaches generated SQL by another way."""

from collections.abc import Iterable


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def row_of_nulls(columns: Iterable[tuple[str, str]]) -> str:
    """A source with these names and types, over which an expression can be bound."""
    nulls = "".join(f", CAST(NULL AS {sql_type}) AS {identifier(name)}" for name, sql_type in columns)
    return f"(SELECT 0 AS _lm_row{nulls})"
