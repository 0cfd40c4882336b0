"""Fitted models for all groups, and their division into chunks of like designs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import LmError, shorten
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..kernels.solve import unpacked
from ..state.averages import Averages
from ..state.keys import Groups
from ..state.memory import check_memory
from ..state.spec import Contrast, Factor, Spec
from ..state.state import INFINITE, N_DROPPED, N_OBS
from .absorbing.several import FixedEffects
from .design import check_size
from .generalised.estimate import OK, Estimate
from .index import GroupIndex

_MOST_NUMBERS = 1 << 20  # in the triangles of one chunk
_SQUARES = 5  # arrays the size of the triangle that a solution holds at once


@dataclass(frozen=True)
class Sandwich:
    """For each group, a packed triangle S with robust covariance (SM)'(SM), where M'M is the classical one over σ²."""

    triangles: Array  # end to end
    starts: Array
    widths: Array  # the same for groups that share a design, and at least their number of columns
    df: Array
    max_rank: Array  # the most restrictions that the covariance can support
    counts: tuple[Array, ...] = ()  # of the clusters in each column, or of the times and the lags

    def roots(self, groups: Array, columns: int) -> Array:
        """S for groups that share a design, [group, row, column]."""
        width = int(self.widths[groups[0]])
        packed = sliding_window_view(self.triangles, packed_size(width))[self.starts[groups]]
        return unpacked(packed, width)[:, :columns, :columns]


@dataclass(frozen=True)
class Part:
    """The groups that share a specification. Only stored models have more than one part."""

    index: GroupIndex
    spec: Spec  # the indexed state's, perhaps with other contrasts
    constants: dict[int, Array] = field(default_factory=dict)  # what poly() and scale() learnt, by variable and group
    averages: Averages = field(default_factory=Averages)
    effects: FixedEffects | None = None  # of several absorbed factors
    estimate: Estimate | None = None  # of a generalised linear model
    auxiliary: int | None = None  # if it stands for another regression of its columns: see `instruments.Auxiliary`

    @cached_property
    def is_infinite(self) -> Array:
        return np.asarray((self.index.totals[:, INFINITE] > 0) | ~np.isfinite(self.index.means.sum(axis=1)))

    @cached_property
    def is_fitted(self) -> Array:
        return np.asarray((self.index.totals[:, N_OBS] > 0) & ~self.is_infinite & self.is_converged)

    @property
    def is_converged(self) -> Array:
        if self.estimate:
            return np.asarray(self.estimate.status == OK)
        return self.effects.is_converged if self.effects else np.ones(len(self.index.totals), bool)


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
            len(part.index.piece.cells) <= 4096 and _width_bound(part) <= 32 for part in self.parts
        )

    def chunks(self) -> list[Array]:
        """The groups in order, some at a time."""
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
            for counts, chosen in part.index.buckets(chunk[positions]):
                yield part, positions[chosen], counts

    def check_size(self, memory_limit: float) -> None:
        for part in self.parts:
            counts = part.index.counts[:, : part.spec.coded]
            try:
                width = check_size(part.spec, counts.max(axis=0, initial=0).tolist())
                check_memory(_SQUARES * 8 * width**2, memory_limit, "")
            except LmError:  # no one group need have the most levels of every factor
                buckets = part.index.buckets(np.arange(len(counts)))
                width = max((check_size(part.spec, each) for each, _ in buckets), default=0)
                check_memory(_SQUARES * 8 * width**2, memory_limit, f"solving {width:,} columns")

    def require_rows(self) -> None:
        """Raises what rule 2 makes an error for a whole table."""
        part = self.parts[0]
        if not self.is_single or part.is_fitted[0]:
            return
        totals = part.index.totals[0]
        if part.is_infinite[0]:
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


def chunk_size(models: int, width: int) -> int:
    """Enough chunks to share among threads, but few: each NumPy call on one hands over the GIL."""
    return max(1, min(max(4096, models // 16), 32768, _MOST_NUMBERS // width**2))


def _width_bound(part: Part) -> int:
    most = part.index.counts.max(axis=0, initial=1)
    return int(
        min(
            5000, sum(np.prod(most[list(slot.factors)], dtype=float) if slot.factors else 1 for slot in part.spec.slots)
        )
    )


def recoded(spec: Spec, contrast: Callable[[Factor], Contrast]) -> Spec:
    return _with_contrasts(spec, tuple(contrast(v) if isinstance(v, Factor) else "" for v in spec.variables))


@lru_cache(maxsize=64)
def _with_contrasts(spec: Spec, names: tuple[Contrast, ...]) -> Spec:
    pairs = zip(spec.variables, names, strict=True)
    return replace(
        spec, variables=tuple(replace(v, contrast=name) if isinstance(v, Factor) else v for v, name in pairs)
    )
