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
from ...model.projector import LEAST_ROW_COST, Projector
from ...state.copies import Copies
from ...state.rows import Rows
from ...state.state import N_OBS
from ..rowwise import NEARLY_ONE
from .estimator import Estimator, Sample, ScoredRows
from .nesting import Nesting

_ROWS, _LEVERAGE_ONE, _SQUARES, _SINGLETONS = range(4)  # what is counted for each group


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
        self, projector: Projector, estimator: Estimator, clusters: int, threads: int, memory_limit: float
    ) -> None:
        """`clusters` is how many columns the errors are clustered by."""
        groups = len(projector.fit.groups)
        self.row_cost = projector.width * max(projector.width, LEAST_ROW_COST)
        self._projector = projector
        self._sigma = np.ascontiguousarray(projector.scales[:, 0])
        self._estimator = estimator
        self._absorbed = projector.absorbed_levels
        self._nesting = None
        if self._absorbed and clusters:
            self._nesting = Nesting(self._absorbed.owners, clusters, threads, memory_limit)
        self._counts = Copies(lambda: np.zeros((groups, 4)), 32 * groups, threads, memory_limit)

    def add(self, rows: Rows) -> None:
        if not self._projector.fit.groups:
            return
        found = self._projector.project(rows, with_z=True)
        is_used = np.empty(rows.count, bool)
        weights = np.array(() if rows.weights is None else rows.weights, float)
        power = self._estimator.leverage_power
        with self._counts.borrowed() as totals:
            _score(found.results, weights, found.group, power, self._sigma, found.z, is_used, totals)
            if self._absorbed and is_used.any():
                is_alone = is_used & self._absorbed.are_singletons(list(found.levels), weights if len(weights) else 1.0)
                update.add_at(totals, _SINGLETONS, found.group[is_alone], np.empty(0))
                is_used &= ~is_alone
        if self._nesting:
            self._nesting.add(list(found.levels), list(rows.cluster), is_used)
        self._estimator.add(ScoredRows(rows, found.z, found.group, is_used))

    def finish(self) -> Sandwich:
        totals = np.sum(self._counts.all, axis=0)
        self._require_same_rows(totals)
        singletons = totals[:, _SINGLETONS]
        rank = unnested_rank = self._projector.own_rank[:-1]
        if self._absorbed:
            no_factor = np.zeros((len(self._absorbed.owners), len(totals)), bool)
            is_nested = self._nesting.finish(len(totals)) if self._nesting else no_factor
            unnested_rank = rank + self._absorbed.parameters(singletons, is_nested)
            rank = rank + self._absorbed.parameters(singletons, no_factor)
        has_leverage_one = totals[:, _LEVERAGE_ONE] > singletons  # every singleton has it
        with np.errstate(all="ignore"):
            return self._estimator.finish(Sample(totals[:, _ROWS] - singletons, rank, unnested_rank, has_leverage_one))

    def _require_same_rows(self, totals: Array) -> None:
        sigma, df, rank = self._projector.scales[:-1].T
        is_exact = ~(sigma > 1e-9 * self._projector.response_size[:-1])  # residuals that are only rounding differ
        differs = totals[:, _ROWS] != self._projector.part.index.totals[:, N_OBS]
        differs |= ~is_exact & (np.abs(totals[:, _SQUARES] - df) > 1e-3 * df)
        if differs[(rank == rank) & (self._projector.fit.is_single | (sigma == sigma) | (df == 0))].any():
            raise LmError(
                "The data gave other rows when it was read again for robust errors. Store it in a table first."
            )
