"""Models that differ only in their response can share one state, from which each one's own is cut."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from .spec import Spec
from .state import INFINITE, Piece

RESPONSE = 0  # the variable that it is in a model of its own


def right_side(spec: Spec) -> Hashable | None:
    """Equal for models that can share a state. None for one whose state has cells, or needs more passes."""
    if spec.factors or spec.absorbed or spec.first_stage or spec.learnt or spec.covariates:
        return None
    [model] = spec.models
    if model.response != RESPONSE or spec.numerics[RESPONSE].transform or not model.terms:
        return None
    return spec.variables[1:], model.terms, model.intercept, model.offsets


def joint_spec(specs: Sequence[Spec]) -> Spec:
    """The first model's variables, and then the other responses."""
    first, *others = specs
    responses = tuple(spec.variables[RESPONSE] for spec in others)
    models = tuple(replace(spec.model, response=i) for i, spec in enumerate(others, len(first.variables)))
    return replace(first, variables=first.variables + responses, models=first.models + models)


def cut(joint: Piece, spec: Spec, position: int) -> Piece:
    """The state of the model at a position in the joint `spec`, whose last products are the responses."""
    width = len(spec.products)
    shared = width - len(spec.models)
    own = shared + position
    kept = np.array([*range(shared), own])
    row, column = np.triu_indices(width)
    # The response's entries below the predictors' rows are its residuals, of which only the length matters.
    residual = np.hypot.reduce(joint.triangles[:, (row >= shared) & (column == own)], axis=1, initial=0.0)
    triangles = np.column_stack([joint.triangles[:, (row < shared) & np.isin(column, kept)], residual])
    means = joint.means[:, np.concatenate([[0], 1 + kept, 1 + width + kept])]
    totals = joint.totals.copy()
    is_weight = totals[:, INFINITE] > len(spec.variables)  # which is numbered after the variables
    totals[is_weight, INFINITE] -= len(spec.models) - 1
    return replace(joint, totals=totals, means=np.ascontiguousarray(means), triangles=np.ascontiguousarray(triangles))
