"""Which levels of a model's factors share rows. The products of their dummies tell, even if a state has no cells."""

import numpy as np

from ..kernels.simd import Array
from ..model.block import Block
from ..model.design import NO_SPANS, Design, Entries
from ..state.spec import CONSTANT

_ROUNDING = 1e-12  # in the product of two dummies that share no row, over that of their lengths


class Meetings:
    """For a block's groups. An absorbed factor's number follows those of the coded ones."""

    def __init__(self, block: Block) -> None:
        design = block.whole_design
        self.counts = design.counts
        sizes = np.diff(design.slots[:, 0], append=len(design.entries.bounds) - 1)
        is_dummy = np.repeat(design.slots[:, 1] == CONSTANT, sizes)
        width = int(is_dummy.sum())
        entries = Entries(np.concatenate([[0], np.cumsum(is_dummy)]), np.arange(width), np.ones(width))
        dummies = Design(
            block.spec, self.counts, design.slots, entries, np.full(width, CONSTANT), np.zeros(width, bool), NO_SPANS
        )
        expansion = block.part.index.expand(block.groups, dummies)
        # The slots without a product come first, so their features are the columns.
        self._slots = {
            slot.factors: slice(design.slots[k, 0], design.slots[k, 0] + sizes[k])
            for slot, k in block.spec.slots.items()
            if slot.product == CONSTANT
        }
        self._starts = expansion.level_starts
        self._level_means = expansion.level_means[:, 1 : 1 + width]
        self._with_absorbed: dict[int, Array] = {}
        self._products = expansion.triangle.transpose(0, 2, 1) @ expansion.triangle
        for position in range(len(self._starts) - 1):  # the triangle is within the absorbed levels
            own = slice(self._starts[position], self._starts[position + 1])
            between = self._level_means[own] * np.sqrt(expansion.level_means[own, :1])
            self._products[position] += between.T @ between

    def _by_levels(self, values: Array, factors: tuple[int, ...]) -> Array:
        """Sums a last axis of all the columns into an axis for each factor."""
        slot = min((each for each in self._slots if set(factors) <= set(each)), key=len)
        leading = list(range(values.ndim - 1))
        cells = values[..., self._slots[slot]].reshape(*values.shape[:-1], *(self.counts[f] for f in reversed(slot)))
        axes = {f: values.ndim + k for k, f in enumerate(reversed(slot))}
        return np.asarray(np.einsum(cells, [*leading, *axes.values()], [*leading, *(axes[f] for f in factors)]))

    def _weights(self, factors: tuple[int, ...]) -> Array:
        return self._by_levels(self._products.diagonal(axis1=1, axis2=2), factors)

    def cells(self, factors: tuple[int, ...]) -> Array:
        """[group, level, level, ...], of factors that are in one term."""
        return self._weights(factors) > 0

    def pairs(self, one: int, other: int) -> Array:
        """[group, level, level]"""
        shared = self._by_levels(self._by_levels(self._products, (one,)).transpose(0, 2, 1), (other,))
        lengths = np.sqrt(self._weights((one,)))[:, :, None] * np.sqrt(self._weights((other,)))[:, None]
        return np.asarray(shared > _ROUNDING * lengths)

    def is_nested(self, child: int, parent: int) -> Array:
        """By group. A parent has more than one level."""
        pairs = self.pairs(child, parent)
        return np.asarray((pairs.sum(axis=2) <= 1).all(axis=1) & (pairs.any(axis=1).sum(axis=1) > 1))

    def with_absorbed(self, factor: int) -> Array:
        """[absorbed level, level], for the absorbed levels of all the groups."""
        if factor not in self._with_absorbed:
            self._with_absorbed[factor] = self._by_levels(self._level_means, (factor,)) > _ROUNDING
        return self._with_absorbed[factor]

    def nests_with_absorbed(self, factor: int) -> tuple[Array, Array]:
        """By group: whether the absorbed factor is nested in this one, and whether it holds it."""
        pairs = self.with_absorbed(factor)
        firsts = self._starts[:-1]
        absorbed_levels = np.add.reduceat(pairs, firsts, dtype=int)  # that each level meets
        is_child = (np.maximum.reduceat(pairs.sum(axis=1), firsts) <= 1) & ((absorbed_levels > 0).sum(axis=1) > 1)
        is_parent = (absorbed_levels <= 1).all(axis=1) & (np.add.reduceat(pairs.any(axis=1), firsts, dtype=int) > 1)
        return is_child, is_parent

    def classes(self, position: int, links: list[tuple[int, int]]) -> tuple[Array, Array]:
        """Each of a group's absorbed levels' class, and a level of each class, as numbered across the groups."""
        if not len(self._starts):
            return np.empty(0, int), np.empty(0, int)
        absorbed = len(self.counts)
        own = slice(self._starts[position], self._starts[position + 1])
        has_rows = self._level_means[own, 0] > 0
        key = np.zeros(len(has_rows), int)
        for linked in (min(link) for link in links if absorbed in link):
            level = self.with_absorbed(linked)[own].argmax(axis=1)
            _, key = np.unique(key * self.counts[linked] + level, return_inverse=True)
        class_of = np.zeros(len(key), int)
        _, firsts, class_of[has_rows] = np.unique(key[has_rows], return_index=True, return_inverse=True)
        return class_of, own.start + np.flatnonzero(has_rows)[firsts]
