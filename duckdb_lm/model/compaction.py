"""Bounds the state when many factors are crossed.

Eight factors of ten levels can make a cell of nearly every row, yet have only 80 features between
them. So once a group's cells outweigh a triangle over all its features, they are replaced by one.
An empty cell stays for each level, so that the group's levels are still known.

With those factors, the constant and y make 82 features, whose square holds 6,724 numbers. A cell
costs about 9, so a group is compacted if it has more than 2 * 6,724 / 9, or about 1,500, cells.
Ten empty cells then name all 80 levels. Later rows make new cells, until the next compaction.
"""

from collections.abc import Iterator

import numpy as np

from ..kernels.simd import Array
from ..state.state import Dense, Piece, State
from .design import feature_count, feature_design
from .index import GroupIndex

_BUDGET = 1 << 24  # bytes of state that are not worth compacting


def bounded(state: State) -> State:
    """The state itself, or a smaller equal one if it has doubled since this was last tried."""
    if len(state.spec.factors) > 1 and state.nbytes > max(_BUDGET, 2 * state.compacted_size):
        state = _compacted(state)
        state.compacted_size = state.nbytes
    return state


def _compacted(state: State) -> State:
    spec = state.spec
    index = GroupIndex(state, state.groups, in_model_order=False)
    piece = index.piece
    sizes = (
        index.cells_in_groups() * (piece.means.shape[1] + 6) + index.triangles_in_groups() * piece.triangles.shape[1]
    )
    for dense in piece.dense:
        sizes[dense.group] += dense.size
    is_compacted = np.zeros(state.groups, bool)
    compacted: list[Dense] = []
    candidates = np.flatnonzero(sizes > 2048)
    for counts, positions in index.buckets(candidates):
        groups = candidates[positions]
        features = feature_count(spec, counts)
        strata = 0 if spec.stratum is None else index.counts[groups, -1]
        groups = groups[sizes[groups] > 2 * features * (features + 2 * strata)]
        if len(groups):
            is_compacted[groups] = True
            compacted += _as_dense(index, groups, counts)
    if not compacted:
        return state
    result = State(spec)
    result.merge(_without(piece, is_compacted, compacted), np.arange(state.groups, dtype=np.int32), state.groups)
    result.count_levels(state)
    return result


def _as_dense(index: GroupIndex, groups: Array, counts: tuple[int, ...]) -> Iterator[Dense]:
    expansion = index.expand(groups, feature_design(index.spec, counts))
    starts = expansion.level_starts
    for k, group in enumerate(groups.tolist()):
        levels = tuple(factor.members[factor.bounds[group] : factor.bounds[group + 1]] for factor in index.factors)
        level_means = expansion.level_means[starts[k] : starts[k + 1]] if len(starts) else None
        yield Dense(group, levels, index.means[group].copy(), expansion.triangle[k], level_means)


def _without(piece: Piece, is_compacted: Array, compacted: list[Dense]) -> Piece:
    stays = ~is_compacted[piece.cells[:, 0]]
    markers = np.concatenate([_markers(dense) for dense in compacted])
    means = np.concatenate([piece.means[stays], np.zeros((len(markers), piece.means.shape[1]))])
    kept = stays[piece.triangle_cells]
    triangle_cells = (np.cumsum(stays, dtype=np.int32) - 1)[piece.triangle_cells[kept]]
    cells = np.concatenate([piece.cells[stays], markers])
    dense = [*(each for each in piece.dense if not is_compacted[each.group]), *compacted]
    return Piece(piece.totals, piece.levels, cells, means, triangle_cells, piece.triangles[kept], dense)


def _markers(dense: Dense) -> Array:
    count = max(map(len, dense.levels))
    return np.column_stack([np.full(count, dense.group, np.int32), *(np.resize(ids, count) for ids in dense.levels)])
