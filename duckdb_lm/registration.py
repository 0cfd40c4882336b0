"""Puts the table functions on a DuckDB connection."""

import contextlib
import itertools
import threading
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from .functions.callbacks import CALLBACKS, Callback
from .functions.sessions import Session

_lock = threading.Lock()
_copies = itertools.count(1)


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
            with contextlib.suppress(duckdb.CatalogException):
                _create(cursor, name, callback)
    if _began_too_early(con):
        _create_privately(con)
    con.execute(f"CREATE OR REPLACE TEMP MACRO _lm_session() AS {Session.of(con).number};\n{_macros()}")
    return con


def _create(con: duckdb.DuckDBPyConnection, name: str, callback: Callback) -> None:
    options: dict[str, Any] = {"type": "arrow" if callback.is_arrow else "native", "null_handling": "special"}
    types: Any = callback.parameters, callback.returns
    con.create_function(name, callback.function, *types, side_effects=callback.is_volatile, **options)


def _began_too_early(con: duckdb.DuckDBPyConnection) -> bool:
    """Whether an open transaction cannot see the functions, because they were created after it began."""
    first, second = (con.execute("SELECT current_transaction_id()").fetchall() for _ in range(2))
    return first == second and not con.execute("FROM duckdb_functions() WHERE function_name = '_lm_plan'").fetchall()


def _create_privately(con: duckdb.DuckDBPyConnection) -> None:
    """Copies inside the transaction, under names that no other connection will want, behind temporary macros."""
    suffix = next(_copies)
    for name, callback in CALLBACKS.items():
        parameters = ", ".join(f"_lm_argument_{k}" for k in range(callback.function.__code__.co_argcount))
        _create(con, f"{name}_{suffix}", callback)
        con.execute(f"CREATE OR REPLACE TEMP MACRO {name}({parameters}) AS {name}_{suffix}({parameters})")


def connect(database: str | Path = ":memory:", **options: Any) -> duckdb.DuckDBPyConnection:
    """`duckdb.connect`, then `register`."""
    return register(duckdb.connect(database, **options))
