"""Clustered errors, with fixest's corrections: each cluster's sum of scores goes into its group's triangle.

Put the three rows of the example in `scores` in clusters a, a, b. The slope's sums are -0.354 and 0.354, of
length 0.5. For G = 2 clusters, n = 3 rows and k = 2 parameters, the variance is multiplied by
G / (G - 1) * (n - 1) / (n - k) = 4. So the slope's error is 2 * 0.5 / √2 = 0.707, on G - 1 degrees of freedom.
"""

import numpy as np

from ...kernels.simd import Array
from ...model.fit import Sandwich
from ...state.keys import Levels
from .bands import Bands
from .estimator import Sample, ScoredRows
from .sums import Budget, ScoreSums


def correction(clusters: Array, sample: Sample) -> Array:
    """What each group's covariance is multiplied by. NaN where it has none."""
    factor = clusters / (clusters - 1) * (sample.n - 1) / (sample.n - sample.unnested_rank)
    return np.where((clusters > 1) & (sample.n > sample.rank), factor, np.nan)


class Clustered:
    leverage_power = 0

    def __init__(self, values: Levels, bands: Bands, memory_limit: float) -> None:
        self._bands = bands
        self._sums = ScoreSums(values, bands, Budget(bands, 1, memory_limit), "clusters")

    def add(self, batch: ScoredRows) -> None:
        self._sums.add(batch.rows.cluster[0], batch, list(self._bands.split(batch.group, batch.is_used)))

    def finish(self, sample: Sample) -> Sandwich:
        triangles, count = self._sums.triangles()
        df = np.maximum(count - 1, 0.0)
        max_rank = df  # the clusters' sums add up to zero
        return self._bands.sandwich(triangles, correction(count, sample), df, max_rank, count)
