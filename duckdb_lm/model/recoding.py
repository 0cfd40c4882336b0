"""Carries what a later pass found under one coding of the factors over to another, as Type III tests need."""

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..state.spec import Spec
from .block import Block, Bucket
from .design import NO_SPANS, Design, Entries, model_design
from .system import System

_OUTSIDE = 1e-7  # the share of a column's length that may lie outside a span which holds it
ANOTHER_MODEL = (
    "Under other contrasts, such as the sum-to-zero ones of Type III tests, this formula is another model than the one "
    "that was fitted. Fit it with those, as in contrasts := 'sum', or use type := 2."
)


def in_old_columns(bucket: Bucket, fitted: Spec) -> tuple[Array, Array]:
    """[group, old, new]: the whole design's predictors in terms of those under `fitted`; and whether they can be."""
    new = bucket.whole_design
    old = model_design(fitted, new.counts)
    both = bucket.part.index.expand(bucket.groups, _side_by_side(old, new)).triangle
    size = old.predictors + 1
    corner = np.ascontiguousarray(both[:, :size, :size])
    system = System(corner, np.zeros(corner.shape[:2]), NO_SPANS, old.rounding()[:size], np.ones(len(both)))
    inverse = system.solve().inverse()
    old_columns = both[:, :, : old.predictors]
    new_columns = both[:, :, old.width : old.width + new.predictors]
    basis = old_columns @ inverse.transpose(0, 2, 1)
    coordinates = basis.transpose(0, 2, 1) @ new_columns
    is_inside = column_norms(new_columns - basis @ coordinates) <= _OUTSIDE * column_norms(new_columns.copy())
    return inverse.transpose(0, 2, 1) @ coordinates, np.asarray(is_inside.all(axis=1))


def rotation(new: Block, old: Block) -> tuple[Array, Array]:
    """Matrices that take coordinates in the new basis to the old, and whether both span the same model."""
    change, is_inside = in_old_columns(new, old.spec)
    change = change[:, : old.design.width - 1, : new.design.width - 1]
    turn = old.solution.triangle[:, :-1, :-1] @ change @ new.solution.inverse().transpose(0, 2, 1)
    turn[:, : old.first_shown] = 0.0  # absorbed levels take the constant, and no score has any of it
    return turn, is_inside & (old.solution.rank == new.solution.rank)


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
