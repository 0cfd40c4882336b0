"""Newton's method for each group: which steps to take, when to stop, and when there is no estimate.

A pass evaluates each group at a trial point, and gives Newton's step from there. It also measures, on every row, the
step that led to the point. A *move* is a row's change of linear predictor in units of `Family.reach`, so the
tolerances hold for any units, weights and number of rows, and for a rare level as for a common one.

Moves of 2.1, 0.4, 0.06 and 0.002 are typical. After that last one the next should be about 0.002², and the point that
it leads to right to 0.002⁴. So the group is *ready*, and sits out until a last pass confirms that move.

The estimate is infinite if some direction moves rows only towards their responses: that is *separation*. Newton's steps
come to point that way and stay long, so a measured step is itself the proof. No rule here looks at another group.

A likelihood that is not concave may have several optima. So a group that started poorly, or did not converge, makes a
second *attempt* from R's own start, and keeps the better one.
"""

from dataclasses import dataclass

import numpy as np

from ...kernels.simd import Array
from ..families import Family
from ..fit import BAD_RESPONSE, NOT_CONVERGED, OK, SEPARATED
from .passes import AGAINST, BAD_MEANS, BAD_RESPONSES, DEVIANCE, NULL_DEVIANCE, RESPONSE, ROWS, TOWARDS, WEIGHT

_MOST_ITERATIONS = 200
_MOST_TO_IMPROVE = 50  # for a second attempt, if the first found an optimum
_MOST_STARTS = 30  # iterations without a point that gives every row a deviance
_NEAR = 0.5  # a whole step's move, after which the observed curvature is trusted
_SHORT = 1e-2  # a move over which the likelihood is as good as quadratic
_SETTLED = 1.5e-4  # a move of Newton's that leaves about 1e-8
_FISHER_MARGIN = 25.0  # over that, where the last fit's step is not Newton's and may enlarge what is left
_NEAR_MISSES = 3  # short moves that do not settle. By then Newton's would have, so they are rounding
_DEVIANCE_ROUNDING = 1e-10  # relative. That of an exact fit is not, but there every move is short
_RUNNING_OFF = 1e-3  # a move towards a response that can prove separation
_UNMOVED = 1e-11  # of that move: the rounding in a row that the step should leave alone
_HARDLY_MOVED = 1e-6  # the same, once the vanishing weights have taken a column with them
_POOR_START = 10.0  # times the deviance of a constant mean


@dataclass(frozen=True)
class Start:
    """For each group. Coefficients are those of the shifted columns, padded with zeros."""

    coefficients: Array
    rank: Array
    constant: Array  # the coefficients of a linear predictor of 1, or zeros if the model has no constant
    offset: Array  # the mean of the offsets
    is_fitted: Array


@dataclass(frozen=True)
class _Attempt:
    """Where each group was ready. The deviance is infinite if it did not converge."""

    coefficients: Array
    step: Array
    deviance: Array

    @staticmethod
    def empty(start: Start) -> "_Attempt":
        return _Attempt(np.zeros_like(start.coefficients), np.zeros_like(start.coefficients), np.zeros(len(start.rank)))


class Search:
    def __init__(self, start: Start, family: Family) -> None:
        count = len(start.rank)
        self.coefficients = start.coefficients.copy()  # the trial point
        self.step = start.coefficients.copy()  # which led to it
        self.status = np.full(count, OK)
        self.iterations = np.ones(count)
        self.has_rows = np.ones(count, bool)  # besides those of separated levels
        self.null_predictor = np.full(count, np.nan)
        self._family = family
        self._start = start
        self._settled = _SETTLED if family.is_canonical else _SETTLED / _FISHER_MARGIN
        self._deviance = np.full(count, np.inf)  # at the last point that was accepted
        self._rank = start.rank.copy()  # which no point may lose
        self._near_misses = np.zeros(count, int)
        self._is_alive = start.is_fitted.copy()
        self._may_restart = np.ones(count, bool)
        self._is_outside = np.zeros(count, bool)  # whether no point has yet given every row a deviance
        self._is_newton, self._is_ready, self._is_settled = np.zeros((3, count), bool)
        self._allowed = np.full(count, _MOST_ITERATIONS)
        self._began = np.zeros(count)  # the iterations before this attempt
        self._was_shortened, self._started_poorly, self._is_second_attempt, self._is_starting = np.zeros(
            (4, count), bool
        )
        self._first_attempt = None if family.is_concave else _Attempt.empty(start)

    @property
    def nbytes(self) -> int:
        """With its start, any first attempt, and a pass's steps."""
        return 7 * self.step.nbytes + 200 * len(self.step)

    @property
    def alive(self) -> Array:
        return self._is_alive.copy()

    @property
    def busy(self) -> Array:
        """The groups that need another of Newton's steps."""
        return self._is_alive & ~self._is_ready

    @property
    def is_done(self) -> bool:
        return bool(self._is_settled[self._is_alive].all())

    @property
    def wants_null_deviance(self) -> bool:
        return bool((self.busy & self._may_restart & np.isfinite(self.null_predictor)).any())

    @property
    def refuge(self) -> Array | None:
        """As for `NewtonStep`, or None if no busy group needs one."""
        return np.where(self._is_outside, self.null_predictor, np.nan) if (self.busy & self._is_outside).any() else None

    @property
    def starting(self) -> Array | None:
        """The groups that begin their second attempt, or None."""
        return self._is_starting if self._is_starting.any() else None

    def is_near(self, sums: Array) -> Array:
        return np.asarray(~self._was_shortened & (_longest_move(sums) <= _NEAR))

    def update(self, sums: Array, step: Array, rank: Array, lost_rows: Array) -> None:
        """After a pass over the busy groups. Those that have since `lost_rows` to separated levels are tried again."""
        self._fail(self.busy & (sums[:, BAD_RESPONSES] > 0), BAD_RESPONSE)
        self.has_rows[self.busy] = sums[self.busy, ROWS] > 0
        self._fail(~self.has_rows, SEPARATED)
        self._rank[lost_rows] = 0
        tried = self.busy & ~lost_rows & ~self._is_starting
        self._take(self._is_starting, step)
        self._is_starting = np.zeros_like(tried)
        self._fail(tried & self._shows_separation(sums, rank), SEPARATED)
        self._fail(tried & self._is_past_edge(sums), NOT_CONVERGED)
        chosen = tried & self._is_alive
        was_drawn = chosen & self._is_outside  # so its step is not Newton's, but one into the range
        self._is_outside[chosen] = (np.isinf(self._deviance) & ~np.isfinite(sums[:, DEVIANCE]))[chosen]
        is_accepted = chosen & ~was_drawn & self._is_acceptable(sums, rank)
        self._deviance[is_accepted] = sums[is_accepted, DEVIANCE]
        self._rank[is_accepted] = rank[is_accepted]
        has_point = np.isfinite(self._deviance)
        moved = _longest_move(sums)
        self._shorten(chosen & has_point & ~is_accepted, moved)
        self._take(is_accepted | (was_drawn & self._is_outside), step)
        self._is_newton[chosen] = is_accepted[chosen]
        self._restart_poor_starts(chosen, sums)
        self._is_ready |= chosen & self._is_newton & (moved**2 <= self._settled / 1.5)
        self.iterations += chosen
        self._fail(self.iterations - self._began > np.where(has_point, self._allowed, _MOST_STARTS), NOT_CONVERGED)
        if self._first_attempt:
            self._end_attempts(self._first_attempt, tried)

    def confirm(self, sums: Array, rank: Array) -> None:
        """After a last pass. A group that is not settled is busy again, at the same point."""
        chosen = self._is_alive & ~self._is_settled
        moved = _longest_move(sums)
        is_near = chosen & (moved <= _SHORT) & (sums[:, AGAINST] >= _SHORT * sums[:, TOWARDS])
        self._near_misses += is_near
        is_settled = chosen & ((moved <= self._settled) | (is_near & (self._near_misses >= _NEAR_MISSES)))
        self._fail(is_settled & ((sums[:, BAD_MEANS] > 0) | (rank < self._rank)), NOT_CONVERGED)
        self._is_settled |= is_settled
        self._is_ready = self._is_settled.copy()

    def _shows_separation(self, sums: Array, rank: Array) -> Array:
        unmoved = np.where(rank < self._rank, _HARDLY_MOVED, _UNMOVED) * sums[:, TOWARDS]
        is_sound = np.isfinite(sums[:, DEVIANCE])
        return np.asarray(is_sound & (sums[:, TOWARDS] > _RUNNING_OFF) & (sums[:, AGAINST] <= unmoved))

    def _is_past_edge(self, sums: Array) -> Array:
        """No means within the range have a negative deviance, so the optimum is not among them."""
        return np.asarray(sums[:, DEVIANCE] < -_DEVIANCE_ROUNDING * np.abs(sums[:, RESPONSE]))

    def _is_acceptable(self, sums: Array, rank: Array) -> Array:
        """Whether the trial point is at least as good as the last. A short step is, whatever rounding says."""
        deviance = sums[:, DEVIANCE]
        is_better = (deviance <= self._deviance * (1 + _DEVIANCE_ROUNDING)) | (sums[:, AGAINST] <= _SHORT)
        return np.asarray(np.isfinite(deviance) & (rank >= self._rank) & is_better)

    def _shorten(self, groups: Array, moved: Array) -> None:
        """Halves the step, or for a very long one takes the square root of its length."""
        least = 0.5 if self._family.link.has_units else 1e-8  # there a long move only means that it ended near an edge
        kept = np.clip(np.nan_to_num(moved[groups] ** -0.5), least, 0.5)[:, None]
        self.coefficients[groups] -= (1 - kept) * self.step[groups]
        self.step[groups] *= kept
        self._was_shortened[groups] = True

    def _take(self, groups: Array, step: Array) -> None:
        self.step[groups] = step[groups]
        self.coefficients[groups] += step[groups]
        self._was_shortened[groups] = False

    def _restart_poor_starts(self, chosen: Array, sums: Array) -> None:
        """From the constant mean, once. Down an exponential, Newton's method moves only 1 at a time."""
        knows_null = chosen & np.isfinite(self.null_predictor)
        mean = self._family.link.predictor(sums[:, RESPONSE] / sums[:, WEIGHT])
        self.null_predictor[chosen & ~knows_null] = mean[chosen & ~knows_null]
        # Where there may be several optima, a start that is worse than the constant may lead to the wrong one.
        allowed = sums[:, NULL_DEVIANCE] * (_POOR_START if self._family.is_concave else 1.0)
        is_poor = np.isinf(self._deviance) | (knows_null & (self._deviance > allowed))
        has_constant = self._start.constant.any(axis=1) | (not self._family.link.has_units)
        is_far = _longest_move(sums) > _SHORT
        if not self._family.is_concave:  # where a step is also short on a plateau
            is_far |= self._deviance > allowed * (1 + _SHORT)
        groups = chosen & self._may_restart & is_poor & is_far & has_constant & np.isfinite(self.null_predictor)
        self._may_restart &= ~(groups | knows_null)
        self._started_poorly |= groups
        self._move_to(groups, (self.null_predictor - self._start.offset)[groups, None] * self._start.constant[groups])

    def _move_to(self, groups: Array, coefficients: Array) -> None:
        self.coefficients[groups] = self.step[groups] = coefficients
        self._deviance[groups] = np.inf
        self._is_newton[groups] = self._is_outside[groups] = self._is_ready[groups] = False

    def _end_attempts(self, first: _Attempt, tried: Array) -> None:
        has_failed = self.status == NOT_CONVERGED
        has_ended = tried & (has_failed | self._is_ready)
        deviance = np.where(has_failed, np.inf, self._deviance)
        was_better = has_ended & self._is_second_attempt & (first.deviance < deviance)
        self.coefficients[was_better], self.step[was_better] = first.coefficients[was_better], first.step[was_better]
        self._deviance[was_better] = first.deviance[was_better]
        self._is_ready[was_better] = self._is_newton[was_better] = True
        self._allowed[has_ended] = _MOST_ITERATIONS
        first.deviance[has_ended] = np.inf  # so that it is not taken up twice

        again = has_ended & ~self._is_second_attempt & (self._started_poorly | has_failed)
        first.coefficients[again], first.step[again] = self.coefficients[again], self.step[again]
        first.deviance[again] = deviance[again]
        self._allowed[again & ~has_failed] = _MOST_TO_IMPROVE
        self._began[again] = self.iterations[again]
        self._is_second_attempt |= again
        self._is_starting = again
        self._may_restart &= ~again
        self._move_to(again, np.zeros_like(self.coefficients[again]))

        self.status[was_better | again] = OK
        self._is_alive |= was_better | again

    def _fail(self, groups: Array, status: int) -> None:
        self.status[groups & self._is_alive] = status
        self._is_alive &= ~groups


def _longest_move(sums: Array) -> Array:
    return np.asarray(np.maximum(sums[:, TOWARDS], sums[:, AGAINST]))
