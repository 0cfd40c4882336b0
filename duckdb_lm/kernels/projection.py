"""The kernel that applies fitted models to single rows, through tables made by `features.tabulate`.

Fit `y ~ x` to x = 1, 2, 3 and y = 1, 2, 6. The shifts are 2 and 3, and the slope is 2.5. The table is

    feature    z                 fitted
    1          0.577   0         0
    x          0       0.707     2.5

The row x = 3 takes the first line once and the second 3 - 2 times. So z = (0.577, 0.707), the leverage
is |z|² = 0.833, and the fitted value is 2.5 + 3. A row costs one line for each slot, however many levels there are.
"""

import math
from typing import Any

import numpy as np

from .simd import (
    WIDTH,
    Array,
    Lanes,
    Pointer,
    add,
    at,
    brief_kernel,
    doubles_at,
    inlined,
    keep,
    kernel,
    load,
    plus,
    prefetch,
    splat,
    start,
    store,
    store_part,
    sub,
    times_plus,
    total,
    transpose_eight,
)
from .update import AHEAD, CACHED, fetch, nan_unless_finite

# The columns of a group's entry in a directory of tables; its count of levels for each factor follows.
TABLE, ROW_WIDTH, COLUMNS, HAS_ALIASED, COUNTS = range(5)
_FEW = 16  # columns, up to which a run of rows without factors is worked eight at a time
SPARE = 2 * _FEW * WIDTH


@inlined
def _place_features(slots: Array, codes: Array, i: int, entry: Array, first: int, places: Array) -> int:
    """Finds the table row of a row's feature in each slot. Returns where the table's features end."""
    for s in range(len(slots)):
        feature = 0
        size = 1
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


@inlined
def _eight_rows(i: int, table: Pointer, p: int, constants: int, count: int, places: Array, spare: Pointer) -> Lanes:
    """`project`'s sums with a row in each lane. Leaves z and the fitted values in `spare`; returns the leverages."""
    values = at(spare, _FEW * WIDTH)
    squares = splat(0.0)
    for s in range(count):
        column = at(doubles_at(places[np.uint64(count + s)]), i)
        store(at(values, s * WIDTH), splat(1.0) if s < constants else sub(load(column), splat(table[s])))
    for k in range(p + 1):
        sums = splat(0.0)
        for s in range(count):
            sums = plus(sums, table[places[np.uint64(s)] + k], load(at(values, s * WIDTH)))
        store(at(spare, k * WIDTH), sums)
        squares = times_plus(sums, sums, squares) if k < p else squares
    return squares


@inlined
def _fetch_table(group_of: Array, i: int, directory: Array, tables: Array, end: int) -> None:
    """For a later row, whose table is guessed to be as long as the last, and the entry of one later still."""
    fetch(directory, group_of[i + 2 * AHEAD])
    table = at(start(tables), directory[group_of[i + AHEAD], TABLE])
    for line in range(0, min(end, 128) if group_of[i + AHEAD] != group_of[i] else 0, WIDTH):
        prefetch(at(table, line))


@kernel
def project(
    columns: Array, products: int, group_of: Array, codes: Array, slots: Array, directory: Array, tables: Array,
    levels: Array, level_rows: Array, results: Array, z: Array, lanes: Array, places: Array,
) -> None:  # fmt: skip
    """Sums the table rows of each row's features: p coordinates z, and then the fitted value.

    A group's table is each slot's shift and the response's, a row of limits (negative for kept columns), and one for
    each feature. `levels` is [absorbed factor, row]: the `level_rows` to subtract. The lane after their fitted
    value adds to the leverage. In an aliased column z is the amount by which the row leaves the span of the data, and
    counts only against the limit.

    A row of `slots` is its product, then whether it has each factor. `columns` are the products, the
    response last, then others that must also be finite. `results` receives the fitted value, residual,
    leverage, and 0 for an estimable row. All are NaN for a negative group, code or level, or a non-finite value.
    """
    count = len(slots)
    header = (len(slots) + WIDTH) & -WIDTH
    previous = -1
    end = 0
    rows = len(group_of)
    spare = start(lanes)
    response = doubles_at(columns[products - 1])
    fitted_of = start(results[0])
    residual_of = start(results[1])
    leverage_of = start(results[2])
    flag_of = start(results[3])
    for i in range(0, rows, WIDTH):
        store_part(at(flag_of, i), nan_unless_finite(columns, i, rows), (0, rows - i))
    constants = 0  # these slots come first
    for s in range(count):
        constants += slots[s, 0] < 0
        places[count + s] = columns[max(0, slots[s, 0])]
    table = start(tables)
    width = 0
    p = 0
    has_aliased = False
    for k in range(_FEW):
        places[2 * count + k] = np.int64(lanes.ctypes.data) + 8 * WIDTH * k
    may_run = codes.shape[1] == 0 and len(levels) == 0 and count < _FEW
    following = 0
    while following < rows:
        i = following
        run = 0
        if (
            may_run
            and previous >= 0
            and group_of[np.uint64(i)] == previous
            and not has_aliased
            and p < _FEW
            and i + WIDTH <= rows
        ):
            for k in range(WIDTH):
                run += (group_of[np.uint64(i + k)] == previous) & (flag_of[i + k] == 0.0)
        if run == WIDTH:
            store(at(leverage_of, i), _eight_rows(i, table, p, constants, count, places, spare))
            fits = load(at(spare, p * WIDTH))
            shift = splat(table[count])
            store(at(fitted_of, i), add(fits, shift))
            store(at(residual_of, i), sub(sub(load(at(response, i)), shift), fits))
            for base in range(0, min(p, len(z) * WIDTH), WIDTH):
                target = at(start(z), base * z.shape[1] + i * WIDTH)
                transpose_eight(at(start(places), 2 * count + base), target, (np.int64(0), p - base))
            following += WIDTH
            continue
        following += 1
        if tables.size > CACHED and i + 2 * AHEAD < rows:
            _fetch_table(group_of, i, directory, tables, end)
        g = group_of[np.uint64(i)]
        is_known = flag_of[i] == 0.0
        for f in range(codes.shape[1]):
            is_known &= codes[i, f] >= 0
        for f in range(len(levels)):
            is_known &= levels[f, i] >= 0
            prefetch(at(start(level_rows), levels[f, min(i + AHEAD, rows - 1)] * level_rows.shape[1]))
        if not is_known or g < 0 or (g != previous and directory[g, TABLE] < 0):
            fitted_of[i] = residual_of[i] = leverage_of[i] = flag_of[i] = math.nan
            continue
        if g != previous or slots.shape[1] > 1:
            entry = np.uint64(g)
            table = at(start(tables), directory[entry, TABLE])
            p = directory[entry, COLUMNS]
            has_aliased = directory[entry, HAS_ALIASED] != 0
            previous = g
            if slots.shape[1] > 1 or width != directory[entry, ROW_WIDTH]:  # without factors, tables are alike
                width = directory[entry, ROW_WIDTH]
                end = _place_features(slots, codes, i, directory[entry], header + width, places)
        squares = splat(0.0)
        excess = 0.0
        fitted = 0.0
        for base in range(0, p + 1, WIDTH):
            sums = splat(0.0)
            for f in range(len(levels)):
                sums = sub(sums, load(at(start(level_rows), levels[f, i] * level_rows.shape[1] + base)))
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
        leverage = total(squares)
        for f in range(len(levels)):
            leverage += level_rows[levels[f, i], p + 1]
        fitted_of[i] = fitted + table[count]
        residual_of[i] = (response[i] - table[count]) - fitted
        leverage_of[i] = leverage
        if excess and not excess <= table[header + p] + math.sqrt(leverage):
            flag_of[i] = math.nan


@brief_kernel
def project_briefly(*arguments: Any) -> None:
    project(*arguments)
