"""Groups that share a design, with their triangles: what every statistic is computed from."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Self

import numpy as np

from ..errors import LmError
from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..state.spec import Spec
from ..state.state import N_OBS
from .design import Design, model_design
from .fit import Fit, Part
from .index import Expansion
from .system import Solution, System


class Bucket:
    """Groups that share a design."""

    def __init__(self, fit: Fit, part: Part, groups: Array, counts: tuple[int, ...]) -> None:
        self.fit = fit
        self.part = part
        self.groups = groups
        self.spec = part.spec
        for problem in filter(None, (factor.problem for factor in part.index.factors)):
            raise LmError(problem)
        self.design: Design = model_design(part.spec, counts)

    @classmethod
    def each(cls, fit: Fit) -> Iterator[Self]:
        """All the fitted groups."""
        for chunk in fit.chunks():
            for part, positions, counts in fit.split(chunk):
                if counts is not None:
                    yield cls(fit, part, chunk[positions], counts)

    @property
    def first_shown(self) -> int:
        """The first column with a row in results: an absorbed factor takes the intercept's place."""
        return int(self.spec.absorbed is not None)

    def levels(self, factor: int) -> Array:
        """The numbers of each group's levels of a coded factor."""
        return self.part.index.factors[factor].of(self.groups, self.design.counts[factor])


class Block(Bucket):
    """A bucket with its triangles. Every array has a leading axis of groups."""

    def __init__(self, fit: Fit, part: Part, groups: Array, counts: tuple[int, ...]) -> None:
        super().__init__(fit, part, groups, counts)
        self.totals = part.index.totals.take(groups, axis=0)
        self.n = self.totals[:, N_OBS]
        self.absorbed_df = np.zeros(len(groups))  # parameters that are not columns
        self.expansion = part.index.expand(groups, self.design)
        hidden = None if self.spec.absorbed is None else self._restore_intercept(self.expansion)
        triangle = self.expansion.triangle
        shift = self.expansion.shift
        design = self.design
        self.system = System(triangle, shift, design.spans, design.rounding(), self.n, hidden, design.floats())
        self._solution: Solution | None = None

    def _restore_intercept(self, expansion: Expansion) -> Array:
        """Fills the empty first row with the overall means. Returns each column's length between the levels."""
        starts = expansion.level_starts
        weight, mean = self.level_means()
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
        weight, mean = self.level_means()
        first_rows = self.expansion.triangle[:, 0]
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


def have_same_rows(one: Fit, other: Fit) -> bool:
    """As far as the counts, means and lengths of every model's columns and residuals show."""
    if not np.array_equal(*(fit.parts[0].index.totals[fit.order, N_OBS] for fit in (one, other))):
        return False
    for mine, theirs in zip_longest(Block.each(one), Block.each(other)):
        if not mine or not theirs or mine.system.triangle.shape != theirs.system.triangle.shape:
            return False
        root = np.sqrt(mine.part.index.means[mine.groups, :1])
        (a, b), (c, d) = ((column_norms(each.system.triangle), each.system.shift * root) for each in (mine, theirs))
        length = a if mine.system.hidden is None else a + mine.system.hidden
        if (np.abs(a - c) + np.abs(b - d) > 1e-9 * length + 1e-13 * np.abs(b)).any():
            return False
        # The same columns in another order of rows differ only in their products with one another.
        if (np.abs(mine.residual()[1] - theirs.residual()[1]) > 1e-6 * length[:, -1]).any():
            return False
    return True
