"""The passes that a generalised linear fit iterates with. Each gives working rows to one of least squares."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...kernels.pointers import record_of
from ...kernels.simd import Array, kernel
from ...kernels.update import NO_NUMBERS, add_at
from ...state.passes import Pass, Size, total_size
from ...state.rows import Rows
from ...state.spec import Spec
from ..families import Family
from ..links import Link
from ..projector import Projector
from .separation import SeparatedLevels
from .working import as_started, prior_of, response_of, weighed, with_response

# What a pass finds for each group: sums, and then the longest moves of the last step, in reaches.
ROWS, DEVIANCE, WEIGHT, RESPONSE, BAD_RESPONSES, BAD_MEANS, TERMS, NULL_DEVIANCE, TOWARDS, AGAINST = range(10)
_FIRST_WEIGHTS = (1e-4, 1e4)  # beyond these, the first fit could lose a column
_ANY_WEIGHTS = (1e-200, 1e200)
_SLACK = 1e-6  # the weight of a row that is well within the range, while others are drawn into it


def as_first_step(spec: Spec, family: Family, rows: Rows) -> Rows:
    """A response outside the range is left to the next pass, which knows the groups."""
    y = response_of(rows, spec)
    weight, response = as_started(family, np.array(y), prior_of(rows), _FIRST_WEIGHTS)
    if not np.isfinite(y.sum()):  # so that missing and infinite values are counted as ever
        response = np.where(np.isfinite(y), response, y)
    return with_response(rows, spec, response, weight)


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

    # Its fitted value is the linear predictor, and z the last step's change to that. It has only the groups of the
    # pass, and the others' rows get no weight.
    predictor: Projector
    family: Family
    levels: SeparatedLevels
    null_predictor: Array | None  # for each group, if the deviance of a constant mean is wanted too


@dataclass(frozen=True)
class Evaluated:
    sums: Array
    has_side: list[Array]
    inner: Any  # the state of the wrapped pass, and then its result


class Evaluating(Pass[Evaluated, Evaluated]):
    """Sums the deviance, and measures the last step."""

    def __init__(self, inner: Pass[Any, Any], evaluation: Evaluation) -> None:
        self.row_cost = inner.row_cost
        self.row_bytes = inner.row_bytes
        self._inner = inner
        self._evaluation = evaluation
        self._family = evaluation.family
        self._spec = evaluation.predictor.spec

    def start(self) -> Evaluated:
        sums = np.zeros((len(self._evaluation.predictor.fit.groups), AGAINST + 1))
        return Evaluated(sums, self._evaluation.levels.no_sides(), self._inner.start())

    def add(self, state: Evaluated, rows: Rows) -> None:
        found = self._evaluation.predictor.project(rows, with_z=True)
        y = response_of(rows, self._spec)
        is_used = found.results[0] == found.results[0]
        if rows.weights is not None:
            is_used &= rows.weights > 0
        sides = self._family.link.sides(y)
        places = slice(None) if is_used.all() else np.flatnonzero(is_used)
        levels = self._evaluation.levels
        is_kept = levels.screen(found.group[places], found.codes[places], sides[places], state.has_side)
        if is_kept is not None:
            places = np.flatnonzero(is_used)[is_kept]
        eta = found.results[0][places]
        prior = NO_NUMBERS if rows.weights is None else np.array(rows.weights[places])
        change = np.array(found.z[0, places, 0])
        points = _Points(
            places, found.group[places], np.array(y[places]), prior, self._family.link(eta), self._family.reach(eta),
            change,
        )  # fmt: skip
        deviance = self._family.deviance(points.y, points.link)
        _summarise(points.group, points.y, prior, deviance, sides[places], change, points.reach, state.sums)
        self._add_sums(rows, points, state.sums)
        self._inner.add(state.inner, self._working(replace(rows, group=np.maximum(found.group, 0)), points, deviance))

    def merge(self, state: Evaluated, other: Evaluated) -> None:
        state.sums[:, :TOWARDS] += other.sums[:, :TOWARDS]
        state.sums[:, TOWARDS:] = np.maximum(state.sums[:, TOWARDS:], other.sums[:, TOWARDS:])
        for own, theirs in zip(state.has_side, other.has_side, strict=True):
            own |= theirs
        self._inner.merge(state.inner, other.inner)

    def finish(self, state: Evaluated) -> Evaluated:
        return replace(state, inner=self._inner.finish(state.inner))

    def size(self, state: Evaluated) -> Size:
        return total_size([Size(state.sums.nbytes, f"{len(state.sums):,} groups"), self._inner.size(state.inner)])

    def _add_sums(self, rows: Rows, points: _Points, sums: Array) -> None:
        if (predictors := self._evaluation.null_predictor) is not None:
            null = self._family.link(predictors.take(points.group) if len(predictors) > 1 else predictors)
            deviance = self._family.deviance(points.y, null)
            add_at(sums, NULL_DEVIANCE, points.group, deviance * points.prior if len(points.prior) else deviance)

    @abstractmethod
    def _working(self, rows: Rows, points: _Points, deviance: Array) -> Rows:
        """What the wrapped pass is given."""

    def _weighted(self, rows: Rows, points: _Points, weight: Array, response: Array) -> Rows:
        """The other rows stay, with no weight, so that every pass has the same levels."""
        if not isinstance(points.places, slice):
            y = response_of(rows, self._spec)
            weight = _among(0.0 * (y if rows.weights is None else rows.weights), points.places, weight)
            response = _among(np.array(y), points.places, response)
        return with_response(rows, self._spec, response, weight)


def _among(whole: Array, places: Array, values: Array) -> Array:
    whole[places] = values
    return whole


class NewtonStep(Evaluating):
    """Regresses the working residuals, with the observed curvature as the weight.

    A triangle takes no negative weight. Where the likelihood is not concave, rows get at least their expected
    curvature, and a second view has the *surplus* of that over the observed.
    """

    def __init__(
        self,
        inner: Pass[Any, Any],
        evaluation: Evaluation,
        refuge: Array | None,
        starting: Array | None,
        is_first: bool,
    ) -> None:
        """A group's `refuge` is a valid linear predictor if it has yet to give all its rows one, and otherwise NaN.

        The step of a group that is `starting` leads to R's first point.
        """
        super().__init__(inner, evaluation)
        self._refuge = refuge
        self._starting = starting
        self._is_first = is_first

    def _add_sums(self, rows: Rows, points: _Points, sums: Array) -> None:
        super()._add_sums(rows, points, sums)
        if self._is_first:
            add_at(sums, BAD_RESPONSES, points.group[self._family.is_outside(points.y)], NO_NUMBERS)

    def _working(self, rows: Rows, points: _Points, deviance: Array) -> Rows:
        family = self._family
        score, expected = family.score(points.y, points.link)
        observed = expected if family.is_canonical else family.curvature(points.y, points.link)
        curvature = observed if family.is_concave else np.maximum(observed, expected)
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
        for i in self._spec.model.offsets:  # which the state takes off again
            residual += rows.numbers[i][points.places]
        weights = [weight]
        if not family.is_concave:
            weights.append(np.where(is_plain, curvature - observed, 0.0) * (points.prior if len(points.prior) else 1.0))
        return replace(rows, views=[self._weighted(rows, points, each, residual) for each in weights])

    def _draw_into_range(
        self, refuge: Array, points: _Points, deviance: Array, weight: Array, residual: Array
    ) -> Array:
        """Aims each row that is outside the range, or nearer its edge, at its refuge. Returns which have one."""
        is_drawn = np.isfinite(refuge)
        is_within = np.isfinite(deviance) & (points.reach >= self._family.reach(refuge))
        weight[is_drawn] = np.where(is_within, _SLACK, 1.0)[is_drawn]
        residual[is_drawn] = np.where(is_within, 0.0, refuge - points.link.eta)[is_drawn]
        return is_drawn


class LastStep(Evaluating):
    """R's weighted fit of the working responses, which is the model that the tables read.

    With a `null_predictor` it sums all that a summary needs.
    """

    def _add_sums(self, rows: Rows, points: _Points, sums: Array) -> None:
        super()._add_sums(rows, points, sums)
        family = self._family
        low, high = family.bounds
        add_at(sums, BAD_MEANS, points.group[(points.link.mean < low) | (points.link.mean > high)], NO_NUMBERS)
        if self._evaluation.null_predictor is not None and family.likelihood_term:
            weight = points.prior if len(points.prior) else np.ones(len(points.y))
            # As in R, a weight beside cbind() repeats its row, where otherwise it is the row's trials.
            own = weight if self._spec.trials is None else rows.numbers[self._spec.trials][points.places]
            add_at(sums, TERMS, points.group, weight / own * family.likelihood_term(points.y, own, points.link))

    def _working(self, rows: Rows, points: _Points, deviance: Array) -> Rows:
        weight, residual = weighed(*self._family.score(points.y, points.link), points.reach, NO_NUMBERS, points.prior)
        return self._weighted(rows, points, weight, points.link.eta + residual)
