"""Kernels that turn sparse features into model columns.

A row has one feature in each slot: the slot's first feature plus its levels' codes times strides.
The feature's value is the slot's product, or 1. A sparse matrix maps features to columns.

In `y ~ x * f`, with levels a and b, there are five slots and seven features:

    slot       1    f       x    x:f         y
    feature    1    a  b    x    x:a  x:b    y
    column     1    -  fb   x    -    x:fb   y

A cell of 4 rows at level b, with means x = 3 and y = 5, expands to the one row √4 (1, 3, 1, 3, 5) of
the columns [1, x, fb, x:fb, y], before shifts. The rows of b's triangle expand in the same way, with
zeros in the slots that have no product.
"""

import math

from .qr import PANEL, STRIDE, centre, insert, rotate, row_of
from .simd import (
    WIDTH,
    Array,
    at,
    inlined,
    kernel,
    splat,
    start,
    store,
)
from .solve import accumulate
from .update import AHEAD, fetch


@inlined
def _feature(slots: Array, s: int, codes: Array, cell: int) -> int:
    feature = slots[s, 0]
    for f in range(slots.shape[1] - 2):
        feature += slots[s, 2 + f] * codes[cell, f]
    return int(feature)


@kernel
def expand(
    cell_counts: Array, cell_order: Array, cell_codes: Array, means: Array,
    triangle_counts: Array, triangle_order: Array, triangle_codes: Array, triangles: Array,
    slots: Array, entry_bounds: Array, entry_columns: Array, entry_values: Array, shift: Array,
    level_starts: Array, level_means: Array, first: int, last: int, packed: Array, panel: Array, scratch: Array,
) -> None:  # fmt: skip
    """Adds some of each group's cells, then of its triangles' rows, to the packed triangle of its shifted columns.

    The orders list the groups' cells and triangles, one group after another, and the codes are their levels.
    A row of `slots` is: first feature, product, strides. With `level_starts`, the last factor is
    absorbed: rows are centred in its `level_means`.
    """
    m = means.shape[1] >> 1
    c = shift.shape[1]
    x = start(panel)
    first_cell = 0
    first_triangle = 0
    for g in range(len(packed)):
        r = start(packed[g])
        cells = cell_counts[g]
        rows = min(last, cells + m * triangle_counts[g])
        count = 0
        for i in range(first, rows):
            row = at(x, count * WIDTH)
            for base in range(0, c, WIDTH):
                store(at(row, base * PANEL), splat(0.0))
            if i < cells:
                place = first_cell + i
                j = 0
                codes = cell_codes
                fetch(means, cell_order[min(place + AHEAD, len(cell_order) - 1)])
                source = at(start(means), cell_order[place] * means.shape[1] + 1)
                root = math.sqrt(source[-1])
            else:
                place = first_triangle + (i - cells) // m
                j = (i - cells) % m
                codes = triangle_codes
                root = 1.0
                if j == 0:
                    fetch(triangles, triangle_order[min(place + AHEAD, len(triangle_order) - 1)])
                source = row_of(at(start(triangles), triangle_order[place] * triangles.shape[1]), m, j)
            scale = 1.0 if len(level_starts) else root
            for s in range(len(slots)):
                product = slots[s, 1]
                if i >= cells and product < j:
                    continue
                feature = _feature(slots, s, codes, place)
                for e in range(entry_bounds[feature], entry_bounds[feature + 1]):
                    column = entry_columns[e]
                    value = source[product] if product >= 0 else 1.0
                    if i < cells and product >= 0:
                        value = (value - shift[g, column]) + source[m + product]
                    row[(column >> 3) * STRIDE + (column & 7)] = scale * value * entry_values[e]
            if root == 0.0:
                pass
            elif cells == 1 and not len(level_starts):
                rotate(r, c, row, STRIDE)  # each row lands in an empty one, so nothing is rounded
            else:
                if i < cells and len(level_starts):
                    level = at(start(level_means), (level_starts[g] + codes[place, -1]) * level_means.shape[1])
                    scratch[-1] = root
                    centre(level, c, row, STRIDE, 1, at(start(scratch), len(scratch) - 1))
                count += 1
            if count == PANEL or i == rows - 1:
                insert(r, c, x, STRIDE, count, start(scratch))
                count = 0
        first_cell = first_cell + cells
        first_triangle = first_triangle + triangle_counts[g]


@kernel
def tabulate(
    entry_bounds: Array, entry_columns: Array, entry_values: Array, columns: Array, tables: Array, first: int
) -> None:
    """For each group, the sparse matrix times `columns[g]`, written into `tables[g]` from index `first`."""
    groups, p, width = columns.shape
    for g in range(groups):
        for feature in range(len(entry_bounds) - 1):
            target = at(start(tables), g * tables.shape[1] + first + feature * width)
            for e in range(entry_bounds[feature], entry_bounds[feature + 1]):
                if entry_columns[e] < p:
                    accumulate(target, entry_values[e], at(start(columns), (g * p + entry_columns[e]) * width), width)


@kernel
def map_levels(values: Array, owner: Array, columns: Array, level: Array, out: Array) -> None:
    """Adds each row of `values`, times its owner's `columns`, to its level's row of `out`."""
    _, p, width = columns.shape
    for k in range(len(level)):
        target = at(start(out), level[k] * out.shape[1])
        for j in range(p):
            accumulate(target, values[k, j], at(start(columns), (owner[k] * p + j) * width), width)
