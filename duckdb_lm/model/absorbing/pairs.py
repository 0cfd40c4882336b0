"""The total weight of each pair of levels, for each pair of absorbed factors."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ... import memory
from ...cancel import checkpoint
from ...kernels import effects
from ...kernels.simd import Array

_LEAST_WAITING = 1 << 25  # bytes

# Some rows, or sums of them: their levels by factor, and their weights if they have any.
_Batch = tuple[Mapping[int, Array], Array]


@dataclass(frozen=True)
class Crossing:
    """A sparse matrix with a row for each level of one factor, and a column for each of another."""

    row_factor: int
    column_factor: int
    bounds: Array
    columns: Array
    weights: Array
    width: int

    def matrix(self, row_factor: int) -> Any:
        from scipy.sparse import csr_array

        bounds = self.bounds.astype(np.int32) if self.bounds[-1] < 2**31 else self.bounds
        own = csr_array((self.weights, self.columns, bounds), shape=(len(bounds) - 1, self.width))
        return own if row_factor == self.row_factor else own.T.tocsr()

    @cached_property
    def islands(self) -> dict[int, Array]:
        """For each of the two factors, a number for each level. Levels that rows link have the same."""
        parents = np.arange(self.width, dtype=np.int32)
        effects.join_columns(self.bounds, self.columns, parents)
        return {self.column_factor: parents, self.row_factor: parents[self.columns[self.bounds[:-1]]]}

    def as_batch(self, level_of: list[Array]) -> _Batch:
        """With each factor's levels numbered afresh."""
        rows = np.repeat(level_of[self.row_factor][: len(self.bounds) - 1], np.diff(self.bounds))
        effects.renumber(self.columns, level_of[self.column_factor])
        return {self.row_factor: rows, self.column_factor: self.columns}, self.weights

    def with_rows(self, batches: list[_Batch], sizes: list[int]) -> "Crossing":
        """It takes this one's arrays and grows them in place, since a copy would double the memory."""
        bounds = np.zeros(sizes[self.row_factor] + 1, np.int64)
        bounds[1 : len(self.bounds)] = np.diff(self.bounds)
        for levels, _ in batches:
            effects.count_levels(levels[self.row_factor], bounds[1:])
        np.cumsum(bounds, out=bounds)
        ends = bounds[:-1].copy()
        ends[: len(self.bounds) - 1] += np.diff(self.bounds)
        columns = np.require(self.columns, requirements=["OWNDATA", "WRITEABLE"])
        weights = np.require(self.weights, requirements=["OWNDATA", "WRITEABLE"])
        columns.resize(bounds[-1], refcheck=False)
        weights.resize(bounds[-1], refcheck=False)
        effects.spread_rows(self.bounds, bounds, columns, weights)
        for levels, own in batches:
            checkpoint()
            effects.append_entries(levels[self.row_factor], levels[self.column_factor], own, ends, columns, weights)
        width = sizes[self.column_factor]
        effects.sum_duplicates(bounds, columns, weights, np.full(width, -1, np.int64))
        columns.resize(bounds[-1], refcheck=False)
        weights.resize(bounds[-1], refcheck=False)
        return Crossing(self.row_factor, self.column_factor, bounds, columns, weights, width)


Crossings = dict[tuple[int, int], Crossing]  # by the two factors, in ascending order


def crossing_of(crossings: Crossings, one: int, other: int) -> Crossing:
    return crossings[min(one, other), max(one, other)]


class Pairs:
    """Rows wait until they are many, and are then summed by pair. So memory follows the distinct pairs."""

    def __init__(self) -> None:
        self._crossings: Crossings = {}
        self._batches: list[_Batch] = []
        self._waiting = 0  # bytes

    @property
    def nbytes(self) -> int:
        return self._summed_bytes + self._waiting

    @property
    def _summed_bytes(self) -> int:
        return 12 * sum(len(each.columns) for each in self._crossings.values())

    def add(self, levels: Array, weights: Array, sizes: list[int]) -> None:
        """`levels` is [factor, row], and `sizes` are the factors' counts of levels."""
        self._batches.append((dict(enumerate(levels)), weights))
        self._wait(levels.nbytes + weights.nbytes, sizes)

    def _wait(self, more: int, sizes: list[int]) -> None:
        self._waiting += more
        if self._waiting > max(memory.buffer_size(_LEAST_WAITING), self._summed_bytes // 3):
            self.summed(sizes)

    def include(self, other: "Pairs", level_of: list[Array], sizes: list[int]) -> None:
        """Takes over another's arrays. Its level k of factor f is level_of[f][k] here."""
        for levels, _ in other._batches:
            for f, level in levels.items():
                effects.renumber(level, level_of[f])
        more = other.nbytes
        self._batches += [*other._batches, *(each.as_batch(level_of) for each in other._crossings.values())]
        other._batches = []
        other._crossings = {}
        self._wait(more, sizes)

    def summed(self, sizes: list[int]) -> Crossings:
        for pair in combinations(range(len(sizes)), 2):
            if self._crossings.get(pair) and not self._batches:
                continue
            larger, smaller = sorted(pair, key=lambda f: -sizes[f])
            empty = Crossing(larger, smaller, np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), 0)
            batches = [batch for batch in self._batches if batch[0].keys() >= set(pair)]
            self._crossings[pair] = self._crossings.pop(pair, empty).with_rows(batches, sizes)
        self._batches = []
        self._waiting = 0
        return self._crossings
