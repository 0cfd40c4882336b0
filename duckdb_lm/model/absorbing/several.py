"""What the passes over several absorbed factors leave, and its share for a block of groups."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from ...kernels.simd import Array
from ...kernels.solve import column_norms, triangulate, unpacked
from ..index import Expansion
from ..system import System
from .counting import Counting
from .dependence import is_estimable
from .levels import AbsorbedFactor


@dataclass(frozen=True)
class FixedEffects:
    """Columns are those of each group's design, shifted and padded with zeros, and the response is the last lane."""

    factors: list[AbsorbedFactor]
    effects: list[Array]  # for each factor, [level, column]: the columns' regression on all the dummies
    null: list[Array]  # as `Solved` has them
    counting: Counting
    is_kept: list[Array]  # for each factor's levels: whether it has rows that are no singletons
    is_converged: Array
    width: int
    triangles: Array  # packed, of the columns less their effects

    @cached_property
    def df(self) -> Array:
        return self.counting.parameters()

    @property
    def owners(self) -> list[Array]:
        return self.counting.owners

    def are_singletons(self, levels: list[Array], _: Array | float) -> Array:
        return ~reduce(np.logical_and, map(np.take, self.is_kept, levels))

    def parameters(self, singletons: Array, is_left_out: Array) -> Array:
        return self.counting.parameters(self.is_kept, singletons, is_left_out)

    def are_estimable(self, levels: list[Array]) -> Array:
        """Of the sums of some rows' effects."""
        is_linked = self.counting.are_linked(levels)
        return is_linked & is_estimable(self.null, levels) if self.null else is_linked


class SeveralFactors:
    # Of a column's length: what the solver may leave of one that the factors explain. It stops near 1e-13, and weak
    # links between levels enlarge that.
    error = 1e-9

    def __init__(self, expansion: Expansion, effects: FixedEffects, groups: Array, responses: int) -> None:
        """Turns the expansion's triangle, of the model without the factors, into that of the model with them."""
        self._total = expansion.triangle.copy()
        predictors = self._total.shape[2] - responses
        lanes = [*range(predictors), *[effects.width - 1] * responses]
        within = unpacked(effects.triangles[groups], effects.width)[:, :, lanes]
        within[:, 0] = self._total[:, 0]  # the overall means
        if responses > 1 or len(lanes) < effects.width:
            within = triangulate(np.pad(within, ((0, 0), (0, responses), (0, 0))))
        expansion.triangle[:] = within
        self.df = effects.df[groups]
        total = column_norms(self._total[:, 1:])
        left = np.minimum(column_norms(within[:, 1:]) / np.where(total > 0, total, 1.0), 1.0)
        self.explained = total * np.sqrt((1 - left) * (1 + left))

    def scatter(self, system: System) -> Array:
        """A root of the plain predictors' scatter about their overall means."""
        return system.plain(range(system.shift.shape[1] - 1), self._total)[:, 1:]
