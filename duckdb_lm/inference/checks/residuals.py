"""Tests of constant variance, curvature and normality, as in lmtest and tseries, from one more pass."""

from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from ...kernels.simd import WIDTH, Array, kernel
from ...model.block import Block
from ...model.projector import Reader
from ...state.passes import Pass, Size, total_size
from ...state.rows import Rows
from ..timeline import Window
from .regression import Regression
from .serial import KeptRows, SerialChecks
from .table import Check

# The variables: the residual, its square less the mean of those, the fitted value's square and cube, and 1.
_RESIDUAL, _EXCESS, _SQUARE, _CUBE, _ONE = range(5)
_CENTRE, _PER_SPREAD, _PER_SIZE = range(3)  # the first of a group's notes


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

    def __init__(self, reader: Reader, window: Window | None, lags: int) -> None:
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
