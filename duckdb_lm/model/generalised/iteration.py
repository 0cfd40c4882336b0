"""Reweighted least squares, for all groups in the same passes.

The first pass is an ordinary weighted fit. It fixes the groups, their columns and the shifts, and gives the start. Each
later one regresses the working residuals of the groups that `search` has not finished with. The last is over all
groups, and leaves the weighted fit that the coefficients and their errors come from.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import LmError, listing, shorten
from ...kernels.simd import Array
from ...state.learnt.learner import Learner
from ...state.spec import KeyType, Spec, Term
from ...state.state import N_DROPPED, N_OBS
from ..accumulator import Accumulator
from ..block import Block
from ..fit import Fit
from .estimate import BAD_RESPONSE, NOT_CONVERGED, SEPARATED, Estimate
from .families import Family, Totals
from .passes import (
    AGAINST,
    DEVIANCE,
    NULL_DEVIANCE,
    ROWS,
    TERMS,
    WEIGHT,
    Evaluation,
    FirstStep,
    LastStep,
    LinearPredictor,
    NewtonStep,
)
from .search import Search, Start
from .separation import SeparatedLevels

_LEAST_CURVATURE = 1e-6  # in a direction, over that of the weights. With less, Newton's step is not to be trusted
Iterating = Generator[FirstStep | NewtonStep | LastStep, None, Fit]


@dataclass(frozen=True)
class Problem:
    spec: Spec  # of one model
    kinds: Sequence[KeyType]
    family: Family
    learner: Learner | None
    from_csv: bool
    threads: int
    memory_limit: float

    def accumulator(self, known: Fit | None = None) -> Accumulator:
        weighted = replace(self.spec, weights=self.spec.weights or "1", covariates=None, reads=())
        return Accumulator(weighted, self.kinds, self.memory_limit, self.learner, self.from_csv and not known, known)

    def finish(self, accumulator: Accumulator) -> Fit:
        fit = accumulator.finish()
        return replace(fit, parts=[replace(fit.parts[0], spec=self.spec)])


def iterate(problem: Problem, summarises: bool, may_fail: bool = False) -> Iterating:
    """If it `may_fail`, even a single model only gets a status."""
    accumulator = problem.accumulator()
    yield FirstStep(accumulator, problem.spec, problem.family)
    first = problem.finish(accumulator)
    if not may_fail:
        first.require_rows()
    return (yield from _Iteration(problem, first, summarises).run(raises=first.is_single and not may_fail))


class _Iteration:
    def __init__(self, problem: Problem, first: Fit, summarises: bool) -> None:
        self._problem = problem
        self._first = first
        self._summarises = summarises
        with np.errstate(all="ignore"):
            start, self._aliased = _start(first)
        self._search = Search(start, problem.family)
        self._levels = SeparatedLevels(first, problem.family)
        self._last = first
        self._sums = np.zeros((len(first.groups), AGAINST + 1))
        self._passes = 0

    def run(self, raises: bool) -> Iterating:
        while not self._search.is_done:
            yield from self._newton_pass() if self._search.busy.any() else self._last_pass()
            self._passes += 1
            if raises:
                _require_estimate(self._first, self._search, self._problem.family)
        return self._finished()

    def _evaluation(self, groups: Array, with_null: bool) -> Evaluation:
        problem = self._problem
        search = self._search
        own = replace(self._first, order=self._first.order[groups[self._first.order]])
        predictor = LinearPredictor(
            own, problem.spec, problem.kinds, problem.memory_limit, search.coefficients, search.step
        )
        null_predictor = search.null_predictor if with_null else None
        return Evaluation(
            predictor, problem.family, self._levels, null_predictor, problem.threads, problem.memory_limit
        )

    def _newton_pass(self) -> Generator[NewtonStep, None, None]:
        problem = self._problem
        evaluation = self._evaluation(self._search.busy, self._search.wants_null_deviance)
        accumulator = problem.accumulator(self._first)
        surplus = None if problem.family.is_concave else problem.accumulator(self._first)
        search = self._search
        consumer = NewtonStep(evaluation, accumulator, surplus, search.refuge, search.starting, self._passes == 0)
        yield consumer
        own = evaluation.predictor.fit
        with np.errstate(all="ignore"):
            working = _shifted_as(own, problem.finish(accumulator))
            extra = _shifted_as(own, problem.finish(surplus)) if surplus else None
            sums = consumer.sums()
            step, rank = _newton_steps(working, extra, search.is_near(sums), search.step.shape)
            search.update(sums, step, rank, self._levels.extend())

    def _last_pass(self) -> Generator[LastStep, None, None]:
        accumulator = self._problem.accumulator(self._first)
        consumer = LastStep(self._evaluation(self._search.alive, self._summarises), accumulator)
        yield consumer
        self._last = self._problem.finish(accumulator)
        self._sums = consumer.sums()
        rank = np.zeros(len(self._sums))
        with np.errstate(all="ignore"):
            for block in Block.each(self._last):
                rank[block.groups] = block.solution.rank
            self._search.confirm(self._sums, rank)

    def _finished(self) -> Fit:
        [first] = self._first.parts
        [last] = self._last.parts
        search = self._search
        sums = self._sums
        counts = first.index.totals.copy()  # which groups that failed have only there
        n_separated = np.where(search.alive, counts[:, N_OBS] - sums[:, ROWS], 0.0)
        counts[:, N_OBS] -= n_separated
        counts[:, N_DROPPED] += n_separated
        last.index.totals = counts
        unknown = np.full(len(sums), np.nan)
        terms = sums[:, TERMS] if self._summarises and self._problem.family.likelihood_term else unknown
        estimate = Estimate(
            self._problem.family,
            search.status,
            search.iterations,
            Totals(counts[:, N_OBS], sums[:, WEIGHT], np.maximum(sums[:, DEVIANCE], 0), terms),
            np.maximum(sums[:, NULL_DEVIANCE], 0) if self._summarises else unknown,
            n_separated,
            self._levels.found(),
            self._aliased,
        )
        return replace(self._last, parts=[replace(last, estimate=estimate)])


def _start(first: Fit) -> tuple[Start, Array]:
    """Also returns the aliased columns."""
    [part] = first.parts
    count = len(first.groups)
    blocks = [(block.groups, block.design, block.solution) for block in Block.each(first)]
    width = max((design.width - 1 for _, design, _ in blocks), default=0)
    coefficients, constant = np.zeros((2, count, width))
    aliased = np.ones((count, width), bool)
    for groups, design, solution in blocks:
        own = slice(design.width - 1)
        coefficients[groups, own] = solution.shifted_coefficients()
        constant[groups, own] = design.constant()
        aliased[groups, own] = solution.aliased
    offsets = [1 + part.spec.product_of(((i, 0),)) for i in part.spec.models[0].offsets]
    offset = part.index.means[:, offsets].sum(axis=1)
    return Start(coefficients, (~aliased).sum(axis=1), constant, offset, part.is_fitted), aliased


def _shifted_as(first: Fit, fit: Fit) -> Fit:
    """So that the steps of every pass are for the same columns. A working residual needs no shift."""
    [part] = fit.parts
    means = first.parts[0].index.means.copy()
    means[:, 0] = part.index.means[:, 0]
    means[:, 1 + part.spec.products[part.spec.response_of(part.spec.models[0])]] = 0.0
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
    basis = np.where(solution.aliased[:, :, None], 0.0, solution.vectors[:, :-1])
    rows = surplus.parts[0].index.expand(block.groups, block.design).triangle[:, :, :-1] @ basis.transpose(0, 2, 1)
    _, lengths, directions = np.linalg.svd(np.nan_to_num(rows, posinf=0, neginf=0), full_matrices=False)
    curvature = np.where(1 - lengths**2 > _LEAST_CURVATURE, 1 - lengths**2, 1.0)
    amounts = (directions @ solution.triangle[:, :-1, -1:])[:, :, 0] / curvature
    return np.asarray((amounts[:, None] @ directions @ basis)[:, 0])


def _require_estimate(first: Fit, search: Search, family: Family) -> None:
    """Raises what only gives a group among others its status."""
    spec = first.parts[0].spec
    if search.status[0] == BAD_RESPONSE:
        name = shorten(spec.variables[spec.models[0].response or 0].label, 40)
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
    spec = first.parts[0].spec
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
    triangle = block.system.triangle[0, int(block.spec.models[0].intercept) :]
    moved = {
        columns.term: np.linalg.norm(triangle[:, columns.range] @ step[0, columns.range])
        for columns in block.design.terms
    }
    whole = np.linalg.norm(block.system.triangle[0, :, :-1] @ step[0])
    least = max(1e-6 * whole, 0.1 * max(moved.values(), default=0.0))
    return sorted((term for term in moved if moved[term] > least), key=lambda term: -moved[term])
