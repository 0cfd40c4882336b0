"""Applies fitted models to single rows: fitted values, leverage, and coordinates in the fit's orthonormal basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

import numpy as np

from ..errors import LmError, shorten
from ..kernels import features, projection
from ..kernels.hashtable import grown
from ..kernels.projection import COLUMNS, COUNTS, HAS_ALIASED, ROW_WIDTH, SPARE, TABLE
from ..kernels.simd import WIDTH, Array, tiled, tiles
from ..state.memory import check_memory
from ..state.rows import Rows, addresses, products
from ..state.spec import Factor, KeyType, Spec
from .absorbing.one import LevelsOfOne, OneFactor
from .block import Block
from .fit import Fit
from .instruments import AUGMENTED
from .variables import match_variables

LEAST_ROW_COST = 2048  # for each column of z: slices of so costly rows have at most 16 MiB of it
_BRIEF = 40_000  # rows times columns
_NO_TILES = np.empty((0, 0, WIDTH))
ROUNDING_SLACK = 30.0  # how far a row's values may exceed their column's typical size and still round into its span


@dataclass(frozen=True)
class Projection:
    group: Array  # -1 if unknown
    codes: Array  # of each factor's level
    results: Array  # the fitted values, residuals and leverages at weight 1; then NaN for rows that are not estimable
    z: Array  # in tiles, if asked for
    levels: Sequence[Array] = ()  # of each absorbed factor, numbered across the groups, if z is asked for


class Basis(Enum):
    """What z is."""

    PLAIN = auto()  # the row of the model matrix
    ORTHONORMAL = auto()  # its coordinates in the fit's basis
    SCORES = auto()  # the same, but of the first stage's fitted row if there are instruments


class AbsorbedLevels(Protocol):
    @property
    def owners(self) -> list[Array]:
        """Each level's group, for each factor."""

    def are_singletons(self, levels: list[Array], weights: Array | float, /) -> Array:
        """Of rows that were fitted."""

    def parameters(self, singletons: Array, is_left_out: Array, /) -> Array:
        """Each group's, beyond the intercept, without its count of singletons and some factors, [factor, group]."""


class Projector:
    _blocks: Any = Block  # a subclass that has its own row map may need no triangles

    def __init__(
        self, fit: Fit, scanned: Spec, kinds: Sequence[KeyType], memory_limit: float, basis: Basis = Basis.ORTHONORMAL
    ) -> None:
        if len(fit.parts) != 1:
            problem = (
                "differ in their weights, contrasts or kinds of variable"
                if fit.parts
                else "are none: the table has no rows"
            )
            raise LmError(f"To be applied to rows, stored models must be alike. These {problem}.")
        [self.part] = fit.parts
        self.fit = fit
        self._scanned = scanned
        self._kinds = kinds
        self._basis = basis
        self._has_response = self.part.auxiliary in (None, AUGMENTED)  # otherwise it is taken as zero
        spec = self.part.spec
        index = self.part.index
        self._source = match_variables(spec, scanned)
        # A row needs the other variables too: those that the formula subtracts, or that a rival formula has.
        self._in_products = {i for product in spec.products for i, _ in product.parts}
        slots = list(spec.slots)[:-1]  # the last is the response
        self._slots = np.array([[s.product, *(f in s.factors for f in range(spec.coded))] for s in slots], np.int64)
        count = len(fit.groups) + 1  # the last entry answers for group -1
        self._directory = np.full((count, COUNTS + spec.coded), -1, np.int64)
        self._directory[:-1, COUNTS:] = index.counts[:, : spec.coded]
        self.own_rank, self.response_size = np.full((2, count), np.nan)  # an absorbed factor counts as one column
        self.scales = np.full((count, 3), np.nan)  # sigma, residual degrees of freedom and rank
        self.columns = np.full(count, -1)
        self._levels_of_one = None if spec.absorbed is None else LevelsOfOne(index.factors[-1].bounds)
        self.absorbed_levels: AbsorbedLevels | None = self._levels_of_one
        tables = []
        size = 0
        for block in self._blocks.each(fit):
            check_memory(
                8 * (size + len(block.design.entries.bounds) * block.whole_design.width), memory_limit, "its rows"
            )
            starts, table = self._tabulate(block)
            self._directory[block.groups, TABLE] = size + starts
            tables.append(table)
            size += len(table)
        self._tables = tiled(1, size // WIDTH).ravel()
        while tables:
            size -= len(tables[-1])
            self._tables[size : size + len(tables[-1])] = tables[-1]
            tables.pop()
        self.width = max(1, int(self.columns.max()))
        self._z_width = max(1, int(self._directory[:, COLUMNS].max()))

    @property
    def _is_shifted(self) -> bool:
        return self._basis is not Basis.PLAIN

    def _response_shift(self, block: Block) -> Array | float:
        return block.whole.shift[:, -1] * self._has_response

    def _row_map(self, block: Block) -> tuple[Array, Array]:
        """[group, column, output], from the design's columns to z and then the fitted value; and z's limits."""
        p = block.design.width - 1
        if self._basis is Basis.PLAIN:
            return np.eye(block.whole_design.width - 1, p + 1)[None] * (np.arange(p + 1) < p), np.full((1, p), -1.0)
        solution = block.solution
        matrix = solution.vectors.transpose(0, 2, 1)
        if block.part.auxiliary is not None:
            matrix = block.auxiliary.row_map()
        elif block.spec.instrumented:
            stages = block.two_stage
            observed = matrix
            matrix = np.zeros((len(observed), block.whole_design.width - 1, p + 1))
            matrix[:, :p] = observed
            if self._basis is Basis.SCORES:
                matrix[:, :p, :p] = 0.0
                matrix[:, stages.instruments, :p] = stages.instrumented(observed[:, :, :p])
        return matrix, np.where(solution.aliased, solution.limits, -1.0)

    def _note_scales(self, block: Block) -> None:
        groups = block.groups
        rank = block.solution.rank
        self.own_rank[groups] = rank
        self.response_size[groups] = np.abs(block.whole.plain([block.whole_design.width - 1])).max(axis=(1, 2))
        self.scales[groups] = np.column_stack([block.sigma(), block.residual()[0], rank + block.absorbed_df])

    def _tabulate(self, block: Block) -> tuple[Array, Array]:
        """The tables of `projection.project`, end to end, and where each starts."""
        design = block.whole_design
        count = len(block.groups)
        matrix, limits = self._row_map(block)
        p = limits.shape[1]
        width = WIDTH * tiles(p + 1 + block.first_shown)
        header = WIDTH * tiles(len(self._slots) + 1)
        bounds = design.entries.bounds[:-1]
        tables = np.zeros((count, header + width * len(bounds)))
        basis = np.zeros((count, design.width - 1, width))
        basis[:, :, : p + 1] = matrix
        if self._is_shifted:
            means = self.part.index.means[block.groups]
            is_shifted = np.zeros(len(bounds), bool)
            is_shifted[design.entries.features[design.is_shifted[design.entries.columns]]] = True
            in_slot = np.logical_or.reduceat(is_shifted, design.slots[:, 0])[:-1]
            tables[:, : len(in_slot)] = np.where(in_slot, means[:, self._slots[:, 0] + 1], 0.0)
            tables[:, len(in_slot)] = self._response_shift(block)
            tables[:, header : header + p] = limits
            tables[:, header + p] = ROUNDING_SLACK / np.sqrt(means[:, 0])
        if self._basis is not Basis.PLAIN:
            self._note_scales(block)
        features.tabulate(bounds, *design.entries[1:], basis, tables, header + width)
        self.columns[block.groups] = (
            block.system.shift.shape[1] - 1 if self.part.auxiliary is not None else block.design.width - 1
        )
        self._directory[block.groups, ROW_WIDTH] = width
        self._directory[block.groups, COLUMNS] = p
        self._directory[block.groups, HAS_ALIASED] = (limits >= 0).any(axis=1)
        if self._levels_of_one and isinstance(block.absorption, OneFactor):
            self._levels_of_one.include(block.groups, block.absorption)
            return block.absorption.with_level_rows(basis, p, tables, self._has_response)
        return np.arange(count) * tables.shape[1], tables.ravel()

    def project(self, rows: Rows, with_z: bool = False) -> Projection:
        spec = self.part.spec
        index = self.part.index
        group = self.fit.groups.find(rows.keys, self._kinds, rows.count)
        for cluster in rows.cluster:
            if len(cluster.identity.valid):
                group[cluster.identity.valid == 0] = -1
        codes = np.empty((rows.count, len(spec.factors)), np.int32)
        for f, (i, factor) in enumerate(zip(spec.factors, index.factors, strict=True)):
            if i not in self._source:  # an instrument, which new rows need not have
                codes[:, f] = 0
                continue
            scanned = self._scanned.variables[self._source[i]]
            assert isinstance(scanned, Factor)
            level = factor.levels.find(rows.levels[self._source[i]], scanned.type, shorten(scanned.label))
            codes[:, f] = factor.codes(group, level)
        numbers = {i: rows.numbers[self._source[i]] for i in spec.numerics if i in self._source}
        constants = {i: _for_rows(records, group) for i, records in self.part.constants.items()}
        columns = products(spec, numbers, constants, rows.count)
        if not self._has_response:
            columns[-1] = 0.0 * columns[-1]
        others = [x for i, x in numbers.items() if i not in self._in_products]
        others += [] if rows.weights is None else [rows.weights]
        results = np.empty((4, rows.count))
        z = tiled(self._z_width, rows.count) if with_z else _NO_TILES
        (projection.project_briefly if rows.count * max(self._z_width, len(columns)) < _BRIEF else projection.project)(
            addresses(columns + others), len(columns), group, codes, self._slots, self._directory, self._tables,
            spec.absorbed is not None, results, z, np.empty(SPARE), np.empty(2 * len(self._slots) + SPARE, np.int64),
        )  # fmt: skip
        for i in spec.models[0].offsets:
            results[0] += np.nan_to_num(numbers[i], posinf=0, neginf=0)
        if with_z and self._levels_of_one:
            level = (self._levels_of_one.bounds[group] + codes[:, -1]).astype(np.int32)
            return Projection(group, codes, results, z, [np.where(results[1] == results[1], level, -1)])
        return Projection(group, codes, results, z)


def _for_rows(records: Array, group: Array) -> Array:
    """Each row's constants, or one record for them all. A row of no known group may get any."""
    return records.take(group, axis=0) if len(records) > 1 else grown(records, 1)
