"""A family gives, for rows of weight 1, their deviances and what those say of the linear predictor.

A count of 0 has a deviance at a negative mean too, as the same formula continued, and likewise a proportion of 0 or 1.
So the search for an optimum inside the range cannot be trapped against its edge.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..errors import LmError
from ..kernels.simd import Array
from .links import LINKS, Inverse, Link


@dataclass(frozen=True)
class Totals:
    """For each group."""

    n: Array
    weight: Array
    deviance: Array
    terms: Array  # the sum of the family's `likelihood_term`


@dataclass(frozen=True)
class Family:
    name: str
    links: tuple[str, ...]  # the first is canonical, and the default
    bounds: tuple[float, float]  # of the mean, and of the response
    advice: str  # for a response outside them
    start: Callable[[Array, Array | float], Array]  # means, from the responses and their weights
    deviance: Callable[[Array, Link], Array]
    score: Callable[[Array, Link], tuple[Array, Array]]  # the slope of the log-likelihood, and its expected curvature
    curvature: Callable[[Array, Link], Array]  # the observed one
    variance: Callable[[Link], Array]
    concave_links: tuple[str, ...]  # under which that curvature is never negative
    takes_bounds: bool = False  # whether a response may equal one
    likelihood_term: Callable[[Array, Array, Link], Array] | None = None  # from responses and weights
    log_likelihood: Callable[[Totals], Array] = lambda totals: totals.terms
    has_dispersion: bool = True
    link_name: str = ""

    @property
    def link(self) -> type[Link]:
        return LINKS[self.link_name]

    @property
    def is_canonical(self) -> bool:
        return self.link_name == self.links[0]

    @property
    def is_concave(self) -> bool:
        return self.link_name in self.concave_links

    @property
    def is_linear(self) -> bool:
        """Whether a row's working weight and residual are its own."""
        return (self.name, self.link_name) == ("gaussian", "identity")

    def __reduce__(self) -> tuple[Callable[..., "Family"], tuple[str, str]]:
        """Its functions cannot be pickled, and its names find them again."""
        return family_of, (self.name, self.link_name)

    def is_outside(self, y: Array) -> Array:
        low, high = self.bounds
        return (y < low) | (y > high) if self.takes_bounds else (y <= low) | (y >= high)

    def reach(self, eta: Array) -> Array:
        """About how far each linear predictor can move before its row's curvature is much changed.

        That is 1 in an exponent, and a little more in a huge one, whose own rounding must not count as a move.
        Near a predictor that gives no valid mean, it is the distance from that.
        """
        reach = np.full(len(eta), np.inf) if self.link.has_units else 1 + np.abs(eta) / 100
        for edge in self.link.predictor(np.array(self.bounds)):
            if np.isfinite(edge):
                reach = np.minimum(reach, np.abs(eta - edge))
        return reach


def _times_log(a: Array, b: Array) -> Array:
    """Zero where a is."""
    return a * np.log(np.where(a > 0, b, 1.0))


def _by_outcome(y: Array, of_success: Array, of_failure: Array) -> Array:
    """Their mix in the shares y and 1 - y. An outcome that did not occur adds nothing, even if it could not have."""
    mixed = y * of_success + (1 - y) * of_failure
    if np.isnan(mixed.sum()):
        return np.where(y == 1, of_success, np.where(y == 0, of_failure, mixed))
    return np.asarray(mixed)


def _binomial_deviance(y: Array, link: Link) -> Array:
    failures = 1 - y
    half = -_by_outcome(y, link.log_mean(), link.log_rest())
    if (y * failures).any():
        half += _times_log(y, y) + _times_log(failures, failures)
    return 2 * half


def _binomial_score(y: Array, link: Link) -> tuple[Array, Array]:
    rate = link.rate()
    rest_rate = link.rest_rate()
    return _by_outcome(y, rate, -rest_rate), rate * rest_rate


def _binomial_curvature(y: Array, link: Link) -> Array:
    return _by_outcome(y, link.rate_fall(), link.rest_rate_rise())


def _binomial_term(y: Array, weight: Array, link: Link) -> Array:
    """As in R, the counts are rounded."""
    from scipy.special import gammaln

    trials = np.round(weight)
    successes = np.round(weight * y)
    term = successes * link.log_mean() + (trials - successes) * link.log_rest()
    if (successes * (trials - successes)).any():
        term += gammaln(trials + 1) - gammaln(successes + 1) - gammaln(trials - successes + 1)
    return np.asarray(term)


def _poisson_deviance(y: Array, link: Link) -> Array:
    deviance = 2 * (_times_log(y, y / link.mean) - (y - link.mean))
    return np.where(link.mean < 0, np.nan, deviance) if isinstance(link, Inverse) else deviance  # past its pole


def _poisson_score(y: Array, link: Link) -> tuple[Array, Array]:
    rate = link.rate()
    return (y - link.mean) * rate, link.mean * rate * rate


def _poisson_curvature(y: Array, link: Link) -> Array:
    return link.mean * link.rate() ** 2 + (y - link.mean) * link.rate_fall()


def _poisson_term(y: Array, weight: Array, link: Link) -> Array:
    from scipy.special import gammaln

    return np.where(y == np.round(y), weight * (y * link.log_mean() - link.mean - gammaln(y + 1)), np.nan)


def _gamma_deviance(y: Array, link: Link) -> Array:
    excess = (y - link.mean) / link.mean
    return 2 * (excess - np.where(excess > -0.5, np.log1p(excess), np.log(y / link.mean)))


def _gamma_score(y: Array, link: Link) -> tuple[Array, Array]:
    rate = link.rate()
    return (y - link.mean) / link.mean * rate, rate * rate


def _gamma_curvature(y: Array, link: Link) -> Array:
    ratio = y / link.mean
    return ratio * link.rate() ** 2 + (ratio - 1) * link.rate_fall()


def _gamma_likelihood(totals: Totals) -> Array:
    """As in R, with the dispersion that the deviance gives."""
    from scipy.special import gammaln

    shape = totals.weight / totals.deviance
    return np.asarray(totals.terms + totals.weight * (shape * np.log(shape) - shape - gammaln(shape) - 0.5))


def _gaussian_score(y: Array, link: Link) -> tuple[Array, Array]:
    slope = link.slope()
    return (y - link.mean) * slope, slope * slope


def _gaussian_curvature(y: Array, link: Link) -> Array:
    slope = link.slope()
    return slope * (slope - (y - link.mean) * link.bend())


_BINOMIAL_LINKS = ("logit", "probit", "cloglog", "log", "identity")
_BINOMIAL = Family(
    "binomial",
    links=_BINOMIAL_LINKS,
    bounds=(0.0, 1.0),
    advice="must be a BOOLEAN, or from 0 to 1, and some are negative or above 1. For counts of successes, write "
    "cbind(successes, trials - successes) ~ ..., in which neither can be negative",
    start=lambda y, weight: (weight * y + 0.5) / (weight + 1),
    deviance=_binomial_deviance,
    score=_binomial_score,
    curvature=_binomial_curvature,
    variance=lambda link: link.mean * link.rest(),
    concave_links=_BINOMIAL_LINKS,
    takes_bounds=True,
    likelihood_term=_binomial_term,
    has_dispersion=False,
)
_POISSON = Family(
    "poisson",
    links=("log", "identity", "inverse"),
    bounds=(0.0, np.inf),
    advice="cannot be negative, and some are",
    start=lambda y, _: y + 0.1,
    deviance=_poisson_deviance,
    score=_poisson_score,
    curvature=_poisson_curvature,
    variance=lambda link: link.mean,
    concave_links=("log", "identity"),
    takes_bounds=True,
    likelihood_term=_poisson_term,
    has_dispersion=False,
)
FAMILIES = {
    family.name: family
    for family in (
        Family(
            "gaussian",
            links=("identity", "log", "inverse"),
            bounds=(-np.inf, np.inf),
            advice="",
            start=lambda y, _: y,
            deviance=lambda y, link: (y - link.mean) ** 2,
            score=_gaussian_score,
            curvature=_gaussian_curvature,
            variance=lambda link: np.ones(len(link.mean)),
            concave_links=("identity",),
            likelihood_term=lambda _, weight, __: np.log(weight) / 2,
            log_likelihood=lambda sums: sums.terms - sums.n / 2 * (np.log(2 * np.pi * sums.deviance / sums.n) + 1),
        ),
        _BINOMIAL,
        _POISSON,
        Family(
            "gamma",
            links=("inverse", "log", "identity"),
            bounds=(0.0, np.inf),
            advice="must be positive, and some are zero or negative. With zeros, quasipoisson also models a log mean",
            start=lambda y, _: y,
            deviance=_gamma_deviance,
            score=_gamma_score,
            curvature=_gamma_curvature,
            variance=lambda link: link.mean**2,
            concave_links=("inverse", "log"),
            likelihood_term=lambda y, weight, _: -weight * np.log(y),
            log_likelihood=_gamma_likelihood,
        ),
        replace(_BINOMIAL, name="quasibinomial", likelihood_term=None, has_dispersion=True),
        replace(_POISSON, name="quasipoisson", likelihood_term=None, has_dispersion=True),
    )
}


def family_of(name: str, link: str | None) -> Family:
    family = FAMILIES[name]
    if link is not None and link not in family.links:
        raise LmError(f"The {name} family has no {link} link. Use one of: {', '.join(family.links)}.")
    return replace(family, link_name=link or family.links[0])


LINEAR = family_of("gaussian", "identity")
