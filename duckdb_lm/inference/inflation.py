"""Generalised variance inflation factors (Fox and Monette, 1992).

With V the covariance of the coefficients other than the intercept, a term's GVIF is the determinant
of its block of V times that of its block of V's inverse. The triangle is a root of the inverse.
"""

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms, triangulate
from ..model.block import Block
from ..model.names import Text
from .table import Table


def inflation_table(block: Block) -> Table:
    terms = block.design.terms
    first = int(block.spec.model.intercept)
    is_aliased = block.solution.is_deficient
    block.refuse(
        is_aliased, "Variance inflation is infinite here, since some coefficients are aliased. Drop those terms."
    )
    # Absorbed levels compete with the terms, as in y ~ factor(f) + x.
    scatter = block.absorption.scatter(block.whole, range(block.design.width - 1), first)
    if block.unexplained.size:
        scatter = _less(scatter, block.unexplained)
    roots = block.solution.plain()[1], scatter
    norms = [column_norms(root) for root in roots]
    logarithms = np.log(norms[0] * norms[1])[:, [columns.first for columns in terms]]
    for t, columns in enumerate(terms):
        if columns.width > 1:
            logarithms[:, t] = sum(
                _log_determinant(root[:, :, columns.first : columns.first + columns.width]) for root in roots
            )
    logarithms[is_aliased] = np.nan
    df = np.array([columns.width for columns in terms])
    names = Text.each([block.spec.label(columns.term) for columns in terms])
    return Table(len(terms), [names, df, np.exp(2 * logarithms), np.exp(logarithms / df)])


def _less(root: Array, part: Array) -> Array:
    """A root of root'root - part'part, where the part lies within the whole."""
    lengths = np.maximum(column_norms(root), 1e-300)[:, None]
    root = np.nan_to_num(root / lengths)
    _, shares, directions = np.linalg.svd(np.nan_to_num(part / lengths) @ np.linalg.pinv(root), full_matrices=False)
    lost = 1 - np.sqrt(np.maximum(1 - shares**2, 0.0))
    return np.asarray((root - directions.transpose(0, 2, 1) @ (lost[:, :, None] * (directions @ root))) * lengths)


def _log_determinant(root: Array) -> Array:
    return np.asarray(np.log(np.diagonal(triangulate(root), axis1=1, axis2=2)).sum(axis=1))
