"""Generalised variance inflation factors (Fox and Monette, 1992).

With V the covariance of the coefficients other than the intercept, a term's GVIF is the determinant
of its block of V times that of its block of V's inverse. The triangle is a root of the inverse.
"""

import numpy as np

from ..errors import LmError
from ..kernels.simd import Array
from ..kernels.solve import column_norms, triangulate
from ..model.block import Block
from ..model.names import Text
from .table import Table


def inflation_table(block: Block) -> Table:
    terms = block.design.terms
    first = int(block.spec.models[0].intercept)
    is_aliased = block.solution.is_deficient
    block.refuse(
        is_aliased, "Variance inflation is infinite here, since some coefficients are aliased. Drop those terms."
    )
    if block.spec.instrumented:
        raise LmError("Variance inflation is not defined with instruments. Take it from the formula without them.")
    if block.absorption:  # as for y ~ factor(f) + x, where the levels compete with the terms
        scatter = block.absorption.scatter(block.system)
    else:
        scatter = block.system.plain(range(block.design.width - 1))[:, first:]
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


def _log_determinant(root: Array) -> Array:
    return np.asarray(np.log(np.diagonal(triangulate(root), axis1=1, axis2=2)).sum(axis=1))
