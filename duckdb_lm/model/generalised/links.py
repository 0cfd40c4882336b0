"""A link gives the means of linear predictors, in each of the forms that keep their digits when those are extreme."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...kernels.simd import Array

_LARGEST_POWER = 700.0  # of e


@dataclass
class Link:
    """Its properties are NaN where a family could not have the mean."""

    eta: Array
    limits: ClassVar[tuple[float, float]] = (-np.inf, np.inf)  # of the mean, as the predictor falls and rises

    @staticmethod
    def predictor(mean: Array) -> Array:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self.mean = self._mean()

    def _mean(self) -> Array:
        raise NotImplementedError

    def slope(self) -> Array:
        """Of the mean."""
        return self.mean * self.rate()

    def rate(self) -> Array:
        """The slope of the mean's logarithm."""
        return self.slope() / self.mean

    def rest(self) -> Array:
        return 1 - self.mean

    def rest_rate(self) -> Array:
        """The slope, over one less the mean."""
        return self.slope() / self.rest()

    def log_mean(self) -> Array:
        return np.log(self.mean)

    def log_rest(self) -> Array:
        return np.log1p(-self.mean)


class Identity(Link):
    @staticmethod
    def predictor(mean: Array) -> Array:
        return mean

    def _mean(self) -> Array:
        return self.eta

    def slope(self) -> Array:
        return np.ones(len(self.eta))


class Inverse(Link):
    @staticmethod
    def predictor(mean: Array) -> Array:
        return 1 / mean

    def _mean(self) -> Array:
        return 1 / self.eta

    def rate(self) -> Array:
        return -self.mean


class Log(Link):
    limits = (0.0, np.inf)

    @staticmethod
    def predictor(mean: Array) -> Array:
        return np.log(mean)

    def _mean(self) -> Array:
        return np.exp(self.eta)

    def rate(self) -> Array:
        return np.ones(len(self.eta))

    def rest(self) -> Array:
        return -np.expm1(self.eta)

    def log_mean(self) -> Array:
        return self.eta

    def log_rest(self) -> Array:
        return np.log(self.rest())


class _OfProbability(Link):
    """Works from the logarithms of the mean and of its rest."""

    limits = (0.0, 1.0)

    def _logarithms(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _mean(self) -> Array:
        self._log_mean, self._log_rest = self._logarithms()
        return np.exp(self._log_mean)

    def rest(self) -> Array:
        return np.exp(self._log_rest)

    def log_mean(self) -> Array:
        return self._log_mean

    def log_rest(self) -> Array:
        return self._log_rest


class Logit(_OfProbability):
    @staticmethod
    def predictor(mean: Array) -> Array:
        return np.log(mean / (1 - mean))

    def _logarithms(self) -> tuple[Array, Array]:
        below = np.minimum(self.eta, 0.0)
        above = below - self.eta
        shared = np.log1p(np.exp(below + above))
        return below - shared, above - shared

    def rate(self) -> Array:
        return self.rest()

    def rest_rate(self) -> Array:
        return self.mean


class Probit(_OfProbability):
    @staticmethod
    def predictor(mean: Array) -> Array:
        from scipy.special import ndtri

        return np.asarray(ndtri(mean))

    def _logarithms(self) -> tuple[Array, Array]:
        from scipy.special import log_ndtr

        self._log_slope = -0.5 * (self.eta**2 + np.log(2 * np.pi))
        log_tail = log_ndtr(-np.abs(self.eta))
        log_bulk = np.log1p(-np.exp(log_tail))
        return np.where(self.eta < 0, log_tail, log_bulk), np.where(self.eta < 0, log_bulk, log_tail)

    def rate(self) -> Array:
        return np.exp(self._log_slope - self._log_mean)

    def rest_rate(self) -> Array:
        return np.exp(self._log_slope - self._log_rest)


class ComplementaryLogLog(_OfProbability):
    @staticmethod
    def predictor(mean: Array) -> Array:
        return np.log(-np.log1p(-mean))

    def _logarithms(self) -> tuple[Array, Array]:
        hazard = np.exp(np.minimum(self.eta, _LARGEST_POWER))
        log_mean = np.where(hazard < 1, np.log(-np.expm1(-hazard)), np.log1p(-np.exp(-hazard)))
        return np.where(self.eta < -40, self.eta, log_mean), -hazard

    def rate(self) -> Array:
        return np.exp(self.eta - self._log_mean + self._log_rest)

    def rest_rate(self) -> Array:
        return -self._log_rest


LINKS: dict[str, type[Link]] = {
    "identity": Identity,
    "log": Log,
    "logit": Logit,
    "probit": Probit,
    "cloglog": ComplementaryLogLog,
    "inverse": Inverse,
}
