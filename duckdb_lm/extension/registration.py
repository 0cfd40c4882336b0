"""Makes sure that a connection has the table functions."""

from pathlib import Path
from typing import Any

import duckdb

from .probe import binds


def register(con: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Makes `lm` and the other table functions available on `con`, and returns it.

    Only a database that was opened before the import needs this, and then on each connection and cursor.
    Nothing is written to the database and no setting changes.
    """
    if not binds(con, "_lm_caller()"):
        from .python_feed.functions import create_functions

        create_functions(con)
    return con


def connect(database: str | Path = ":memory:", **options: Any) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect`, then `register`."""
    return register(duckdb.connect(database, **options))
