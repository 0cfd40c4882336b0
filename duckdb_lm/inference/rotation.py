"""The change of orthonormal basis between two codings of one model's factors."""

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..model.block import Block
from ..model.design import NO_SPANS, Design, Entries


def rotation(source: Block, target: Block) -> tuple[Array, Array]:
    """Matrices that take coordinates in one basis to the other, and whether both span the same model."""
    both = target.part.index.expand(target.groups, _side_by_side(source.design, target.design)).triangle
    old = _basis(source, both[:, :, : source.design.width])
    new = _basis(target, both[:, :, source.design.width :])
    turn = new.transpose(0, 2, 1) @ old
    is_spanned = (column_norms(old - new @ turn) < 1e-4).all(axis=1)
    return turn, is_spanned & (source.solution.rank == target.solution.rank)


def _basis(block: Block, columns: Array) -> Array:
    inverse = np.where(block.solution.aliased[:, :, None], 0.0, block.solution.vectors[:, :-1])
    return np.asarray(columns[:, :, :-1] @ inverse.transpose(0, 2, 1))


def _side_by_side(left: Design, right: Design) -> Design:
    """The columns of both, which are maps of the same features."""
    order = np.argsort(np.concatenate([left.entries.features, right.entries.features]), kind="stable")
    entries = Entries(
        left.entries.bounds + right.entries.bounds,
        np.concatenate([left.entries.columns, left.width + right.entries.columns])[order],
        np.concatenate([left.entries.values, right.entries.values])[order],
    )
    products = np.concatenate([left.products, right.products])
    is_shifted = np.concatenate([left.is_shifted, right.is_shifted])
    return Design(left.spec, left.counts, left.slots, entries, products, is_shifted, NO_SPANS)
