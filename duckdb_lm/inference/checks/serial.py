"""Durbin-Watson and Breusch-Godfrey. They need the rows in order, so those are held in memory."""

from typing import NamedTuple

import numpy as np

from ... import memory
from ...errors import LmError, shorten
from ...kernels.simd import WIDTH, Array, tiled
from ...model.projector import Projector
from ...state.keys import KeyColumn
from ..timeline import Timeline, Window
from .regression import Regression
from .table import Check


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
    def __init__(self, projector: Projector, window: Window, lags: int, batches: list[KeptRows]) -> None:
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
        for _, z, _, group, levels in self._batches if len(series) else ():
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
