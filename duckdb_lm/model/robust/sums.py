"""How scores are summed: row by row, or for each cluster or time.

Scores are summed for each time. Slide a window of L + 1 times along them, from where it holds only the first to where
it holds only the last. Two times that are j apart share L + 1 - j windows, which is L + 1 times Bartlett's weight.
So the windows' sums go into the group's triangle like clusters, and nothing is subtracted.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ... import memory
from ...kernels import update
from ...kernels.hashtable import grown
from ...kernels.pointers import add_record, record_of, tiled_row
from ...kernels.simd import WIDTH, Array, kernel, prefetch, tiles
from ...kernels.update import AHEAD
from ...state.keys import Combinations, KeyColumn, Levels
from ...state.passes import Size
from ...state.rows import Rows
from ...state.spec import KeyType
from ...state.textorder import check_order
from ..fit import Fit
from .sandwich import Bands, Packed


@dataclass(frozen=True)
class ScoredRows:
    rows: Rows
    scores: Array  # in tiles; zero for a row that the fit did not use, and it may be overwritten
    group: Array  # 0 for such a row
    is_used: Array  # which singletons are not


@dataclass(frozen=True)
class Sample:
    """Each group's counts as if it had no singletons, the rows that are alone in an absorbed level."""

    fit: Fit
    n: Array
    rank: Array
    unnested_rank: Array  # without the absorbed factors that are nested in a cluster
    has_leverage_one: Array  # in some row; looked for only by HC2 and HC3


class Meat(NamedTuple):
    """As a `Sandwich` has them."""

    triangles: Packed
    df: Array
    max_rank: Array
    counts: Array


class Summation(ABC):
    """One kind of error's part of the state of the pass."""

    @abstractmethod
    def add(self, batch: ScoredRows) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None: ...

    @abstractmethod
    def finish(self, sample: Sample) -> Meat: ...

    @abstractmethod
    def size(self) -> Size: ...

    def values(self) -> list[Levels]:
        """Of each column by which it sums."""
        return []


class ByRow(Summation):
    """HC0 to HC3: every row's score goes into its group's triangle."""

    def __init__(self, bands: Bands, is_hc1: bool) -> None:
        self._bands = bands
        self._is_hc1 = is_hc1
        self._triangles = bands.new_triangles()
        self._spares = [update.Workspace(width) for width in bands.widths]

    def add(self, batch: ScoredRows) -> None:
        bands = self._bands
        if len(bands.widths) == 1:  # the scores need no sorting, and so no copy
            own = bands.triangles_of(0, self._triangles)
            update.insert_rows(batch.scores, batch.group, bands.widths[0], own, self._spares[0])
            return
        for band, chosen in bands.split(batch.group, batch.is_used):
            width = bands.widths[band]
            scores = batch.scores[: tiles(width)].take(chosen, axis=1)
            places = bands.place[batch.group[chosen]]
            update.insert_rows(scores, places, width, bands.triangles_of(band, self._triangles), self._spares[band])

    def merge(self, other: Self) -> None:
        for band, width in enumerate(self._bands.widths):
            own, theirs = (self._bands.triangles_of(band, each._triangles) for each in (self, other))
            update.join_triangles(own, theirs, width)

    def finish(self, sample: Sample) -> Meat:
        df = sample.n - sample.rank
        factor = np.where(sample.has_leverage_one | (df <= 0), np.nan, sample.n / df if self._is_hc1 else 1.0)
        return Meat(self._bands.packed(self._triangles, factor), df, sample.n, np.zeros((len(df), 2)))

    def size(self) -> Size:
        return Size(self._triangles.nbytes, f"the robust errors of {self._bands.groups:,} models")


@kernel
def _sum_by(scores: Array, chosen: Array, number: Array, sums: Array, is_seen: Array) -> None:
    for k in range(len(chosen)):
        prefetch(record_of(sums, number[min(k + AHEAD, len(number) - 1)]))
        is_seen[np.uint32(number[k])] = True
        add_record(record_of(sums, number[k]), tiled_row(scores, chosen[k]), sums.shape[1], scores.shape[1] * WIDTH)


@kernel
def _merge_sums(others: Array, chosen: Array, number: Array, sums: Array, is_seen: Array) -> None:
    for k in range(len(chosen)):
        prefetch(record_of(sums, number[min(k + AHEAD, len(number) - 1)]))
        is_seen[np.uint32(number[k])] = True
        add_record(record_of(sums, number[k]), record_of(others, chosen[k]), sums.shape[1], WIDTH)


class _BandSums:
    """A value has another sum in each group."""

    def __init__(self, groups: int, width: int) -> None:
        self.pairs = Combinations(2 if groups > 1 else 1)
        self.scores = np.zeros((0, width))
        self.is_seen = np.zeros(0, bool)

    def number(self, value: Array, place: Array | None, values: int) -> Array:
        """`place` is each group's in the band, if that has several."""
        number = self.pairs.add([value] if place is None or self.pairs.width == 1 else [value, place])
        self.scores = grown(self.scores, self.pairs.size(values))
        self.is_seen = grown(self.is_seen, len(self.scores))
        return number

    def seen(self) -> tuple[Array, Array, Array]:
        """The numbers of the sums that have rows, with their values and their groups' places."""
        seen = np.flatnonzero(self.is_seen)
        if self.pairs.width == 1:
            return seen, seen, np.zeros(len(seen), np.int32)
        return seen, self.pairs.table(0)[seen, 0], self.pairs.table(0)[seen, 1]


class ScoreSums:
    """The sum of the scores for each value of a column, in each group."""

    def __init__(self, key_type: KeyType, bands: Bands) -> None:
        self.values = Levels(key_type)
        self._bands = bands
        self._sums = [_BandSums(len(groups), width) for groups, width in zip(bands.members, bands.widths, strict=True)]

    def size(self, noun: str) -> Size:
        """With the triangles that they end in. `noun` is what the values are."""
        counts = [own.pairs.size(len(self.values)) for own in self._sums]
        sums = sum(n * (1 + 8 * own.scores.shape[1]) + own.pairs.numbering.nbytes for n, own in zip(counts, self._sums))  # noqa: B905
        return Size(sums + self.values.numbering.nbytes + self._bands.triangle_bytes, f"{sum(counts):,} {noun}")

    def add(self, column: KeyColumn, batch: ScoredRows, split: list[tuple[int, Array]]) -> list[Array]:
        """`split` is the batch's, by band. Returns the number of each of those rows' sums."""
        value = self.values.add(column)
        numbers = []
        for band, chosen in split:
            own = self._sums[band]
            place = self._bands.place[batch.group[chosen]] if own.pairs.width > 1 else None
            numbers.append(own.number(value if len(chosen) == len(value) else value[chosen], place, len(self.values)))
            _sum_by(batch.scores, chosen, numbers[-1], own.scores, own.is_seen)
        return numbers

    def merge(self, other: "ScoreSums") -> list[Array]:
        """Returns, for each band, the numbers here of the other's sums."""
        value_of = self.values.add(other.values.column())
        number_of = []
        for own, theirs in zip(self._sums, other._sums, strict=True):
            seen, value, place = theirs.seen()
            number = own.number(value_of[value], place, len(self.values))
            _merge_sums(theirs.scores, seen, number, own.scores, own.is_seen)
            number_of.append(np.zeros(len(theirs.is_seen), np.int32))
            number_of[-1][seen] = number
        return number_of

    def places(self, band: int, numbers: Array) -> Array:
        """Of those sums' groups in the band."""
        pairs = self._sums[band].pairs
        return pairs.table(0)[numbers, 1] if pairs.width > 1 else np.zeros(len(numbers), np.int32)

    def summed(self, band: int) -> tuple[Array, Array, Array]:
        """One band's sums, each with its value and the place of its group."""
        seen, values, places = self._sums[band].seen()
        return self._sums[band].scores.take(seen, axis=0), values, places

    def triangles(self) -> tuple[Array, Array]:
        """Each group's triangle of its sums, and how many they are."""
        triangles = self._bands.new_triangles()
        count = np.zeros(self._bands.groups)
        for band, groups in enumerate(self._bands.members):
            scores, _, places = self.summed(band)
            self._bands.insert(band, scores, places, triangles)
            count[groups] = np.bincount(places, minlength=len(groups))
        return triangles, count


def correction(clusters: Array, sample: Sample) -> Array:
    """What each group's clustered covariance is multiplied by, as in fixest. NaN where it has none."""
    factor = clusters / (clusters - 1) * (sample.n - 1) / (sample.n - sample.unnested_rank)
    return np.where((clusters > 1) & (sample.n > sample.rank), factor, np.nan)


class ByCluster(Summation):
    """Each cluster's sum of scores goes into its group's triangle.

    Put the three rows of the example in `scores` in clusters a, a, b. The slope's sums are -0.354 and 0.354, of
    length 0.5. For G = 2 clusters, n = 3 rows and k = 2 parameters, the variance is multiplied by
    G / (G - 1) * (n - 1) / (n - k) = 4. So the slope's error is 2 * 0.5 / √2 = 0.707, on G - 1 degrees of freedom.
    """

    def __init__(self, bands: Bands, key_type: KeyType) -> None:
        self._bands = bands
        self._sums = ScoreSums(key_type, bands)

    def add(self, batch: ScoredRows) -> None:
        self._sums.add(batch.rows.clusters[0], batch, list(self._bands.split(batch.group, batch.is_used)))

    def merge(self, other: Self) -> None:
        self._sums.merge(other._sums)

    def finish(self, sample: Sample) -> Meat:
        triangles, count = self._sums.triangles()
        df = np.maximum(count - 1, 0.0)  # also the most restrictions, since the clusters' sums add up to zero
        return Meat(self._bands.packed(triangles, correction(count, sample)), df, df, np.column_stack([count, 0 * df]))

    def size(self) -> Size:
        return self._sums.size("clusters")

    def values(self) -> list[Levels]:
        return [self._sums.values]


@kernel
def _window_sums(scores: Array, order: Array, times: Array, lags: Array, out: Array) -> None:
    """`order` sorts the scores by group and time. Each group has its `times` plus its `lags` rows of `out`."""
    first = 0
    row = 0
    for g in range(len(times)):
        for t in range(times[g] + lags[g]):
            for j in range(scores.shape[1]):
                total = out[row - 1, j] if t else 0.0
                if t > lags[g]:
                    total -= scores[order[first + t - lags[g] - 1], j]
                if t < times[g]:
                    total += scores[order[first + t], j]
                out[row, j] = total
            row += 1
        first += times[g]


def default_lags(times: Array) -> Array:
    return np.floor(4 * (times / 100) ** (2 / 9) + 1e-12).astype(np.int64)  # at 51,200 times it is exactly 16


class ByTime(Summation):
    def __init__(self, bands: Bands, key_type: KeyType, order_by: str, lags: int | None) -> None:
        self._order_by = order_by
        self._lags = lags
        self._bands = bands
        self._sums = ScoreSums(key_type, bands)

    def add(self, batch: ScoredRows) -> None:
        assert batch.rows.time
        self._sums.add(batch.rows.time, batch, list(self._bands.split(batch.group, batch.is_used)))

    def merge(self, other: Self) -> None:
        self._sums.merge(other._sums)

    def size(self) -> Size:
        return self._sums.size("times")

    def values(self) -> list[Levels]:
        return [self._sums.values]

    def finish(self, sample: Sample) -> Meat:
        check_order(self._order_by, self._sums.values)
        bands = self._bands
        ranks = self._sums.values.ranks()
        triangles = bands.new_triangles()
        times, lags = np.zeros((2, bands.groups), np.int64)
        for band, groups in enumerate(bands.members):
            scores, values, places = self._sums.summed(band)
            times[groups] = np.bincount(places, minlength=len(groups))
            lags[groups] = default_lags(times[groups]) if self._lags is None else self._lags
            # Longer windows would only repeat the sum of all the scores, which is zero.
            reach = np.minimum(lags[groups], np.maximum(times[groups] - 1, 0))
            owners = np.repeat(np.arange(len(groups), dtype=np.int32), times[groups] + reach)
            memory.require(self.size().nbytes + 16 * len(owners) * scores.shape[1], f"{len(scores):,} times")
            windows = np.empty((len(owners), scores.shape[1]))
            order = np.argsort(places.astype(np.int64) * len(ranks) + ranks[values])
            _window_sums(scores, order, times[groups], reach, windows)
            bands.insert(band, windows, owners, triangles)
        df = sample.n - sample.rank
        factor = np.where((times > 1) & (df > 0), sample.n / df / (lags + 1), np.nan)
        max_rank = np.maximum(times - 1, 0.0)
        counts = np.column_stack([times, lags]).astype(float)
        return Meat(bands.packed(triangles, factor), np.minimum(df, max_rank), max_rank, counts)
