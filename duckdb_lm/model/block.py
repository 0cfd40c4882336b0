"""The solved model. Every table, prediction, plot and exported expression reads this, whatever fitted it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ..catalog.kinds import Need, lacking
from ..errors import LmError
from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..state.spec import Spec
from ..state.state import LOG_WEIGHTS, N_OBS
from .absorption import NOTHING_ABSORBED
from .baselines import from_absent_baseline, with_absent_reference
from .covariance import NORMAL_DF, Covariance
from .design import Design, first_model, model_design
from .families import LINEAR
from .fit import Fit, Part
from .system import Solution, System

if TYPE_CHECKING:
    from functools import cached_property as default
else:

    class default:
        """Computed when it is first read, unless it was set. In Python 3.11 `cached_property` would lock all blocks."""

        def __init__(self, compute: Any) -> None:
            self._compute = compute

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = vars(instance)[self._compute.__name__] = self._compute(instance)
            return value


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
        self.design: Design = first_model(self.whole_design) if part.spec.first_stage else self.whole_design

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
        return int(bool(self.spec.absorbed))

    def levels(self, factor: int) -> Array:
        """The numbers of each group's levels of a coded factor."""
        return self.part.index.factors[factor].of(self.groups, self.design.counts[factor])

    def has(self, need: Need) -> bool:
        return lacking(self.part.traits, need) is None

    def refuse(self, failed: Array, message: str) -> None:
        """What is an error for a single model gives NULLs to a group among others."""
        if self.fit.is_single and failed.any():
            raise LmError(message)


class Block(Bucket):
    """A bucket, solved. Every array has a leading axis of groups.

    It begins as least squares on the state. Each of the fit's estimates then amends what it knows better: any
    attribute, and anything marked as a `default`. The methods follow from those.

    A default is computed once, when it is first read. So an estimate that sets `whole` or `solution` must lie within
    any that reads or sets what follows from them.
    """

    absorption = NOTHING_ABSORBED
    family = LINEAR
    null_deviance: Array | float = np.nan
    iterations: Array | float = 1.0
    n_separated: Array | float = 0.0  # rows that the fit leaves out, and so cannot predict
    has_response = True  # or else `row_map` gives the residual, negated, in place of the fitted value

    def __init__(self, fit: Fit, part: Part, groups: Array, counts: tuple[int, ...]) -> None:
        super().__init__(fit, part, groups, counts)
        design = self.whole_design
        self.totals = part.index.totals.take(groups, axis=0)
        self.n = self.totals[:, N_OBS]
        self.expansion = part.index.expand(groups, design)
        # Over the whole design's columns, less any absorbed effects.
        self.whole = System(
            self.expansion.triangle,
            self.expansion.shift,
            design.spans,
            design.rounding(),
            self.n,
            None,
            design.floats(),
        )
        for estimate in part.estimates:
            estimate.amend(self)

    @default
    def solution(self) -> Solution:
        """Over the columns of `design`. Its triangle ends in the residuals' length."""
        return self.whole.solve()

    @default
    def covariance(self) -> Covariance:
        if self.family.has_dispersion:
            return Covariance(self.sigma(), self.residual()[0])
        return Covariance(np.ones(len(self.n)), np.full(len(self.n), NORMAL_DF))

    @default
    def row_map(self) -> Array:
        """[group, column, output]: from a row of the whole design to its coordinates in the basis, and then its fit."""
        return self.solution.vectors.transpose(0, 2, 1)

    @default
    def score_map(self) -> Array:
        """The same, with the coordinates that multiply the residual in the row's score."""
        return self.row_map

    @default
    def r_squared(self) -> tuple[Array, Array]:
        """Within any absorbed factors, and in all."""
        within, whole = self.explained()
        df, length = self.residual()
        has_slopes = self.n - df > self.spec.model.intercept
        return explained_fraction(within, length), np.where(has_slopes, explained_fraction(whole, length), 0.0)

    @default
    def deviance(self) -> Array:
        return np.asarray(self.residual()[1] ** 2)

    @default
    def log_lik(self) -> Array:
        return self.normal_log_lik(self.residual()[1])

    @default
    def aliased_in_all_rows(self) -> Array:
        """[group, column]: even with the separated rows."""
        return self.solution.aliased

    @default
    def unexplained(self) -> Array:
        """A root of the part of the plain predictors that the solution does not use, as instruments leave one."""
        return np.empty((len(self.n), 0, self.design.width - 1))

    @property
    def system(self) -> System:
        return self.solution.system

    @property
    def unit(self) -> Array:
        """A power of two near the response's size, [group, 1]. In this unit, sums of squares stay in range."""
        largest = np.abs(self.whole.triangle[:, :, -1]).max(axis=1, keepdims=True)
        return np.asarray(np.ldexp(1.0, np.frexp(largest)[1]))

    def recoded(self, spec: Spec) -> "Block":
        """The same model under other contrasts."""
        if spec is self.spec:
            return self
        return Block(self.fit, replace(self.part, spec=spec), self.groups, self.design.counts)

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
        is_needed |= np.reshape(self.n_separated > 0, (-1, 1)) & ~self.aliased_in_all_rows
        return np.asarray(unknown | solution.is_confounded(solution.aliased & is_needed))

    def residual(self, solution: Solution | None = None) -> tuple[Array, Array]:
        """The residual degrees of freedom and the residuals' length."""
        solution = solution or self.solution
        df = self.n - solution.rank - self.absorption.df
        return df, np.where(df > 0, solution.triangle[:, -1, -1], 0.0)

    def sigma(self) -> Array:
        df, length = self.residual()
        return np.asarray(length / np.sqrt(np.where(df > 0, df, np.nan)))

    def explained(self) -> tuple[Array, Array]:
        """The lengths of what the columns explain beyond the intercept, and of that with any absorbed factor."""
        effects = self.solution.effects()[:, int(self.spec.model.intercept) :]
        within = column_norms(effects[:, :, None])[:, 0]
        return within, within if self.whole.hidden is None else np.hypot(within, self.whole.hidden[:, -1])

    def normal_log_lik(self, length: Array) -> Array:
        """Of residuals of this length."""
        log_length = np.log(np.where(length > 0, length, np.nan))
        return np.asarray(
            (self.totals[:, LOG_WEIGHTS] - self.n * (np.log(2 * np.pi / self.n) + 1 + 2 * log_length)) / 2
        )

    def test_columns(self, columns: slice) -> tuple[Array, Array]:
        """Wald's F and its restrictions, for what the last columns add to those before them."""
        is_kept = ~self.solution.aliased
        if not is_kept[:, columns].size:
            return np.full(len(is_kept), np.nan), np.zeros(len(is_kept))
        # Their coefficients are zero just if their effects are, which are coordinates in the orthonormal basis.
        unit_root = np.eye(is_kept.shape[1]) * is_kept[:, None, :]
        return self.covariance.test(self.solution.effects()[:, columns], unit_root[:, :, columns])

    def overall_test(self) -> tuple[Array, Array]:
        """F and its restrictions, against the intercept alone. Only sums of squares can test absorbed levels too."""
        first = int(self.spec.model.intercept)
        if not (self.has(Need.SUMS_OF_SQUARES) and self.has(Need.CLASSICAL_ERRORS)):
            return self.test_columns(slice(first, None))
        df_model = self.solution.rank + self.absorption.df - first
        return np.where(df_model > 0, (self.explained()[1] / self.covariance.scale) ** 2 / df_model, np.nan), df_model


def explained_fraction(explained: Array, residual: Array) -> Array:
    return np.asarray((explained / np.hypot(explained, residual)) ** 2)
