"""Splits a table or Parquet source in two, so that two cursors can each drive a scan.

The thread that waits for the direct feed may be one of DuckDB's own. With one cursor and two cores,
the scan would then have a single thread.
"""

import re

import duckdb

from .sources import Source

_NAME = r'(?:"(?:[^"]|"")+"|\w+)'
_PATH = r"'(?:[^']|'')+'"
_LEAF = rf"(?P<table>{_NAME}(?:\.{_NAME}){{0,2}})|(?P<path>{_PATH})|read_parquet\((?P<called>{_PATH})\)"
# One FROM, with no quote or comment before it that could be hiding it.
_SIMPLE_QUERY = re.compile(
    rf"(?is)\((?:(?!from\b|--|/\*)[^'\"$]|{_PATH}|\"[^\"]*\")*\bfrom\s+(?P<leaf>{_LEAF})(?=\s*\)|\s+where\b|\s+select\b)"
)
_ROW_GROUP = 122_880


def halves(cursor: duckdb.DuckDBPyConnection, source: Source, function: str, rows: int) -> list[str]:
    """Sources whose rows together are those of a steady source that names no view. Just one, if it cannot be split."""
    found = _SIMPLE_QUERY.match(source.sql) if source.is_query else re.fullmatch(f"(?P<leaf>{_LEAF})", source.sql)
    if (
        not found
        or rows < _ROW_GROUP
        or function.startswith("read_csv")
        or len(re.findall(r"(?i)\bfrom\b", source.sql)) > source.is_query
    ):
        return [source.sql]
    leaf, column = found["leaf"], "rowid"
    if bool(found["table"]) != (function == "seq_scan"):
        return [source.sql]
    if found["table"]:
        [(size,)] = cursor.execute(f"SELECT count(*) FROM {leaf}").fetchall()
    else:
        path = found["path"] or found["called"]
        column, [(size,)] = "file_index", cursor.execute(f"SELECT count(*) FROM glob({path})").fetchall()
        if size == 1:
            column, [(size,)] = (
                "file_row_number",
                cursor.execute(f"SELECT num_rows FROM parquet_file_metadata({path})").fetchall(),
            )
    if column in map(str.lower, cursor.sql(f"FROM {leaf}").columns):
        return [source.sql]
    middle = size // 2 if column == "file_index" else round(size / 2 / _ROW_GROUP) * _ROW_GROUP
    before, after = source.sql[: found.start("leaf")], source.sql[found.end("leaf") :]
    alias = f" AS {re.findall(_NAME, leaf)[-1]}" if found["table"] else ""
    return [f"{before}(FROM {leaf} WHERE {column} {test} {middle}){alias}{after}" for test in ("<", ">=")]
