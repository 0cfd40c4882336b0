"""Hands a result to the SQL that asks for it, a chunk at a time."""

from collections.abc import Iterator

from ..calls.arrays import Chunk, joined
from ..calls.results import Result
from ..cancel import Task
from .statements import DONE, WAIT


class Delivery:
    """SQL asks for the number of the `next` chunk, and then fetches it once for each group of columns."""

    def __init__(self, tasks: Iterator[Task[Chunk]]) -> None:
        self._tasks = tasks
        self._awaited: Task[Chunk] | None = None
        self._made = 0
        self._ready: dict[int, Chunk] = {}

    @staticmethod
    def in_chunks(result: Result) -> "Delivery":
        return Delivery(result.tasks())

    @staticmethod
    def at_once(result: Result) -> "Delivery":
        """The whole result as one chunk that is ready, for SQL that does not wait."""
        whole = Task(lambda: joined([result.chunk(index) for index in range(result.count)]), is_brief=True)
        return Delivery(iter([whole] * bool(result.count)))

    def next(self) -> int:
        """A chunk's number; or WAIT after a moment, or DONE."""
        self._awaited = self._awaited or next(self._tasks, None)
        if self._awaited is None:
            return DONE
        if not self._awaited.is_done():
            return WAIT
        self._ready[self._made] = self._awaited.result()
        self._awaited = None
        self._made += 1
        return self._made - 1

    def fetch(self, steps: list[int]) -> list[Chunk | None]:
        """None for a step that is no chunk. Those before these are not asked for again."""
        first = min((step for step in steps if step >= 0), default=0)
        self._ready = {index: chunk for index, chunk in self._ready.items() if index >= first}
        return [self._ready[step] if step >= 0 else None for step in steps]
