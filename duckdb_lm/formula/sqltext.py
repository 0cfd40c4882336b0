"""Facts about SQL text, from DuckDB's own tokenizer and parser.

`lexemes` runs no query. For `f("a b", $$c$$) -- d` it gives f ( "a b" , $$c$$ ) and, if asked, the comment.
"""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import duckdb

ACCESS_SETTINGS = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
_opening: set[int] = set()  # threads

Tree = dict[str, Any]
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

_KINDS = {
    duckdb.token_type.identifier: "name",
    duckdb.token_type.keyword: "name",
    duckdb.token_type.numeric_const: "number",
    duckdb.token_type.string_const: "string",
    duckdb.token_type.comment: "comment",
}


def opening_scratch() -> bool:
    """Whether this thread is opening a private database, which needs none of our functions."""
    return threading.get_ident() in _opening


def open_scratch() -> duckdb.DuckDBPyConnection:
    _opening.add(threading.get_ident())
    try:
        return duckdb.connect(config={"threads": 1, **dict.fromkeys(ACCESS_SETTINGS, False)})
    finally:
        _opening.discard(threading.get_ident())


@cache
def _shared(process: int) -> tuple[duckdb.DuckDBPyConnection, "threading.Lock"]:
    """One for each process, since neither a connection nor a lock survives a fork."""
    return open_scratch(), threading.Lock()


@contextmanager
def scratch() -> Iterator[duckdb.DuckDBPyConnection]:
    """The process's private database, for one thread at a time."""
    con, lock = _shared(os.getpid())
    with lock:
        yield con


class Lexeme(NamedTuple):
    """One of DuckDB's tokens."""

    kind: str  # "name", "quoted" (a name in double quotes), "number", "string", "comment" or "symbol"
    text: str
    start: int  # in characters

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def value(self) -> str:
        return unquoted(self.text) if self.kind in ("quoted", "string") else self.text


def lexemes(sql: str, keeps_comments: bool = False) -> list[Lexeme]:
    """A quote or comment that is never closed runs to the end."""
    encoded = sql.encode(errors="replace")  # DuckDB counts bytes
    starts = [*duckdb.tokenize(encoded.decode()), (len(encoded), None)]
    position = len(encoded[: starts[0][0]].decode())
    found = []
    for (first, token_type), (last, _) in pairwise(starts):
        length = len(encoded[first:last].decode())
        text = sql[position : position + length].rstrip(" \t\n\r\f\v")
        kind = "quoted" if text.startswith('"') else _KINDS.get(token_type, "symbol")  # type: ignore[arg-type]
        if keeps_comments or kind != "comment":
            found.append(Lexeme(kind, text, position))
        position += length
    return found


def unquoted(text: str) -> str:
    """The value of a quoted name, or of a string in any of its spellings."""
    if text.startswith("$"):
        tag = text.index("$", 1) + 1
        return text[tag:-tag]
    if text[0] in "eE":
        return _unescaped(text)
    return text[1:-1].replace(text[0] * 2, text[0])


@lru_cache(maxsize=256)
def _unescaped(text: str) -> str:
    with scratch() as con:
        return str(con.execute(f"SELECT {text}").fetchall()[0][0])


def is_valid_syntax(expression: str) -> bool:
    try:
        with scratch() as con:
            con.extract_statements(f"SELECT {expression}")
    except duckdb.Error:
        return False
    return True


def parse_tree(expression: str) -> Tree | None:
    """DuckDB's own tree of an expression, or None if it does not parse."""
    found = json.loads(_compute("json_serialize_sql", f"SELECT {expression}"))
    return None if found["error"] else dict(found["statements"][0]["node"]["select_list"][0])


def tree_text(tree: Tree) -> str:
    """The SQL of any part of a `parse_tree`."""
    query = json.loads(_compute("json_serialize_sql", "SELECT 0"))
    query["statements"][0]["node"]["select_list"] = [tree | {"alias": ""}]
    return _compute("json_deserialize_sql", json.dumps(query)).removeprefix("SELECT ")


def depths(words: Sequence[Lexeme]) -> list[int]:
    """How many brackets are open after each."""
    return list(accumulate(_DEPTHS.get(word.text, 0) for word in words))


def text_of_words(sql: str, words: Sequence[Lexeme]) -> str:
    """Of neighbours among the `lexemes` of `sql`."""
    return sql[words[0].start : words[-1].end] if words else ""


def subtrees(tree: Any) -> Iterator[Tree]:
    """Every node of a `parse_tree`, outer ones first."""
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    if isinstance(tree, list):
        for branch in tree:
            yield from subtrees(branch)


def _compute(function: str, text: str) -> str:
    quoted = text.replace("'", "''")
    with scratch() as con:
        return str(con.execute(f"SELECT {function}('{quoted}')").fetchall()[0][0])
