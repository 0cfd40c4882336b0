"""What DuckDB's calls of the Python functions do. One that fails returns NULL, and leaves the reason in its job."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from ...binding.scan import Column, Scan
from ...calls.results import struct_type, to_arrow
from ...cancel import Stopped
from ...catalog.functions import FUNCTIONS
from ...errors import LmError
from ...state.keys import strings_of, validity
from ..callbacks import CALLBACKS, Callback, Style
from ..dialogue import failing
from ..driver import Driver
from ..jobs import Job
from ..statements import STAGES, WAIT
from .sessions import PythonSession

_MANY_ROWS = 200_000

_INTERRUPTED = "Query interrupted"


class _Vectors:
    """A pass's one buffer. Vectors wait in it for others, to share Python's fixed costs."""

    def __init__(self, job: Job, current: Driver) -> None:
        self._job = job
        self._driver = current
        self._waiting: list[pa.StructArray] = []
        self._rows = 0

    def add(self, vector: pa.StructArray) -> None:
        with self._driver.lock:
            self._waiting.append(vector)
            self._rows += len(vector)
            is_full = self._rows >= self._driver.batch_rows
        if is_full:
            self.flush()

    def flush(self) -> None:
        with self._driver.lock:
            vectors = self._waiting
            self._waiting = []
            self._rows = 0
        if vectors:
            joined = pa.concat_arrays(vectors) if len(vectors) > 1 else vectors[0]
            self._job.add(self._driver, _columns(joined, self._driver.scan), len(joined))

    def detach(self) -> None:
        """Every vector comes through Python, which sees that the pass is over."""


def _feed(job: Job, stage: int, vector: pa.StructArray) -> None:
    current = job.enter(stage)
    with current.lock:
        if not current.buffers:
            current.buffers.append(_Vectors(job, current))
        [buffer] = current.buffers
    assert isinstance(buffer, _Vectors)
    buffer.add(vector)
    if current.seen.rows > _MANY_ROWS and isinstance(job.caller.session, PythonSession):
        job.caller.session.warn_of_slowness()


def _apply(job: Job, vector: pa.StructArray) -> pa.Array:
    results = job.apply(_columns(vector, job.row_function.scan), len(vector))
    if isinstance(results, pa.Array):
        return results
    kind = struct_type(FUNCTIONS[job.function])
    return pa.Array.from_buffers(kind, len(vector), [None], 0, children=[to_arrow(x, pa.float64()) for x in results])


def _columns(vector: pa.StructArray, scan: Scan) -> list[Column]:
    arrays = zip(vector.flatten(), scan.are_numbers, strict=True)
    return [_doubles(array) if is_number else strings_of(_of_whole_bytes(array)) for array, is_number in arrays]


def _of_whole_bytes(array: pa.Array) -> pa.Array:
    return array.cast(pa.int8()) if pa.types.is_boolean(array.type) else array


def _doubles(array: pa.Array) -> Column:
    values = np.frombuffer(array.buffers()[1], np.float64, len(array), 8 * array.offset)
    return np.where(validity(array), values, np.nan) if array.null_count else values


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
        return job.run(lambda: _apply(job, vector))
    try:
        job.run(lambda: _feed(job, handle % STAGES, vector))
    except Stopped:  # the scan ends with DuckDB's interrupt, or else the next step fails
        job.caller.session.interrupt()
    return True


@cache
def _all_true(count: int) -> pa.Table:
    return pa.table({"result": pa.repeat(True, count)})
