"""Finds the levels, and the cells of interactions of factors, whose responses all lie at one end of the range.

Such a cell's own parameter runs off to infinity and fits its rows exactly, so they say nothing about the others.
Leaving them out can separate more. Take these responses, and `y ~ a + b`:

             b = u    b = v
    a = p    0 0      0 0
    a = q    1 1      0 1

One pass finds a = p. Without its rows b = u has only ones, which the next pass finds. A third finds no more.
"""

import math

import numpy as np

from ...kernels.simd import Array
from ...state.spec import CONSTANT, Slot, Spec, Term
from ..block import Bucket
from ..design import Columns
from ..families import Family
from ..fit import Fit
from ..names import level_labels


class SeparatedLevels:
    def __init__(self, fit: Fit, family: Family) -> None:
        part = fit.part
        buckets = list(Bucket.each(fit)) if part.spec.factors and family.takes_bounds and family.link.has_limits else []
        has_constant = bool(buckets and buckets[0].design.has_constant)
        terms = _terms_with_free_cells(part.spec, has_constant) if buckets else []
        self._cells = {k: _Cells(fit, k, buckets) for k in terms}
        self._groups = len(fit.groups)
        self._is_searching = bool(terms)

    def no_sides(self) -> list[Array]:
        """For each term, [cell, side]: whether a row there has that side. None are needed once the search is over."""
        return [np.zeros((len(cells.is_separated), 3), bool) for cells in self._cells.values() if self._is_searching]

    def screen(self, group: Array, codes: Array, sides: Array, has_side: list[Array]) -> Array | None:
        """Which of some rows are kept, or None for all. It notes those rows' sides."""
        needed = [cells for cells in self._cells.values() if self._is_searching or cells.has_separated]
        found = [(cells, cells.of(group, codes)) for cells in needed]
        is_kept = None
        for cells, cell in found:
            if cells.has_separated:
                is_kept = ~cells.is_separated[cell] if is_kept is None else is_kept & ~cells.is_separated[cell]
        kept = slice(None) if is_kept is None else is_kept
        for own, (_, cell) in zip(has_side, found, strict=False):
            own.ravel()[(3 * cell + 1 + sides)[kept]] = True
        return is_kept

    def extend(self, has_side: list[Array]) -> Array:
        """Takes in what the last pass showed. Returns which groups have more separated levels than before it."""
        has_more = np.zeros(self._groups, bool)
        for cells, own in zip(self._cells.values(), has_side, strict=False):
            has_more[cells.owners(cells.extend(own))] = True
        self._is_searching = bool(has_more.any())
        return has_more

    def found(self) -> dict[int, tuple[Array, Array]]:
        return {k: cells.separated() for k, cells in self._cells.items() if cells.has_separated}


def _terms_with_free_cells(spec: Spec, has_constant: bool) -> list[int]:
    """The positions of the terms of factors alone, in which the model can move any one cell by itself."""
    found = []
    spanned: list[set[int]] = [set()] if has_constant else []
    for k, term in enumerate(spec.model.terms):
        if any(i in spec.numerics for i in term.variables):
            continue
        margins = (set(term.variables) - {i} for i in term.variables if i not in term.dummies)
        if spec.indicators(term):
            found.append(k)
        elif all(any(margin <= each for each in spanned) for margin in margins):
            found.append(k)
            spanned.append(set(term.variables))
    return found


class _Cells:
    """Those of one term, numbered from group to group. Within a group the first factor varies fastest."""

    def __init__(self, fit: Fit, position: int, buckets: list[Bucket]) -> None:
        part = fit.part
        term = part.spec.model.terms[position]
        self._factors = part.spec.factors_of(term)
        self._counts = part.index.counts
        sizes = np.where(part.is_fitted, self._counts[:, self._factors].prod(axis=1), 0)
        self._starts = np.concatenate([[0], np.cumsum(sizes)])
        self.is_separated = np.zeros(self._starts[-1], bool)
        self.has_separated = False
        # The cells of an i() that have no column move only together, and only if the model has a constant.
        self._references: list[tuple[Array, bool]] = []
        if part.spec.indicators(term):
            for bucket in buckets:
                cells = self._starts[bucket.groups, None] + _without_column(bucket, bucket.design.terms[position])
                self._references.append((cells, bucket.design.has_constant))

    def of(self, group: Array, codes: Array) -> Array:
        *earlier, last = self._factors
        cell = codes[:, last]
        for f in reversed(earlier):
            cell = cell * self._counts[group, f] + codes[:, f]
        return np.asarray(self._starts.take(group) + cell)

    def owners(self, cells: Array) -> Array:
        return np.asarray(np.searchsorted(self._starts, cells, side="right") - 1)

    def extend(self, has_side: Array) -> Array:
        """The cells that are newly separated."""
        has_rows = has_side.any(axis=1)
        for cells, can_move in self._references:
            has_side[cells] = has_side[cells].any(axis=1, keepdims=True) if can_move else True
        falls, stays, rises = has_side.T
        new = np.flatnonzero(has_rows & ~stays & (falls != rises))
        self.is_separated[new] = True
        self.has_separated |= bool(len(new))
        return new

    def separated(self) -> tuple[Array, Array]:
        cells = np.flatnonzero(self.is_separated)
        groups = self.owners(cells)
        return groups, cells - self._starts[groups]


def _without_column(bucket: Bucket, columns: Columns) -> Array:
    factors = bucket.spec.factors_of(columns.term)
    first = bucket.design.slots[bucket.spec.slots[Slot(factors, CONSTANT)], 0]
    features = first + np.arange(math.prod(bucket.design.counts[f] for f in factors))
    entries = bucket.design.entries
    return np.flatnonzero(~np.isin(features, entries.features[entries.values != 0]))


def separated_names(bucket: Bucket, separated: dict[int, tuple[Array, Array]]) -> list[str]:
    """For its first group, such as 'dest = LEX' and 'a = p and b = u'. A cell within a separated level is not named."""
    named: list[dict[int, str]] = []
    for position, (groups, cells) in separated.items():
        earlier = {frozenset(each.items()) for each in named}
        margins = {frozenset(each) for each in named}
        for cell in _levels_of(bucket, bucket.spec.model.terms[position], cells[groups == bucket.groups[0]]):
            if not any(frozenset((f, cell.get(f)) for f in margin) in earlier for margin in margins):
                named.append(cell)
    return [" and ".join(f"{bucket.spec.factor(f).label} = {level}" for f, level in cell.items()) for cell in named]


def _levels_of(bucket: Bucket, term: Term, cells: Array) -> list[dict[int, str]]:
    factors = bucket.spec.factors_of(term)
    codes = np.unravel_index(cells, [bucket.design.counts[f] for f in factors], order="F")
    labels = [
        level_labels(bucket, f).take(bucket.levels(f)[0, own]).to_pylist()
        for f, own in zip(factors, codes, strict=True)
    ]
    return [dict(zip(factors, each, strict=True)) for each in zip(*labels, strict=True)]
