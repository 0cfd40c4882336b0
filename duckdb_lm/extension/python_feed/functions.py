"""Registers the callbacks as Python functions, and the macros as temporary ones.

An exception in a Python function reaches the user with a prefix and a traceback. So a function that fails returns
NULL, and a macro of the callback's own name raises the job's error in its place.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable
from typing import Any

import duckdb

from ..callbacks import CALLBACKS, Callback, Style
from ..lasting import lasting, latest
from ..macros import Macro, binds, macros
from .sessions import PythonSession

_EXECUTION = f"{__package__}.execution"  # which is slow to import
_lock = threading.Lock()
_copies = lasting("python_copies", itertools.count(1))
_given: dict[str, Callable[..., Any]] = lasting("python_functions", {})  # DuckDB's catalog has raw pointers to them


def create_functions(con: duckdb.DuckDBPyConnection) -> None:
    # Functions belong to the whole database. On the user's own connection a duplicate would abort
    # an open transaction, and a rollback would remove them.
    suffix = "python"
    with _lock, con.cursor() as cursor, contextlib.suppress(duckdb.CatalogException):
        _create(cursor, suffix)
    if not binds(con, f"_lm_failure_{suffix}(0)"):  # an open transaction cannot see what was created after it began
        suffix = f"python_{next(_copies)}"
        _create(con, suffix)
    every = [*(_wrapper(callback, suffix) for callback in CALLBACKS), *macros(PythonSession(con).name)]
    con.execute(";".join(map(_definition, every)))


def _create(con: duckdb.DuckDBPyConnection, suffix: str) -> None:
    options: dict[str, Any] = {"null_handling": "special"}
    for number, callback in enumerate(CALLBACKS):
        parameters: Any = None if "ANY" in callback.parameters else list(callback.parameters)
        returns: Any = callback.returns
        options["type"] = "native" if callback.style in (Style.TEXT, Style.STEP) else "arrow"
        options["side_effects"] = callback.style is not Style.TEXT
        function = _given.setdefault(callback.name, _function(number))
        con.create_function(f"{callback.name}_{suffix}", function, parameters, returns, **options)
    options["type"] = "native"
    con.create_function(f"_lm_failure_{suffix}", _given.setdefault("_lm_failure", _failure), **options)


def _wrapper(callback: Callback, suffix: str) -> Macro:
    parameters = tuple(f"_lm_argument_{k}" for k in range(len(callback.parameters)))
    arguments = ", ".join(parameters)
    body = f"{callback.name}_{suffix}({f'row({arguments})' if callback.takes_rows else arguments})"
    if callback.parameters[0] == "BIGINT" and callback.style is not Style.TEXT:  # it takes a handle
        body = f"coalesce({body}, error(_lm_failure_{suffix}({parameters[0]})))"
    return Macro(callback.name, parameters, body)


def _definition(macro: Macro) -> str:
    parameters = ", ".join(f'"{name}" := NULL' for name in macro.parameters)
    body = f"TABLE {macro.body}" if macro.is_table else macro.body
    return f"CREATE OR REPLACE TEMP MACRO {macro.name}({parameters}) AS {body}"


def _failure(handle: int) -> str:
    return str(latest(_EXECUTION, "failure")(handle))


def _function(number: int) -> Callable[..., Any]:
    """For the callback of this number. DuckDB counts its parameters."""
    callback = CALLBACKS[number]
    run = latest(_EXECUTION, "execute")
    return (
        lambda a: run(number, a),
        lambda a, b: run(number, a, b),
        lambda a, b, c: run(number, a, b, c),
        lambda a, b, c, d: run(number, a, b, c, d),
    )[0 if callback.takes_rows else len(callback.parameters) - 1]
