"""Gathers batches of rows, from any number of threads, into one state for each group."""

import threading
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from ..errors import LmError
from ..kernels.simd import Array
from ..state.averages import Averages
from ..state.fractions import check_absorbed
from ..state.keys import Groups
from ..state.learnt.learner import Learner
from ..state.memory import COPIES, check_state
from ..state.rows import Rows, products, screen
from ..state.shortcut import StateShortcut, plain_columns
from ..state.spec import KeyType, Spec
from ..state.state import Piece, State
from ..state.textcheck import check_keys, check_text
from .compaction import bounded
from .design import check_size
from .fit import Fit, Part
from .index import GroupIndex

_BUDGET = 3 << 28  # bytes of state, over all threads, past which fewer threads keep one


class _Partial:
    """One thread's part of the state."""

    def __init__(self, spec: Spec, kinds: Sequence[KeyType]) -> None:
        self.groups = Groups(kinds)
        self.state = State(spec)
        self.averages = Averages.empty(list(spec.covariate_types))
        self.nbytes = 0
        self.checked_levels = 0
        self.checked_cells = 0

    def include(self, other: "_Partial") -> None:
        group_of = self.groups.include(other.groups)
        other.state.groups = len(other.groups)
        self.state.merge(other.state.piece(), group_of, len(self.groups))
        self.state.count_levels(other.state)
        self.averages.merge(other.averages, group_of, len(self.groups))


class Accumulator:
    def __init__(
        self, spec: Spec, kinds: Sequence[KeyType], memory_limit: float, learner: Learner | None, from_csv: bool
    ) -> None:
        self._spec = spec
        self._kinds = kinds
        self._memory_limit = memory_limit
        self._learner = learner
        self._from_csv = from_csv
        self.row_cost = len(spec.products) ** 2
        self._partials: list[_Partial] = []
        self._idle: list[_Partial] = []
        self._changed = threading.Condition()

    def add(self, rows: Rows, among: Array | None = None) -> None:
        """`among` marks the rows to take, if not all."""
        mask = screen(rows, self._spec)
        if among is not None:
            mask = mask.only(among)
        constants = self._learner.for_rows(rows) if self._learner else {}
        columns = products(self._spec, rows.numbers, constants, rows.count)
        own = self._take()
        try:
            group = own.groups.add(rows.keys, rows.count)
            cell = own.state.admit(rows, group, len(own.groups), mask)
            if self._kinds or self._spec.factors or not own.nbytes:  # otherwise the state never grows
                self._check_limits(own)
            own.state.add(columns, rows.weights, group, cell, mask)
            own.averages.add(rows.covariates, group, len(own.groups), mask.complete)
            own.state = bounded(own.state)
        finally:
            self._give_back(own)

    def shortcut(self, numbers: Mapping[int, int], covariates: Sequence[int]) -> StateShortcut | None:
        """From the places in the scan of the numeric variables and the covariates."""
        if self._kinds or (variables := plain_columns(self._spec)) is None:
            return None
        own = _Partial(self._spec, self._kinds)
        columns = [*(numbers[i] for i in variables), *covariates]
        return StateShortcut(own.state, own.averages, columns, partial(self._take_in, own))

    def merge(self, piece: Piece, groups: Groups) -> None:
        """Takes in the state of rows that were gathered elsewhere."""
        own = self._take()
        try:
            group_of = own.groups.include(groups)
            own.state.merge(piece, group_of, len(own.groups))
            self._check_limits(own)
        finally:
            self._give_back(own)

    def _take_in(self, other: _Partial) -> None:
        own = self._take()
        try:
            own.include(other)
        finally:
            self._give_back(own)

    def _give_back(self, own: _Partial) -> None:
        with self._changed:
            self._idle.append(own)
            self._changed.notify_all()

    def finish(self) -> Fit:
        partials = sorted(self._partials, key=lambda own: own.nbytes) or [_Partial(self._spec, self._kinds)]
        self._partials = []
        self._idle = []
        whole = partials.pop()
        while partials:
            whole.include(partials.pop())
            self._partials = [whole]
            self._check_limits(whole)
        self._partials = []
        check_text(whole.state, self._from_csv)
        check_absorbed(whole.state)
        for key in whole.groups.keys if self._from_csv else ():
            check_keys("group_by", key)
        constants = self._learner.for_groups(whole.groups) if self._learner else {}
        whole.averages.reserve(len(whole.groups))
        part = Part(GroupIndex(whole.state, len(whole.groups)), self._spec, constants, whole.averages)
        fit = Fit(whole.groups, whole.groups.order(), [part], is_single=not self._kinds)
        fit.check_size(self._memory_limit)
        return fit

    def _take(self) -> _Partial:
        """A partial state that no other thread has. When they grow large, two merge and a thread waits its turn."""
        with self._changed:
            while not self._idle:
                if not self._partials or not self._is_crowded(1):
                    self._partials.append(_Partial(self._spec, self._kinds))
                    return self._partials[-1]
                self._changed.wait()
            if len(self._partials) > 1 and self._is_crowded(0):
                while len(self._idle) < 2 <= len(self._partials) or not self._idle:
                    self._changed.wait()
                if len(self._idle) > 1:
                    self._partials.remove(retired := self._idle.pop())
                    self._idle[-1].include(retired)
                    self._changed.notify_all()
            return self._idle.pop()

    def _is_crowded(self, more: int) -> bool:
        """Two partials may always run, if they fit in the memory limit."""
        count = len(self._partials) + more
        size = count * max(own.nbytes for own in self._partials)
        return COPIES * size > self._memory_limit or (count > 2 and size > _BUDGET)

    def _check_limits(self, own: _Partial) -> None:
        state = own.state
        own.nbytes = state.nbytes + own.groups.nbytes + own.averages.nbytes
        seen = sum(len(levels) for levels in state.levels[: self._spec.coded])
        if seen > 64 and (seen > 1.1 * own.checked_levels or state.cell_count > 2 * own.checked_cells):
            own.checked_levels = seen
            own.checked_cells = state.cell_count
            self._check_columns(state)
        check_state(own.nbytes, self._memory_limit, f"{state.groups:,} groups and {state.cell_count:,} cells")

    def _check_columns(self, state: State) -> None:
        """Of the group with the most cells. The others wait for the end of the scan."""
        cells = state.cells()
        if self._kinds and len(cells):
            cells = cells[cells[:, 0] == np.bincount(cells[:, 0]).argmax()]
        try:
            used = cells.T[1 : self._spec.coded + 1]
            check_size(self._spec, [int(np.count_nonzero(np.bincount(ids))) for ids in used])
        except LmError:
            check_text(state, self._from_csv)
            raise
