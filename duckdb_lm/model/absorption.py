"""What a solved model has of its absorbed factors, however many they are. These classes are the case of none."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..kernels.simd import Array
from ..kernels.update import order_by
from ..state.keys import KeyColumn, Levels
from ..state.spec import Factor
from .index import ranges
from .system import System


class AbsorbedFactor(ABC):
    """Of one variable, or of the combinations of some, as in `region^month`. A level in another group is another."""

    variables: list[Factor]
    values: list[Levels]  # of each variable
    groups: int

    @property
    def name(self) -> str:
        return "^".join(variable.label for variable in self.variables)

    @abstractmethod
    def owners(self) -> Array:
        """Each level's group."""

    @abstractmethod
    def members(self) -> Array:
        """[level, variable]: the numbers of each level's values."""

    @abstractmethod
    def find(self, columns: list[KeyColumn], scanned: list[Factor], group: Array) -> Array:
        """Each row's level, or -1 for one that its group does not have."""

    @cached_property
    def _by_group(self) -> tuple[Array, Array]:
        return order_by(self.owners(), self.groups)

    @cached_property
    def ranks(self) -> list[Array]:
        """Of each variable's values."""
        return [values.ranks() for values in self.values]

    @cached_property
    def labels(self) -> list[pa.Array]:
        return [values.labels() for values in self.values]

    def count(self, groups: Array) -> Array:
        bounds = self._by_group[1]
        return np.asarray(bounds[groups + 1] - bounds[groups])

    def of(self, groups: Array) -> tuple[Array, Array]:
        """The levels of some groups, and the position of each one's group among them."""
        if self.groups == 1:
            owner = self.owners()
            return np.arange(len(owner), dtype=np.int32), owner
        order, bounds = self._by_group
        counts = self.count(groups)
        return order[ranges(bounds[groups], counts)], np.repeat(np.arange(len(groups), dtype=np.int32), counts)


class AbsorbedLevels:
    """Of all groups. Some rows' `levels` are [factor, row]."""

    factors: Sequence[AbsorbedFactor] = ()
    # For each factor, [level, vector]. A sum of effects is estimable only if the same sum of these is zero.
    null_vectors: Sequence[Array] = ()

    def are_singletons(self, levels: Array, weights: Array | float) -> Array:
        """Of rows that were fitted."""
        return np.zeros(levels.shape[1], bool)

    def parameters(self, singletons: Array, is_left_out: Array) -> Array | float:
        """Each group's, beyond the intercept, without its count of singletons and some factors, [factor, group]."""
        return 0.0


class LevelEffects(NamedTuple):
    """One factor's part in the regression of every column on all the absorbed levels."""

    level: Array
    owner: Array  # the position of each level's group in the block, in ascending order
    values: Array  # [level, column]: the shifted predictors of the whole design, the response, and any zeros
    leverage: Array | float  # of a row of weight 1, if that is known. NaN for a level that has no weight


class Absorption:
    """Of the groups of one block."""

    levels = AbsorbedLevels()
    df: Array | float = 0.0  # the parameters that are not columns
    slack = 0.0  # the least share of a column's limit by which a row may leave the span of the data

    def effects(self) -> list[LevelEffects]:
        return []

    def scatter(self, system: System, columns: range, first: int) -> Array:
        """A root of some plain columns' scatter about their overall means. `first` is the row after any intercept's."""
        return system.plain(columns)[:, first:]

    def averaged(self, system: System, class_of: Mapping[int, Array], classes: int) -> tuple[Array, Array]:
        """The columns' mean effects in each class of levels, [group, column, class], and their errors at scale 1.

        `class_of` has each level's, by the position of any group that has more than one.
        """
        return np.zeros((*system.shift.shape, classes)), np.zeros((len(system.n), classes))


NOTHING_ABSORBED = Absorption()
