"""What DuckDB's calls of the Python functions do. One that fails returns NULL, and leaves the reason in its job."""

from collections.abc import Callable
from functools import cache
from typing import Any

import pyarrow as pa

from ...cancel import Stopped
from ...errors import LmError
from ..callbacks import CALLBACKS, Callback, Style
from ..dialogue import failing
from ..jobs import Job
from ..statements import STAGES, WAIT
from . import vectors

_INTERRUPTED = "Query interrupted"


def execute(number: int, *arguments: Any) -> Any:
    """Runs the callback of this number."""
    callback = CALLBACKS[number]
    run: Any = {Style.TEXT: _plan, Style.STEP: _step}.get(callback.style, _vector)
    return run(callback, *arguments)


def failure(handle: int) -> str:
    try:
        return str(Job.of(handle).failure or _INTERRUPTED)
    except LmError as gone:
        return str(gone)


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
        return None if job.is_instant else if_stopped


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
    job.check_alone(arrays[0][1:].equals(arrays[0][:-1]))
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
