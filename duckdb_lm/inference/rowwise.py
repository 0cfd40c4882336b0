"""Statistics for single rows: residuals and their diagnostics, predictions, and the model matrix."""

import numpy as np

from ..linalg.lanes import Array
from ..model.projector import Projector
from ..model.rows import Rows
from .distributions import t_critical

NEARLY_ONE = 1 - 1e-11  # a leverage above this is 1 but for rounding


def residual_columns(projector: Projector, rows: Rows) -> list[Array]:
    found = projector.project(rows)
    sigma, df, rank = (projector.by_row(each, found.group) for each in (projector.sigma, projector.df, projector.rank))
    leverage, scaled = found.leverage, found.residual / sigma
    if rows.weights is not None:
        weights = np.where(rows.weights > 0, rows.weights, np.nan)
        leverage, scaled = leverage * weights, scaled * np.sqrt(weights)
    rest = 1 - leverage
    if (is_one := leverage > NEARLY_ONE).any():
        leverage[is_one & (leverage < 2 - NEARLY_ONE)], rest[is_one] = 1.0, np.nan
    standardised = scaled / np.sqrt(rest)
    square = standardised * standardised
    student = standardised * np.sqrt(np.where(df > 1, df - 1, np.nan) / np.maximum(df - square, 0.0))
    return [found.fitted, found.residual, leverage, standardised, student, square * leverage / (rest * rank)]


class Prediction:
    def __init__(self, projector: Projector, level: float) -> None:
        self._projector, self._critical = projector, t_critical(projector.df, 1 - level)

    def __call__(self, rows: Rows) -> list[Array]:
        projector = self._projector
        found = projector.project(rows)
        sigma, critical = (projector.by_row(each, found.group) for each in (projector.sigma, self._critical))
        predicted = np.where(found.estimable, found.fitted, np.nan)
        error = np.where(found.estimable, np.sqrt(found.leverage), np.nan) * sigma
        narrow, wide = critical * error, critical * sigma * np.sqrt(1 + found.leverage)
        return [predicted, error, predicted - narrow, predicted + narrow, predicted - wide, predicted + wide]
