"""Facts about DuckDB's own functions and syntax, from a private database that holds and reads nothing."""

import json
import os
import re
import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import duckdb

from .quoting import identifier, literal

# These give one answer within a query, but not the same one on another connection.
_OF_THE_SESSION = re.compile(
    r"(get_)?current_\w+|now|today|age|localtime(stamp)?|\w*user|getvariable|transaction_timestamp|txid_current|in_search_path"
)
_opening: set[int] = set()  # threads


@dataclass(frozen=True)
class Builtins:
    aggregates: frozenset[str]
    scalars: frozenset[str]
    steady: frozenset[str]  # functions of their arguments alone, and keywords and types, which may precede a bracket


def opening_scratch() -> bool:
    """Whether this thread is opening a private database, which needs none of our functions."""
    return threading.get_ident() in _opening


def _open_scratch() -> duckdb.DuckDBPyConnection:
    closed = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
    _opening.add(threading.get_ident())
    try:
        return duckdb.connect(config={"threads": 1, **dict.fromkeys(closed, False)})
    finally:
        _opening.discard(threading.get_ident())


@cache
def builtins() -> Builtins:
    with _open_scratch() as con:
        functions = con.execute(
            "SELECT DISTINCT lower(function_name), function_type, stability, macro_definition FROM duckdb_functions()"
        ).fetchall()
        words = con.execute("SELECT keyword_name FROM duckdb_keywords() UNION SELECT type_name FROM duckdb_types()")
        syntax = {word.lower() for (word,) in words.fetchall()}
    unsteady = {
        name for name, _, stability, _ in functions if stability == "VOLATILE" or _OF_THE_SESSION.fullmatch(name)
    }
    macros = [
        (name, set(re.findall(r"\w+", (body or "").lower()))) for name, kind, _, body in functions if kind == "macro"
    ]
    while more := {name for name, used in macros if used & (unsteady | {"select"})} - unsteady:
        unsteady |= more
    scalars = {name for name, kind, _, _ in functions if kind in ("scalar", "macro")}
    aggregates = {name for name, kind, _, _ in functions if kind == "aggregate"}
    return Builtins(frozenset(aggregates - scalars), frozenset(scalars), frozenset((scalars | syntax) - unsteady))


@cache
def _scratch(process: int) -> tuple[duckdb.DuckDBPyConnection, "threading.Lock"]:
    """One for each process, since neither a connection nor a lock survives a fork."""
    return _open_scratch(), threading.Lock()


@lru_cache(maxsize=1024)
def type_of(sql: str, columns: tuple[tuple[str, str], ...]) -> str | None:
    """An expression's type; or None if it is wrong, or uses a macro, type or table of the user's."""
    nulls = "".join(f", CAST(NULL AS {kind}) AS {identifier(name)}" for name, kind in columns)
    con, lock = _scratch(os.getpid())
    try:
        with lock:
            return str(con.sql(f"SELECT {sql} FROM (SELECT 0 AS _lm_row{nulls})").types[0])
    except duckdb.Error:
        return None


def parse_tree(expression: str) -> dict[str, Any] | None:
    """DuckDB's own tree of an expression, or None if it does not parse."""
    found = json.loads(_compute("json_serialize_sql", f"SELECT {expression}"))
    return None if found["error"] else dict(found["statements"][0]["node"]["select_list"][0])


def tree_text(tree: dict[str, Any]) -> str:
    """The SQL of any part of a `parse_tree`."""
    query = json.loads(_compute("json_serialize_sql", "SELECT 0"))
    query["statements"][0]["node"]["select_list"] = [tree | {"alias": ""}]
    return _compute("json_deserialize_sql", json.dumps(query)).removeprefix("SELECT ")


def _compute(function: str, text: str) -> str:
    con, lock = _scratch(os.getpid())
    with lock:
        return str(con.execute(f"SELECT {function}({literal(text)})").fetchall()[0][0])


def is_valid_syntax(sql: str) -> bool:
    con, lock = _scratch(os.getpid())
    try:
        with lock:
            con.extract_statements(f"SELECT {sql}")
    except duckdb.Error:
        return False
    return True
