"""The consumers that a generalised linear fit iterates with. Each hands its rows on, with working weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...kernels.records import record_of
from ...kernels.simd import Array, kernel
from ...kernels.update import add_at
from ...state.copies import Copies
from ...state.rows import Rows
from ...state.spec import KeyType, Spec
from ..accumulator import Accumulator
from ..block import Bucket
from ..fit import Fit
from ..projector import Basis, Projector
from .families import Family
from .links import Link
from .separation import SeparatedLevels
from .working import NONE, as_started, prior_of, response_of, weighed, with_response

# What a pass finds for each group: sums, and then the longest moves of the last step, in reaches.
ROWS, DEVIANCE, WEIGHT, RESPONSE, BAD_RESPONSES, BAD_MEANS, TERMS, NULL_DEVIANCE, TOWARDS, AGAINST = range(10)
_FIRST_WEIGHTS = (1e-4, 1e4)  # beyond these, the first fit could lose a column
_ANY_WEIGHTS = (1e-200, 1e200)
_SLACK = 1e-6  # the weight of a row that is well within the range, while others are drawn into it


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


class FirstStep:
    """A response outside the range is left to the next pass, which knows the groups."""

    def __init__(self, accumulator: Accumulator, spec: Spec, family: Family) -> None:
        self.row_cost = accumulator.row_cost
        self._accumulator = accumulator
        self._spec = spec
        self._family = family

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        y = response_of(rows, self._spec)
        weight, response = as_started(self._family, np.array(y), prior_of(rows), _FIRST_WEIGHTS)
        if not np.isfinite(y.sum()):  # so that missing and infinite values are counted as ever
            response = np.where(np.isfinite(y), response, y)
        self._accumulator.add(with_response(rows, self._spec, response, weight))


@dataclass(frozen=True)
class _Points:
    """The rows that a pass fits."""

    places: Array | slice  # in their batch
    group: Array
    y: Array
    prior: Array
    link: Link
    reach: Array
    change: Array


@kernel
def _summarise(
    group: Array, y: Array, prior: Array, deviance: Array, sides: Array, change: Array, reach: Array, sums: Array
) -> None:
    """A move is towards a row if it goes to the row's side. Any move of a row that has no side is against it."""
    first = 0
    while first < len(group):
        total = weights = responses = towards = against = 0.0
        last = first
        while last < len(group) and group[np.uint64(last)] == group[np.uint64(first)]:
            i = np.uint64(last)
            weight = prior[i] if len(prior) else 1.0
            total += weight * deviance[i]
            weights += weight
            responses += weight * y[i]
            move = change[i] / reach[i]
            towards = max(towards, sides[i] * move)
            against = max(against, -sides[i] * move if sides[i] else abs(move))
            last += 1
        own = record_of(sums, group[first])
        own[ROWS] += last - first
        own[DEVIANCE] += total
        own[WEIGHT] += weights
        own[RESPONSE] += responses
        own[TOWARDS] = max(own[TOWARDS], towards)
        own[AGAINST] = max(own[AGAINST], against)
        first = last


@dataclass(frozen=True)
class Evaluation:
    """Where a pass evaluates the likelihood."""

    predictor: LinearPredictor  # it has only the groups of the pass. The others' rows get no weight
    family: Family
    levels: SeparatedLevels
    null_predictor: Array | None  # for each group, if the deviance of a constant mean is wanted too
    threads: int
    memory_limit: float


class _Evaluating:
    """Sums the deviance, and measures the last step."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        self._family = evaluation.family
        self._spec = evaluation.predictor.part.spec
        shape = len(evaluation.predictor.fit.groups), AGAINST + 1
        size = 8 * shape[0] * shape[1]
        self._sums = Copies(lambda: np.zeros(shape), size, evaluation.threads, evaluation.memory_limit)

    @np.errstate(all="ignore")
    def add(self, rows: Rows) -> None:
        found = self._evaluation.predictor.project(rows, with_z=True)
        y = response_of(rows, self._spec)
        is_used = found.results[0] == found.results[0]
        if rows.weights is not None:
            is_used &= rows.weights > 0
        sides = self._family.link.sides(y)
        places = slice(None) if is_used.all() else np.flatnonzero(is_used)
        is_kept = self._evaluation.levels.screen(found.group[places], found.codes[places], sides[places])
        if is_kept is not None:
            places = np.flatnonzero(is_used)[is_kept]
        eta = found.results[0][places]
        prior = NONE if rows.weights is None else np.array(rows.weights[places])
        change = np.array(found.z[0, places, 0])
        points = _Points(
            places, found.group[places], np.array(y[places]), prior, self._family.link(eta), self._family.reach(eta),
            change,
        )  # fmt: skip
        deviance = self._family.deviance(points.y, points.link)
        with self._sums.borrowed() as sums:
            _summarise(points.group, points.y, prior, deviance, sides[places], change, points.reach, sums)
            self._add_sums(rows, points, sums)
        self._regress(rows, np.maximum(found.group, 0), points, deviance)

    def _add_sums(self, rows: Rows, points: _Points, sums: Array) -> None:
        if (predictors := self._evaluation.null_predictor) is not None:
            null = self._family.link(predictors.take(points.group) if len(predictors) > 1 else predictors)
            deviance = self._family.deviance(points.y, null)
            add_at(sums, NULL_DEVIANCE, points.group, deviance * points.prior if len(points.prior) else deviance)

    def _regress(self, rows: Rows, group: Array, points: _Points, deviance: Array) -> None:
        raise NotImplementedError

    def _hand_on(
        self, accumulator: Accumulator, rows: Rows, group: Array, points: _Points, weight: Array, response: Array
    ) -> None:
        """The other rows go too, with no weight, so that every pass has the same levels."""
        if not isinstance(points.places, slice):
            y = response_of(rows, self._spec)
            weight = _among(0.0 * (y if rows.weights is None else rows.weights), points.places, weight)
            response = _among(np.array(y), points.places, response)
        accumulator.add(with_response(rows, self._spec, response, weight), group=group)

    def sums(self) -> Array:
        copies = np.array(self._sums.all)
        return np.hstack([copies[:, :, :TOWARDS].sum(axis=0), copies[:, :, TOWARDS:].max(axis=0)])


def _among(whole: Array, places: Array, values: Array) -> Array:
    whole[places] = values
    return whole


class NewtonStep(_Evaluating):
    """Regresses the working residuals, with the observed curvature as the weight.

    A triangle takes no negative weight. Where the likelihood is not concave, rows get at least their expected
    curvature, and a second accumulator has the `surplus` over the observed.
    """

    def __init__(
        self, evaluation: Evaluation, accumulator: Accumulator, surplus: Accumulator | None, refuge: Array | None,
        starting: Array | None, is_first: bool,
    ) -> None:  # fmt: skip
        """A group's `refuge` is a valid linear predictor if it has yet to give all its rows one, and otherwise NaN.

        The step of a group that is `starting` leads to R's first point.
        """
        super().__init__(evaluation)
        self.row_cost = accumulator.row_cost * (2 if surplus else 1)
        self._accumulator = accumulator
        self._surplus = surplus
        self._refuge = refuge
        self._starting = starting
        self._is_first = is_first

    def _add_sums(self, rows: Rows, points: _Points, sums: Array) -> None:
        super()._add_sums(rows, points, sums)
        if self._is_first:
            add_at(sums, BAD_RESPONSES, points.group[self._family.is_outside(points.y)], NONE)

    def _regress(self, rows: Rows, group: Array, points: _Points, deviance: Array) -> None:
        family = self._family
        score, expected = family.score(points.y, points.link)
        observed = expected if family.is_canonical else family.curvature(points.y, points.link)
        curvature = np.maximum(observed, expected) if self._surplus else observed
        weight, residual = weighed(score, curvature, points.reach, points.change, points.prior)
        is_plain: Array | bool = True
        if not np.isfinite((weight * residual).sum()):  # the step is then taken back
            is_plain = np.isfinite(weight * residual)
            weight, residual = np.where(is_plain, weight, 0.0), np.where(is_plain, residual, 0.0)
        if self._refuge is not None:
            is_drawn = self._draw_into_range(self._refuge[points.group], points, deviance, weight, residual)
            is_plain &= ~is_drawn
        if self._starting is not None:
            is_starting = self._starting[points.group]
            first_weight, response = as_started(family, points.y, points.prior, _ANY_WEIGHTS)
            weight[is_starting], residual[is_starting] = (
                first_weight[is_starting],
                (response - points.link.eta)[is_starting],
            )
            is_plain &= ~is_starting
        for i in self._spec.models[0].offsets:  # which the state takes off again
            residual += rows.numbers[i][points.places]
        self._hand_on(self._accumulator, rows, group, points, weight, residual)
        if self._surplus:
            surplus = np.where(is_plain, curvature - observed, 0.0) * (points.prior if len(points.prior) else 1.0)
            self._hand_on(self._surplus, rows, group, points, surplus, residual)

    def _draw_into_range(
        self, refuge: Array, points: _Points, deviance: Array, weight: Array, residual: Array
    ) -> Array:
        """Aims each row that is outside the range, or nearer its edge, at its refuge. Returns which have one."""
        is_drawn = np.isfinite(refuge)
        is_within = np.isfinite(deviance) & (points.reach >= self._family.reach(refuge))
        weight[is_drawn] = np.where(is_within, _SLACK, 1.0)[is_drawn]
        residual[is_drawn] = np.where(is_within, 0.0, refuge - points.link.eta)[is_drawn]
        return is_drawn


class LastStep(_Evaluating):
    """R's weighted fit of the working responses, which is the model that the tables read."""

    def __init__(self, evaluation: Evaluation, accumulator: Accumulator) -> None:
        """With a `null_predictor` it sums all that a summary needs."""
        super().__init__(evaluation)
        self.row_cost = accumulator.row_cost
        self._accumulator = accumulator

    def _add_sums(self, rows: Rows, points: _Points, sums: Array) -> None:
        super()._add_sums(rows, points, sums)
        family = self._family
        low, high = family.bounds
        add_at(sums, BAD_MEANS, points.group[(points.link.mean < low) | (points.link.mean > high)], NONE)
        if self._evaluation.null_predictor is not None and family.likelihood_term:
            weight = points.prior if len(points.prior) else np.ones(len(points.y))
            # As in R, a weight beside cbind() repeats its row, where otherwise it is the row's trials.
            own = weight if self._spec.trials is None else rows.numbers[self._spec.trials][points.places]
            add_at(sums, TERMS, points.group, weight / own * family.likelihood_term(points.y, own, points.link))

    def _regress(self, rows: Rows, group: Array, points: _Points, _: Array) -> None:
        weight, residual = weighed(*self._family.score(points.y, points.link), points.reach, NONE, points.prior)
        self._hand_on(self._accumulator, rows, group, points, weight, points.link.eta + residual)
