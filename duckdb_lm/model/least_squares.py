"""Weighted least squares in one pass: the step that every other estimator wraps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import LmError
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..state.averages import Averages
from ..state.keys import Groups
from ..state.learnt.learner import Learnt
from ..state.levelcheck import check_keys, check_stratum, check_text
from ..state.passes import Pass, Passes, Size
from ..state.rows import Rows, products, screen
from ..state.shortcut import StateShortcut, plain_columns
from ..state.spec import KeyType, Spec
from ..state.state import Piece, State
from .compaction import bounded
from .design import check_size
from .fit import Estimate, Fit, Part
from .index import GroupIndex


@dataclass(frozen=True)
class Problem:
    """What an estimator is given."""

    spec: Spec
    key_types: Sequence[KeyType]  # of the groups
    is_csv: bool = False
    learnt: Learnt | None = None
    earlier: Fit | None = None  # of the same rows. The groups are then its own, and each row comes with its `group`
    fold_key: int | None = None  # the position of a key that is a fold, and no group of the user's


class Estimator(ABC):
    @abstractmethod
    def count_passes(self, spec: Spec) -> int | None:
        """None if it takes as many as it turns out to need."""

    @abstractmethod
    def fit(self, problem: Problem) -> Passes[Fit]:
        """The fit may have no usable rows, as one part of a larger table may."""

    def from_state(self, part: Part, stored: Estimate | None = None) -> Part:
        """The fit of a state that was merged or stored. `stored` is what any passes of its own found."""
        raise NotImplementedError


class LeastSquares(Estimator):
    def count_passes(self, spec: Spec) -> int:
        return 1

    def fit(self, problem: Problem) -> Passes[Fit]:
        return Accumulating(problem).read()

    def from_state(self, part: Part, stored: Estimate | None = None) -> Part:
        return part


class Accumulated:
    """The state of some rows, with its groups."""

    def __init__(self, spec: Spec, groups: Groups) -> None:
        self.groups = groups
        self.state = State(spec)
        self.averages = Averages.empty(list(spec.covariate_types))
        self.checked_levels = 0
        self.checked_cells = 0

    def include(self, piece: Piece, groups: Groups) -> None:
        self.state.merge(piece, self.groups.include(groups), len(self.groups))


class Accumulating(Pass[Accumulated, Fit]):
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._spec = problem.spec
        self._known = problem.earlier.groups if problem.earlier else None
        width = len(problem.spec.products)
        self.row_cost = width**2
        if problem.spec.factors or (problem.key_types and not problem.earlier):
            has_triangles = problem.key_types or problem.spec.slope_factors
            self.row_bytes = 64 + 16 * width + (8 * packed_size(width) if has_triangles else 0)

    def start(self) -> Accumulated:
        own = Accumulated(self._spec, Groups(self._problem.key_types))
        own.state.groups = self._count(own)
        return own

    def _count(self, own: Accumulated) -> int:
        return len(own.groups if self._known is None else self._known)

    def add(self, own: Accumulated, rows: Rows, among: Array | None = None) -> None:
        """`among` marks the rows to take, if not all."""
        mask = screen(rows, self._spec)
        if among is not None:
            mask = mask.only(among)
        constants = self._problem.learnt.for_rows(rows) if self._problem.learnt else {}
        columns = products(self._spec, rows.numbers, constants, rows.count)
        group = own.groups.add(rows.keys, rows.count) if rows.group is None else rows.group
        own.state.add(rows, columns, group, self._count(own), mask)
        own.averages.add(rows.covariates, group, self._count(own), mask.complete)
        if self._spec.factors:
            self._bound(own)

    def shortcut(self, own: Accumulated, numbers: Mapping[int, int], covariates: Sequence[int]) -> StateShortcut | None:
        if self._problem.key_types or (variables := plain_columns(self._spec)) is None:
            return None
        return StateShortcut(own.state, own.averages, [*(numbers[i] for i in variables), *covariates])

    def merge(self, own: Accumulated, other: Accumulated) -> None:
        if self._known is None:
            group_of = own.groups.include(other.groups)
        else:
            group_of = np.arange(len(self._known), dtype=np.int32)
        own.state.merge(other.state.piece(), group_of, self._count(own))
        own.state.count_levels(other.state)
        own.averages.merge(other.averages, group_of, self._count(own))
        self._bound(own)

    def _bound(self, own: Accumulated) -> None:
        self._check_columns(own)
        own.state = bounded(own.state)

    def size(self, own: Accumulated) -> Size:
        state = own.state
        nbytes = state.nbytes + own.groups.nbytes + own.averages.nbytes
        return Size(nbytes, f"{state.groups:,} groups and {state.cell_count:,} cells")

    def finish(self, own: Accumulated) -> Fit:
        problem = self._problem
        groups = own.groups if self._known is None else self._known
        if self._known is None:
            check_text(own.state, problem.is_csv)
            check_stratum(own.state)
            if problem.is_csv:
                for k, key in enumerate(groups.keys):
                    check_keys("folds" if k == problem.fold_key else "group_by", key)
        constants = problem.learnt.for_groups(groups) if problem.learnt else {}
        own.averages.reserve(len(groups))
        part = Part(GroupIndex(own.state, len(groups)), self._spec, constants, own.averages)
        order = problem.earlier.order if problem.earlier else groups.order()
        fit = Fit(groups, order, [part], is_single=not problem.key_types)
        fit.check_size()
        return fit

    def _check_columns(self, own: Accumulated) -> None:
        """Now and then, of the group with the most cells. The others wait for the end of the pass."""
        state = own.state
        seen = sum(len(levels) for levels in state.levels[: self._spec.coded])
        if seen <= 64 or (seen <= 1.1 * own.checked_levels and state.cell_count <= 2 * own.checked_cells):
            return
        own.checked_levels = seen
        own.checked_cells = state.cell_count
        cells = state.cells()
        if self._problem.key_types and len(cells):
            cells = cells[cells[:, 0] == np.bincount(cells[:, 0]).argmax()]
        try:
            used = cells.T[1 : self._spec.coded + 1]
            check_size(self._spec, [int(np.count_nonzero(np.bincount(ids))) for ids in used])
        except LmError:
            check_text(state, self._problem.is_csv)
            raise
