"""A group's fit as numbers for each slot and level: what `kernels.projection` sums for a row."""

from dataclasses import dataclass

import numpy as np

from ..kernels.simd import Array
from ..model.absorbing.one import OneFactor
from ..model.block import Block
from ..model.projector import ROUNDING_SLACK
from ..state.spec import CONSTANT, Slot

_NEGLIGIBLE = 1e-6  # of the tolerance for leaving the span


@dataclass(frozen=True)
class Summand:
    """A product less its shift, times a number that depends on the levels of some factors."""

    slot: Slot
    shift: float
    fitted: Array  # with an axis for each of the slot's factors
    length: Array  # of the row's coordinates, which bounds its part in the root of the leverage
    departures: Array  # from the span of the data, in units of each aliased column's limit. That axis is the last


@dataclass(frozen=True)
class LinearPredictor:
    constant: float
    summands: list[Summand]
    absorbed: Summand | None  # whose `fitted` is NaN for a level with no weight
    slack: float  # a row is estimable if its departures are within this plus the root of its leverage


def linear_predictor(block: Block, position: int) -> LinearPredictor:
    """Of one of the block's groups. The columns stay shifted, which keeps timestamps' digits."""
    design = block.design
    solution = block.solution
    p = design.width - 1
    aliased = solution.aliased[position]
    limits = np.maximum(solution.limits[position, aliased], 1e-150)  # a column of zeros has a limit of zero
    basis = solution.vectors[position].T
    means = block.part.index.means[block.groups[position]]
    slack = float(ROUNDING_SLACK / np.sqrt(means[0]))

    def summand(slot: Slot, shift: float, rows: Array, leverage: Array | float = 0.0) -> Summand:
        length = np.sqrt(np.square(rows[..., :p][..., ~aliased]).sum(axis=-1) + leverage)
        departures = rows[..., :p][..., aliased] / limits
        tolerance = np.asarray(length + slack * (slot.product == CONSTANT))
        departures[np.abs(departures) < _NEGLIGIBLE * tolerance[..., None]] = 0.0
        return Summand(slot, float(shift), rows[..., p], np.asarray(length), departures)

    entries = design.entries
    is_own = entries.columns < p
    table = np.zeros((len(entries.bounds) - 1, p + 1))
    for feature, column, value in zip(
        entries.features[is_own], entries.columns[is_own], entries.values[is_own], strict=True
    ):
        table[feature] += value * basis[column]
    whole = block.whole_design
    is_shifted = np.zeros(len(table), bool)
    is_shifted[whole.entries.features[whole.is_shifted[whole.entries.columns]]] = True

    summands = []
    for slot, first, end in zip(block.spec.slots, design.slots[:-1, 0], design.slots[1:, 0], strict=False):
        shape = [design.counts[f] for f in slot.factors]
        rows = table[first:end].reshape((*shape, p + 1), order="F")  # the first factor varies fastest
        shift = means[slot.product + 1] if is_shifted[first:end].any() else 0.0
        if rows.any():
            summands.append(summand(slot, shift, rows))

    absorbed = None
    if isinstance(factor := block.absorption, OneFactor):
        levels = slice(*factor.starts[position : position + 2])
        weight = np.where(factor.weight[levels, 0] > 0, factor.weight[levels, 0], np.nan)
        rows = -factor.mean[levels, :p] @ basis
        rows[:, p] += factor.mean[levels, -1]
        rows[np.isnan(weight)] = np.nan
        absorbed = summand(Slot((block.spec.coded,), CONSTANT), 0.0, rows, 1 / weight)
    return LinearPredictor(float(block.whole.shift[position, -1]), summands, absorbed, slack)
