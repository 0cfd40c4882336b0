"""Orthogonal updates of a packed upper triangle R, so that R'R gains the new rows' cross products.

Row j of an m-column triangle holds its m - j entries, one row after another. The diagonal is never
negative. New rows come in tiles (see `simd`), `stride` doubles apart, and are destroyed.
"""

import math

from .simd import (
    WIDTH,
    Lanes,
    Pointer,
    add,
    at,
    inlined,
    keep,
    lane,
    load,
    load_part,
    mul,
    plus,
    routine,
    splat,
    store,
    store_part,
    sub,
    times_plus,
    total,
)

PANEL = 128  # rows; a tile of them is 8 KB, so several stay in the first-level cache
STRIDE = PANEL * WIDTH  # between the tiles of a panel
SCRATCH = WIDTH * (2 * WIDTH + 3)
# Where the reflectors of one tile wait in scratch for the tiles to its right.
_DOTS = 0
_STEPS = 64
_KEEP = 128
_GAIN = 136
_SPREAD = 144


def packed_size(m: int) -> int:
    return m * (m + 1) // 2


@inlined
def row_of(r: Pointer, m: int, j: int) -> Pointer:
    """Row j, offset so that index k is column k."""
    return at(r, j * m - (j * (j + 1) >> 1))


@inlined
def length(a: float, b: float) -> float:
    square = a * a + b * b
    return math.sqrt(square) if 1e-280 < square < 1e280 else math.hypot(a, b)


@routine("pipi")
def rotate(r: Pointer, m: int, row: Pointer, stride: int) -> None:
    """Givens rotations of one row into the triangle.

    Take R = [[3, 1], [0, 2]] and the row (4, 3). The 3 and the 4 make a diagonal of 5, with cosine 0.6
    and sine 0.8. R's first row becomes (5, 0.6 * 1 + 0.8 * 3) = (5, 3), and the new row is left as
    (0, 0.6 * 3 - 0.8 * 1) = (0, 1). That goes into the second row: R = [[5, 3], [0, √5]].
    """
    for j in range(m):
        first = j >> 3
        entry = row[first * stride + (j & 7)]
        if entry == 0.0:
            continue
        old = row_of(r, m, j)
        diagonal = length(old[j], entry)
        cosine = old[j] / diagonal
        sine = entry / diagonal
        for tile in range(first, (m + 7) >> 3):
            base = tile * WIDTH
            low = j + 1 - base
            high = m - base
            upper = load_part(at(old, base), low, high)
            lower = load(at(row, tile * stride))
            store_part(at(old, base), plus(mul(splat(cosine), upper), sine, lower), (low, high))
            store(at(row, tile * stride), plus(mul(splat(cosine), lower), -sine, upper))
        old[j] = diagonal


@inlined
def _dots(x: Pointer, count: int, j: int) -> Lanes:
    """Column j of a tile times each of its columns."""
    even = odd = splat(0.0)
    for i in range(0, (count - 1) * WIDTH, 2 * WIDTH):
        even = plus(even, x[i + j], load(at(x, i)))
        odd = plus(odd, x[i + WIDTH + j], load(at(x, i + WIDTH)))
    if count & 1:
        last = (count - 1) * WIDTH
        even = plus(even, x[last + j], load(at(x, last)))
    return add(even, odd)


@inlined
def _eliminate(x: Pointer, j: int, step: Lanes, next_step: float, dots: Lanes) -> Lanes:
    """Reflects one row, and adds its term of the next column's dot products."""
    row = plus(load(x), x[j], step)
    following = plus(splat(x[j + 1]), x[j], splat(next_step))
    store(x, row)
    return plus(dots, lane(following, 0), row)


@routine("pii")
def _rescale(x: Pointer, count: int, j: int) -> float:
    """Brings column j near 1 by a power of two, so that its squares survive. Returns the factor."""
    largest = 0.0
    for i in range(count):
        largest = max(largest, abs(x[i * WIDTH + j]))
    if not 1e-300 < largest < math.inf:
        return 1.0
    factor = math.ldexp(1.0, -math.frexp(largest)[1])
    for i in range(count):
        x[i * WIDTH + j] *= factor
    return factor


@routine("piipip")
def _reflect_tile(r: Pointer, m: int, base: int, x: Pointer, count: int, scratch: Pointer) -> bool:
    """Householder reflections for the columns of one tile, which then holds their vectors.

    With diagonal a, column x and b = hypot(a, |x|), row j of R becomes (a R_j + x'X) / b and X loses
    x (R_j + R_j_new) / (a + b). Returns whether any column was not zero.

    Take R_0 = (1, 2) and the rows (2, 1) and (2, 4). Then a = 1, x = (2, 2) and b = 3, so R_0 becomes
    (3, (2 + 10) / 3) = (3, 4). Each row's second entry loses 2 (2 + 4) / 4 = 3, which leaves -2 and 1
    for R_1. That column's sum of squares is still 21: it was 4 + 1 + 16, and is 16 + 4 + 1.
    """
    width = min(WIDTH, m - base)
    dots = _dots(x, count, 0)
    active = False
    for j in range(width):
        factor = 1.0
        if not 1e-60 < lane(dots, j) < 1e60:
            factor = _rescale(x, count, j)
            dots = _dots(x, count, j)
        step = splat(0.0)
        kept = 1.0
        gain = 0.0
        spread = 0.0
        if lane(dots, j) != 0.0:
            active = True
            old = at(row_of(r, m, base + j), base)
            size = math.sqrt(lane(dots, j)) / factor
            diagonal = length(old[j], size)
            kept = old[j] / diagonal
            gain = 1.0 / (diagonal * factor)
            spread = -1.0 / ((old[j] + diagonal) * factor)
            before = load_part(old, j + 1, width)
            after = plus(mul(splat(kept), before), gain, dots)
            store_part(old, after, (j + 1, width))
            old[j] = diagonal
            step = keep(mul(splat(spread), add(before, after)), j + 1, width)
        store(at(scratch, _DOTS + j * WIDTH), dots)
        scratch[_KEEP + j] = kept
        scratch[_GAIN + j] = gain
        scratch[_SPREAD + j] = spread
        if j + 1 < width:
            next_step = lane(step, j + 1)
            even = odd = splat(0.0)
            for i in range(0, (count - 1) * WIDTH, 2 * WIDTH):
                even = _eliminate(at(x, i), j, step, next_step, even)
                odd = _eliminate(at(x, i + WIDTH), j, step, next_step, odd)
            if count & 1:
                even = _eliminate(at(x, (count - 1) * WIDTH), j, step, next_step, even)
            dots = add(even, odd)
    return active


@routine("piipipip")
def _apply_tile(
    r: Pointer, m: int, base: int, v: Pointer, later: int, x: Pointer, count: int, scratch: Pointer
) -> None:
    """Applies the eight reflections in tile v to the tile x that starts at column `later`, in two sweeps."""
    g0 = g1 = g2 = g3 = g4 = g5 = g6 = g7 = splat(0.0)
    for i in range(0, count * WIDTH, WIDTH):
        row = load(at(x, i))
        w = at(v, i)
        g0 = plus(g0, w[0], row)
        g1 = plus(g1, w[1], row)
        g2 = plus(g2, w[2], row)
        g3 = plus(g3, w[3], row)
        g4 = plus(g4, w[4], row)
        g5 = plus(g5, w[5], row)
        g6 = plus(g6, w[6], row)
        g7 = plus(g7, w[7], row)
    steps = at(scratch, _STEPS)
    for j, dots in enumerate((g0, g1, g2, g3, g4, g5, g6, g7)):
        for earlier in range(j):
            dots = plus(dots, scratch[_DOTS + j * WIDTH + earlier], load(at(steps, earlier * WIDTH)))
        old = at(row_of(r, m, base + j), later)
        before = load_part(old, 0, m - later)
        after = plus(mul(splat(scratch[_KEEP + j]), before), scratch[_GAIN + j], dots)
        store_part(old, after, (0, m - later))
        store(at(steps, j * WIDTH), mul(splat(scratch[_SPREAD + j]), add(before, after)))
    g0 = load(steps)
    g1 = load(at(steps, 8))
    g2 = load(at(steps, 16))
    g3 = load(at(steps, 24))
    g4 = load(at(steps, 32))
    g5 = load(at(steps, 40))
    g6 = load(at(steps, 48))
    g7 = load(at(steps, 56))
    for i in range(0, count * WIDTH, WIDTH):
        w = at(v, i)
        row = plus(plus(plus(plus(load(at(x, i)), w[0], g0), w[1], g1), w[2], g2), w[3], g3)
        store(at(x, i), plus(plus(plus(plus(row, w[4], g4), w[5], g5), w[6], g6), w[7], g7))


@routine("pipiip")
def insert(r: Pointer, m: int, rows: Pointer, stride: int, count: int, scratch: Pointer) -> None:
    """Adds up to PANEL rows to the triangle: rotations for one or two, reflections for more."""
    if count <= 2:
        for i in range(count):
            rotate(r, m, at(rows, i * WIDTH), stride)
        return
    for base in range(0, m, WIDTH):
        vectors = at(rows, (base >> 3) * stride)
        if _reflect_tile(r, m, base, vectors, count, scratch):
            for later in range(base + WIDTH, m, WIDTH):
                _apply_tile(r, m, base, vectors, later, at(rows, (later >> 3) * stride), count, scratch)


@routine("pipipp")
def merge(r: Pointer, m: int, other: Pointer, count: int, panel: Pointer, scratch: Pointer) -> None:
    """Adds the rows of another triangle, and the `count` rows that are already in the spare panel."""
    for j in range(m):
        row = row_of(other, m, j)
        for base in range(0, m, WIDTH):
            store(at(panel, base * PANEL + count * WIDTH), load_part(at(row, base), j - base, m - base))
        count += 1
        if count == PANEL or j == m - 1:
            insert(r, m, panel, STRIDE, count, scratch)
            count = 0


@inlined
def pool(mean: Pointer, m: int, base: int, weight: float, high: Lanes, low: Lanes) -> Lanes:
    """Moves one tile of a mean record to take in a mean of `weight`. Returns the new mean less the old.

    A record is the total weight, then each column's mean as a high and a low part: timestamps a
    second apart need the second part. The lighter side moves, so the heavier keeps its digits.
    The caller adds the weight, after the last tile.
    """
    highs = at(mean, 1 + base)
    lows = at(mean, 1 + m + base)
    width = m - base
    old_high = load_part(highs, 0, width)
    old_low = load_part(lows, 0, width)
    gap = add(sub(high, old_high), sub(low, old_low))
    if weight > mean[0]:
        low = plus(low, -mean[0] / (mean[0] + weight), gap)
    else:
        high = old_high
        low = plus(old_low, weight / (mean[0] + weight), gap)
    rounded = add(high, low)
    store_part(highs, rounded, (0, width))
    store_part(lows, sub(low, sub(rounded, high)), (0, width))
    return gap


@routine("pipiip")
def centre(mean: Pointer, m: int, rows: Pointer, stride: int, count: int, roots: Pointer) -> None:
    """Takes a run of rows, with weights roots², into a mean record, and leaves what the mean does not explain.

    This is the QR step for a constant first column: the rows that remain add to the scatter about
    the mean exactly what the run adds.

    A cell that holds 1 and 3 has weight 2, mean 2 and scatter 2. The row 8 moves the mean to 4, and
    is left as √(2/3) (8 - 2) = √24. With it the scatter is 26, that of 1, 3 and 8 about 4.
    """
    weight = roots[0] * roots[0]
    if count > 1:
        weights = splat(0.0)
        for i in range(0, count, WIDTH):
            part = load_part(at(roots, i), 0, count - i)
            weights = times_plus(part, part, weights)
        weight = total(weights)
    if weight == 0.0:
        return
    shrinkage = math.sqrt(mean[0] / (mean[0] + weight))
    for base in range(0, m, WIDTH):
        x = at(rows, (base >> 3) * stride)
        high = load(x)
        low = splat(0.0)
        if count > 1:
            # A second sweep finds what the first lost to rounding. A heavier mean serves as the origin at
            # once: however far off it is, that gap also counts in the scatter.
            is_settled = mean[0] >= weight
            high = load_part(at(mean, 1 + base), 0, m - base) if is_settled else high
            for _ in range(1 if is_settled else 2):
                high = add(high, low)
                even = odd = splat(0.0)
                for i in range(0, count - 1, 2):
                    even = plus(even, roots[i] * roots[i], sub(load(at(x, i * WIDTH)), high))
                    odd = plus(odd, roots[i + 1] * roots[i + 1], sub(load(at(x, (i + 1) * WIDTH)), high))
                if count & 1:
                    last = count - 1
                    even = plus(even, roots[last] * roots[last], sub(load(at(x, last * WIDTH)), high))
                low = mul(splat(1.0 / weight), add(even, odd))
        pull = sub(mul(splat(shrinkage), pool(mean, m, base, weight, high, low)), low)
        for i in range(count):
            store(at(x, i * WIDTH), mul(splat(roots[i]), add(sub(load(at(x, i * WIDTH)), high), pull)))
    mean[0] += weight


@routine("pippi")
def join(mean: Pointer, m: int, other: Pointer, row: Pointer, stride: int) -> None:
    """Takes another mean record into this one, and writes the row that the gap between them adds to the scatter.

    The values 1, 3 and the values 7, 9 each have weight 2 and scatter 2, and their means are 6 apart.
    The joint mean is 5, and the row is √(2 * 2 / 4) * 6 = 6. So the scatter is 2 + 2 + 36 = 40.
    """
    weight = other[0]
    root = math.sqrt(weight * (mean[0] / (mean[0] + weight))) if weight > 0.0 else 0.0
    for base in range(0, m, WIDTH):
        gap = splat(0.0)
        if weight > 0.0:
            high = load_part(at(other, 1 + base), 0, m - base)
            low = load_part(at(other, 1 + m + base), 0, m - base)
            gap = pool(mean, m, base, weight, high, low)
        store(at(row, (base >> 3) * stride), mul(splat(root), gap))
    mean[0] += weight
