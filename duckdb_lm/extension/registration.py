"""Makes sure that a connection has the table functions."""

import contextlib
from pathlib import Path
from typing import Any

import duckdb

from .lasting import lasting
from .macros import binds
from .native.installation import earlier_default_connection, is_refused

# The Python feed needs the connection's Python object, which DuckDB does not keep.
_defaults: set[duckdb.DuckDBPyConnection] = lasting("default_connections", set())


def register(con: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Makes `lm` and the other table functions available on `con`, and returns it.

    Only a database that was opened before the import needs this, and then on each connection and cursor.
    Nothing is written to the database and no setting changes.
    """
    if not binds(con, "_lm_caller()"):
        from .python_feed.functions import create_functions

        create_functions(con)
    return con


def register_default_connection() -> None:
    """If it was opened before the import, as marimo opens it. One that is opened later needs nothing."""
    if is_refused():
        return
    with contextlib.suppress(duckdb.Error):  # a connection that is busy, or in a failed transaction, is left as it is
        if con := earlier_default_connection():
            _defaults.add(register(con))


def connect(database: str | Path = ":memory:", **options: Any) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect`, then `register`."""
    return register(duckdb.connect(database, **options))
