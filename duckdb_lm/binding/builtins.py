"""Facts about DuckDB's own functions and the types that they give."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

import duckdb

from ..formula.sqltext import lexemes, open_scratch, opening_scratch, scratch
from .quoting import row_of_nulls

__all__ = ["USER_KEYWORDS", "builtins", "is_of_the_session", "is_value_keyword", "opening_scratch", "type_of"]

_VALUE_KEYWORD = re.compile(r"current_\w+|localtime(stamp)?", re.IGNORECASE)
USER_KEYWORDS = ("user", "session_user")
_OF_THE_SESSION = ("now", "today", "transaction_timestamp", "txid_current", "in_search_path", *USER_KEYWORDS)


def is_value_keyword(name: str) -> bool:
    """Whether a word such as current_date is a call without brackets. DuckDB's parser takes it for a column."""
    return _VALUE_KEYWORD.fullmatch(name) is not None


def is_of_the_session(name: str) -> bool:
    """Whether a function gives one answer within a query, but not the same one on another connection."""
    return name in _OF_THE_SESSION or is_value_keyword(name.removeprefix("get_"))


@dataclass(frozen=True)
class Builtins:
    aggregates: frozenset[str]
    scalars: frozenset[str]
    steady: frozenset[str]  # functions of their arguments alone, and keywords and types, which may precede a bracket
    of_zoned_times: frozenset[str]  # the functions that have a form for them
    names: frozenset[str]  # of all functions, keywords and types


@cache
def builtins() -> Builtins:
    with open_scratch() as con:
        functions = con.execute(
            "SELECT DISTINCT lower(function_name), function_type, stability, macro_definition, "
            "concat(parameter_types::VARCHAR, return_type) LIKE '%WITH TIME ZONE%' FROM duckdb_functions()"
        ).fetchall()
        words = con.execute("SELECT keyword_name FROM duckdb_keywords() UNION SELECT type_name FROM duckdb_types()")
        syntax = {word.lower() for (word,) in words.fetchall()}
    unsteady = {name for name, _, stability, *_ in functions if stability == "VOLATILE" or is_of_the_session(name)}
    unsteady |= {"age", "getvariable"}
    unsteady.discard("error")  # volatile only so that it is not folded
    macros = [
        (name, {each.value.lower() for each in lexemes(body or "")})
        for name, function_type, _, body, _ in functions
        if function_type == "macro"
    ]
    while more := {name for name, used in macros if used & (unsteady | {"select"})} - unsteady:
        unsteady |= more
    scalars = {name for name, function_type, *_ in functions if function_type in ("scalar", "macro")}
    aggregates = {name for name, function_type, *_ in functions if function_type == "aggregate"}
    zoned = {name for name, *_, has_zoned_form in functions if has_zoned_form}
    steady = (scalars | syntax) - unsteady
    names = {name for name, *_ in functions} | syntax
    return Builtins(*map(frozenset, (aggregates - scalars, scalars, steady, zoned, names)))


@lru_cache(maxsize=1024)
def type_of(sql: str, columns: tuple[tuple[str, str], ...]) -> str | None:
    """An expression's type; or None if it is wrong, or uses a macro, type or table of the user's."""
    try:
        with scratch() as con:
            return str(con.sql(f"SELECT {sql} FROM {row_of_nulls(columns)}").types[0])
    except duckdb.Error:
        return None
