"""Counts values into ranges and bins, to narrow down order statistics."""

from .simd import Array, kernel


@kernel
def locate(x: Array, group_of: Array, starts: Array, lows: Array, highs: Array, out: Array) -> None:
    """The interval that holds each value, or -1. Those of group g are starts[g] to starts[g + 1], and are disjoint."""
    for i in range(len(x)):
        out[i] = -1
        g = group_of[i]
        if g + 1 < len(starts):
            for j in range(starts[g], starts[g + 1]):
                if lows[j] <= x[i] <= highs[j]:
                    out[i] = j


@kernel
def tally(x: Array, bin_of: Array, bins: Array) -> None:
    """A bin is: count, least value, greatest value."""
    for i in range(len(x)):
        j = bin_of[i]
        if bins[j, 0] == 0.0 or x[i] < bins[j, 1]:
            bins[j, 1] = x[i]
        if bins[j, 0] == 0.0 or x[i] > bins[j, 2]:
            bins[j, 2] = x[i]
        bins[j, 0] += 1.0
