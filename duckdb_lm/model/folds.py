"""From the state of each fold, that of all the other folds of its group. States are merged, and never subtracted.

Folds are paired, then those pairs, and so on up to the group. On the way down, what lies outside a node is what lies
outside its parent, and its sibling. So k folds take about 5k merges, and not k².
"""

import numpy as np

from .. import memory
from ..kernels.simd import Array
from ..state.spec import Spec
from ..state.state import Piece, State
from .compaction import bounded


def merged(spec: Spec, sources: list[tuple[Piece, Array]], groups: int) -> State:
    """Each piece comes with the group that each of its own goes to, or -1 for none."""
    state = State(spec)
    for piece, target in sources:
        is_taken = target >= 0
        state.merge(piece.among(is_taken), target[is_taken].astype(np.int32), groups)
    return state


def complements(spec: Spec, folds: Piece, owner: Array) -> State:
    """`owner` is each fold's group."""
    count = len(owner)
    parent, sibling, firsts = _pairs(owner)
    sources = [(folds, sibling)]
    if len(np.unique(owner)) < len(firsts):  # some group has several pairs
        pairs = bounded(merged(spec, [(folds, parent)], len(firsts))).piece()
        outside = complements(spec, pairs, owner[firsts])
        memory.require(4 * outside.nbytes, f"a model for each of {count:,} or more folds")
        piece = outside.piece()
        sources += [(piece, firsts), (piece, sibling[firsts])]
    return bounded(merged(spec, sources, count))


def _pairs(owner: Array) -> tuple[Array, Array, Array]:
    """Pairs nodes within their groups. Returns each one's pair, its sibling or -1, and each pair's first node."""
    order = np.argsort(owner, kind="stable")
    in_order = owner[order]
    is_first = (np.arange(len(owner)) - np.searchsorted(in_order, in_order)) % 2 == 0
    parent = np.empty(len(owner), np.int64)
    parent[order] = np.cumsum(is_first) - 1
    seconds = np.flatnonzero(~is_first)
    sibling = np.full(len(owner), -1)
    sibling[order[seconds]] = order[seconds - 1]
    sibling[order[seconds - 1]] = order[seconds]
    return parent, sibling, order[is_first]
