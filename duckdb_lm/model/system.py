"""Least-squares problems held as triangles of [X y], one for each group, and their solutions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..linalg.lanes import Array
from ..linalg.solve import column_norms, solve, triangulate, unshift
from .design import Spans

_EPSILON = 2.0**-52
_PRINTED = 1e-9  # a sum of columns that were written out to ten digits is this close to dependent
_FAR = 1e7  # a column's mean over its spread, as for timestamps within minutes of one another


@dataclass(frozen=True)
class System:
    triangle: Array  # [group, row, column], of shifted columns
    shift: Array  # [group, column]
    spans: Spans
    rounding: Array  # of each column's type
    n: Array
    hidden: Array | None = None  # the length of the part of each column that an absorbed factor explains

    def plain(self, columns: Sequence[int] | Array, triangle: Array | None = None) -> Array:
        """Some columns with their shifts undone."""
        triangle = self.triangle if triangle is None else triangle
        result, (spanning, shifted, amount) = triangle.take(columns, axis=2), self.spans
        for position, column in enumerate(columns):
            if len(chosen := np.flatnonzero(shifted == column)):
                rows = slice(spanning[chosen].max() + 1)  # the rest of those columns is zero
                coding = (triangle[:, rows, spanning[chosen]] * amount[chosen]).sum(axis=2)
                result[:, rows, position] += coding * self.shift[:, column, None]
        return result

    def among(self, groups: Array | slice) -> "System":
        hidden = None if self.hidden is None else self.hidden[groups]
        return System(self.triangle[groups], self.shift[groups], self.spans, self.rounding, self.n[groups], hidden)

    def reduce(self, columns: Sequence[int]) -> "System":
        """The system of some columns, in a new order. The last of them is the response."""
        spanning, shifted, amount = self.spans
        place = np.full(self.shift.shape[1], len(columns))
        place[columns] = np.arange(len(columns))
        is_lost = np.bincount(shifted[place[spanning] >= place[shifted]], minlength=len(place)) > 0
        lost = np.flatnonzero(is_lost[columns])
        matrix, shift = self.triangle[:, :, columns], self.shift[:, columns]
        matrix[:, :, lost], shift[:, lost] = self.plain(np.take(columns, lost)), 0.0
        kept = (place[shifted] < len(columns)) & ~is_lost[shifted]
        spans = Spans(place[spanning[kept]], place[shifted[kept]], amount[kept])
        hidden = None if self.hidden is None else self.hidden[:, columns]
        return System(triangulate(matrix), np.ascontiguousarray(shift), spans, self.rounding[columns], self.n, hidden)

    def solve(self, is_off_centre: Array | bool = False) -> "Solution":
        """`is_off_centre` marks columns that stay far from the span of the constant ones, though they are shifted."""
        groups, size, _ = self.triangle.shape
        norms = column_norms(self.triangle)
        if self.hidden is not None:
            norms = np.hypot(norms, self.hidden)
        spanning, shifted, amount = self.spans
        codings = np.zeros_like(norms)  # bounds on the lengths of what the shifts multiply
        if len(shifted) and np.bincount(shifted).max() > 1:
            np.add.at(codings.T, shifted, (norms[:, spanning] * np.abs(amount)).T)
        else:
            codings[:, shifted] = norms[:, spanning] * np.abs(amount)
        removed = np.abs(self.shift) * codings
        noise = self.rounding * (norms + removed) + _EPSILON * (8 + np.sqrt(self.n))[:, None] * norms
        if (is_far := removed > _FAR * norms).any():  # t:x is then within _PRINTED of a multiple of x
            follows_far = np.logical_or.accumulate(is_far & (norms > noise), axis=1)
            is_off_centre = is_off_centre | follows_far
        # The length of a numeric column that is not shifted says nothing about its spread.
        limits = np.where((codings > 0) & np.logical_not(is_off_centre) | (self.rounding == 0), _PRINTED * norms, 0.0)
        triangle, aliased = self.triangle.copy(), np.zeros((groups, size - 1), bool)
        vectors = np.zeros((groups, size, size - 1))
        solve(triangle, norms, noise, limits, aliased, vectors)
        return Solution(self, triangle, aliased, limits[:, :-1], vectors, size - 1 - aliased.sum(axis=1))


@dataclass(frozen=True)
class Solution:
    system: System
    triangle: Array  # with a row of zeros for each aliased column
    aliased: Array
    limits: Array  # the residual below which each column is aliased
    vectors: Array  # for shifted columns: the inverse's columns or null vectors, then the coefficients
    rank: Array

    @property
    def is_deficient(self) -> Array:
        return np.asarray(self.rank < self.aliased.shape[1])

    def effects(self) -> Array:
        """Q'y: the square of each is what its column adds to the explained sum of squares."""
        return self.system.plain([self.aliased.shape[1]], self.triangle)[:, :-1, 0]

    def shifted_coefficients(self) -> Array:
        """Of the plain response on the shifted columns."""
        spanning, shifted, amount = self.system.spans
        beta, chosen = self.vectors[:, -1].copy(), shifted == self.aliased.shape[1]
        beta[:, spanning[chosen]] += self.system.shift[:, -1:] * amount[chosen]
        return beta

    def plain(self) -> tuple[Array, Array]:
        """The coefficients, 0 where aliased, and a root M [group, basis, coefficient] of their covariance M'M / σ²."""
        vectors = self.vectors.copy()
        vectors[:, -1] = self.shifted_coefficients()
        unshift(vectors, self.aliased, self.system.shift, *self.system.spans)
        return vectors[:, -1], vectors[:, :-1]
