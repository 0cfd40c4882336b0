"""Two-stage least squares, read off one triangle over the regressors X, the instruments Z and the response.

Z has the exogenous regressors too. With Z first, the triangle's first rows are the coordinates of X and y in the span
of Z. Least squares on those rows alone is the second stage. Its residuals are then taken from the observed X.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms, triangulate
from ..state.passes import Passes
from ..state.spec import Spec
from .block import Block
from .design import NO_SPANS, Design, Spans
from .fit import Estimate, Fit, Part
from .least_squares import Estimator, Problem
from .system import System


@dataclass(frozen=True)
class Instrumenting(Estimator):
    inner: Estimator

    def count_passes(self, spec: Spec) -> int | None:
        return self.inner.count_passes(spec)

    def fit(self, problem: Problem) -> Passes[Fit]:
        return (yield from self.inner.fit(problem)).with_estimate(TwoStages())

    def from_state(self, part: Part, stored: Estimate | None = None) -> Part:
        return self.inner.from_state(part, stored).with_estimate(TwoStages())


def instrumented_columns(design: Design) -> list[int]:
    return [j for columns in design.terms[: design.spec.instrumented] for j in columns.range]


class TwoStageFit:
    def __init__(self, block: Block) -> None:
        design = block.whole_design
        self.regressors, self.instruments = ([j for term in terms for j in term.range] for terms in design.models)
        response = design.predictors
        q = len(self.instruments)
        self.observed = block.whole.reduce([*self.regressors, response])
        self.first = block.whole.reduce([*self.instruments, *self.regressors, response]).solve()
        self._projected = self.first.triangle[:, :q, q:]
        # What the instruments leave of a column also sets the scale of its rounding.
        hidden = column_norms(self.first.triangle[:, q:, q:])
        hidden = hidden if self.observed.hidden is None else np.hypot(hidden, self.observed.hidden)
        rows = np.pad(self._projected, ((0, 0), (0, self._projected.shape[2]), (0, 0)))
        second = replace(self.observed, triangle=triangulate(rows), hidden=hidden).solve()
        self.overidentification = second.triangle[:, -1, -1].copy()  # the residuals' length in the span of Z
        self.is_identified = second.rank >= self.observed.solve().rank
        triangle = self.observed.triangle
        residuals = triangle[:, :, -1:] - triangle[:, :, :-1] @ second.vectors[:, -1, :, None]
        second.triangle[:, -1, -1] = np.where(self.is_identified, column_norms(residuals)[:, 0], np.nan)
        second.aliased[~self.is_identified] = True
        second.vectors[~self.is_identified] = np.nan
        self.second = second

    def instrumented(self, basis: Array) -> Array:
        """From a map of the regressors, [group, regressor, output], the like map of the instruments."""
        q = len(self.instruments)
        coefficients = self.first.vectors[:, :q, :q].transpose(0, 2, 1) @ self._projected[:, :, :-1]
        return np.asarray(coefficients @ basis)


class TwoStages(Estimate):
    def amend(self, block: Block) -> None:
        stages = TwoStageFit(block)
        block.refuse(
            ~stages.is_identified,
            "There are too few instruments: some are collinear with the other regressors or absorbed factors, or "
            "explain nothing. Each instrumented column needs one of its own.",
        )
        p = len(stages.regressors)
        q = len(stages.instruments)
        block.solution = stages.second
        block.log_lik = np.full(len(block.n), np.nan)
        block.r_squared = _r_squared(block, stages.observed)
        block.unexplained = stages.first.system.plain(range(q, q + p), stages.first.triangle)[:, q:]
        observed = stages.second.vectors.transpose(0, 2, 1)
        block.row_map = np.pad(observed, ((0, 0), (0, q), (0, 0)))
        block.score_map = block.row_map.copy()  # a score has the row's fitted values in the first stage
        block.score_map[:, :p, :p] = 0.0
        block.score_map[:, p:, :p] = stages.instrumented(observed[:, :, :p])


def _r_squared(block: Block, observed: System) -> tuple[Array, Array]:
    """The residuals are not orthogonal to the fit, so it can be negative."""
    length = block.residual()[1]
    within = column_norms(observed.plain([block.design.width - 1])[:, int(block.spec.model.intercept) :])[:, 0]
    whole = within if observed.hidden is None else np.hypot(within, observed.hidden[:, -1])
    return 1 - (length / within) ** 2, 1 - (length / whole) ** 2


class Auxiliary(Estimate):
    """In place of the two stages: a regression among the same columns, whose last ones are the subject of a check."""

    def tested(self, design: Design) -> slice:
        raise NotImplementedError

    @staticmethod
    def _solve(block: Block, system: System, columns: Array) -> None:
        """`columns` has each of the system's in terms of the whole design's."""
        predictors = columns[:, : block.whole_design.predictors]
        block.solution = system.solve()
        block.row_map = predictors[:, :, :-1] @ block.solution.vectors.transpose(0, 2, 1)
        block.row_map[:, :, -1] -= predictors[:, :, -1]


@dataclass(frozen=True)
class FirstStage(Auxiliary):
    number: int  # of the instrumented column. A group with fewer repeats its last

    def tested(self, design: Design) -> slice:
        exogenous = len(design.models[0]) - design.spec.instrumented
        return slice(-sum(each.width for each in design.models[1][exogenous:]), None)

    def amend(self, block: Block) -> None:
        design = block.whole_design
        whole = block.whole
        instruments = [j for term in design.models[1] for j in term.range]
        instrumented = instrumented_columns(design)
        chosen = [*instruments, instrumented[min(self.number, len(instrumented) - 1)]]
        shifted = np.isin(whole.spans.shifted, instruments)  # the last column stays as a row gives it
        system = replace(whole, spans=Spans(*(part[shifted] for part in whole.spans))).reduce(chosen)
        block.has_response = False
        self._solve(block, system, np.eye(design.width)[None][:, :, chosen])


class Augmented(Auxiliary):
    """The response on the regressors and the first stages' fitted values."""

    def tested(self, design: Design) -> slice:
        return slice(-len(instrumented_columns(design)), None)

    def amend(self, block: Block) -> None:
        design = block.whole_design
        whole = block.whole
        stages = TwoStageFit(block)
        instrumented = instrumented_columns(design)
        p = len(stages.regressors)
        size = p + len(instrumented) + 1
        columns = np.zeros((len(whole.n), design.width, size))
        columns[:, :, :p] = np.eye(design.width)[:, stages.regressors]
        columns[:, stages.instruments, p:-1] = stages.instrumented(np.eye(p)[:, instrumented])
        columns[:, -1, -1] = 1.0
        hidden = None if whole.hidden is None else (whole.hidden[:, None, :] @ np.abs(columns))[:, 0]
        triangle = triangulate(whole.triangle @ columns)
        shift = np.zeros((len(whole.n), size))
        self._solve(
            block, System(triangle, shift, NO_SPANS, np.zeros(size), whole.n, hidden, error=whole.error), columns
        )
