"""Regressions of a few extra variables V on a model's columns, from one pass.

The rows come in the fit's orthonormal basis Z, so Z'V is already the regression, and V'V less its square is what the
columns leave. An absorbed factor takes the squares of its levels' sums as well.
"""

import numpy as np

from ...kernels import effects
from ...kernels.simd import WIDTH, Array, add, at, kernel, load, plus, splat, start, store, tiles
from ...model.projector import Projector

_NO_WEIGHTS = np.empty(0)
_RUN = 128  # rows of one group that are summed together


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
            effects.add_to_levels(variables, chosen, _NO_WEIGHTS, level[chosen], self._level_sums)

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
        for a, b in np.ndindex(found.shape[1:]) if len(sums) else ():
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
