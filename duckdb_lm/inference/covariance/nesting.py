"""Finds the absorbed factors that are nested in a cluster: those whose every level lies in one cluster."""

import numpy as np

from ...kernels.digest import words_of
from ...kernels.simd import Array, at, kernel, prefetch, start
from ...kernels.update import AHEAD
from ...state.copies import Copies
from ...state.keys import KeyColumn

_EMPTY = (np.iinfo(np.int64).max, np.iinfo(np.int64).min)


@kernel
def _widen(level: Array, words: Array, is_used: Array, ranges: Array) -> None:
    for i in range(len(level)):
        prefetch(at(start(ranges), 2 * level[min(i + AHEAD, len(level) - 1)]))
        if is_used[i]:
            own = np.uint32(level[i])
            ranges[own, 0] = min(ranges[own, 0], words[i])
            ranges[own, 1] = max(ranges[own, 1], words[i])


class Nesting:
    """Each level keeps the least and the greatest word that stands for any of its rows' clusters."""

    def __init__(self, owners: list[Array], clusters: int, threads: int, memory_limit: float) -> None:
        self._owners = owners
        self._ranges = Copies(
            lambda: [np.tile(_EMPTY, (clusters, len(own), 1)) for own in owners],
            16 * clusters * sum(map(len, owners)),
            threads,
            memory_limit,
        )

    def add(self, levels: list[Array], clusters: list[KeyColumn], is_used: Array) -> None:
        with self._ranges.borrowed() as ranges:
            for c, cluster in enumerate(clusters):
                words = np.array(words_of(cluster.identity)).view(np.int64)
                for level, own in zip(levels, ranges, strict=True):
                    _widen(level, words, is_used, own[c])

    def finish(self, groups: int) -> Array:
        """[factor, group]"""
        is_nested = np.zeros((len(self._owners), groups), bool)
        for f, copies in enumerate(zip(*self._ranges.all, strict=True)):
            ranges = np.array(copies)
            for is_split in ranges[..., 0].min(axis=0) < ranges[..., 1].max(axis=0):
                is_nested[f] |= np.bincount(self._owners[f][is_split], minlength=groups) == 0
        return is_nested
