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
from .absorbing.one import OneFactor
from .absorbing.several import SeveralFactors
from .baselines import from_absent_baseline, with_absent_reference
from .design import Design, first_model, model_design
from .fit import Fit, Part
from .instruments import Auxiliary, TwoStage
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
        self.whole_design = model_design(part.spec, counts)  # with any instruments
        self.design: Design = first_model(self.whole_design) if part.spec.instrumented else self.whole_design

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
        return int(bool(self.spec.absorbed_variables))

    def levels(self, factor: int) -> Array:
        """The numbers of each group's levels of a coded factor."""
        return self.part.index.factors[factor].of(self.groups, self.design.counts[factor])


class Block(Bucket):
    """A bucket with its triangles. Every array has a leading axis of groups."""

    def __init__(self, fit: Fit, part: Part, groups: Array, counts: tuple[int, ...]) -> None:
        super().__init__(fit, part, groups, counts)
        self.totals = part.index.totals.take(groups, axis=0)
        self.n = self.totals[:, N_OBS]
        design = self.whole_design
        expansion = part.index.expand(groups, design)
        self.absorption: OneFactor | SeveralFactors | None = None
        if self.spec.absorbed is not None:
            self.absorption = OneFactor(expansion)
        elif part.effects:
            self.absorption = SeveralFactors(expansion, part.effects, groups, len(self.spec.models))
        # Parameters that are not columns.
        self.absorbed_df = self.absorption.df if self.absorption else np.zeros(len(groups))
        hidden = self.absorption.explained if self.absorption else None
        self.whole = System(
            expansion.triangle, expansion.shift, design.spans, design.rounding(), self.n, hidden, design.floats(),
            self.absorption.error if self.absorption else 0.0,
        )  # fmt: skip
        self._solution: Solution | None = None
        self._two_stage: TwoStage | None = None
        self._auxiliary: Auxiliary | None = None

    def recoded(self, spec: Spec) -> "Block":
        return Block(self.fit, replace(self.part, spec=spec), self.groups, self.design.counts)

    @property
    def two_stage(self) -> TwoStage:
        if self._two_stage is None:
            self._two_stage = TwoStage(self.whole, self.whole_design)
            self.refuse(
                ~self._two_stage.is_identified,
                "There are too few instruments: some are collinear with the other regressors or absorbed factors, or "
                "explain nothing. Each instrumented column needs one of its own.",
            )
        return self._two_stage

    @property
    def auxiliary(self) -> Auxiliary:
        assert self.part.auxiliary is not None
        self._auxiliary = self._auxiliary or Auxiliary(
            self.whole, self.whole_design, self.two_stage, self.part.auxiliary
        )
        return self._auxiliary

    @property
    def system(self) -> System:
        """Over the columns of `design`. With instruments, that of the second stage."""
        return self.solution.system if self.spec.instrumented else self.whole

    @property
    def solution(self) -> Solution:
        if self.part.auxiliary is not None:
            return self.auxiliary.solution
        if self._solution is None:
            self._solution = self.two_stage.solution if self.spec.instrumented else self.whole.solve()
        return self._solution

    def undetermined(self) -> Array:
        """[group, column]: the coefficients that the rows do not give, with the meaning that their names have.

        R takes an aliased coefficient for zero, and so defines the others. But one that is aliased only for lack of a
        named reference or of separated rows is unknown, and so is any that would change with it.
        """
        solution = self.solution
        index = self.part.index
        if not self.spec.coded:
            return solution.aliased
        unknown = solution.aliased | from_absent_baseline(index, self.design, self.groups)
        if not solution.aliased.any():
            return np.asarray(unknown)
        is_needed = with_absent_reference(index, self.design, self.groups)
        if estimate := self.part.estimate:
            has_separated = estimate.n_separated[self.groups, None] > 0
            is_needed |= has_separated & ~estimate.aliased_in_all_rows[self.groups, : self.design.width - 1]
        return np.asarray(unknown | solution.is_confounded(solution.aliased & is_needed))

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
        if not mine or not theirs or mine.whole.triangle.shape != theirs.whole.triangle.shape:
            return False
        root = np.sqrt(mine.part.index.means[mine.groups, :1])
        (a, b), (c, d) = ((column_norms(each.whole.triangle), each.whole.shift * root) for each in (mine, theirs))
        length = a if mine.whole.hidden is None else a + mine.whole.hidden
        if (np.abs(a - c) + np.abs(b - d) > 1e-9 * length + 1e-13 * np.abs(b)).any():
            return False
        # The same columns in another order of rows differ only in their products with one another.
        if (np.abs(mine.residual()[1] - theirs.residual()[1]) > 1e-6 * length[:, -1]).any():
            return False
    return True
