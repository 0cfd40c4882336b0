"""Copies of a running total, so that threads seldom wait for one another."""

import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

T = TypeVar("T")
_BUDGET = 1 << 26  # bytes, over all threads


class Copies(Generic[T]):
    """One for each thread, or as many of `size` bytes as a small fraction of the memory holds."""

    def __init__(self, make: Callable[[], T], size: int, threads: int, memory_limit: float) -> None:
        affordable = int(min(_BUDGET, memory_limit / 8)) // max(size, 1)
        self.all = [make() for _ in range(max(1, min(threads, affordable)))]
        self._idle: queue.LifoQueue[T] = queue.LifoQueue()
        for each in self.all:
            self._idle.put(each)

    @contextmanager
    def borrowed(self) -> Iterator[T]:
        copy = self._idle.get()
        try:
            yield copy
        finally:
            self._idle.put(copy)
