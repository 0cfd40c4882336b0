"""Puts the table functions on a DuckDB connection."""

import contextlib
import threading
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from .functions.callbacks import CALLBACKS
from .functions.jobs import Session

_lock = threading.Lock()


@cache
def _macros() -> str:
    package = Path(__file__).parent
    folder = package / "sql" if (package / "sql").is_dir() else package.parent / "sql"  # a wheel, or a checkout
    return "\n".join(path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.sql")))


def register(con: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    """Makes `lm` and the other table functions available on `con`, and returns it.

    Nothing is written to the database and no setting changes. Each cursor needs its own call.
    """
    # Functions belong to the whole database. On the user's own connection a duplicate would abort
    # an open transaction, and a rollback would remove them.
    with _lock, con.cursor() as cursor:
        for name, callback in CALLBACKS.items():
            options: dict[str, Any] = {"type": "arrow" if callback.is_arrow else "native", "null_handling": "special"}
            types: Any = callback.parameters, callback.returns
            with contextlib.suppress(duckdb.CatalogException):
                cursor.create_function(name, callback.function, *types, side_effects=callback.is_volatile, **options)
    con.execute(f"CREATE OR REPLACE TEMP MACRO _lm_session() AS {Session.of(con).number};\n{_macros()}")
    return con


def connect(database: str | Path = ":memory:", **options: Any) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect`, then `register`."""
    return register(duckdb.connect(database, **options))
