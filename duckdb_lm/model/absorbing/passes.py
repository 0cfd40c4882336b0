"""The two passes that turn a fit without several absorbed factors into the fit with them."""

import threading
from collections.abc import Generator, Sequence
from dataclasses import replace

import numpy as np

from ...errors import LmError
from ...kernels import effects, update
from ...kernels.hashtable import grown
from ...kernels.qr import packed_size
from ...kernels.simd import WIDTH, Array, tiles
from ...state.copies import Copies
from ...state.fractions import check_whole
from ...state.memory import check_state
from ...state.rows import Rows, screen
from ...state.spec import Factor, KeyType, Spec
from ...state.textcheck import check_labels
from ..fit import Fit
from ..projector import LEAST_ROW_COST
from .counting import Counting
from .dependence import MOST_LEVELS, ranks
from .levels import AbsorbedFactor
from .pairs import Pairs
from .projector import ColumnProjector
from .several import FixedEffects
from .solver import Solved, solve_effects

PASSES = 2
_NO_WEIGHTS = np.empty(0)


def absorb(
    fit: Fit, spec: Spec, kinds: Sequence[KeyType], threads: int, memory_limit: float, from_csv: bool
) -> Generator["_LevelSums | _WithinRows", None, Fit]:
    with np.errstate(all="ignore"):
        columns = _Columns(ColumnProjector(fit, spec, kinds, memory_limit))
    sums = _LevelSums(columns, spec, memory_limit)
    yield sums
    sums.check_levels(from_csv)
    found = sums.solved()
    del sums
    within = _WithinRows(columns, spec, found, threads, memory_limit)
    yield within
    [part] = fit.parts
    return replace(
        fit, parts=[replace(part, effects=replace(found, triangles=within.triangles(), is_kept=within.kept()))]
    )


class _Columns:
    def __init__(self, projector: ColumnProjector) -> None:
        self.projector = projector
        self.width = projector.lanes
        self.groups = len(projector.fit.groups)
        self.row_cost = self.width * max(self.width, LEAST_ROW_COST)

    def of(self, rows: Rows) -> tuple[Array, Array, Array]:
        """The rows' shifted columns and response in tiles, their groups, and which of them were fitted."""
        found = self.projector.project(rows, with_z=True)
        effects.set_column(found.z, self.width - 1, found.results[1])
        is_used = found.results[1] == found.results[1]
        if (is_usable := screen(rows, self.projector.part.spec).usable) is not None:
            is_used &= is_usable
        return found.z, found.group, is_used


def _variables(spec: Spec, members: tuple[int, ...]) -> list[Factor]:
    return [variable for i in members if isinstance(variable := spec.variables[i], Factor)]


class _LevelSums:
    def __init__(self, columns: _Columns, spec: Spec, memory_limit: float) -> None:
        self.row_cost = columns.row_cost
        self._columns = columns
        self._spec = spec
        self._memory_limit = memory_limit
        self._factors = [AbsorbedFactor(_variables(spec, members)) for members in spec.several]
        self._sums = [np.zeros((0, WIDTH * tiles(columns.width))) for _ in spec.several]
        self._counts = [np.zeros(0, np.int64) for _ in spec.several]  # of rows
        self._pairs = Pairs()
        self._locks = [threading.Lock() for _ in range(len(spec.several) + 1)]  # the last is for the pairs

    def add(self, rows: Rows) -> None:
        z, group, is_used = self._columns.of(rows)
        chosen = np.flatnonzero(is_used)
        picked = slice(None) if len(chosen) == rows.count else chosen
        weights = _NO_WEIGHTS if rows.weights is None else rows.weights[chosen]
        levels = np.empty((len(self._factors), len(chosen)), np.int32)
        for f, (factor, members) in enumerate(zip(self._factors, self._spec.several, strict=True)):
            with self._locks[f]:
                levels[f] = factor.add([rows.levels[i] for i in members], group, picked)
                self._sums[f] = grown(self._sums[f], len(factor))
                self._counts[f] = grown(self._counts[f], len(factor))
                effects.count_levels(levels[f], self._counts[f])
                effects.add_to_levels(z, chosen, weights, levels[f], self._sums[f])
        with self._locks[-1]:
            sizes = list(map(len, self._factors))
            self._pairs.add(levels, weights, sizes)
            size = self._pairs.nbytes + sum(each.nbytes for each in self._factors)
            size += sum(each.nbytes for each in (*self._sums, *self._counts))
            check_state(size, self._memory_limit, f"{sum(sizes):,} absorbed levels and their pairs")

    def check_levels(self, from_csv: bool) -> None:
        for factor in self._factors:
            for variable, values, members in zip(factor.variables, factor.values, factor.members().T, strict=True):
                uses = np.bincount(members, minlength=len(values))
                check_labels(variable, values, uses, True, from_csv)
                check_whole(variable, values, uses > 0)

    def solved(self) -> FixedEffects:
        """Its triangles are yet to come, and so is any singleton that only another one leaves."""
        sizes = list(map(len, self._factors))
        crossings = self._pairs.summed(sizes)
        counting = Counting([factor.owners() for factor in self._factors], crossings, self._columns.groups)
        sums = [each[:size] for each, size in zip(self._sums, sizes, strict=True)]
        weights = [each[:, 0].copy() for each in sums] if len(sums) > 2 else []
        solved = Solved(sums, np.ones(self._columns.groups, bool), np.zeros(self._columns.groups, bool), [])
        if all(sizes):
            with np.errstate(all="ignore"):
                solved = solve_effects(sums, crossings, counting, self._columns.projector.lengths())
        if self._columns.projector.fit.is_single and not solved.is_converged.all():
            raise LmError(
                "The absorbed effects did not converge: their levels are too weakly linked, or the weights too far "
                "apart. Absorb fewer, or put one that has few levels before the |, in factor()."
            )
        levels = counting.levels()
        counted = np.flatnonzero(solved.is_entangled & (levels.sum(axis=0) - levels.max(axis=0) <= MOST_LEVELS))
        if len(counted):
            counting.ranks[counted] = ranks(weights, counting.owners, crossings, counted, self._memory_limit)
        is_kept = [counts[:size] > 1 for counts, size in zip(self._counts, sizes, strict=True)]
        return FixedEffects(
            self._factors, solved.effects, solved.null, counting, is_kept, solved.is_converged, self._columns.width,
            np.empty((0, 0)),
        )  # fmt: skip


class _WithinRows:
    def __init__(self, columns: _Columns, spec: Spec, found: FixedEffects, threads: int, memory_limit: float) -> None:
        self.row_cost = columns.row_cost
        self._columns = columns
        self._spec = spec
        self._found = found
        shape = columns.groups, packed_size(columns.width)
        size = 8 * shape[0] * shape[1]
        check_state(size, memory_limit, f"{columns.groups:,} groups")
        self._copies = Copies(lambda: (np.zeros(shape), update.Workspace(columns.width)), size, threads, memory_limit)
        self._bounds = np.cumsum([0, *map(len, found.factors)])
        has_singletons = not all(each.all() for each in found.is_kept)
        self._partners = np.zeros((self._bounds[-1] * has_singletons, 1 + len(found.factors)), np.int64)
        self._lock = threading.Lock()

    def add(self, rows: Rows) -> None:
        z, group, is_used = self._columns.of(rows)
        if not is_used.any():
            return
        given = zip(self._found.factors, self._spec.several, strict=True)
        levels = [factor.find([rows.levels[i] for i in members], factor.variables, group) for factor, members in given]
        for level, own in zip(levels, self._found.effects, strict=True):
            effects.subtract_levels(z, level, own)
        if len(self._partners):
            self._add_partners(np.array([level[is_used] for level in levels]))
        effects.weigh(z, is_used.astype(float) if rows.weights is None else np.sqrt(np.where(is_used, rows.weights, 0)))
        with self._copies.borrowed() as (triangles, spare):
            update.insert_rows(z, np.maximum(group, 0), self._columns.width, triangles, spare)

    def _add_partners(self, levels: Array) -> None:
        if levels.min() < 0:
            raise LmError("The data gave other rows when it was read again. Store it in a table first.")
        with self._lock:
            for level, own in zip(levels, np.split(self._partners, self._bounds[1:-1]), strict=True):
                effects.add_partners(level, levels, own)

    def kept(self) -> list[Array]:
        if not len(self._partners):
            return self._found.is_kept
        waiting = np.empty(len(self._partners), np.int64)
        effects.peel(self._partners, self._bounds[:-1], waiting, np.empty(len(self._bounds), np.int64))
        return np.split(self._partners[:, 0] > 0, self._bounds[1:-1])

    def triangles(self) -> Array:
        (triangles, spare), *others = self._copies.all
        places = np.arange(len(triangles), dtype=np.int32)
        no_means = np.empty((0, 1))
        for other, _ in others:
            update.merge_triangles(
                other, no_means, places, self._columns.width, triangles, no_means, spare.panel, spare.scratch
            )
        return np.asarray(triangles)
