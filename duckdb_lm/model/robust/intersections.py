"""The sum of the scores for each pair of clusters that has rows."""

from typing import NamedTuple

import numpy as np

from ... import memory
from ...cancel import checkpoint
from ...kernels.effects import renumber
from ...kernels.records import add_record, copy_record, record_of, tiled_row
from ...kernels.simd import WIDTH, Array, kernel, prefetch

_LEAST_WAITING = 1 << 26  # bytes


class Entries(NamedTuple):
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


def _summed(batches: list[Entries]) -> Entries:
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
    return Entries(clusters[:, :kept].copy(), scores)


class Intersections:
    """Rows wait until they are many, and are then summed by pair. So memory follows the distinct pairs."""

    def __init__(self, width: int, bands: int) -> None:
        """It serves one of some `bands`, which share the room for waiting rows."""
        self._width = width
        self._least_waiting = memory.buffer_size(_LEAST_WAITING) / bands
        self._batches = [Entries(np.empty((2, 0), np.int32), np.empty((0, width)))]  # the first is summed
        self.nbytes = 0

    def add(self, scores: Array, chosen: Array, one: Array, other: Array) -> None:
        """The `chosen` rows of tiled scores, with their two clusters."""
        batch = Entries(np.array([one, other], np.int32), np.empty((len(chosen), self._width)))
        _untile(scores, chosen, batch.scores)
        self._batches.append(batch)
        self.nbytes += batch.nbytes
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
        self.nbytes += other.nbytes

    def summed(self) -> Entries:
        checkpoint()
        self._batches = [_summed(self._batches)]
        self.nbytes = self._batches[0].nbytes
        return self._batches[0]
