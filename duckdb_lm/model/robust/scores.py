"""Robust and clustered errors: a second pass over the rows.

Each row's score is its weight times its residual times z, its coordinates in the fit's orthonormal
basis. The scores, or each cluster's sum of them, go into a triangle like any other rows. In that
basis timestamps lose no digits.

Fit `y ~ x` to x = 1, 2, 3 and y = 1, 2, 6. The slope's coordinate is (x - 2) / √2 and the residuals are
0.5, -1, 0.5, so its scores are -0.354, 0, 0.354. Their length is 0.5, and the slope's HC0 error is 0.5 / √2.
"""

from dataclasses import dataclass

import numpy as np

from ...kernels import update
from ...kernels.digest import words_of
from ...kernels.simd import WIDTH, Array, at, kernel, load, mul, prefetch, splat, start, store
from ...kernels.update import AHEAD
from ...state.levelcheck import check_keys
from ...state.passes import Pass, Size, total_size
from ...state.rows import Rows
from ...state.spec import KeyType
from ..block import Block
from ..fit import Fit
from ..generalised.working import as_fitted, prior_of, response_of
from ..projector import NEARLY_ONE, Projection, Projector, Reader, RowMap
from .sandwich import Bands, Errors, Sandwich
from .sums import ByCluster, ByRow, ByTime, Sample, ScoredRows, Summation
from .twoway import ByTwoClusters

_ROWS, _LEVERAGE_ONE, _SINGLETONS = range(3)  # what is counted for each group
_NO_WORDS = (np.iinfo(np.int64).max, np.iinfo(np.int64).min)


@kernel
def _score(results: Array, weights: Array, group: Array, power: int, z: Array, used: Array, totals: Array) -> None:
    """Turns z into scores. `power` is that of 1 - leverage in the squared residual's divisor."""
    residuals = start(results[1])
    leverages = start(results[2])
    g = -1
    rows = 0.0
    for i in range(len(group)):
        weight = weights[i] if len(weights) else 1.0
        is_used = weight > 0.0 and residuals[i] == residuals[i]
        used[i] = is_used
        factor = 0.0
        if is_used:
            if group[i] != g:
                g = group[i]
                rows = totals[g, _ROWS]
            factor = weight * residuals[i]
            leverage = weight * leverages[i]
            rows = rows + 1.0
            totals[g, _ROWS] = rows
            if power and leverage > NEARLY_ONE:
                factor = 0.0
                totals[g, _LEVERAGE_ONE] += 1.0
            elif power:
                factor /= 1.0 - leverage if power == 2 else np.sqrt(1.0 - leverage)
        else:
            group[i] = 0
        for tile in range(len(z)):
            row = at(start(z), (tile * z.shape[1] + i) * WIDTH)
            store(row, mul(splat(factor), load(row)) if is_used else splat(0.0))


@kernel
def _widen(level: Array, words: Array, is_used: Array, ranges: Array) -> None:
    for i in range(len(level)):
        prefetch(at(start(ranges), 2 * level[min(i + AHEAD, len(level) - 1)]))
        if is_used[i]:
            own = np.uint32(level[i])
            ranges[own, 0] = min(ranges[own, 0], words[i])
            ranges[own, 1] = max(ranges[own, 1], words[i])


@dataclass(frozen=True)
class _Scored:
    totals: Array
    # For each absorbed factor, [cluster column, level, 2]: the least and the greatest word that stands for any of the
    # level's clusters. The factor is nested in that column if they are equal for every level.
    ranges: list[Array]
    summation: Summation


class ScoreSumming(Pass[_Scored, Fit]):
    def __init__(self, reader: Reader, errors: Errors, key_types: tuple[KeyType, ...], is_csv: bool) -> None:
        """`key_types` are those of the clusters, or that of the time."""
        maps = (RowMap.of_scores(block, [block.solution.rank]) for block in Block.each(reader.fit))
        self._projector = Projector(reader, maps, notes=1)
        self._absorbed = self._projector.absorbed
        self._bands = Bands(self._projector.columns[:-1])
        self._errors = errors
        self._key_types = key_types
        self._is_csv = is_csv
        self.row_cost = self._projector.row_cost
        self.row_bytes = len(key_types) * (64 + 16 * self._projector.width)

    def start(self) -> _Scored:
        clusters = len(self._errors.clusters)
        ranges = [np.tile(_NO_WORDS, (clusters, len(factor.owners()), 1)) for factor in self._absorbed.factors]
        return _Scored(np.zeros((self._bands.groups, 3)), ranges, self._summation())

    def _summation(self) -> Summation:
        errors = self._errors
        if errors.time:
            return ByTime(self._bands, self._key_types[0], errors.time, errors.lags)
        if len(errors.clusters) == 2:
            return ByTwoClusters(self._bands, self._key_types)
        if errors.clusters:
            return ByCluster(self._bands, self._key_types[0])
        return ByRow(self._bands, errors.se == "HC1")

    def add(self, state: _Scored, rows: Rows) -> None:
        if not self._bands.groups:
            return
        found = self._projector.project(rows, with_z=True)
        weights = self._working_weights(rows, found)
        is_used = np.empty(rows.count, bool)
        power = {"HC2": 1, "HC3": 2}.get(self._errors.se, 0)
        _score(found.results, weights, found.group, power, found.z, is_used, state.totals)
        if self._absorbed.factors and is_used.any():
            is_alone = is_used & self._absorbed.are_singletons(found.levels, weights if len(weights) else 1.0)
            update.add_at(state.totals, _SINGLETONS, found.group[is_alone], np.empty(0))
            is_used &= ~is_alone
            for c, cluster in enumerate(rows.clusters[: len(self._errors.clusters)]):
                words = np.array(words_of(cluster.identity)).view(np.int64)
                for level, ranges in zip(found.levels, state.ranges, strict=True):
                    _widen(level, words, is_used, ranges[c])
        state.summation.add(ScoredRows(rows, found.z, found.group, is_used))

    def _working_weights(self, rows: Rows, found: Projection) -> Array:
        """Those of the fit's last step, or none for ones. It leaves that step's residuals in the projection."""
        family = self._projector.family
        if family.is_linear:
            return prior_of(rows)
        y = np.array(response_of(rows, self._projector.spec))
        weights, found.results[1] = as_fitted(family, y, family.link(found.results[0]), prior_of(rows))
        return weights

    def merge(self, state: _Scored, other: _Scored) -> None:
        state.totals[:] += other.totals
        for own, theirs in zip(state.ranges, other.ranges, strict=True):
            np.minimum(own[..., 0], theirs[..., 0], out=own[..., 0])
            np.maximum(own[..., 1], theirs[..., 1], out=own[..., 1])
        state.summation.merge(other.summation)

    def size(self, state: _Scored) -> Size:
        counts = Size(state.totals.nbytes + sum(each.nbytes for each in state.ranges), "the robust errors")
        return total_size([counts, state.summation.size()])

    def finish(self, state: _Scored) -> Fit:
        if self._is_csv:
            for values in state.summation.values():
                check_keys("order_by" if self._errors.time else "cluster", values)
        fit = self._projector.fit
        rows, leverage_one, singletons = state.totals.T
        own_rank = self._projector.notes[:-1, 0]  # in which the absorbed levels count as one column
        is_nested = self._are_nested(state.ranges)
        sample = Sample(
            fit,
            n=rows - singletons,
            rank=own_rank + self._absorbed.parameters(singletons, np.zeros_like(is_nested)),
            unnested_rank=own_rank + self._absorbed.parameters(singletons, is_nested),
            has_leverage_one=leverage_one > singletons,  # every singleton has it
        )
        return fit.with_estimate(Sandwich(fit.part.spec, self._errors, *state.summation.finish(sample)))

    def _are_nested(self, ranges: list[Array]) -> Array:
        """[factor, group]"""
        is_nested = np.zeros((len(ranges), self._bands.groups), bool)
        for f, factor in enumerate(self._absorbed.factors):
            for is_split in ranges[f][..., 0] < ranges[f][..., 1]:
                is_nested[f] |= np.bincount(factor.owners()[is_split], minlength=self._bands.groups) == 0
        return is_nested
