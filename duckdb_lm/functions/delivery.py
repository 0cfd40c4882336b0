"""Hands a result to the SQL that asks for it, a chunk at a time."""

from collections.abc import Iterator

from ..tasks import Task
from .arrays import Chunk, joined
from .results import Result

WAITING = -1


class Delivery:
    """SQL calls `wait`, reads `latest`, and fetches that chunk once for each group of columns."""

    def __init__(self, tasks: Iterator[Task[Chunk]]) -> None:
        self._tasks, self._awaited, self._made = tasks, next(tasks, None), 0
        self._ready: dict[int, Chunk | None] = {}
        self.latest: int | None = WAITING  # None after the last

    @staticmethod
    def at_once(result: Result) -> "Delivery":
        """The whole result as chunk 0, for SQL that does not wait."""
        delivery = Delivery(iter(()))
        delivery._ready[0] = joined([result.chunk(index) for index in range(result.count)]) if result.count else None
        return delivery

    def wait(self) -> None:
        self._awaited = self._awaited or next(self._tasks, None)
        if self._awaited is None:
            self.latest = None
        elif not self._awaited.is_done():
            self.latest = WAITING
        else:
            self._ready[self._made], self._awaited = self._awaited.result(), None
            self.latest, self._made = self._made, self._made + 1

    def fetch(self, indices: list[int | None]) -> list[Chunk | None]:
        """Those before them are not asked for again."""
        first = min((index for index in indices if index is not None and index != WAITING), default=0)
        self._ready = {index: chunk for index, chunk in self._ready.items() if index >= first}
        return [None if index is None or index == WAITING else self._ready[index] for index in indices]
