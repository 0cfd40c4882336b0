"""The errors of predictions for rows that were held out, summed for each group."""

from collections.abc import Sequence

import numpy as np

from ..kernels.simd import Array, kernel
from ..kernels.update import NO_NUMBERS
from ..model.generalised.working import response_of
from ..model.projector import NEARLY_ONE, Projector
from ..state.passes import Pass, Size
from ..state.rows import Rows

# A group's sums. Those of the response are about its first value, which keeps their digits.
_COUNT, _WEIGHT, _SQUARED_ERROR, _ABSOLUTE_ERROR, _ORIGIN, _RESPONSE, _SQUARED_RESPONSE = range(7)
_SUMS = 8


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


class HeldOutErrors(Pass[Array, Array]):
    """Gives [group, statistic]: the rows scored, the root mean square and mean absolute errors, and R²."""

    def __init__(self, models: Sequence[tuple[Projector, Array]], groups: int, is_fitted: bool = False) -> None:
        """Each projector comes with the group of each of its models. Several each read their own view of the rows."""
        self.row_cost = sum(projector.width**2 for projector, _ in models)
        self._models = [(projector, owner.astype(np.int32)) for projector, owner in models]
        self._groups = groups
        self._is_fitted = is_fitted

    def start(self) -> Array:
        return np.zeros((self._groups, _SUMS))

    def add(self, state: Array, rows: Rows) -> None:
        for (projector, owner), own in zip(self._models, rows.views or [rows], strict=True):
            found = projector.project(own)
            weights = NO_NUMBERS if own.weights is None else own.weights
            response = response_of(own, projector.spec)
            _add_errors(found.results, found.group, owner, response, weights, self._is_fitted, state)

    def merge(self, state: Array, other: Array) -> None:
        is_heavier = other[:, _WEIGHT] > state[:, _WEIGHT]
        origin = np.where(is_heavier, other[:, _ORIGIN], state[:, _ORIGIN])
        for sums in (state, other):
            moved = np.where(sums[:, _COUNT] > 0, sums[:, _ORIGIN] - origin, 0.0)
            sums[:, _SQUARED_RESPONSE] += moved * (2 * sums[:, _RESPONSE] + sums[:, _WEIGHT] * moved)
            sums[:, _RESPONSE] += sums[:, _WEIGHT] * moved
        state += other
        state[:, _ORIGIN] = origin

    def size(self, state: Array) -> Size:
        return Size(state.nbytes, f"{self._groups:,} groups")

    def finish(self, state: Array) -> Array:
        total = state.T
        scatter = total[_SQUARED_RESPONSE] - total[_RESPONSE] * (total[_RESPONSE] / total[_WEIGHT])
        rmse = np.sqrt(total[_SQUARED_ERROR] / total[_WEIGHT])
        r_squared = 1 - total[_SQUARED_ERROR] / np.where(scatter > 0, scatter, np.nan)
        return np.column_stack([total[_COUNT], rmse, total[_ABSOLUTE_ERROR] / total[_WEIGHT], r_squared])
