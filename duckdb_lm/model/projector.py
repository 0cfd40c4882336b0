"""Applies a linear map of each group's columns to single rows: their fitted values, leverages and coordinates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import memory
from ..errors import LmError, shorten
from ..kernels import features, projection
from ..kernels.hashtable import grown
from ..kernels.projection import COLUMNS, COUNTS, HAS_ALIASED, ROW_WIDTH, SPARE, TABLE
from ..kernels.simd import WIDTH, Array, tiled, tiles
from ..state.rows import Rows, addresses, products
from ..state.spec import Factor, KeyType, Spec
from .absorption import NOTHING_ABSORBED, Absorption, LevelEffects
from .block import Block, Bucket
from .families import LINEAR, Family
from .fit import Fit
from .variables import match_variables

ROUNDING_SLACK = 30.0  # how far a row's values may exceed their column's typical size and still round into its span
NEARLY_ONE = 1 - 1e-11  # a leverage above this is 1 but for rounding
NULL_TOLERANCE = 1e-4  # of the sum of a row's null vectors, whose entries are near 1
_LEAST_ROW_COST = 2048  # for each column of z: slices of so costly rows have at most 16 MiB of it
_BRIEF = 40_000  # rows times columns
_NO_LEVELS = np.empty((0, 0), np.int32)
_NO_TILES = np.empty((0, 0, WIDTH))


@dataclass(frozen=True)
class RowMap:
    """For the groups of one bucket."""

    bucket: Bucket
    matrix: Array  # [group or 1, predictor of the whole design, output]. The outputs are z, and then the fitted value
    is_shifted: bool = True  # whether it takes the shifted columns
    response_shift: Array | float = 0.0
    limits: Array | float = -1.0  # of z in an aliased column, and negative in the others
    absorption: Absorption = NOTHING_ABSORBED
    has_response: bool = True  # or else that is taken as zero
    family: Family = LINEAR
    is_strict: Array | bool = False  # whether a row that is not estimable gets no results at all
    notes: Sequence[Array | float] = ()  # any numbers of each group that the rows' reader needs

    @staticmethod
    def of(block: Block, notes: Sequence[Array | float] = ()) -> "RowMap":
        """z is a row's coordinates in the fit's orthonormal basis."""
        return RowMap(
            block,
            block.row_map,
            response_shift=block.whole.shift[:, -1] if block.has_response else 0.0,
            limits=np.where(block.solution.aliased, block.solution.limits, -1.0),
            absorption=block.absorption,
            has_response=block.has_response,
            family=block.family,
            is_strict=block.n_separated > 0,
            notes=notes,
        )

    @staticmethod
    def of_scores(block: Block, notes: Sequence[Array | float] = ()) -> "RowMap":
        """z is what multiplies a row's residual in its score."""
        return replace(RowMap.of(block, notes), matrix=block.score_map)

    @staticmethod
    def of_model_matrix(bucket: Bucket) -> "RowMap":
        """z is the row of the model matrix, and its residual is the response."""
        matrix = np.eye(bucket.whole_design.predictors, bucket.design.width)
        matrix[:, -1] = 0.0
        return RowMap(bucket, matrix[None], is_shifted=False)

    @staticmethod
    def of_columns(bucket: Bucket, absorption: Absorption = NOTHING_ABSORBED) -> "RowMap":
        """z is the whole design's shifted predictors, and the residual its shifted response, less any effects."""
        design = bucket.whole_design
        shift = design.shifts(bucket.part.index.means[bucket.groups])[:, -1]
        identity = np.eye(design.predictors, design.predictors + 1)
        return RowMap(bucket, identity[None], response_shift=shift, absorption=absorption)


@dataclass(frozen=True)
class Projection:
    group: Array  # -1 if unknown
    codes: Array  # [row, coded factor]
    levels: Array  # [absorbed factor, row], numbered across the groups
    results: Array  # the fitted values, residuals and leverages at weight 1; then NaN for rows that are not estimable
    z: Array  # in tiles, if asked for


@dataclass(frozen=True)
class Reader:
    """How rows are read for a fit: their variables and keys may be another table's."""

    fit: Fit
    scanned: Spec
    key_types: Sequence[KeyType]

    def projector(
        self, notes: Callable[[Block], Sequence[Array | float]] = lambda _: (), count: int = 0
    ) -> "Projector":
        """Of the solved model, with so many notes for each group."""
        return Projector(self, (RowMap.of(block, notes(block)) for block in Block.each(self.fit)), count)

    def model_matrix(self) -> "Projector":
        return Projector(self, map(RowMap.of_model_matrix, Bucket.each(self.fit)))


class Projector:
    """Its arrays by group have one more entry, which answers for the group -1."""

    def __init__(self, reader: Reader, maps: Iterable[RowMap], notes: int = 0, spare_lanes: int = 0) -> None:
        fit = reader.fit
        if not fit.parts:
            raise LmError("To be applied to rows, stored models must be alike. These are none: the table has no rows.")
        if len(fit.parts) > 1:
            raise LmError(
                "To be applied to rows, stored models must be alike. These differ in their weights, contrasts, errors "
                "or kinds of variable."
            )
        self.fit = fit
        self.spec = spec = fit.part.spec
        self._reader = reader
        self._source = match_variables(spec, reader.scanned)
        # A row needs the other variables too: those that the formula subtracts, or that a rival formula has.
        self._in_products = {i for product in spec.products for i, _ in product.parts}
        slots = list(spec.slots)[:-1]  # the last is the response
        self._slots = np.array([[s.product, *(f in s.factors for f in range(spec.coded))] for s in slots], np.int64)
        count = len(fit.groups) + 1
        self._directory = np.full((count, COUNTS + spec.coded), -1, np.int64)
        self._directory[:-1, COUNTS:] = fit.part.index.counts[:, : spec.coded]
        self._is_strict = np.zeros(count, bool)
        self._has_response = True
        self.notes = np.full((count, notes), np.nan)
        self.family = LINEAR
        self.absorbed = NOTHING_ABSORBED.levels
        self._tabulate_all(iter(maps))
        self._has_strict = bool(self._is_strict.any())
        self.columns = np.ascontiguousarray(self._directory[:, COLUMNS])  # of z, or -1 for a group with no fit
        self.width = max(1, int(self.columns.max()) + spare_lanes)
        self.row_cost = self.width * max(self.width, _LEAST_ROW_COST)  # of a pass that puts z into triangles

    def _tabulate_all(self, maps: Iterator[RowMap]) -> None:
        cause = f"applying {len(self.fit.groups):,} models to their rows"
        fixed = self._directory.nbytes + self.notes.nbytes
        tables = []
        levels = []
        size = 0
        for row_map in maps:
            groups = row_map.bucket.groups
            basis = _basis(row_map)
            numbers = len(groups) * len(row_map.bucket.design.entries.bounds) * basis.shape[2]
            memory.hold(self, fixed + 8 * (size + numbers), cause)
            tables.append(self._tabulate(row_map, basis))
            self._directory[groups, TABLE] = size + np.arange(len(groups)) * tables[-1].shape[1]
            size += tables[-1].size
            levels.append((row_map.absorption.effects(), basis, row_map.matrix.shape[2] - 1))
            if not levels[-1][0]:
                levels.pop()
            self._is_strict[groups] = row_map.is_strict
            self._has_response = row_map.has_response
            self.family = row_map.family
            self.absorbed = row_map.absorption.levels
            for k, note in enumerate(row_map.notes):
                self.notes[groups, k] = note
        self._tabulate_levels(levels, fixed + 8 * size, cause)
        self._tables = tiled(1, size // WIDTH).ravel()
        while tables:
            size -= tables[-1].size
            self._tables[size : size + tables[-1].size] = tables[-1].ravel()
            tables.pop()

    def _tabulate(self, row_map: RowMap, basis: Array) -> Array:
        """Each group's table, as `projection.project` reads it."""
        groups = row_map.bucket.groups
        design = row_map.bucket.whole_design
        p = row_map.matrix.shape[2] - 1
        width = basis.shape[2]
        header = WIDTH * tiles(len(self._slots) + 1)
        bounds = design.entries.bounds[:-1]
        tables = np.zeros((len(groups), header + width * len(bounds)))
        means = self.fit.part.index.means[groups]
        if row_map.is_shifted:
            in_slot = design.shifted_slots()[:-1]
            tables[:, : len(in_slot)] = np.where(in_slot, means[:, self._slots[:, 0] + 1], 0.0)
        tables[:, len(self._slots)] = row_map.response_shift
        tables[:, header : header + p] = row_map.limits
        tables[:, header + p] = np.maximum(ROUNDING_SLACK / np.sqrt(means[:, 0]), row_map.absorption.slack)
        features.tabulate(bounds, *design.entries[1:], basis, tables, header + width)
        self._directory[groups, ROW_WIDTH] = width
        self._directory[groups, COLUMNS] = p
        self._directory[groups, HAS_ALIASED] = (tables[:, header : header + p] >= 0).any(axis=1)
        return tables

    def _tabulate_levels(self, found: list[tuple[list[LevelEffects], Array, int]], held: int, cause: str) -> None:
        """Each absorbed level's effects under its group's map, one factor after another."""
        self._first_levels = np.cumsum([0, *(len(factor.owners()) for factor in self.absorbed.factors)], dtype=np.int32)
        width = max((basis.shape[2] for _, basis, _ in found), default=WIDTH)
        memory.hold(self, held + 8 * width * int(self._first_levels[-1]), cause)
        self._level_rows = tiled(1, int(self._first_levels[-1]) * width // WIDTH).reshape(-1, width)
        for factors, basis, p in found:
            basis = np.pad(basis, ((0, 0), (0, 1), (0, 0)))
            basis[:, -1, p] = -1.0 if self._has_response else 0.0
            for first, (level, owner, values, leverage) in zip(self._first_levels, factors, strict=False):
                own = self._level_rows[first:]
                features.map_levels(values, owner, basis, level, own)
                if np.ndim(leverage):
                    own[level, p + 1] = leverage
                    own[level[np.isnan(leverage)], p] = np.nan

    def project(self, rows: Rows, with_z: bool = False) -> Projection:
        spec = self.spec
        group = self.fit.groups.find(rows.keys, self._reader.key_types, rows.count)
        for column in rows.required:
            if len(column.identity.valid):
                group[column.identity.valid == 0] = -1
        codes = self._codes(rows, group)
        levels = self._levels(rows, group)
        numbers = {i: rows.numbers[self._source[i]] for i in spec.numerics if i in self._source}
        constants = {i: _for_rows(records, group) for i, records in self.fit.part.constants.items()}
        columns = products(spec, numbers, constants, rows.count)
        if not self._has_response:
            columns[-1] = 0.0 * columns[-1]
        others = [x for i, x in numbers.items() if i not in self._in_products]
        others += [] if rows.weights is None else [rows.weights]
        results = np.empty((4, rows.count))
        z = tiled(self.width, rows.count) if with_z else _NO_TILES
        places = levels if len(levels) < 2 else np.where(levels < 0, levels, levels + self._first_levels[:-1, None])
        (projection.project_briefly if rows.count * max(self.width, len(columns)) < _BRIEF else projection.project)(
            addresses(columns + others), len(columns), group, codes, self._slots, self._directory, self._tables,
            places, self._level_rows, results, z, np.empty(SPARE), np.empty(2 * len(self._slots) + SPARE, np.int64),
        )  # fmt: skip
        for i in spec.model.offsets:
            results[0] += np.nan_to_num(numbers[i], posinf=0, neginf=0)
        if null := self.absorbed.null_vectors:
            change = sum(own.take(level, axis=0) for own, level in zip(null, levels, strict=True))
            is_undetermined = np.abs(change).max(axis=1) > NULL_TOLERANCE
            results[3, is_undetermined] = np.nan
            if rows.weights is not None:
                results[:3, is_undetermined & (rows.weights == 0)] = np.nan
        if self._has_strict:
            results[:3] += np.where(self._is_strict[group], results[3], 0.0)
        return Projection(group, codes, levels, results, z)

    def _scanned(self, i: int) -> Factor:
        variable = self._reader.scanned.variables[self._source[i]]
        assert isinstance(variable, Factor)
        return variable

    def _codes(self, rows: Rows, group: Array) -> Array:
        codes = np.zeros((rows.count, self.spec.coded), np.int32)
        for f, i in enumerate(self.spec.factors[: self.spec.coded]):
            if i in self._source:  # new rows need not have an instrument
                factor = self.fit.part.index.factors[f]
                scanned = self._scanned(i)
                level = factor.levels.find(rows.levels[self._source[i]], scanned.type, shorten(scanned.label))
                codes[:, f] = factor.codes(group, level)
        return codes

    def _levels(self, rows: Rows, group: Array) -> Array:
        if not self.absorbed.factors:
            return _NO_LEVELS
        levels = np.empty((len(self.absorbed.factors), rows.count), np.int32)
        for own, factor, members in zip(levels, self.absorbed.factors, self.spec.absorbed, strict=False):
            columns = [rows.levels[self._source[i]] for i in members]
            own[:] = factor.find(columns, list(map(self._scanned, members)), group)
        return levels


def _basis(row_map: RowMap) -> Array:
    """The map for each group, in whole tiles. Absorbed levels need a lane for their leverage."""
    _, predictors, outputs = row_map.matrix.shape
    basis = np.zeros((len(row_map.bucket.groups), predictors, WIDTH * tiles(outputs + row_map.bucket.first_shown)))
    basis[:, :, :outputs] = row_map.matrix
    return basis


def _for_rows(records: Array, group: Array) -> Array:
    """Each row's constants, or one record for them all. A row of no known group may get any."""
    return records.take(group, axis=0) if len(records) > 1 else grown(records, 1)
