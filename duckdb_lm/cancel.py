"""Long work that can be abandoned.

Neither Ctrl-C nor DuckDB's interrupt reaches into a kernel. So long work runs as a `Task` on another
thread, which the caller can stop waiting for, and goes in `slices`, between which it obeys its `CancelScope`.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context
from typing import Generic, TypeVar

T = TypeVar("T")

MOMENT = 0.05  # seconds to wait at a time
PATIENCE = 0.4  # seconds without a call from DuckDB, after which its query may have ended
_THREAD = "duckdb_lm task"
_SLICE = 1 << 32  # multiply-adds: about a fifth of a second


class Stopped(Exception):
    """Nobody wants this work any more."""


class CancelScope:
    """Work pauses while its caller is idle, since DuckDB does not say whether a query is gone or only waiting."""

    def __init__(self, idle_seconds: Callable[[], float] = float) -> None:
        self._idle_seconds = idle_seconds
        self.is_stopped = False  # not an Event, whose lock a signal handler could find held by its own thread

    def enter(self) -> None:
        """For the rest of the current context."""
        _scope.set(self)

    def check(self) -> None:
        while self._idle_seconds() > PATIENCE and not self.is_stopped:
            time.sleep(MOMENT)
            if all(each.daemon or each.name == _THREAD or not each.is_alive() for each in threading.enumerate()):
                raise Stopped  # the interpreter is waiting only for tasks, to exit
        if self.is_stopped:
            raise Stopped


_scope: ContextVar[CancelScope | None] = ContextVar("scope", default=None)


def checkpoint() -> None:
    if scope := _scope.get():
        scope.check()


def slices(count: int, cost: int, multiple: int = 1) -> Iterator[tuple[int, int]]:
    """Bounds that cover `count` items of `cost` multiply-adds each. There is always one pair."""
    step = max(1, _SLICE // max(1, cost * multiple)) * multiple
    for first in range(0, max(1, count), step):
        checkpoint()
        yield first, min(count, first + step)


class Task(Generic[T]):
    """Starts at once, under the current scope. Brief work is not worth a thread, and is done on the spot.

    Its thread is no daemon, because one inside DuckDB at exit aborts the process. Nor is it ever joined:
    a join that Ctrl-C interrupts marks the thread as ended, and the interpreter then does not wait for it.
    """

    def __init__(self, work: Callable[[], T], is_brief: bool = False) -> None:
        self._done = threading.Event()
        self._failures = list[BaseException]()
        if is_brief:
            self._run(work)
        else:
            threading.Thread(target=copy_context().run, args=(self._run, work), name=_THREAD, daemon=False).start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._result = work()
        except BaseException as failure:
            self._failures.append(failure)
        finally:
            self._done.set()

    def is_done(self, within: float = MOMENT) -> bool:
        return self._done.wait(within)

    def result(self) -> T:
        """Waits for it. Can be asked for once: a failure that was kept would keep its frames' arrays."""
        while not self.is_done():
            pass
        if self._failures:
            raise self._failures.pop()
        return self._result
