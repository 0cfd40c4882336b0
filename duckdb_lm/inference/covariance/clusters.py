"""Clustered errors, with fixest's corrections: each cluster's sum of scores goes into its group's triangle.

Put the three rows of the example in `scores` in clusters a, a, b. The slope's sums are -0.354 and 0.354, of
length 0.5. For G = 2 clusters, n = 3 rows and k = 2 parameters, the variance is multiplied by
G / (G - 1) * (n - 1) / (n - k) = 4. So the slope's error is 2 * 0.5 / √2 = 0.707, on G - 1 degrees of freedom.
"""

import threading

import numpy as np

from ...kernels import update
from ...kernels.hashtable import grown
from ...kernels.simd import WIDTH, Array, kernel, tiles
from ...model.fit import Sandwich
from ...state.keys import Combinations, Levels
from ...state.memory import check_state
from ...state.spec import KeyType
from .bands import Bands
from .estimator import Sample, ScoredRows


@kernel
def _sum_by(scores: Array, chosen: Array, cluster: Array, sums: Array, rows: Array) -> None:
    for k in range(len(chosen)):
        rows[cluster[k]] += 1
        for tile in range(sums.shape[1]):
            for lane in range(WIDTH):
                sums[cluster[k], tile, lane] += scores[tile, chosen[k], lane]


class _Sums:
    """The clusters of one band. A value of the cluster column is another cluster in each group."""

    def __init__(self, groups: int, width: int) -> None:
        self._pairs = Combinations(2 if groups > 1 else 1)
        self.count = 0
        self.scores = np.zeros((0, tiles(width), WIDTH))
        self.rows = np.zeros(0, np.int64)

    @property
    def nbytes(self) -> int:
        return self.count * 8 * (1 + WIDTH * self.scores.shape[1]) + self._pairs.numbering.nbytes

    def number(self, value: Array, place: Array, values: int) -> Array:
        """Each row's cluster. Its memory is not yet taken, so that it can be refused."""
        cluster = self._pairs.add([value, place][: self._pairs.width])
        self.count = self._pairs.size(values)
        return cluster

    def add(self, scores: Array, chosen: Array, cluster: Array) -> None:
        self.scores = grown(self.scores, self.count)
        self.rows = grown(self.rows, self.count)
        _sum_by(scores, chosen, cluster, self.scores, self.rows)

    def places(self, clusters: Array) -> Array:
        """Of their groups in the band."""
        return self._pairs.table(0)[clusters, 1] if self._pairs.width > 1 else np.zeros(len(clusters), np.int32)


class Clustered:
    leverage_power = 0

    def __init__(self, kind: KeyType, bands: Bands, memory_limit: float) -> None:
        check_state(bands.triangle_bytes, memory_limit, f"the clustered errors of {bands.groups:,} models")
        self._bands = bands
        self._memory_limit = memory_limit
        self._lock = threading.Lock()
        self.values = Levels(kind)
        self._sums = [_Sums(len(groups), width) for groups, width in zip(bands.members, bands.widths, strict=True)]

    def add(self, batch: ScoredRows) -> None:
        assert batch.rows.cluster
        with self._lock:
            value = self.values.add(batch.rows.cluster)
            for band, chosen in self._bands.split(batch.group, batch.is_used):
                group = batch.group[chosen]
                cluster = self._sums[band].number(value[chosen], self._bands.place[group], len(self.values))
                self._check_memory()
                self._sums[band].add(batch.scores, chosen, cluster)

    def _check_memory(self) -> None:
        size = self._bands.triangle_bytes + self.values.numbering.nbytes + sum(sums.nbytes for sums in self._sums)
        check_state(size, self._memory_limit, f"{sum(sums.count for sums in self._sums):,} clusters")

    def finish(self, sample: Sample) -> Sandwich:
        bands = self._bands
        triangles = bands.new_triangles()
        count = np.zeros(bands.groups)
        for band, (sums, width) in enumerate(zip(self._sums, bands.widths, strict=True)):
            used = np.flatnonzero(sums.rows)
            places = sums.places(used)
            scores = np.ascontiguousarray(sums.scores[used].transpose(1, 0, 2))
            update.insert_rows(scores, places, width, bands.triangles_of(band, triangles), update.Workspace(width))
            count[bands.members[band]] = np.bincount(places, minlength=len(bands.members[band]))
        correction = count / (count - 1) * (sample.n - 1) / (sample.n - sample.unnested_rank)
        factor = np.where((count > 1) & (sample.n > sample.rank), correction, np.nan)
        df = np.maximum(count - 1, 0.0)
        return bands.sandwich(triangles, factor, df, max_rank=df)  # the clusters' sums add up to zero
