"""The passes of generalised linear models."""

from dataclasses import replace

import numpy as np

from ..binding.scan import Scan
from ..errors import LmError
from ..kernels.simd import Array
from ..model.fit import Fit
from ..model.generalised.families import Family
from ..model.generalised.iteration import Problem, iterate
from ..model.generalised.passes import DEVIANCE, WEIGHT, LinearPredictor, Step
from ..state.learnt.learner import Learner
from ..state.spec import Model, Spec
from .linear import learning
from .sharing import together
from .work import Limits, Passes


def check_generalised(spec: Spec) -> None:
    if spec.absorbed_variables or spec.instrumented:
        raise LmError("A generalised linear model takes no |. For an intercept in each level, add factor(f).")
    if (response := spec.models[0].response) is not None and spec.numerics[response].transform:
        raise LmError("A generalised linear model's response cannot be learnt from the data. Compute it as a column.")


def problem_of(scan: Scan, model: Model, family: Family, learner: Learner | None, limits: Limits) -> Problem:
    """Of one model, on the rows that are complete for all the scan's variables."""
    spec = replace(scan.spec, models=(model,))
    return Problem(spec, scan.kinds, family, learner, scan.is_csv, limits.threads, limits.memory)


def fitting(scan: Scan, family: Family, summarises: bool, limits: Limits) -> Passes[Fit]:
    learner = yield from learning(scan)
    [model] = scan.spec.models
    own = iterate(problem_of(scan, model, family, learner, limits), summarises)
    if not summarises or (model.intercept and not model.offsets):  # the null model is then the mean
        return (yield from own)
    problem = problem_of(scan, replace(model, terms=()), family, learner, limits)
    fit, null = yield from together([own, iterate(problem, summarises=False, may_fail=True)])
    [part] = fit.parts
    assert part.estimate and null.parts[0].estimate
    deviance = np.where(null.parts[0].is_fitted, null.parts[0].estimate.totals.deviance, np.nan)
    estimate = replace(part.estimate, null_deviance=renumbered(deviance, null, fit))
    return replace(fit, parts=[replace(part, estimate=estimate)])


def has_same_rows(fit: Fit, scan: Scan, limits: Limits) -> Passes[bool]:
    """As far as each group's total weight and deviance show."""
    [part] = fit.parts
    assert part.estimate
    coefficients = part.estimate.coefficients
    predictor = LinearPredictor(fit, scan.spec, scan.kinds, limits.memory, coefficients, np.zeros_like(coefficients))
    step = Step(None, predictor, part.estimate.family, False, None, limits.threads, limits.memory)
    yield step
    totals = part.estimate.totals
    then = np.column_stack([totals.deviance, totals.weight])[part.is_fitted]
    now = step.sums()[part.is_fitted][:, [DEVIANCE, WEIGHT]]
    return bool((np.abs(now - then) <= 1e-9 * np.abs(then) + 1e-13 * then[:, 1:]).all())


def renumbered(values: Array, own: Fit, other: Fit) -> Array:
    """A value for each group of a fit, for the same groups as another fit numbers them."""
    result = np.empty_like(values)
    result[other.order] = values[own.order]
    return result
