"""Applies fitted models to single rows: fitted values, leverage, and coordinates in the fit's orthonormal basis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import LmError, shorten
from ..kernels import features, projection
from ..kernels.hashtable import grown
from ..kernels.projection import COLUMNS, COUNTS, HAS_ALIASED, ROW_WIDTH, SPARE, TABLE
from ..kernels.simd import WIDTH, Array, tiled, tiles
from ..state.matching import changed_count, have_same_unit, variable_type
from ..state.memory import check_memory
from ..state.rows import Rows, addresses, products
from ..state.spec import Factor, KeyType, Numeric, Spec
from .block import Block
from .fit import Fit

_BRIEF = 40_000  # rows times columns
_NO_TILES = np.empty((0, 0, WIDTH))
ROUNDING_SLACK = 30.0  # how far a row's values may exceed their column's typical size and still round into its span


@dataclass(frozen=True)
class Projection:
    group: Array  # -1 if unknown
    codes: Array  # of each factor's level
    results: Array  # the fitted values, residuals and leverages at weight 1; then NaN for rows that are not estimable
    z: Array  # in tiles, if asked for


class Projector:
    """With `plain`, z is the row of the model matrix itself."""

    def __init__(
        self, fit: Fit, scanned: Spec, kinds: Sequence[KeyType], memory_limit: float, plain: bool = False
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
        self._plain = plain
        spec = self.part.spec
        index = self.part.index
        self._source = _match_variables(spec, scanned)
        slots = list(spec.slots)[:-1]  # the last is the response
        self._slots = np.array([[s.product, *(f in s.factors for f in range(spec.coded))] for s in slots], np.int64)
        count = len(fit.groups) + 1  # the last entry answers for group -1
        self._directory = np.full((count, COUNTS + spec.coded), -1, np.int64)
        self._directory[:-1, COUNTS:] = index.counts[:, : spec.coded]
        self.own_rank, self.response_size = np.full((2, count), np.nan)  # an absorbed factor counts as one column
        self.scales = np.full((count, 3), np.nan)  # sigma, residual degrees of freedom and rank
        tables = []
        size = 0
        for block in Block.each(fit):
            check_memory(8 * (size + len(block.design.entries.bounds) * block.design.width), memory_limit, "its rows")
            starts, table = self._tabulate(block)
            self._directory[block.groups, TABLE] = size + starts
            tables.append(table)
            size += len(table)
        self._tables = tiled(1, size // WIDTH).ravel()
        while tables:
            size -= len(tables[-1])
            self._tables[size : size + len(tables[-1])] = tables[-1]
            tables.pop()
        self.columns = self._directory[:, COLUMNS]
        self.width = max(1, int(self.columns.max()))

    def _tabulate(self, block: Block) -> tuple[Array, Array]:
        """The tables of `projection.project`, end to end, and where each starts."""
        design = block.design
        count = len(block.groups)
        p = block.design.width - 1
        width = WIDTH * tiles(p + 1 + block.first_shown)
        header = WIDTH * tiles(len(self._slots) + 1)
        bounds = design.entries.bounds[:-1]
        tables = np.zeros((count, header + width * len(bounds)))
        basis = np.zeros((count, p, width))
        has_aliased = np.zeros(count, bool)
        if self._plain:
            basis[:, :, :p] = np.eye(p)
        else:
            solution = block.solution
            means = self.part.index.means[block.groups]
            basis[:, :, : p + 1] = solution.vectors.transpose(0, 2, 1)
            is_shifted = np.zeros(len(bounds), bool)
            is_shifted[design.entries.features[design.is_shifted[design.entries.columns]]] = True
            in_slot = np.logical_or.reduceat(is_shifted, design.slots[:, 0])[:-1]
            tables[:, : len(in_slot)] = np.where(in_slot, means[:, self._slots[:, 0] + 1], 0.0)
            tables[:, header : header + p] = np.where(solution.aliased, solution.limits, -1.0)
            tables[:, header + p] = ROUNDING_SLACK / np.sqrt(means[:, 0])
            has_aliased = solution.rank < p
            tables[:, len(in_slot)] = block.system.shift[:, -1]
            self.own_rank[block.groups] = solution.rank
            self.response_size[block.groups] = np.abs(block.system.plain([p])).max(axis=(1, 2))
            self.scales[block.groups] = np.column_stack(
                [block.sigma(), block.residual()[0], solution.rank + block.absorbed_df]
            )
        features.tabulate(bounds, *design.entries[1:], basis, tables, header + width)
        for column, value in (
            (ROW_WIDTH, width),
            (COLUMNS, p),
            (HAS_ALIASED, has_aliased),
        ):
            self._directory[block.groups, column] = value
        starts = np.arange(count) * tables.shape[1]
        if not block.first_shown:
            return starts, tables.ravel()
        return _with_levels(block, basis, starts, tables)

    def project(self, rows: Rows, with_z: bool = False) -> Projection:
        spec = self.part.spec
        index = self.part.index
        group = self.fit.groups.find(rows.keys, self._kinds, rows.count)
        if rows.cluster and len(rows.cluster.identity.valid):
            group[rows.cluster.identity.valid == 0] = -1
        codes = np.empty((rows.count, len(spec.factors)), np.int32)
        for f, (i, factor) in enumerate(zip(spec.factors, index.factors, strict=True)):
            scanned = self._scanned.variables[self._source[i]]
            assert isinstance(scanned, Factor)
            level = factor.levels.find(rows.levels[self._source[i]], scanned.type, shorten(scanned.label))
            codes[:, f] = factor.codes(group, level)
        numbers = {i: rows.numbers[self._source[i]] for i in spec.numerics if i in self._source}
        constants = {i: _for_rows(records, group) for i, records in self.part.constants.items()}
        columns = products(spec, numbers, constants, rows.count)
        others = [x for i, x in numbers.items() if spec.numerics[i].unit == "unused"]
        others += [] if rows.weights is None else [rows.weights]
        results = np.empty((4, rows.count))
        z = tiled(self.width, rows.count) if with_z else _NO_TILES
        (projection.project_briefly if rows.count * self.width < _BRIEF else projection.project)(
            addresses(columns + others), len(columns), group, codes, self._slots, self._directory, self._tables,
            spec.absorbed is not None, results, z, np.empty(SPARE), np.empty(2 * len(self._slots) + SPARE, np.int64),
        )  # fmt: skip
        for i in spec.models[0].offsets:
            results[0] += np.nan_to_num(numbers[i], posinf=0, neginf=0)
        return Projection(group, codes, results, z)


def _for_rows(records: Array, group: Array) -> Array:
    """Each row's constants, or one record for them all. A row of no known group may get any."""
    return records.take(group, axis=0) if len(records) > 1 else grown(records, 1)


def _with_levels(block: Block, basis: Array, starts: Array, tables: Array) -> tuple[Array, Array]:
    """Follows each group's table with the projected means of its absorbed levels."""
    weight, mean = block.level_means()
    first = block.expansion.level_starts
    _, p, width = basis.shape
    owner = np.repeat(np.arange(len(tables)), np.diff(first))
    levels = np.zeros((len(mean), width))
    for j in range(p):
        levels += mean[:, j, None] * basis[owner if len(tables) > 1 else 0, j]
    levels[:, p] -= mean[:, p]
    levels[:, p + 1] = 1 / np.where(weight[:, 0] > 0, weight[:, 0], np.nan)
    levels[weight[:, 0] == 0, p] = np.nan
    joined = np.empty((tables.size + levels.size) // WIDTH * WIDTH).reshape(-1, WIDTH)
    starts = starts + first[:-1] * width
    is_table = np.zeros(len(joined), bool)
    is_table[(starts[:, None] // WIDTH + np.arange(tables.shape[1] // WIDTH)).ravel()] = True
    joined[is_table] = tables.reshape(-1, WIDTH)
    joined[~is_table] = levels.reshape(-1, WIDTH)
    return starts, joined.ravel()


def _match_variables(fitted: Spec, scanned: Spec) -> dict[int, int]:
    """Where each of the fit's variables is among those read now, which may come from another table."""
    if fitted.variables == scanned.variables:
        return {i: i for i in range(len(fitted.variables))}
    response = fitted.models[0].response
    found = {}
    places = {v.key: i for i, v in enumerate(scanned.variables) if i != scanned.models[0].response}
    for i, variable in enumerate(fitted.variables):
        place = scanned.models[0].response if i == response else places.get(variable.key)
        if isinstance(variable, Numeric) and (variable.unit == "unused" or (place is None and i == response)):
            continue
        if place is None:
            raise LmError(f"The rows have no column {shorten(variable.label)}, which the model needs.")
        if not _are_alike(variable, scanned.variables[place]):
            raise LmError(
                f"{shorten(variable.label)} was {_kind(variable)} in the fit, but here it is "
                f"{_kind(scanned.variables[place])}. Cast it to the type that it had."
            )
        if types := changed_count(variable, scanned.variables[place]):
            raise LmError(
                f"What {shorten(variable.label)} counts was {types[0]} in the fit, but here it is {types[1]}. "
                "Cast its columns to the types that they had."
            )
        found[i] = place
    return found


def _are_alike(a: Numeric | Factor, b: Numeric | Factor) -> bool:
    """The types of two factors are compared when their levels are."""
    if isinstance(a, Numeric) and isinstance(b, Numeric):
        return have_same_unit(a, b)
    return isinstance(a, Factor) and isinstance(b, Factor)


def _kind(variable: Numeric | Factor) -> str:
    return f"a factor of type {variable_type(variable)}" if isinstance(variable, Factor) else variable_type(variable)
