"""Decides, while a call is bound, whether another connection would read the same rows from its source.

That holds for filters and projections of one table or file, through functions of their arguments
alone, where every name means the same on both connections. What can only be known when the query
runs goes into a guard: see `direct`.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import duckdb

from .builtins import builtins
from .halves import halves
from .quoting import identifier, literal
from .scan import Scan
from .schema import Asking, Question
from .sources import Source, lexemes

_READERS = frozenset(("read_parquet", "parquet_scan", "read_csv", "read_csv_auto"))
_SCANS = _READERS | {"seq_scan"}
_UNSTEADY = frozenset(("sample", "tablesample", "limit", "over", "rowid", "user", "session_user"))


class Unsteady(Exception):
    """Says why the source must be read inside the calling query."""


class Small(Unsteady):
    def __init__(self, rows: int) -> None:
        super().__init__(f"the source is small: about {rows:,} rows")
        self.rows = rows


@dataclass(frozen=True)
class Steady:
    entries: list[str]  # qualified: every table and view that the source may read
    tables: list[str]
    temporary: list[str]  # names that no temporary table or view may have
    functions: list[str]  # names that no macro may have
    needs_settings: bool
    parts: list[str]  # sources that together have its rows
    rows: int | None  # about how many, unless a filter or a CSV file leaves that a guess

    @property
    def reads_catalog(self) -> bool:
        return bool(self.entries)


@dataclass(frozen=True)
class _Entry:
    parts: tuple[str, str, str]
    in_search_path: bool
    view: str | None

    @property
    def sql(self) -> str:
        return ".".join(map(identifier, self.parts))


def examine(
    connect: Callable[[], duckdb.DuckDBPyConnection], source: Source, scan: Scan, least_rows: int
) -> Asking[Steady]:
    if source.reads_csv:
        raise Unsteady("the source is the path of a CSV file")
    if scan.reorders:
        raise Unsteady("a variable has a window function")
    with connect() as cursor:  # closed before asking, since a question may never be answered
        try:
            steady, named = _survey(cursor, source, scan, least_rows)
        except duckdb.Error:
            raise Unsteady("only the calling query can see the source") from None
    yield from _check_names(named)
    return steady


def _survey(
    cursor: duckdb.DuckDBPyConnection, source: Source, scan: Scan, least_rows: int
) -> tuple[Steady, list[_Entry]]:
    function, rows = _only_scan(cursor, source)
    if rows < least_rows:
        raise Small(rows)
    is_file = source.sql.startswith("'") and function != "seq_scan"
    texts, entries = [source.sql], [] if is_file else _entries(cursor, _words(source.sql))
    top = [entry for entry in entries if entry.in_search_path]
    for entry in entries:  # grows as views name more
        if entry.view:
            texts.append(entry.view[entry.view.index(" AS ") :])
            entries += [each for each in _entries(cursor, _words(texts[-1])) if each not in entries]
    if function == "seq_scan" and not entries:
        raise Unsteady("the source's table could not be identified")
    functions = _functions([*texts, *scan.written])
    inner = sorted({word for text in texts[1:] for word in _words(text)})
    is_plain = function == "seq_scan" and not source.is_query and len(texts) == 1 and not scan.written
    is_plain = is_plain and all(not key.type.is_labelled or key.type.family == "enum" for key in scan.keyed)
    parts = halves(cursor, source, function, rows) if len(texts) == 1 else [source.sql]
    tables = [entry.sql for entry in entries if not entry.view]
    known = None if source.is_query or len(texts) > 1 else rows
    return Steady([entry.sql for entry in entries], tables, inner, functions, not is_plain, parts, known), top


def _only_scan(cursor: duckdb.DuckDBPyConnection, source: Source) -> tuple[str, int]:
    plans = cursor.execute(f"EXPLAIN (FORMAT JSON) FROM {source.sql}").fetchall()
    [node] = json.loads(plans[-1][1])
    while node["name"] in ("PROJECTION", "FILTER"):
        [node] = node["children"]
    if node["name"].strip().lower() not in _SCANS:
        raise Unsteady("the source is more than filters and projections of one table, Parquet or CSV file")
    return node["name"].strip().lower(), int(node["extra_info"].get("Estimated Cardinality", 0))


def _unquoted(lexeme: str) -> str:
    return (lexeme[1:-1].replace(lexeme[0] * 2, lexeme[0]) if lexeme[0] in "'\"" else lexeme).lower()


def _words(sql: str) -> set[str]:
    return set(map(_unquoted, lexemes(sql)))


def _entries(cursor: duckdb.DuckDBPyConnection, words: set[str]) -> list[_Entry]:
    """Every table and view that one of the words could name."""
    names = ", ".join(map(literal, words))
    found: list[Any] = cursor.execute(
        f"""SELECT database_name, schema_name, name, in_search_path(database_name, schema_name), view, type
        FROM (SELECT database_name, schema_name, table_name AS name, NULL AS view FROM duckdb_tables()
              UNION ALL SELECT database_name, schema_name, view_name, sql FROM duckdb_views() WHERE NOT internal)
        JOIN duckdb_databases() USING (database_name) WHERE lower(name) IN ({names})"""
    ).fetchall()
    if any(row[5] != "duckdb" for row in found):
        raise Unsteady("the source may be in another kind of database")
    return [_Entry(row[:3], row[3], row[4]) for row in found]


def _functions(texts: list[str]) -> list[str]:
    """The built-in functions that are called by a name that a macro could take."""
    called = set()
    for text in texts:
        parts = lexemes(text)
        for i, (lexeme, following) in enumerate(pairwise([*parts, ""])):
            word = _unquoted(lexeme)
            if lexeme.lower() in _UNSTEADY or lexeme.lower().startswith(("current_", "localtime")):
                raise Unsteady(f"the source or formula uses {word}")
            if following != "(" or not (word[:1].isalpha() or lexeme[0] in '_"') or word in _READERS:
                continue
            if word not in builtins().steady:
                raise Unsteady(f"{word}() may give another value on another connection")
            if word in builtins().scalars and parts[max(0, i - 4) : i] != ["system", ".", "main", "."]:
                called.add(word)
    return sorted(called)


def _check_names(entries: list[_Entry]) -> Asking[None]:
    """A qualified name binds to a catalog entry's row; but past a CTE or temporary table, to the outer integer."""
    found: dict[str, bool] = {}
    for entry in entries:
        database, schema, name = map(identifier, entry.parts)
        outer = f"(SELECT struct_pack({schema} := struct_pack({name} := 0)) AS {database})"
        [kind] = yield Question(outer, (f"typeof((SELECT {entry.sql} FROM {name}))",))
        found[name.lower()] = found.get(name.lower(), False) or kind.startswith("STRUCT")
        if re.search(r'(?i)[( ]"?rowid"? ', kind):
            raise Unsteady("a column is named rowid")
    if not all(found.values()):
        raise Unsteady("a CTE or temporary table hides a table")
