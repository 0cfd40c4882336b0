"""Kernels that turn sparse features into model columns: for cells and triangles, and for single rows.

A row has one feature in each slot: the slot's first feature plus its levels' codes times strides.
The feature's value is the slot's product, or 1. A sparse matrix maps features to columns.
"""

import math
from typing import Any

import numpy as np

from .lanes import (
    WIDTH,
    Array,
    Pointer,
    add,
    at,
    brief_kernel,
    doubles_at,
    inlined,
    keep,
    kernel,
    load,
    mul,
    plus,
    splat,
    start,
    store,
    store_part,
    times_plus,
    total,
)
from .solve import accumulate, unpack
from .triangle import PANEL, centre, fold, rotate, row_of
from .update import poison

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


@inlined
def _place_features(slots: Array, codes: Array, i: int, entry: Array, first: int, places: Array) -> int:
    """Finds the table row of a row's feature in each slot. Returns where the table's features end."""
    for s in range(len(slots)):
        feature, size = 0, 1
        for f in range(slots.shape[1] - 1):
            if slots[s, 1 + f]:
                feature += size * codes[i, f]
                size *= entry[COUNTS + f]
        places[s] = first + feature * entry[ROW_WIDTH]
        first += size * entry[ROW_WIDTH]
    return first


@inlined
def _excess(sums: Pointer, limits: Pointer, count: int) -> float:
    """Clears the lanes of aliased columns, and returns the largest ratio of one to its limit."""
    excess = 0.0
    for k in range(count):
        if limits[k] >= 0.0:
            if sums[k] != 0.0:
                excess = max(excess, abs(sums[k]) / limits[k])
            sums[k] = 0.0
    return excess


@kernel
def project(
    columns: Array, products: int, group_of: Array, codes: Array, slots: Array, directory: Array, tables: Array,
    absorbs: bool, results: Array, z: Array, lanes: Array, places: Array,
) -> None:  # fmt: skip
    """Sums the table rows of each row's features: p coordinates z, and then the fitted value.

    A group's table is each slot's shift and the response's, a row of limits (negative for kept columns), a row for each
    feature, and a row to subtract for each absorbed level. In an aliased column z is the amount by
    which the row leaves the span of the data, and counts only against the limit.

    A row of `slots` is its product, then whether it has each factor. `columns` are the products, the
    response last, then others that must also be finite. `results` receives the fitted value, residual,
    leverage, and 0 for an estimable row. All are NaN for a negative group or code, or a value that is not finite.
    """
    count, header, previous, end = len(slots), (len(slots) + WIDTH) & -WIDTH, -1, 0
    rows, spare, response = len(group_of), start(lanes), doubles_at(columns[products - 1])
    fitted_of, residual_of, leverage_of, flag_of = (
        start(results[0]),
        start(results[1]),
        start(results[2]),
        start(results[3]),
    )
    for i in range(0, rows, WIDTH):
        store_part(at(flag_of, i), poison(columns, i, rows), (0, rows - i))
    constants = 0  # these slots come first
    for s in range(count):
        constants += slots[s, 0] < 0
        places[count + s] = columns[max(0, slots[s, 0])]
    table, width, p, has_aliased = start(tables), 0, 0, False
    for i in range(rows):
        g, is_known = group_of[np.uint64(i)], flag_of[i] == 0.0
        for f in range(codes.shape[1]):
            is_known &= codes[i, f] >= 0
        if not is_known or g < 0 or (g != previous and directory[g, TABLE] < 0):
            fitted_of[i] = residual_of[i] = leverage_of[i] = flag_of[i] = math.nan
            continue
        if g != previous or slots.shape[1] > 1:
            table, width, p = at(start(tables), directory[g, TABLE]), directory[g, ROW_WIDTH], directory[g, COLUMNS]
            has_aliased = directory[g, HAS_ALIASED] != 0
            previous, end = g, _place_features(slots, codes, i, directory[g], header + width, places)
        level = at(table, end + codes[i, -1] * width) if absorbs else table
        squares, excess, fitted = splat(0.0), 0.0, 0.0
        for base in range(0, p + 1, WIDTH):
            sums = mul(splat(-1.0), load(at(level, base))) if absorbs else splat(0.0)
            for s in range(constants):
                sums = add(sums, load(at(table, places[np.uint64(s)] + base)))
            for s in range(constants, count):
                value = doubles_at(places[np.uint64(count + s)])[i] - table[s]
                sums = plus(sums, value, load(at(table, places[np.uint64(s)] + base)))
            store(spare, sums)
            fitted = spare[p & 7]
            if has_aliased:
                excess = max(excess, _excess(spare, at(table, header + base), min(WIDTH, p - base)))
                sums = load(spare)
            sums = keep(sums, 0, p - base)
            squares = times_plus(sums, sums, squares)
            if base < len(z) * WIDTH:
                store(at(start(z), base * z.shape[1] + i * WIDTH), sums)
        leverage = total(squares) + (level[p + 1] if absorbs else 0.0)
        fitted_of[i], residual_of[i] = fitted + table[count], (response[i] - table[count]) - fitted
        leverage_of[i] = leverage
        if excess and not excess <= table[header + p] + math.sqrt(leverage):
            flag_of[i] = math.nan


@brief_kernel
def project_briefly(*arguments: Any) -> None:
    project(*arguments)
