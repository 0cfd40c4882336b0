"""Kernels that turn sparse features into model columns: for cells and triangles, and for single rows.

A row has one feature in each slot: the slot's first feature plus its levels' codes times strides.
The feature's value is the slot's product, or 1. A sparse matrix maps features to columns.
"""

import math

from .lanes import WIDTH, Array, at, doubles_at, inlined, keep, kernel, load, mul, plus, splat, start, store, total
from .solve import accumulate, unpack
from .triangle import PANEL, centre, fold, rotate, row_of

_STRIDE = PANEL * WIDTH
# The columns of a group's entry in a directory of tables; its count of levels for each factor follows.
TABLE, ROW_WIDTH, COLUMNS, HAS_ALIASED, COUNTS = range(5)


@inlined
def _feature(slots: Array, s: int, codes: Array, cell: int) -> int:
    feature = slots[s, 0]
    for f in range(slots.shape[1] - 2):
        feature += slots[s, 2 + f] * codes[cell, f]
    return int(feature)


@kernel
def expand(
    groups: Array, cell_bounds: Array, cell_order: Array, codes: Array, means: Array,
    triangle_bounds: Array, triangle_order: Array, triangle_cells: Array, triangles: Array,
    slots: Array, entry_bounds: Array, entry_columns: Array, entry_values: Array, shift: Array,
    level_starts: Array, level_means: Array, squares: Array, packed: Array, panel: Array, scratch: Array,
) -> None:  # fmt: skip
    """The triangle of each group's shifted columns. A row of `slots` is: first feature, product, strides.

    With `level_starts`, the last factor is absorbed: rows are centred in its `level_means`.
    """
    m, c, x, r = means.shape[1] >> 1, shift.shape[1], start(panel), start(packed)
    for g in range(len(groups)):
        for k in range(len(packed)):
            packed[k] = 0.0
        first_cell, first_triangle = cell_bounds[groups[g]], triangle_bounds[groups[g]]
        cells = cell_bounds[groups[g] + 1] - first_cell
        rows, count = cells + m * (triangle_bounds[groups[g] + 1] - first_triangle), 0
        for i in range(rows):
            row = at(x, count * WIDTH)
            for base in range(0, c, WIDTH):
                store(at(row, base * PANEL), splat(0.0))
            if i < cells:
                cell, j = cell_order[first_cell + i], 0
                source = at(start(means), cell * means.shape[1] + 1)
                root = math.sqrt(source[-1])
            else:
                triangle, j = triangle_order[first_triangle + (i - cells) // m], (i - cells) % m
                cell, root = triangle_cells[triangle], 1.0
                source = row_of(at(start(triangles), triangle * triangles.shape[1]), m, j)
            scale = 1.0 if len(level_starts) else root
            for s in range(len(slots)):
                product = slots[s, 1]
                if i >= cells and product < j:
                    continue
                feature = _feature(slots, s, codes, cell)
                for e in range(entry_bounds[feature], entry_bounds[feature + 1]):
                    column = entry_columns[e]
                    value = source[product] if product >= 0 else 1.0
                    if i < cells and product >= 0:
                        value = (value - shift[g, column]) + source[m + product]
                    row[(column >> 3) * _STRIDE + (column & 7)] = scale * value * entry_values[e]
            if root == 0.0:
                pass
            elif cells == 1 and not len(level_starts):
                rotate(r, c, row, _STRIDE)  # each row lands in an empty one, so nothing is rounded
            else:
                if i < cells and len(level_starts):
                    level = at(start(level_means), (level_starts[g] + codes[cell, -1]) * level_means.shape[1])
                    scratch[-1] = root
                    centre(level, c, row, _STRIDE, 1, at(start(scratch), len(scratch) - 1))
                count += 1
            if count == PANEL or i == rows - 1:
                fold(r, c, x, _STRIDE, count, start(scratch))
                count = 0
        unpack(r, c, at(start(squares), g * c * c))


@kernel
def tabulate(entry_bounds: Array, entry_columns: Array, entry_values: Array, columns: Array, tables: Array, first: int) -> None:
    """For each group, the sparse matrix times `columns[g]`, written into `tables[g]` from index `first`."""
    groups, p, width = columns.shape
    for g in range(groups):
        for feature in range(len(entry_bounds) - 1):
            target = at(start(tables), g * tables.shape[1] + first + feature * width)
            for e in range(entry_bounds[feature], entry_bounds[feature + 1]):
                if entry_columns[e] < p:
                    accumulate(target, entry_values[e], at(start(columns), (g * p + entry_columns[e]) * width), width)


@kernel
def project(
    products: Array, group_of: Array, codes: Array, slots: Array, directory: Array, tables: Array, absorbs: bool,
    fitted: Array, leverage: Array, estimable: Array, z: Array, values: Array, places: Array,
) -> None:  # fmt: skip
    """Sums the table rows of each row's features: p coordinates z, and then the fitted value.

    A group's table is each slot's shift, a row of limits (negative for kept columns), a row for each
    feature, and a row to subtract for each absorbed level. In an aliased column z is the amount by
    which the row leaves the span of the data, and counts only against the limit.
    A row of `slots` is its product, then whether it has each factor. A negative group gives NaN.
    """
    header = (len(slots) + 7) & -WIDTH
    for i in range(len(group_of)):
        g = group_of[i]
        for tile in range(len(z)):
            store(at(start(z), (tile * z.shape[1] + i) * WIDTH), splat(0.0))
        if g < 0 or directory[g, TABLE] < 0:
            fitted[i], leverage[i], estimable[i] = math.nan, math.nan, False
            continue
        table, width, p = at(start(tables), directory[g, TABLE]), directory[g, ROW_WIDTH], directory[g, COLUMNS]
        limits, place, used = at(table, header), header + width, len(slots)
        for s in range(used):
            feature, size = 0, 1
            for f in range(slots.shape[1] - 1):
                if slots[s, 1 + f]:
                    feature += size * codes[i, f]
                    size *= directory[g, COUNTS + f]
            values[s] = doubles_at(products[slots[s, 0]])[i] - table[s] if slots[s, 0] >= 0 else 1.0
            places[s] = place + feature * width
            place += size * width
        own = 0.0
        if absorbs:
            values[used], places[used] = -1.0, place + codes[i, -1] * width
            own = table[places[used] + p + 1]
            used += 1
        squares, excess, spare = splat(0.0), 0.0, at(start(values), len(values) - WIDTH)
        for base in range(0, p + 1, WIDTH):
            sums = splat(0.0)
            for s in range(used):
                sums = plus(sums, values[s], load(at(table, places[s] + base)))
            store(spare, sums)
            if p - base < WIDTH:
                fitted[i] = spare[p - base]
            if directory[g, HAS_ALIASED]:
                for k in range(min(WIDTH, p - base)):
                    if limits[base + k] >= 0.0:
                        if spare[k] != 0.0:
                            excess = max(excess, abs(spare[k]) / limits[base + k])
                        spare[k] = 0.0
                sums = load(spare)
            sums = keep(sums, 0, p - base)
            squares = plus(squares, 1.0, mul(sums, sums))
            if base < len(z) * WIDTH:
                store(at(start(z), base * z.shape[1] + i * WIDTH), sums)
        leverage[i] = total(squares) + own
        estimable[i] = excess <= limits[p] + math.sqrt(leverage[i]) if excess else True
