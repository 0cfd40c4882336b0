"""Errors clustered in two ways: the covariance by one, plus that by the other, less that by their pairs.

That can give a combination of the coefficients a negative variance. Then, as in fixest, the negative eigenvalues of
the coefficients' covariance become 1e-16. What is left has a root, and counts as singular.
"""

from typing import NamedTuple, Self

import numpy as np

from ... import memory
from ...cancel import checkpoint
from ...kernels.effects import renumber
from ...kernels.pointers import add_record, copy_record, record_of, tiled_row
from ...kernels.simd import WIDTH, Array, kernel, prefetch
from ...kernels.solve import triangulate
from ...state.keys import Levels
from ...state.passes import Size, total_size
from ...state.spec import KeyType
from ..block import Block
from .sandwich import Bands
from .sums import Meat, Sample, ScoredRows, ScoreSums, Summation, correction

_LEAST_WAITING = 1 << 27  # bytes

_ROUNDING = 1e-13  # an eigenvalue is zero below this part of the variances that were added
_FLOOR = 1e-16  # fixest's least eigenvalue after a repair, in the coefficients' own units
_REPAIR_ERROR = 1e-7  # the same part, of what a repair may miss zero by


class PairSums(NamedTuple):
    clusters: Array  # [way, entry]
    scores: Array  # [entry, column]

    @property
    def nbytes(self) -> int:
        return int(self.clusters.nbytes + self.scores.nbytes)


@kernel
def _untile(scores: Array, chosen: Array, out: Array) -> None:
    for k in range(len(chosen)):
        copy_record(record_of(out, k), tiled_row(scores, chosen[k]), out.shape[1], scores.shape[1] * WIDTH)


@kernel
def _count(major: Array, counts: Array) -> None:
    for i in range(len(major)):
        counts[major[i]] += 1


@kernel
def _scatter(major: Array, minor: Array, scores: Array, ends: Array, minors: Array, out: Array) -> None:
    for i in range(len(major)):
        target = ends[major[i]]
        ends[major[i]] = target + 1
        minors[target] = minor[i]
        prefetch(record_of(out, target + 4))
        copy_record(record_of(out, target), record_of(scores, i), scores.shape[1], WIDTH)


@kernel
def _sum_duplicates(ends: Array, majors: Array, minors: Array, scores: Array, latest: Array) -> int:
    """In place, in entries that are sorted by their major cluster. Returns how many are left."""
    kept = 0
    first = 0
    for major in range(len(ends)):
        first_kept = kept
        for i in range(first, ends[major]):
            minor = minors[i]
            if latest[minor] >= first_kept:
                add_record(record_of(scores, latest[minor]), record_of(scores, i), scores.shape[1], WIDTH)
                continue
            latest[minor] = kept
            majors[kept] = major
            minors[kept] = minor
            copy_record(record_of(scores, kept), record_of(scores, i), scores.shape[1], WIDTH)
            kept += 1
        first = ends[major]
    return kept


def _summed(batches: list[PairSums]) -> PairSums:
    """One entry for each pair, by a counting sort. It empties `batches`, to free them as it goes."""
    sizes = np.max([each.clusters.max(axis=1, initial=0) for each in batches], axis=0) + 1
    major = int(sizes.argmin())  # the fewer the runs, the more of their ends stay in the cache
    minor = 1 - major
    counts = np.zeros(sizes[major], np.int64)
    for each in batches:
        _count(each.clusters[major], counts)
    ends = np.cumsum(counts) - counts
    clusters = np.empty((2, counts.sum()), np.int32)
    scores = np.empty((counts.sum(), batches[0].scores.shape[1]))
    while batches:
        each = batches.pop()
        _scatter(each.clusters[major], each.clusters[minor], each.scores, ends, clusters[minor], scores)
    kept = _sum_duplicates(ends, clusters[major], clusters[minor], scores, np.full(sizes[minor], -1, np.int64))
    scores.resize((kept, scores.shape[1]), refcheck=False)
    return PairSums(clusters[:, :kept].copy(), scores)


class Intersections:
    """Rows wait until they are many, and are then summed by pair. So memory follows the distinct pairs."""

    def __init__(self, width: int, bands: int) -> None:
        """It serves one of some `bands`, which share the room for waiting rows."""
        self._width = width
        self._least_waiting = memory.buffer_size(_LEAST_WAITING) / bands
        self._batches = [PairSums(np.empty((2, 0), np.int32), np.empty((0, width)))]  # the first is summed
        self.nbytes = 0

    def add(self, scores: Array, chosen: Array, one: Array, other: Array) -> None:
        """The `chosen` rows of tiled scores, with their two clusters."""
        batch = PairSums(np.array([one, other], np.int32), np.empty((len(chosen), self._width)))
        _untile(scores, chosen, batch.scores)
        self._batches.append(batch)
        self._wait(batch.nbytes)

    def _wait(self, more: int) -> None:
        self.nbytes += more
        summed = self._batches[0].nbytes
        if self.nbytes - summed >= max(self._least_waiting, min(2 * summed, memory.free() / 4)):
            self.summed()

    def merge(self, other: "Intersections", one: Array, second: Array) -> None:
        """Takes over another's arrays, given the numbers here of its clusters in the two ways."""
        while other._batches:
            batch = other._batches.pop()
            for clusters, number_of in zip(batch.clusters, (one, second), strict=True):
                renumber(clusters, number_of)
            self._batches.append(batch)
        self._wait(other.nbytes)

    def summed(self) -> PairSums:
        checkpoint()
        if len(self._batches) > 1:
            self._batches = [_summed(self._batches)]
        self.nbytes = self._batches[0].nbytes
        return self._batches[0]


class ByTwoClusters(Summation):
    def __init__(self, bands: Bands, key_types: tuple[KeyType, ...]) -> None:
        self._bands = bands
        self._ways = [ScoreSums(each, bands) for each in key_types]
        self._intersections = [Intersections(width, len(bands.widths)) for width in bands.widths]

    def add(self, batch: ScoredRows) -> None:
        split = list(self._bands.split(batch.group, batch.is_used))
        numbers = [way.add(column, batch, split) for way, column in zip(self._ways, batch.rows.clusters, strict=True)]
        for (band, chosen), one, other in zip(split, *numbers, strict=True):
            self._intersections[band].add(batch.scores, chosen, one, other)

    def merge(self, other: Self) -> None:
        numbers = [own.merge(theirs) for own, theirs in zip(self._ways, other._ways, strict=True)]
        for own, theirs, one, second in zip(self._intersections, other._intersections, *numbers, strict=True):
            own.merge(theirs, one, second)

    def size(self) -> Size:
        pairs = sum(each.nbytes for each in self._intersections) + 2 * self._bands.triangle_bytes
        return total_size([Size(pairs, "the pairs of clusters"), *(way.size("clusters") for way in self._ways)])

    def values(self) -> list[Levels]:
        return [way.values for way in self._ways]

    def finish(self, sample: Sample) -> Meat:
        bands = self._bands
        triangles, counts = zip(*(way.triangles() for way in self._ways), strict=True)
        fewer = np.minimum(*counts)
        factor = correction(fewer, sample)
        terms = [bands.packed(each, factor) for each in (*triangles, self._triangles_of_pairs())]
        result = bands.packed(bands.new_triangles(), factor)
        max_rank = np.zeros(bands.groups)
        for block in Block.each(sample.fit):
            if columns := block.solution.aliased.shape[1]:
                root, rank = _root_of_difference(block, [term.of(block.groups, columns) for term in terms])
                max_rank[block.groups] = rank
                result.put(block.groups, root)
        return Meat(result, np.maximum(fewer - 1, 0.0), max_rank, np.column_stack(counts))

    def _triangles_of_pairs(self) -> Array:
        triangles = self._bands.new_triangles()
        for band, intersections in enumerate(self._intersections):
            clusters, scores = intersections.summed()
            self._bands.insert(band, scores, self._ways[0].places(band, clusters[0]), triangles)
        return triangles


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
