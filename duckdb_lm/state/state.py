"""The state of a fit: all that is kept of the rows, for any number of groups.

Each cell keeps its weight and the means of the products, which is the first row of a QR triangle
whose first column is constant. What those means leave goes into the rest of the triangle, shared by
all cells of a group that agree on the slope factors. So a row costs the same for 2 levels or 2,000.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from .. import memory
from ..kernels import update
from ..kernels.hashtable import grown
from ..kernels.qr import PANEL, packed_size
from ..kernels.simd import Array, tiled, tiles
from ..kernels.update import NO_NUMBERS
from .keys import Combinations, KeyColumn, Levels
from .rows import Rows, Screen, addresses
from .spec import Spec

N_OBS, N_DROPPED, LOG_WEIGHTS, INFINITE = range(4)  # the columns of the totals; the last as in Screen
_NO_IDS = np.empty(0, np.int32)
_LARGEST_BUFFER = 1 << 25  # bytes
_RUN = 32  # rows to gather for each triangle


@dataclass(frozen=True)
class Dense:
    """Rows of one group, as a triangle over all features: see `compaction`."""

    group: int
    levels: tuple[Array, ...]  # of each factor, in the features' order
    mean: Array  # a mean record, whose high parts are the features' shifts
    triangle: Array  # of the rows less the means of their level of any stratum
    level_means: Array | None = None  # a record over the shifted features for each of those levels

    @property
    def size(self) -> int:
        return self.triangle.size + (0 if self.level_means is None else self.level_means.size)


@dataclass(frozen=True)
class Piece:
    """A state as plain tables, which is how states travel and merge."""

    totals: Array
    levels: list[KeyColumn]
    cells: Array  # the group and each factor's level
    means: Array
    triangle_cells: Array  # one cell of each triangle
    triangles: Array
    dense: list[Dense] = field(default_factory=list)

    def among(self, is_taken: Array) -> "Piece":
        """Some of its groups, numbered afresh."""
        if is_taken.all():
            return self
        number = np.cumsum(is_taken, dtype=np.int32) - 1
        stays = is_taken[self.cells[:, 0]]
        cells = self.cells[stays]
        cells[:, 0] = number[cells[:, 0]]
        kept = stays[self.triangle_cells]
        triangle_cells = (np.cumsum(stays, dtype=np.int32) - 1)[self.triangle_cells[kept]]
        dense = [replace(each, group=int(number[each.group])) for each in self.dense if is_taken[each.group]]
        return Piece(
            self.totals[is_taken], self.levels, cells, self.means[stays], triangle_cells, self.triangles[kept], dense
        )


class State:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.width = len(spec.products)
        self.groups = 0
        self.compacted_size = 0
        self.levels = [Levels(spec.factor(f).type) for f in range(len(spec.factors))]
        self.level_rows = [np.zeros((0, 1)) for _ in spec.factors]  # complete rows at each level, as scanned
        self.dense: list[Dense] = []
        self._cells = Combinations(1 + len(spec.factors))
        self._triangle_keys = Combinations(1 + len(spec.slope_factors))
        self._triangle_of = _NO_IDS  # by cell
        self._totals = np.zeros((0, 4))
        self._means = np.zeros((0, 1 + 2 * self.width))
        self._triangles = np.zeros((0, packed_size(self.width)))
        self._spare = update.Workspace(self.width)
        self._waiting = 0
        self._reserve(0)

    @property
    def cell_count(self) -> int:
        return self._cells.size(self.groups)

    @property
    def triangle_count(self) -> int:
        return self._triangle_keys.size(self.groups)

    @property
    def nbytes(self) -> int:
        numbers = (
            self.groups * 4 + self.cell_count * self._means.shape[1] + self.triangle_count * packed_size(self.width)
        )
        tables = self._cells.numbering.nbytes + sum(levels.numbering.nbytes for levels in self.levels)
        return 8 * numbers + tables + self._rows.nbytes + sum(8 * dense.size for dense in self.dense)

    def _admit(self, rows: Rows, group: Array, groups: int, screen: Screen) -> Array:
        """Numbers the cells of the complete rows."""
        self.groups = max(self.groups, groups)
        parts = [group, *(levels.add(rows.levels[i]) for levels, i in zip(self.levels, self.spec.factors, strict=True))]
        if screen.complete is not None and self.levels:
            parts = [part[screen.complete] for part in parts]
        for f, levels in enumerate(self.levels):
            if levels.type.family == "text" and self.spec.factor(f).is_column:
                self.level_rows[f] = grown(self.level_rows[f], len(levels))
                update.add_at(self.level_rows[f], 0, parts[f + 1], NO_NUMBERS)
        return self._number(parts)

    def add(self, rows: Rows, columns: list[Array], group: Array, groups: int, screen: Screen) -> None:
        """`columns` are the rows' products."""
        cell = self._admit(rows, group, groups, screen)
        weights = rows.weights
        self._make_room()
        chosen = _NO_IDS
        if screen.usable is not None and screen.complete is not None:
            is_dropped = ~screen.complete if screen.among is None else screen.among & ~screen.complete
            update.add_at(self._totals, N_DROPPED, group[is_dropped], NO_NUMBERS)
            if screen.infinite is not None:
                self._totals[group[screen.infinite > 0], INFINITE] = screen.infinite[screen.infinite > 0]
            chosen = np.flatnonzero(screen.usable).astype(np.int32)
            group = group[chosen]
            weights = None if weights is None else weights[chosen]
            cell = cell[screen.usable[screen.complete]] if self.levels else group
        if weights is not None and len(weights):  # without weights, the mean records count the rows
            update.add_at(self._totals, N_OBS, group, NO_NUMBERS)
            update.add_at(self._totals, LOG_WEIGHTS, group, np.log(weights))
        self._stage(addresses(columns), chosen, NO_NUMBERS if weights is None else np.sqrt(weights), cell)

    def merge(self, piece: Piece, group_of: Array, groups: int) -> None:
        """Takes in another state, whose group g is group_of[g] here."""
        self.groups = max(self.groups, groups)
        level_of = [levels.add(column) for levels, column in zip(self.levels, piece.levels, strict=True)]
        cell = self._number([ids[part] for ids, part in zip([group_of, *level_of], piece.cells.T, strict=True)])
        self._make_room()
        for column in (N_OBS, N_DROPPED, LOG_WEIGHTS):
            update.add_at(self._totals, column, group_of, np.ascontiguousarray(piece.totals[:, column]))
        infinite = np.flatnonzero(piece.totals[:, INFINITE])
        self._totals[group_of[infinite], INFINITE] = piece.totals[infinite, INFINITE]
        triangle = self._triangles_of(cell)
        spare = self._spare
        update.merge_triangles(
            piece.triangles, piece.means, triangle[piece.triangle_cells], self.width,
            self._triangles, self._means[:0] if self.levels else self._means, spare.panel, spare.scratch,
        )  # fmt: skip
        if self.levels:
            update.merge_means(piece.means, cell, triangle, self._means, self._triangles, spare.panel)
        for dense in piece.dense:
            levels = tuple(ids[own] for ids, own in zip(level_of, dense.levels, strict=True))
            self.dense.append(replace(dense, group=int(group_of[dense.group]), levels=levels))

    def count_levels(self, other: "State") -> None:
        """Adds the row counts of a state that was merged in."""
        for f, counts in enumerate(other.level_rows):
            if len(counts):
                ids = self.levels[f].add(other.levels[f].column())
                self.level_rows[f] = grown(self.level_rows[f], len(self.levels[f]))
                self.level_rows[f][ids] += grown(counts, len(ids))[: len(ids)]

    def only_cell(self) -> tuple[Array, Array, update.Workspace]:
        """The mean record and the triangle of a state with one group and no factors, which then never move."""
        self.groups = 1
        self._make_room()
        return self._means, self._triangles, self._spare

    def cells(self) -> Array:
        return self._cells.table(self.groups)

    def piece(self) -> Piece:
        """The state as it stands, sharing its memory."""
        self._make_room()
        self._flush()
        self._reserve(0)
        cells = np.arange(self.cell_count, dtype=np.int32)
        triangle_cells = np.zeros(self.triangle_count, np.int32)
        triangle_cells[self._triangles_of(cells)] = cells
        triangles = self._triangles[: self.triangle_count]
        if self.levels and not self.spec.slope_factors:  # a group with no complete row has a triangle but no cell
            present = np.bincount(self.cells()[:, 0], minlength=self.groups) > 0
            if not present.all():
                triangle_cells = triangle_cells[present]
                triangles = triangles[present]
        columns = [levels.column() for levels in self.levels]
        means = self._means[: self.cell_count]
        return Piece(self._totals[: self.groups], columns, self.cells(), means, triangle_cells, triangles, self.dense)

    def _number(self, parts: list[Array]) -> Array:
        before = self._cells.numbering.size
        cell = self._cells.add(parts)
        if self.levels and self.cell_count > before:
            new = self.cells()[before:]
            self._triangle_of = grown(self._triangle_of, self.cell_count)
            keys = [new[:, 0], *(new[:, f + 1] for f in self.spec.slope_factors)]
            self._triangle_of[before : self.cell_count] = self._triangle_keys.add(keys)
        return cell

    def _triangles_of(self, cell: Array) -> Array:
        return (
            cell
            if not self.levels
            else self._triangle_of.take(cell)
            if self.triangle_count > 1
            else np.zeros_like(cell)
        )

    def _make_room(self) -> None:
        self._totals = grown(self._totals, self.groups)
        self._means = grown(self._means, self.cell_count)
        self._triangles = grown(self._triangles, self.triangle_count)

    def _reserve(self, capacity: int) -> None:
        self._rows = tiled(self.width, capacity)
        self._roots = np.empty(capacity)
        self._waiting_cells = np.empty(capacity, np.int32)

    def _stage(self, columns: Array, chosen: Array, roots: Array, cell: Array) -> None:
        """Rows of long runs are added now. Scattered ones wait until each triangle has a panel's worth."""
        triangle = self._triangles_of(cell)
        sample = triangle[:512]
        if self.triangle_count == 1 or np.count_nonzero(sample[1:] != sample[:-1]) * 8 <= len(sample):
            spare = self._spare
            update.add_from_columns(
                columns,
                chosen,
                roots,
                cell,
                triangle,
                self._means,
                self._triangles,
                spare.panel,
                spare.scratch,
                spare.work,
            )
            return
        largest = max(PANEL, memory.buffer_size(_LARGEST_BUFFER) // (64 * tiles(self.width)))
        wanted = min(largest, max(_RUN * self.triangle_count, min(len(cell), largest // 32)))
        if wanted > len(self._roots):
            self._flush()
            self._reserve(min(largest, max(wanted, len(self._roots) * 3 // 2)))
        first = 0
        while first < len(cell):
            count = min(len(cell) - first, len(self._roots) - self._waiting)
            source = slice(first, first + count)
            target = slice(self._waiting, self._waiting + count)
            update.transpose(columns, chosen, first, count, self._rows, self._waiting)
            self._waiting_cells[target] = cell[source]
            if len(roots):
                self._roots[target] = roots[source]
            first = first + count
            self._waiting = self._waiting + count
            if self._waiting == len(self._roots):
                self._flush()

    def _flush(self) -> None:
        if count := self._waiting:
            self._waiting = 0
            cell = self._waiting_cells[:count]
            roots = self._roots[:count] if self.spec.weights else NO_NUMBERS
            update.add_from_tiles(
                self._rows, roots, cell, self._triangles_of(cell), self.triangle_count, self.width, self._means,
                self._triangles, self._spare,
            )  # fmt: skip
