"""Each group's exact quantiles, in memory that does not grow with the rows.

Few values are kept and sorted, in one pass. Otherwise each wanted rank has an *interval* of values that holds it.
A pass counts the interval's values into bins, and the bin with the rank is the next interval, until few are left.
"""

from functools import partial
from itertools import count

import numpy as np

from ...formula.transform import Learning
from ...kernels.hashtable import grown
from ...kernels.learning import locate, tally
from ...kernels.simd import Array

MOST_KEPT = 1 << 20  # values, besides those for each group
KEPT_FOR_GROUP = 64
_MOST_BINS = 1 << 20  # over all intervals


def learn(probabilities: Array, lower: float, upper: float) -> Learning:
    """Of the values from lower to upper, a record is: count, least, greatest, and R's quantiles of type 7."""
    found = yield partial(_Extents, lower, upper, bool(len(probabilities)))
    extents = found.extents
    records = np.hstack([extents, np.zeros((len(extents), len(probabilities)))])
    groups = np.flatnonzero(extents[:, 0])
    if not len(groups) or not len(probabilities):
        return records
    places = 1 + (extents[groups, :1] - 1) * probabilities
    ranks = np.stack([np.floor(places), np.ceil(places)], axis=2).astype(np.int64) - 1
    owners = np.repeat(np.arange(len(groups)), 2 * len(probabilities))
    if found.kept is not None:
        values = _select(found.kept, extents[:, 0], groups[owners], ranks.ravel())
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
    ordered = np.sort(x) if len(counts) == 1 else x[np.lexsort((x, owner))]
    firsts = (np.cumsum(counts) - counts).astype(np.int64)
    return np.asarray(ordered[firsts[owners] + ranks])


def _narrow(intervals: Array, groups: Array, owners: Array, ranks: Array) -> Learning:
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
            keeper = yield partial(_Keeper, intervals, groups)
            values[wanted] = _select(keeper.kept, intervals[:, 0], owners, ranks)
            break
        histogram = yield partial(_Histogram, intervals, groups, by_bits=step % 2 == 1)
        counts = histogram.bins[:, 0].astype(np.int64)
        firsts = np.cumsum(counts) - counts
        overall = firsts[owners * histogram.size] + ranks
        owners = np.searchsorted(firsts + counts, overall, side="right")
        ranks = overall - firsts[owners]
        intervals = histogram.bins
        groups = np.repeat(groups, histogram.size)
    return values


class _Extents:
    """Each group's count, least and greatest value. While the values are few, they are `kept` too."""

    def __init__(self, lower: float, upper: float, keeps: bool) -> None:
        self.extents: Array = np.zeros((1, 3))
        self.kept: list[tuple[Array, Array]] | None = [] if keeps else None
        self._lower = lower
        self._upper = upper
        self._seen = 0

    @property
    def nbytes(self) -> int:
        return self.extents.nbytes + (0 if self.kept is None else 12 * self._seen)

    def add(self, x: Array, group: Array, groups: int) -> None:
        is_inside = np.isfinite(x) & (x >= self._lower) & (x <= self._upper)
        x = x[is_inside]
        group = group[is_inside]
        self.extents = grown(self.extents, groups)
        tally(x, group.astype(np.int64), self.extents)
        self._keep([(x, group)], len(x), groups)

    def merge(self, other: "_Extents", group_of: Array, groups: int) -> None:
        self.extents = grown(self.extents, groups)
        _merge_bins(other.extents[: len(group_of)], group_of, self.extents)
        self._keep(other.kept and [(x, group_of[group]) for x, group in other.kept], other._seen, groups)

    def _keep(self, batches: list[tuple[Array, Array]] | None, count: int, groups: int) -> None:
        self._seen += count
        if self.kept is None or batches is None or self._seen > MOST_KEPT + KEPT_FOR_GROUP * groups:
            self.kept = None
        else:
            self.kept += batches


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
        self.nbytes = 0

    def add(self, x: Array, group: Array, groups: int) -> None:
        found = self.find(x, group)
        if len(found[0]):
            self.kept.append(found)
            self.nbytes += 16 * len(found[0])

    def merge(self, other: "_Keeper", group_of: Array, groups: int) -> None:
        self.kept += other.kept
        self.nbytes += other.nbytes


class _Histogram(_Finder):
    """Bins of equal width suit most data. Bins of equally many floats bound the passes, however skewed it is."""

    def __init__(self, intervals: Array, groups: Array, by_bits: bool) -> None:
        super().__init__(intervals, groups)
        self.size = min(max(_MOST_BINS // len(intervals), 16), 1 << 14)
        self.bins = np.zeros((len(intervals) * self.size, 3))
        self.nbytes = self.bins.nbytes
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

    def merge(self, other: "_Histogram", group_of: Array, groups: int) -> None:
        _merge_bins(other.bins, np.arange(len(self.bins)), self.bins)


def _merge_bins(others: Array, bin_of: Array, bins: Array) -> None:
    filled = np.flatnonzero(others[:, 0])
    own = bin_of[filled].astype(np.int64)
    for end in (1, 2):
        tally(others[filled, end], own, bins)
    bins[own, 0] += others[filled, 0] - 2


def _ordinal(x: Array) -> Array:
    """Integers in the order of the floats."""
    magnitude = np.abs(x).view(np.int64)
    return np.where(x < 0, -magnitude, magnitude)
