"""What poly(), scale() and splines learn from a stream of values.

The recurrence's coefficients form a tridiagonal matrix. A new point adds a row and a column, and
Givens rotations chase the bulge down the diagonal. Its leading part never depends on the rest, so
a point costs one rotation for each degree, and no power of x is ever summed.
"""

import math

from .qr import length
from .simd import Array, inlined, kernel


@kernel
def add_points(x: Array, group_of: Array, records: Array) -> None:
    """A record is: count, origin, the diagonal (less the origin), and the entry above each diagonal one."""
    size = (records.shape[1] - 2) >> 1
    for i in range(len(x)):
        if not math.isfinite(x[i]):
            continue
        g = group_of[i]
        if records[g, 0] == 0.0:
            records[g, 1] = x[i]
        records[g, 0] += 1.0
        # The new point's row: its diagonal, its link to the row above, and its link to row k.
        diagonal = x[i] - records[g, 1]
        above = 1.0
        link = 0.0
        bulge = records[g, 2 + size]
        for k in range(size):
            radius = length(above, bulge)
            cosine, sine = (above / radius, bulge / radius) if radius > 0.0 else (1.0, 0.0)
            old = records[g, 2 + k]
            below = records[g, 3 + size + k] if k + 1 < size else 0.0
            moved = cosine * (cosine * (diagonal - old) + 2.0 * sine * link)
            above = cosine * sine * (old - diagonal) + (cosine * cosine - sine * sine) * link
            records[g, 2 + k] = old + moved
            records[g, 2 + size + k] = radius
            diagonal = diagonal - moved
            bulge = sine * below
            link = cosine * below


@kernel
def merge_recurrences(others: Array, group_of: Array, records: Array, spare: Array) -> None:
    """Two matrices, one after the other along the diagonal, stand for both sets of points. Lanczos's process, from the
    vector of their counts' roots, turns that into one matrix again. `spare` has three rows more than a matrix.
    """
    size = (records.shape[1] - 2) >> 1
    diagonal = spare[size + 1]
    above = spare[size + 2]
    for i in range(len(others)):
        own = records[group_of[i]]
        other = others[i]
        if own[0] == 0.0 or other[0] == 0.0:
            for k in range(len(own) if own[0] == 0.0 else 0):
                own[k] = other[k]
            continue
        own[0] += other[0]
        for k in range(size):
            diagonal[k] = own[2 + k]
            diagonal[size + k] = other[2 + k] + (other[1] - own[1])
            above[k] = own[2 + size + k]
            above[size + k] = other[2 + size + k]
            spare[0, k] = spare[0, size + k] = 0.0
        spare[0, 0] = above[0]
        spare[0, size] = above[size]
        above[0] = above[size] = 0.0
        for k in range(size):
            own[2 + size + k] = _normalise(spare[k])
            for j in range(2 * size):
                spare[k + 1, j] = diagonal[j] * spare[k, j] + above[j] * spare[k, max(j - 1, 0)]
                if j + 1 < 2 * size:
                    spare[k + 1, j] += above[j + 1] * spare[k, j + 1]
            own[2 + k] = _take_out(spare[k + 1], spare[k])
            for earlier in range(2 * k + 2):  # twice over, as rounding requires
                _take_out(spare[k + 1], spare[earlier % (k + 1)])


@inlined
def _normalise(vector: Array) -> float:
    """Returns the length that it had."""
    norm = 0.0
    for value in vector:
        norm = length(norm, value)
    for j in range(len(vector) if norm > 0.0 else 0):
        vector[j] /= norm
    return norm


@inlined
def _take_out(vector: Array, unit: Array) -> float:
    """Returns how much of the unit vector it had."""
    amount = 0.0
    for j in range(len(vector)):
        amount += vector[j] * unit[j]
    for j in range(len(vector)):
        vector[j] -= amount * unit[j]
    return amount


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
