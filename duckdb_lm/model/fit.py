"""Fitted models for all groups, handed to inference a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import zip_longest
from typing import TypeVar

import numpy as np

from ..errors import LmError, brief
from ..linalg.lanes import Array
from ..linalg.solve import column_norms
from .census import Census, Expansion
from .design import Design, check_size, model_design
from .keys import Groups
from .memory import check_memory
from .spec import Factor, Spec
from .state import INFINITE, N_DROPPED, N_OBS
from .system import Solution, System

B = TypeVar("B", bound="Bucket")
_MOST_NUMBERS = 1 << 20  # in the triangles of one chunk
_SQUARES = 5  # arrays the size of the triangle that a solution holds at once


@dataclass(frozen=True)
class Sandwich:
    """For each group, a packed triangle S with robust covariance (SM)'(SM), where M'M is the classical one over σ²."""

    width: int
    triangles: Array
    df: Array


@dataclass(frozen=True)
class Part:
    """The groups that share a specification. Only stored models have more than one part."""

    census: Census
    spec: Spec  # the census's, perhaps with other contrasts
    constants: dict[int, Array] = field(default_factory=dict)  # what poly() and scale() learnt, by variable and group

    @cached_property
    def is_infinite(self) -> Array:
        return np.asarray((self.census.tally[:, INFINITE] > 0) | ~np.isfinite(self.census.means.sum(axis=1)))

    @cached_property
    def is_fitted(self) -> Array:
        return np.asarray((self.census.tally[:, N_OBS] > 0) & ~self.is_infinite)


@dataclass(frozen=True)
class Fit:
    groups: Groups
    order: Array  # the groups' numbers, as results list them
    parts: list[Part]
    part_of: Array | None = None
    is_single: bool = False  # one model with no keys, where trouble is an error and not a row of NULLs
    sandwich: Sandwich | None = None
    shown_keys: int | None = None  # stored models have one more, their position

    @property
    def is_small(self) -> bool:
        """Whether any of its tables takes only a moment."""
        return len(self.order) <= 64 and all(
            len(part.census.piece.cells) <= 4096 and _width_bound(part) <= 32 for part in self.parts
        )

    def chunks(self) -> list[Array]:
        """The groups in order, in pieces."""
        size = chunk_size(len(self.order), max(map(_width_bound, self.parts), default=1))
        return [self.order[first : first + size] for first in range(0, len(self.order), size)]

    def split(self, chunk: Array) -> Iterator[tuple[Part, Array, tuple[int, ...] | None]]:
        """Positions in a chunk that share a part and counts of levels. Groups with no fit have no counts."""
        for number, part in enumerate(self.parts):
            positions = np.arange(len(chunk)) if self.part_of is None else np.flatnonzero(self.part_of[chunk] == number)
            is_fitted = part.is_fitted[chunk[positions]]
            if not is_fitted.all():
                yield part, positions[~is_fitted], None
                positions = positions[is_fitted]
            for counts, chosen in part.census.buckets(chunk[positions]):
                yield part, positions[chosen], counts

    def each(self, kind: type[B]) -> Iterator[B]:
        """All fitted groups, as buckets or as blocks."""
        for chunk in self.chunks():
            for part, positions, counts in self.split(chunk):
                if counts is not None:
                    yield kind(self, part, chunk[positions], counts)

    def has_same_rows(self, other: "Fit") -> bool:
        """As far as the counts, means and lengths of every model's columns show."""
        if not np.array_equal(*(fit.parts[0].census.tally[fit.order, N_OBS] for fit in (self, other))):
            return False
        for mine, theirs in zip_longest(self.each(Block), other.each(Block)):
            if not mine or not theirs or mine.system.triangle.shape != theirs.system.triangle.shape:
                return False
            root = np.sqrt(mine.part.census.means[mine.groups, :1])
            (a, b), (c, d) = ((column_norms(each.system.triangle), each.system.shift * root) for each in (mine, theirs))
            length = a if mine.system.hidden is None else a + mine.system.hidden
            if (np.abs(a - c) + np.abs(b - d) > 1e-9 * length + 1e-13 * np.abs(b)).any():
                return False
        return True

    def check_size(self, memory_limit: float) -> None:
        for part in self.parts:
            counts = part.census.counts[:, : part.spec.coded]
            try:
                width = check_size(part.spec, counts.max(axis=0, initial=0).tolist())
                check_memory(_SQUARES * 8 * width**2, memory_limit, "")
            except LmError:  # no one group need have the most levels of every factor
                buckets = part.census.buckets(np.arange(len(counts)))
                width = max((check_size(part.spec, each) for each, _ in buckets), default=0)
                check_memory(_SQUARES * 8 * width**2, memory_limit, f"solving {width:,} columns")

    def require_rows(self) -> None:
        """Raises what rule 2 makes an error for a whole table."""
        part = self.parts[0]
        if not self.is_single or part.is_fitted[0]:
            return
        tally = part.census.tally[0]
        if part.is_infinite[0]:
            names = ["A product of variables", *(variable.label for variable in part.spec.variables), "The weight"]
            raise LmError(
                f"{brief(names[int(tally[INFINITE])])} has an infinite value, as log(0) or a division by zero gives. "
                "Filter those rows out, or make the value NULL."
            )
        cause = "the data is empty, or every weight is zero" if part.spec.weights else "the data is empty"
        if tally[N_DROPPED]:
            cause = (
                f"{tally[N_DROPPED]:,.0f} have a NULL or NaN in some variable, as the log of a negative number gives"
            )
            cause += ", and any others have a weight of zero" if part.spec.weights else ""
        raise LmError(f"There are no usable rows to fit: {cause}.")


def chunk_size(models: int, width: int) -> int:
    """Enough chunks to share among threads, but few: each NumPy call on one hands over the GIL."""
    return max(1, min(max(4096, models // 16), 32768, _MOST_NUMBERS // width**2))


def _width_bound(part: Part) -> int:
    most = part.census.counts.max(axis=0, initial=1)
    return int(
        min(
            5000, sum(np.prod(most[list(slot.factors)], dtype=float) if slot.factors else 1 for slot in part.spec.slots)
        )
    )


def recoded(spec: Spec, contrast: Callable[[Factor], str]) -> Spec:
    return _with_contrasts(spec, tuple(contrast(v) if isinstance(v, Factor) else "" for v in spec.variables))


@lru_cache(maxsize=64)
def _with_contrasts(spec: Spec, names: tuple[str, ...]) -> Spec:
    pairs = zip(spec.variables, names, strict=True)
    return replace(
        spec, variables=tuple(replace(v, contrast=name) if isinstance(v, Factor) else v for v, name in pairs)
    )


class Bucket:
    """Groups that share a design."""

    def __init__(self, fit: Fit, part: Part, groups: Array, counts: tuple[int, ...]) -> None:
        self.fit, self.part, self.groups, self.spec = fit, part, groups, part.spec
        for problem in filter(None, (factor.problem for factor in part.census.factors)):
            raise LmError(problem)
        self.design: Design = model_design(part.spec, counts)

    @property
    def first_shown(self) -> int:
        """The first column with a row in results: an absorbed factor takes the intercept's place."""
        return int(self.spec.absorbed is not None)

    def levels(self, factor: int) -> Array:
        """The numbers of each group's levels of a coded factor."""
        return self.part.census.factors[factor].of(self.groups, self.design.counts[factor])


class Block(Bucket):
    """A bucket with its triangles. Every array has a leading axis of groups."""

    def __init__(self, fit: Fit, part: Part, groups: Array, counts: tuple[int, ...]) -> None:
        super().__init__(fit, part, groups, counts)
        self.tally = part.census.tally.take(groups, axis=0)
        self.n = self.tally[:, N_OBS]
        self.absorbed_df = np.zeros(len(groups))  # parameters that are not columns
        self.expansion = part.census.expand(groups, self.design)
        hidden = None if self.spec.absorbed is None else self._restore_intercept(self.expansion)
        triangle, shift = self.expansion.triangle, self.expansion.shift
        self.system = System(triangle, shift, self.design.spans, self.design.rounding(), self.n, hidden)
        self._solution: Solution | None = None

    def _restore_intercept(self, expansion: Expansion) -> Array:
        """Fills the empty first row with the overall means. Returns each column's length between the levels."""
        starts, (weight, mean) = expansion.level_starts, self.level_means()
        total = np.add.reduceat(weight, starts[:-1])
        overall = np.add.reduceat(weight * mean, starts[:-1]) / total
        expansion.triangle[:, 0] = np.sqrt(total) * overall
        self.absorbed_df = np.add.reduceat(weight[:, 0] > 0, starts[:-1], dtype=float) - 1
        gaps = self.level_gaps()
        scale = np.maximum.reduceat(np.abs(gaps), starts[:-1]) + 1e-300  # keeps the squares in range
        gaps /= np.repeat(scale, np.diff(starts), axis=0)
        return np.asarray(scale * np.sqrt(np.add.reduceat(gaps * gaps, starts[:-1])))

    def level_gaps(self) -> Array:
        """For each absorbed level, the row that its mean adds to the scatter about the overall mean."""
        (weight, mean), first_rows = self.level_means(), self.expansion.triangle[:, 0]
        return np.asarray(
            np.sqrt(weight)
            * (mean - np.repeat(first_rows / first_rows[:, :1], np.diff(self.expansion.level_starts), axis=0))
        )

    def recoded(self, spec: Spec) -> "Block":
        return Block(self.fit, replace(self.part, spec=spec), self.groups, self.design.counts)

    def level_means(self) -> tuple[Array, Array]:
        """The weight and the shifted columns' means for each absorbed level."""
        records = self.expansion.level_means
        return records[:, :1], records[:, 1 : 1 + self.design.width]

    @property
    def solution(self) -> Solution:
        if self._solution is None:
            self._solution = self.system.solve()
        return self._solution

    @property
    def unit(self) -> Array:
        """A power of two near the response's size, [group, 1]. In this unit, sums of squares stay in range."""
        largest = np.abs(self.system.triangle[:, :, -1]).max(axis=1, keepdims=True)
        return np.asarray(np.ldexp(1.0, np.frexp(largest)[1]))

    def residual(self, solution: Solution | None = None) -> tuple[Array, Array]:
        """The residual degrees of freedom and the residuals' length."""
        solution = solution or self.solution
        df = self.n - solution.rank - self.absorbed_df
        return df, np.where(df > 0, solution.triangle[:, -1, -1], 0.0)

    def sigma(self) -> Array:
        df, length = self.residual()
        return np.asarray(length / np.sqrt(np.where(df > 0, df, np.nan)))

    def refuse(self, failed: Array, message: str) -> None:
        """What is an error for a single model gives NULLs to a group among others."""
        if self.fit.is_single and failed.any():
            raise LmError(message)
