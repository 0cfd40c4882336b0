"""What the passes leave of all the groups' models, and its division into chunks of like designs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np

from .. import memory
from ..catalog.kinds import Trait
from ..errors import LmError, shorten
from ..kernels.simd import Array
from ..state.averages import Averages
from ..state.keys import Groups
from ..state.spec import Contrast, Factor, Spec
from ..state.state import INFINITE, N_DROPPED, N_OBS
from .design import check_size
from .index import GroupIndex

STATUSES = ("ok", "no_rows", "non_finite", "not_converged", "bad_response", "separated")
OK, NO_ROWS, NON_FINITE, NOT_CONVERGED, BAD_RESPONSE, SEPARATED = range(len(STATUSES))

BYTES_FOR_NUMBER = 40  # that a statistic takes at once, for each number in a group's triangle or rows
_MOST_NUMBERS = 1 << 20  # in one chunk


class Estimate(ABC):
    """What an estimator adds to least squares, for all groups."""

    trait = Trait.PLAIN  # beyond those that the specification shows

    @property
    def status(self) -> Array | None:
        """Each group's, if it can fail."""
        return None

    @property
    def nbytes(self) -> int:
        return 0

    @abstractmethod
    def amend(self, block: Any) -> None:
        """Turns the solved `Block` of the estimators within it into its own."""


E = TypeVar("E", bound=Estimate)


@lru_cache(maxsize=64)
def traits_of(spec: Spec) -> Trait:
    found = {
        Trait.WEIGHTED: spec.weights,
        Trait.INDICATORS: any(spec.indicators(term) for model in spec.models for term in model.terms),
        Trait.ABSORBED: spec.absorbed,
        Trait.SEVERAL_ABSORBED: len(spec.absorbed) > 1,
        Trait.INSTRUMENTED: spec.first_stage,
    }
    return Trait(sum(trait.value for trait, has_it in found.items() if has_it))


@dataclass(frozen=True)
class Part:
    """The groups that share a specification. Only stored models have more than one part."""

    index: GroupIndex  # the least-squares state
    spec: Spec  # the indexed state's, perhaps with other contrasts
    constants: dict[int, Array] = field(default_factory=dict)  # what poly() and scale() learnt, by variable and group
    averages: Averages = field(default_factory=Averages)
    estimates: tuple[Estimate, ...] = ()  # the innermost first

    @cached_property
    def traits(self) -> Trait:
        traits = traits_of(self.spec)
        for estimate in self.estimates:
            traits |= estimate.trait
        return traits

    def with_estimate(self, estimate: Estimate) -> "Part":
        memory.hold(estimate, estimate.nbytes, f"{len(self.index.totals):,} models")
        return replace(self, estimates=(*self.estimates, estimate))

    def estimate(self, kind: type[E]) -> E | None:
        return next((each for each in self.estimates if isinstance(each, kind)), None)

    @cached_property
    def status(self) -> Array:
        totals = self.index.totals
        status = np.where(totals[:, N_OBS] > 0, OK, NO_ROWS)
        status[(totals[:, INFINITE] > 0) | ~np.isfinite(self.index.means.sum(axis=1))] = NON_FINITE
        for estimate in self.estimates:
            if estimate.status is not None:
                status = np.where(estimate.status == OK, status, estimate.status)
        return status

    @cached_property
    def is_fitted(self) -> Array:
        return np.asarray(self.status == OK)

    @cached_property
    def width(self) -> int:
        """A bound on any group's columns."""
        most = self.index.counts.max(axis=0, initial=1)
        features = (np.prod(most[list(slot.factors)], dtype=float) if slot.factors else 1 for slot in self.spec.slots)
        return int(min(5000, sum(features)))


@dataclass(frozen=True)
class Fit:
    groups: Groups
    order: Array  # the groups' numbers, as results list them
    parts: list[Part]
    part_of: Array | None = None
    is_single: bool = False  # one model with no keys, where trouble is an error and not a row of NULLs
    shown_keys: int | None = None  # stored models have one more, their position

    @property
    def part(self) -> Part:
        """Of a fit that has only one."""
        [part] = self.parts
        return part

    def with_estimate(self, estimate: Estimate) -> "Fit":
        return replace(self, parts=[part.with_estimate(estimate) for part in self.parts])

    def without(self, trait: Trait) -> "Fit":
        """Less the estimates that give it a trait."""
        kept = (tuple(each for each in part.estimates if each.trait != trait) for part in self.parts)
        return replace(self, parts=[replace(part, estimates=own) for part, own in zip(self.parts, kept, strict=True)])

    @property
    def is_small(self) -> bool:
        """Whether any of its tables takes only a moment."""
        return len(self.order) <= 64 and all(
            len(part.index.piece.cells) <= 4096 and part.width <= 32 for part in self.parts
        )

    @property
    def numbers(self) -> int:
        """A bound on those of a group's triangle."""
        return max((part.width for part in self.parts), default=1) ** 2

    def chunks(self, numbers: int = 0) -> list[Array]:
        """The groups in order, some at a time. Each may need some `numbers` besides its triangle."""
        size = chunk_size(len(self.order), self.numbers + numbers)
        return [self.order[first : first + size] for first in range(0, len(self.order), size)]

    def split(self, chunk: Array) -> Iterator[tuple[Part, Array, tuple[int, ...] | None]]:
        """Positions in a chunk that share a part and counts of levels. Groups with no fit have no counts."""
        for number, part in enumerate(self.parts):
            positions = np.arange(len(chunk)) if self.part_of is None else np.flatnonzero(self.part_of[chunk] == number)
            is_fitted = part.is_fitted[chunk[positions]]
            if not is_fitted.all():
                yield part, positions[~is_fitted], None
                positions = positions[is_fitted]
            for counts, chosen in part.index.buckets(chunk[positions]):
                yield part, positions[chosen], counts

    def check_size(self) -> None:
        """Counts its memory, and refuses a model that is too wide to solve."""
        cause = f"{len(self.groups):,} models"
        memory.hold(self.groups, self.groups.nbytes, cause)
        for part in self.parts:
            memory.hold(part.index, part.index.nbytes + part.averages.nbytes, cause)
            counts = part.index.counts[:, : part.spec.coded]
            try:
                width = check_size(part.spec, counts.max(axis=0, initial=0).tolist())
                memory.require(BYTES_FOR_NUMBER * width**2, "")
            except LmError:  # no one group need have the most levels of every factor
                buckets = part.index.buckets(np.arange(len(counts)))
                width = max((check_size(part.spec, each) for each, _ in buckets), default=0)
                memory.require(BYTES_FOR_NUMBER * width**2, f"solving {width:,} columns")

    def with_rows(self) -> "Fit":
        """Itself, unless it is one model with no usable rows or an infinite value. That is an error."""
        if not self.is_single or self.part.is_fitted[0]:
            return self
        part = self.part
        totals = part.index.totals[0]
        if part.status[0] == NON_FINITE:
            names = ["A product of variables", *(variable.label for variable in part.spec.variables), "The weight"]
            raise LmError(
                f"{shorten(names[int(totals[INFINITE])])} has an infinite value, as log(0) or "
                "a division by zero gives. "
                "Filter those rows out, or make the value NULL."
            )
        cause = "the data is empty, or every weight is zero" if part.spec.weights else "the data is empty"
        if totals[N_DROPPED]:
            cause = (
                f"{totals[N_DROPPED]:,.0f} have a NULL or NaN in some variable, as the log of a negative number gives"
            )
            cause += ", and any others have a weight of zero" if part.spec.weights else ""
        raise LmError(f"There are no usable rows to fit: {cause}.")

    def renumbered(self, values: Array, other: "Fit") -> Array:
        """A value for each of its groups, for the same groups as another fit numbers them."""
        result = np.empty_like(values)
        result[other.order] = values[self.order]
        return result


def chunk_size(models: int, numbers: int) -> int:
    """Enough chunks to share among threads, but few: each NumPy call on one hands over the GIL."""
    most = int(min(_MOST_NUMBERS, memory.limits().memory / 16 / BYTES_FOR_NUMBER))
    return max(1, min(max(4096, models // 16), 32768, most // numbers))


def recoded(spec: Spec, contrast: Callable[[Factor], Contrast]) -> Spec:
    return _with_contrasts(spec, tuple(contrast(v) if isinstance(v, Factor) else "" for v in spec.variables))


@lru_cache(maxsize=64)
def _with_contrasts(spec: Spec, names: tuple[Contrast, ...]) -> Spec:
    pairs = zip(spec.variables, names, strict=True)
    variables = tuple(replace(v, contrast=name) if isinstance(v, Factor) else v for v, name in pairs)
    return spec if variables == spec.variables else replace(spec, variables=variables)
