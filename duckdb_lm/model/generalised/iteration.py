"""Reweighted least squares, for all groups in the same passes.

The first pass is an ordinary weighted fit. It fixes the groups, their columns and the shifts, and gives the start. Each
later one regresses the working residuals of the groups that `search` has not finished with. The last is over all
groups, and leaves the weighted fit that the coefficients and their errors come from.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ... import memory
from ...catalog.kinds import Trait
from ...errors import LmError, listing, shorten
from ...kernels.simd import Array
from ...state.passes import Pass, Passes, advance, altered, side_by_side, together
from ...state.rows import Rows
from ...state.spec import Spec, Term
from ...state.state import N_DROPPED, N_OBS
from ..block import Block, Bucket
from ..families import Family, Totals
from ..fit import BAD_RESPONSE, NOT_CONVERGED, SEPARATED, Estimate, Fit
from ..least_squares import Estimator, Problem
from ..projector import Projector, Reader, RowMap
from .passes import (
    AGAINST,
    DEVIANCE,
    NULL_DEVIANCE,
    ROWS,
    TERMS,
    WEIGHT,
    Evaluated,
    Evaluating,
    Evaluation,
    LastStep,
    NewtonStep,
    as_first_step,
)
from .search import Search, Start
from .separation import SeparatedLevels

_LEAST_CURVATURE = 1e-6  # in a direction, over that of the weights. With less, Newton's step is not to be trusted


@dataclass(frozen=True)
class Likelihood(Estimate):
    """What the iterations find for each group, beside the weighted linear fit of their last pass."""

    trait = Trait.GENERALISED

    family: Family
    outcome: Array
    iterations: Array
    totals: Totals
    null_deviance: Array  # NaN, like the totals' terms, unless a summary was asked for
    n_separated: Array  # the rows of separated levels, which the fit leaves out
    separated_cells: dict[int, tuple[Array, Array]]  # by term's position: the groups, and their cells' numbers
    aliased_in_all_rows: Array  # [group, column], padded with true

    @property
    def status(self) -> Array:
        return self.outcome

    def amend(self, block: Block) -> None:
        groups = block.groups
        totals = Totals(*(values[groups] for values in vars(self.totals).values()))
        log_lik = self.family.log_likelihood(totals)
        has_likelihood = np.isfinite(log_lik) & (block.sigma() > 0 if self.family.has_dispersion else True)
        block.family = self.family
        block.deviance = totals.deviance
        block.null_deviance = np.where(np.isfinite(self.null_deviance[groups]), self.null_deviance[groups], np.nan)
        block.log_lik = np.where(has_likelihood, log_lik, np.nan)
        block.iterations = self.iterations[groups]
        block.n_separated = self.n_separated[groups]
        block.aliased_in_all_rows = self.aliased_in_all_rows[groups, : block.design.width - 1]


@dataclass(frozen=True)
class Reweighting(Estimator):
    inner: Estimator
    family: Family
    summarises: bool

    def count_passes(self, spec: Spec) -> None:
        return None

    def fit(self, problem: Problem) -> Passes[Fit]:
        model = problem.spec.model
        if not self.summarises or (model.intercept and not model.offsets):  # the null model is then the mean
            return (yield from self._iterate(problem))
        null_problem = replace(problem, spec=replace(problem.spec, models=(replace(model, terms=()),)))
        iterate_null = partial(replace(self, summarises=False)._iterate, null_problem, may_fail=True)
        fit, null = yield from together([self._iterate(problem), iterate_null()])
        *inner, likelihood = fit.part.estimates
        if likelihood.n_separated.any():
            projector = Reader(fit, problem.spec, problem.key_types).projector()
            null = yield from altered(iterate_null(), partial(_without_separated, projector))
        deviance = np.where(null.part.is_fitted, null.part.estimates[-1].totals.deviance, np.nan)
        likelihood = replace(likelihood, null_deviance=null.renumbered(deviance, fit))
        return replace(fit, parts=[replace(fit.part, estimates=(*inner, likelihood))])  # type: ignore[no-any-return]

    def weighted_fit(self, problem: Problem, earlier: Fit | None = None) -> Passes[Fit]:
        """Of rows that come with working weights."""
        weighted = replace(problem.spec, weights=problem.spec.weights or "1")
        if earlier:  # which has the covariates' averages
            weighted = replace(weighted, covariates=None, reads=())
        fit = yield from self.inner.fit(replace(problem, spec=weighted, earlier=earlier))
        return replace(fit, parts=[replace(fit.part, spec=problem.spec, averages=(earlier or fit).part.averages)])

    def _iterate(self, problem: Problem, may_fail: bool = False) -> Passes[Fit]:
        """If it `may_fail`, even a single model only gets a status."""
        first = yield from altered(self.weighted_fit(problem), partial(as_first_step, problem.spec, self.family))
        iteration = _Iteration(self, problem, first if may_fail else first.with_rows())
        return (yield from iteration.run(raises=first.is_single and not may_fail))


def _without_separated(projector: Projector, rows: Rows) -> Rows:
    is_kept = ~np.isnan(projector.project(rows).results[0])
    return replace(rows, weights=is_kept * (1.0 if rows.weights is None else rows.weights))


class _Iteration:
    def __init__(self, estimator: Reweighting, problem: Problem, first: Fit) -> None:
        self._estimator = estimator
        self._family = estimator.family
        self._problem = problem
        self._first = first
        start, self._aliased = _start(first)
        self._search = Search(start, self._family)
        memory.hold(self._search, self._search.nbytes, f"the iterations of {len(first.groups):,} models")
        self._levels = SeparatedLevels(first, self._family)
        self._last = first
        self._sums = np.zeros((len(first.groups), AGAINST + 1))
        self._passes = 0

    def run(self, raises: bool) -> Passes[Fit]:
        while not self._search.is_done:
            self._last = self._first  # an earlier last fit is of no more use
            yield from self._newton_pass() if self._search.busy.any() else self._last_pass()
            self._passes += 1
            if raises:
                _require_estimate(self._first, self._search, self._family)
        return self._finished()

    def _evaluation(self, groups: Array, with_null: bool) -> Evaluation:
        search = self._search

        def row_map(bucket: Bucket) -> RowMap:
            own = bucket.groups, slice(bucket.design.width - 1)
            return RowMap(bucket, np.stack([search.step[own], search.coefficients[own]], axis=2))

        chosen = replace(self._first, order=self._first.order[groups[self._first.order]])
        reader = Reader(chosen, self._problem.spec, self._problem.key_types)
        predictor = Projector(reader, map(row_map, Bucket.each(chosen)))
        return Evaluation(predictor, self._family, self._levels, search.null_predictor if with_null else None)

    def _weighted_fit(self) -> Passes[Fit]:
        return self._estimator.weighted_fit(self._problem, self._first)

    def _newton_pass(self) -> Passes[None]:
        search = self._search
        evaluation = self._evaluation(search.busy, search.wants_null_deviance)
        fits = side_by_side([self._weighted_fit() for _ in range(1 if self._family.is_concave else 2)])
        found = yield from _evaluated(
            fits, lambda inner: NewtonStep(inner, evaluation, search.refuge, search.starting, self._passes == 0)
        )
        working, *surplus = (_shifted_as(evaluation.predictor.fit, fit) for fit in found.inner)
        step, rank = _newton_steps(
            working, surplus[0] if surplus else None, search.is_near(found.sums), search.step.shape
        )
        search.update(found.sums, step, rank, self._levels.extend(found.has_side))

    def _last_pass(self) -> Passes[None]:
        evaluation = self._evaluation(self._search.alive, self._estimator.summarises)
        found = yield from _evaluated(self._weighted_fit(), lambda inner: LastStep(inner, evaluation))
        self._last = found.inner
        self._sums = found.sums
        rank = np.zeros(len(self._sums))
        for block in Block.each(self._last):
            rank[block.groups] = block.solution.rank
        self._search.confirm(self._sums, rank)

    def _finished(self) -> Fit:
        search = self._search
        sums = self._sums
        summarises = self._estimator.summarises
        counts = self._first.part.index.totals.copy()  # which groups that failed have only there
        n_separated = np.where(search.alive, counts[:, N_OBS] - sums[:, ROWS], 0.0)
        counts[:, N_OBS] -= n_separated
        counts[:, N_DROPPED] += n_separated
        self._last.part.index.totals = counts
        unknown = np.full(len(sums), np.nan)
        terms = sums[:, TERMS] if summarises and self._family.likelihood_term else unknown
        likelihood = Likelihood(
            self._family,
            search.status,
            search.iterations,
            Totals(counts[:, N_OBS], sums[:, WEIGHT], np.maximum(sums[:, DEVIANCE], 0), terms),
            np.maximum(sums[:, NULL_DEVIANCE], 0) if summarises else unknown,
            n_separated,
            self._levels.found(),
            self._aliased,
        )
        return self._last.with_estimate(likelihood)


def _evaluated(passes: Passes[Any], wrap: Callable[[Pass[Any, Any]], Evaluating]) -> Passes[Evaluated]:
    """Wraps each of the inner estimator's passes. They all find the same sums."""
    step = advance(passes)
    while isinstance(step, Pass):
        found = yield from wrap(step).read()
        step = advance(passes, found.inner)
    return replace(found, inner=step.result)


def _start(first: Fit) -> tuple[Start, Array]:
    """Also returns the aliased columns."""
    part = first.part
    count = len(first.groups)
    width = max((bucket.design.width - 1 for bucket in Bucket.each(first)), default=0)
    coefficients, constant = np.zeros((2, count, width))
    aliased = np.ones((count, width), bool)
    for block in Block.each(first):
        own = block.groups, slice(block.design.width - 1)
        coefficients[own] = block.solution.shifted_coefficients()
        constant[own] = block.design.constant()
        aliased[own] = block.solution.aliased
    offsets = [1 + part.spec.product_of(((i, 0),)) for i in part.spec.model.offsets]
    offset = part.index.means[:, offsets].sum(axis=1)
    return Start(coefficients, (~aliased).sum(axis=1), constant, offset, part.is_fitted), aliased


def _shifted_as(first: Fit, fit: Fit) -> Fit:
    """So that the steps of every pass are for the same columns. A working residual needs no shift."""
    part = fit.part
    means = first.part.index.means.copy()
    means[:, 0] = part.index.means[:, 0]
    means[:, 1 + part.spec.products[part.spec.response_of(part.spec.model)]] = 0.0
    part.index.means = means
    return replace(fit, order=first.order)


def _newton_steps(working: Fit, surplus: Fit | None, is_near: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Each group's step and rank. A group whose weights overflowed has neither."""
    step = np.zeros(shape)
    rank = np.zeros(len(step))
    for block in Block.each(working):
        own = block.solution.vectors[:, -1]
        if surplus:  # which keeps a step short until the group is near an optimum
            own = np.where(is_near[block.groups, None], _without_surplus(block, surplus), own)
        is_finite = np.isfinite(own).all(axis=1)
        step[block.groups[is_finite], : own.shape[1]] = own[is_finite]
        rank[block.groups[is_finite]] = block.solution.rank[is_finite]
    return step, rank


def _without_surplus(block: Block, surplus: Fit) -> Array:
    """In the working fit's orthonormal basis its own curvature is the identity, from which the surplus is taken."""
    solution = block.solution
    basis = solution.inverse()
    rows = surplus.part.index.expand(block.groups, block.design).triangle[:, :, :-1] @ basis.transpose(0, 2, 1)
    _, lengths, directions = np.linalg.svd(np.nan_to_num(rows, posinf=0, neginf=0), full_matrices=False)
    curvature = np.where(1 - lengths**2 > _LEAST_CURVATURE, 1 - lengths**2, 1.0)
    amounts = (directions @ solution.triangle[:, :-1, -1:])[:, :, 0] / curvature
    return np.asarray((amounts[:, None] @ directions @ basis)[:, 0])


def _require_estimate(first: Fit, search: Search, family: Family) -> None:
    """Raises what only gives a group among others its status."""
    spec = first.part.spec
    if search.status[0] == BAD_RESPONSE:
        name = shorten(spec.variables[spec.model.response or 0].label, 40)
        raise LmError(f"In the {family.name} family the values of {name} {family.advice}.")
    if search.status[0] == NOT_CONVERGED:
        free_link = "logit" if "logit" in family.links else "log"
        advice = "Try fewer terms." if family.link_name == free_link else f"Try the {free_link} link, or fewer terms."
        raise LmError(f"The fit did not converge. Its best means may lie at the edge of the family's range. {advice}")
    if search.status[0] == SEPARATED:
        raise LmError(_separation(first, search))


def _separation(first: Fit, search: Search) -> str:
    if not search.has_rows[0]:
        return (
            "The data are separated: the factors' levels predict every response perfectly, so no estimate is finite. "
            "Drop a factor, or merge its rare levels."
        )
    spec = first.part.spec
    if not (terms := _running_off(next(Block.each(first)), search.step)):
        return "The data are separated: every response lies at the same end of the range, so the intercept is infinite."
    if any(i in spec.numerics for term in terms for i in term.variables):
        advice = "If its values are categories, write it in factor(), which leaves out only the separated ones' rows."
    else:
        advice = "Or merge the levels whose responses are all, or nearly all, at one end of the range."
    return (
        f"The data are separated: the estimate of {listing(list(map(spec.label, terms)))} is infinite, since some "
        f"responses are predicted perfectly. Drop that term. {advice}"
    )


def _running_off(block: Block, step: Array) -> list[Term]:
    """The terms that do most of the step's moving, largest first. The constant is no cause."""
    triangle = block.system.triangle[0, int(block.spec.model.intercept) :]
    moved = {
        columns.term: np.linalg.norm(triangle[:, columns.range] @ step[0, columns.range])
        for columns in block.design.terms
    }
    whole = np.linalg.norm(block.system.triangle[0, :, :-1] @ step[0])
    least = max(1e-6 * whole, 0.1 * max(moved.values(), default=0.0))
    return sorted((term for term in moved if moved[term] > least), key=lambda term: -moved[term])
