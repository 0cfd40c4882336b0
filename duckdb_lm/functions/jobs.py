"""A job is one execution of one call. Its SQL names it by a handle, and drives it pass by pass."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from ..engine.direct import DirectFeed
from ..engine.pump import batch_vectors, keep_batches_mapped
from ..engine.scan import Scan
from ..engine.steadiness import Unsteady
from ..errors import LmError
from ..tasks import Leash, Stopped, Task
from .delivery import WAITING, Delivery
from .holding import GridReader
from .interrupts import Watch
from .passes import Consumer, Passes, consume, ends_briefly
from .progress import Progress
from .results import Result
from .sessions import FeedReport, Session

STAGES = 8  # a handle is a job's number times this, plus a pass
_numbers = itertools.count(1)
_jobs: dict[int, "Job"] = {}
_TANGLED = (
    "This call is being run for several sets of rows at once, as DuckDB does in a correlated subquery, a lateral join "
    "or a NOT MATERIALIZED CTE. Put the call, or its view, in a CTE of the outer query, and use group_by for a model "
    "for each key."
)


@dataclass(frozen=True)
class RowFunction:
    apply: Callable[[list[pa.Array]], pa.Array]
    table: pa.StructArray | None  # of constants that its rows are computed with


@dataclass(frozen=True)
class Work:
    function: str
    scan: Scan
    passes: Callable[[], Passes[Result | RowFunction]]
    threads: int
    direct: DirectFeed | None
    reason: str  # for the choice of feed
    is_brief: bool  # so that its SQL does not wait for it in a loop
    reads_again: bool  # the same rows, to give each a result


class _Pass:
    def __init__(self, stage: int, make: Callable[[], Consumer], scan: Scan) -> None:
        self.stage, self.make, self.consumer = stage, make, make()
        self.fed = 0  # rows, by the in-query feed
        self.is_direct = False
        self._scan = self.consumer.scan if isinstance(self.consumer, GridReader) else scan
        self._lock = threading.Lock()
        self._waiting: list[pa.StructArray] = []

    def feed(self, packed: pa.StructArray) -> None:
        """Takes a vector of the handle and the scan's columns. It waits for others, to share Python's fixed costs."""
        with self._lock:
            self.fed += len(packed)
            self._waiting.append(packed)
            is_full = len(self._waiting) >= batch_vectors(packed.type.num_fields)
        if is_full:
            self.flush()

    def flush(self) -> None:
        with self._lock:
            vectors, self._waiting = self._waiting, []
        if vectors:
            joined = pa.concat_arrays(vectors) if len(vectors) > 1 else vectors[0]
            consume(self.consumer, self._scan, joined.flatten()[1:])


class Job:
    def __init__(self, session: Session, query: int, work: Work, watch: Watch) -> None:
        self.session, self.query, self._work, self._watch = session, query, work, watch
        self.handle = next(_numbers) * STAGES
        self._failure: str | None = None
        self._lock, self._claims = threading.Lock(), itertools.count()
        self._steps: Any = None
        self._pass: _Pass | None = None
        self._ending: Task[Any] | None = None
        self.outcome: Any = None  # a Delivery or a RowFunction
        self._leash, self._feed = Leash(session.idle_seconds), ""
        self._progress = Progress(work.function)
        _jobs[self.handle] = self
        session.adopt(self)
        watch.on_interrupt = self.interrupt
        if watch.is_interrupted:
            self.interrupt()

    def claim(self) -> int:
        """The handle of a job that no other copy of the call's plan is using."""
        if next(self._claims) == 0:
            return self.handle
        work = replace(self._work, direct=None, reason="the call is run twice")
        return Job(self.session, self.query, work, self._watch).handle

    def run(self, step: Callable[[], object]) -> str | None:
        """Returns the job's error. A job that fails lets go of its state at once."""
        try:
            if self._failure is None:
                with self.session:
                    self._leash.run(step)
        except Stopped:
            if self._failure is None:  # DuckDB has an error of its own for an interrupt
                self.session.interrupt()
            self._release()
        except BaseException as failure:
            self._failure = self._failure or str(failure)
            self._release()
            if not isinstance(failure, LmError):
                raise
        return self._failure

    def interrupt(self) -> None:
        self._leash.stopped.set()
        self.session.interrupt()

    def discard(self) -> None:
        _jobs.pop(self.handle, None)
        self._release()

    def _release(self) -> None:
        self._leash.stopped.set()
        self._steps = self._pass = self._ending = self.outcome = None
        self._watch.end()
        if self._work.direct:
            self._work.direct.close()
        self._progress.end()

    def _enter(self, stage: int) -> _Pass:
        with self._lock:
            if stage == 0 and self._steps is None:  # again, if the call is in a recursive CTE
                keep_batches_mapped()
                self.session.run(self.query)
                self._steps, self.outcome = self._work.passes(), None
                self._pass = _Pass(0, next(self._steps), self._work.scan)
            if self._pass is None or self._pass.stage != stage:
                raise LmError(_TANGLED)
            return self._pass

    def feed(self, stage: int, packed: pa.StructArray) -> None:
        self._enter(stage).feed(packed)

    def read(self, stage: int, guard: dict[str, Any] | None) -> str:
        """One slice of the direct feed: 'more', 'done', or 'no' if the in-query feed must run."""
        current, direct, scan = self._enter(stage), self._work.direct, self._work.scan
        if direct is None:
            return "no"
        with self._lock:
            if guard is not None and current.is_direct:
                raise LmError(_TANGLED)
            current.is_direct = True
        if guard is not None and guard["bar"] is not None:
            self._progress.allow(guard["bar"])
            self._progress.begin(f"pass {stage + 1}" if stage else "reading", direct.rows)

        def take(_: int, batch: pa.RecordBatch) -> None:
            consume(current.consumer, scan, batch.columns)
            self._progress.add(len(batch))

        try:
            is_done = direct.read(guard, take)
        except Unsteady as why:
            direct.close()
            self._progress.end()
            self._work = replace(self._work, direct=None, reason=str(why))
            self._pass = _Pass(stage, current.make, scan)
            return "no"
        return "done" if is_done else "more"

    def end(self, stage: int, count: int) -> None:
        """`count` is how many rows SQL fed."""
        current, self._pass = self._enter(stage), None
        if count != current.fed or (count and current.is_direct):
            raise LmError(_TANGLED)
        if not isinstance(current.consumer, GridReader):
            self._feed = "direct" if current.is_direct else "in_query"
        if self._work.is_brief:
            self._take(self._finish(current, self._steps))
        else:
            is_brief = not current.is_direct and ends_briefly(self._work.scan, count)
            self._ending = Task(partial(self._finish, current, self._steps), is_brief)

    def _finish(self, current: _Pass, steps: Passes[Result | RowFunction]) -> _Pass | Result | RowFunction:
        current.flush()
        try:
            return _Pass(current.stage + 1, steps.send(current.consumer), self._work.scan)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]

    def _take(self, following: _Pass | Result | RowFunction) -> None:
        if isinstance(following, _Pass):
            self._pass = following
            return
        work, self._steps = self._work, None
        self.session.reports.append(FeedReport(work.function, self._feed, work.reason))
        if work.direct:
            work.direct.close()
        if not isinstance(following, Result):
            self.outcome = following
        elif work.is_brief:
            self.outcome = Delivery.at_once(following)
            self._watch.end()
        else:
            self.outcome = Delivery(following.tasks(work.threads))
        if work.reads_again:
            self._progress.begin("applying", self._progress.rows)
        else:
            self._progress.end()

    def wait(self) -> None:
        """For a moment: for the end of a pass, and after the last pass for the next chunk."""
        if self._ending and self._ending.is_done():
            following, self._ending = self._ending.result(), None
            self._take(following)
        if isinstance(self.outcome, Delivery):
            self.outcome.wait()
            if self.outcome.latest is None:
                self._watch.end()

    def apply(self, arrays: list[pa.Array]) -> pa.Array | None:
        """None after an error, which `run` then returns."""
        with self.session:
            self._progress.add(len(arrays[0]))
            try:
                return self.outcome.apply(arrays)
            except LmError as failure:
                if self._work.reads_again:  # only the SQL for new rows asks for the error
                    raise
                self._failure = str(failure)
                return None

    def table(self) -> pa.StructArray | None:
        """What SQL reads next: the grid of this pass, or after the last pass the constants for its rows."""
        holder = self._pass.consumer if self._pass else self.outcome
        return holder.table if isinstance(holder, GridReader | RowFunction) else None

    @property
    def status(self) -> int | None:
        """WAITING, the number of a chunk that is ready, or None if there is nothing more to wait for."""
        if self._ending or self._leash.stopped.is_set():
            return WAITING
        return self.outcome.latest if isinstance(self.outcome, Delivery) else None


def job_of(handle: int) -> Job:
    if (job := _jobs.get(handle - handle % STAGES)) is None:
        raise LmError("This query's model is gone: its connection was dropped or ran another query. Run it again.")
    return job
