"""Each group's exact quantiles, in memory that does not grow with the rows.

Few values are kept and sorted, in one pass. Otherwise each wanted rank has an *interval* of values that holds it.
A pass counts the interval's values into bins, and the bin with the rank is the next interval, until few are left.
"""

from collections.abc import Generator
from itertools import count

import numpy as np

from ...errors import LmError
from ...formula.transform import AddValues, Learning
from ...kernels.hashtable import grown
from ...kernels.quantiles import locate, tally
from ...kernels.simd import Array

MOST_KEPT = 1 << 20  # values, besides those for each group
KEPT_FOR_GROUP = 64
_MOST_BINS = 1 << 20  # over all intervals


def learn(probabilities: Array, lower: float, upper: float) -> Learning:
    """Of the values from lower to upper, a record is: count, least, greatest, and R's quantiles of type 7."""
    extents: Array = np.zeros((1, 3))
    kept: list[tuple[Array, Array]] = []
    seen = 0
    keeps = bool(len(probabilities))

    def add(x: Array, group: Array, groups: int) -> None:
        nonlocal extents, seen, keeps
        is_inside = np.isfinite(x) & (x >= lower) & (x <= upper)
        x = x[is_inside]
        group = group[is_inside]
        extents = grown(extents, groups)
        tally(x, group.astype(np.int64), extents)
        seen += len(x)
        keeps = keeps and seen <= MOST_KEPT + KEPT_FOR_GROUP * groups
        kept.append((x, group))
        if not keeps:
            kept.clear()

    yield add
    records = np.hstack([extents, np.zeros((len(extents), len(probabilities)))])
    groups = np.flatnonzero(extents[:, 0])
    if not len(groups) or not len(probabilities):
        return records
    places = 1 + (extents[groups, :1] - 1) * probabilities
    ranks = np.stack([np.floor(places), np.ceil(places)], axis=2).astype(np.int64) - 1
    owners = np.repeat(np.arange(len(groups)), 2 * len(probabilities))
    if keeps:
        values = _select(kept, extents[:, 0], groups[owners], ranks.ravel())
    else:
        values = yield from _narrow(extents[groups], groups, owners, ranks.ravel())
    below = values[::2].reshape(places.shape)
    above = values[1::2].reshape(places.shape)
    share = places - np.floor(places)
    records[groups, 3:] = np.where(below == above, below, (1 - share) * below + share * above)
    return records


def _select(kept: list[tuple[Array, Array]], counts: Array, owners: Array, ranks: Array) -> Array:
    """The value of each rank within its owner, from batches of values and their owners."""
    x, owner = map(np.concatenate, zip(*kept, strict=True))
    _check_counts(np.bincount(owner, minlength=len(counts)), counts)
    ordered = np.sort(x) if len(counts) == 1 else x[np.lexsort((x, owner))]
    firsts = (np.cumsum(counts) - counts).astype(np.int64)
    return np.asarray(ordered[firsts[owners] + ranks])


def _check_counts(found: Array, expected: Array) -> None:
    if not np.array_equal(found, expected):
        raise LmError("A spline's variable changed between two passes over the rows. Put the data in a table first.")


def _narrow(intervals: Array, groups: Array, owners: Array, ranks: Array) -> Generator[AddValues, None, Array]:
    """An interval is a count, a least and a greatest value, and has a group. A rank counts within its owner."""
    values = np.empty(len(ranks))
    wanted = np.arange(len(ranks))
    most_kept = MOST_KEPT + KEPT_FOR_GROUP * len(groups)
    for step in count():
        values[wanted] = intervals[owners, 1]
        is_open = intervals[owners, 1] < intervals[owners, 2]
        wanted = wanted[is_open]
        ranks = ranks[is_open]
        if not len(wanted):
            break
        used, owners = np.unique(owners[is_open], return_inverse=True)
        intervals = intervals[used]
        groups = groups[used]
        if intervals[:, 0].sum() <= most_kept:
            keeper = _Keeper(intervals, groups)
            yield keeper.add
            values[wanted] = _select(keeper.kept, intervals[:, 0], owners, ranks)
            break
        histogram = _Histogram(intervals, groups, by_bits=step % 2 == 1)
        yield histogram.add
        counts = histogram.bins[:, 0].astype(np.int64)
        _check_counts(counts.reshape(len(intervals), -1).sum(axis=1), intervals[:, 0])
        firsts = np.cumsum(counts) - counts
        overall = firsts[owners * histogram.size] + ranks
        owners = np.searchsorted(firsts + counts, overall, side="right")
        ranks = overall - firsts[owners]
        intervals = histogram.bins
        groups = np.repeat(groups, histogram.size)
    return values


class _Finder:
    def __init__(self, intervals: Array, groups: Array) -> None:
        self.starts = np.searchsorted(groups, np.arange(groups[-1] + 2))
        self.lows = intervals[:, 1].copy()
        self.highs = intervals[:, 2].copy()

    def find(self, x: Array, group: Array) -> tuple[Array, Array]:
        """The values that are in an interval, and their intervals."""
        owner = np.empty(len(x), np.int64)
        locate(np.array(x), group, self.starts, self.lows, self.highs, owner)
        is_inside = owner >= 0
        return x[is_inside], owner[is_inside]


class _Keeper(_Finder):
    def __init__(self, intervals: Array, groups: Array) -> None:
        super().__init__(intervals, groups)
        self.kept: list[tuple[Array, Array]] = [(np.empty(0), np.empty(0, np.int64))]

    def add(self, x: Array, group: Array, groups: int) -> None:
        found = self.find(x, group)
        if len(found[0]):
            self.kept.append(found)


class _Histogram(_Finder):
    """Bins of equal width suit most data. Bins of equally many floats bound the passes, however skewed it is."""

    def __init__(self, intervals: Array, groups: Array, by_bits: bool) -> None:
        super().__init__(intervals, groups)
        self.size = min(max(_MOST_BINS // len(intervals), 16), 1 << 14)
        self.bins = np.zeros((len(intervals) * self.size, 3))
        self._by_bits = by_bits
        self._widths = self._distance(self.lows, self.highs)

    def _distance(self, low: Array, high: Array) -> Array:
        if self._by_bits:
            return np.asarray((_ordinal(high) - _ordinal(low)).view(np.uint64), np.float64)
        return np.maximum(high / 2 - low / 2, 5e-324)  # which neither overflows nor is zero

    def add(self, x: Array, group: Array, groups: int) -> None:
        x, owner = self.find(x, group)
        share = self._distance(self.lows[owner], x) / self._widths[owner]
        tally(x, owner * self.size + (share * (self.size - 1)).astype(np.int64), self.bins)


def _ordinal(x: Array) -> Array:
    """Integers in the order of the floats."""
    magnitude = np.abs(x).view(np.int64)
    return np.where(x < 0, -magnitude, magnitude)
