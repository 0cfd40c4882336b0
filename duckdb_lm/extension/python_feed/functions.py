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
from ..probe import binds
from ..statements import STAGES, WAIT
from . import vectors
from .sessions import PythonSession

_INTERRUPTED = "Query interrupted"
_lock = threading.Lock()
_copies = itertools.count(1)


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
    for callback in CALLBACKS:
        parameters: Any = None if "ANY" in callback.parameters else list(callback.parameters)
        returns: Any = callback.returns
        options["type"] = "native" if callback.style in (Style.PLANNING, Style.STEP) else "arrow"
        options["side_effects"] = callback.style is not Style.PLANNING
        con.create_function(f"{callback.name}_{suffix}", _function(callback), parameters, returns, **options)
    options["type"] = "native"
    con.create_function(f"_lm_failure_{suffix}", _failure, **options)


def _wrapper(callback: Callback, suffix: str) -> Macro:
    parameters = tuple(f"_lm_argument_{k}" for k in range(len(callback.parameters)))
    arguments = ", ".join(parameters)
    body = f"{callback.name}_{suffix}({f'row({arguments})' if callback.takes_rows else arguments})"
    if callback.parameters[0] == "BIGINT" and callback.style is not Style.PLANNING:  # it takes a handle
        body = f"coalesce({body}, error(_lm_failure_{suffix}({parameters[0]})))"
    return Macro(callback.name, parameters, body)


def _definition(macro: Macro) -> str:
    parameters = ", ".join(f'"{name}" := NULL' for name in macro.parameters)
    return f"CREATE OR REPLACE TEMP MACRO {macro.name}({parameters}) AS {'TABLE ' * macro.is_table}{macro.body}"


def _failure(handle: int) -> str:
    try:
        return str(Job.of(handle).failure or _INTERRUPTED)
    except LmError as gone:
        return str(gone)


@cache
def _function(callback: Callback) -> Callable[..., Any]:
    """Kept for good, because DuckDB's catalog has a raw pointer to it. DuckDB counts its parameters."""
    run: Any = {Style.PLANNING: _plan, Style.STEP: _step}.get(callback.style, _vector)
    return (
        lambda a: run(callback, a),
        lambda a, b: run(callback, a, b),
        lambda a, b, c: run(callback, a, b, c),
        lambda a, b, c, d: run(callback, a, b, c, d),
    )[0 if callback.takes_rows else len(callback.parameters) - 1]


def _plan(callback: Callback, *arguments: Any) -> str:
    try:
        return str(callback.function(*arguments))
    except KeyboardInterrupt:
        return failing(_INTERRUPTED)


def _or_none(handle: Any, step: Callable[[], Any], if_stopped: Any = None) -> Any:
    try:
        return step()
    except LmError:
        return None
    except Stopped:  # DuckDB has an error of its own for an interrupt, which a loop of steps is sure to meet
        job = Job.of(handle)
        job.caller.session.interrupt()
        return None if job.order.is_instant else if_stopped


def _step(callback: Callback, handle: int, *arguments: Any) -> int | None:
    return _or_none(handle, lambda: callback.function(handle, *arguments), WAIT)  # type: ignore[no-any-return]


def _vector(callback: Callback, *columns: pa.ChunkedArray) -> pa.Table:
    """Rows come in one struct with their handle, since each argument costs a conversion of its own."""
    arrays = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in columns]
    arrays = arrays[0].flatten() if callback.takes_rows else arrays
    handle = arrays[0][0].as_py()
    results = _or_none(handle, lambda: _results(callback, handle, arrays))
    if results is True:
        return _all_true(len(arrays[0]))
    return pa.Table.from_arrays([pa.nulls(len(arrays[0])) if results is None else results], ["result"])


def _results(callback: Callback, handle: int, arrays: list[pa.Array]) -> pa.Array | bool:
    if callback.style is Style.LISTS:
        return callback.function(*(array.to_pylist() for array in arrays))
    vector = arrays[1]
    job = Job.of(handle)
    if callback.style is Style.APPLY:
        return job.run(lambda: vectors.apply(job, vector))
    try:
        job.run(lambda: vectors.feed(job, handle % STAGES, vector))
    except Stopped:  # the scan ends with DuckDB's interrupt, or else the next step fails
        job.caller.session.interrupt()
    return True


@cache
def _all_true(count: int) -> pa.Table:
    return pa.table({"result": pa.repeat(True, count)})
