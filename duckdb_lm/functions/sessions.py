"""What is remembered for each registered connection.

DuckDB has no hook for the end of a query, and LIMIT, errors and interrupts strand jobs. A connection
runs one query at a time, so a job that starts to run clears away those of earlier queries.
"""

import contextlib
import itertools
import threading
import time
import weakref
from dataclasses import dataclass
from typing import Protocol

import duckdb

_MOST_WAITING = 32  # jobs of other queries that were bound and never ran
_numbers = itertools.count(1)
_sessions: dict[int, "Session"] = {}
_lock = threading.RLock()


class Strandable(Protocol):
    query: int

    def discard(self) -> None: ...


@dataclass(frozen=True)
class FeedReport:
    function: str
    feed: str
    reason: str


class Session:
    """The connection is held weakly, so that dropping it still releases the database file."""

    def __init__(self, con: duckdb.DuckDBPyConnection) -> None:
        self.number, self.connection = next(_numbers), weakref.ref(con)
        self.reports: list[FeedReport] = []
        self._jobs: list[Strandable] = []
        self._running: int | None = None  # the query
        self._calls, self._last_call = 0, 0.0
        _sessions[self.number] = self
        weakref.finalize(con, self._end)

    @staticmethod
    def of(con: duckdb.DuckDBPyConnection) -> "Session":
        with _lock:
            return next((each for each in Session.every() if each.connection() is con), None) or Session(con)

    @staticmethod
    def numbered(number: int) -> "Session | None":
        return _sessions.get(number)

    @staticmethod
    def every() -> "list[Session]":
        return list(_sessions.values())

    def __enter__(self) -> None:
        """Marks a call from DuckDB, which shows that its query is still alive."""
        with _lock:
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._calls, self._last_call = self._calls - 1, time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._calls else time.monotonic() - self._last_call

    def interrupt(self) -> None:
        if con := self.connection():
            with contextlib.suppress(duckdb.ConnectionException):
                con.interrupt()

    def adopt(self, job: Strandable) -> None:
        with _lock:
            self._jobs.append(job)
        self._sweep(job.query, _MOST_WAITING)

    def run(self, query: int) -> None:
        if query != self._running:
            self._running, self.reports = query, []
            self._sweep(query)

    def _sweep(self, query: int | None, spare: int = 0) -> None:
        """Discards the jobs of all other queries, but for the newest `spare`."""
        with _lock:
            others = [job for job in self._jobs if job.query != query]
            dropped = others[: max(0, len(others) - spare)]
            self._jobs = [job for job in self._jobs if job not in dropped]
        for job in dropped:
            job.discard()

    def _end(self) -> None:
        _sessions.pop(self.number, None)
        self._sweep(None)
