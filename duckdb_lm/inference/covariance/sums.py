"""The sum of the scores for each value of a column: a cluster, or a time."""

import threading
from typing import NamedTuple

import numpy as np

from ...kernels.hashtable import grown
from ...kernels.records import add_record, record_of, tiled_row
from ...kernels.simd import WIDTH, Array, kernel, prefetch
from ...kernels.update import AHEAD
from ...state.keys import Combinations, KeyColumn, Levels
from ...state.memory import check_state
from .bands import Bands
from .estimator import ScoredRows


class Budget:
    """The memory of all the parts of one estimator, which holds some `triangles` for each group."""

    def __init__(self, bands: Bands, triangles: int, memory_limit: float) -> None:
        self.limit = memory_limit
        self._sizes: dict[int, int] = {}
        self._total = 0
        self._lock = threading.Lock()
        self.claim(self, triangles * bands.triangle_bytes, f"the robust errors of {bands.groups:,} models")

    def claim(self, part: object, size: int, cause: str) -> None:
        """In place of the part's last claim."""
        with self._lock:
            self._total += size - self._sizes.get(id(part), 0)
            self._sizes[id(part)] = size
            check_state(self._total, self.limit, cause)


@kernel
def _sum_by(scores: Array, chosen: Array, number: Array, sums: Array, is_seen: Array) -> None:
    for k in range(len(chosen)):
        prefetch(record_of(sums, number[min(k + AHEAD, len(number) - 1)]))
        is_seen[np.uint32(number[k])] = True
        add_record(record_of(sums, number[k]), tiled_row(scores, chosen[k]), sums.shape[1], scores.shape[1] * WIDTH)


class Summed(NamedTuple):
    """One band's sums, each with its value and the place of its group."""

    scores: Array
    values: Array
    places: Array


class _BandSums:
    """A value has another sum in each group."""

    def __init__(self, groups: int, width: int) -> None:
        self.lock = threading.Lock()
        self.pairs = Combinations(2 if groups > 1 else 1)
        self.scores = np.zeros((0, width))
        self.is_seen = np.zeros(0, bool)


class ScoreSums:
    """Numbering and summing have a lock each, so that threads overlap. `noun` is what the values are, for errors."""

    def __init__(self, values: Levels, bands: Bands, budget: Budget, noun: str) -> None:
        self._values = values
        self._bands = bands
        self._budget = budget
        self._noun = noun
        self._lock = threading.Lock()
        self._sums = [_BandSums(len(groups), width) for groups, width in zip(bands.members, bands.widths, strict=True)]

    def add(self, column: KeyColumn, batch: ScoredRows, split: list[tuple[int, Array]]) -> list[Array]:
        """`split` is the batch's, by band. Returns the number of each of those rows' sums."""
        with self._lock:
            value = self._values.add(column)
            values = len(self._values)
            self._budget.claim(self, self._values.numbering.nbytes, f"{values:,} {self._noun}")
        numbers = []
        for band, chosen in split:
            own = self._sums[band]
            parts = [value if len(chosen) == len(value) else value[chosen]]
            if own.pairs.width > 1:
                parts.append(self._bands.place[batch.group[chosen]])
            with own.lock:
                number = own.pairs.add(parts)
                if (count := own.pairs.size(values)) > len(own.scores):
                    size = count * (1 + 8 * own.scores.shape[1]) + own.pairs.numbering.nbytes
                    self._budget.claim(own, size, f"{count:,} {self._noun}")
                    own.scores = grown(own.scores, count)
                    own.is_seen = grown(own.is_seen, count)
                _sum_by(batch.scores, chosen, number, own.scores, own.is_seen)
            numbers.append(number)
        return numbers

    def places(self, band: int, numbers: Array) -> Array:
        """Of those sums' groups in the band."""
        pairs = self._sums[band].pairs
        return pairs.table(0)[numbers, 1] if pairs.width > 1 else np.zeros(len(numbers), np.int32)

    def summed(self, band: int) -> Summed:
        own = self._sums[band]
        seen = np.flatnonzero(own.is_seen)
        values = own.pairs.table(0)[seen, 0] if own.pairs.width > 1 else seen
        return Summed(own.scores.take(seen, axis=0), values, self.places(band, seen))

    def triangles(self) -> tuple[Array, Array]:
        """Each group's triangle of its sums, and how many they are."""
        triangles = self._bands.new_triangles()
        count = np.zeros(self._bands.groups)
        for band, groups in enumerate(self._bands.members):
            scores, _, places = self.summed(band)
            self._bands.insert(band, scores, places, triangles)
            count[groups] = np.bincount(places, minlength=len(groups))
        return triangles, count
