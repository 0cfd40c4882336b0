"""Kernels for several absorbed factors. Rows are in tiles, and a level's record has one lane for each column."""

import numpy as np

from .simd import WIDTH, Array, add, at, inlined, kernel, load, mul, plus, prefetch, splat, start, store
from .update import AHEAD


@inlined
def _row(rows: Array, tile: int, i: int) -> Array:
    return at(start(rows), (tile * rows.shape[1] + i) * WIDTH)


@inlined
def _record(records: Array, level: int, tile: int) -> Array:
    return at(start(records), level * records.shape[1] + tile * WIDTH)


@kernel
def set_lanes(rows: Array, group: Array, lane_of: Array, values: Array) -> None:
    """Puts each row's value into its group's lane."""
    for i in range(len(values)):
        lane = max(lane_of[group[i]], 0)
        rows[lane >> 3, i, lane & 7] = values[i]


@kernel
def add_to_levels(rows: Array, chosen: Array, weights: Array, level: Array, sums: Array) -> None:
    """`level` and any `weights` are those of the chosen rows."""
    for k in range(len(chosen)):
        prefetch(_record(sums, level[min(k + AHEAD, len(level) - 1)], 0))
        weight = weights[k] if len(weights) else 1.0
        for tile in range(len(rows)):
            record = _record(sums, level[k], tile)
            store(record, plus(load(record), weight, load(_row(rows, tile, chosen[k]))))


@kernel
def add_records(records: Array, level: Array, sums: Array) -> None:
    """Adds each record to the sums of its level."""
    for k in range(len(level)):
        prefetch(_record(sums, level[min(k + AHEAD, len(level) - 1)], 0))
        for tile in range(sums.shape[1] // WIDTH):
            record = _record(sums, level[k], tile)
            store(record, add(load(record), load(_record(records, k, tile))))


@kernel
def renumber(level: Array, level_of: Array) -> None:
    for i in range(len(level)):
        level[i] = level_of[np.uint32(level[i])]


@kernel
def weigh(rows: Array, roots: Array) -> None:
    """Multiplies each row by its root, and clears the first column. With a root of 0 it may hold anything."""
    for i in range(len(roots)):
        for tile in range(len(rows)):
            row = _row(rows, tile, i)
            store(row, mul(splat(roots[i]), load(row)) if roots[i] else splat(0.0))
        rows[0, i, 0] = 0.0


@kernel
def count_levels(level: Array, counts: Array) -> None:
    for each in level:
        counts[np.uint32(each)] += 1


@kernel
def spread_rows(bounds: Array, new_bounds: Array, columns: Array, values: Array) -> None:
    """Moves each row of a sparse matrix, in place, to the start of its wider bounds. The room left has values of 1."""
    for i in range(len(new_bounds) - 2, -1, -1):
        count = bounds[i + 1] - bounds[i] if i + 1 < len(bounds) else 0
        for k in range(count - 1, -1, -1):
            columns[np.uint64(new_bounds[i] + k)] = columns[np.uint64(bounds[i] + k)]
            values[np.uint64(new_bounds[i] + k)] = values[np.uint64(bounds[i] + k)]
        for e in range(new_bounds[i] + count, new_bounds[i + 1]):
            values[np.uint64(e)] = 1.0


@kernel
def append_entries(rows: Array, columns: Array, weights: Array, ends: Array, new_columns: Array, values: Array) -> None:
    """Without `weights`, the values are left as they are."""
    for i in range(len(rows)):
        place = np.uint64(ends[np.uint32(rows[i])])
        ends[np.uint32(rows[i])] += 1
        new_columns[place] = columns[i]
        if len(weights):
            values[place] = weights[i]


@kernel
def sum_duplicates(bounds: Array, columns: Array, values: Array, places: Array) -> None:
    """In place, and with no sorting. `places` has -1 for each column."""
    kept = 0
    for i in range(len(bounds) - 1):
        first = kept
        for e in range(bounds[i], bounds[i + 1]):
            column = np.uint32(columns[e])
            value = values[e]
            is_new = places[column] < first
            place = kept if is_new else places[column]
            values[place] = value + (0.0 if is_new else values[place])
            columns[place] = column
            places[column] = place
            kept += is_new
        bounds[i] = first
    bounds[-1] = kept


@inlined
def _root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def join_columns(bounds: Array, columns: Array, parents: Array) -> None:
    """Union and find: columns that share a row get the same parent. Each begins as its own."""
    for i in range(len(bounds) - 1):
        root = _root(parents, columns[bounds[i]])
        for e in range(bounds[i] + 1, bounds[i + 1]):
            if parents[np.uint32(columns[e])] != root:
                parents[_root(parents, columns[e])] = root
    for node in range(len(parents)):
        parents[node] = _root(parents, node)


@kernel
def through_rows(
    bounds: Array, columns: Array, values: Array, inverse: Array, given: Array, rows: Array, out: Array
) -> None:
    """For the sparse matrix N: takes t = inverse * (N given - rows), and subtracts N't from `out`.

    With no `rows` they are zero. If `out` is empty, `rows` becomes -t.
    """
    for tile in range(given.shape[1] // WIDTH):
        for i in range(len(bounds) - 1):
            even = splat(0.0)
            odd = mul(splat(-1.0), load(_record(rows, i, tile))) if len(rows) else splat(0.0)
            for e in range(bounds[i], bounds[i + 1]):
                even, odd = odd, plus(even, values[np.uint64(e)], load(_record(given, columns[np.uint64(e)], tile)))
            negated = mul(splat(-inverse[i]), plus(even, 1.0, odd))
            if not len(out):
                store(_record(rows, i, tile), negated)
                continue
            for e in range(bounds[i], bounds[i + 1]):
                record = _record(out, columns[np.uint64(e)], tile)
                store(record, plus(load(record), values[np.uint64(e)], negated))


@kernel
def add_partners(level: Array, levels: Array, partners: Array) -> None:
    """Adds 1, and then each factor's level, to the record of each row's level."""
    for i in range(len(level)):
        prefetch(_record(partners, level[min(i + AHEAD, len(level) - 1)], 0))
        own = np.uint32(level[i])
        partners[own, 0] += 1
        for f in range(len(levels)):
            partners[own, 1 + f] += levels[f, i]


@kernel
def peel(partners: Array, firsts: Array, waiting: Array, row: Array) -> None:
    """Takes singletons out of the records of `add_partners`, until none is left. Factor f's start at firsts[f].

    The record of a level with one row names that row's other levels. If worker 3 has [1, 3, 7], its row is
    at firm 7, whose record [2, 8, 14] becomes [1, 5, 7]. So worker 5's row there is a singleton too.
    """
    count = 0
    for level in range(len(partners)):
        if partners[level, 0] == 1:
            waiting[count] = level
            count += 1
    while count:
        count -= 1
        if partners[waiting[count], 0] != 1:
            continue
        for k in range(len(row)):
            row[k] = partners[waiting[count], k]
        for f in range(len(firsts)):
            level = firsts[f] + row[1 + f]
            for k in range(len(row)):
                partners[level, k] -= row[k]
            if partners[level, 0] == 1:
                waiting[count] = level
                count += 1
