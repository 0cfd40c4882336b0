"""Hands the batches of queries to a consumer, on several threads."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, partial

import duckdb
import numpy as np
import pyarrow as pa

from ..tasks import Task, checkpoint

VECTOR = 2048  # rows that DuckDB handles at a time
_SCAN_SECONDS = 6e-10  # about the least that DuckDB takes to export one value
_BATCH_BYTES = 1 << 21  # large enough to hide Python's share, small enough to stay in the cache


def batch_vectors(columns: int) -> int:
    return min(max(_BATCH_BYTES // (8 * columns * VECTOR), 1), 16)


@cache
def keep_batches_mapped() -> None:
    """glibc returns freed memory to the system, and faults it in again for the next batch, which doubles
    the cost of a scan. It stops once it has seen a larger block freed. This one is never touched."""
    np.empty(30 << 20, np.uint8)


class StreamError(Exception):
    """The query behind a stream failed."""


class _Stream:
    def __init__(self, relation: duckdb.DuckDBPyRelation, size: int) -> None:
        self.reader, self._lock = relation.to_arrow_reader(size), threading.Lock()
        self.batches = self.rows = 0
        self.is_drained = False

    def take(self) -> tuple[int, pa.RecordBatch] | None:
        with self._lock:
            try:
                batch = None if self.is_drained else next(self.reader, None)
            except (OSError, pa.ArrowException) as error:
                self.is_drained = True
                raise StreamError(str(error)) from None
            if batch is None:
                self.is_drained = True
                return None
            self.batches, self.rows = self.batches + 1, self.rows + len(batch)
            return self.batches - 1, batch


class Pump:
    """`consume` gets each batch with its number in its own relation."""

    def __init__(
        self, relations: Sequence[duckdb.DuckDBPyRelation], consume: Callable[[int, pa.RecordBatch], None], threads: int
    ) -> None:
        keep_batches_mapped()
        self._size = batch_vectors(len(relations[0].columns)) * VECTOR
        self._streams = [_Stream(relation, self._size) for relation in relations]
        self._consume, self._threads = consume, threads
        self._failures: list[BaseException] = []
        self._seconds, self._quickest = 0.0, math.inf  # the consumer's, for the last batch and for one value

    @property
    def rows(self) -> int:
        return sum(stream.rows for stream in self._streams)

    def run(self) -> int:
        """The calling thread works too, and no other outlives the call. Returns the number of rows."""
        count = self._threads
        if len(self._streams) == 1:
            # Small inputs are not worth a thread, and a quick consumer should leave cores to DuckDB's scan.
            self._work(0, lambda: self.rows >= 4 * self._size or self._seconds > 0.005)
            share = self._quickest / (self._quickest + _SCAN_SECONDS) if self._quickest < math.inf else 1.0
            count = 1 if self._streams[0].is_drained else max(1, round(self._threads * share))
        helpers = [Task(partial(self._work, first)) for first in range(1, count)]
        self._work(0)
        for helper in helpers:
            helper.result()
        for stream in self._streams:
            stream.reader.close()
        if self._failures:
            raise self._failures.pop(0)
        return self.rows

    def _work(self, first: int, is_enough: Callable[[], bool] = bool) -> None:
        try:
            for turn in range(first, first + len(self._streams)):
                stream = self._streams[turn % len(self._streams)]
                while not self._failures and not is_enough() and (taken := stream.take()):
                    checkpoint()
                    began = time.perf_counter()
                    self._consume(*taken)
                    self._seconds = time.perf_counter() - began
                    self._quickest = min(self._quickest, self._seconds / (len(taken[1]) * taken[1].num_columns or 1))
        except BaseException as failure:  # Ctrl-C too: the other threads stop, and `run` raises it
            self._failures.append(failure)
