"""The consumers that read a generalised linear model's rows again, once it is fitted."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from ...kernels.simd import Array
from ...kernels.update import add_at
from ...state.copies import Copies
from ...state.rows import Rows
from ..projector import Projection, Projector
from .working import as_fitted, prior_of, response_of, with_response


class _Consumer(Protocol):
    row_cost: int

    def add(self, rows: Rows) -> None: ...


def linear_predictor(projector: Projector, found: Projection) -> Array:
    """NaN for the rows of separated levels, which are those that their group's fit cannot estimate."""
    assert projector.part.estimate
    n_separated = projector.part.estimate.n_separated
    if not n_separated.any():
        return np.asarray(found.results[0])
    return np.asarray(found.results[0] + np.where(n_separated[found.group] > 0, found.results[3], 0.0))


class Reweighted:
    """Gives a consumer of a linear fit's rows, such as that of robust errors, those of the last weighted fit."""

    def __init__(self, consumer: _Consumer, projector: Projector) -> None:
        assert projector.part.estimate
        self.row_cost = consumer.row_cost
        self._consumer = consumer
        self._projector = projector
        self._family = projector.part.estimate.family

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        spec = self._projector.part.spec
        eta = linear_predictor(self._projector, self._projector.project(rows))
        y = np.array(response_of(rows, spec))
        weight, residual = as_fitted(self._family, y, self._family.link(eta), prior_of(rows))
        self._consumer.add(with_response(rows, spec, eta + residual, weight))


class WithoutSeparated:
    """Gives a consumer the rows of a fit's separated levels with no weight."""

    def __init__(self, consumer: _Consumer, projector: Projector) -> None:
        self.row_cost = consumer.row_cost
        self._consumer = consumer
        self._projector = projector

    def add(self, rows: Rows) -> None:
        is_kept = ~np.isnan(linear_predictor(self._projector, self._projector.project(rows)))
        with np.errstate(invalid="ignore"):
            self._consumer.add(replace(rows, weights=is_kept * (1.0 if rows.weights is None else rows.weights)))


class Deviances:
    """Sums each group's deviance, weights and weighted sizes of its responses."""

    row_cost = 1

    def __init__(self, projector: Projector, threads: int, memory_limit: float) -> None:
        assert projector.part.estimate
        self._projector = projector
        self._family = projector.part.estimate.family
        groups = len(projector.fit.groups)
        self._sums = Copies(lambda: np.zeros((groups, 3)), 24 * groups, threads, memory_limit)

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        found = self._projector.project(rows)
        eta = linear_predictor(self._projector, found)
        weight = np.ones(rows.count) if rows.weights is None else rows.weights
        used = np.flatnonzero((eta == eta) & (weight > 0))
        y = response_of(rows, self._projector.part.spec)[used]
        deviance = self._family.deviance(y, self._family.link(eta[used]))
        with self._sums.borrowed() as sums:
            for k, values in enumerate((deviance, np.ones(len(y)), np.abs(y))):
                add_at(sums, k, found.group[used], weight[used] * values)

    def sums(self) -> Array:
        return np.asarray(np.sum(self._sums.all, axis=0))
