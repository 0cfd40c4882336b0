"""What the passes over several absorbed factors leave, and its share for a block of groups."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import shorten
from ...kernels.simd import Array
from ...kernels.solve import column_norms, triangulate, unpacked
from ...state.keys import Combinations, KeyColumn, Levels
from ...state.spec import Factor, Spec
from ..absorption import AbsorbedFactor, AbsorbedLevels, Absorption, LevelEffects
from ..block import Block, Bucket
from ..fit import NOT_CONVERGED, OK, Estimate
from ..recoding import ANOTHER_MODEL, in_old_columns
from ..system import System
from .counting import Counting

# Of a column's length: what the solver may leave of one that the factors explain. It stops near 1e-13, and weak links
# between levels enlarge that.
_SOLVER_ERROR = 1e-9


class NumberedFactor(AbsorbedFactor):
    """Its levels are numbered as they arrive."""

    def __init__(self, spec: Spec, members: Sequence[int], groups: int) -> None:
        self.variables = [variable for i in members if isinstance(variable := spec.variables[i], Factor)]
        self.values = [Levels(variable.type) for variable in self.variables]
        self.groups = groups
        self._first_value = int(groups != 1)  # a single group needs no place in a level's key
        self._combinations = Combinations(self._first_value + len(members))

    def __len__(self) -> int:
        return self._combinations.size(len(self.values[0]))

    @property
    def nbytes(self) -> int:
        return self._combinations.numbering.nbytes + sum(each.numbering.nbytes for each in self.values)

    def _key(self, group: Array, values: Iterable[Array]) -> list[Array]:
        return [group, *values] if self._first_value else list(values)

    def add(self, columns: list[KeyColumn], group: Array) -> Array:
        return self._combinations.add(self._key(group, map(Levels.add, self.values, columns)))

    def include(self, other: "NumberedFactor") -> Array:
        """Adds another's levels, and returns their numbers here."""
        pairs = zip(self.values, other.values, other.members().T, strict=True)
        values = (mine.add(theirs.column())[ids] for mine, theirs, ids in pairs)
        return self._combinations.add(self._key(other.owners(), values))

    def find(self, columns: list[KeyColumn], scanned: list[Factor], group: Array) -> Array:
        given = zip(self.values, columns, scanned, strict=True)
        values = (own.find(column, variable.type, shorten(variable.label)) for own, column, variable in given)
        return self._combinations.find(self._key(group, values))

    def members(self) -> Array:
        return self._combinations.table(len(self.values[0]))[:, self._first_value :]

    def owners(self) -> Array:
        if not self._first_value:
            return np.zeros(len(self), np.int32)
        return np.ascontiguousarray(self._combinations.table(0)[:, 0])


@dataclass(frozen=True)
class Singletons:
    """What robust errors need, which only the fit's own rows can give. It is not stored."""

    counting: Counting
    is_kept: list[Array]  # for each factor's levels: whether it has rows that are no singletons


@dataclass(frozen=True, kw_only=True)
class FixedEffects(Estimate, AbsorbedLevels):
    """A group's columns are its whole design's shifted predictors, then the response, and then zeros."""

    spec: Spec  # whose contrasts those columns have
    factors: Sequence[NumberedFactor]
    null_vectors: Sequence[Array]
    effects: Sequence[Array]  # for each factor, [level, column]: the columns' regression on all the dummies
    df: Array
    is_converged: Array
    width: int
    triangles: Array  # packed, of the columns less their effects
    singletons: Singletons | None = None

    @property
    def nbytes(self) -> int:
        arrays = (*self.null_vectors, *self.effects, self.triangles)
        return sum(each.nbytes for each in self.factors) + sum(each.nbytes for each in arrays)

    @property
    def status(self) -> Array:
        return np.where(self.is_converged, OK, NOT_CONVERGED)

    def are_singletons(self, levels: Array, weights: Array | float) -> Array:
        assert self.singletons
        return np.asarray(~np.logical_and.reduce(list(map(np.take, self.singletons.is_kept, levels))))

    def parameters(self, singletons: Array, is_left_out: Array) -> Array:
        assert self.singletons
        return self.singletons.counting.parameters(self.singletons.is_kept, singletons, is_left_out)

    def amend(self, block: Block) -> None:
        total = block.whole.triangle
        block.absorption = share = Share(self, block, total)
        responses = total.shape[2] - share.predictors
        within = share.own_columns(unpacked(self.triangles[block.groups], self.width))
        within = within[:, :, [*range(share.predictors), *[share.predictors] * responses]]
        within[:, 0] = total[:, 0]  # the overall means
        if share.change is not None or within.shape != total.shape:
            within = triangulate(np.pad(within, ((0, 0), (0, max(0, total.shape[1] - self.width)), (0, 0))))
        lengths = column_norms(total[:, 1:])
        left = np.minimum(column_norms(within[:, 1:]) / np.where(lengths > 0, lengths, 1.0), 1.0)
        hidden = lengths * np.sqrt((1 - left) * (1 + left))
        block.whole = replace(block.whole, triangle=np.ascontiguousarray(within), hidden=hidden, error=_SOLVER_ERROR)


class Share(Absorption):
    slack = 1.0  # the solver's error may all lie in one row

    def __init__(self, found: FixedEffects, bucket: Bucket, total: Array | None = None) -> None:
        """`total` is the triangle of the model without the factors."""
        self.levels = self._found = found
        self.df = found.df[bucket.groups]
        self.predictors = bucket.whole_design.predictors
        self.change: Array | None = None  # from the fitted columns, if the contrasts are others now
        self._groups = bucket.groups
        self._total = total
        if bucket.spec.variables != found.spec.variables:
            change, is_inside = in_old_columns(bucket, found.spec)
            bucket.refuse(~is_inside, ANOTHER_MODEL)
            self.change = np.pad(change, ((0, 0), (0, 1), (0, 1)))
            self.change[:, -1, -1] = 1.0
            self.change[~is_inside] = np.nan

    def own_columns(self, rows: Array, owner: Array | slice = slice(None)) -> Array:
        """From [group, row, fitted column], the bucket's predictors and then its response. Zeros may follow."""
        if self.change is None:
            return rows
        return np.asarray(rows[:, :, : self.change.shape[1]] @ self.change[owner])

    def effects(self) -> list[LevelEffects]:
        found = []
        for factor, effects in zip(self._found.factors, self._found.effects, strict=True):
            level, owner = factor.of(self._groups)
            rows = effects[:, None] if factor.groups == 1 else effects.take(level, axis=0)[:, None]
            values = self.own_columns(rows, owner if len(self._groups) > 1 else slice(None))
            found.append(LevelEffects(level, owner, np.ascontiguousarray(values[:, 0]), 0.0))
        return found

    def scatter(self, system: System, columns: range, first: int) -> Array:
        return system.plain(columns, self._total)[:, first:]

    def averaged(self, system: System, class_of: Mapping[int, Array], classes: int) -> tuple[Array, Array]:
        """Only the constant. The rest would cancel in differences, and nothing else has an error."""
        means, errors = super().averaged(system, class_of, classes)
        means[:, 0] = 1.0
        return means, errors
