"""A finished state, indexed by group: which cells, triangles and levels each group has."""

import re
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from ..cancel import slices
from ..errors import nearest, shorten
from ..kernels import features, update
from ..kernels.hashtable import Strings
from ..kernels.qr import PANEL, packed_size
from ..kernels.simd import Array
from ..kernels.solve import triangulate, unpacked
from ..state.keys import Combinations, KeyColumn, Levels
from ..state.spec import CONSTANT, Factor, Slot
from ..state.state import N_OBS, Dense, State
from .design import Design, feature_design

_NO_IDS = np.empty(0, np.int32)
_NO_ROWS = np.empty((0, 1))


def ranges(firsts: Array, counts: Array) -> Array:
    """Several ranges of integers, end to end."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(firsts - (np.cumsum(counts) - counts), counts))


def _members(order: Array, bounds: Array, groups: Array) -> tuple[Array, Array]:
    firsts = bounds[groups]
    counts = bounds[groups + 1] - firsts
    return order[firsts[0] : firsts[0] + counts[0]] if len(groups) == 1 else order[ranges(firsts, counts)], counts


def _number_or_text(label: str) -> Decimal | str:
    """So that a number finds its level however either is spelt."""
    return Decimal(label) if re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d{1,3})?", label) else label


class GroupLevels:
    """The levels of one factor that each group has. A level's *code* is its place among them."""

    def __init__(self, factor: Factor, levels: Levels, group: Array, level: Array, groups: int, ordered: bool) -> None:
        self.levels = levels
        self.problem: str | None = None  # not yet an error, since rows with the level may be merged in
        self._pairs = Combinations(2)
        pair = self._pairs.add([group, level])
        if factor.type.family == "boolean" and factor.is_implicit and ordered:  # as in R, always FALSE and TRUE
            for both in levels.add(KeyColumn(Strings.of_rows(np.arange(2)))):
                self._pairs.add([np.arange(groups), np.full(groups, both)])
        references = self._references(factor) if ordered and len(level) else _NO_IDS
        self.lacks_reference = np.zeros(groups, bool)  # that i() or relevel() names
        for reference in references:
            # A group that lacks it gets it with no rows, so that no other level loses its column.
            known = self._pairs.size(0)
            self.lacks_reference |= self._pairs.add([np.arange(groups), np.full(groups, reference)]) >= known
        self.labels = levels.labels() if ordered else None
        owner, member = self._pairs.table(0).T
        order, self.bounds = update.order_by(owner, groups)
        if ordered:
            order = np.argsort(owner.astype(np.int64) * len(levels) + levels.ranks()[member]).astype(np.int32)
        if factor.reference is not None and ordered and len(order):
            is_reference = self._is_reference(factor, member[order], np.arange(len(order)) - self.bounds[owner[order]])
            self.lacks_reference |= np.bincount(owner[order][is_reference], minlength=groups) == 0
            order = order[np.lexsort((~is_reference, owner[order]))]
        if len(references):
            order = order[np.lexsort((~np.isin(member[order], references), owner[order]))]
        self.members = member[order]
        self._codes = np.full(len(order) + 1, -1, np.int32)  # the last entry answers for unknown pairs
        self._codes[order] = np.arange(len(order)) - self.bounds[owner[order]]
        self.cell_codes = self._codes[pair]
        self.n_references = len(references) or int(factor.reference is not None and ordered)  # their codes come first

    def _references(self, factor: Factor) -> Array:
        """The levels that i() names."""
        if not factor.indicators or not factor.indicators.references:
            return _NO_IDS
        labels = self.levels.labels().to_pylist()
        is_text = factor.type.family in ("text", "enum")
        places = {
            label if is_text else _number_or_text(label): i for i, label in enumerate(labels) if label is not None
        }
        found = []
        for reference in factor.indicators.references:
            place = places.get(reference if is_text else _number_or_text(reference))
            if place is None:
                advice = nearest(reference, filter(None, labels), "levels")
                self.problem = f"{shorten(factor.label)} has no level {shorten(reference)}. {advice}"
            elif place in found:
                self.problem = f"ref names the level {shorten(reference)} of {shorten(factor.label)} twice."
            else:
                found.append(place)
        return np.array(found, np.int32)

    def _is_reference(self, factor: Factor, members: Array, codes: Array) -> Array:
        labels = self.levels.labels().to_numpy(zero_copy_only=False)[members]
        by_position = isinstance(factor.reference, int)
        found = codes + 1 == factor.reference if by_position else labels == factor.reference
        if not found.any():
            advice = nearest(str(factor.reference), dict.fromkeys(labels), "levels")
            if by_position:
                advice = f"A number is a level's position, as in R. For the level, write ref = '{factor.reference}'."
            self.problem = f"{shorten(factor.label)} has no level {shorten(factor.reference)}. {advice}"
        return np.asarray(found)

    def codes(self, group: Array, level: Array) -> Array:
        """-1 for a level that the group does not have."""
        return self._codes.take(self._pairs.find([group, level]))

    def of(self, groups: Array, count: int) -> Array:
        """The levels of groups that have `count` of them."""
        return self.members[self.bounds[groups][:, None] + np.arange(count)]


@dataclass(frozen=True)
class Expansion:
    triangle: Array
    shift: Array
    level_starts: Array  # with a stratum: where each group's levels start in level_means
    level_means: Array


class GroupIndex:
    def __init__(self, state: State, groups: int, in_model_order: bool = True) -> None:
        state.groups = groups
        spec = state.spec
        piece = state.piece()
        self.spec = spec
        self.piece = piece
        self.totals = piece.totals
        owner = np.ascontiguousarray(piece.cells[:, 0])
        self._cell_order, self._cell_bounds = update.order_by(owner, groups)
        self._triangle_order, self._triangle_bounds = update.order_by(owner[piece.triangle_cells], groups)
        self.factors = [
            GroupLevels(spec.factor(f), levels, owner, piece.cells[:, f + 1], groups, in_model_order and f < spec.coded)
            for f, levels in enumerate(state.levels)
        ]
        self.counts = np.empty((groups, len(self.factors)), np.int64)
        self._codes = np.empty((len(owner), len(self.factors)), np.int32)
        for f, factor in enumerate(self.factors):
            self.counts[:, f] = np.diff(factor.bounds)
            self._codes[:, f] = factor.cell_codes
        self.dense: dict[int, list[Dense]] = defaultdict(list)
        for dense in piece.dense:
            self.dense[dense.group].append(dense)
        for f, factor in enumerate(self.factors):
            if factor.n_references and spec.weights:
                factor.lacks_reference |= self._has_weightless_reference(f, groups)
        self.means = piece.means
        if self.factors:
            self.means = np.zeros((groups, piece.means.shape[1]))
            panel = update.Workspace(state.width).panel
            update.merge_means(piece.means, owner, _NO_IDS, self.means, _NO_ROWS, panel)
            for dense in piece.dense:
                update.merge_means(
                    dense.mean[None], np.array([dense.group], np.int32), _NO_IDS, self.means, _NO_ROWS, panel
                )
        if not spec.weights:
            self.totals[:, N_OBS] = self.means[:, 0]
        self.nbytes = state.nbytes + (24 + 48 * len(self.factors)) * len(owner)

    def _has_weightless_reference(self, f: int, groups: int) -> Array:
        """A level whose rows all have weight zero is as good as absent."""
        count = self.factors[f].n_references
        has_weight = np.zeros((groups, count + 1), bool)  # the last is for all other levels
        weighted = self.piece.means[:, 0] > 0
        has_weight[self.piece.cells[weighted, 0], np.minimum(self._codes[weighted, f], count)] = True
        for dense in self.piece.dense:
            levels = self._weighted_levels(dense, f)
            codes = self.factors[f].codes(np.full(len(levels), dense.group), levels)
            has_weight[dense.group, np.minimum(codes, count)] = True
        return np.asarray(~has_weight[:, :count].all(axis=1))

    def _weighted_levels(self, dense: Dense, f: int) -> Array:
        """Those of a factor that have a feature with something in it."""
        design = feature_design(self.spec, tuple(map(len, dense.levels[: self.spec.coded])))
        rows = dense.triangle
        if dense.level_means is not None:
            rows = np.vstack([rows, np.hsplit(dense.level_means[:, 1:], 2)[0]])
        used = np.flatnonzero(rows.any(axis=0))
        slots = design.slots[np.searchsorted(design.slots[:, 0], used, side="right") - 1]
        has_factor = slots[:, 2 + f] > 0  # its stride there
        places = (used - slots[:, 0])[has_factor] // slots[has_factor, 2 + f]
        return np.asarray(dense.levels[f][places % len(dense.levels[f])])

    def cells_of(self, groups: Array) -> tuple[Array, Array]:
        """The cells of some groups, one group after another, and how many each has."""
        return _members(self._cell_order, self._cell_bounds, groups)

    def triangles_of(self, groups: Array) -> tuple[Array, Array]:
        return _members(self._triangle_order, self._triangle_bounds, groups)

    def cells_in_groups(self) -> Array:
        return np.diff(self._cell_bounds)

    def triangles_in_groups(self) -> Array:
        return np.diff(self._triangle_bounds)

    def buckets(self, groups: Array) -> list[tuple[tuple[int, ...], Array]]:
        """Splits groups by their counts of levels: the counts, and the positions of the groups that have them."""
        counts = self.counts[groups, : self.spec.coded]
        if (counts == counts[:1]).all():
            return [(tuple(counts[0].tolist()), np.arange(len(groups)))] if len(groups) else []
        distinct = Combinations(counts.shape[1] + 1)
        order, bounds = update.order_by(distinct.add([*counts.T, counts[:, 0]]), distinct.size(0))
        return [(tuple(counts[part[0]].tolist()), part) for part in np.split(order, bounds[1:-1])]

    def expand(self, groups: Array, design: Design) -> Expansion:
        piece = self.piece
        c = design.width
        shift = design.shifts(self.means.take(groups, axis=0))
        starts = np.empty(0, np.int64)
        level_means = _NO_ROWS
        if self.spec.stratum is not None:
            starts = np.concatenate([[0], np.cumsum(self.counts[groups, -1])])
            level_means = np.zeros((starts[-1], 1 + 2 * c))
        packed = np.zeros((len(groups), packed_size(c)))
        spare = update.Workspace(c)
        cells, cell_counts = self.cells_of(groups)
        triangles, triangle_counts = self.triangles_of(groups)
        codes = self._codes.take(cells, axis=0), self._codes.take(piece.triangle_cells[triangles], axis=0)
        most_rows = int((cell_counts + len(self.spec.products) * triangle_counts).max())
        for first, last in slices(most_rows, 2 * packed.size, PANEL):
            features.expand(
                cell_counts, cells, codes[0], piece.means, triangle_counts, triangles, codes[1], piece.triangles,
                design.slots, *design.entries, shift, starts, level_means,
                first, last, packed, spare.panel, spare.scratch,
            )  # fmt: skip
        compacted = np.flatnonzero(np.isin(groups, list(self.dense))) if self.dense else np.empty(0, int)
        if len(starts):
            for position in compacted:
                own = level_means[starts[position] : starts[position + 1]]
                for dense in self.dense[groups[position]]:
                    codes_of = self.factors[-1].codes(np.full(len(dense.levels[-1]), dense.group), dense.levels[-1])
                    records = self._dense_level_means(dense, design, shift[position])
                    update.merge_means(
                        records, codes_of, np.zeros_like(codes_of), own, packed[position, None], spare.panel
                    )
        squares = unpacked(packed, c)
        for position in compacted:
            rows = [
                self._as_columns(each.triangle, each, design, shift[position]) for each in self.dense[groups[position]]
            ]
            squares[position] = triangulate(np.vstack([squares[position], *rows])[None])[0]
        return Expansion(squares, shift, starts, level_means)

    def _dense_level_means(self, dense: Dense, design: Design, shift: Array) -> Array:
        assert dense.level_means is not None
        parts = np.hsplit(dense.level_means[:, 1:], 2)
        mapped = np.hstack(
            [dense.level_means[:, :1], *(self._as_columns(part, dense, design, shift) for part in parts)]
        )
        return np.ascontiguousarray(mapped)

    def _as_columns(self, rows: Array, dense: Dense, design: Design, shift: Array) -> Array:
        """Rows over a dense triangle's features, as rows of the design's columns under another shift."""
        from scipy.sparse import csr_array

        own = feature_design(self.spec, tuple(map(len, dense.levels[: self.spec.coded])))
        owner = np.array([dense.group])
        codes = [
            factor.codes(owner.repeat(len(ids)), ids) for factor, ids in zip(self.factors, dense.levels, strict=True)
        ]
        places = []
        partners = []
        for slot, row in zip(self.spec.slots, design.slots, strict=True):
            place = row[:1]
            for f in slot.factors:
                place = np.add.outer(codes[f] * row[2 + f], place).ravel()
            places.append(place)
            partners.append(own.slots[self.spec.slots[Slot(slot.factors, CONSTANT)], 0] + np.arange(len(place)))
        bounds, columns, values = design.entries
        mapping = csr_array((values, columns, bounds), shape=(len(bounds) - 1, design.width))[np.concatenate(places)]
        moved = np.where(design.products == CONSTANT, 0.0, dense.mean[design.products + 1] - shift)
        return np.asarray(rows @ mapping + (rows[:, np.concatenate(partners)] @ mapping) * moved)
