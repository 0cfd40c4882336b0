"""How many parameters several absorbed factors take.

Two factors have a parameter for each level, less one for each *island*: a set of levels that rows link. With workers
A and B at firms 1 and 2, and C only at firm 3, that is 3 + 3 - 2 = 4. Of more factors, the two with most islands are
counted so, and each other is taken to add its levels less one. A factor that is coarser than another adds nothing.
That is exact unless `dependence` finds the factors entangled, and it then gives their rank if they are not too large.
"""

import numpy as np

from ...kernels.simd import Array
from .pairs import Crossings


class Counting:
    def __init__(self, owners: list[Array], crossings: Crossings, groups: int) -> None:
        self.owners = owners  # each level's group, for each factor
        self.islands = {pair: crossing.islands for pair, crossing in crossings.items()}
        self.ranks = np.full(groups, np.nan)  # of all the dummies, where the count by pairs would be wrong
        self._groups = groups
        sizes = self.levels()
        self.is_redundant = np.zeros(sizes.shape, bool)  # [factor, group]
        for (first, second), crossing in crossings.items():
            pairs = np.bincount(owners[crossing.row_factor], np.diff(crossing.bounds), groups)
            self.is_redundant[second] |= pairs == sizes[first]
            self.is_redundant[first] |= (pairs == sizes[second]) & (pairs != sizes[first])

    def levels(self, kept: list[Array] | None = None) -> Array:
        """[factor, group]: how many there are, or how many are `kept`."""
        owners = self.owners if kept is None else [own[is_kept] for own, is_kept in zip(self.owners, kept, strict=True)]
        return np.array([np.bincount(own, minlength=self._groups) for own in owners])

    def parameters(
        self, kept: list[Array] | None = None, singletons: Array | float = 0.0, is_left_out: Array | bool = False
    ) -> Array:
        """For each group, beyond the intercept. Only the `kept` levels have rows besides the `singletons`.

        `is_left_out` is [factor, group].
        """
        is_counted = ~(self.is_redundant | is_left_out)
        has_rank = np.isfinite(self.ranks) & (is_counted | self.is_redundant).all(axis=0)
        return np.where(has_rank, self.ranks - 1 - singletons, self._by_pairs(kept, is_counted))

    def _by_pairs(self, kept: list[Array] | None, is_counted: Array) -> Array:
        count = (np.maximum(self.levels(kept) - 1, 0) * is_counted).sum(axis=0)
        most_islands = np.ones(self._groups)
        for (first, second), islands in self.islands.items():
            chosen = slice(None) if kept is None else kept[first]
            own = islands[first][chosen]
            owner = np.full(own.max(initial=0) + 1, self._groups)
            owner[own] = self.owners[first][chosen]
            found = np.bincount(owner, minlength=self._groups + 1)[:-1]
            most_islands = np.maximum(most_islands, found * (is_counted[first] & is_counted[second]))
        return np.asarray(count - (most_islands - 1), float)

    def null_vectors(self, random: list[Array]) -> list[Array]:
        """For each factor, [level, vector]: any `random` ones, and one for each pair that has islands in some group.

        That is the island's number in the one factor, and its negative in the other.
        """
        vectors = [[own] for own in random] or [[np.empty((len(own), 0))] for own in self.owners]
        for (first, second), islands in self.islands.items():
            if len(np.unique(islands[second])) > np.count_nonzero(np.bincount(self.owners[second])):
                numbers = {first: islands[first], second: -islands[second]}
                for f, own in enumerate(self.owners):
                    vectors[f].append(numbers.get(f, np.zeros(len(own)))[:, None])
        joined = [np.hstack(own, dtype=float) for own in vectors]
        return joined if joined[0].shape[1] else []
