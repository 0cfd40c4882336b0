"""Centring and reflections for a long run of one cell's rows, in a model of few columns.

The arithmetic is that of `qr.centre` and `qr.insert`. Here a vector holds eight rows of one
column, so nothing is transposed and no lane is idle, which is much faster at this shape.

Take 96 rows of an empty cell, in which x is 1, 3, 1, 3, ... and y is 2x. The first sweeps find the
means 2 and 4. The next writes the centred columns, ±1 and ±2, and their dot products with the first,
96 and 192. These give R's first row, (96, 192) / √96. One more sweep reflects y, here to zero, and
on the way takes the dot product that R's next row needs.
"""

import math

from .qr import length, pool, row_of
from .simd import (
    WIDTH,
    Array,
    Lanes,
    Pointer,
    add,
    at,
    doubles_at,
    inlined,
    load,
    mul,
    plus,
    splat,
    store,
    sub,
    times_plus,
    total,
)

WIDEST = 16
STEP = 4 * WIDTH  # a run's length is a multiple of this
LONGEST = 512
_PITCH = LONGEST + WIDTH  # between columns of the work area, so that they fall in different cache sets
SIZE = (WIDEST + 1) * _PITCH  # of the work area: the columns, then three numbers for each


@inlined
def _sum(a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> float:
    return float(total(add(add(a, b), add(c, d))))


@inlined
def _weighted(x: Pointer, roots: Pointer, i: int, origin: Lanes) -> Lanes:
    return mul(load(at(roots, i)), sub(load(at(x, i)), origin))


@inlined
def _moments(x: Pointer, roots: Pointer, about: float, count: int) -> tuple[float, float]:
    """The weighted sums of x - about, and of its squares."""
    a = b = c = d = splat(0.0)
    for i in range(0, count, 2 * WIDTH):
        even = _weighted(x, roots, i, splat(about))
        odd = _weighted(x, roots, i + WIDTH, splat(about))
        a = times_plus(load(at(roots, i)), even, a)
        b = times_plus(load(at(roots, i + WIDTH)), odd, b)
        c = times_plus(even, even, c)
        d = times_plus(odd, odd, d)
    return total(add(a, b)), total(add(c, d))


@inlined
def _weight(roots: Pointer, count: int) -> float:
    even = odd = splat(0.0)
    for i in range(0, count, WIDTH):
        even, odd = odd, times_plus(load(at(roots, i)), load(at(roots, i)), even)
    return float(total(add(even, odd)))


@inlined
def _step(x: Pointer, v: Pointer, factor: float, following: Pointer, i: int, dots: Lanes) -> Lanes:
    value = plus(load(at(x, i)), factor, load(at(v, i)))
    store(at(x, i), value)
    return times_plus(value, load(at(following, i)), dots)


@inlined
def _reflect(x: Pointer, v: Pointer, factor: float, following: Pointer, count: int) -> float:
    """Adds factor * v to x, and returns x times the next column to be eliminated, which may be x itself."""
    a = b = c = d = splat(0.0)
    for i in range(0, count, STEP):
        a = _step(x, v, factor, following, i, a)
        b = _step(x, v, factor, following, i + 8, b)
        c = _step(x, v, factor, following, i + 16, c)
        d = _step(x, v, factor, following, i + 24, d)
    return _sum(a, b, c, d)


@inlined
def _all_equal(x: Pointer, value: float, count: int) -> bool:
    differing = 0
    for i in range(count):
        differing += x[i] != value
    return differing == 0


@inlined
def _column(columns: Array, chosen: Array, first: int, work: Pointer, j: int) -> Pointer:
    return at(work, j * _PITCH) if len(chosen) else at(doubles_at(columns[j]), first)


@inlined
def add_run(
    columns: Array, chosen: Array, first: int, count: int, roots: Pointer, mean: Pointer, r: Pointer, work: Pointer
) -> bool:
    """Changes nothing, and returns False, if the squares are out of range."""
    m = len(columns)
    highs = at(work, WIDEST * _PITCH)
    lows = at(highs, WIDEST)
    dots = at(highs, 2 * WIDEST)
    weight = _weight(roots, count)
    for j in range(m):
        x = _column(columns, chosen, first, work, j)
        for i in range(count if len(chosen) else 0):
            x[i] = doubles_at(columns[j])[chosen[first + i]]
        highs[j] = mean[1 + j] if mean[0] >= weight else x[0] + _moments(x, roots, x[0], count)[0] / weight
        rest, squares = _moments(x, roots, highs[j], count)
        lows[j] = rest / weight
        gap = (highs[j] - mean[1 + j]) * (mean[0] > 0.0)
        if not 1e-200 < squares + weight * gap * gap < 1e200 and not (gap == 0.0 and _all_equal(x, highs[j], count)):
            return False
    shrinkage = math.sqrt(mean[0] / (mean[0] + weight))
    for base in range(0, m, WIDTH):
        low = load(at(lows, base))
        store(at(lows, base), sub(mul(splat(shrinkage), pool(mean, m, base, weight, load(at(highs, base)), low)), low))
    mean[0] += weight
    for j in range(m):
        x = _column(columns, chosen, first, work, j)
        target = at(work, j * _PITCH)
        even = odd = splat(0.0)
        for i in range(0, count, WIDTH):
            value = plus(_weighted(x, roots, i, splat(highs[j])), lows[j], load(at(roots, i)))
            store(at(target, i), value)
            even, odd = odd, times_plus(value, load(at(work, i)), even)
        dots[j] = total(add(even, odd))
    for j in range(m):
        old = row_of(r, m, j)
        v = at(work, j * _PITCH)
        diagonal = length(old[j], math.sqrt(dots[j]))
        kept = 1.0
        gain = 0.0
        spread = 0.0
        if dots[j]:
            kept = old[j] / diagonal
            gain = 1.0 / diagonal
            spread = -1.0 / (old[j] + diagonal)
        old[j] = diagonal
        for k in range(j + 1, m):
            before = old[k]
            old[k] = kept * old[k] + gain * dots[k]
            dots[k] = _reflect(at(work, k * _PITCH), v, spread * (before + old[k]), at(v, _PITCH), count)
    return True
