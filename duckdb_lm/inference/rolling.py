"""Rolling fits: a model for each row's window. The rows are held in memory, sorted by group and order."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from .. import memory
from ..cancel import checkpoint
from ..kernels import windows
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..kernels.update import Workspace
from ..model.baselines import from_absent_baseline, with_absent_reference
from ..model.block import Bucket, explained_fraction
from ..model.design import NO_SPANS, Design, Spans
from ..model.fit import Fit, chunk_size
from ..model.names import Text, all_names
from ..model.projector import Projector
from ..model.rounding import FloatProducts
from ..model.system import Solution, System
from ..state.passes import Pass, Size
from ..state.rows import Rows, screen
from .table import Table, t_test
from .timeline import Ordering, Timeline


class Recording(Pass[list[Rows], list[Rows]]):
    """Keeps the rows."""

    def start(self) -> list[Rows]:
        return []

    def add(self, state: list[Rows], rows: Rows) -> None:
        state.append(deepcopy(rows))

    def merge(self, state: list[Rows], other: list[Rows]) -> None:
        state += other

    def finish(self, state: list[Rows]) -> list[Rows]:
        return state

    def size(self, state: list[Rows]) -> Size:
        count = sum(rows.count for rows in state)
        width = len(state[0].numbers) + len(state[0].levels) + len(state[0].keys) if state else 0
        return Size(8 * count * (width + 2), f"{count:,} rows of rolling windows")


def without_values(rows: Rows) -> Rows:
    """Terms depend only on which rows count. With zeros for numbers, an infinite one does not fail its group."""
    numbers = {i: np.where(np.isnan(x), np.nan, 0.0) for i, x in rows.numbers.items()}
    weights = None if rows.weights is None else np.minimum(rows.weights, 1.0)
    return replace(rows, numbers=numbers, weights=weights)


@dataclass(frozen=True)
class _Columns:
    """What solving needs to know of a design's columns, padded to the width of the widest design."""

    rounding: tuple[float, ...]
    floats: FloatProducts
    # A window centres t:fb about its own mean, which leaves the step between zero and the timestamps.
    has_factor: tuple[bool, ...]

    @staticmethod
    def of(design: Design, width: int) -> "_Columns":
        padding = (0, width + 2 - design.width)
        has_factor = np.zeros(width + 1, bool)
        for columns in design.terms:
            has_factor[columns.range] = bool(columns.codings)
        rounding = np.pad(design.rounding()[:-1], padding)
        floats = (*design.floats()[:-1], *[None] * (width + 1))[: width + 1]
        return _Columns(tuple(rounding), floats, tuple(has_factor))


class Rolling:
    def __init__(self, projector: Projector, batches: list[Rows], window: Ordering) -> None:
        fit = projector.fit
        self._intercept = int(projector.spec.model.intercept)
        self._columns = projector.columns
        self._names, self._firsts = all_names(fit)
        self._width = max(self._intercept, int(projector.columns.max()))
        count = sum(rows.count for rows in batches)
        m = self._width + 1 - self._intercept
        cause = f"{count:,} rows of rolling windows"
        memory.hold(self, 8 * count * (m + 6), cause)
        memory.require(8 * count * (m + 6), cause)  # while they are sorted
        orders = [rows.order for rows in batches if rows.order]
        no_times = np.empty((0, 2), np.int64)
        empty = np.empty(0, np.int32), np.empty((0, m)), np.empty(0), np.empty(0, bool), no_times
        parts = [self._numbers(projector, batches.pop(0)) for _ in range(len(batches))]
        group, rows, roots, is_infinite, times = (np.concatenate(each) for each in zip(empty, *parts, strict=True))
        del parts
        timeline = Timeline(window, np.argsort(fit.order).astype(np.int32)[group], orders, times)
        group, rows, roots = (each.take(timeline.sort, axis=0) for each in (group, rows, roots))
        self.groups = group
        self.orders = timeline.values
        self._rows = rows
        self._roots = roots
        self._lows = timeline.lows
        self._highs = timeline.highs
        is_infinite = is_infinite[timeline.sort]
        self._n = self._in_windows((roots > 0) | is_infinite).astype(float)
        self._is_spoilt = self._in_windows(is_infinite) > 0
        self._least = window.min_obs or window.rows
        is_long = (self._highs - self._lows).max(initial=0) > 2 * windows.BLOCK
        self._blocks = np.zeros((count // windows.BLOCK * is_long, 1 + 2 * m + packed_size(m)))
        spare = Workspace(m)
        windows.summarise(rows, roots, self._blocks, spare.panel, spare.scratch)
        self._layouts, self._layout_of = _column_layouts(fit, self._width)
        self.numbers = (m + 1) * (m + 5)  # that a row takes
        self.chunk_rows = chunk_size(count, self.numbers)
        self._lacks_baseline, lacks_reference = _without_named_levels(fit, self._width)
        self._aliased_in_group = self._alias_groups(len(fit.groups)) & ~lacks_reference

    def _in_windows(self, is_counted: Array) -> Array:
        before = np.concatenate([[0], np.cumsum(is_counted)])
        return np.asarray(before[self._highs] - before[self._lows])

    def _numbers(self, projector: Projector, rows: Rows) -> tuple[Array, ...]:
        """Group, [X y] less the intercept and padded with zeros, the weight's root or 0, if it is infinite, times."""
        found = projector.project(rows, with_z=True)
        x = found.z.transpose(1, 0, 2).reshape(rows.count, -1)[:, self._intercept : self._width]
        is_finite = ~np.isnan(found.results[1])
        roots = np.where(is_finite, 1.0 if rows.weights is None else np.sqrt(np.abs(rows.weights)), 0.0)
        is_infinite = ~is_finite
        if is_infinite.any() and (counts := screen(without_values(rows), projector.spec).usable) is not None:
            is_infinite &= counts
        times = np.empty((0, 2), np.int64)
        if rows.extra:  # an infinite date has neither, and is in no window
            times = np.column_stack([rows.extra[0].words(-(2**63)), rows.extra[1].words(2**63 - 1)])
        return found.group, np.column_stack([x, found.results[1]]), roots, is_infinite, times

    def _solve(self, groups: Array, lows: Array, highs: Array, n: Array) -> Iterator[tuple[Array | slice, Solution]]:
        """Fits ranges of rows, each within a group. Gives some of their positions at a time, with the solution."""
        p = self._width
        summaries = np.zeros((len(n) + 1, self._blocks.shape[1]))
        spare = Workspace(self._rows.shape[1])
        windows.slide(self._rows, self._roots, self._blocks, lows, highs, summaries, spare.panel, spare.scratch)
        triangle = np.zeros((len(n), p + 1, p + 1))
        shift = np.zeros((len(n), p + 1))
        windows.square_up(summaries, self._intercept, triangle, shift, spare.panel)
        spans = Spans(np.zeros(p, np.int64), np.arange(1, p + 1), np.ones(p)) if self._intercept else NO_SPANS
        layout_of = self._layout_of[groups]
        present = np.flatnonzero(np.bincount(layout_of))
        for number in present:
            layout = self._layouts[number]
            chosen = slice(None) if len(present) == 1 else np.flatnonzero(layout_of == number)
            system = System(triangle, shift, spans, np.array(layout.rounding), n, floats=layout.floats)
            yield chosen, system.among(chosen).solve(np.array(layout.has_factor))

    def _alias_groups(self, count: int) -> Array:
        """The columns that each whole group's fit leaves out, and which are thus no part of its terms' meaning."""
        bounds = np.flatnonzero(np.diff(self.groups, prepend=-1, append=-1))
        aliased = np.zeros((count, self._width), bool)
        for first in range(0, len(bounds) - 1, self.chunk_rows):
            checkpoint()
            own = bounds[first : first + self.chunk_rows + 1]
            groups = self.groups[own[:-1]]
            for chosen, solution in self._solve(groups, own[:-1], own[1:], np.diff(own).astype(float)):
                aliased[groups[chosen]] = solution.aliased
        return aliased

    def _statistics(self, solution: Solution, groups: Array, is_enough: Array) -> tuple[Array, Array, Array, Array]:
        """The coefficients, their errors, the residual degrees of freedom and R squared."""
        n = solution.system.n
        beta, root = solution.plain()
        unit_errors = column_norms(root)
        is_unknown = solution.aliased | self._lacks_baseline[groups] | ~is_enough[:, None]
        if solution.is_deficient.any():
            missing = solution.aliased & ~self._aliased_in_group[groups] & is_enough[:, None]
            is_unknown |= solution.is_confounded(missing)
        df = np.where(is_enough & (n > solution.rank), n - solution.rank, np.nan)
        length = np.where(n > solution.rank, solution.triangle[:, -1, -1], 0.0)
        value = np.where(is_unknown, np.nan, beta)
        error = np.where(is_unknown, np.nan, unit_errors) * (length / np.sqrt(df))[:, None]
        explained = column_norms(solution.triangle[:, self._intercept : -1, -1:])[:, 0]
        r_squared = np.where(solution.rank > self._intercept, explained_fraction(explained, length), 0.0)
        return value, error, df, np.where(is_enough, r_squared, np.nan)

    def table(self, rows: slice) -> Table:
        """The rows take the place of groups."""
        n = self._n[rows]
        groups = self.groups[rows]
        columns = self._columns[groups]
        p = self._width
        is_enough = (n >= (self._least or columns + 1)) & (n > 0) & ~self._is_spoilt[rows]
        value, error = np.empty((2, len(n), p))
        df, r_squared = np.empty((2, len(n)))
        for chosen, solution in self._solve(groups, self._lows[rows], self._highs[rows], n):
            found = self._statistics(solution, groups[chosen], is_enough[chosen])
            value[chosen], error[chosen], df[chosen], r_squared[chosen] = found
        if p == 0:
            value = error = np.full((len(n), 1), np.nan)
        is_fitted = columns[:, None] >= 0
        index = np.arange(max(p, 1))
        names = Text(self._firsts[groups, None] + index * is_fitted, self._names)
        keep = index < np.where(is_fitted, columns[:, None], 1)
        numbers = [value, error, *t_test(value, error, df), r_squared[:, None]]
        return Table(len(index), [n[:, None], names, *numbers], None if keep.all() else keep)


def _without_named_levels(fit: Fit, width: int) -> Array:
    """[group, column] twice: the columns that have lost the level which relevel() names, and those of i()."""
    found = np.zeros((2, len(fit.groups), width), bool)
    for bucket in Bucket.each(fit):
        for own, find in zip(found, (from_absent_baseline, with_absent_reference), strict=True):
            own[bucket.groups, : bucket.design.width - 1] = find(bucket.part.index, bucket.design, bucket.groups)
    return found


def _column_layouts(fit: Fit, width: int) -> tuple[list[_Columns], Array]:
    """The distinct layouts of columns, and each group's. The first is for groups with no usable rows."""
    numbers = {_Columns((0.0,) * (width + 1), (), (False,) * (width + 1)): 0}
    layout_of = np.zeros(len(fit.groups), np.int32)
    for bucket in Bucket.each(fit):
        layout_of[bucket.groups] = numbers.setdefault(_Columns.of(bucket.design, width), len(numbers))
    return list(numbers), layout_of
