"""A job is one execution of one call. Its SQL names it by a handle, and drives it pass by pass.

DuckDB has no hook for the end of a query, and LIMIT, errors and interrupts strand jobs. A connection
runs one query at a time, so a job that starts to run clears away those of earlier queries.
"""

import itertools
import math
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa

from ..engine.direct import DirectFeed
from ..engine.pump import batch_vectors
from ..engine.steadiness import Unsteady
from ..errors import LmError
from ..model.rows import Rows
from .passes import Consumer, Passes
from .results import Chunk, Result

STAGES = 8  # a handle is a job's number times this, plus a pass
_MOST_WAITING = 32  # jobs of other queries that were bound and never ran
_A_MOMENT = 0.01  # seconds: too short for a source to have grown much
_numbers = itertools.count(1)
_jobs: dict[int, "Job"] = {}
_sessions: dict[int, "Session"] = {}
_lock = threading.RLock()

RowFunction = Callable[[list[pa.Array]], pa.Array]


@dataclass(frozen=True)
class FeedReport:
    function: str
    feed: str
    reason: str


class Session:
    """A registered connection. It is held weakly, so that dropping it still releases the database file."""

    def __init__(self, con: duckdb.DuckDBPyConnection) -> None:
        self.number, self.connection = next(_numbers), weakref.ref(con)
        self.jobs: dict[int, Job] = {}
        self.reports: list[FeedReport] = []
        self.last_read = ("", 0, 0.0)  # the source, its rows, and when
        _sessions[self.number] = self
        weakref.finalize(con, self._end)

    @staticmethod
    def of(con: duckdb.DuckDBPyConnection) -> "Session":
        with _lock:
            return next((each for each in list(_sessions.values()) if each.connection() is con), None) or Session(con)

    @staticmethod
    def numbered(number: int) -> "Session | None":
        return _sessions.get(number)

    def rows_just_read(self, source: str) -> float:
        """Spares a loop of small fits from sizing up their source each time, which would be a sixth of their cost."""
        name, rows, when = self.last_read
        return rows if name == source and time.monotonic() - when < _A_MOMENT else math.inf

    def sweep(self, query: int | None, spare: int = 0) -> None:
        """Drops the jobs of all other queries, but for the newest `spare`."""
        with _lock:
            others = [number for number, job in list(self.jobs.items()) if job.query != query]
            dropped = [self.jobs.pop(number) for number in others[: max(0, len(others) - spare)]]
        for job in dropped:
            _jobs.pop(job.number, None)
            job.close()

    def _end(self) -> None:
        _sessions.pop(self.number, None)
        self.sweep(None)


class Job:
    def __init__(
        self, session: Session, query: int, function: str, source: str, threads: int,
        passes: Callable[[], Passes[Result | RowFunction]], rows: Callable[[list[pa.Array]], Rows],
        direct: DirectFeed | None, reason: str,
    ) -> None:  # fmt: skip
        self.number, self.query = next(_numbers), query
        self._session, self._function, self._threads = session, function, threads
        self._passes, self._rows, self._direct, self._reason = passes, rows, direct, reason
        self._source, self._lock = source, threading.Lock()
        self._stage = -1  # not started, or ended
        self._fed = 0
        self._waiting: list[pa.StructArray] = []
        self._was_direct = False
        self._steps: Any = None
        self._make: Any = None
        self._consumer: Consumer | None = None
        self._outcome: Any = None
        self._chunks: Iterator[Chunk] = iter(())
        self._ready: dict[int, Chunk] = {}
        self._made = 0
        self.failure: str | None = None
        with _lock:
            session.jobs[self.number] = _jobs[self.number] = self
        session.sweep(query, _MOST_WAITING)

    @property
    def handle(self) -> int:
        return self.number * STAGES

    def close(self) -> None:
        self._stage, self._steps, self._make, self._consumer, self._outcome = -1, None, None, None, None
        self._chunks, self._ready, self._waiting = iter(()), {}, []
        if self._direct:
            self._direct.close()

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self.close()

    def _enter(self, stage: int) -> Consumer:
        with self._lock:
            if stage == 0 and self._stage == -1:  # again, if the call is in a recursive CTE
                if not any(
                    job._steps or job._outcome for job in list(self._session.jobs.values()) if job.query == self.query
                ):
                    self._session.reports = []
                self._session.sweep(self.query)
                self._steps = self._passes()
                self._begin(0, next(self._steps))
            if stage != self._stage or self._consumer is None:
                raise LmError(
                    "The call's passes ran out of order. Its data must not depend on another table in the query."
                )
            return self._consumer

    def _begin(self, stage: int, make: Callable[[], Consumer]) -> None:
        self._stage, self._make, self._consumer, self._fed, self._was_direct = stage, make, make(), 0, False

    def feed(self, stage: int, packed: pa.StructArray) -> None:
        """Takes a vector of the handle and the scan's columns. They wait for others, to share Python's fixed costs."""
        consumer = self._enter(stage)
        with self._lock:
            self._fed += len(packed)
            self._waiting.append(packed)
            if len(self._waiting) < batch_vectors(packed.type.num_fields):
                return
            waiting, self._waiting = self._waiting, []
        self._hand_over(consumer, waiting)

    def _hand_over(self, consumer: Consumer, vectors: list[pa.StructArray]) -> None:
        if vectors:
            consumer.add(self._rows((pa.concat_arrays(vectors) if len(vectors) > 1 else vectors[0]).flatten()[1:]))

    def read(self, stage: int, guard: dict[str, Any] | None) -> str:
        """One slice of the direct feed: 'more', 'done', or 'no' if the in-query feed must run."""
        consumer = self._enter(stage)
        if self._direct is None:
            return "no"
        try:
            self._was_direct = self._direct.read(guard, lambda _, batch: consumer.add(self._rows(batch.columns)))
        except Unsteady as why:
            self._direct.close()
            self._direct, self._reason = None, str(why)
            self._begin(stage, self._make)
            return "no"
        return "done" if self._was_direct else "more"

    def end(self, stage: int, count: int) -> None:
        consumer = self._enter(stage)
        if count != self._fed:
            raise LmError(
                "The call's data depends on another table in the query, which is not supported. Use group_by."
            )
        self._hand_over(consumer, self._waiting)
        self._consumer, self._waiting = None, []
        try:
            self._begin(stage + 1, self._steps.send(consumer))
        except StopIteration as finished:
            self._session.reports.append(
                FeedReport(self._function, "direct" if self._was_direct else "in_query", self._reason)
            )
            if not self._direct:
                self._session.last_read = (self._source, count, time.monotonic())
            self.close()
            self._outcome = finished.value
            if isinstance(self._outcome, Result):
                self._chunks, self._made = self._outcome.chunks(self._threads), 0
                if self._outcome.count:
                    self.chunk(0)  # now, while an error can still be reported plainly

    @property
    def chunk_count(self) -> int:
        return int(self._outcome.count)

    def chunk(self, index: int) -> Chunk:
        """Chunks are asked for in order, once for each group of columns."""
        with self._lock:
            while index >= self._made:
                self._ready.pop(self._made - 2, None)
                self._ready[self._made] = next(self._chunks)
                self._made += 1
                if self._made == self._outcome.count:
                    self._outcome, self._chunks = Result(self._made, self._ready.__getitem__), iter(())
            return self._ready[index]

    def compute(self, arrays: list[pa.Array]) -> pa.Array:
        return self._outcome(arrays)


def job_of(handle: int) -> tuple[Job, int]:
    if (job := _jobs.get(handle // STAGES)) is None:
        raise LmError(
            "This query's model is gone, because its connection was dropped or ran another query. Run it again."
        )
    return job, handle % STAGES
