"""Whether a source gives the same rows each time that a query reads it, and a watch on files that may not.

Passes are compared by their digests, but the scan that gives rows their results cannot be: the query round it may want
only some of them. So each vector's file is compared with how it stood when the fit began.
"""

import glob
import json
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..binding.builtins import builtins
from ..binding.quoting import identifier, literal
from ..binding.scan import Scan
from ..binding.schema import NO_SOURCE, Asking, Question, read_schema
from ..binding.sources import FILE, Source, is_glob, is_hidden, mentions
from ..calls.call import InputRows, RowFunction, Work
from ..errors import LmError, shorten
from ..formula.sqltext import subtrees
from ..formula.tokens import lower_ascii
from ..state.keys import text_of
from ..state.passes import Passes
from ..state.rows import Rows

# Samples, limits, windows and sums of doubles all depend on the order in which threads happen to run.
_OPERATORS = frozenset(
    f"LOGICAL_{name}"
    for name in [
        "PROJECTION",
        "FILTER",
        "GET",
        "EXPRESSION_GET",
        "DUMMY_SCAN",
        "CHUNK_GET",
        "UNION",
        "UNNEST",
        "CROSS_PRODUCT",
        "COMPARISON_JOIN",
        "ANY_JOIN",
        "ORDER_BY",
    ]
)
_SCANS = ("seq_scan", "range", "generate_series", "unnest")
_DECOY = "STRUCT(_lm_decoy INTEGER)"
_HOME = ("system.main.current_database()", "system.main.current_schema()")

_Stamp = tuple[int, int, int] | None


def is_steady(scan: Scan, has_outer_query: bool) -> Asking[bool]:
    """By DuckDB's plan. What it cannot plan alone or write out, such as a CTE, is taken to be unsteady."""
    source = scan.source.sql
    if scan.source.is_external:
        if scan.source.path and not scan.source.reads_csv and (yield from is_hidden(scan.source.path)):
            return False
        if not scan.written and not scan.reorders:
            return True
        nulls = (f"CAST(NULL AS {kind}) AS {identifier(name)}" for name, kind in scan.source.schema.columns)
        source = f"(SELECT {', '.join(nulls)})"
    query = f"SELECT {scan.select_list()} FROM {source}"
    plan = f"system.main.json_serialize_plan({literal(query)}, skip_null := true, skip_empty := true)::VARCHAR"
    text, catalog, schema = yield Question(NO_SOURCE, (plan, *_HOME))
    try:
        answer = json.loads(text)
        if answer["error"] or not all(map(_is_steady_node, nodes := list(subtrees(answer["plans"])))):
            return False
        if not has_outer_query:
            return True
        return (yield from _is_read_as_planned(scan, source, nodes, (catalog, schema)))
    except RecursionError:
        return False


def _is_read_as_planned(scan: Scan, source: str, plan: list[dict[str, Any]], home: tuple[str, str]) -> Asking[bool]:
    """The plan was made apart from the calling query, in which a CTE may hide any name that has no schema."""
    named = mentions(source, scan.written)
    if named is None or named.has_ctes:
        return False
    leaves = [node for node in plan if _is_operator(node) and "children" not in node]
    has_macros = not named.functions <= builtins().steady | set(_SCANS)
    if has_macros and len(leaves) > len(named.tables):  # one of them may read a name that is not in sight
        return False
    names = list(dict.fromkeys(name for name, *more in named.tables if not more))
    if not names:
        return True
    if list(map(identifier, names)) == [lower_ascii(source)]:
        columns = scan.source.schema.names[:1]
    else:
        row_types = (f"typeof((SELECT struct_pack(*COLUMNS(*)) FROM {identifier(name)}))" for name in names)
        columns = [read_schema(each, "data").names[0] for each in (yield Question(NO_SOURCE, tuple(row_types)))]
    tables = [leaf["function_data"] for leaf in leaves if "table" in leaf.get("function_data", ())]
    paths = [
        (*schema, name, column)
        for name, column in zip(names, columns, strict=True)
        for schema in _schemas_of(name, tables, home)
    ]
    sql_types = yield Question(NO_SOURCE, tuple(_type_at(*path) for path in paths))
    return {name for (_, _, name, _), found in zip(paths, sql_types, strict=True) if found != _DECOY} == set(names)


def _schemas_of(name: str, tables: list[dict[str, Any]], home: tuple[str, str]) -> set[tuple[str, str]]:
    """Where the plan may have found the name, with the catalog. It does not show its views."""
    schemas = [(table["catalog"], table["schema"]) for table in tables]
    exact = {schema for schema, table in zip(schemas, tables, strict=True) if lower_ascii(table["table"]) == name}
    return exact or {home, ("temp", "main"), *schemas}


def _type_at(catalog: str, schema: str, name: str, column: str) -> str:
    """The column's type if the name is bound to that schema's table or view. Otherwise the path leads to a decoy."""
    # The decoy is a table named like the path's first part, which must therefore differ from the name.
    path = [schema, name, column] if lower_ascii(catalog) == name else [catalog, schema, name, column]
    decoy = f"NULL::{_DECOY}"
    for field in reversed(path[2:]):
        decoy = f"{{{literal(field)}: {decoy}}}"
    tables = f"{identifier(name)}, (SELECT {decoy} AS {identifier(path[1])}) AS {identifier(path[0])}"
    return f"typeof((SELECT {'.'.join(map(identifier, path))} FROM {tables}))"


def _is_operator(node: dict[str, Any]) -> bool:
    kind = node.get("type")
    return isinstance(kind, str) and kind.startswith("LOGICAL_")


def _is_steady_node(node: dict[str, Any]) -> bool:
    name = node["qname"]["path"][-1].lower() if "qname" in node else None
    if _is_operator(node):
        return node["type"] in _OPERATORS and name in (None, *_SCANS)
    return name is None or name.startswith("__") or name in builtins().steady


def can_watch(output: InputRows) -> Asking[bool]:
    """Only files on this machine that Python finds too, and of several only if the rows can say which is theirs."""
    source = output.scan.source
    if source.path is None or not any(map(os.path.isfile, _matching(source.path))):
        return False
    if is_glob(source.path) and (source.with_file is None or source.schema.get("filename")):
        return False
    if os.path.isabs(source.path):
        return True
    setting = "home_directory" if source.path.startswith("~") else "file_search_path"
    [elsewhere] = yield Question(NO_SOURCE, (f"coalesce(current_setting('{setting}'), '')",))
    return not elsewhere


def watching(output: InputRows) -> InputRows:
    scan = output.scan
    path = scan.source.path
    assert path
    if is_glob(path):
        assert scan.source.with_file
        scan = replace(scan, extra=(*scan.extra, FILE), source=Source(scan.source.with_file, schema=scan.source.schema))

    def begin() -> Passes[RowFunction]:
        stamps = {os.path.abspath(file): _stamp(file) for file in _matching(path)}
        function = yield from output.work.begin()

        def apply(batch: Rows) -> object:
            for file in text_of(batch.extra[-1]).unique().to_pylist() if is_glob(path) else _matching(path):
                if (then := stamps.get(os.path.abspath(file))) is None or then != _stamp(file):
                    raise _changed(file)
            return function.apply(batch)

        return replace(function, scan=scan, apply=apply)

    return replace(output, work=Work(output.work.stages, begin), scan=scan)


def _matching(path: str) -> Iterable[str]:
    path = os.path.expanduser(path)
    return glob.iglob(path, recursive=True, include_hidden=True) if is_glob(path) else [path]


def _stamp(file: str) -> _Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _changed(file: str) -> LmError:
    return LmError(
        f"The file {shorten(file, 200)} was added or replaced while this query ran, so its rows may not be the fitted "
        "ones. Run it again, or store the data in a table and fit that."
    )
