"""Least-squares problems held as triangles of [X y], one for each group, and their solutions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms, solve, triangulate, unshift
from ..state.spec import DOUBLE_ROUNDING, FLOAT_ROUNDING
from .design import Spans
from .rounding import FloatProducts, powers, powers_of

_EPSILON = 2.0**-52
_PRINTED = 1e-9  # a sum of columns that were written out to ten digits is this close to dependent
_R_TOLERANCE = 1e-7  # a column is never aliased if the kept ones leave this much of its length
_SLACK = 4.0  # over the bound on what rounding can put into a null vector
_FAR = 1e7  # a column's mean over its spread, as for timestamps within minutes of one another


@dataclass(frozen=True)
class System:
    triangle: Array  # [group, row, column], of shifted columns
    shift: Array  # [group, column]
    spans: Spans
    rounding: Array  # of each column's type
    n: Array
    hidden: Array | None = None  # the length of the part of each column that an absorbed factor explains
    floats: FloatProducts = ()  # for each column, if any has a FLOAT in it
    error: float = 0.0  # of each column's whole length: what an iterative solver may have left in it

    def plain(self, columns: Sequence[int] | Array, triangle: Array | None = None) -> Array:
        """Some columns with their shifts undone."""
        triangle = self.triangle if triangle is None else triangle
        result = triangle.take(columns, axis=2)
        spanning, shifted, amount = self.spans
        for position, column in enumerate(columns):
            if len(chosen := np.flatnonzero(shifted == column)):
                rows = slice(spanning[chosen].max() + 1)  # the rest of those columns is zero
                coding = (triangle[:, rows, spanning[chosen]] * amount[chosen]).sum(axis=2)
                result[:, rows, position] += coding * self.shift[:, column, None]
        return result

    def among(self, groups: Array | slice) -> "System":
        hidden = None if self.hidden is None else self.hidden[groups]
        return replace(self, triangle=self.triangle[groups], shift=self.shift[groups], n=self.n[groups], hidden=hidden)

    def reduce(self, columns: Sequence[int]) -> "System":
        """The system of some columns, in a new order. The last of them is the response."""
        spanning, shifted, amount = self.spans
        place = np.full(self.shift.shape[1], len(columns))
        place[columns] = np.arange(len(columns))
        is_lost = np.bincount(shifted[place[spanning] >= place[shifted]], minlength=len(place)) > 0
        lost = np.flatnonzero(is_lost[columns])
        matrix = self.triangle[:, :, columns]
        shift = self.shift[:, columns]
        matrix[:, :, lost] = self.plain(np.take(columns, lost))
        shift[:, lost] = 0.0
        kept = (place[shifted] < len(columns)) & ~is_lost[shifted]
        spans = Spans(place[spanning[kept]], place[shifted[kept]], amount[kept])
        hidden = None if self.hidden is None else self.hidden[:, columns]
        floats = tuple(self.floats[j] for j in columns) if self.floats else ()
        shift = np.ascontiguousarray(shift)
        return System(triangulate(matrix), shift, spans, self.rounding[columns], self.n, hidden, floats, self.error)

    def solve(self, is_off_centre: Array | bool = False) -> "Solution":
        """`is_off_centre` marks columns that stay far from the span of the constant ones, though they are shifted."""
        solution = self._solve(is_off_centre, np.full(self.shift.shape, np.inf))
        if not solution.aliased.any():
            return solution
        # The plain lengths take a while, so they are found only where a column is in doubt.
        caps = _R_TOLERANCE * self.lengths(self.plain(range(self.shift.shape[1])))
        if (solution.aliased & (solution.limits > caps[:, :-1])).any():
            solution = self._solve(is_off_centre, caps)
        if self.floats and powers(self.floats).any():
            # The powers of a rounded total, such as total:x, are rounded totals themselves.
            as_double = replace(self, rounding=self._double_rounding(), floats=())._solve(is_off_centre, caps)
            is_total = powers_of(self.floats, solution.aliased & ~as_double.aliased)
            if is_total.any():
                solution = self._solve(is_off_centre, caps, np.where(is_total, caps, 0.0))
        return solution

    def _double_rounding(self) -> Array:
        return np.where(self.rounding < FLOAT_ROUNDING, self.rounding, DOUBLE_ROUNDING)

    def lengths(self, triangle: Array) -> Array:
        """Of the columns, with their hidden parts."""
        norms = column_norms(triangle)
        return norms if self.hidden is None else np.hypot(norms, self.hidden)

    def _solve(self, is_off_centre: Array | bool, caps: Array, floors: Array | None = None) -> "Solution":
        """`caps` and `floors` bound the residual below which each column is aliased."""
        groups, size, _ = self.triangle.shape
        norms = self.lengths(self.triangle)
        spanning, shifted, amount = self.spans
        codings = np.zeros_like(norms)  # bounds on the lengths of what the shifts multiply
        if len(shifted) and np.bincount(shifted).max() > 1:
            np.add.at(codings.T, shifted, (norms[:, spanning] * np.abs(amount)).T)
        else:
            codings[:, shifted] = norms[:, spanning] * np.abs(amount)
        removed = np.abs(self.shift) * codings
        sizes = norms + removed
        arithmetic = _EPSILON * (8 + np.sqrt(self.n))
        as_double = self._double_rounding()
        is_power = powers(self.floats) if self.floats else np.zeros(size, bool)
        rounding = np.stack([np.where(is_power, as_double, self.rounding), as_double])
        if (is_far := removed > _FAR * norms).any():  # t:x is then within _PRINTED of a multiple of x
            noise = as_double * sizes + arithmetic[:, None] * norms
            follows_far = np.logical_or.accumulate(is_far & (norms > noise), axis=1)
            is_off_centre = is_off_centre | follows_far
        # The length of a numeric column that is not shifted says nothing about its spread.
        limits = np.where((codings > 0) & np.logical_not(is_off_centre) | (self.rounding == 0), _PRINTED * norms, 0.0)
        if floors is not None:
            limits = np.maximum(limits, floors)
        triangle = self.triangle.copy()
        aliased = np.zeros((groups, size - 1), bool)
        vectors = np.zeros((groups, size, size - 1))
        solve(triangle, norms, sizes, arithmetic, self.error, rounding, is_power, caps, limits, aliased, vectors)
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

    def inverse(self) -> Array:
        """[group, basis, column]: the rows that give the orthonormal basis, with zeros for aliased columns."""
        return np.where(self.aliased[:, :, None], 0.0, self.vectors[:, :-1])

    def rounded_sizes(self) -> tuple[Array, Array]:
        """How large the terms are that sum to a row's residual, and to its coordinates. Rounding is in proportion."""
        norms = self.system.lengths(self.system.triangle)
        summed = (np.abs(self.vectors) @ norms[:, :-1, None])[:, :, 0]
        return norms[:, -1] + summed[:, -1], np.where(self.aliased, 0.0, summed[:, :-1]).max(axis=1, initial=1.0)

    def effects(self) -> Array:
        """Q'y: the square of each is what its column adds to the explained sum of squares."""
        return self.system.plain([self.aliased.shape[1]], self.triangle)[:, :-1, 0]

    def shifted_coefficients(self) -> Array:
        """Of the plain response on the shifted columns."""
        spanning, shifted, amount = self.system.spans
        beta = self.vectors[:, -1].copy()
        chosen = shifted == self.aliased.shape[1]
        beta[:, spanning[chosen]] += self.system.shift[:, -1:] * amount[chosen]
        return beta

    def plain(self) -> tuple[Array, Array]:
        """The coefficients, 0 where aliased, and a root M [group, basis, coefficient] of their covariance M'M / σ²."""
        vectors = self.vectors.copy()
        vectors[:, -1] = self.shifted_coefficients()
        unshift(vectors, self.aliased, self.system.shift, *self.system.spans)
        return vectors[:, -1], vectors[:, :-1]

    def is_confounded(self, missing: Array) -> Array:
        """Which coefficients would change if the aliased columns that `missing` marks had values other than zero.

        They are those with a part in such a column's null vector. Rounding of length d in the column moves a
        part by at most d times its standard error for a residual variance of 1.
        """
        groups = np.flatnonzero(missing.any(axis=1))
        if not len(groups):
            return missing
        vectors = self.vectors[groups]
        unshift(vectors, np.zeros_like(missing[groups]), self.system.shift[groups], *self.system.spans)
        unit_errors = column_norms(self.plain()[1][groups])
        rounding = _SLACK * self.limits[groups, :, None] * unit_errors[:, None, :]
        found = np.zeros_like(missing)
        found[groups] = (missing[groups, :, None] & (np.abs(vectors[:, :-1]) > rounding)).any(axis=1)
        return found
