"""The fast path for one absorbed factor. It is the state's stratum, so expansion has centred the rows in its levels."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...errors import shorten
from ...kernels.simd import Array
from ...kernels.solve import stacked_triangles
from ...state.keys import KeyColumn
from ...state.spec import Factor
from ..absorption import AbsorbedFactor, AbsorbedLevels, Absorption, LevelEffects
from ..block import Block
from ..fit import Estimate
from ..index import GroupIndex
from ..system import System


class _Stratum(AbsorbedFactor):
    """A level's number is its place in the index."""

    def __init__(self, index: GroupIndex) -> None:
        self._own = index.factors[-1]
        self.variables = [index.spec.factor(-1)]
        self.values = [self._own.levels]
        self.groups = len(index.totals)

    def owners(self) -> Array:
        return np.repeat(np.arange(self.groups, dtype=np.int32), np.diff(self._own.bounds))

    def members(self) -> Array:
        return self._own.members[:, None]

    def find(self, columns: list[KeyColumn], scanned: list[Factor], group: Array) -> Array:
        return self.numbers(group, self._own.levels.find(columns[0], scanned[0].type, shorten(scanned[0].label)))

    def numbers(self, group: Array, value: Array) -> Array:
        code = self._own.codes(group, value)
        return np.where(code < 0, code, self._own.bounds.take(group) + code) if self.groups > 1 else code


class OneFactor(Estimate, AbsorbedLevels):
    def __init__(self, index: GroupIndex) -> None:
        self._index = index
        self._stratum = _Stratum(index)
        self.factors = [self._stratum]

    def amend(self, block: Block) -> None:
        block.absorption = absorption = _Centred(self, block)
        block.whole.triangle[:, 0] = absorption.first_row  # which centring left empty
        block.whole = replace(block.whole, hidden=absorption.explained())

    @cached_property
    def _weights(self) -> Array:
        """Of each level, and then of none."""
        piece = self._index.piece
        own = self._index.factors[-1]
        weights = np.bincount(own.bounds[piece.cells[:, 0]] + own.cell_codes, piece.means[:, 0], own.bounds[-1] + 1)
        for dense in piece.dense:
            assert dense.level_means is not None
            values = dense.levels[-1]
            weights[self._stratum.numbers(np.full(len(values), dense.group), values)] += dense.level_means[:, 0]
        return weights

    def are_singletons(self, levels: Array, weights: Array | float) -> Array:
        return np.asarray(weights >= self._weights.take(levels[0]) * (1 - 1e-14))

    def parameters(self, singletons: Array, is_left_out: Array) -> Array:
        levels = np.bincount(self._stratum.owners(), self._weights[:-1] > 0, self._stratum.groups)
        return np.where(is_left_out[0], 0.0, levels - 1 - singletons)


class _Centred(Absorption):
    def __init__(self, levels: OneFactor, block: Block) -> None:
        self.levels = levels
        self._groups = block.groups
        self._predictors = block.whole_design.predictors
        self._starts = block.expansion.level_starts
        self._weight = block.expansion.level_means[:, :1]
        self._mean = block.expansion.level_means[:, 1 : 1 + block.whole_design.width]  # of the shifted columns
        firsts = self._starts[:-1]
        total = np.add.reduceat(self._weight, firsts)
        self._overall = np.add.reduceat(self._weight * self._mean, firsts) / total
        self.first_row = np.sqrt(total) * self._overall
        self.df = np.add.reduceat(self._weight[:, 0] > 0, firsts, dtype=float) - 1

    def _each(self, values: Array) -> Array:
        """From groups to their levels."""
        return np.repeat(values, np.diff(self._starts), axis=0)

    def _gaps(self) -> Array:
        """For each level, the row that its mean adds to the scatter about the overall mean."""
        return np.asarray(np.sqrt(self._weight) * (self._mean - self._each(self._overall)))

    def explained(self) -> Array:
        """The length of the levels' part of each column."""
        gaps = self._gaps()
        scale = np.maximum.reduceat(np.abs(gaps), self._starts[:-1]) + 1e-300  # keeps the squares in range
        gaps /= self._each(scale)
        return np.asarray(scale * np.sqrt(np.add.reduceat(gaps * gaps, self._starts[:-1])))

    def effects(self) -> list[LevelEffects]:
        values = self._mean.take([*range(self._predictors), -1], axis=1)
        leverage = 1 / np.where(self._weight[:, 0] > 0, self._weight[:, 0], np.nan)
        return [LevelEffects(*self.levels.factors[0].of(self._groups), values, leverage)]

    def scatter(self, system: System, columns: range, first: int) -> Array:
        between = stacked_triangles(self._gaps(), self._each(np.arange(len(self._groups))), len(self._groups))
        return np.concatenate([system.plain(columns)[:, first:], system.plain(columns, between)], axis=1)

    def averaged(self, system: System, class_of: Mapping[int, Array], classes: int) -> tuple[Array, Array]:
        groups = len(self._groups)
        owner = self._each(np.arange(groups) * classes)
        for position, own in class_of.items():
            owner[self._starts[position] : self._starts[position + 1]] += own
        has_rows = self._weight[:, 0] > 0

        def total(values: Array) -> Array:
            return np.bincount(owner[has_rows], values[has_rows], groups * classes).reshape(groups, classes)

        levels = np.maximum(total(np.ones(len(owner))), 1)
        means = np.stack([total(column) / levels for column in self._mean.T], axis=1)
        return means, np.sqrt(total(1 / self._weight[:, 0])) / levels
