"""Rolling fits: a model for each row's window. The rows are held in memory, sorted by group and order."""

import threading

import numpy as np

from ..linalg import windows
from ..linalg.lanes import Array
from ..linalg.solve import column_norms
from ..linalg.triangle import packed_size
from ..linalg.update import Workspace
from ..model.accumulator import Accumulator
from ..model.block import Bucket
from ..model.design import NO_SPANS, Spans
from ..model.fit import Fit, chunk_size
from ..model.memory import check_memory
from ..model.names import Text, all_names
from ..model.projector import Projector
from ..model.rows import Rows
from ..model.system import System
from .estimates import t_test
from .summary import share
from .table import Table
from .timeline import Timeline, Window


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


class Rolling:
    def __init__(self, projector: Projector, batches: list[Rows], window: Window, memory_limit: float) -> None:
        fit = projector.fit
        self._intercept, self._columns = int(projector.part.spec.models[0].intercept), projector.columns
        self._names, self._firsts = all_names(fit)
        self._width = max(self._intercept, int(projector.columns.max()))
        count, m = sum(rows.count for rows in batches), self._width + 1 - self._intercept
        check_memory(16 * count * m, memory_limit, f"{count:,} rows of rolling windows")
        orders, no_times = [rows.order for rows in batches if rows.order], np.empty((0, 2), np.int64)
        empty = np.empty(0, np.int32), np.empty((0, m)), np.empty(0), no_times
        parts = [self._numbers(projector, batches.pop(0)) for _ in range(len(batches))]
        group, rows, roots, times = (np.concatenate(each) for each in zip(empty, *parts, strict=True))
        del parts
        timeline = Timeline(window, np.argsort(fit.order).astype(np.int32)[group], orders, times)
        group, rows, roots = (each.take(timeline.sort, axis=0) for each in (group, rows, roots))
        self.groups, self.orders, self._rows, self._roots = group, timeline.values, rows, roots
        self._lows, self._highs = timeline.lows, timeline.highs
        used = np.concatenate([[0], np.cumsum(roots > 0)])
        self._n = (used[self._highs] - used[self._lows]).astype(float)
        self._least = window.min_obs or window.rows
        is_long = (self._highs - self._lows).max(initial=0) > 2 * windows.BLOCK
        self._blocks, spare = np.zeros((count // windows.BLOCK * is_long, 1 + 2 * m + packed_size(m))), Workspace(m)
        windows.summarise(rows, roots, self._blocks, spare.panel, spare.scratch)
        self._rounding, self._is_off_centre = _column_kinds(fit, self._width)
        self.chunk_rows = chunk_size(count, m + 1)

    def _numbers(self, projector: Projector, rows: Rows) -> tuple[Array, ...]:
        """Group, [X y] less the intercept and padded with zeros, root of the weight (0 if unusable), times."""
        found = projector.project(rows, with_z=True)
        x = found.z.transpose(1, 0, 2).reshape(rows.count, -1)[:, self._intercept : self._width]
        roots = np.where(
            found.results[1] == found.results[1], 1.0 if rows.weights is None else np.sqrt(np.abs(rows.weights)), 0.0
        )
        times = np.empty((0, 2), np.int64)
        if rows.extra:  # an infinite date has neither, and is in no window
            times = np.column_stack([rows.extra[0].fill_null(-(2**63)), rows.extra[1].fill_null(2**63 - 1)])
        return found.group, np.column_stack([x, found.results[1]]), roots, times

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
    for bucket in Bucket.each(fit):
        own = bucket.design.rounding()[:-1]
        rounding[: len(own)] = np.maximum(rounding[: len(own)], own)
        for columns in bucket.design.terms:
            has_factor[columns.range] |= bool(columns.codings)
    return rounding, has_factor
