"""The estimator that absorbs factors, and the two more passes that it takes for several."""

from dataclasses import dataclass, replace

import numpy as np

from ... import memory
from ...errors import LmError
from ...kernels import effects, update
from ...kernels.hashtable import grown
from ...kernels.qr import packed_size
from ...kernels.simd import WIDTH, Array, tiles
from ...kernels.solve import column_norms
from ...kernels.update import NO_NUMBERS
from ...state.levelcheck import check_labels, check_whole
from ...state.passes import Pass, Passes, Size
from ...state.rows import Rows, screen
from ...state.spec import Spec
from ..block import Block, Bucket
from ..fit import Estimate, Fit, Part
from ..least_squares import Estimator, Problem
from ..projector import Projection, Projector, Reader, RowMap
from .counting import MOST_LEVELS, Counting, ranks
from .one import OneFactor
from .pairs import Pairs
from .several import FixedEffects, NumberedFactor, Share, Singletons
from .solver import Solved, solve_effects


@dataclass(frozen=True)
class Absorbing(Estimator):
    inner: Estimator

    def count_passes(self, spec: Spec) -> int | None:
        inner = self.inner.count_passes(spec)
        return inner and inner + (2 if spec.stratum is None else 0)

    def fit(self, problem: Problem) -> Passes[Fit]:
        fit = yield from self.inner.fit(problem)
        if problem.spec.stratum is not None:
            return fit.with_estimate(OneFactor(fit.part.index))
        reader = Reader(fit, problem.spec, problem.key_types)
        found = yield from _LevelSums(reader, problem.is_csv).read()
        return fit.with_estimate((yield from _WithinRows(reader, found).read()))

    def from_state(self, part: Part, stored: Estimate | None = None) -> Part:
        return self.inner.from_state(part).with_estimate(stored or OneFactor(part.index))


def _columns(projector: Projector, rows: Rows) -> tuple[Projection, Array]:
    """z has the rows' shifted columns, and then the response. Also returns which rows were fitted."""
    found = projector.project(rows, with_z=True)
    effects.set_lanes(found.z, found.group, projector.columns, found.results[1])
    is_used = found.results[1] == found.results[1]
    if (is_usable := screen(rows, projector.spec).usable) is not None:
        is_used &= is_usable
    return found, is_used


@dataclass
class _Sums:
    """The lists are by factor."""

    factors: list[NumberedFactor]
    sums: list[Array]  # [level, column], of which the first is the level's weight
    counts: list[Array]  # of rows
    pairs: Pairs

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.factors))

    def make_room(self, f: int) -> None:
        self.sums[f] = grown(self.sums[f], len(self.factors[f]))
        self.counts[f] = grown(self.counts[f], len(self.factors[f]))


class _LevelSums(Pass[_Sums, FixedEffects]):
    """Gathers what is needed to solve for each column's effects."""

    def __init__(self, reader: Reader, is_csv: bool) -> None:
        maps = map(RowMap.of_columns, Bucket.each(reader.fit))
        self._projector = Projector(reader, maps, spare_lanes=1)
        self._fit = reader.fit
        self._spec = reader.fit.part.spec
        self._is_csv = is_csv
        self._lanes = WIDTH * tiles(self._projector.width)
        self.row_cost = self._projector.row_cost
        self.row_bytes = len(self._spec.absorbed) * (64 + 8 * self._lanes)

    def start(self) -> _Sums:
        factors = [NumberedFactor(self._spec, members, len(self._fit.groups)) for members in self._spec.absorbed]
        sums = [np.zeros((0, self._lanes)) for _ in factors]
        return _Sums(factors, sums, [np.zeros(0, np.int64) for _ in factors], Pairs())

    def add(self, state: _Sums, rows: Rows) -> None:
        found, is_used = _columns(self._projector, rows)
        chosen = np.flatnonzero(is_used)
        is_all = len(chosen) == rows.count
        weights = NO_NUMBERS if rows.weights is None else rows.weights[chosen]
        levels = np.empty((len(state.factors), len(chosen)), np.int32)
        for f, members in enumerate(self._spec.absorbed):
            columns = [rows.levels[i] if is_all else rows.levels[i].take(chosen) for i in members]
            levels[f] = state.factors[f].add(columns, found.group if is_all else found.group[chosen])
            state.make_room(f)
            effects.count_levels(levels[f], state.counts[f])
            effects.add_to_levels(found.z, chosen, weights, levels[f], state.sums[f])
        state.pairs.add(levels, weights, state.sizes)

    def merge(self, state: _Sums, other: _Sums) -> None:
        level_of = [own.include(theirs) for own, theirs in zip(state.factors, other.factors, strict=True)]
        for f, level in enumerate(level_of):
            state.make_room(f)
            effects.add_records(other.sums.pop(0), level, state.sums[f])
            state.counts[f][level] += other.counts[f][: len(level)]
        state.pairs.include(other.pairs, level_of, state.sizes)

    def size(self, state: _Sums) -> Size:
        tables = sum(factor.nbytes + 8 * (self._lanes + 1) * len(factor) for factor in state.factors)
        return Size(state.pairs.nbytes + tables, f"{sum(state.sizes):,} absorbed levels and their pairs")

    def finish(self, state: _Sums) -> FixedEffects:
        """Its triangles are yet to come, and so is any singleton that only another one leaves."""
        self._check_levels(state)
        groups = len(self._fit.groups)
        sizes = state.sizes
        crossings = state.pairs.summed(sizes)
        memory.hold(state, self.size(state).nbytes, "solving for the absorbed effects")
        counting = Counting([factor.owners() for factor in state.factors], crossings, groups)
        sums = [each[:size] for each, size in zip(state.sums, sizes, strict=True)]
        weights = [each[:, 0].copy() for each in sums] if len(sums) > 2 else []
        solved = Solved(sums, np.ones(groups, bool), np.zeros(groups, bool), [])
        if all(sizes):
            solved = solve_effects(sums, crossings, counting, self._lengths())
        if self._fit.is_single and not solved.is_converged.all():
            raise LmError(
                "The absorbed effects did not converge: their levels are too weakly linked, or the weights too far "
                "apart. Absorb fewer, or put one that has few levels before the |, in factor()."
            )
        levels = counting.levels()
        counted = np.flatnonzero(solved.is_entangled & (levels.sum(axis=0) - levels.max(axis=0) <= MOST_LEVELS))
        if len(counted):
            counting.ranks[counted] = ranks(weights, counting.owners, crossings, counted)
        return FixedEffects(
            spec=self._spec,
            factors=state.factors,
            null_vectors=counting.null_vectors(solved.null),
            effects=solved.effects,
            df=counting.parameters(),
            is_converged=solved.is_converged,
            width=self._projector.width,
            triangles=np.empty((0, 0)),
            singletons=Singletons(counting, [own[:size] > 1 for own, size in zip(state.counts, sizes, strict=True)]),
        )

    def _check_levels(self, state: _Sums) -> None:
        for factor in state.factors:
            for variable, values, members in zip(factor.variables, factor.values, factor.members().T, strict=True):
                uses = np.bincount(members, minlength=len(values))
                check_labels(variable, values, uses, True, self._is_csv)
                check_whole(variable, values, uses > 0)

    def _lengths(self) -> Array:
        """[group, column]"""
        lengths = np.zeros((len(self._fit.groups), self._lanes))
        for block in Block.each(self._fit):
            size = block.whole_design.predictors + 1
            lengths[block.groups, :size] = column_norms(block.whole.triangle)[:, :size]
        return lengths


@dataclass(frozen=True)
class _Within:
    triangles: Array
    partners: Array  # as `effects.peel` takes them, if there are any singletons
    spare: update.Workspace


class _WithinRows(Pass[_Within, FixedEffects]):
    """Puts the rows, less their levels' effects, into a triangle for each group."""

    def __init__(self, reader: Reader, found: FixedEffects) -> None:
        assert found.singletons
        memory.hold(self, found.nbytes, "the absorbed effects")
        unchecked = replace(found, null_vectors=())
        maps = (RowMap.of_columns(bucket, Share(unchecked, bucket)) for bucket in Bucket.each(reader.fit))
        self._projector = Projector(reader, maps, spare_lanes=1)
        self._found = found
        self._bounds = np.cumsum([0, *map(len, found.factors)])
        self._has_singletons = not all(each.all() for each in found.singletons.is_kept)
        self.row_cost = self._projector.row_cost

    def start(self) -> _Within:
        found = self._found
        partners = np.zeros((self._bounds[-1] if self._has_singletons else 0, 1 + len(found.factors)), np.int64)
        return _Within(np.zeros((len(found.df), packed_size(found.width))), partners, update.Workspace(found.width))

    def add(self, state: _Within, rows: Rows) -> None:
        found, is_used = _columns(self._projector, rows)
        if not is_used.any():
            return
        if self._has_singletons:
            levels = found.levels.compress(is_used, axis=1)
            for level, own in zip(levels, np.split(state.partners, self._bounds[1:-1]), strict=True):
                effects.add_partners(level, levels, own)
        roots = is_used.astype(float) if rows.weights is None else np.sqrt(np.where(is_used, rows.weights, 0))
        effects.weigh(found.z, roots)
        update.insert_rows(found.z, np.maximum(found.group, 0), self._found.width, state.triangles, state.spare)

    def merge(self, state: _Within, other: _Within) -> None:
        update.join_triangles(state.triangles, other.triangles, self._found.width)
        state.partners[:] += other.partners

    def size(self, state: _Within) -> Size:
        return Size(state.triangles.nbytes + state.partners.nbytes, f"{len(state.triangles):,} groups")

    def finish(self, state: _Within) -> FixedEffects:
        found = replace(self._found, triangles=state.triangles)
        if not self._has_singletons:
            return found
        assert found.singletons
        waiting = np.empty(len(state.partners), np.int64)
        effects.peel(state.partners, self._bounds[:-1], waiting, np.empty(len(self._bounds), np.int64))
        is_kept = np.split(state.partners[:, 0] > 0, self._bounds[1:-1])
        return replace(found, singletons=replace(found.singletons, is_kept=is_kept))
