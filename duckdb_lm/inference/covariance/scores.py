"""Robust and clustered errors: a second pass over the rows.

Each row's score is its weight times its residual times z, its coordinates in the fit's orthonormal
basis. The scores, or each cluster's sum of them, go into a triangle like any other rows. In that
basis timestamps lose no digits.

Fit `y ~ x` to x = 1, 2, 3 and y = 1, 2, 6. The slope's coordinate is (x - 2) / √2 and the residuals are
0.5, -1, 0.5, so its scores are -0.354, 0, 0.354. Their length is 0.5, and the slope's HC0 error is 0.5 / √2.
"""

import numpy as np

from ...errors import LmError
from ...kernels import update
from ...kernels.simd import WIDTH, Array, at, kernel, load, mul, splat, start, store
from ...model.fit import Sandwich
from ...model.projector import Projector
from ...state.rows import Rows
from ...state.spec import KeyType
from ...state.state import N_OBS
from ..rowwise import NEARLY_ONE
from .bands import Bands
from .clusters import Clustered
from .copies import Copies
from .estimator import Estimator, Sample, ScoredRows
from .heteroskedastic import Heteroskedastic

_ROWS, _LEVERAGE_ONE, _SQUARES = range(3)  # what is counted for each group
_LEAST_COST = 2048  # for each column of a row: slices of so costly rows have at most 16 MiB of scores


@kernel
def _score(
    results: Array, weights: Array, group: Array, power: int, sigma: Array, z: Array, used: Array, totals: Array
) -> None:
    """Turns z into scores. `power` is that of 1 - leverage in the squared residual's divisor."""
    residuals = start(results[1])
    leverages = start(results[2])
    g = -1
    rows = 0.0
    squares = 0.0
    inverse = 0.0
    for i in range(len(group)):
        weight = weights[i] if len(weights) else 1.0
        is_used = weight > 0.0 and residuals[i] == residuals[i]
        used[i] = is_used
        factor = 0.0
        if is_used:
            if group[i] != g:
                g = group[i]
                rows = totals[g, _ROWS]
                squares = totals[g, _SQUARES]
                inverse = 1.0 / sigma[g]
            factor = weight * residuals[i]
            leverage = weight * leverages[i]
            rows = rows + 1.0
            squares = squares + weight * (residuals[i] * inverse) ** 2
            totals[g, _ROWS] = rows
            totals[g, _SQUARES] = squares
            if power and leverage > NEARLY_ONE:
                factor = 0.0
                totals[g, _LEVERAGE_ONE] += 1.0
            elif power:
                factor /= 1.0 - leverage if power == 2 else np.sqrt(1.0 - leverage)
        else:
            group[i] = 0
        for tile in range(len(z)):
            row = at(start(z), (tile * z.shape[1] + i) * WIDTH)
            store(row, mul(splat(factor), load(row)) if is_used else splat(0.0))


class Scores:
    def __init__(
        self, projector: Projector, se: str, cluster: KeyType | None, threads: int, memory_limit: float
    ) -> None:
        part = projector.part
        bands = Bands(projector.columns[:-1])
        self.row_cost = projector.width * max(projector.width, _LEAST_COST)
        self._projector = projector
        self._sigma = np.ascontiguousarray(projector.scales[:, 0])
        self._level_bounds = None if part.spec.absorbed is None else part.index.factors[-1].bounds
        clustered = Clustered(cluster, bands, self._level_bounds, memory_limit) if cluster else None
        self.cluster_levels = clustered.values if clustered else None
        self._estimator: Estimator = clustered or Heteroskedastic(se, bands, threads, memory_limit)
        levels = 0 if self._level_bounds is None else int(self._level_bounds[-1])
        self._counts = Copies(
            lambda: (np.zeros((bands.groups, 3)), np.zeros((levels, 1))),
            8 * (3 * bands.groups + levels),
            threads,
            memory_limit,
        )

    def add(self, rows: Rows) -> None:
        if not self._projector.fit.groups:
            return
        found = self._projector.project(rows, with_z=True)
        is_used = np.empty(rows.count, bool)
        weights = np.array(() if rows.weights is None else rows.weights, float)
        power = self._estimator.leverage_power
        level = None
        with self._counts.borrowed() as (totals, level_rows):
            _score(found.results, weights, found.group, power, self._sigma, found.z, is_used, totals)
            if self._level_bounds is not None:
                level = self._level_bounds[found.group] + found.codes[:, -1]
                update.add_at(level_rows, 0, level[is_used], np.empty(0))
        self._estimator.add(ScoredRows(rows, found.z, found.group, is_used, level))

    def finish(self) -> Sandwich:
        totals, level_rows = (np.sum(each, axis=0) for each in zip(*self._counts.all, strict=True))
        self._require_same_rows(totals)
        singletons = np.flatnonzero(level_rows == 1)
        dropped = 0 if self._level_bounds is None else np.diff(np.searchsorted(singletons, self._level_bounds))
        sample = Sample(
            n=totals[:, _ROWS] - dropped,
            rank=self._projector.scales[:-1, 2] - dropped,
            own_rank=self._projector.own_rank[:-1],
            has_leverage_one=totals[:, _LEVERAGE_ONE] > dropped,  # every singleton has it
            singletons=singletons,
        )
        with np.errstate(all="ignore"):
            return self._estimator.finish(sample)

    def _require_same_rows(self, totals: Array) -> None:
        sigma, df, rank = self._projector.scales[:-1].T
        is_exact = ~(sigma > 1e-9 * self._projector.response_size[:-1])  # residuals that are only rounding differ
        differs = totals[:, _ROWS] != self._projector.part.index.totals[:, N_OBS]
        differs |= ~is_exact & (np.abs(totals[:, _SQUARES] - df) > 1e-3 * df)
        if differs[rank == rank].any():
            raise LmError(
                "The data gave other rows when it was read again for robust errors. Store it in a table first."
            )
