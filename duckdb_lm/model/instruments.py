"""Two-stage least squares, read off one triangle over the regressors X, the instruments Z and the response.

Z has the exogenous regressors too. With Z first, the triangle's first rows are the coordinates of X and y in the span
of Z. Least squares on those rows alone is the second stage. Its residuals are then taken from the observed X.
"""

from dataclasses import replace

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms, triangulate
from .design import NO_SPANS, Design, Spans
from .system import System

AUGMENTED = -1


def instrumented_columns(design: Design) -> list[int]:
    return [j for columns in design.terms[: design.spec.instrumented] for j in columns.range]


class TwoStage:
    def __init__(self, whole: System, design: Design) -> None:
        self.regressors, self.instruments = ([j for term in terms for j in term.range] for terms in design.models)
        response = design.width - 2
        q = len(self.instruments)
        self.observed = whole.reduce([*self.regressors, response])
        self.first_stage = whole.reduce([*self.instruments, *self.regressors, response]).solve()
        self._projected = self.first_stage.triangle[:, :q, q:]
        # What the instruments leave of a column also sets the scale of its rounding.
        hidden = column_norms(self.first_stage.triangle[:, q:, q:])
        hidden = hidden if self.observed.hidden is None else np.hypot(hidden, self.observed.hidden)
        rows = np.pad(self._projected, ((0, 0), (0, self._projected.shape[2]), (0, 0)))
        solution = replace(self.observed, triangle=triangulate(rows), hidden=hidden).solve()
        self.overidentification = solution.triangle[:, -1, -1].copy()  # the residuals' length in the span of Z
        self.is_identified = solution.rank >= self.observed.solve().rank
        triangle = self.observed.triangle
        residuals = triangle[:, :, -1:] - triangle[:, :, :-1] @ solution.vectors[:, -1, :, None]
        solution.triangle[:, -1, -1] = np.where(self.is_identified, column_norms(residuals)[:, 0], np.nan)
        solution.aliased[~self.is_identified] = True
        solution.vectors[~self.is_identified] = np.nan
        self.solution = solution

    def instrumented(self, basis: Array) -> Array:
        """From a map of the regressors, [group, regressor, output], the like map of the instruments."""
        q = len(self.instruments)
        coefficients = self.first_stage.vectors[:, :q, :q].transpose(0, 2, 1) @ self._projected[:, :, :-1]
        return np.asarray(coefficients @ basis)


class Auxiliary:
    """A regression among the same columns, whose last `tested` are the subject of a check.

    Number k is the first stage of the k-th instrumented column. AUGMENTED is the regression of the response on the
    regressors and the first stages' fitted values.
    """

    def __init__(self, whole: System, design: Design, stages: TwoStage, number: int) -> None:
        instrumented = instrumented_columns(design)
        identity = np.eye(design.width)
        self.has_response = number == AUGMENTED
        if self.has_response:
            columns = np.zeros((len(whole.n), design.width, len(stages.regressors) + len(instrumented) + 1))
            columns[:, :, : len(stages.regressors)] = identity[:, stages.regressors]
            fitted = stages.instrumented(np.eye(len(stages.regressors))[:, instrumented])
            columns[:, stages.instruments, len(stages.regressors) : -1] = fitted
            columns[:, -1, -1] = 1.0
            self.tested = len(instrumented)
            size = columns.shape[2]
            hidden = None if whole.hidden is None else (whole.hidden[:, None, :] @ np.abs(columns))[:, 0]
            triangle = triangulate(whole.triangle @ columns)
            shift = np.zeros((len(whole.n), size))
            system = System(triangle, shift, NO_SPANS, np.zeros(size), whole.n, hidden, error=whole.error)
        else:  # a group with fewer instrumented columns repeats its last
            chosen = [*stages.instruments, instrumented[min(number, len(instrumented) - 1)]]
            columns = identity[None][:, :, chosen]
            exogenous = len(design.models[0]) - design.spec.instrumented
            self.tested = sum(each.width for each in design.models[1][exogenous:])
            shifted = np.isin(whole.spans.shifted, stages.instruments)  # the last column stays as a row gives it
            system = replace(whole, spans=Spans(*(part[shifted] for part in whole.spans))).reduce(chosen)
        self._columns = columns
        self.solution = system.solve()

    def row_map(self) -> Array:
        """As for a `Projector`. A first stage's last output is its residual, negated."""
        matrix = self._columns[:, :-1, :-1] @ self.solution.vectors.transpose(0, 2, 1)
        matrix[:, :, -1] -= self._columns[:, :-1, -1]
        return np.asarray(matrix)
