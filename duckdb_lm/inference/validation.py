"""The errors of predictions for rows that were held out, summed for each group."""

import numpy as np

from ..kernels.simd import Array, kernel
from ..model.projector import Projector
from ..state.copies import Copies
from ..state.rows import Rows
from .rowwise import NEARLY_ONE

# A group's sums. Those of the response are about its first value, which keeps their digits.
_COUNT, _WEIGHT, _SQUARED_ERROR, _ABSOLUTE_ERROR, _ORIGIN, _RESPONSE, _SQUARED_RESPONSE = range(7)
_SUMS = 8
_NO_WEIGHTS = np.empty(0)


@kernel
def _add_errors(
    results: Array, model: Array, owner: Array, response: Array, weights: Array, is_fitted: bool, sums: Array
) -> None:
    """A row that `is_fitted` has the error that the fit without it would give: its residual over 1 - leverage."""
    for i in range(len(model)):
        weight = weights[i] if len(weights) else 1.0
        error = results[1, i] + results[3, i]
        if error != error or not weight > 0.0:
            continue
        if is_fitted:
            leverage = results[2, i] * weight
            if not leverage <= NEARLY_ONE:
                continue
            error /= 1.0 - leverage
        g = np.uint32(owner[np.uint32(model[i])])
        if sums[g, _COUNT] == 0.0:
            sums[g, _ORIGIN] = response[i]
        moved = response[i] - sums[g, _ORIGIN]
        sums[g, _COUNT] += 1.0
        sums[g, _WEIGHT] += weight
        sums[g, _SQUARED_ERROR] += weight * error * error
        sums[g, _ABSOLUTE_ERROR] += weight * abs(error)
        sums[g, _RESPONSE] += weight * moved
        sums[g, _SQUARED_RESPONSE] += weight * moved * moved


class HeldOutErrors:
    def __init__(
        self, projector: Projector, owner: Array, groups: int, is_fitted: bool, threads: int, memory_limit: float
    ) -> None:
        """`owner` is the group of each of the projector's models."""
        self.row_cost = projector.width**2
        self._projector = projector
        self._owner = owner.astype(np.int32)
        self._is_fitted = is_fitted
        self._copies = Copies(lambda: np.zeros((groups, _SUMS)), 8 * _SUMS * groups, threads, memory_limit)

    def add(self, rows: Rows) -> None:
        response = self._projector.part.spec.models[0].response
        assert response is not None
        found = self._projector.project(rows)
        weights = _NO_WEIGHTS if rows.weights is None else rows.weights
        with self._copies.borrowed() as sums:
            _add_errors(found.results, found.group, self._owner, rows.numbers[response], weights, self._is_fitted, sums)

    def finish(self) -> Array:
        """[group, statistic]: the rows scored, the root mean square and mean absolute errors, and R²."""
        each = np.array(self._copies.all).transpose(2, 0, 1)  # [sum, copy, group]
        total = each.sum(axis=1)
        origin = np.take_along_axis(each[_ORIGIN], each[_WEIGHT].argmax(axis=0)[None], axis=0)
        moved = each[_ORIGIN] - origin
        first = (each[_RESPONSE] + each[_WEIGHT] * moved).sum(axis=0)
        second = (each[_SQUARED_RESPONSE] + moved * (2 * each[_RESPONSE] + each[_WEIGHT] * moved)).sum(axis=0)
        with np.errstate(all="ignore"):
            scatter = second - first * (first / total[_WEIGHT])
            rmse = np.sqrt(total[_SQUARED_ERROR] / total[_WEIGHT])
            mae = total[_ABSOLUTE_ERROR] / total[_WEIGHT]
            r_squared = 1 - total[_SQUARED_ERROR] / np.where(scatter > 0, scatter, np.nan)
        return np.column_stack([total[_COUNT], rmse, mae, r_squared])
