"""A *job* is one execution of some work. Its SQL names it by a handle, and drives it pass by pass."""

import contextlib
import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from ..binding.grid import Grid
from ..binding.scan import Column, Scan
from ..calls.call import RowFunction
from ..calls.work import Consumer, Finished, Input, Loop, Passes, Work, advance
from ..cancel import CancelScope, Stopped, Task
from ..errors import LmError
from ..kernels.simd import Array
from ..state.rows import Rows
from .delivery import Delivery
from .interrupts import unwatch, watch
from .lasting import lasting
from .passes import Pass, Seen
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


@dataclass(frozen=True)
class Order:
    """What a job is to do."""

    function: str
    work: Work[Any]
    is_instant: bool = False  # its SQL does not wait in a loop
    may_change: bool = False  # its passes read their source afresh, and must be compared
    is_quiet: bool = False  # a failure leaves the query to finish, so that a transaction survives it


class Job:
    def __init__(self, order: Order, caller: Caller) -> None:
        self.order = order
        self.caller = caller
        self.handle = next(_numbers) * STAGES
        self.failure: BaseException | None = None
        self.outcome: Any = None  # what the work returned
        self.is_interrupted = False
        self._scope = CancelScope(caller.session.idle_seconds)
        self._lock = threading.RLock()
        self._holds = 0
        self._claims: deque[Job] = deque()
        self._is_claimed = False
        self._has_begun = False
        self._is_one_of_several = False  # runs of the same call
        self._passes: Passes[Any] | None = None
        self._pass: Pass | None = None
        self._ending: Task[Pass | Finished] | None = None
        self._first_seen: Seen | None = None
        _jobs[self.handle] = self

    @staticmethod
    def planned(order: Order, caller: Caller) -> "Job":
        """A job that lives as long as the query that it is planned for."""
        job = Job(order, caller)
        _planned.append(job)
        caller.session.adopt(job)
        return job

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
            job = Job(self.order, self.caller)
            self._is_one_of_several = job._is_one_of_several = True
            self._claims.append(job)
            job.hold()
            return job.handle

    def interrupt(self) -> None:
        """From a signal handler, so it takes no lock."""
        self.is_interrupted = True
        self._scope.is_stopped = True
        if current := self._pass:
            current.detach()
        for claimed in list(self._claims):
            claimed.interrupt()
        self.caller.session.interrupt()

    def stop(self) -> None:
        self._scope.is_stopped = True
        if current := self._pass:
            current.detach()
        self._passes = self._pass = self._ending = self.outcome = None
        unwatch(self)

    def run(self, step: Callable[[], T]) -> T:
        """Every call from DuckDB comes through here. A job that fails lets go of its state at once."""
        try:
            with self.caller.session:
                return self._scope.run(step)
        except Stopped:
            self.stop()
            if self.failure:  # in another thread
                raise LmError(str(self.failure)) from None
            raise
        except BaseException as failure:
            if self.order.work.stages:
                self._fail(failure)
                self.stop()
            else:  # it serves many queries, and each has its own failure
                self.failure = _without_frames(failure)
            raise

    def _fail(self, failure: BaseException) -> None:
        self.failure = self.failure or _without_frames(failure)

    def enter(self, stage: int) -> Pass:
        """The pass that SQL is feeding."""
        with self._lock:
            if stage == 0 and not self._has_begun:
                self._has_begun = True
                self.caller.session.begin(self.caller.query)
                self._passes = self.order.work.begin()
                self._pass = self._pass_of(0, next(self._passes))
            if self._pass is None or self._pass.stage != stage:
                self._scope.check()
                raise LmError(_TANGLED)
            return self._pass

    @property
    def is_stopped(self) -> bool:
        return self._scope.is_stopped

    def add(self, current: Pass, columns: Sequence[Column], count: int) -> None:
        try:
            current.add(columns, count)
        except LmError as failure:
            if not self.order.is_quiet:
                raise
            self._fail(failure)
            current.consumer = _Ignorer()

    def next_step(self, stage: int, fed: int | None) -> int:
        """After SQL has `fed` so many rows, or has waited: WAIT, SCAN, the next stage's handle, or a `Delivery`'s."""
        if fed is not None:
            current = self.enter(stage)
            self._pass = None
            assert self._passes
            is_brief = self.order.is_instant or _ends_briefly(current.scan, fed)
            self._ending = Task(partial(self._after, current, fed, self._passes), is_brief)
        if ending := self._ending:
            if not ending.is_done():
                return WAIT
            self._ending = None
            following = ending.result()
            if isinstance(following, Pass):
                self._pass = following
                return SCAN if following.stage == stage else self.handle + following.stage
            self._passes = None
            self.outcome = following.result
            self.caller.report(self.order.function)
        if not isinstance(self.outcome, Delivery):
            self._scope.check()
            return self.handle + stage + 1
        step = self.outcome.next()
        if step == DONE or self.order.is_instant:
            unwatch(self)
        return step

    def _after(self, current: Pass, fed: int, passes: Passes[Any]) -> Pass | Finished:
        stages = self.order.work.stages
        try:
            following = None if self.failure else self._following(current, fed, passes)
        except LmError as failure:
            if self._is_one_of_several and not fed:
                raise LmError(
                    f"{failure} In a correlated subquery, this happens if any outer row matches none. {_REMEDY}"
                ) from None
            if not self.order.is_quiet:
                raise
            self._fail(failure)
            following = None
        if following is None:
            is_last = current.stage + 1 == len(stages)
            return Finished(None) if is_last else self._pass_of(current.stage + 1, _Ignorer())
        if isinstance(following, Finished):
            return following
        is_repeat = isinstance(stages[current.stage], Loop) and not hasattr(following, "lookup")
        return self._pass_of(current.stage + (not is_repeat), following)

    def _following(self, current: Pass, fed: int, passes: Passes[Any]) -> Consumer | Finished | None:
        seen = current.finish()
        if seen.rows != fed:
            raise LmError(_TANGLED)
        if current.is_digested:
            self._first_seen = self._first_seen or seen
            if seen != self._first_seen:
                raise LmError(_CHANGED)
        return None if self.failure else advance(passes)

    def _pass_of(self, stage: int, consumer: Consumer) -> Pass:
        read = self.order.work.stages[stage]
        rows: Input | Grid = read.input if isinstance(read, Loop) else read
        return Pass(stage, consumer, rows.scan, self.order.may_change and isinstance(rows, Input))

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
        holder = self.enter(stage).consumer if stage < len(self.order.work.stages) else self.outcome
        return getattr(holder, "lookup", None)


class _Ignorer:
    """Takes the rows that are left when a quiet job has failed."""

    row_cost = 1

    def add(self, rows: Rows) -> None:
        pass


def _refuse_tangle() -> None:
    raise LmError(_TANGLED)


def _without_frames(failure: BaseException) -> BaseException:
    """A mistake is kept without its frames, which hold the state."""
    return LmError(str(failure)) if isinstance(failure, LmError) else failure


def _ends_briefly(scan: Scan, rows: int) -> bool:
    """Whether little is left to do after a pass over so many rows. A stored model can be of any size."""
    return rows <= _FEW_ROWS and bool(scan.spec.models) and scan.spec.is_slight
