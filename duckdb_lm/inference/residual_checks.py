"""Tests of constant variance, curvature, normality and serial correlation, as in lmtest and tseries, in one more pass.

The rows come in the fit's orthonormal basis Z, so Z'V is already the regression, and V'V less its square is what the
columns leave. An absorbed factor takes the squares of its levels' sums as well.
"""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .. import memory
from ..errors import LmError, shorten
from ..kernels import effects
from ..kernels.simd import WIDTH, Array, add, at, kernel, load, plus, splat, start, store, tiled, tiles
from ..kernels.update import NO_NUMBERS
from ..model.block import Block
from ..model.projector import Projector, Reader
from ..state.keys import KeyColumn
from ..state.passes import Pass, Size, total_size
from ..state.rows import Rows
from .checks import Check
from .timeline import Ordering, Timeline

_RUN = 128  # rows of one group that are summed together

# The variables: the residual, its square less the mean of those, the fitted value's square and cube, and 1.
_RESIDUAL, _EXCESS, _SQUARE, _CUBE, _ONE = range(5)
_CENTRE, _PER_SPREAD, _PER_SIZE = range(3)  # the first of a group's notes


@kernel
def _add_products(rows: Array, variables: Array, group: Array, sums: Array) -> None:
    """Adds each row, times each variable, to its group's sums. Those are [group, variable, lane]."""
    first = 0
    while first < len(group):
        last = first + 1
        while last < min(len(group), first + _RUN) and group[last] == group[first]:
            last += 1
        for k in range(sums.shape[1] if group[first] >= 0 else 0):
            values = at(start(variables), (k >> 3) * variables.shape[1] * WIDTH + (k & 7))
            for tile in range(len(rows)):
                own = at(start(rows), tile * rows.shape[1] * WIDTH)
                target = at(start(sums), (group[first] * sums.shape[1] + k) * sums.shape[2] + tile * WIDTH)
                a = load(target)
                b = c = d = splat(0.0)
                for i in range(first * WIDTH, last * WIDTH, WIDTH):  # four sums in turn, so that none waits
                    a, b, c, d = b, c, d, plus(a, values[i], load(at(own, i)))
                store(target, add(add(a, b), add(c, d)))
        first = last


class Regression:
    def __init__(self, projector: Projector, count: int) -> None:
        groups = len(projector.fit.groups)
        self._count = count
        self._owners = np.concatenate([np.empty(0, np.int32), *(each.owners() for each in projector.absorbed.factors)])
        self._on_columns = np.zeros((groups, count, WIDTH * tiles(projector.width)))
        self._squares = np.zeros((groups, count, WIDTH * tiles(count)))
        self._level_sums = np.zeros((len(self._owners), WIDTH * tiles(count + 1)))

    @property
    def nbytes(self) -> int:
        return self._on_columns.nbytes + self._squares.nbytes + self._level_sums.nbytes

    def add(self, z: Array, variables: Array, group: Array, levels: Array) -> None:
        """The variables are in tiles, followed by a column of ones. A row whose group is negative is left out."""
        _add_products(z, variables, group, self._on_columns)
        _add_products(variables[: tiles(self._count)], variables, group, self._squares)
        for level in levels:  # of at most one factor
            chosen = np.flatnonzero(group >= 0)
            effects.add_to_levels(variables, chosen, NO_NUMBERS, level[chosen], self._level_sums)

    def include(self, other: "Regression") -> None:
        self._on_columns += other._on_columns
        self._squares += other._squares
        self._level_sums += other._level_sums

    @property
    def squares(self) -> Array:
        """V'V, for each group."""
        return self._squares[:, :, : self._count]

    def explained(self) -> Array:
        """The part of V'V that the model's columns explain."""
        found = np.einsum("gaj,gbj->gab", self._on_columns, self._on_columns)
        sums = self._level_sums[:, : self._count]
        means = sums / np.maximum(self._level_sums[:, self._count, None], 1.0)
        if len(sums):
            for a, b in np.ndindex(found.shape[1:]):
                found[:, a, b] += np.bincount(self._owners, sums[:, a] * means[:, b], len(found))
        return np.asarray(found)

    def gain(self, response: int, added: range) -> tuple[Array, Array]:
        """What some variables explain of another beyond the columns, and how many of them are independent."""
        left = self.squares - self.explained()
        gained = np.zeros(len(left))
        rank = np.zeros(len(left))
        for k in added:
            is_independent = left[:, k, k] > 1e-11 * self.squares[:, k, k]
            row = left[:, k] / np.sqrt(np.where(is_independent, left[:, k, k], np.inf))[:, None]
            gained += row[:, response] ** 2
            rank += is_independent
            left = left - row[:, :, None] * row[:, None, :]
        return gained, rank


class KeptRows(NamedTuple):
    order: KeyColumn
    z: Array
    residuals: Array
    group: Array
    levels: Array

    @property
    def nbytes(self) -> int:
        return self.z.nbytes + 40 * len(self.group)


class SerialChecks:
    def __init__(self, projector: Projector, window: Ordering, lags: int, batches: list[KeptRows]) -> None:
        self._projector = projector
        self._window = window
        self._lags = lags
        self._batches = batches

    def checks(self, df: Array) -> list[Check]:
        groups = len(self._projector.fit.groups)
        residuals = np.concatenate([np.empty(0), *(batch.residuals for batch in self._batches)])
        group = np.concatenate([np.empty(0, np.int32), *(batch.group for batch in self._batches)])
        order = self._in_order(group)
        series = residuals[order]
        owner = group[order]
        steps = np.where(owner[1:] == owner[:-1], np.diff(series), 0.0)
        squares = np.bincount(owner, series**2, groups)
        durbin_watson = np.bincount(owner[1:], steps**2, groups) / squares
        place = np.zeros(len(group), np.int64)
        place[order] = np.arange(len(order))
        gained, _ = self._on_lags(series, owner, place).gain(0, range(1, self._lags + 1))
        n = np.bincount(owner, minlength=groups)
        statistic = np.where(df > self._lags, n * gained / squares, np.nan)
        return [Check("durbin_watson", durbin_watson), Check("breusch_godfrey", statistic, np.full(groups, self._lags))]

    def _in_order(self, group: Array) -> Array:
        """The fitted rows, by group and then by time."""
        timeline = Timeline(
            self._window, group + 1, [batch.order for batch in self._batches], np.empty((0, 2), np.int64)
        )
        first = np.count_nonzero(group < 0)
        highs = timeline.highs[first:]
        name = shorten(self._window.order_by)
        if (timeline.lows[first:] == highs).any():
            raise LmError(f"{name} is NULL in some fitted rows, so they have no place in the order. Filter them out.")
        if (highs[1:] == highs[:-1]).any():
            raise LmError(
                f"Several rows tie on {name}, so which comes before which is ambiguous. Order by a unique column, or "
                "on a panel add group_by."
            )
        return np.asarray(timeline.sort[first:])

    def _on_lags(self, series: Array, owner: Array, place: Array) -> Regression:
        """As in lmtest, a lag before the start of the series is zero."""
        regression = Regression(self._projector, self._lags + 1)
        memory.require(regression.nbytes + sum(each.nbytes for each in self._batches), f"{self._lags} lags")
        first = 0
        if len(series):
            for _, z, _, group, levels in self._batches:
                own = place[first : first + len(group)]
                first += len(group)
                variables = tiled(self._lags + 2, len(group))
                for k in range(self._lags + 1):
                    earlier = np.maximum(own - k, 0)
                    variables[k // WIDTH, :, k % WIDTH] = np.where(
                        (own >= k) & (owner[earlier] == group), series[earlier], 0
                    )
                variables[(self._lags + 1) // WIDTH, :, (self._lags + 1) % WIDTH] = 1.0
                regression.add(z, variables, group, levels)
        return regression


@kernel
def _variables(results: Array, offsets: Array, units: Array, group: Array, out: Array) -> None:
    """Residuals are in units of their root mean square. A row that was not fitted gets the group -1."""
    for i in range(len(group)):
        g = np.uint32(max(group[i], 0))
        residual = results[1, i] * units[g, _PER_SIZE]
        fitted = (results[0, i] - (offsets[i] if len(offsets) else 0.0) - units[g, _CENTRE]) * units[g, _PER_SPREAD]
        out[0, i, _RESIDUAL] = residual
        out[0, i, _EXCESS] = residual * residual - 1.0
        out[0, i, _SQUARE] = fitted * fitted
        out[0, i, _CUBE] = fitted * fitted * fitted
        for lane in range(_ONE, WIDTH):
            out[0, i, lane] = 1.0
        if residual != residual:
            group[i] = -1


def _notes(block: Block) -> list[Array | float]:
    """Centred powers span the same as plain ones, given an intercept. An exact fit has only rounding to test."""
    df, length = block.residual()
    response_size = np.abs(block.whole.plain([block.whole_design.width - 1])).max(axis=(1, 2))
    is_testable = (df > 0) & (length > 1e-13 * response_size)
    spread = block.explained()[1] / np.sqrt(block.n)
    per_spread = np.where(spread > 1e-9 * length / np.sqrt(block.n), 1 / spread, 0.0)
    return [
        block.system.shift[:, -1],
        per_spread,
        np.where(is_testable, np.sqrt(block.n) / length, 0.0),
        df,
        block.n - df,
    ]


@dataclass
class _Checked:
    regression: Regression
    kept: list[KeptRows]
    kept_bytes: int = 0


class ResidualChecks(Pass[_Checked, list[Check]]):
    """Each check has a value for each of the fit's groups."""

    def __init__(self, reader: Reader, window: Ordering | None, lags: int) -> None:
        """With a `window` that gives the rows an order, there are tests of serial correlation too."""
        self._projector = reader.projector(_notes, 5)
        self._window = window
        self._lags = lags
        self.row_cost = self._projector.row_cost

    def start(self) -> _Checked:
        return _Checked(Regression(self._projector, _ONE + 1), [])

    def add(self, state: _Checked, rows: Rows) -> None:
        found = self._projector.project(rows, with_z=True)
        offsets = sum((rows.numbers[i] for i in self._projector.spec.model.offsets), np.zeros(()))
        offsets = np.array(offsets) if offsets.ndim else np.empty(0)
        variables = np.empty((1, rows.count, WIDTH))
        _variables(found.results, offsets, self._projector.notes, found.group, variables)
        state.regression.add(found.z, variables, found.group, found.levels)
        if self._window and rows.order:
            residuals = variables[0, :, _RESIDUAL].copy()
            state.kept.append(KeptRows(deepcopy(rows.order), found.z, residuals, found.group, found.levels))
            state.kept_bytes += state.kept[-1].nbytes

    def merge(self, state: _Checked, other: _Checked) -> None:
        state.regression.include(other.regression)
        state.kept += other.kept
        state.kept_bytes += other.kept_bytes

    def size(self, state: _Checked) -> Size:
        checks = Size(state.regression.nbytes, f"the checks of {len(self._projector.fit.groups):,} models")
        return total_size([checks, Size(state.kept_bytes, "the rows in order")])

    def finish(self, state: _Checked) -> list[Check]:
        regression = state.regression
        sums = regression.squares
        n = sums[:, _ONE, _ONE]
        _, _, per_size, df, rank = self._projector.notes[:-1].T
        excess = sums[:, _EXCESS, _EXCESS]
        breusch_pagan = n * regression.explained()[:, _EXCESS, _EXCESS] / np.where(excess > 1e-20 * n, excess, np.nan)
        gained, added = regression.gain(_RESIDUAL, range(_SQUARE, _CUBE + 1))
        left = np.where(df > added, sums[:, _RESIDUAL, _RESIDUAL] - gained, np.nan)
        checks = [
            Check("breusch_pagan", breusch_pagan, np.maximum(rank - 1, 0)),
            Check("reset", (gained / added) / (np.maximum(left, 1e-16 * n) / (df - added)), added, df - added),
            Check("jarque_bera", _jarque_bera(sums / n[:, None, None]) * n, np.full(len(n), 2.0)),
        ]
        if self._window:
            checks += SerialChecks(self._projector, self._window, self._lags, state.kept).checks(df)
        return [replace(each, statistic=np.where(per_size > 0, each.statistic, np.nan)) for each in checks]


def _jarque_bera(means: Array) -> Array:
    """For one row. Without an intercept the residuals' mean is not zero, so the moments are taken about it."""
    first = means[:, _RESIDUAL, _ONE]
    second = means[:, _RESIDUAL, _RESIDUAL]
    third = means[:, _EXCESS, _RESIDUAL] + first
    fourth = means[:, _EXCESS, _EXCESS] + 2 * second - 1
    variance = second - first**2
    skewness = (third - 3 * first * second + 2 * first**3) / variance**1.5
    kurtosis = (fourth - 4 * first * third + 6 * first**2 * second - 3 * first**4) / variance**2
    return np.asarray(skewness**2 / 6 + (kurtosis - 3) ** 2 / 24)


def of_groups(check: Check, groups: Array) -> Check:
    def taken(values: Array | None) -> Array | None:
        return None if values is None else values[groups]

    return Check(check.name, check.statistic[groups], taken(check.df), taken(check.df_residual))
