"""A link gives the means of linear predictors, in each of the forms that keep their digits when those are extreme."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..kernels.simd import Array

_LARGEST_POWER = 700.0  # of e


@dataclass
class Link:
    """Its properties are NaN where a family could not have the mean."""

    eta: Array
    has_limits: ClassVar[bool] = True  # whether the mean only approaches some value, as the predictor runs off
    has_units: ClassVar[bool] = False  # whether the predictor's size depends on the response's units

    @staticmethod
    def predictor(mean: Array) -> Array:
        raise NotImplementedError

    @staticmethod
    def sides(y: Array) -> Array:
        """1 for a response that is fitted ever better as its predictor rises, -1 as it falls, and otherwise 0."""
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

    def bend(self) -> Array | float:
        """The mean's second derivative, over its first."""
        raise NotImplementedError

    def rate_fall(self) -> Array:
        """The slope of `rate`, negated."""
        rate = self.rate()
        return rate * (rate - self.bend())

    def rest(self) -> Array:
        return 1 - self.mean

    def rest_rate(self) -> Array:
        """The slope, over one less the mean."""
        return self.slope() / self.rest()

    def rest_rate_rise(self) -> Array:
        """The slope of `rest_rate`."""
        rate = self.rest_rate()
        return rate * (rate + self.bend())

    def log_mean(self) -> Array:
        return np.log(self.mean)

    def log_rest(self) -> Array:
        return np.log1p(-self.mean)


class Identity(Link):
    has_limits = False
    has_units = True

    @staticmethod
    def predictor(mean: Array) -> Array:
        return mean

    @staticmethod
    def sides(y: Array) -> Array:
        return np.zeros(len(y), np.int8)

    def _mean(self) -> Array:
        return self.eta

    def slope(self) -> Array:
        return np.ones(len(self.eta))

    def bend(self) -> float:
        return 0.0


class Inverse(Link):
    has_units = True

    @staticmethod
    def predictor(mean: Array) -> Array:
        return 1 / mean

    @staticmethod
    def sides(y: Array) -> Array:
        return np.asarray(y == 0).view(np.int8)

    def _mean(self) -> Array:
        return 1 / self.eta

    def rate(self) -> Array:
        return -self.mean

    def bend(self) -> Array:
        return -2 * self.mean


class Log(Link):
    @staticmethod
    def predictor(mean: Array) -> Array:
        return np.log(mean)

    @staticmethod
    def sides(y: Array) -> Array:
        return -(y <= 0).view(np.int8)

    def _mean(self) -> Array:
        return np.exp(self.eta)

    def rate(self) -> Array:
        return np.ones(len(self.eta))

    def bend(self) -> float:
        return 1.0

    def rest(self) -> Array:
        return -np.expm1(self.eta)

    def log_mean(self) -> Array:
        return self.eta

    def log_rest(self) -> Array:
        return np.log(self.rest())


class _OfProbability(Link):
    """Works from the logarithms of the mean and of its rest."""

    @staticmethod
    def sides(y: Array) -> Array:
        return (y >= 1).view(np.int8) - (y <= 0).view(np.int8)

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

    def bend(self) -> Array:
        return -self.eta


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

    def bend(self) -> Array:
        return 1 + self._log_rest

    def rest_rate_rise(self) -> Array:
        return self.rest_rate()


LINKS: dict[str, type[Link]] = {
    "identity": Identity,
    "log": Log,
    "logit": Logit,
    "probit": Probit,
    "cloglog": ComplementaryLogLog,
    "inverse": Inverse,
}
