"""Kernels that take batches of rows, or other states, into many means and triangles at once.

Columns arrive as the addresses of arrays of doubles, so that one compiled kernel serves any width.
`chosen` picks rows from them, or is empty for all. Empty `roots` mean that every weight is 1.
"""

import numpy as np

from . import narrow
from .qr import PANEL, SCRATCH, STRIDE, centre, insert, join, merge, rotate
from .simd import (
    WIDTH,
    Array,
    Lanes,
    Pointer,
    add,
    at,
    doubles_at,
    for_kernel,
    inlined,
    kernel,
    load,
    load_part,
    mul,
    plus,
    prefetch,
    splat,
    start,
    store,
    tiled,
    total,
    transpose_eight,
)

AHEAD = 16  # rows to fetch from memory before they are needed
CACHED = 1 << 17  # doubles that can be expected to stay in the cache
_ONES = np.ones(narrow.LONGEST)

NO_NUMBERS = np.empty(0)  # in place of weights or values that are all 1


class Workspace:
    """The spare memory that kernels need for triangles of m columns. One thread uses it at a time."""

    def __init__(self, m: int) -> None:
        self.panel = tiled(m, PANEL)
        self.scratch = np.ones(SCRATCH + PANEL)  # ends with the roots of the weights of a panel
        self.work = tiled(1, narrow.SIZE // WIDTH if m <= narrow.WIDEST else 0)


@inlined
def nan_unless_finite(columns: Array, first: int, count: int) -> Lanes:
    """For up to eight rows: zero where all columns are finite, and otherwise NaN."""
    sums = splat(0.0)
    for address in columns:
        sums = plus(sums, 0.0, load_part(at(doubles_at(address), first), 0, count - first))
    return sums


@kernel
def all_finite(columns: Array, count: int) -> bool:
    """This is the first touch of a batch, and memory delivers several columns at once faster than one."""
    sums = splat(0.0)
    whole = count & -32
    for base in range(0, len(columns), WIDTH):
        for i in range(0, whole, 32):
            for address in columns[base : base + WIDTH]:
                x = at(doubles_at(address), i)
                first = plus(mul(splat(0.0), load(x)), 0.0, load(at(x, 8)))
                sums = add(sums, plus(plus(first, 0.0, load(at(x, 16))), 0.0, load(at(x, 24))))
    for i in range(whole, count, WIDTH):
        sums = add(sums, nan_unless_finite(columns, i, count))
    return bool(total(sums) == 0.0)


@inlined
def _transpose(columns: Array, chosen: Array, first: int, count: int, rows: Pointer, stride: int) -> None:
    m = len(columns)
    whole = 0 if len(chosen) else count & -WIDTH
    for base in range(0, m, WIDTH):
        target = at(rows, (base >> 3) * stride)
        width = min(WIDTH, m - base)
        for i in range(0, whole, WIDTH):
            transpose_eight(at(start(columns), base), at(target, i * WIDTH), (first + i, width))
        for i in range(whole, count):
            row = chosen[first + i] if len(chosen) else first + i
            for j in range(width):
                target[i * WIDTH + j] = doubles_at(columns[base + j])[row]


@kernel
def transpose(columns: Array, chosen: Array, first: int, count: int, rows: Array, position: int) -> None:
    """Copies `count` rows from `first` into tiled rows at `position`."""
    _transpose(columns, chosen, first, count, at(start(rows), position * WIDTH), rows.shape[1] * WIDTH)


@inlined
def _run_length(ids: Array, first: int) -> int:
    """Of equal ids, in whole steps of the narrow kernel."""
    size = 0
    ahead = ids[first:]
    while size < narrow.LONGEST and size + narrow.STEP <= len(ahead):
        differences = 0
        for i in range(narrow.STEP):
            differences |= ahead[np.uint64(size + i)] ^ ahead[0]
        if differences:
            break
        size += narrow.STEP
    return size


@kernel
def add_from_columns(
    columns: Array, chosen: Array, roots: Array, cell_of: Array, triangle_of: Array,
    means: Array, triangles: Array, panel: Array, scratch: Array, work: Array,
) -> None:  # fmt: skip
    """Centres each row in its cell and inserts what remains into its triangle, in the order given."""
    m = len(columns)
    x = start(panel)
    done = 0
    size = 0
    while done + size < len(cell_of):
        done += size
        run_roots = at(start(roots), done) if len(roots) else start(_ONES)
        size = _run_length(cell_of, done) if work.size else 0
        mean = at(start(means), cell_of[done] * means.shape[1])
        r = at(start(triangles), triangle_of[done] * triangles.shape[1])
        if size > 2 * narrow.STEP and narrow.add_run(columns, chosen, done, size, run_roots, mean, r, start(work)):
            continue
        size = min(PANEL, len(cell_of) - done)
        _transpose(columns, chosen, done, size, x, STRIDE)
        first = 0
        inserted = 0
        while first < size:
            cell = cell_of[done + first]
            triangle = triangle_of[done + first]
            last = first + 1
            while last < size and cell_of[done + last] == cell:
                last += 1
            if means.size > CACHED and done + last + AHEAD < len(cell_of):
                fetch(means, cell_of[done + last + AHEAD])
            mean = at(start(means), cell * means.shape[1])
            centre(mean, m, at(x, first * WIDTH), STRIDE, last - first, at(run_roots, first))
            if last == size or triangle_of[done + last] != triangle:
                r = at(start(triangles), triangle * triangles.shape[1])
                insert(r, m, at(x, inserted * WIDTH), STRIDE, last - inserted, start(scratch))
                inserted = last
            first = last


@inlined
def fetch(records: Array, index: int) -> None:
    """Asks memory for a record that will soon be needed."""
    for line in range(0, min(records.shape[1], 40) + 7, 8):
        prefetch(at(start(records), index * records.shape[1] + line))


@kernel
def _order_by(ids: Array, ends: Array, order: Array) -> None:
    """Unsigned indices spare numba's test for negative ones."""
    for each in ids:
        ends[np.uint32(each + 1)] += 1
    running = 0
    for k in range(len(ends)):
        running += ends[k]
        ends[k] = running
    for i in range(len(ids)):
        each = np.uint32(ids[i])
        place = ends[each]
        order[np.uint32(place)] = i
        ends[each] = place + 1


def order_by(ids: Array, distinct: int) -> tuple[Array, Array]:
    """A stable counting sort of 32-bit ids: the order, and the bounds of each id's run in it."""
    bounds = np.zeros(distinct + 2, np.int32)
    order = np.empty(len(ids), np.int32)
    _order_by(for_kernel(ids, np.int32), bounds[1:], order)
    return order, bounds[:-1]


@kernel
def _add_from_tiles(
    rows: Array, roots: Array, cell_of: Array, order: Array, bounds: Array, m: int,
    means: Array, triangles: Array, panel: Array, scratch: Array,
) -> None:  # fmt: skip
    x = start(panel)
    source = start(rows)
    run_roots = at(start(scratch), SCRATCH)
    shared = len(cell_of) > 0  # otherwise each triangle has one cell, of the same number
    for triangle in range(len(bounds) - 1):
        ahead = triangle + AHEAD
        if triangles.size > CACHED and ahead + 1 < len(bounds) and bounds[ahead + 1] > bounds[ahead]:
            fetch(triangles, ahead)
            if len(means) and not shared:
                fetch(means, ahead)
        for done in range(bounds[triangle], bounds[triangle + 1], PANEL):
            size = min(PANEL, bounds[triangle + 1] - done)
            for tile in range(rows.shape[0]):
                tiles = at(source, tile * rows.shape[1] * WIDTH)
                for i in range(size):
                    prefetch(at(tiles, order[np.uint64(min(done + i + 2 * AHEAD, len(order) - 1))] * WIDTH))
                    store(at(x, tile * STRIDE + i * WIDTH), load(at(tiles, order[np.uint64(done + i)] * WIDTH)))
            for i in range(size if len(roots) else 0):
                run_roots[i] = roots[order[done + i]]
            first = 0 if len(means) else size
            while first < size:
                cell = cell_of[order[done + first]] if shared else triangle
                last = first + 1 if shared else size
                while last < size and cell_of[order[done + last]] == cell:
                    last += 1
                mean = at(start(means), cell * means.shape[1])
                centre(mean, m, at(x, first * WIDTH), STRIDE, last - first, at(run_roots, first))
                first = last
            insert(at(start(triangles), triangle * triangles.shape[1]), m, x, STRIDE, size, start(scratch))


def add_from_tiles(
    rows: Array, roots: Array, cell_of: Array, triangle_of: Array, distinct: int, m: int,
    means: Array, triangles: Array, spare: Workspace,
) -> None:  # fmt: skip
    """As `add_from_columns`, gathering the rows of each triangle first. With no `means`, nothing is centred."""
    order, bounds = order_by(triangle_of, distinct)
    cells = cell_of[:0] if cell_of is triangle_of else cell_of
    _add_from_tiles(rows, roots, cells, order, bounds, m, means, triangles, spare.panel, spare.scratch)


@kernel
def _insert_in_place(rows: Array, count: int, m: int, triangles: Array, scratch: Array) -> None:
    for done in range(0, count, PANEL):
        size = min(PANEL, count - done)
        insert(start(triangles), m, at(start(rows), done * WIDTH), rows.shape[1] * WIDTH, size, start(scratch))


def insert_rows(rows: Array, triangle_of: Array, m: int, triangles: Array, spare: Workspace) -> None:
    """Inserts tiled rows, as they are, into their triangles."""
    if len(triangles) == 1:
        _insert_in_place(rows, len(triangle_of), m, triangles, spare.scratch)
    else:
        add_from_tiles(
            rows, np.empty(0), triangle_of, triangle_of, len(triangles), m, np.empty((0, 1)), triangles, spare
        )


@kernel
def merge_means(
    others: Array, cell_of: Array, triangle_of: Array, means: Array, triangles: Array, panel: Array
) -> None:
    """Takes in other cells' mean records, and rotates the gaps between the means into the triangles, if any."""
    m = means.shape[1] >> 1
    for i in range(len(others)):
        if i + AHEAD < len(others):
            fetch(means, cell_of[i + AHEAD])
            if len(triangles):
                fetch(triangles, triangle_of[i + AHEAD])
        mean = at(start(means), cell_of[i] * means.shape[1])
        other = at(start(others), i * others.shape[1])
        join(mean, m, other, start(panel), STRIDE)
        if len(triangles):
            rotate(at(start(triangles), triangle_of[i] * triangles.shape[1]), m, start(panel), STRIDE)


@kernel
def merge_triangles(
    others: Array, other_means: Array, triangle_of: Array, m: int,
    triangles: Array, means: Array, panel: Array, scratch: Array,
) -> None:  # fmt: skip
    """Where each triangle has a single cell, its mean may come too: the gap is then one more row of the panel."""
    size = triangles.shape[1]
    for i in range(len(others)):
        if i + AHEAD < len(others):
            fetch(triangles, triangle_of[i + AHEAD])
            if len(means):
                fetch(means, triangle_of[i + AHEAD])
        r = at(start(triangles), triangle_of[i] * size)
        other = at(start(others), i * size)
        gaps = 0
        if len(means):
            mean = at(start(means), triangle_of[i] * means.shape[1])
            gaps = int(mean[0] > 0.0)
            join(mean, m, at(start(other_means), i * means.shape[1]), start(panel), STRIDE)
        filled = 0
        while filled < size and r[filled] == 0.0:
            filled += 1
        if filled == size and not gaps:
            for k in range(size):
                r[k] = other[k]
        else:
            merge(r, m, other, gaps, start(panel), start(scratch))


def join_triangles(triangles: Array, others: Array, m: int) -> None:
    """Merges each of the others into the triangle at its own place."""
    spare = Workspace(m)
    no_means = np.empty((0, 1))
    places = np.arange(len(triangles), dtype=np.int32)
    merge_triangles(others, no_means, places, m, triangles, no_means, spare.panel, spare.scratch)


@kernel
def add_at(totals: Array, column: int, ids: Array, values: Array) -> None:
    """Adds each value, or 1 if there are none, to one column of its row of `totals`."""
    if len(totals) == 1 and not len(values):
        totals[0, column] += len(ids)
        return
    run = 0.0
    for i in range(len(ids)):
        run += values[i] if len(values) else 1.0
        if i + 1 == len(ids) or ids[i + 1] != ids[i]:
            totals[ids[i], column] += run
            run = 0.0
