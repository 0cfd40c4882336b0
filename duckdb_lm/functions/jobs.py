"""A job is one execution of one call. Its SQL names it by a handle, and drives it pass by pass."""

import itertools
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ..engine.direct import DirectFeed
from ..engine.pump import batch_vectors
from ..engine.scan import Scan
from ..engine.steadiness import Unsteady
from ..errors import LmError
from . import interrupts
from .passes import Consumer, Passes
from .results import Chunk, Result
from .sessions import FeedReport, Session

STAGES = 8  # a handle is a job's number times this, plus a pass
_numbers = itertools.count(1)
_jobs: dict[int, "Job"] = {}
_TANGLED = (
    "This call is being run for several sets of rows at once. Its data must not depend on another table in the "
    "query (use group_by), and a view that holds it must not be read twice through a NOT MATERIALIZED CTE."
)

RowFunction = Callable[[list[pa.Array]], pa.Array]


@dataclass(frozen=True)
class Work:
    function: str
    source: str
    scan: Scan
    passes: Callable[[], Passes[Result | RowFunction]]
    threads: int
    direct: DirectFeed | None
    reason: str  # for the choice of feed


class _Pass:
    def __init__(self, stage: int, make: Callable[[], Consumer]) -> None:
        self.stage, self.make, self.consumer = stage, make, make()
        self.waiting: list[pa.StructArray] = []
        self.fed = 0  # rows, by the in-query feed
        self.is_direct = False


class Job:
    def __init__(self, session: Session, query: int, work: Work) -> None:
        self.session, self.query, self._work = session, query, work
        self.handle = next(_numbers) * STAGES
        self.failure: str | None = None
        self._lock, self._claims = threading.Lock(), itertools.count()
        self._steps: Any = None
        self._pass: _Pass | None = None
        self._outcome: Any = None
        self._chunks: Iterator[Chunk] = iter(())
        self._ready: dict[int, Chunk] = {}
        self._made = 0
        _jobs[self.handle] = self
        session.adopt(self)

    def claim(self) -> int:
        """The handle of a job that no other copy of the call's plan is using."""
        if next(self._claims) == 0:
            return self.handle
        return Job(self.session, self.query, replace(self._work, direct=None, reason="the call is run twice")).handle

    def discard(self) -> None:
        _jobs.pop(self.handle, None)
        self._release()

    def fail(self, message: str) -> None:
        self.failure = self.failure or message
        self._release()

    def _release(self) -> None:
        self._steps = self._pass = self._outcome = None
        self._chunks, self._ready = iter(()), {}
        interrupts.unwatch(self.handle)
        if self._work.direct:
            self._work.direct.close()

    def _enter(self, stage: int) -> _Pass:
        with self._lock:
            if stage == 0 and self._steps is None:  # again, if the call is in a recursive CTE
                self.session.run(self.query)
                self._steps = self._work.passes()
                self._pass = _Pass(0, next(self._steps))
            if self._pass is None or self._pass.stage != stage:
                raise LmError(_TANGLED)
            return self._pass

    def feed(self, stage: int, packed: pa.StructArray) -> None:
        """Takes a vector of the handle and the scan's columns. It waits for others, to share Python's fixed costs."""
        current = self._enter(stage)
        with self._lock:
            current.fed += len(packed)
            current.waiting.append(packed)
            if len(current.waiting) < batch_vectors(packed.type.num_fields):
                return
            waiting, current.waiting = current.waiting, []
        self._hand_over(current, waiting)

    def _hand_over(self, current: _Pass, vectors: list[pa.StructArray]) -> None:
        if vectors:
            joined = pa.concat_arrays(vectors) if len(vectors) > 1 else vectors[0]
            current.consumer.add(self._work.scan.rows(joined.flatten()[1:]))

    def read(self, stage: int, guard: dict[str, Any] | None) -> str:
        """One slice of the direct feed: 'more', 'done', or 'no' if the in-query feed must run."""
        current, direct, scan = self._enter(stage), self._work.direct, self._work.scan
        if direct is None:
            return "no"
        with self._lock:
            if guard is not None and current.is_direct:
                raise LmError(_TANGLED)
            current.is_direct = True
        try:
            is_done = direct.read(guard, lambda _, batch: current.consumer.add(scan.rows(batch.columns)))
        except Unsteady as why:
            direct.close()
            self._work, self._pass = replace(self._work, direct=None, reason=str(why)), _Pass(stage, current.make)
            return "no"
        return "done" if is_done else "more"

    def end(self, stage: int, count: int) -> None:
        """`count` is how many rows SQL fed."""
        current, work = self._enter(stage), self._work
        if count != current.fed or (count and current.is_direct):
            raise LmError(_TANGLED)
        self._pass = None
        self._hand_over(current, current.waiting)
        try:
            self._pass = _Pass(stage + 1, self._steps.send(current.consumer))
            return
        except StopIteration as finished:
            outcome = finished.value
        self.session.reports.append(
            FeedReport(work.function, "direct" if current.is_direct else "in_query", work.reason)
        )
        if not current.is_direct:
            self.session.note_read(work.source, count)
        self._release()
        self._outcome = outcome
        if isinstance(outcome, Result):
            self._chunks, self._made = outcome.chunks(work.threads), 0
            if outcome.count:
                self.chunk(0)  # now, while an error can still be reported plainly

    @property
    def chunk_count(self) -> int:
        return int(self._outcome.count)

    def chunk(self, index: int) -> Chunk:
        """Chunks are asked for in order, once for each group of columns. The fit is let go with the last."""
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


def job_of(handle: int) -> Job:
    if (job := _jobs.get(handle - handle % STAGES)) is None:
        raise LmError("This query's model is gone: its connection was dropped or ran another query. Run it again.")
    return job
