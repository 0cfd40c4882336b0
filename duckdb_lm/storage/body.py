"""A state's tables as sections of blobs, one blob for each group, and back.

`y ~ x` on x = 1, 2, 3 and y = 1, 2, 6 has one cell and two products. After the header come:

    totals       3, 0, 0, 0             rows, dropped rows, sum of log weights, infinite variable
    constants    none                   of learnt terms
    means        3, 2, 3, 0, 0          each cell's weight, then its means' high and low parts
    places       0                      a cell of each triangle
    triangles    1.414, 3.536, 1.225    R of the centred x and y, row by row
    dense        none                   triangles from compaction

Two sections of the covariates' averages follow, and then each factor's level in each cell. Any `estimates`
come last.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..kernels.averages import COUNT, DISTINCT, FIRST, MANY, RECORD_SIZE
from ..kernels.hashtable import Numbering
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..model.design import feature_count
from ..model.fit import Part
from ..model.robust.sandwich import Sandwich
from ..state.averages import Averages
from ..state.keys import Combinations
from ..state.spec import Spec
from ..state.state import INFINITE, N_DROPPED, N_OBS, Dense, Piece
from .envelope import (
    Opened,
    Section,
    are_counts,
    count_sections,
    damaged,
    pack,
    read_levels,
    read_rows,
    write_levels,
    write_rows,
)
from .estimates import count_estimate_sections, write_estimates
from .header import Header, write_header

DETAIL_SIZE = 1 + RECORD_SIZE  # the covariate's index, and its record

_FIXED_SECTIONS = 7


def write_averages(averages: Averages, groups: Array, n_obs: Array) -> tuple[Array, Array, Array]:
    """The means [group, covariate], the details of one group after another, and how many each has."""
    means = np.empty((len(groups), len(averages.records)))
    records = np.empty((*means.shape, RECORD_SIZE))
    for k, key in enumerate(averages.records):
        means[:, k] = averages.mean(key, groups)
        records[:, k] = averages.records[key][groups]
    is_detailed = (records[:, :, DISTINCT] < MANY) | (records[:, :, COUNT] != n_obs[:, None])
    details = np.column_stack([np.nonzero(is_detailed)[1], records[is_detailed]])
    return means, details, is_detailed.sum(axis=1)


def read_averages(keys: Sequence[str], means: Array, details: Array, detail_counts: Array, n_obs: Array) -> Averages:
    index = details[:, 0]
    given = details[:, 1:]
    are_counts = np.isin(given[:, DISTINCT], range(MANY + 1)).all() and not (given[:, COUNT] < 0).any()
    if not are_counts or not np.isin(index, range(len(keys))).all():
        raise damaged("its covariates are malformed")
    records = np.zeros((len(keys), len(means), RECORD_SIZE))
    records[:, :, COUNT] = n_obs
    records[:, :, FIRST] = means.T
    records[:, :, DISTINCT] = MANY
    records[index.astype(np.int64), np.repeat(np.arange(len(means)), detail_counts)] = given
    return Averages(dict(zip(keys, records, strict=True)))


def check_weights(spec: Spec, weights: Array) -> None:
    """Without weights they count rows. With them, they may have overflowed, which makes the model `non_finite`."""
    if (weights < 0).any() or not (spec.weights or are_counts(weights)):
        raise damaged("its counts are impossible")


def check_counts(spec: Spec, totals: Array, weights: Array, cell_counts: Array) -> None:
    check_weights(spec, weights)
    if (
        not are_counts(totals[:, [N_OBS, N_DROPPED]])
        or not are_counts(totals[:, INFINITE], len(spec.variables) + 1)
        or (totals[cell_counts == 0, N_OBS] > 0).any()
    ):
        raise damaged("its counts are impossible")


def check_triangles(spec: Spec, piece: Piece, cell_counts: Array, triangle_counts: Array) -> None:
    """Each cell's triangle must be there, or a small blob could make the state reserve any number of them."""
    if spec.slope_factors:
        keys = Combinations(1 + len(spec.slope_factors))
        key = keys.add([piece.cells[:, 0], *(Numbering().add(piece.levels[f].identity) for f in spec.slope_factors)])
        is_whole = (np.bincount(key[piece.triangle_cells], minlength=keys.size(0)) == 1).all()
    else:
        is_whole = (triangle_counts == (cell_counts > 0)).all()
    if not is_whole:
        raise damaged("its triangles do not match its cells")


def write_blobs(part: Part, groups: Array, counts: tuple[int, ...] | None) -> pa.Array:
    """Of groups that have the same counts of levels, or no fit."""
    index = part.index
    piece = part.index.piece
    ones = np.ones(len(groups), np.int64)
    sandwich = part.estimate(Sandwich)
    header = np.frombuffer(write_header(Header(part.spec, sandwich.errors if sandwich else None)), np.uint8)
    cells, cell_counts = index.cells_of(groups)
    triangles, triangle_counts = index.triangles_of(groups)
    firsts = np.cumsum(cell_counts) - cell_counts
    sorter = np.argsort(cells)
    places = sorter[np.searchsorted(cells, piece.triangle_cells[triangles], sorter=sorter)] - np.repeat(
        firsts, triangle_counts
    )
    dense = [np.empty(0)]
    dense_sizes = np.zeros(len(groups), np.int64)
    for position in np.flatnonzero(np.isin(groups, list(index.dense))):
        own = piece.cells[cells[firsts[position] : firsts[position] + cell_counts[position]], 1:]
        dense.append(np.concatenate([_write_dense(each, own) for each in index.dense[groups[position]]]))
        dense_sizes[position] = len(dense[-1])
    constants = np.hstack([np.empty((len(groups), 0)), *(part.constants[i][groups] for i in part.spec.learnt)])
    sections = [
        Section(np.tile(header, len(groups)), ones * len(header)),
        write_rows(piece.totals[groups], ones),
        write_rows(constants, ones),
        write_rows(piece.means[cells], cell_counts),
        write_rows(places.astype("<u4"), triangle_counts),
        write_rows(piece.triangles[triangles], triangle_counts),
        write_rows(np.concatenate(dense), dense_sizes),
    ]
    if part.spec.covariates is not None:
        means, details, detail_counts = write_averages(part.averages, groups, piece.totals[groups, N_OBS])
        sections += [write_rows(means, ones), write_rows(details, detail_counts)]
    for f, column in enumerate(piece.levels):
        sections += write_levels(column, piece.cells[cells, f + 1], cell_counts)
    return pack(sections + write_estimates(part, groups, counts))


def _write_dense(dense: Dense, levels_of_cells: Array) -> Array:
    """A level is named by a cell that has it."""
    cells = []
    for ids, of_cells in zip(dense.levels, levels_of_cells.T, strict=True):
        distinct, firsts = np.unique(of_cells, return_index=True)
        cells.append(firsts[np.searchsorted(distinct, ids)])
    upper = dense.triangle[np.triu_indices(len(dense.triangle))]
    level_means = () if dense.level_means is None else dense.level_means.ravel()
    return np.concatenate([list(map(len, cells)), *cells, dense.mean, upper, level_means])


class Contents(NamedTuple):
    """Of some blobs, each of which is one group."""

    piece: Piece
    constants: dict[int, Array]
    averages: Averages
    estimates: list[Section]


def read_blobs(opened: Opened, chosen: Array, header: Header) -> Contents:
    spec = header.spec
    kinds = [spec.factor(f).type for f in range(len(spec.factors))]
    m = len(spec.products)
    count = _FIXED_SECTIONS + 2 * (spec.covariates is not None) + sum(map(count_sections, kinds))
    sections = opened.later_sections(chosen, count + count_estimate_sections(*header))
    totals = read_rows(sections.pop(0), 4, counts=1)[0]
    sizes = [transform.record_size for transform in spec.learnt.values()]
    constants = np.split(read_rows(sections.pop(0), sum(sizes), counts=1)[0], np.cumsum(sizes, dtype=int), axis=1)
    means, cell_counts = read_rows(sections.pop(0), 1 + 2 * m, counts=None if kinds else 1)
    places, triangle_counts = read_rows(sections.pop(0), 1, "<u4", None if kinds else 1)
    triangles = read_rows(sections.pop(0), packed_size(m), counts=triangle_counts)[0]
    dense_values, dense_sizes = read_rows(sections.pop(0), 1)
    averages = Averages()
    if spec.covariates is not None:
        covariate_means = read_rows(sections.pop(0), len(spec.covariates), counts=1)[0]
        details, detail_counts = read_rows(sections.pop(0), DETAIL_SIZE)
        averages = read_averages(list(spec.covariate_types), covariate_means, details, detail_counts, totals[:, N_OBS])
    levels = [read_levels(sections, cell_counts, kind) for kind in kinds]
    check_counts(spec, totals, means[:, 0], cell_counts)
    if (places[:, 0] >= np.repeat(cell_counts, triangle_counts)).any():
        raise damaged("a triangle has no cell")
    firsts = np.cumsum(cell_counts) - cell_counts
    ends = np.cumsum(dense_sizes)
    dense = []
    for g in np.flatnonzero(dense_sizes):
        dense += _read_dense(
            dense_values[ends[g] - dense_sizes[g] : ends[g], 0], spec, int(g), firsts[g], cell_counts[g]
        )
    cells = np.column_stack([np.repeat(np.arange(len(chosen)), cell_counts), *[np.arange(len(means))] * len(kinds)])
    triangle_cells = places[:, 0] + np.repeat(firsts, triangle_counts)
    piece = Piece(totals, levels, cells, means, triangle_cells, triangles, dense)
    check_triangles(spec, piece, cell_counts, triangle_counts)
    return Contents(piece, dict(zip(spec.learnt, constants, strict=False)), averages, sections)


def _read_dense(values: Array, spec: Spec, group: int, first_cell: int, cells: int) -> list[Dense]:
    def take(count: int, below: int | None = None) -> Array:
        nonlocal values
        taken = values[:count]
        values = values[count:]
        if len(taken) < count or (below is not None and not ((taken >= 0) & (taken < below)).all()):
            raise damaged("a dense triangle is malformed")
        return taken if below is None else taken.astype(np.int64)

    found = []
    while len(values):
        counts = take(len(spec.factors), cells + 1).tolist()
        if len(counts) < 2 or not all(counts):
            raise damaged("a dense triangle is malformed")
        levels = tuple(first_cell + take(count, cells) for count in counts)
        mean = take(1 + 2 * len(spec.products)).copy()
        size = feature_count(spec, counts[: spec.coded])
        check_weights(spec, mean[:1])
        upper = take(packed_size(size))
        triangle = np.zeros((size, size))
        triangle[np.triu_indices(size)] = upper
        level_means = None
        if spec.stratum is not None:
            level_means = take(counts[-1] * (1 + 2 * size)).reshape(counts[-1], -1).copy()
            check_weights(spec, level_means[:, 0])
        found.append(Dense(group, levels, mean, triangle, level_means))
    return found
