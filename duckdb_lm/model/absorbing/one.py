"""One absorbed factor, for a block of groups. Expansion has centred the rows in each of its levels."""

import numpy as np

from ...kernels.simd import WIDTH, Array
from ...kernels.solve import stacked_triangles
from ..index import Expansion
from ..system import System


class OneFactor:
    error = 0.0  # centring leaves only rounding

    def __init__(self, expansion: Expansion) -> None:
        """Fills the empty first row of the expansion's triangle with the overall means."""
        self.starts = expansion.level_starts
        self.weight = expansion.level_means[:, :1]
        self.mean = expansion.level_means[:, 1 : 1 + expansion.shift.shape[1]]  # of the shifted columns
        firsts = self.starts[:-1]
        total = np.add.reduceat(self.weight, firsts)
        self._overall = np.add.reduceat(self.weight * self.mean, firsts) / total
        expansion.triangle[:, 0] = np.sqrt(total) * self._overall
        self.df = np.add.reduceat(self.weight[:, 0] > 0, firsts, dtype=float) - 1
        gaps = self._gaps()
        scale = np.maximum.reduceat(np.abs(gaps), firsts) + 1e-300  # keeps the squares in range
        gaps /= np.repeat(scale, np.diff(self.starts), axis=0)
        self.explained = scale * np.sqrt(np.add.reduceat(gaps * gaps, firsts))

    @property
    def _owners(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def _gaps(self) -> Array:
        """For each level, the row that its mean adds to the scatter about the overall mean."""
        return np.asarray(np.sqrt(self.weight) * (self.mean - np.repeat(self._overall, np.diff(self.starts), axis=0)))

    def scatter(self, system: System) -> Array:
        """A root of the plain predictors' scatter about their overall means."""
        columns = range(system.shift.shape[1] - 1)
        between = stacked_triangles(self._gaps(), self._owners, len(self.starts) - 1)
        return np.concatenate([system.plain(columns)[:, 1:], system.plain(columns, between)], axis=1)

    def with_level_rows(self, basis: Array, outputs: int, tables: Array, has_response: bool) -> tuple[Array, Array]:
        """Follows each group's table of `projection.project` with its levels' projected means.

        Returns where each table then starts, and them all.
        """
        owner = self._owners
        width = basis.shape[2]
        levels = np.zeros((len(self.mean), width))
        for j in range(basis.shape[1]):
            levels += self.mean[:, j, None] * basis[owner if len(tables) > 1 else 0, j]
        levels[:, outputs] -= self.mean[:, -1] * has_response
        levels[:, outputs + 1] = 1 / np.where(self.weight[:, 0] > 0, self.weight[:, 0], np.nan)
        levels[self.weight[:, 0] == 0, outputs] = np.nan
        joined = np.empty((tables.size + levels.size) // WIDTH * WIDTH).reshape(-1, WIDTH)
        starts = np.arange(len(tables)) * tables.shape[1] + self.starts[:-1] * width
        is_table = np.zeros(len(joined), bool)
        is_table[(starts[:, None] // WIDTH + np.arange(tables.shape[1] // WIDTH)).ravel()] = True
        joined[is_table] = tables.reshape(-1, WIDTH)
        joined[~is_table] = levels.reshape(-1, WIDTH)
        return starts, joined.ravel()


class LevelsOfOne:
    """As `AbsorbedLevels`. A level's number is its place in the index."""

    def __init__(self, bounds: Array) -> None:
        self.bounds = bounds
        self.owners = [np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))]
        self._weights = np.zeros(bounds[-1] + 1)
        self._df = np.zeros(len(bounds) - 1)

    def include(self, groups: Array, factor: OneFactor) -> None:
        moved = np.repeat(self.bounds[groups] - factor.starts[:-1], np.diff(factor.starts))
        self._weights[np.arange(len(moved)) + moved] = factor.weight[:, 0]
        self._df[groups] = factor.df

    def are_singletons(self, levels: list[Array], weights: Array | float) -> Array:
        return np.asarray(weights >= self._weights.take(levels[0]) * (1 - 1e-14))

    def parameters(self, singletons: Array, is_left_out: Array) -> Array:
        return np.where(is_left_out[0], 0.0, self._df - singletons)
