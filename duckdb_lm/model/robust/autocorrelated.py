"""HAC errors: Newey-West, which on a panel is Driscoll-Kraay.

Scores are summed for each time. Slide a window of L + 1 times along them, from where it holds only the first to where
it holds only the last. Two times that are j apart share L + 1 - j windows, which is L + 1 times Bartlett's weight.
So the windows' sums go into the group's triangle like clusters, and nothing is subtracted.
"""

from typing import Self

import numpy as np

from ... import memory
from ...kernels.simd import Array, kernel
from ...state.keys import Levels
from ...state.passes import Size
from ...state.spec import KeyType
from ...state.textorder import check_order
from .sandwich import Bands
from .sums import Meat, Sample, ScoredRows, ScoreSums, Summation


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
