"""Tests of constant variance, curvature and normality, as in lmtest and tseries, from one more pass."""

from dataclasses import replace

import numpy as np

from ...errors import LmError
from ...kernels.simd import WIDTH, Array, kernel
from ...model.block import Block
from ...model.projector import LEAST_ROW_COST, Projector
from ...state.copies import Copies
from ...state.memory import check_state
from ...state.rows import Rows
from ...state.state import N_OBS
from ..summary import explained
from .regression import Regression
from .serial import SerialChecks
from .table import Check

# The variables: the residual, its square less the mean of those, the fitted value's square and cube, and 1.
_RESIDUAL, _EXCESS, _SQUARE, _CUBE, _ONE = range(5)
_CENTRE, _PER_SPREAD, _PER_SIZE = range(3)  # a group's units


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


class ResidualChecks:
    def __init__(self, projector: Projector, serial: SerialChecks | None, threads: int, memory_limit: float) -> None:
        self.row_cost = projector.width * LEAST_ROW_COST
        self._projector = projector
        self._serial = serial
        self._units = np.ones((max(1, len(projector.fit.groups)), 3))
        self._is_testable = np.zeros(len(projector.fit.groups), bool)
        for block in Block.each(projector.fit):
            self._note_units(block)
        size = Regression.size(projector, _ONE + 1)
        check_state(size, memory_limit, f"the checks of {len(projector.fit.groups):,} models")
        self._copies = Copies(lambda: Regression(projector, _ONE + 1), size, threads, memory_limit)

    def _note_units(self, block: Block) -> None:
        """Centred powers span the same as plain ones, given an intercept. An exact fit has only rounding to test."""
        df, length = block.residual()
        is_testable = (df > 0) & (length > 1e-13 * self._projector.response_size[block.groups])
        spread = explained(block)[1] / np.sqrt(block.n)
        self._is_testable[block.groups] = is_testable
        self._units[block.groups, _CENTRE] = block.system.shift[:, -1]
        self._units[block.groups, _PER_SPREAD] = np.where(spread > 1e-9 * length / np.sqrt(block.n), 1 / spread, 0.0)
        self._units[block.groups, _PER_SIZE] = np.where(is_testable, np.sqrt(block.n) / length, 0.0)

    def add(self, rows: Rows) -> None:
        found = self._projector.project(rows, with_z=True)
        offsets = sum((rows.numbers[i] for i in self._projector.part.spec.models[0].offsets), np.zeros(()))
        group = found.group.copy()
        variables = np.empty((1, rows.count, WIDTH))
        _variables(found.results, np.array(offsets) if offsets.ndim else np.empty(0), self._units, group, variables)
        level = found.levels[0] if found.levels else None
        with self._copies.borrowed() as regression:
            regression.add(found.z, variables, group, level)
        if self._serial and rows.order:
            self._serial.add(rows.order, found.z, variables[0, :, _RESIDUAL], group, level)

    def finish(self) -> list[Check]:
        """With a value for each of the fit's groups."""
        regression, *others = self._copies.all
        for other in others:
            regression.include(other)
        sums = regression.squares
        n = sums[:, _ONE, _ONE]
        has_changed = (n != self._projector.part.index.totals[:, N_OBS]) | (np.abs(sums[:, _EXCESS, _ONE]) > 1e-3 * n)
        if (has_changed & self._is_testable).any():
            raise LmError("The data gave other rows when it was read again for the checks. Store it in a table first.")
        _, df, rank = self._projector.scales[:-1].T
        excess = sums[:, _EXCESS, _EXCESS]
        breusch_pagan = n * regression.explained()[:, _EXCESS, _EXCESS] / np.where(excess > 1e-20 * n, excess, np.nan)
        gained, added = regression.gain(_RESIDUAL, range(_SQUARE, _CUBE + 1))
        left = np.where(df > added, sums[:, _RESIDUAL, _RESIDUAL] - gained, np.nan)
        checks = [
            Check("breusch_pagan", breusch_pagan, np.maximum(rank - 1, 0)),
            Check("reset", (gained / added) / (np.maximum(left, 1e-16 * n) / (df - added)), added, df - added),
            Check("jarque_bera", _jarque_bera(sums / n[:, None, None]) * n, np.full(len(n), 2.0)),
            *(self._serial.checks() if self._serial else ()),
        ]
        return [replace(each, statistic=np.where(self._is_testable, each.statistic, np.nan)) for each in checks]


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
