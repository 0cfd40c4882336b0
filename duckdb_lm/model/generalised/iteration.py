"""Reweighted least squares, for all groups in the same passes.

The first pass is an ordinary weighted fit. It fixes the groups, their columns and the shifts. Each later pass finds the
deviance at the present coefficients, and regresses the working residuals for the next step. A step that raised the
deviance, or left the family's range, is halved. A group whose next step should be negligible sits out until a last pass
over all groups, which confirms that and leaves the fit that the errors come from.

The estimate is infinite if some direction moves rows only towards their responses: that is *separation*. Newton's steps
come to point that way and stay long. So each step is measured on every row, and is itself the proof.
"""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import LmError, listing, shorten
from ...kernels.simd import Array
from ...kernels.solve import column_norms, unshift
from ...state.learnt.learner import Learner
from ...state.spec import KeyType, Spec
from ...state.state import N_OBS
from ..accumulator import Accumulator
from ..block import Block
from ..fit import Fit
from ..names import name_patterns
from .estimate import BAD_RESPONSE, NOT_CONVERGED, OK, SEPARATED, Estimate
from .families import Family, Totals
from .passes import (
    AGAINST,
    DEVIANCE,
    NULL_DEVIANCE,
    OUTSIDE,
    RESPONSE,
    TERMS,
    TOWARDS,
    WEIGHT,
    FirstStep,
    LinearPredictor,
    Step,
)

MOST_ITERATIONS = 150
_UNMEASURED = 2  # passes, before steps are measured on the rows
_LONG = 1e-3  # a change of a linear predictor that is no sign of convergence
_ROUNDING = 1e-11  # of the longest change, in a row that a step should leave alone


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


def iterate(problem: Problem, summarises: bool, may_fail: bool = False) -> Generator[FirstStep | Step, None, Fit]:
    """If it `may_fail`, even a single model only gets a status."""
    accumulator = problem.accumulator()
    yield FirstStep(accumulator, problem.spec, problem.family)
    first = accumulator.finish()
    first = replace(first, parts=[replace(first.parts[0], spec=problem.spec)])
    first.require_rows()
    with np.errstate(all="ignore"):
        search = _Search(first, problem.family)
    last = first
    sums = np.zeros((len(first.groups), AGAINST + 1))
    while (chosen := search.next_groups()) is not None:
        own = replace(first, order=first.order[chosen[first.order]])
        predictor = LinearPredictor(
            own, problem.spec, problem.kinds, problem.memory_limit, search.coefficients, search.step
        )
        null_predictor = search.null_predictor if summarises and search.is_last_pass else None
        accumulator = problem.accumulator(first)
        step = Step(
            accumulator, predictor, problem.family, search.measures_step, null_predictor, problem.threads,
            problem.memory_limit,
        )  # fmt: skip
        yield step
        sums = step.sums()
        last = _shifted_as(first, accumulator.finish())
        with np.errstate(all="ignore"):
            search.update(chosen, sums, replace(last, order=own.order))
        if first.is_single and not may_fail:
            _require_estimate(first, search)
    return _finished(first, last, search, sums if summarises else np.full_like(sums, np.nan))


def _shifted_as(first: Fit, fit: Fit) -> Fit:
    """So that the coefficients of every pass are those of the same columns. A working residual needs no shift."""
    [part] = fit.parts
    means = first.parts[0].index.means.copy()
    means[:, 0] = part.index.means[:, 0]
    means[:, 1 + part.spec.products[part.spec.response_of(part.spec.models[0])]] = 0.0
    part.index.means = means
    return replace(fit, parts=[replace(part, spec=first.parts[0].spec)])


def _finished(first: Fit, last: Fit, search: "_Search", sums: Array) -> Fit:
    [part] = last.parts
    part.index.totals = first.parts[0].index.totals  # the counts of rows, which groups that failed have only there
    terms = sums[:, TERMS] if search.family.likelihood_term else np.full(len(sums), np.nan)
    totals = Totals(part.index.totals[:, N_OBS], sums[:, WEIGHT], search.deviance, terms)
    estimate = Estimate(
        search.family, search.coefficients, search.status, search.iterations, totals, sums[:, NULL_DEVIANCE]
    )
    return replace(last, parts=[replace(part, estimate=estimate)])


class _Search:
    """Where each group has got to."""

    def __init__(self, first: Fit, family: Family) -> None:
        count = len(first.groups)
        blocks = [(block.groups, *_start(block)) for block in Block.each(first)]
        width = max((coefficients.shape[1] for _, coefficients, *_ in blocks), default=0)
        self.family = family
        self.coefficients, self.step = np.zeros((2, count, width))  # the step is the one that led to them
        self._rank, self._noise = np.zeros((2, count))
        for groups, coefficients, constant, rank, size in blocks:
            self.coefficients[groups, : coefficients.shape[1]] = coefficients
            self.step[groups, : coefficients.shape[1]] = coefficients - constant
            self._rank[groups] = rank
            self._noise[groups] = 1e-13 * size
        self.status = np.full(count, OK)
        self.iterations = np.ones(count)
        self.deviance = np.full(count, np.inf)
        self.null_predictor = np.zeros(count)
        self.is_last_pass = False
        self._is_alive = first.parts[0].is_fitted.copy()
        self._is_settled, self._is_hopeful, self._was_misjudged = np.zeros((3, count), bool)
        self._gain = np.full(count, np.nan)  # the length of the last step, in the working fit
        self._passes = 0

    @property
    def measures_step(self) -> bool:
        return self._passes >= _UNMEASURED and bool(np.isfinite(self.family.link.limits).any())

    def next_groups(self) -> Array | None:
        """Those of the next pass."""
        if not self._is_alive.any() or (self.is_last_pass and self._is_settled[self._is_alive].all()):
            return None
        is_busy = self._is_alive & ~(self._is_settled | self._is_hopeful)
        self.is_last_pass = not is_busy.any()
        return self._is_alive.copy() if self.is_last_pass else is_busy

    def update(self, chosen: Array, sums: Array, fit: Fit) -> None:
        step, gain, rank = self._solved(fit)
        deviance = sums[:, DEVIANCE]
        if self._passes == 0:
            self.null_predictor = self.family.link.predictor(sums[:, RESPONSE] / sums[:, WEIGHT])
            self._fail(chosen & (sums[:, OUTSIDE] > 0), BAD_RESPONSE)
        is_long = sums[:, TOWARDS] > _LONG
        self._fail(chosen & is_long & (sums[:, AGAINST] <= _ROUNDING * sums[:, TOWARDS]), SEPARATED)
        chosen = chosen & self._is_alive

        scale = np.sqrt(np.maximum(deviance, 0))
        is_slight = (
            self._gain < 1e-6 * scale + self._noise
        )  # such a step changes the deviance by less than its rounding
        is_worse = ~np.isfinite(deviance) | ((deviance > self.deviance * (1 + 1e-12)) & ~is_slight)
        # Weights that vanish take a column with them.
        is_lost = chosen & ~is_worse & (rank < self._rank)
        self._fail(is_lost & is_long & (sums[:, AGAINST] <= 1e-6 * sums[:, TOWARDS]), SEPARATED)
        halved = chosen & self._is_alive & (is_worse | is_lost)
        taken = chosen & self._is_alive & ~halved
        self.step[halved] /= 2
        self.coefficients[halved] -= self.step[halved]
        self.step[taken] = step[taken]
        self.coefficients[taken] += step[taken]
        self.deviance[taken] = deviance[taken]

        tolerance = (1e-8 if self.family.is_canonical else 1e-9) * scale + self._noise
        rate = np.minimum(gain / self._gain, 1.0)
        is_stuck = (rate > 0.9) & (gain < 1e3 * tolerance) & is_slight  # on the rounding of collinear columns
        can_tell = self.measures_step or not np.isfinite(self.family.link.limits).any()
        is_running_off = is_long & (sums[:, AGAINST] < 1e-2 * sums[:, TOWARDS])
        is_settled = taken & ((gain <= tolerance) | is_stuck) & ~is_running_off & can_tell
        self._was_misjudged |= chosen & self._is_hopeful & ~is_settled
        self._is_settled = np.where(chosen, is_settled, self._is_settled)
        is_hopeful = taken & (gain * rate ** (1 + self.family.is_canonical) <= tolerance / 2) & ~is_running_off
        self._is_hopeful = np.where(chosen, is_hopeful & ~self._was_misjudged, self._is_hopeful)
        self._gain = np.where(taken, gain, np.where(halved, self._gain / 2, self._gain))
        self.iterations += chosen & ~is_settled
        self._fail(self.iterations > MOST_ITERATIONS, NOT_CONVERGED)
        self._passes += 1

    def _fail(self, groups: Array, status: int) -> None:
        self.status[groups & self._is_alive] = status
        self._is_alive &= ~groups

    def _solved(self, fit: Fit) -> tuple[Array, Array, Array]:
        """The next step, its length and the rank."""
        step = np.zeros_like(self.step)
        gain, rank = np.zeros((2, len(step)))
        for block in Block.each(fit):
            solution = block.solution
            step[block.groups, : block.design.width - 1] = solution.vectors[:, -1]
            gain[block.groups] = column_norms(solution.triangle[:, :-1, -1:])[:, 0]
            rank[block.groups] = solution.rank
        return step, gain, rank


def _start(block: Block) -> tuple[Array, Array, Array, Array]:
    """The first coefficients, those of the constant model to fall back towards, the rank and the response's size."""
    solution = block.solution
    coefficients = solution.shifted_coefficients()
    size = column_norms(block.system.plain([block.design.width - 1]))[:, 0]
    weight = block.part.index.means[block.groups, 0]
    return coefficients, coefficients - solution.vectors[:, -1], solution.rank, size + np.sqrt(weight) * (size == 0)


def _require_estimate(first: Fit, search: _Search) -> None:
    """Raises what only gives a group among others its status."""
    spec = first.parts[0].spec
    family = search.family
    if search.status[0] == BAD_RESPONSE:
        name = shorten(spec.variables[spec.models[0].response or 0].label, 40)
        raise LmError(f"In the {family.name} family the values of {name} {family.advice}.")
    if search.status[0] == NOT_CONVERGED:
        advice = "Try fewer terms." if family.is_canonical else f"Try the {family.links[0]} link, or fewer terms."
        raise LmError(
            f"The fit did not converge in {MOST_ITERATIONS} iterations. Its best means may lie at the edge of the "
            f"family's range. {advice}"
        )
    if search.status[0] == SEPARATED:
        raise LmError(
            f"The data are separated: the estimate of {listing(_running_off(first, search.step))} is infinite, "
            "since some responses are predicted perfectly. Drop the term, merge its rare levels, or filter "
            "those rows out."
        )


def _running_off(first: Fit, step: Array) -> list[str]:
    """The names of the coefficients that the step moves, but for the intercept if there are others."""
    block = next(Block.each(first))
    vectors = np.zeros_like(block.solution.vectors)
    vectors[:, -1] = step
    unshift(vectors, block.solution.aliased, block.system.shift, *block.system.spans)
    moved = np.abs(vectors[0, -1]) * column_norms(block.system.triangle)[0, :-1]
    is_moved = moved > 1e-6 * (np.abs(step[0]) * column_norms(block.system.triangle)[0, :-1]).max()
    names = name_patterns(block)[0][0][is_moved][np.argsort(-moved[is_moved], kind="stable")]
    return [name for name in names if name != "(Intercept)"] or list(names)
