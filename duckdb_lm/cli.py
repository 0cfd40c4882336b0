"""The `duckdb-lm` command: runs SQL with the table functions registered."""

import argparse
import csv
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

import duckdb

from .binding.quoting import identifier
from .errors import LmError
from .extension.registration import connect
from .pipes import spooled
from .python.layouts import markdown_text

_EPILOG = """\
examples:
  duckdb-lm "FROM lm('y ~ x + kind', 'events.parquet')"
  duckdb-lm --db shop.duckdb --format csv report.sql > elasticities.csv
  zcat sales.csv.gz | duckdb-lm "FROM lm('y ~ x', 'read_csv(''/dev/stdin'')')"

exit status: 0 on success, 1 if the SQL fails, 2 for a wrong command line, 130 if interrupted
"""
_ASCII_BOX = str.maketrans("─│┌┬┐├┼┤└┴┘╭╮╰╯·…", "-|+++++++++++++.~")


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
    parser.add_argument("--compile", action="store_true", help="compile and cache all numerical code, and exit")
    parser.add_argument("--version", action="version", version=f"%(prog)s {version('duckdb-lm')}")
    return parser


def _rows(relation: duckdb.DuckDBPyRelation, expression: str) -> Iterator[tuple[Any, ...]]:
    for batch in relation.project(expression).to_arrow_reader(16384):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _is_printable(text: str) -> bool:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding) == text


def _box(relation: duckdb.DuckDBPyRelation) -> None:
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 100_000
    # Where the console has no box characters, their nearest ASCII keeps the columns in line.
    missing = {code: plain for code, plain in _ASCII_BOX.items() if not _is_printable(chr(code))}
    if not missing:
        relation.show(max_rows=1000, max_width=width)
        return
    with redirect_stdout(io.StringIO()) as box:
        relation.show(max_rows=1000, max_width=width)
    sys.stdout.write(box.getvalue().translate(missing))


class _Lines:
    """Prints the csv module's rows with plain line ends. It quotes a carriage return only if its own have one."""

    def write(self, row: str) -> None:
        print(row.removesuffix("\r\n"))


def _csv(relation: duckdb.DuckDBPyRelation) -> None:
    writer = csv.writer(_Lines(), lineterminator="\r\n")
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
        if not row.isascii() and not _is_printable(row):
            row = re.sub(r"[^\x00-\x7f]+", lambda letters: json.dumps(letters[0])[1:-1], row)
        sys.stdout.write(before + row)
        before = ",\n "
    print("[]" if before == "[" else "]")


def _markdown(relation: duckdb.DuckDBPyRelation) -> None:
    rows = list(_rows(relation, "coalesce(COLUMNS(*)::VARCHAR, 'NULL')"))
    for row in (relation.columns, ["---"] * len(relation.columns), *rows):
        print("| " + " | ".join(map(markdown_text, row)) + " |")
    print()


_FORMATS = {"box": _box, "csv": _csv, "json": _json, "markdown": _markdown}


def _script(argument: str | None) -> str:
    if argument is None or argument == "-":
        return sys.stdin.buffer.read().decode("utf-8-sig")
    ends_in_comment = "--" in argument and len(argument.split()) > 1 and not os.path.exists(argument)
    if argument.lower().endswith(".sql") and not ends_in_comment:
        return Path(argument).read_bytes().decode("utf-8-sig")
    # Bytes that the locale could not decode are taken as UTF-8.
    return argument.encode("utf-8", "surrogateescape").decode("utf-8")


def _without_ending(query: str) -> str:
    """Less its semicolon and what follows that, since a relation puts its query in brackets."""
    text = query.encode()
    for position, _ in duckdb.tokenize(query):
        if text[position : position + 1] == b";":
            return text[:position].decode() + "\n"
    return query + "\n"


def _variables(statement: duckdb.Statement, con: duckdb.DuckDBPyConnection) -> dict[str, Any] | None:
    """The values of each `$name` that is a variable. DuckDB looks those up itself, but not for a relation."""
    if statement.type == duckdb.StatementType.PREPARE or not statement.named_parameters:
        return None
    known = {name.lower() for (name,) in con.execute("SELECT name FROM duckdb_variables()").fetchall()}
    return {
        name: con.execute("SELECT getvariable(?)", [name]).fetchall()[0][0]
        for name in statement.named_parameters
        if name.lower() in known
    }


def _run(script: str, database: str, form: str) -> None:
    with spooled(script) as sql, connect(database) as con:
        con.execute(f"SET enable_progress_bar = true; SET enable_progress_bar_print = {sys.stdout.isatty()}")
        for statement in con.extract_statements(sql):
            is_query = statement.type == duckdb.StatementType.SELECT
            relation = con.sql(
                _without_ending(statement.query) if is_query else statement, params=_variables(statement, con)
            )
            if relation is not None and (is_query or relation.columns not in (["Count"], ["Success"])):
                _FORMATS[form](relation)
                sys.stdout.flush()  # before a later statement writes to /dev/stdout


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.compile and options.sql is not None:
        parser.error("--compile takes no SQL")
    if not options.compile and options.sql is None and sys.stdin.isatty():
        parser.error("give some SQL or a .sql file, or pipe SQL in")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.compile:
            from .precompile import compile_all

            compile_all()
        else:
            _run(_script(options.sql), options.db, options.format)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python reports it again on exit
        return 0
    except (duckdb.Error, LmError, OSError, UnicodeError, RuntimeError) as error:
        if re.search("KeyboardInterrupt|Query interrupted|INTERRUPT Error", str(error)):
            return 130
        print(f"duckdb-lm: {error}", file=sys.stderr)
        if re.search(r"(Cannot open file|No files found) .*/dev/stdin", str(error)):
            print(
                "Piped rows are read only if the SQL itself names '/dev/stdin', and not just a view.", file=sys.stderr
            )
        return 1
    return 0
