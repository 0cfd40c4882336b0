"""Registers the callbacks as Python functions, and the macros as temporary ones.

An exception in a Python function reaches the user with a prefix and a traceback. So a function that fails returns
NULL, and a macro of the callback's own name raises the job's error in its place.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from ...cancel import Stopped
from ...errors import LmError
from ..callbacks import CALLBACKS, Callback, Style
from ..dialogue import failing
from ..jobs import Job
from ..macros import Macro, macros
from ..registration import binds
from ..statements import STAGES
from . import vectors
from .sessions import PythonSession

_INTERRUPTED = "Query interrupted"
_lock = threading.Lock()
_copies = itertools.count(1)
_failure = threading.local()  # the error that this thread's last call returned NULL for


def create_functions(con: duckdb.DuckDBPyConnection) -> None:
    # Functions belong to the whole database. On the user's own connection a duplicate would abort
    # an open transaction, and a rollback would remove them.
    suffix = "python"
    with _lock, con.cursor() as cursor, contextlib.suppress(duckdb.CatalogException):
        _create(cursor, suffix)
    if not binds(con, f"_lm_failure_{suffix}()"):  # an open transaction cannot see what was created after it began
        suffix = f"python_{next(_copies)}"
        _create(con, suffix)
    every = [*(_wrapper(callback, suffix) for callback in CALLBACKS), *macros(PythonSession(con).name)]
    con.execute(";".join(map(_definition, every)))


def _create(con: duckdb.DuckDBPyConnection, suffix: str) -> None:
    options: dict[str, Any] = {"null_handling": "special"}
    for callback in CALLBACKS:
        parameters: Any = None if "ANY" in callback.parameters else list(callback.parameters)
        returns: Any = callback.returns
        options["type"] = "native" if callback.style in (Style.PLANNING, Style.STEP) else "arrow"
        options["side_effects"] = callback.style is not Style.PLANNING
        con.create_function(f"{callback.name}_{suffix}", _function(callback), parameters, returns, **options)
    options["type"] = "native"
    con.create_function(f"_lm_failure_{suffix}", _last_failure, [], duckdb.sqltypes.VARCHAR, **options)


def _wrapper(callback: Callback, suffix: str) -> Macro:
    parameters = tuple(f"_lm_argument_{k}" for k in range(len(callback.parameters)))
    body = f"{callback.name}_{suffix}({', '.join(parameters)})"
    if callback.style is not Style.PLANNING:
        body = f"coalesce({body}, error(_lm_failure_{suffix}()))"
    return Macro(callback.name, parameters, body)


def _definition(macro: Macro) -> str:
    parameters = ", ".join(f'"{name}" := NULL' for name in macro.parameters)
    return f"CREATE OR REPLACE TEMP MACRO {macro.name}({parameters}) AS {'TABLE ' * macro.is_table}{macro.body}"


def _last_failure() -> str:
    return str(_failure.message)


@cache
def _function(callback: Callback) -> Callable[..., Any]:
    """Kept for good, because DuckDB's catalog has a raw pointer to it. DuckDB counts its parameters."""
    run = {Style.PLANNING: _plan, Style.STEP: _step}.get(callback.style, _vector)
    return (
        lambda a: run(callback, a),
        lambda a, b: run(callback, a, b),
        lambda a, b, c: run(callback, a, b, c),
        lambda a, b, c, d: run(callback, a, b, c, d),
    )[len(callback.parameters) - 1]


def _plan(callback: Callback, *arguments: Any) -> str:
    try:
        return str(callback.function(*arguments))
    except KeyboardInterrupt:
        return failing(_INTERRUPTED)


def _or_none(handle: Any, step: Callable[[], Any]) -> Any:
    try:
        return step()
    except LmError as error:
        _failure.message = str(error)
    except Stopped:
        _failure.message = _INTERRUPTED
        Job.of(handle).caller.session.interrupt()  # DuckDB has an error of its own for that
    return None


def _step(callback: Callback, handle: int, *arguments: Any) -> int | None:
    return _or_none(handle, lambda: callback.function(handle, *arguments))  # type: ignore[no-any-return]


def _vector(callback: Callback, *columns: pa.ChunkedArray) -> pa.Table:
    handle = columns[0][0].as_py()
    results = _or_none(handle, lambda: _results(callback, handle, columns))
    return pa.Table.from_arrays([pa.nulls(len(columns[0])) if results is None else results], ["result"])


def _results(callback: Callback, handle: int, columns: tuple[pa.ChunkedArray, ...]) -> pa.Array:
    if callback.style is Style.LISTS:
        return callback.function(*(column.to_pylist() for column in columns))
    vector = columns[1].chunk(0) if columns[1].num_chunks == 1 else columns[1].combine_chunks()
    job = Job.of(handle)
    if callback.style is Style.APPLY:
        return job.run(lambda: vectors.apply(job, vector))
    job.run(lambda: vectors.feed(job, handle % STAGES, vector))
    return _all_true(len(vector))


@cache
def _all_true(count: int) -> pa.Array:
    return pa.repeat(True, count)
