"""The consumers of a generalised linear fit. Each gives rows a working weight and response, and hands them on."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from ...kernels.records import record_of
from ...kernels.simd import WIDTH, Array, kernel
from ...kernels.update import add_at
from ...state.copies import Copies
from ...state.rows import Rows
from ...state.spec import KeyType, Spec
from ..accumulator import Accumulator
from ..block import Bucket
from ..fit import Fit
from ..projector import Basis, Projector
from .families import Family

# What a pass finds for each group: sums, and then maxima.
DEVIANCE, WEIGHT, RESPONSE, TERMS, NULL_DEVIANCE, OUTSIDE, TOWARDS, AGAINST = range(8)
_LONGEST_STEP = 1e-10  # its inverse bounds a working residual
_NONE = np.empty(0)


class _Consumer(Protocol):
    row_cost: int

    def add(self, rows: Rows) -> None: ...


class LinearPredictor(Projector):
    """The fitted value is that of given coefficients. z is the change that the last step made to it."""

    _blocks = Bucket

    def __init__(
        self, fit: Fit, scanned: Spec, kinds: Sequence[KeyType], memory_limit: float, coefficients: Array, step: Array
    ) -> None:
        self._vectors = np.stack([step, coefficients], axis=2)
        super().__init__(fit, scanned, kinds, memory_limit, Basis.PLAIN)

    @property
    def _is_shifted(self) -> bool:
        return True

    def _response_shift(self, _: Bucket) -> float:
        return 0.0

    def _row_map(self, block: Bucket) -> tuple[Array, Array]:
        return self._vectors[block.groups, : block.design.width - 1], np.full((1, 1), -1.0)


@kernel
def _working(score: Array, information: Array, prior: Array, weight: Array, residual: Array) -> None:
    """A row that is far on the wrong side has almost no weight and a huge residual. Only their product matters."""
    for i in range(len(score)):
        curvature = max(information[i], _LONGEST_STEP * abs(score[i]), 1e-250)
        residual[i] = score[i] / curvature
        weight[i] = curvature * (prior[i] if len(prior) else 1.0)


def working(family: Family, y: Array, eta: Array, prior: Array | None) -> tuple[Array, Array]:
    """The rows' weights, and their residuals on the scale of the linear predictor."""
    return _weighed(*family.score(y, family.link(eta)), prior)


def _weighed(score: Array, information: Array, prior: Array | None) -> tuple[Array, Array]:
    weight, residual = np.empty((2, len(score)))
    _working(score, information, _NONE if prior is None else np.array(prior), weight, residual)
    return weight, residual


def _with_response(rows: Rows, spec: Spec, response: Array, weights: Array) -> Rows:
    position = spec.models[0].response
    assert position is not None
    return replace(rows, numbers={**rows.numbers, position: response}, weights=weights)


def response_of(rows: Rows, spec: Spec) -> Array:
    return rows.numbers[spec.models[0].response or 0]


class FirstStep:
    """As in R, the first means are the responses, moved a little way into the family's range."""

    def __init__(self, accumulator: Accumulator, spec: Spec, family: Family) -> None:
        self.row_cost = accumulator.row_cost
        self._accumulator = accumulator
        self._spec = spec
        self._family = family

    def add(self, rows: Rows) -> None:
        family = self._family
        given = response_of(rows, self._spec)
        with np.errstate(all="ignore"):
            y = np.clip(given, *family.bounds)  # the next pass, which knows the groups, reports any outside
            eta = family.link.predictor(family.start(y, 1.0 if rows.weights is None else np.abs(rows.weights)))
            is_sound = np.isfinite(eta) & (y == given)
            if not is_sound.all():
                eta = np.where(is_sound, eta, family.link.predictor(np.array(0.5)))
            weight, residual = working(family, y, eta, rows.weights)
            response = eta + residual
            is_finite = np.isfinite(response + given)
            if not is_finite.all():  # so that missing and infinite values are counted as ever
                weight = np.where(is_finite, weight, 1.0 if rows.weights is None else rows.weights)
                response = np.where(is_finite, response, given)
        self._accumulator.add(_with_response(rows, self._spec, response, weight))


@kernel
def _summarise(
    group: Array, y: Array, prior: Array, deviance: Array, change: Array, ranges: Array, sums: Array
) -> None:
    """`ranges` has the family's bounds and the link's limits.

    A row whose response is at a limit is fitted ever better as its predictor moves towards that. Any other `change`
    to a predictor is against the row.
    """
    low, high, falling, rising = ranges[0], ranges[1], ranges[2], ranges[3]
    first = 0
    while first < len(group):
        total = weights = responses = outside = towards = against = 0.0
        last = first
        while last < len(group) and group[np.uint64(last)] == group[np.uint64(first)]:
            i = np.uint64(last)
            weight = prior[i] if len(prior) else 1.0
            total += weight * deviance[i]
            weights += weight
            responses += weight * y[i]
            outside += (y[i] < low) | (y[i] > high)
            if len(change):
                side = (y[i] >= rising) * 1.0 - (y[i] <= falling) * 1.0
                towards = max(towards, side * change[i])
                against = max(against, -side * change[i] if side else abs(change[i]))
            last += 1
        own = record_of(sums, group[first])
        own[DEVIANCE] += total
        own[WEIGHT] += weights
        own[RESPONSE] += responses
        own[OUTSIDE] += outside
        own[TOWARDS] = max(own[TOWARDS], towards)
        own[AGAINST] = max(own[AGAINST], against)
        first = last


class Step:
    """Regresses the working residuals, for the predictor's groups. The others' rows get no weight."""

    def __init__(
        self, accumulator: Accumulator | None, predictor: LinearPredictor, family: Family, measures_step: bool,
        null_predictor: Array | None, threads: int, memory_limit: float,
    ) -> None:  # fmt: skip
        """With each group's `null_predictor` it also sums what a summary needs. With no accumulator it only sums."""
        self.row_cost = accumulator.row_cost if accumulator else 1
        self._accumulator = accumulator
        self._predictor = predictor
        self._family = family
        self._measures_step = measures_step
        self._null_predictor = null_predictor
        self._ranges = np.array([*family.bounds, *family.link.limits])
        groups = len(predictor.fit.groups)
        self._sums = Copies(lambda: np.zeros((groups, WIDTH)), 8 * WIDTH * groups, threads, memory_limit)

    def add(self, rows: Rows) -> None:
        spec = self._predictor.part.spec
        found = self._predictor.project(rows, with_z=self._measures_step)
        is_used = found.results[0] == found.results[0]
        if rows.weights is not None:
            is_used &= rows.weights > 0
        is_whole = is_used.all()
        chosen = slice(None) if is_whole else np.flatnonzero(is_used)
        y = np.array(response_of(rows, spec)[chosen])
        prior = None if rows.weights is None else np.array(rows.weights[chosen])
        change = np.array(found.z[0, chosen, 0]) if self._measures_step else _NONE
        with np.errstate(all="ignore"):
            weight, response = self._evaluate(found.group[chosen], y, found.results[0][chosen], prior, change)
        if self._accumulator is None:
            return
        for i in spec.models[0].offsets:  # which the state takes off again
            response += rows.numbers[i][chosen]
        if not is_whole:
            weight = _among(0.0 * (response_of(rows, spec) if rows.weights is None else rows.weights), chosen, weight)
            response = _among(np.array(response_of(rows, spec)), chosen, response)
        self._accumulator.add(_with_response(rows, spec, response, weight), group=np.maximum(found.group, 0))

    def _evaluate(self, group: Array, y: Array, eta: Array, prior: Array | None, change: Array) -> tuple[Array, Array]:
        family = self._family
        link = family.link(eta)
        deviance = family.deviance(y, link)
        with self._sums.borrowed() as sums:
            _summarise(group, y, _NONE if prior is None else prior, deviance, change, self._ranges, sums)
            if self._null_predictor is not None:
                weight = np.ones(len(y)) if prior is None else prior
                null_deviance = family.deviance(y, family.link(self._null_predictor[group]))
                add_at(sums, NULL_DEVIANCE, group, weight * null_deviance)
                if family.likelihood_term:
                    add_at(sums, TERMS, group, family.likelihood_term(y, weight, link))
        weight, residual = _weighed(*family.score(y, link), prior)
        if not np.isfinite((weight * residual).sum()):  # the deviance shows it too, and the step is then taken back
            is_sound = np.isfinite(weight * residual)
            return np.where(is_sound, weight, 0.0), np.where(is_sound, residual, 0.0)
        return weight, residual

    def sums(self) -> Array:
        copies = np.array(self._sums.all)
        return np.hstack([copies[:, :, :TOWARDS].sum(axis=0), copies[:, :, TOWARDS:].max(axis=0)])


def _among(whole: Array, chosen: Array | slice, values: Array) -> Array:
    whole[chosen] = values
    return whole


class Reweighted:
    """Gives a consumer of a linear fit's rows, such as that of robust errors, those of the last weighted fit."""

    def __init__(self, consumer: _Consumer, projector: Projector, family: Family) -> None:
        self.row_cost = consumer.row_cost
        self._consumer = consumer
        self._projector = projector
        self._family = family

    def add(self, rows: Rows) -> None:
        spec = self._projector.part.spec
        eta = self._projector.project(rows).results[0]
        with np.errstate(all="ignore"):
            weight, residual = working(self._family, np.array(response_of(rows, spec)), eta, rows.weights)
        self._consumer.add(_with_response(rows, spec, eta + residual, weight))
