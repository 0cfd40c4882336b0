"""The driver of one pass in a query. It takes batches from any of DuckDB's threads.

It lends each thread a state, counts the states' memory, merges them at the end, and notes which rows it saw.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np

from .. import memory
from ..binding.scan import Column, Scan
from ..cancel import checkpoint, slices
from ..kernels.digest import digest_of
from ..kernels.qr import PANEL
from ..state.passes import Pass, Shortcut

VECTOR = 2048  # rows that DuckDB handles at a time
_BATCH_BYTES = 1 << 21  # large enough to hide Python's share, small enough to stay in the cache
_GROWTH = 2  # copies of a state that there are while it grows or merges
_WORKING_BYTES = 8 * _BATCH_BYTES  # that a thread may take for a moment, to add a batch
_MOST_BYTES = 3 << 28  # of all states, past which no more than two threads keep one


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


class _Copy:
    """One of a pass's states."""

    def __init__(self, current: Pass[Any, Any]) -> None:
        self._pass = current
        self.state = current.start()
        self.count_memory()

    def count_memory(self) -> None:
        self.nbytes, cause = self._pass.size(self.state)
        memory.hold(self, _GROWTH * self.nbytes, cause)

    def include(self, other: "_Copy") -> None:
        self._pass.merge(self.state, other.taken())
        self.count_memory()

    def taken(self) -> Any:
        """Whoever takes the state counts its memory."""
        memory.hold(self, 0, "")
        return vars(self).pop("state")


class Copies:
    """A state for each thread while they are small. When they grow large, two merge and a thread waits its turn."""

    always_merges = False  # even a single state, into an empty one. That reaches every kernel, to compile it

    def __init__(self, current: Pass[Any, Any]) -> None:
        self.current = current
        self.all: list[_Copy] = []
        self._idle: list[_Copy] = []
        self._changed = threading.Condition()

    def take(self) -> _Copy:
        with self._changed:
            while not self._idle:
                if not self.all or not self._is_crowded(1):
                    self.all.append(_Copy(self.current))
                    return self.all[-1]
                self._changed.wait()
            if len(self.all) > 1 and self._is_crowded(0):
                while len(self._idle) < 2 <= len(self.all) or not self._idle:
                    self._changed.wait()
                if len(self._idle) > 1:
                    self.all.remove(retired := self._idle.pop())
                    self._changed.notify_all()
                    self._idle[-1].include(retired)
            return self._idle.pop()

    def give_back(self, copy: _Copy) -> None:
        with self._changed:
            self._idle.append(copy)
            self._changed.notify_all()

    def _is_crowded(self, more: int) -> bool:
        """Together they may take half of the memory that is theirs to use, which leaves them room to grow."""
        count = len(self.all) + more
        sizes = [each.nbytes for each in self.all]
        available = memory.free() + _GROWTH * sum(sizes)
        needed = count * (_GROWTH * max(sizes) + _WORKING_BYTES)
        return bool(needed > available / 2 or (count > 2 and count * max(sizes) > _MOST_BYTES))

    def merged(self) -> Any:
        """Once no thread has one."""
        copies = sorted(self.all, key=lambda each: each.nbytes) or [_Copy(self.current)]
        self.all = []
        self._idle = []
        whole = _Copy(self.current) if self.always_merges else copies.pop()
        while copies:
            checkpoint()
            whole.include(copies.pop())
        return whole.taken()


class Driver:
    def __init__(self, stage: int, current: Pass[Any, Any] | None, scan: Scan, is_digested: bool) -> None:
        """With no pass, the rows are only counted."""
        self.stage = stage
        self.scan = scan
        self.own_rows = current.own_rows if current else None
        self.is_digested = is_digested
        self.seen = Seen()
        self.buffers: list[Buffer] = []
        self.lock = threading.Lock()
        self._copies = Copies(current) if current else None
        vectors = memory.buffer_size(_BATCH_BYTES) // (8 * len(scan.columns) * VECTOR)
        self.batch_rows = VECTOR * min(max(vectors, 1), 16)
        _keep_batches_mapped()

    def add(self, columns: Sequence[Column], count: int) -> None:
        self.count(count, digest_of(columns, count) if self.is_digested else 0)
        if (copies := self._copies) is None:
            return
        current = copies.current
        copy = copies.take()
        try:
            # A state is measured after it has grown, so no slice may add much of the limit to it.
            most = int(min(count, memory.limits().memory / 8 / len(copies.all) / max(current.row_bytes, 1))) or 1
            for start in range(0, count, most):
                for first, last in slices(min(most, count - start), current.row_cost, PANEL):
                    part = (
                        columns if last - first == count else [each[start + first : start + last] for each in columns]
                    )
                    current.add(copy.state, self.scan.rows(part, last - first))
                    copy.count_memory()
        finally:
            copies.give_back(copy)

    def open_shortcut(self) -> tuple[Shortcut, Any] | None:
        """Into a small state that only one thread has, until it gives that to `close_shortcut`."""
        copies = self._copies
        if not copies or (self.is_digested and not all(self.scan.are_numbers)):  # only a batch digests keys
            return None
        current = copies.current
        if type(current).shortcut is Pass.shortcut:  # a state may be too large to start in vain
            return None
        state = current.start()
        shortcut = current.shortcut(state, *self.scan.places)
        return (shortcut, state) if shortcut else None

    def close_shortcut(self, state: Any) -> None:
        if copies := self._copies:
            copy = copies.take()
            try:
                copies.current.merge(copy.state, state)
                copy.count_memory()
            finally:
                copies.give_back(copy)

    def ignore_rows(self) -> None:
        """From now on they are only counted."""
        self._copies = None

    def count(self, rows: int, digest: int) -> None:
        with self.lock:
            self.seen += Seen(rows, digest)

    def flush(self) -> Seen:
        """Once every thread has read its last row."""
        self.detach()
        while self.buffers:
            self.buffers.pop().flush()
        return self.seen

    def finish(self) -> Any:
        """The pass's result. The driver lets go of the pass, and so of whatever that holds."""
        assert self._copies
        copies = self._copies
        self._copies = self.own_rows = None
        return copies.current.finish(copies.merged())

    def detach(self) -> None:
        for buffer in list(self.buffers):
            buffer.detach()


@cache
def _keep_batches_mapped() -> None:
    """glibc returns freed memory to the system, and faults it in again for the next batch, which doubles
    the cost of a scan. It stops once it has seen a larger block freed. This one is never touched."""
    np.empty(30 << 20, np.uint8)
