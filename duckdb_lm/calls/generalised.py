"""The passes of generalised linear models."""

from dataclasses import replace

import numpy as np

from ..binding.scan import Scan
from ..errors import LmError
from ..formula.parser import MOST_COLUMNS
from ..kernels.simd import Array
from ..model.absorbing.projector import projector_of
from ..model.fit import Fit
from ..model.generalised.families import Family
from ..model.generalised.fitted import Deviances, WithoutSeparated
from ..model.generalised.iteration import Problem, iterate
from ..state.learnt.learner import Learner
from ..state.spec import Model, Spec
from .linear import learning
from .sharing import together
from .work import Finished, Limits, Passes, advance


def check_generalised(spec: Spec) -> None:
    if spec.absorbed_variables or spec.instrumented:
        raise LmError(
            f"A generalised linear model takes no |. For an intercept in each of up to {MOST_COLUMNS:,} levels, add "
            "factor(f). With more, merge the rare ones."
        )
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
    assert part.estimate
    if part.estimate.n_separated.any():
        null = yield from _on_rows_of(fit, iterate(problem, summarises=False, may_fail=True), scan, limits)
    assert null.parts[0].estimate
    deviance = np.where(null.parts[0].is_fitted, null.parts[0].estimate.totals.deviance, np.nan)
    estimate = replace(part.estimate, null_deviance=renumbered(deviance, null, fit))
    return replace(fit, parts=[replace(part, estimate=estimate)])


def _on_rows_of(fit: Fit, passes: Passes[Fit], scan: Scan, limits: Limits) -> Passes[Fit]:
    """Without the rows of the fit's separated levels."""
    projector = projector_of(fit, scan.spec, scan.kinds, limits.memory)
    while not isinstance(step := advance(passes), Finished):
        yield WithoutSeparated(step, projector)
    return step.result  # type: ignore[no-any-return]


def has_same_rows(fit: Fit, scan: Scan, limits: Limits) -> Passes[bool]:
    """As far as each group's total weight and deviance show."""
    [part] = fit.parts
    assert part.estimate
    deviances = Deviances(projector_of(fit, scan.spec, scan.kinds, limits.memory), limits.threads, limits.memory)
    yield deviances
    deviance, weight, size = deviances.sums().T
    totals = part.estimate.totals
    has_same_weight = np.abs(weight - totals.weight) <= 1e-9 * totals.weight
    has_same_deviance = np.abs(deviance - totals.deviance) <= 1e-9 * totals.deviance + 1e-13 * (weight + size)
    return bool((has_same_weight & has_same_deviance)[part.is_fitted].all())


def renumbered(values: Array, own: Fit, other: Fit) -> Array:
    """A value for each group of a fit, for the same groups as another fit numbers them."""
    result = np.empty_like(values)
    result[other.order] = values[own.order]
    return result
