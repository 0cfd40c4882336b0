"""Rolling fits: a model for each row's window. The rows are held in memory, sorted by group and order."""

import threading
from dataclasses import dataclass

import numpy as np

from ..errors import LmError, brief
from ..linalg import windows
from ..linalg.lanes import Array
from ..linalg.solve import column_norms
from ..linalg.triangle import packed_size
from ..linalg.update import Workspace
from ..model.accumulator import Accumulator
from ..model.design import NO_SPANS, Spans
from ..model.fit import Bucket, Fit
from ..model.keys import Levels
from ..model.memory import check_memory
from ..model.names import Text, all_names
from ..model.projector import Projector
from ..model.rows import Rows
from ..model.spec import KeyType
from ..model.system import System
from .estimates import t_test
from .summary import share
from .table import Table


class Recorder:
    """Fits each whole group, for its terms, and keeps the rows."""

    def __init__(self, accumulator: Accumulator, memory_limit: float) -> None:
        self._accumulator, self._memory_limit, self._lock = accumulator, memory_limit, threading.Lock()
        self.batches: list[Rows] = []
        self._count, self.row_cost = 0, accumulator.row_cost

    def add(self, rows: Rows) -> None:
        self._accumulator.add(rows)
        with self._lock:
            self.batches.append(rows)
            self._count += rows.count
        width = len(rows.numbers) + len(rows.levels) + len(rows.keys)
        check_memory(8 * self._count * (3 * width + 10), self._memory_limit, f"{self._count:,} rows of rolling windows")

    def finish(self) -> Fit:
        return self._accumulator.finish()


@dataclass(frozen=True)
class Window:
    order_by: str
    order_type: KeyType
    rows: int | None  # otherwise the batches carry each row's time and its window's start, or the window expands
    min_obs: int | None


class Rolling:
    def __init__(self, projector: Projector, batches: list[Rows], window: Window, memory_limit: float) -> None:
        fit, self.order = projector.fit, Levels(window.order_type)
        self._intercept, self._columns = int(projector.part.spec.models[0].intercept), projector.columns
        self._names, self._firsts = all_names(fit)
        self._width = max(self._intercept, int(projector.columns.max()))
        count, m = sum(rows.count for rows in batches), self._width + 1 - self._intercept
        check_memory(16 * count * m, memory_limit, f"{count:,} rows of rolling windows")
        self.order.numbering.expect(count // max(1, len(fit.groups)))
        empty = (
            np.empty(0, np.int32),
            np.empty(0, np.int32),
            np.empty((0, m)),
            np.empty(0),
            np.empty((0, 2), np.int64),
        )
        parts = [self._numbers(projector, batches.pop()) for _ in range(len(batches))]
        group, order, rows, roots, times = (np.concatenate(each) for each in zip(empty, *parts[::-1], strict=True))
        del parts
        place = np.argsort(fit.order)[group] * len(self.order) + self.order.ranks()[order]
        if (place[1:] < place[:-1]).any():
            sort = np.argsort(place)
            place, group, order, rows, roots = (each.take(sort, axis=0) for each in (place, group, order, rows, roots))
            times = times.take(sort, axis=0) if len(times) else times
        self.groups, self.orders, self._rows, self._roots = group, order, rows, roots
        self._lows, self._highs = self._bounds(place, times, window)
        used = np.concatenate([[0], np.cumsum(roots > 0)])
        self._n = (used[self._highs] - used[self._lows]).astype(float)
        self._least = window.min_obs or window.rows
        is_long = (self._highs - self._lows).max(initial=0) > 2 * windows.BLOCK
        self._blocks, spare = np.zeros((count // windows.BLOCK * is_long, 1 + 2 * m + packed_size(m))), Workspace(m)
        windows.summarise(rows, roots, self._blocks, spare.panel, spare.scratch)
        self._rounding, self._is_off_centre = _column_kinds(fit, self._width)
        self.chunk_rows = max(1, min(windows.BLOCK, (1 << 20) // (m + 1) ** 2))

    def _numbers(self, projector: Projector, rows: Rows) -> tuple[Array, ...]:
        """Group, order, [X y] less the intercept and padded with zeros, root of the weight (0 if unusable), times."""
        assert rows.order
        found = projector.project(rows, with_z=True)
        x = found.z.transpose(1, 0, 2).reshape(rows.count, -1)[:, self._intercept : self._width]
        roots = np.where(
            found.results[1] == found.results[1], 1.0 if rows.weights is None else np.sqrt(np.abs(rows.weights)), 0.0
        )
        times = (
            np.column_stack([each.fill_null(0) for each in rows.extra]) if rows.extra else np.empty((0, 2), np.int64)
        )
        return found.group, self.order.add(rows.order), np.column_stack([x, found.results[1]]), roots, times

    def _bounds(self, place: Array, times: Array, window: Window) -> tuple[Array, Array]:
        """Each row's window, among the sorted rows. A row with no order value has an empty one."""
        index, is_dated = np.arange(len(place)), self.orders != self.order.numbering.null
        lows = np.maximum.accumulate(np.where(np.diff(self.groups, prepend=-1) != 0, index, 0))
        highs = index + 1
        if len(ties := np.flatnonzero((place[1:] == place[:-1]) & is_dated[1:])):
            if window.rows:
                value = self.order.labels()[self.orders[ties[0]]]
                raise LmError(
                    f"Several rows have {brief(window.order_by)} = {brief(value)}, so the last {window.rows:,} rows "
                    "are ambiguous. Order by a unique column, give span as an interval, or add group_by."
                )
            highs = np.searchsorted(place, place, side="right")
        if window.rows:
            lows = np.maximum(lows, highs - window.rows)
        elif len(times):
            distinct = np.zeros(len(self.order), np.int64)
            distinct[self.order.ranks()[self.orders]] = np.where(is_dated, times[:, 0], np.iinfo(np.int64).max)
            first = np.searchsorted(distinct, times[:, 1], side="right")
            lows = np.minimum(np.searchsorted(place, place - place % len(self.order) + first), highs)
        return np.where(is_dated, lows, highs), highs

    def table(self, rows: slice) -> Table:
        """The rows take the place of groups."""
        n, columns, p, m = self._n[rows], self._columns[self.groups[rows]], self._width, self._rows.shape[1]
        summaries, spare = np.zeros((len(n) + 1, self._blocks.shape[1])), Workspace(m)
        lows, highs = self._lows[rows], self._highs[rows]
        windows.slide(self._rows, self._roots, self._blocks, lows, highs, summaries, spare.panel, spare.scratch)
        triangle, shift = np.zeros((len(n), p + 1, p + 1)), np.zeros((len(n), p + 1))
        windows.square_up(summaries, self._intercept, triangle, shift, spare.panel)
        spans = Spans(np.zeros(p, np.int64), np.arange(1, p + 1), np.ones(p)) if self._intercept else NO_SPANS
        solution = System(triangle, shift, spans, self._rounding, n).solve(self._is_off_centre)
        beta, root = solution.plain()
        is_enough = (n >= (self._least or columns + 1)) & (n > 0)
        df = np.where(is_enough & (n > solution.rank), n - solution.rank, np.nan)
        length = np.where(n > solution.rank, solution.triangle[:, -1, -1], 0.0)
        value = np.where(solution.aliased | ~is_enough[:, None], np.nan, beta)
        error = np.where(value == value, column_norms(root), np.nan) * (length / np.sqrt(df))[:, None]
        explained = column_norms(solution.triangle[:, self._intercept : p, p:])[:, 0]
        r_squared = np.where(
            is_enough, np.where(solution.rank > self._intercept, share(explained, length), 0.0), np.nan
        )
        if p == 0:
            value = error = np.full((len(n), 1), np.nan)
        is_fitted, index = columns[:, None] >= 0, np.arange(max(p, 1))
        names = Text(self._firsts[self.groups[rows], None] + index * is_fitted, self._names)
        keep = index < np.where(is_fitted, columns[:, None], 1)
        numbers = [value, error, *t_test(value, error, df), r_squared[:, None]]
        return Table(len(index), [n[:, None], names, *numbers], None if keep.all() else keep)


def _column_kinds(fit: Fit, width: int) -> tuple[Array, Array]:
    """For each column, its coarsest rounding in any group, and whether it has a factor in any.

    A window centres t:fb about its own mean, which leaves the step between zero and the timestamps.
    """
    rounding, has_factor = np.zeros(width + 1), np.zeros(width + 1, bool)
    for bucket in fit.each(Bucket):
        own = bucket.design.rounding()[:-1]
        rounding[: len(own)] = np.maximum(rounding[: len(own)], own)
        for columns in bucket.design.terms:
            has_factor[columns.range] |= bool(columns.codings)
    return rounding, has_factor
