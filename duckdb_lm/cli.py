"""The `duckdb-lm` command: runs SQL with the table functions registered."""

import argparse
import csv
import os
import re
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import duckdb

from .engine.quoting import identifier

_EPILOG = """\
examples:
  duckdb-lm "FROM lm('y ~ x + kind', 'events.parquet')"
  duckdb-lm --db shop.duckdb --format csv report.sql > elasticities.csv

exit status: 0 on success, 1 if the SQL fails, 2 for a wrong command line, 130 if interrupted
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="duckdb-lm",
        description="Run SQL in DuckDB with lm() and the other linear-model functions, and print each query's result.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sql", nargs="?", metavar="SQL-or-FILE.sql", help="read from standard input if left out")
    parser.add_argument("--db", default=":memory:", metavar="FILE", help="a database file, created if missing")
    parser.add_argument("--format", choices=list(_FORMATS), default="box", help="of the results (default: box)")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('duckdb-lm')}")
    return parser


def _rows(relation: duckdb.DuckDBPyRelation, expression: str) -> Iterator[tuple[Any, ...]]:
    for batch in relation.project(expression).to_arrow_reader(16384):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _box(relation: duckdb.DuckDBPyRelation) -> None:
    relation.show(max_rows=1000, max_width=None if sys.stdout.isatty() else 100_000)


def _csv(relation: duckdb.DuckDBPyRelation) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    rows = _rows(relation, "COLUMNS(*)::VARCHAR")
    first = next(rows, None)  # so that a failing query prints nothing
    writer.writerows([relation.columns] + ([first] if first else []))
    writer.writerows(rows)


def _json(relation: duckdb.DuckDBPyRelation) -> None:
    """An array of objects. JSON has no infinity, so that becomes null."""
    finite = [
        f"CASE WHEN isfinite(#{i}) THEN #{i} END" if str(kind) in ("DOUBLE", "FLOAT") else f"#{i}"
        for i, kind in enumerate(relation.types, 1)
    ]
    named = relation.project(
        ", ".join(f"{sql} AS {identifier(name)}" for sql, name in zip(finite, relation.columns, strict=True))
    )
    before = "["
    for (row,) in _rows(named, "to_json(struct_pack(*COLUMNS(*)))::VARCHAR"):
        sys.stdout.write(before + row)
        before = ",\n "
    print("[]" if before == "[" else "]")


def _markdown(relation: duckdb.DuckDBPyRelation) -> None:
    escapes = str.maketrans({"|": "\\|", "\\": "\\\\", "<": "&lt;", "\n": " ", "\r": " "})
    rows = list(_rows(relation, "coalesce(COLUMNS(*)::VARCHAR, 'NULL')"))
    for row in (relation.columns, ["---"] * len(relation.columns), *rows):
        print("| " + " | ".join(cell.translate(escapes) for cell in row) + " |")
    print()


_FORMATS = {"box": _box, "csv": _csv, "json": _json, "markdown": _markdown}


def _script(argument: str | None) -> str:
    if argument is None or argument == "-":
        return sys.stdin.buffer.read().decode("utf-8-sig")
    return Path(argument).read_text(encoding="utf-8-sig") if argument.lower().endswith(".sql") else argument


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.sql is None and sys.stdin.isatty():
        parser.error("give some SQL or a .sql file, or pipe SQL in")
    try:
        script = _script(options.sql)
        from .registration import connect  # after --help and --version, which need not wait for it

        with connect(options.db) as con:
            con.execute(f"SET enable_progress_bar = true; SET enable_progress_bar_print = {sys.stdout.isatty()}")
            for statement in con.extract_statements(script):
                relation = con.sql(statement)
                is_query = statement.type == duckdb.StatementType.SELECT
                if relation is not None and (is_query or relation.columns not in (["Count"], ["Success"])):
                    _FORMATS[options.format](relation)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again on exit
        return 0
    except (duckdb.Error, OSError, UnicodeError, RuntimeError) as error:
        if re.search("KeyboardInterrupt|Query interrupted|INTERRUPT Error", str(error)):
            return 130
        print(f"duckdb-lm: {error}", file=sys.stderr)
        return 1
    return 0
