"""The triangle of each of many overlapping windows of rows, by merging alone: nothing is ever taken out.

Consecutive windows that share some rows, the *core*, each equal the core, some rows to its left and
some to its right. One sweep outwards on each side gives all those parts, so a window costs two
rows and one merge however long it is. A long core comes from summaries of whole blocks of rows.

A summary is a mean record followed by a packed triangle (see `qr`).

The windows [0, 4), [1, 5) and [2, 6) have the core [2, 4):

    window    left    core    right
    [2, 6)            2 3     4 5
    [1, 5)      1     2 3     4
    [0, 4)    0 1     2 3

Going down, each line copies the left and core above it, and adds a row. Going up, one summary
of the right gains a row, and is merged into each window.
"""

import math

from .qr import PANEL, SCRATCH, STRIDE, centre, insert, join, merge, rotate, row_of
from .simd import WIDTH, Array, Pointer, at, inlined, kernel, load_part, routine, start, store
from .solve import unpack

BLOCK = 8192


@routine("pippiipp")
def _add_rows(
    summary: Pointer, m: int, rows: Pointer, roots: Pointer, first: int, last: int, panel: Pointer, scratch: Pointer
) -> None:
    count = 0
    own_roots = at(scratch, SCRATCH)
    for i in range(first, last):
        if roots[i] > 0.0:
            for base in range(0, m, WIDTH):
                store(at(panel, base * PANEL + count * WIDTH), load_part(at(rows, i * m + base), 0, m - base))
            own_roots[count] = roots[i]
            count += 1
        if count == PANEL or (count and i == last - 1):
            centre(summary, m, panel, STRIDE, count, own_roots)
            insert(at(summary, 1 + 2 * m), m, panel, STRIDE, count, scratch)
            count = 0


@routine("pippp")
def _add_summary(summary: Pointer, m: int, other: Pointer, panel: Pointer, scratch: Pointer) -> None:
    if other[0] > 0.0:
        join(summary, m, other, panel, STRIDE)
        merge(at(summary, 1 + 2 * m), m, at(other, 1 + 2 * m), 1, panel, scratch)


@kernel
def summarise(rows: Array, roots: Array, blocks: Array, panel: Array, scratch: Array) -> None:
    for b in range(len(blocks)):
        _add_rows(
            start(blocks[b]),
            rows.shape[1],
            start(rows),
            start(roots),
            b * BLOCK,
            (b + 1) * BLOCK,
            start(panel),
            start(scratch),
        )


@inlined
def _fill(target: Array, source: Array, keep: float) -> None:
    for k in range(len(target)):
        target[k] = source[k] if keep else 0.0


@kernel
def slide(
    rows: Array, roots: Array, blocks: Array, lows: Array, highs: Array, out: Array, panel: Array, scratch: Array
) -> None:
    """Summarises rows [lows[i], highs[i]) into out[i], which is zero. `out` has one spare summary at its end."""
    m = rows.shape[1]
    x = start(rows)
    w = start(roots)
    spare = start(panel)
    extra = start(scratch)
    right = out[-1]
    first = 0
    while first < len(lows):
        last = first
        while last + 1 < len(lows) and lows[last] <= lows[last + 1] <= highs[first] and highs[last + 1] >= highs[last]:
            last += 1
        core = start(out[last])
        done = lows[last]
        for b in range(-(-done // BLOCK), min(len(blocks), highs[first] // BLOCK)):
            _add_rows(core, m, x, w, done, b * BLOCK, spare, extra)
            _add_summary(core, m, start(blocks[b]), spare, extra)
            done = (b + 1) * BLOCK
        _add_rows(core, m, x, w, done, highs[first], spare, extra)
        for i in range(last - 1, first - 1, -1):
            _fill(out[i], out[i + 1], 1.0)
            _add_rows(start(out[i]), m, x, w, lows[i], lows[i + 1], spare, extra)
        _fill(right, right, 0.0)
        for i in range(first + 1, last + 1):
            _add_rows(start(right), m, x, w, highs[i - 1], highs[i], spare, extra)
            _add_summary(start(out[i]), m, start(right), spare, extra)
        first = last + 1


@kernel
def square_up(summaries: Array, intercept: int, squares: Array, shift: Array, panel: Array) -> None:
    """Each summary as the triangle of [1 X y] with shifted columns, or without an intercept of plain [X y]."""
    c = squares.shape[1]
    m = c - intercept
    for i in range(len(squares)):
        summary = start(summaries[i])
        root = math.sqrt(summary[0])
        r = at(summary, 1 + 2 * m)
        if intercept:
            squares[i, 0, 0] = root
            for j in range(m):
                shift[i, j + 1] = summary[1 + j]
                squares[i, 0, j + 1] = root * summary[1 + m + j]
                for k in range(j, m):
                    squares[i, j + 1, k + 1] = row_of(r, m, j)[k]
        else:
            for j in range(m):
                panel[j >> 3, 0, j & 7] = root * summary[1 + j]
            rotate(r, m, start(panel), STRIDE)
            unpack(r, m, start(squares[i]))
