"""One pass: batches from any number of threads go to a consumer, and are counted and digested on the way."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np

from ..binding.scan import Column, Scan
from ..calls.work import Consumer
from ..cancel import slices
from ..kernels.digest import digest_of
from ..kernels.qr import PANEL

VECTOR = 2048  # rows that DuckDB handles at a time
_BATCH_BYTES = 1 << 21  # large enough to hide Python's share, small enough to stay in the cache


class Buffer(Protocol):
    """Where a feed gathers vectors until they make a batch."""

    def flush(self) -> None:
        """Gives its rows to the pass. No thread is adding to it."""

    def detach(self) -> None:
        """Tells its thread that the pass is over."""


@dataclass(frozen=True)
class Seen:
    """What a pass read, in any order."""

    rows: int = 0
    digest: int = 0

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(self.rows + other.rows, (self.digest + other.digest) % 2**64)


class Pass:
    def __init__(self, stage: int, consumer: Consumer, scan: Scan, is_digested: bool) -> None:
        self.stage = stage
        self.consumer = consumer
        self.scan = scan
        self.is_digested = is_digested
        self.seen = Seen()
        self.buffers: list[Buffer] = []
        self.lock = threading.Lock()
        _keep_batches_mapped()

    @property
    def batch_rows(self) -> int:
        return VECTOR * min(max(_BATCH_BYTES // (8 * len(self.scan.columns) * VECTOR), 1), 16)

    def add(self, columns: Sequence[Column], count: int) -> None:
        self.count(count, digest_of(columns, count) if self.is_digested else 0)
        for first, last in slices(count, self.consumer.row_cost, PANEL):
            part = columns if last - first == count else [column[first:last] for column in columns]
            self.consumer.add(self.scan.rows(part, last - first))

    def count(self, rows: int, digest: int) -> None:
        with self.lock:
            self.seen += Seen(rows, digest)

    def finish(self) -> Seen:
        """Once every thread has read its last row."""
        self.detach()
        while self.buffers:
            self.buffers.pop().flush()
        return self.seen

    def detach(self) -> None:
        for buffer in list(self.buffers):
            buffer.detach()


@cache
def _keep_batches_mapped() -> None:
    """glibc returns freed memory to the system, and faults it in again for the next batch, which doubles
    the cost of a scan. It stops once it has seen a larger block freed. This one is never touched."""
    np.empty(30 << 20, np.uint8)
