"""How many parameters several absorbed factors take.

Two factors have a parameter for each level, less one for each *island*: a set of levels that rows link. With workers
A and B at firms 1 and 2, and C only at firm 3, that is 3 + 3 - 2 = 4. Of more factors, the two with most islands are
counted so, and each other is taken to add its levels less one. A factor that is coarser than another adds nothing.
That is exact unless the factors are *entangled*. Their rank is then found, if they are not too large.

In `| age + year + cohort`, any two factors are free but for the constant. Yet year less age less cohort is zero in
every row. Such effects, which change no fitted value, are a *null vector*. The solver finds random ones. Where one
varies in more than two factors, the parameters are counted from the rank of the levels' system.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ... import memory
from ...cancel import checkpoint
from ...kernels.simd import Array
from .pairs import Crossings, crossing_of

MOST_LEVELS = 5000  # of a group's factors but its largest, for which the rank is found
_SOLVER_ERROR = 1e-5  # in a null vector of entries near 1
_LEAST_PIVOT = 1e-10  # of the system scaled to a diagonal of 1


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


def is_entangled(null: list[Array], owners: list[Array], groups: int) -> Array:
    """For each group: whether a random null vector varies within more than two factors."""
    varying = np.zeros(groups, int)
    for values, owner in zip(null, owners, strict=True):
        some = np.zeros(groups)
        some[owner] = values
        varying += np.bincount(owner[np.abs(values - some[owner]) > _SOLVER_ERROR], minlength=groups) > 0
    return varying > 2


def ranks(weights: list[Array], owners: list[Array], crossings: Crossings, groups: Array) -> Array:
    """Of the dummies in some groups, in ascending order. `weights` are the levels'."""
    from scipy.linalg.lapack import dpstrf
    from scipy.sparse import diags_array

    found = []
    for factor, products in _products(weights, owners, crossings, groups):
        checkpoint()
        is_largest = factor == np.bincount(factor).argmax()
        scaling = diags_array(products.diagonal() ** -0.5)
        columns = (scaling @ products @ scaling)[:, ~is_largest]
        memory.require(32 * columns.shape[1] ** 2, "counting the absorbed parameters")
        reduced = (columns[~is_largest] - columns[is_largest].T @ columns[is_largest]).toarray()
        is_zero = reduced.diagonal().max() <= _LEAST_PIVOT  # LAPACK takes its first pivot untested
        found.append(is_largest.sum() + (0 if is_zero else dpstrf(reduced.T, _LEAST_PIVOT, overwrite_a=True)[2]))
    return np.array(found, float)


def _products(
    weights: list[Array], owners: list[Array], crossings: Crossings, groups: Array
) -> Iterator[tuple[Array, Any]]:
    """For each group: each level's factor, and the sparse matrix of its dummies' weighted products."""
    from scipy.sparse import block_array, diags_array

    entries = sum(2 * len(crossing.columns) for crossing in crossings.values())
    memory.require(48 * entries, "counting the absorbed parameters")
    factors = range(len(owners))
    blocks = [
        [diags_array(weights[f], format="csr") if f == g else crossing_of(crossings, f, g).matrix(f) for g in factors]
        for f in factors
    ]
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    order = order[np.isin(owner[order], groups)]
    products = block_array(blocks, format="csr")[order][:, order]
    del blocks
    factor = np.repeat(factors, list(map(len, owners)))[order]
    for first, last in pairwise([*np.searchsorted(owner[order], groups), len(order)]):
        yield factor[first:last], products[first:last, first:last]
