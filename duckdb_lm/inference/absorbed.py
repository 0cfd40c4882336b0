"""The effects of absorbed levels. Each column has its own, and those of y - Xb are the same combination of them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..kernels.simd import Array
from ..model.absorbing.one import OneFactor
from ..model.block import Block
from ..model.fit import Part
from ..model.index import ranges
from ..state.keys import Levels


@dataclass(frozen=True)
class AbsorbedTerm:
    """An absorbed factor's levels, numbered across the groups."""

    name: str
    labels: pa.Array
    order: Array  # by group, and then by value
    bounds: Array  # of each group in that order

    @staticmethod
    def of(name: str, values: list[Levels], members: Array, owners: Array, groups: int) -> "AbsorbedTerm":
        """`members` is [level, variable]."""
        pairs = list(zip(values, members.T, strict=True))
        labels = pc.binary_join_element_wise(*(each.labels().take(ids).cast(pa.string()) for each, ids in pairs), ":")
        order = np.lexsort([*(each.ranks()[ids] for each, ids in reversed(pairs)), owners])
        return AbsorbedTerm(name, labels, order, np.searchsorted(owners[order], np.arange(groups + 1)))

    def levels(self, groups: Array) -> tuple[Array, Array]:
        """Those of some groups, in order, and the position of each one's group."""
        counts = self.bounds[groups + 1] - self.bounds[groups]
        return self.order[ranges(self.bounds[groups], counts)], np.repeat(np.arange(len(groups)), counts)


def absorbed_terms(part: Part) -> list[AbsorbedTerm]:
    groups = len(part.index.totals)
    if part.spec.absorbed is not None:
        only = part.index.factors[-1]
        owners = np.repeat(np.arange(groups), np.diff(only.bounds))
        name = part.spec.variables[part.spec.absorbed].label
        return [AbsorbedTerm.of(name, [only.levels], only.members[:, None], owners, groups)]
    return [
        AbsorbedTerm.of("^".join(v.label for v in each.variables), each.values, each.members(), each.owners(), groups)
        for each in (part.effects.factors if part.effects else ())
    ]


def absorbed_effects(block: Block, terms: list[AbsorbedTerm]) -> list[Array]:
    """For each term, in the order of `levels`. The first takes the intercept, and the others' first levels are 0."""
    amounts, constant = _combination(block)
    constant[block.undetermined()[:, 0]] = np.nan
    if isinstance(one := block.absorption, OneFactor):
        level, owner = terms[0].levels(block.groups)
        row = level - terms[0].bounds[block.groups][owner] + one.starts[owner]
        value = _combined(one.mean, row, amounts, owner) + constant[owner]
        return [np.where(one.weight[row, 0] > 0, value, np.nan)]
    assert block.part.effects
    predictors = amounts.shape[1] - len(block.spec.models)
    lanes = np.zeros((len(amounts), block.part.effects.width))
    lanes[:, :predictors] = amounts[:, :predictors]
    lanes[:, -1] = 1.0
    found = []
    for term, effects in zip(terms, block.part.effects.effects, strict=True):
        level, owner = term.levels(block.groups)
        value = _combined(effects, level, lanes, owner)
        first = value[np.searchsorted(owner, np.arange(len(lanes)))]
        constant = constant + first
        found.append(value - first[owner])
    found[0] += constant[terms[0].levels(block.groups)[1]]
    return found


def _combination(block: Block) -> tuple[Array, Array]:
    """y - Xb without its intercept, as amounts of the shifted columns [group, column] and a constant."""
    design = block.whole_design
    beta = block.solution.plain()[0]
    amounts = np.zeros((len(beta), design.width))
    amounts[:, 1 : beta.shape[1]] = -beta[:, 1:]
    amounts[:, -1] = 1.0
    spanning, shifted, amount = design.spans
    np.add.at(amounts.T, spanning, (amounts[:, shifted] * block.whole.shift[:, shifted] * amount).T)
    intercepts = [terms[0].first for terms in design.models]
    constant = amounts[:, intercepts].sum(axis=1)
    amounts[:, intercepts] = 0.0
    return amounts, constant


def _combined(table: Array, rows: Array, amounts: Array, owner: Array) -> Array:
    """A column at a time, since there may be millions of rows."""
    total = np.zeros(len(rows))
    for j in np.flatnonzero(amounts.any(axis=0)):
        total += table[rows, j] * amounts[owner, j]
    return total
