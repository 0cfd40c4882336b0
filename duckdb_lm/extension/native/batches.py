"""Python's side of the batch in which one of DuckDB's threads gathers rows: see `gathering`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...binding.scan import Column
from ...errors import LmError
from ...kernels.hashtable import Strings, grown
from ...kernels.simd import Array, address_of
from ...state.passes import Shortcut
from ..driver import VECTOR, Driver
from ..jobs import Job
from ..statements import STAGES
from . import capi, scattering
from . import gathering as words
from .gathering import TEXT

# The bytes of a value in DuckDB's vectors, by the type ids of duckdb_v2.h.
_SIZES = {10: 1, 11: 1, 12: 2, 13: 4, 15: 4, 14: 8, 19: 8, 32: 8, 23: 8, 25: TEXT, 26: TEXT}
_DOUBLE = 23


class Batch:
    def __init__(self, python: int) -> None:
        self._header = np.zeros(words.FIELDS, np.int64)
        self._header[words.PYTHON] = python
        self.address = address_of(self._header)
        self.is_released = False
        self._job: Job | None = None
        self._driver: Driver | None = None
        self._columns: list[_ColumnBuffer] = []
        self._shortcut: tuple[Shortcut, Any] | None = None  # with its state
        self._has_tried_shortcut = False

    def serve(self, info: int, is_applying: Callable[[], bool]) -> None:
        """The kernel has a vector for a job that it is not ready for, or no room, or rows that want their results."""
        header = self._header
        handle = int(header[words.WANTED_HANDLE])
        job = Job.of(handle)
        if header[words.IS_GATHERED]:
            job.run(lambda: self._apply(job, info))
        elif header[words.HANDLE] == handle:
            job.run(self._make_room)
        else:
            job.run(lambda: self._attach(job, handle, info, is_applying()))
        header[words.IS_READY] = 1

    def _attach(self, job: Job, handle: int, info: int, is_applying: bool) -> None:
        if self._driver and self._job and self._job is not job:  # its rows stay with the job that they were for
            self._leave(self._driver)
            self._job.run(self.flush)
            self.detach()
        current = None if is_applying else job.enter(handle % STAGES)
        scan = current.scan if current else job.row_function.scan
        self._job = job
        self._driver = current
        self._allocate(info, scan.are_numbers, current.batch_rows if current else VECTOR)
        self._header[words.IS_APPLYING] = is_applying
        self._header[words.HANDLE] = handle
        if current:
            self._header[words.IS_DIGESTED] = current.is_digested
            self._join(current)

    def _leave(self, current: Driver) -> None:
        """Or else the end of that pass would flush this batch while its thread fills it for another."""
        with current.lock:
            current.buffers = [each for each in current.buffers if each is not self]

    def _join(self, current: Driver) -> None:
        """A query with many parts starts threads again for each. The batches that they leave must not pile up."""
        with current.lock:
            left = [each for each in current.buffers if isinstance(each, Batch) and each.is_released]
            current.buffers = [self, *(each for each in current.buffers if each not in left and each is not self)]
        for each in left:
            each.flush()

    def _allocate(self, info: int, are_numbers: Sequence[bool], capacity: int) -> None:
        types = _type_ids(capi.get("scalar_function_exec_get_arg", info, 1))
        if len(types) != len(are_numbers) or not all(
            kind == _DOUBLE if is_number else kind in _SIZES for kind, is_number in zip(types, are_numbers, strict=True)
        ):
            raise LmError("The columns of the data have changed their types while the query was planned. Run it again.")
        self._table = np.zeros((len(types), words.COLUMN_FIELDS), np.int64)
        self._sources = np.zeros(len(types), np.int64)
        described = zip(self._table, types, are_numbers, strict=True)
        self._columns = [
            _ColumnBuffer(fields, _SIZES[kind], is_number, capacity) for fields, kind, is_number in described
        ]
        header = self._header
        header[words.ROWS : words.FIELDS] = 0
        header[words.CAPACITY] = capacity
        header[words.COLUMNS] = len(types)
        header[words.COLUMN_TABLE] = address_of(self._table.ravel())
        header[words.SOURCES] = address_of(self._sources)

    def _make_room(self) -> None:
        is_full = self._header[words.ROWS] + VECTOR > self._header[words.CAPACITY]
        if is_full or not any([column.grow(int(self._header[words.ROWS])) for column in self._columns]):
            self._give_rows()
        if is_full and not self._has_tried_shortcut and self._driver:
            self._open_shortcut(self._driver)

    def _open_shortcut(self, current: Driver) -> None:
        self._has_tried_shortcut = True
        self._shortcut = current.open_shortcut()
        if self._shortcut:
            self._header[words.SHORTCUT_STATE] = self._shortcut[0].words
            self._header[words.SHORTCUT] = self._shortcut[0].address

    def _give_rows(self) -> None:
        assert self._job and self._driver
        header = self._header
        self._driver.count(int(header[words.SHORTCUT_ROWS]), int(header[words.SHORTCUT_DIGEST]))
        count = int(header[words.ROWS])
        header[words.ROWS] = header[words.SHORTCUT_ROWS] = header[words.SHORTCUT_DIGEST] = 0
        if count:
            self._job.add(self._driver, [column.taken(count) for column in self._columns], count)
            for column in self._columns:
                column.clear()

    def _apply(self, job: Job, info: int) -> None:
        count = int(self._header[words.ROWS])
        self._header[words.ROWS] = self._header[words.IS_GATHERED] = 0
        results = job.apply([column.taken(count) for column in self._columns], count)
        write = scattering.write_array if isinstance(results, pa.Array) else scattering.write_matrix
        write(capi.get("scalar_function_exec_get_result", info), results)
        for column in self._columns:
            column.clear()

    def flush(self) -> None:
        if self._driver:
            self._give_rows()
        if self._driver and self._shortcut:
            self._header[words.SHORTCUT] = 0
            self._driver.close_shortcut(self._shortcut[1])
        self._has_tried_shortcut = False
        self._job = self._driver = self._shortcut = None

    def detach(self) -> None:
        self._header[words.HANDLE] = 0

    def release(self) -> None:
        """DuckDB is done with it. Its rows wait for the end of the pass, unless the job has stopped."""
        self.is_released = True
        if self._job and self._driver and self._job.is_stopped:
            self._driver.buffers.clear()


def _type_ids(row: int) -> list[int]:
    ids = []
    for j in range(capi.get("vector_get_child_count", row)):
        with capi.owned(
            "logical_type", capi.get("vector_get_logical_type", capi.get("vector_get_child", row, j))
        ) as kind:
            ids.append(capi.get("logical_type_get_id", kind))
    return ids


class _ColumnBuffer:
    def __init__(self, fields: Array, size: int, is_number: bool, capacity: int) -> None:
        self._fields = fields
        self._is_number = is_number
        self._values = np.empty(capacity + 1, np.float64 if is_number else np.int64)
        self._values[0] = 0  # the first offset of text
        self._valid = np.ones(0 if is_number else capacity, np.uint8)
        self._bytes = np.empty(TEXT * (capacity + 1), np.uint8) if size == TEXT else None
        fields[words.SIZE] = size
        fields[words.IS_NUMBER] = is_number
        fields[words.VALUES] = address_of(self._values)
        fields[words.VALID] = address_of(self._valid)
        self._locate_bytes()

    def _locate_bytes(self) -> None:
        if self._bytes is not None:
            self._fields[words.BYTES] = address_of(self._bytes)
            self._fields[words.BYTES_CAPACITY] = len(self._bytes)

    def grow(self, rows: int) -> bool:
        """Makes room for the text that is waiting, if that was lacking and the batch is not large already."""
        if self._bytes is None or (used := int(self._values[rows])) > (1 << 22):
            return False
        wanted = used + int(self._fields[words.BYTES_WANTED])
        if wanted <= len(self._bytes):
            return False
        self._bytes = grown(self._bytes, wanted)
        self._locate_bytes()
        return True

    def taken(self, count: int) -> Column:
        if self._is_number:
            return self._values[:count]
        valid = self._valid[: count if self._fields[words.HAS_NULLS] else 0]
        if self._bytes is None:
            return Strings(self._values[:count].view(np.uint8), count, 8, valid=valid)
        return Strings(self._bytes, count, 0, self._values[: count + 1], valid)

    def clear(self) -> None:
        if not self._is_number and self._fields[words.HAS_NULLS]:
            self._fields[words.HAS_NULLS] = 0
            self._valid[:] = 1
