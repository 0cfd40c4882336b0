"""Refuses a CSV file whose dates DuckDB could only guess at, since the wrong guess is another model."""

import contextlib
import re
from collections.abc import Callable

import duckdb

from ..errors import LmError, brief
from .quoting import identifier
from .scan import Scan
from .schema import Schema
from .sources import Source, lexemes
from .sqltypes import base
from .steadiness import Unsteady

_CSV_PATH = re.compile(r"'.*\.(csv|tsv)(\.\w+)?'", re.IGNORECASE | re.DOTALL)


def check_dates(connect: Callable[[], duckdb.DuckDBPyConnection], source: Source, schema: Schema, scan: Scan) -> None:
    if not source.is_query and not any(base(kind) in ("DATE", "TIMESTAMP") for _, kind in schema.columns):
        return
    words = {word.strip('"').lower() for sql in (source.sql, *scan.columns) for word in lexemes(sql)}
    if words & {"dateformat", "date_format", "timestampformat", "timestamp_format", "types", "columns", "all_varchar"}:
        return
    for path in filter(_CSV_PATH.fullmatch, lexemes(source.sql)):
        with (
            contextlib.suppress(duckdb.Error, Unsteady),
            connect() as cursor,
        ):  # the fit reports a file that cannot be read
            _check_file(cursor, path, words)


def _check_file(cursor: duckdb.DuckDBPyConnection, path: str, words: set[str]) -> None:
    [(first,)] = cursor.execute(f"FROM glob({path}) LIMIT 1").fetchall() or [("",)]
    sniffed = cursor.execute("SELECT Columns, DateFormat, TimestampFormat FROM sniff_csv(?)", [first])
    [(columns, *formats)] = sniffed.fetchall()
    for column in columns:
        guess = dict(zip(("DATE", "TIMESTAMP"), formats, strict=True)).get(column["type"]) or "%Y"
        if guess.startswith("%Y") or column["name"].lower() not in words:
            continue
        settled = f"SELECT 1 FROM {path} WHERE day({identifier(column['name'])}) > 12 LIMIT 1"
        if guess.startswith("%y") or not cursor.execute(settled).fetchall():
            raise LmError(
                f"The dates in column {brief(column['name'])} are ambiguous: DuckDB would read them as {guess}, but "
                f"another order of day, month and year may fit. Say which, as in "
                f"read_csv({brief(path)}, {column['type'].lower()}format = '{guess}')."
            )
