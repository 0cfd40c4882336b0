"""A *job* is one execution of some work. Its SQL names it by a handle, and drives it pass by pass."""

import contextlib
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ..binding.grid import Grid
from ..binding.scan import Column, Scan
from ..calls.call import Loop, RowFunction, Work, scan_of
from ..calls.results import Chunk, Result, joined
from ..cancel import CancelScope, Stopped, Task
from ..errors import LmError
from ..kernels.simd import Array
from ..memory import Account, Limits
from ..state.passes import Finished, Pass, Passes, advance
from .driver import Driver, Seen
from .interrupts import unwatch, watch
from .lasting import lasting
from .sessions import Caller
from .statements import DONE, SCAN, STAGES, WAIT

T = TypeVar("T")

_FEW_ROWS = 40_000
_MOST_CLAIMS = 64  # that are kept. A recursive CTE makes one in each iteration
_REMEDY = "Put the call, or its view, in a CTE of the outer query, and use group_by for a model for each key."
_TANGLED = (
    "This call is being run for several sets of rows at once, as DuckDB does in a correlated subquery or a lateral "
    f"join. {_REMEDY}"
)
_CHANGED = (
    "This fit reads its data more than once, and got other rows the second time, as when a file is replaced. Run it "
    "again, or store the data in a table and fit that."
)
_numbers = lasting("job_numbers", itertools.count(1))
_jobs: "weakref.WeakValueDictionary[int, Job]" = lasting("jobs", weakref.WeakValueDictionary())
_planned: "deque[Job]" = deque(maxlen=256)  # keeps a job until DuckDB has bound its SQL, which may never happen


def context_of(scope: CancelScope, limits: Limits) -> Context:
    """That in which a call's steps run, and any tasks that they begin."""
    context = copy_context()
    context.run(scope.enter)
    context.run(Account(limits).enter)
    context.run(np.seterr, all="ignore")  # NaN and infinity are values like any other here
    return context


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
        return Delivery(iter([whole] if result.count else []))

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


class Job:
    def __init__(
        self, function: str, work: Work[Any], caller: Caller, is_instant: bool = False, may_change: bool = False,
        is_quiet: bool = False,
    ) -> None:  # fmt: skip
        self.function = function
        self.work = work
        self.is_instant = is_instant  # its SQL does not wait in a loop
        self._may_change = may_change  # its passes read something outside the transaction, so their rows are digested
        self._is_quiet = is_quiet  # a failure leaves the query to finish, so that a transaction survives it
        self.caller = caller
        self.handle = next(_numbers) * STAGES
        self.failure: BaseException | None = None
        self.outcome: Any = None  # what the work returned
        self.is_interrupted = False
        self._scope = CancelScope(caller.session.idle_seconds)
        self._context = context_of(self._scope, caller.limits)
        self._lock = threading.RLock()
        self._holds = 0
        self._claims: deque[Job] = deque()
        self._is_claimed = False
        self._has_begun = False
        self._is_one_of_several = False  # runs of the same call
        self._passes: Passes[Any] | None = None
        self._driver: Driver | None = None
        self._ending: Task[Driver | Finished] | None = None
        self._first_seen: Seen | None = None
        _jobs[self.handle] = self

    def plan(self) -> "Job":
        """It is to live as long as the query that it is planned for."""
        _planned.append(self)
        self.caller.session.adopt(self)
        return self

    @staticmethod
    def of(handle: int) -> "Job":
        if handle < 0:  # a feed found several in one vector
            raise LmError(_TANGLED)
        if (job := _jobs.get(handle - handle % STAGES)) is None:
            raise LmError("This query's model is gone: its connection was dropped or ran another query. Run it again.")
        return job

    @staticmethod
    def every() -> "list[Job]":
        return [job for reference in _jobs.valuerefs() if (job := reference())]

    def check_alone(self, are_handles_alike: bool) -> None:
        """A vector's rows must all be for one job."""
        if not are_handles_alike:
            self.run(_refuse_tangle)

    def hold(self) -> None:
        """Some plan may run it."""
        with self._lock:
            self._holds += 1
            with contextlib.suppress(ValueError):
                _planned.remove(self)
        if self.caller.text:
            watch(self)

    def release(self) -> None:
        """With the last plan goes all that the job keeps."""
        with self._lock:
            self._holds -= 1
            if self._holds:
                return
        self.stop()
        while self._claims:
            self._claims.pop().release()

    def claim(self) -> int:
        """The handle of a job that no other run of the call's plan is using."""
        with self._lock:
            if not self._is_claimed:
                self._is_claimed = True
                return self.handle
            if len(self._claims) == _MOST_CLAIMS:
                if not any(claimed._has_begun for claimed in self._claims):  # there is one for each outer row
                    raise LmError(_TANGLED)
                self._claims.popleft().release()
            job = Job(self.function, self.work, self.caller, self.is_instant, self._may_change, self._is_quiet)
            self._is_one_of_several = job._is_one_of_several = True
            self._claims.append(job)
            job.hold()
            return job.handle

    def interrupt(self) -> None:
        """From a signal handler, so it takes no lock."""
        self.is_interrupted = True
        self._scope.is_stopped = True
        if current := self._driver:
            current.detach()
        for claimed in list(self._claims):
            claimed.interrupt()
        self.caller.session.interrupt()

    def stop(self) -> None:
        self._scope.is_stopped = True
        if current := self._driver:
            current.detach()
        self._passes = self._driver = self._ending = self.outcome = None
        unwatch(self)

    def run(self, step: Callable[[], T]) -> T:
        """Every call from DuckDB comes through here. A job that fails lets go of its state at once."""
        try:
            with self.caller.session:
                self._scope.check()
                return self._context.copy().run(step)
        except Stopped:
            self.stop()
            if self.failure:  # in another thread
                raise LmError(str(self.failure)) from None
            raise
        except BaseException as failure:
            if self.work.stages:
                self._fail(failure)
                self.stop()
            else:  # it serves many queries, and each has its own failure
                self.failure = _without_frames(failure)
            raise

    def _fail(self, failure: BaseException) -> None:
        self.failure = self.failure or _without_frames(failure)

    def enter(self, stage: int) -> Driver:
        """Of the pass that SQL is feeding."""
        with self._lock:
            if stage == 0 and not self._has_begun:
                self._has_begun = True
                self.caller.session.begin(self.caller.query)
                self._passes = self.work.begin()
                self._driver = self._driver_of(0, next(self._passes))
            if self._driver is None or self._driver.stage != stage:
                self._scope.check()
                raise LmError(_TANGLED)
            return self._driver

    @property
    def is_stopped(self) -> bool:
        return self._scope.is_stopped

    def add(self, current: Driver, columns: Sequence[Column], count: int) -> None:
        try:
            current.add(columns, count)
        except LmError as failure:
            if not self._is_quiet:
                raise
            self._fail(failure)
            current.ignore_rows()

    def next_step(self, stage: int, fed: int | None) -> int:
        """After SQL has `fed` so many rows, or has waited: WAIT, SCAN, the next stage's handle, or a `Delivery`'s."""
        if fed is not None:
            current = self.enter(stage)
            self._driver = None
            assert self._passes
            is_brief = self.is_instant or _ends_briefly(current.scan, fed)
            self._ending = Task(partial(self._after, current, fed, self._passes), is_brief)
        if ending := self._ending:
            if not ending.is_done():
                return WAIT
            self._ending = None
            following = ending.result()
            if isinstance(following, Driver):
                self._driver = following
                return SCAN if following.stage == stage else self.handle + following.stage
            self._passes = None
            self.outcome = following.result
            self.caller.report(self.function)
        if not isinstance(self.outcome, Delivery):
            self._scope.check()
            return self.handle + stage + 1
        step = self.outcome.next()
        if step == DONE or self.is_instant:
            unwatch(self)
        return step

    def _after(self, current: Driver, fed: int, passes: Passes[Any]) -> Driver | Finished:
        stages = self.work.stages
        try:
            following = None if self.failure else self._following(current, fed, passes)
        except LmError as failure:
            if self._is_one_of_several and not fed:
                raise LmError(
                    f"{failure} In a correlated subquery, this happens if any outer row matches none. {_REMEDY}"
                ) from None
            if not self._is_quiet:
                raise
            self._fail(failure)
            following = None
        if following is None:
            is_last = current.stage + 1 == len(stages)
            return Finished(None) if is_last else self._driver_of(current.stage + 1, None)
        if isinstance(following, Finished):
            return following
        is_repeat = isinstance(stages[current.stage], Loop) and following.own_rows is None
        return self._driver_of(current.stage + (not is_repeat), following)

    def _following(self, current: Driver, fed: int, passes: Passes[Any]) -> Pass[Any, Any] | Finished | None:
        seen = current.flush()
        if seen.rows != fed:
            raise LmError(_TANGLED)
        if current.own_rows is None:
            self._first_seen = self._first_seen or seen
            if seen != self._first_seen:
                raise LmError(_CHANGED)
        return None if self.failure else advance(passes, current.finish())

    def _driver_of(self, stage: int, current: Pass[Any, Any] | None) -> Driver:
        read = self.work.stages[stage]
        return Driver(stage, current, scan_of(read), self._may_change and not isinstance(read, Grid))

    @property
    def row_function(self) -> RowFunction:
        if not isinstance(self.outcome, RowFunction):
            self._scope.check()
            raise LmError(_TANGLED)
        return self.outcome

    def apply(self, columns: Sequence[Column], count: int) -> Array | pa.Array:
        function = self.row_function
        return function.apply(function.scan.rows(columns, count))

    def lookup(self, stage: int) -> pa.StructArray | None:
        """What SQL reads next: the grid of this pass, or after the last pass the constants for its rows."""
        if stage < len(self.work.stages):
            return self.enter(stage).own_rows
        return self.outcome.lookup if isinstance(self.outcome, RowFunction) else None


def _refuse_tangle() -> None:
    raise LmError(_TANGLED)


def _without_frames(failure: BaseException) -> BaseException:
    """A mistake is kept without its frames, which hold the state."""
    return LmError(str(failure)) if isinstance(failure, LmError) else failure


def _ends_briefly(scan: Scan, rows: int) -> bool:
    """Whether little is left to do after a pass over so many rows. A stored model can be of any size."""
    return rows <= _FEW_ROWS and bool(scan.spec.models) and scan.spec.is_slight
