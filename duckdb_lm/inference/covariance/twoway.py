"""Errors clustered in two ways: the covariance by one, plus that by the other, less that by their pairs.

That can give a combination of the coefficients a negative variance. Then, as in fixest, the negative eigenvalues of
the coefficients' covariance become 1e-16. What is left has a root, and counts as singular.
"""

import numpy as np

from ...kernels.simd import Array
from ...kernels.solve import triangulate
from ...model.block import Block
from ...model.fit import Fit, Sandwich
from ...state.keys import Levels
from .bands import Bands
from .clusters import correction
from .estimator import Sample, ScoredRows
from .intersections import Intersections
from .sums import Budget, ScoreSums

_ROUNDING = 1e-13  # an eigenvalue is zero below this part of the variances that were added
_FLOOR = 1e-16  # fixest's least eigenvalue after a repair, in the coefficients' own units
_REPAIR_ERROR = 1e-7  # the same part, of what a repair may miss zero by


class TwoWay:
    leverage_power = 0

    def __init__(self, values: list[Levels], fit: Fit, bands: Bands, memory_limit: float) -> None:
        budget = Budget(bands, 4, memory_limit)
        self._fit = fit
        self._bands = bands
        self._ways = [ScoreSums(each, bands, budget, "clusters") for each in values]
        self._intersections = [Intersections(width, len(bands.widths), budget) for width in bands.widths]

    def add(self, batch: ScoredRows) -> None:
        split = list(self._bands.split(batch.group, batch.is_used))
        numbers = [way.add(column, batch, split) for way, column in zip(self._ways, batch.rows.cluster, strict=True)]
        for (band, chosen), one, other in zip(split, *numbers, strict=True):
            self._intersections[band].add(batch.scores, chosen, one, other)

    def finish(self, sample: Sample) -> Sandwich:
        bands = self._bands
        triangles, counts = zip(*(way.triangles() for way in self._ways), strict=True)
        fewer = np.minimum(*counts)
        df = np.maximum(fewer - 1, 0.0)
        factor = correction(fewer, sample)
        terms = [bands.sandwich(each, factor, df, df) for each in (*triangles, self._triangles_of_pairs())]
        result = bands.sandwich(bands.new_triangles(), factor, df, np.zeros(bands.groups), *counts)
        for block in Block.each(self._fit):
            if columns := block.solution.aliased.shape[1]:
                root, rank = _root_of_difference(block, [term.roots(block.groups, columns) for term in terms])
                result.max_rank[block.groups] = rank
                _store(result, block.groups, root)
        return result

    def _triangles_of_pairs(self) -> Array:
        triangles = self._bands.new_triangles()
        for band, intersections in enumerate(self._intersections):
            clusters, scores = intersections.finish()
            self._bands.insert(band, scores, self._ways[0].places(band, clusters[0]), triangles)
        return triangles


def _store(sandwich: Sandwich, groups: Array, triangles: Array) -> None:
    width = sandwich.widths[groups[0]]
    row, column = np.triu_indices(triangles.shape[1])
    entries = row * width - row * (row + 1) // 2 + column
    sandwich.triangles[sandwich.starts[groups, None] + entries] = triangles[:, row, column]


def _root_of_difference(block: Block, roots: list[Array]) -> tuple[Array, Array]:
    """The triangle and the rank of each group's two covariances less the third, in the fit's basis."""
    is_kept = ~block.solution.aliased
    is_kept[:, : block.first_shown] = False
    stacked = np.where(is_kept[:, None, :], np.array(roots), 0.0)
    unit = np.abs(stacked).max(axis=(0, 2, 3))  # keeps the squares in range
    is_known = np.isfinite(unit)
    stacked = np.where((is_known & (unit > 0))[:, None, None], stacked / unit[:, None, None], 0.0)
    one, other, pairs = stacked.swapaxes(2, 3) @ stacked
    covariance = one + other - pairs
    size = np.trace(one + other + pairs, axis1=1, axis2=2)[:, None]
    values, vectors = np.linalg.eigh(covariance)
    negatives = (values < -_ROUNDING * size).sum(axis=1)
    is_zero = values <= _ROUNDING * size
    floor_root = np.zeros_like(covariance)
    if (chosen := np.flatnonzero(negatives)).size:
        unit_root = block.solution.plain()[1][chosen] * unit[chosen, None, None]
        repaired, floor_root[chosen] = _repaired(covariance[chosen], unit_root, is_kept[chosen])
        values[chosen], vectors[chosen] = np.linalg.eigh(repaired)
        # A repair leaves just as many positive eigenvalues. If it does not, rounding has spoilt it.
        is_known &= ~(is_zero & (np.abs(values) > _REPAIR_ERROR * size)).any(axis=1)
    root = np.sqrt(np.where(is_zero, 0.0, np.maximum(values, 0.0)))[:, :, None] * vectors.swapaxes(1, 2)
    is_known &= np.isfinite(floor_root).all(axis=(1, 2))
    root = triangulate(np.concatenate([root, np.nan_to_num(floor_root)], axis=1) * is_kept[:, None, :])
    return root * np.where(is_known, unit, np.nan)[:, None, None], (~is_zero).sum(axis=1)


def _repaired(covariance: Array, unit_root: Array, is_kept: Array) -> tuple[Array, Array]:
    """Takes away the negative part of the coefficients' covariance. `unit_root` leads from the basis to them.

    Also returns a root of what the floor adds. That is NaN if it would be most of some coefficient's variance.
    """
    unit_root = np.where(is_kept[:, :, None] & is_kept[:, None, :], unit_root, 0.0)
    scale = np.abs(unit_root).max(axis=(1, 2), keepdims=True)
    unit_root = unit_root / scale + np.eye(is_kept.shape[1]) * ~is_kept[:, None, :]
    # With the largest variances first, the small eigenvalues keep their digits.
    order = np.argsort(-np.abs(unit_root).max(axis=1), axis=1)
    unit_root = np.take_along_axis(unit_root, order[:, None, :], axis=2)
    transposed = unit_root.swapaxes(1, 2)
    values, vectors = np.linalg.eigh(transposed @ covariance @ unit_root)
    positive = np.maximum(values, 0.0)
    raised = np.maximum(_FLOOR / scale[:, 0] ** 2 - positive, 0.0)
    is_mostly_floor = (vectors**2 @ (raised - positive)[:, :, None])[:, :, 0] > 0
    raised[(is_mostly_floor & np.take_along_axis(is_kept, order, axis=1)).any(axis=1)] = np.nan
    directions = np.linalg.solve(transposed, vectors)
    negative = directions * np.sqrt(positive - values)[:, None, :]
    return covariance + negative @ negative.swapaxes(1, 2), (directions * np.sqrt(raised)[:, None, :]).swapaxes(1, 2)
