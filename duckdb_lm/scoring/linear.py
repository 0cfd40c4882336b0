"""A group's fit as numbers for each slot and level: what `kernels.projection` sums for a row."""

from dataclasses import dataclass

import numpy as np

from ..kernels.simd import Array
from ..model.absorption import LevelEffects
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
    absorbed: list[Summand]  # whose `fitted` is NaN for a level with no weight. Their factors follow the coded ones
    levels: list[Array]  # the numbers of each absorbed factor's
    null_vectors: list[Array]  # for each of those, [level, vector]
    slack: float  # a row is estimable if its departures are within this plus the root of its leverage


def linear_predictors(block: Block) -> list[LinearPredictor]:
    effects = block.absorption.effects()
    return [_linear_predictor(block, position, effects) for position in range(len(block.groups))]


def _linear_predictor(block: Block, position: int, effects: list[LevelEffects]) -> LinearPredictor:
    """The columns stay shifted, which keeps timestamps' digits."""
    design = block.design
    solution = block.solution
    p = design.width - 1
    aliased = solution.aliased[position]
    limits = np.maximum(solution.limits[position, aliased], 1e-150)  # a column of zeros has a limit of zero
    basis = block.row_map[position, :p]
    means = block.part.index.means[block.groups[position]]
    slack = max(float(ROUNDING_SLACK / np.sqrt(means[0])), block.absorption.slack)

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
    summands = []
    slots = zip(block.spec.slots, design.slots[:-1, 0], design.slots[1:, 0], strict=False)
    for (slot, first, end), is_shifted in zip(slots, block.whole_design.shifted_slots(), strict=False):
        shape = [design.counts[f] for f in slot.factors]
        rows = table[first:end].reshape((*shape, p + 1), order="F")  # the first factor varies fastest
        if rows.any():
            summands.append(summand(slot, means[slot.product + 1] if is_shifted else 0.0, rows))
    absorbed = []
    levels = []
    for f, (level, owner, values, leverage) in enumerate(effects, block.spec.coded):
        own = slice(*np.searchsorted(owner, [position, position + 1]))
        leverage = np.broadcast_to(leverage, len(level))[own]
        rows = -values[own, :p] @ basis + 0.0 * leverage[:, None]
        rows[:, p] += values[own, block.whole_design.predictors]
        absorbed.append(summand(Slot((f,), CONSTANT), 0.0, rows, leverage))
        levels.append(level[own])
    null = [vectors[level] for vectors, level in zip(block.absorption.levels.null_vectors, levels, strict=False)]
    return LinearPredictor(float(block.whole.shift[position, -1]), summands, absorbed, levels, null, slack)
