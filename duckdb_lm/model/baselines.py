"""The columns whose meaning is lost in a group that lacks the level which relevel() or i() names.

In `y ~ x + relevel(f, ref = 'b')` such a group is coded from its own first level, so its fit, means and tests are
right. But `(Intercept)` and the coefficients of f would pass for those measured from b.
"""

import numpy as np

from ..kernels.simd import Array
from ..state.spec import Term
from .design import Design
from .index import GroupIndex


def from_absent_baseline(index: GroupIndex, design: Design, groups: Array) -> Array:
    """[group, column]: those measured from a level of relevel() that the group lacks."""
    spec = design.spec
    found = np.zeros((len(groups), design.width - 1), bool)
    for f in range(spec.coded):
        lacks = index.factors[f].lacks_reference[groups]
        if spec.factor(f).indicators or spec.factor(f).contrast != "treatment" or not lacks.any():
            continue
        i = spec.factors[f]
        coded = [own.term for own in design.terms if i in own.term.variables and i not in own.term.dummies]
        for columns in design.models[0]:
            if any(columns.term == term or _holds_baseline(columns.term, term, i) for term in coded):
                found[lacks, columns.first : columns.first + columns.width] = True
    return found


def _holds_baseline(term: Term, coded: Term, factor: int) -> bool:
    """Whether a term's columns help to span what the `coded` term is at the factor's baseline."""
    own = set(term.variables)
    margin = set(coded.variables) - {factor}
    return factor not in own and own - margin <= term.dummies and margin - own <= coded.dummies


def with_absent_reference(index: GroupIndex, design: Design, groups: Array) -> Array:
    """[group, column]: those of an i() whose reference the group lacks. Every level that it has is then a column."""
    spec = design.spec
    found = np.zeros((len(groups), design.width - 1), bool)
    for columns in design.terms:
        if spec.indicators(columns.term):
            lacks = index.factors[spec.factors.index(columns.term.variables[-1])].lacks_reference[groups]
            found[lacks, columns.first : columns.first + columns.width] = True
    return found
