"""A state's tables as sections of blobs, one blob for each group, and back.

`y ~ x` on x = 1, 2, 3 and y = 1, 2, 6 has one cell and two products. After the header come:

    totals       3, 0, 0, 0             rows, dropped rows, sum of log weights, infinite variable
    constants    none                   of learnt terms
    means        3, 2, 3, 0, 0          each cell's weight, then its means' high and low parts
    places       0                      a cell of each triangle
    triangles    1.414, 3.536, 1.225    R of the centred x and y, row by row
    dense        none                   triangles from compaction

Two sections of the covariates' averages follow, and then each factor's level in each cell.
"""

import numpy as np
import pyarrow as pa

from ..kernels.hashtable import Strings
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..model.design import feature_count
from ..model.fit import Part
from ..state.averages import Averages
from ..state.keys import KeyColumn, strings_of, text_array
from ..state.spec import KeyType, Spec
from ..state.state import N_OBS, Dense, Piece
from .averages import DETAIL_SIZE, read_averages, write_averages
from .checks import check_counts, check_triangles, check_weights
from .envelope import Opened, Section, damaged, gather, pack
from .header import write_header

_FIXED_SECTIONS = 7


def _rows(values: Array, counts: Array) -> Section:
    return Section(values, counts * values.itemsize * (values.shape[1] if values.ndim == 2 else 1))


def _per_group(values: Array, counts: Array) -> Array:
    totals = np.concatenate([[0], np.cumsum(values)])
    return np.diff(totals[np.concatenate([[0], np.cumsum(counts)])])


def _write_strings(strings: Strings, ids: Array, counts: Array) -> list[Section]:
    starts = ids * strings.width if strings.width else strings.offsets[ids]
    sizes = np.full(len(ids), strings.width) if strings.width else strings.offsets[ids + 1] - starts
    return [_rows(sizes.astype("<u4"), counts), Section(gather(strings.data, starts, sizes), _per_group(sizes, counts))]


def write_blobs(part: Part, groups: Array) -> pa.Array:
    index = part.index
    piece = part.index.piece
    ones = np.ones(len(groups), np.int64)
    header = np.frombuffer(write_header(part.spec), np.uint8)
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
        _rows(piece.totals[groups], ones),
        _rows(constants, ones),
        _rows(piece.means[cells], cell_counts),
        _rows(places.astype("<u4"), triangle_counts),
        _rows(piece.triangles[triangles], triangle_counts),
        _rows(np.concatenate(dense), dense_sizes),
    ]
    if part.spec.covariates is not None:
        means, details, detail_counts = write_averages(part.averages, groups, piece.totals[groups, N_OBS])
        sections += [_rows(means, ones), _rows(details, detail_counts)]
    for f, column in enumerate(piece.levels):
        for strings in [column.identity] + ([] if column.labels is None else [strings_of(column.labels)]):
            sections += _write_strings(strings, piece.cells[cells, f + 1].astype(np.int64), cell_counts)
    return pack(sections)


def _write_dense(dense: Dense, levels_of_cells: Array) -> Array:
    """A level is named by a cell that has it."""
    cells = []
    for ids, of_cells in zip(dense.levels, levels_of_cells.T, strict=True):
        distinct, firsts = np.unique(of_cells, return_index=True)
        cells.append(firsts[np.searchsorted(distinct, ids)])
    upper = dense.triangle[np.triu_indices(len(dense.triangle))]
    level_means = () if dense.level_means is None else dense.level_means.ravel()
    return np.concatenate([list(map(len, cells)), *cells, dense.mean, upper, level_means])


def _read_rows(
    section: Section, width: int, dtype: str = "<f8", counts: Array | int | None = None
) -> tuple[Array, Array]:
    size = width * np.dtype(dtype).itemsize
    found = section.sizes // size if counts is None else np.broadcast_to(counts, len(section.sizes))
    if (section.sizes != found * size).any():
        raise damaged("a section has the wrong size")
    return section.data.view(dtype).reshape(found.sum(), width), found


def _read_strings(sections: list[Section], counts: Array) -> Strings:
    sizes = _read_rows(sections.pop(0), 1, "<u4", counts)[0][:, 0].astype(np.int64)
    data = sections.pop(0)
    if (_per_group(sizes, counts) != data.sizes).any():
        raise damaged("its levels have the wrong size")
    return Strings(data.data, len(sizes), 0, np.concatenate([[0], np.cumsum(sizes)]))


def _text(strings: Strings) -> pa.Array:
    text = text_array(strings.data, strings.offsets)
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        raise damaged("a level is not valid text") from None
    return text


def _read_levels(sections: list[Section], counts: Array, kind: KeyType) -> KeyColumn:
    identity = _read_strings(sections, counts)
    if kind.is_word:
        if (np.diff(identity.offsets) != 8).any():
            raise damaged("its levels have the wrong size")
        identity = Strings(identity.data, identity.count, 8)
        if kind.family == "boolean" and (identity.data.view("<u8") > 1).any():
            raise damaged("a level is neither true nor false")
    elif kind.family == "text":
        _text(identity)
    return KeyColumn(identity, _text(_read_strings(sections, counts)) if kind.is_labelled else None)


def read_blobs(opened: Opened, chosen: Array, spec: Spec) -> tuple[Piece, dict[int, Array], Averages]:
    """A piece with one group for each chosen blob, their learnt constants, and their covariates' averages."""
    kinds = [spec.factor(f).type for f in range(len(spec.factors))]
    m = len(spec.products)
    count = _FIXED_SECTIONS + 2 * (spec.covariates is not None) + sum(2 + 2 * kind.is_labelled for kind in kinds)
    sections = opened.later_sections(chosen, count)
    totals = _read_rows(sections.pop(0), 4, counts=1)[0]
    sizes = [transform.record_size for transform in spec.learnt.values()]
    constants = np.split(_read_rows(sections.pop(0), sum(sizes), counts=1)[0], np.cumsum(sizes, dtype=int), axis=1)
    means, cell_counts = _read_rows(sections.pop(0), 1 + 2 * m, counts=None if kinds else 1)
    places, triangle_counts = _read_rows(sections.pop(0), 1, "<u4", None if kinds else 1)
    triangles = _read_rows(sections.pop(0), packed_size(m), counts=triangle_counts)[0]
    dense_values, dense_sizes = _read_rows(sections.pop(0), 1)
    averages = Averages()
    if spec.covariates is not None:
        covariate_means = _read_rows(sections.pop(0), len(spec.covariates), counts=1)[0]
        details, detail_counts = _read_rows(sections.pop(0), DETAIL_SIZE)
        averages = read_averages(list(spec.covariate_types), covariate_means, details, detail_counts, totals[:, N_OBS])
    levels = [_read_levels(sections, cell_counts, kind) for kind in kinds]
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
    return piece, dict(zip(spec.learnt, constants, strict=False)), averages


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
        if spec.absorbed is not None:
            level_means = take(counts[-1] * (1 + 2 * size)).reshape(counts[-1], -1).copy()
            check_weights(spec, level_means[:, 0])
        found.append(Dense(group, levels, mean, triangle, level_means))
    return found
