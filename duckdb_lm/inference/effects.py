"""Each term's effect at every level, as in R's `dummy.coef`: the contrast matrices times the coefficients.

Absorbed levels follow. Each column has its own effects there, and those of y - Xb are the same combination of them.
"""

import math
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, eye_array, kron

from ..kernels.simd import Array
from ..model.absorption import AbsorbedFactor
from ..model.baselines import from_absent_baseline
from ..model.block import Block
from ..model.design import Columns
from ..model.names import Text, level_labels
from .table import Table, with_errors


def effects_table(block: Block) -> Table:
    """An effect that takes in an undetermined coefficient is NULL."""
    beta, unit_root = block.solution.plain()
    lacks_baseline = from_absent_baseline(block.part.index, block.design, block.groups)
    undetermined = block.undetermined().astype(float)
    names: list[str] = []
    levels = []
    values = []
    errors = []
    for columns in block.design.models[0][block.first_shown :]:
        own = slice(columns.first, columns.first + columns.width)
        coding = _coding(block, columns)
        is_unknown = _applied(abs(coding), undetermined[:, own]) > 0
        is_unknown |= lacks_baseline[:, own].any(axis=1, keepdims=True)  # its own first level is no longer 0
        value = np.where(is_unknown, np.nan, _applied(coding, beta[:, own]))
        error = with_errors(block, value, _applied(coding, unit_root[:, :, own])).std_error
        values.append(value)
        errors.append(np.where((abs(coding).sum(axis=1) == 0) & ~is_unknown, 0.0, error))
        names += _names(block, columns)
        levels.append(_levels(block, columns))
    groups = len(block.groups)
    nothing = np.empty((groups, 0))
    starts = np.cumsum([0, *(len(each.values) for each in levels)])
    codes = [each.codes + start for each, start in zip(levels, starts, strict=False)]
    labels = pa.concat_arrays([*(each.values for each in levels), pa.nulls(1, pa.string())])
    level = Text(np.hstack([nothing.astype(int), *codes]), labels)
    return Table(len(names), [Text.each(names), level, np.hstack([nothing, *values]), np.hstack([nothing, *errors])])


def _sizes(block: Block, columns: Columns) -> dict[int, int]:
    """For each of a term's variables, its levels or its columns."""
    spec = block.spec
    return {
        i: block.design.counts[spec.factors.index(i)] if i in columns.codings else spec.numerics[i].width
        for i in columns.term.variables
    }


def _coding(block: Block, columns: Columns) -> csr_array:
    """[effect, column]. In both, the first variable varies fastest."""
    matrix = eye_array(1, format="csr")
    for i, size in _sizes(block, columns).items():
        each = columns.codings.get(i)
        own = csr_array((each.value, (each.level, each.column)), shape=(size, each.width)) if each else eye_array(size)
        matrix = kron(own, matrix, format="csr")
    return matrix[:, int(columns.skips_first) :]


def _applied(coding: csr_array, values: Array) -> Array:
    """Along the last axis."""
    flat = coding @ values.reshape(-1, values.shape[-1]).T
    return np.ascontiguousarray(flat.T).reshape(*values.shape[:-1], -1)


def _names(block: Block, columns: Columns) -> list[str]:
    """The term of each effect. A variable of several columns, such as poly(), names them as its coefficients do."""
    spec = block.spec
    choices = []
    for i, size in _sizes(block, columns).items():
        transform = spec.numerics[i].transform if i in spec.numerics else None
        suffixes = transform.names() if transform and size > 1 else [""] * size
        choices.append([spec.variables[i].label + suffix for suffix in suffixes])
    names = [":".join(reversed(choice)) or "(Intercept)" for choice in product(*reversed(choices))]
    return [spec.label(columns.term)] * len(names) if spec.indicators(columns.term) else names


def _levels(block: Block, columns: Columns) -> Text:
    """[group, effect]"""
    sizes = _sizes(block, columns)
    count = math.prod(sizes.values())
    if not columns.codings:
        return Text(np.zeros((len(block.groups), count), int), pa.nulls(1, pa.string()))
    places = dict(zip(sizes, np.unravel_index(np.arange(count), tuple(sizes.values()), order="F"), strict=True))
    parts = []
    for i in columns.codings:
        factor = block.spec.factors.index(i)
        parts.append(level_labels(block, factor).take(block.levels(factor)[:, places[i]].ravel()).cast(pa.string()))
    if block.spec.indicators(columns.term):  # in the order of i(f, g)
        parts.reverse()
    labels = pc.binary_join_element_wise(*parts, ":")
    return Text(np.arange(len(labels)).reshape(-1, count), labels)


class AbsorbedRows(NamedTuple):
    """One factor's, by group and then by value."""

    name: str
    owner: Array  # the position of each row's group
    labels: pa.Array
    estimate: Array


def absorbed_effects(block: Block) -> list[AbsorbedRows]:
    """The first factor takes the intercept, and the others' first levels are 0."""
    factors = block.absorption.levels.factors
    if not factors:
        return []
    amounts, constant = _combination(block)
    constant[block.undetermined()[:, 0]] = np.nan
    found: list[AbsorbedRows] = []
    for factor, (level, owner, values, leverage) in zip(factors, block.absorption.effects(), strict=True):
        estimate = 0.0 * leverage + np.zeros(len(level))
        for j in np.flatnonzero(amounts.any(axis=0)):  # a column at a time, since there may be millions of levels
            estimate += values[:, j] * amounts[owner, j]
        members = factor.members()[level].T
        order = np.lexsort([*(ranks[ids] for ranks, ids in zip(factor.ranks[::-1], members[::-1], strict=True)), owner])
        estimate = estimate[order]
        if found:
            first = estimate[np.searchsorted(owner, np.arange(len(amounts)))]
            constant += first
            estimate -= first[owner]
        found.append(AbsorbedRows(factor.name, owner, _labels(factor, members[:, order]), estimate))
    found[0].estimate[:] += constant[found[0].owner]
    return found


def _labels(factor: AbsorbedFactor, members: Array) -> pa.Array:
    parts = (labels.take(ids).cast(pa.string()) for labels, ids in zip(factor.labels, members, strict=True))
    return pc.binary_join_element_wise(*parts, ":")


def _combination(block: Block) -> tuple[Array, Array]:
    """y - Xb without its intercept, as amounts of shifted predictors and response [group, column], and a constant."""
    design = block.whole_design
    beta = block.solution.plain()[0]
    amounts = np.zeros((len(beta), design.width))
    amounts[:, 1 : beta.shape[1]] = -beta[:, 1:]
    amounts[:, design.predictors] = 1.0
    spanning, shifted, amount = design.spans
    np.add.at(amounts.T, spanning, (amounts[:, shifted] * block.whole.shift[:, shifted] * amount).T)
    intercepts = [terms[0].first for terms in design.models]
    constant = amounts[:, intercepts].sum(axis=1)
    amounts[:, intercepts] = 0.0
    return amounts[:, : design.predictors + 1], constant
