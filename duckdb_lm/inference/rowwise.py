"""Statistics for single rows: residuals and their diagnostics, and predictions.

SQL asks for 2,048 rows at a time from several threads. Each NumPy operation would hand over the GIL,
so the arithmetic is in kernels.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..errors import LmError
from ..formula.parser import MOST_COLUMNS
from ..kernels.simd import WIDTH, Array, brief_kernel, kernel
from ..model.block import Block
from ..model.fit import Sandwich
from ..model.projector import Projector
from ..state.rows import Rows
from .distributions import t_critical
from .estimates import score_noise

NEARLY_ONE = 1 - 1e-11  # a leverage above this is 1 but for rounding


@brief_kernel
def _spread(scales: Array, group: Array, out: Array) -> None:
    for k in range(scales.shape[1]):
        for i in range(len(group)):
            out[k, i] = scales[group[i], k]


@brief_kernel
def _diagnose(results: Array, out: Array) -> None:
    """Each row's sigma, residual degrees of freedom, rank and weight come in the last four rows of `out`."""
    for i in range(out.shape[1]):
        sigma = out[2, i]
        df = out[3, i]
        rank = out[4, i]
        weight = out[5, i] if out[5, i] > 0.0 else math.nan
        leverage = results[2, i] * weight
        rest = math.nan if leverage > NEARLY_ONE else 1.0 - leverage
        standardised = results[1, i] / sigma * math.sqrt(weight / rest)
        square = standardised * standardised
        out[0, i] = results[0, i]
        out[1, i] = results[1, i]
        out[2, i] = 1.0 if abs(leverage - 1.0) < 1.0 - NEARLY_ONE else leverage
        out[3, i] = standardised
        out[4, i] = standardised * math.sqrt((df - 1.0 if df > 1.0 else math.nan) / max(df - square, 0.0))
        out[5, i] = square * leverage / (rest * rank)


def residuals(projector: Projector) -> Callable[[Rows], Array]:
    return partial(_residual_columns, projector)


def _residual_columns(projector: Projector, rows: Rows) -> Array:
    found = projector.project(rows)
    out = np.empty((6, rows.count))
    _spread(projector.scales, found.group, out[2:])
    out[5] = 1.0 if rows.weights is None else rows.weights
    _diagnose(found.results, out)
    if projector.part.spec.several or projector.part.spec.instrumented:  # they have no leverages
        out[2:] = np.nan
    return out


@brief_kernel
def _intervals(results: Array, out: Array) -> None:
    """Each row's sigma and critical t come in the first two rows of `out`."""
    for i in range(out.shape[1]):
        sigma = out[0, i]
        critical = out[1, i]
        leverage = results[2, i]
        predicted = results[0, i] + results[3, i]
        error = sigma * math.sqrt(leverage) + results[3, i]
        narrow = critical * error
        wide = critical * sigma * math.sqrt(1.0 + leverage)
        out[0, i] = predicted
        out[1, i] = error
        out[2, i] = predicted - narrow
        out[3, i] = predicted + narrow
        out[4, i] = predicted - wide
        out[5, i] = predicted + wide


class Prediction:
    def __init__(self, projector: Projector, level: float) -> None:
        sigma, df, _ = projector.scales.T
        self._projector = projector
        self._scales = np.column_stack([sigma, t_critical(df, 1 - level)])

    def __call__(self, rows: Rows) -> Array:
        found = self._projector.project(rows)
        out = np.empty((6, rows.count))
        _spread(self._scales, found.group, out)
        _intervals(found.results, out)
        if self._projector.part.spec.several:
            out[1:] = np.nan
        return out


@kernel
def _robust_intervals(
    results: Array, group: Array, z: Array, triangles: Array, starts: Array, widths: Array, out: Array
) -> None:
    """Each row's sigma, critical t and `score_noise` come in the first three rows of `out`."""
    for i in range(out.shape[1]):
        sigma = out[0, i]
        critical = out[1, i]
        noise = out[2, i]
        predicted = results[0, i] + results[3, i]
        error = math.nan
        if predicted == predicted and noise == noise:
            entry = starts[group[i]]
            width = widths[group[i]]
            unit = sigma if sigma > 0.0 else 1.0  # keeps the squares in range
            squares = 0.0
            for j in range(width):
                total = 0.0
                for k in range(j, width):
                    total += triangles[entry + k - j] * z[k // WIDTH, i, k % WIDTH]
                entry += width - j
                squares += (total / unit) ** 2
            error = unit * math.sqrt(squares)
            if error < noise * math.sqrt(results[2, i]):
                error = math.nan
        narrow = critical * error
        wide = critical * math.hypot(sigma, error)
        out[0, i] = predicted
        out[1, i] = error
        out[2, i] = predicted - narrow
        out[3, i] = predicted + narrow
        out[4, i] = predicted - wide
        out[5, i] = predicted + wide


class RobustPrediction:
    """The scores say nothing of the error of an absorbed level, so such a model has only `predicted`."""

    def __init__(self, projector: Projector, sandwich: Sandwich, level: float) -> None:
        self._projector = projector
        self._sandwich = sandwich
        self._has_errors = not projector.part.spec.absorbed_variables
        noise = np.full(len(projector.scales), np.nan)
        if self._has_errors:
            for block in Block.each(projector.fit):
                noise[block.groups] = score_noise(block)
        critical = t_critical(np.append(sandwich.df, np.nan), 1 - level)  # the last entry answers for group -1
        self._scales = np.column_stack([projector.scales[:, 0], critical, noise])

    def __call__(self, rows: Rows) -> Array:
        found = self._projector.project(rows, with_z=self._has_errors)
        sandwich = self._sandwich
        out = np.empty((6, rows.count))
        _spread(self._scales, found.group, out)
        _robust_intervals(
            found.results, found.group, found.z, sandwich.triangles, sandwich.starts, sandwich.widths, out
        )
        return out


def prediction(projector: Projector, level: float, se: str) -> Callable[[Rows], Array]:
    """With the errors of the fit. `se` is what the call itself asks for."""
    if (sandwich := projector.fit.sandwich) is None:
        return Prediction(projector, level)
    if se != "classical" and projector.part.spec.absorbed_variables:
        raise LmError(
            "Predictions with an absorbed factor have no robust or clustered standard errors. Leave out se and cluster "
            f"for the predicted values. Or, with under {MOST_COLUMNS:,} levels, write factor(f) in place of | f."
        )
    return RobustPrediction(projector, sandwich, level)
