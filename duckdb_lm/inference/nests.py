"""Averages a nested factor only within the one that holds it, as emmeans does.

With subjects 1 to 3 in one arm and 4 to 8 in the other, the first arm's mean gives each of its own subjects a third.
A mean over both arms gives those a sixth each, and the others a tenth.

A factor is nested in its *parents*: by the rows, if each of its levels meets only one level of a parent; or by the
formula, if it is in no term without them, as in `arm / subject`. Each nested factor has a table of its levels' weights
given its parents', and a combination of levels has the product of those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ..kernels.simd import Array
from ..model.block import Block
from ..model.design import NO_SPANS, Design, Entries
from ..state.spec import CONSTANT, Spec
from .reference import MOST_NUMBERS

_ROUNDING = 1e-12  # in the product of two dummies that share no row, over that of their lengths

_Table = tuple[Array, tuple[int, ...]]  # with the factor of each axis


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


class Coded(NamedTuple):
    factor: int | None
    matrix: Array  # [level, column], with one row if there is no factor


@dataclass(frozen=True)
class Nest:
    """One group's weights. Means are in the order of the `shown` factors' combinations, the first varying fastest."""

    tables: list[_Table]
    shown: Sequence[int]
    counts: Sequence[int]  # of each factor's levels. An absorbed factor is the last, and has classes for levels
    class_of: Array  # each absorbed level's. Those of one class have the same parents and no children

    @property
    def exists(self) -> Array:
        """Which means are of levels that go together."""
        return np.asarray(self._sum([])[:, 0] > 0)

    @property
    def class_shares(self) -> Array:
        """[mean, class]"""
        return self.averaged([Coded(len(self.counts) - 1, np.eye(self.counts[-1]))])

    def averaged(self, codings: list[Coded]) -> Array:
        """[mean, column]: a term's columns, of which the first variable's vary fastest."""
        total = self._sum([])
        return np.asarray(self._sum(codings) / np.where(total > 0, total, 1.0))

    def _sum(self, codings: list[Coded]) -> Array:
        axes: dict[Any, int] = {}

        def numbered(*names: Any) -> list[int]:
            return [axes.setdefault(name, len(axes)) for name in names]

        linked = {f for _, factors in self.tables for f in factors}
        operands: list[Any] = [1.0, []]
        for table, factors in (*self.tables, *((np.ones(self.counts[f]), (f,)) for f in self.shown)):
            operands += [table, numbered(*factors)]
        for k, (f, matrix) in enumerate(codings):
            if f in linked or f in self.shown:
                operands += [matrix, numbered(f, ("column", k))]
            else:
                operands += [matrix.mean(axis=0), numbered(("column", k))]
        result = numbered(*reversed(self.shown), *(("column", k) for k in reversed(range(len(codings)))))
        sums = np.einsum(*operands, result, optimize=("greedy", MOST_NUMBERS))
        return np.asarray(sums.reshape(math.prod(self.counts[f] for f in self.shown), -1))


def find_nests(block: Block, shown: Sequence[int], held: set[int]) -> dict[int, Nest]:
    """By the position of each group that has a nested factor. The `held` factors are not averaged over."""
    spec = block.spec
    in_terms = {f for term in spec.model.terms for f in spec.factors_of(term)}
    free = [f for f in sorted(in_terms - held) if block.design.counts[f] > 1]
    absorbs = bool(len(block.expansion.level_starts))  # only then does the state show which levels they meet
    if len(free) + absorbs < 2:
        return {}
    meetings = Meetings(block)
    by_rows = {(child, parent): meetings.is_nested(child, parent) for child, parent in permutations(free, 2)}
    if absorbs:
        for f in free:
            by_rows[spec.coded, f], by_rows[f, spec.coded] = meetings.nests_with_absorbed(f)
    by_formula = _parents_in_formula(spec, free)
    has_nest = np.any(list(by_rows.values()), axis=0)
    for child, parents in by_formula.items():
        has_nest |= ~meetings.cells((child, *parents)).reshape(len(has_nest), -1).all(axis=1)
    nests = {}
    for position in np.flatnonzero(has_nest).tolist():
        pairs = [pair for pair, is_nested in by_rows.items() if is_nested[position]]
        links = [(a, b) for a, b in pairs if a > b or (b, a) not in pairs]  # of two alike, the later is the child
        if nest := _nest(meetings, position, links, by_formula, shown):
            nests[position] = nest
    return nests


def _parents_in_formula(spec: Spec, free: list[int]) -> dict[int, tuple[int, ...]]:
    terms = [set(spec.factors_of(term)) for term in spec.model.terms]
    partners = {f: set(free).intersection(*(term for term in terms if f in term)) for f in free}
    parents = {f: tuple(g for g in sorted(partners[f]) if f not in partners[g]) for f in free}
    return {f: own for f, own in parents.items() if own}


def _nest(
    meetings: Meetings, position: int, links: list[tuple[int, int]], by_formula: dict[int, tuple[int, ...]],
    shown: Sequence[int],
) -> Nest | None:  # fmt: skip
    """`links` are the children and parents by the rows. None if the tables would be too large."""
    fixed = {*shown, *(parent for child, parent in links if child in shown)}  # whose level each mean decides
    direct = [(a, c) for a, c in links if not any((a, b) in links and (b, c) in links for b, _ in links)]
    absorbed = len(meetings.counts)
    class_of, first_levels = meetings.classes(position, direct)
    counts = (*meetings.counts, len(first_levels))
    tables = []
    for child in dict.fromkeys(child for child, _ in direct):
        parents = tuple(parent for each, parent in direct if each == child)
        if math.prod(counts[f] for f in (child, *parents)) > MOST_NUMBERS:
            return None
        meets = np.ones(counts[child], bool)
        for parent in parents:
            if absorbed in (child, parent):
                pairs = meetings.with_absorbed(min(child, parent))[first_levels]
                pairs = pairs if child == absorbed else pairs.T
            else:
                pairs = meetings.pairs(child, parent)[position]
            meets = meets[..., None] & pairs.reshape(len(pairs), *[1] * (meets.ndim - 1), -1)
        tables.append((meets * 1.0 if child in fixed else _equal_within(meets), (child, *parents)))
    for child, parents in by_formula.items():
        if child not in fixed and not any(child in link for link in direct):
            tables.append((_equal_within(meetings.cells((child, *parents))[position]), (child, *parents)))
    return Nest(tables, shown, counts, class_of)


def _equal_within(meets: Array) -> Array:
    """Weights along the first axis. Parents that hold no level get them all, which no fit can estimate."""
    meets = meets | ~meets.any(axis=0)
    return np.asarray(meets / meets.sum(axis=0))
