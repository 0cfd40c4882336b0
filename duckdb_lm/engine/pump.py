"""Hands an Arrow stream's batches to a consumer, on several threads."""

import threading
import time
from collections.abc import Callable

import duckdb
import pyarrow as pa

_BATCH_BYTES = 3 << 19  # large enough to hide Python's share, small enough to stay in the cache


class StreamError(Exception):
    """The query behind the stream failed."""


class Pump:
    def __init__(self, relation: duckdb.DuckDBPyRelation, consume: Callable[[int, pa.RecordBatch], None], threads: int) -> None:
        self._size = min(max(_BATCH_BYTES // (8 * len(relation.columns)) // 2048, 1), 24) * 2048
        self._reader = relation.to_arrow_reader(self._size)
        self._consume, self._threads = consume, threads
        self._lock = threading.Lock()
        self._batches, self._is_drained = 0, False
        self._failures: list[BaseException] = []
        self.rows = 0

    def run(self, seconds: float = float("inf")) -> bool:
        """Works for about that long, and returns whether the stream has ended. No thread outlives the call."""
        deadline = time.monotonic() + seconds
        while self.rows < self._size and self._step():  # small inputs are not worth a thread
            pass
        helpers = [threading.Thread(target=self._work, args=(deadline,)) for _ in range(self._threads - 1) if not self._is_drained]
        for helper in helpers:
            helper.start()
        self._work(deadline)
        for helper in helpers:
            helper.join()
        if self._failures:
            raise self._failures[0]
        return self._is_drained

    def close(self) -> None:
        with self._lock:
            self._is_drained = True
            self._reader.close()

    def _work(self, deadline: float) -> None:
        try:
            while not self._failures and self._step() and time.monotonic() < deadline:
                pass
        except BaseException as failure:  # Ctrl-C too: the other threads stop, and `run` raises it
            self._failures.append(failure)

    def _step(self) -> bool:
        with self._lock:
            if self._is_drained:
                return False
            try:
                batch = self._reader.read_next_batch()
            except StopIteration:
                self._is_drained = True
                return False
            except (OSError, pa.ArrowException) as error:
                raise StreamError(str(error)) from None
            number, self._batches, self.rows = self._batches, self._batches + 1, self.rows + len(batch)
        self._consume(number, batch)
        return True
