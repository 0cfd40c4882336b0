"""The three-term recurrence of the polynomials orthogonal on a stream of points.

The recurrence's coefficients form a tridiagonal matrix. A new point adds a row and a column, and
Givens rotations chase the bulge down the diagonal. Its leading part never depends on the rest, so
a point costs one rotation for each degree, and no power of x is ever summed.
"""

import math

from .qr import length
from .simd import Array, kernel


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
