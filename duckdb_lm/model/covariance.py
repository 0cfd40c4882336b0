"""The covariance of a block's coefficients, classical or robust, and the tests that come from it.

Each method takes some *items*, which are linear in the coefficients. Their `unit_root`, [group, basis, item], has their
coordinates in the fit's orthonormal basis. So unit_root'unit_root is their classical covariance at a scale of 1.
"""

from dataclasses import dataclass

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms, triangulate
from .design import NO_SPANS
from .system import System

NORMAL_DF = 1e18  # with so many degrees of freedom, t is normal to the last digit


@dataclass(frozen=True)
class Covariance:
    """The classical one."""

    scale: Array  # the root of the dispersion
    df: Array  # of the tests

    def root(self, unit_root: Array) -> Array:
        return np.asarray(unit_root * self.scale[:, None, None])

    def noise(self, unit_root: Array) -> Array | None:
        """A like root, of the covariance that rounding alone could give, if that can matter."""
        return None

    def for_rows(self) -> tuple[Array, Array]:
        """The triangle that `root` multiplies by, or an empty one for the scale; and the `noise` of a unit vector."""
        return np.empty((len(self.df), 0, 0)), np.zeros(len(self.df))

    def sum_of_squares(self, value: Array, unit_root: Array) -> Array:
        """What the residuals' would gain if the items were held at zero."""
        return wald(value, unit_root)

    def test(self, value: Array, unit_root: Array, given: int = 0) -> tuple[Array, Array]:
        """Wald's F for what the items add to the first `given`, and the number of restrictions.

        Items of aliased coefficients, whose roots are zero, do not count.
        """
        whitening, is_counted = _whitening(unit_root)
        z = (whitening @ value[:, :, None])[:, given:, 0] / self.scale[:, None]
        df = is_counted[:, given:].sum(axis=1).astype(float)
        return (z**2).sum(axis=1) / df, df


@dataclass(frozen=True)
class RobustCovariance(Covariance):
    triangle: Array  # S, such that the covariance is (S unit_root)'(S unit_root)
    max_rank: Array  # the most restrictions that it can support
    rounding: Array  # the robust error that rounding alone can give an item whose unit root has length 1

    def root(self, unit_root: Array) -> Array:
        return np.asarray(self.triangle @ unit_root)

    def noise(self, unit_root: Array) -> Array:
        return np.asarray(unit_root * self.rounding[:, None, None])

    def for_rows(self) -> tuple[Array, Array]:
        return self.triangle, self.rounding

    def sum_of_squares(self, value: Array, unit_root: Array) -> Array:
        return np.full(len(value), np.nan)

    def test(self, value: Array, unit_root: Array, given: int = 0) -> tuple[Array, Array]:
        """F is NaN if the error of any combination of the items is zero but for rounding."""
        # Once the items are uncorrelated under classical errors, all their combinations have the same noise.
        classical, is_counted = _whitening(unit_root)
        robust, is_kept = _whitening(self.root(unit_root @ classical.transpose(0, 2, 1)))
        z = (robust @ (classical @ value[:, :, None]))[:, given:, 0]
        is_supported = (
            (is_kept == unit_root.any(axis=1)).all(axis=1)
            & (is_kept.sum(axis=1) <= self.max_rank)
            & ((self.noise(robust) ** 2).sum(axis=(1, 2)) < 1)
        )
        df = is_counted[:, given:].sum(axis=1).astype(float)
        return np.where(is_supported, (z**2).sum(axis=1) / df, np.nan), df


def wald(value: Array, root: Array) -> Array:
    """value' (root'root)⁻¹ value for each group, or NaN where that covariance is singular."""
    if value.shape[1] == 1:
        return np.asarray((value / column_norms(root))[:, 0] ** 2)
    inverse, is_kept = _whitening(root)
    z = inverse @ value[:, :, None]
    return np.where(is_kept.all(axis=1), (z[:, :, 0] ** 2).sum(axis=1), np.nan)


def _whitening(root: Array) -> tuple[Array, Array]:
    """Rows that combine each item with those before it, so that the covariance root'root becomes the identity.

    Also returns which items are independent of those before them. The others have rows of zeros.
    """
    groups, _, k = root.shape
    triangle = np.zeros((groups, k + 1, k + 1))
    triangle[:, :k, :k] = triangulate(root)
    solution = System(triangle, np.zeros((groups, k + 1)), NO_SPANS, np.full(k + 1, 2.0**-50), np.ones(groups)).solve()
    return solution.inverse(), ~solution.aliased
