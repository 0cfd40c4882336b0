"""Arrow vectors as batches for a job, and a job's results for each row as Arrow."""

import numpy as np
import pyarrow as pa

from ...binding.scan import Column, Scan
from ...calls.arrays import to_arrow
from ...calls.results import struct_type
from ...catalog.functions import FUNCTIONS
from ...state.keys import strings_of, validity
from ..driver import Driver
from ..jobs import Job
from .sessions import PythonSession

_MANY_ROWS = 200_000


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


def feed(job: Job, stage: int, vector: pa.StructArray) -> None:
    current = job.enter(stage)
    with current.lock:
        if not current.buffers:
            current.buffers.append(_Vectors(job, current))
        [buffer] = current.buffers
    assert isinstance(buffer, _Vectors)
    buffer.add(vector)
    if current.seen.rows > _MANY_ROWS and isinstance(job.caller.session, PythonSession):
        job.caller.session.warn_of_slowness()


def apply(job: Job, vector: pa.StructArray) -> pa.Array:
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
