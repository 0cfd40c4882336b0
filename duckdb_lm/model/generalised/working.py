"""A row's working weight and residual, whose weighted regression is a step towards the estimate."""

from dataclasses import replace

import numpy as np

from ...kernels.simd import Array, kernel
from ...kernels.update import NO_NUMBERS
from ...state.rows import Rows
from ...state.spec import Spec
from ..families import Family
from ..links import Link

_LONGEST_RESIDUAL = 1e14  # in reaches
_LONGEST_EARLY_RESIDUAL = 16.0  # of a row that the last step moved by its whole reach


@kernel
def _weigh(
    score: Array, curvature: Array, reach: Array, change: Array, prior: Array, weight: Array, residual: Array
) -> None:
    for i in range(len(score)):
        move = min(abs(change[i]) / reach[i], 1.0) if len(change) else 0.0
        damping = max(move * move / _LONGEST_EARLY_RESIDUAL, 1 / _LONGEST_RESIDUAL)
        own = max(max(damping * abs(score[i]) / reach[i], 1e-250), curvature[i])
        residual[i] = score[i] / own
        weight[i] = own * (prior[i] if len(prior) else 1.0)


def weighed(score: Array, curvature: Array, reach: Array, change: Array, prior: Array) -> tuple[Array, Array]:
    """The weights and the residuals. `change` is what the last step did to the predictors. It or `prior` may be empty.

    A row that is far on the wrong side has almost no curvature, and would ask for a huge step. Only the product of its
    weight and residual decides where the steps end, so the one is raised to bound the other. That fades with the
    square of the row's last move, and so leaves Newton's convergence as it is.
    """
    weight, residual = np.empty((2, len(score)))
    _weigh(score, curvature, reach, change, prior, weight, residual)
    return weight, residual


def as_fitted(family: Family, y: Array, link: Link, prior: Array) -> tuple[Array, Array]:
    """With the expected curvature, from which R's standard errors come."""
    return weighed(*family.score(y, link), family.reach(link.eta), NO_NUMBERS, prior)


def as_started(family: Family, y: Array, prior: Array, bounds: tuple[float, float]) -> tuple[Array, Array]:
    """The weights and the working responses. As in R, the first means are the responses, moved into the range.

    A weight stays within the `bounds`, before its prior.
    """
    eta = family.link.predictor(family.start(y, np.abs(prior) if len(prior) else 1.0))
    is_sound = np.isfinite(eta) & ~family.is_outside(y)
    if not is_sound.all():
        eta = np.where(is_sound, eta, family.link.predictor(np.array(0.5)))
    weight, residual = as_fitted(family, y, family.link(eta), NO_NUMBERS)
    weight = np.where(is_sound, np.nan_to_num(weight.clip(*bounds), nan=1.0), bounds[0])
    response = np.where(is_sound & np.isfinite(residual), eta + residual, eta)
    return weight * prior if len(prior) else weight, response


def response_of(rows: Rows, spec: Spec) -> Array:
    return rows.numbers[spec.model.response or 0]


def prior_of(rows: Rows) -> Array:
    return NO_NUMBERS if rows.weights is None else np.array(rows.weights)


def with_response(rows: Rows, spec: Spec, response: Array, weights: Array) -> Rows:
    position = spec.model.response
    assert position is not None
    return replace(rows, numbers={**rows.numbers, position: response}, weights=weights)
