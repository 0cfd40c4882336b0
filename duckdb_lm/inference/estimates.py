"""Linear combinations of coefficients, with classical or robust errors: what all tests are built on."""

from dataclasses import dataclass

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms, triangulate
from ..kernels.student import two_sided
from ..model.block import Block
from ..model.design import NO_SPANS
from ..model.projector import ROUNDING_SLACK
from ..model.system import System
from .distributions import t_critical

_EPSILON = 2.0**-52


@dataclass(frozen=True)
class Estimates:
    value: Array  # [group, item]
    root: Array  # [group, basis, item]; the covariance is root'root
    df: Array
    noise: Array | None = None  # a like root, of the robust covariance that rounding alone could give

    @property
    def std_error(self) -> Array:
        """NaN where there is no value, or where a robust error is zero but for rounding."""
        error = np.where(self.value == self.value, column_norms(self.root), np.nan)
        return error if self.noise is None else np.where(error < column_norms(self.noise), np.nan, error)

    def pick(self, items: slice) -> "Estimates":
        noise = None if self.noise is None else self.noise[:, :, items]
        return Estimates(self.value[:, items], self.root[:, :, items], self.df, noise)

    def pair_errors(self, k: int) -> Array:
        """The errors of the differences within each run of k items, [group, pair], in `np.triu_indices` order."""
        error, lost = _pair_lengths(self.root, k)
        if self.noise is None:
            return error
        return np.where(error < np.maximum(lost, _pair_lengths(self.noise, k)[0]), np.nan, error)


def _pair_lengths(root: Array, k: int) -> tuple[Array, Array]:
    """The lengths of the differences of columns, and the lengths that are lost in the rounding of this sum."""
    groups, _, items = root.shape
    first, second = np.triu_indices(k, 1)
    # Lengths come from inner products, so what all the k columns share is taken out first.
    root = root.reshape(groups, -1, items // k, k).transpose(0, 2, 1, 3)
    root = root - root[..., :1]
    scale = np.abs(root).max(axis=(1, 2, 3), keepdims=True) + 1e-300
    inner = np.ascontiguousarray((root / scale).transpose(0, 1, 3, 2)) @ (root / scale)
    apart = inner[:, :, first, first] + inner[:, :, second, second]
    squares = np.maximum(apart - 2 * inner[:, :, first, second], 0)
    length, lost = (np.sqrt(each).reshape(groups, -1) * scale[:, 0, 0] for each in (squares, 64 * _EPSILON * apart))
    return length, lost


def score_noise(block: Block) -> Array:
    """For each group, the robust error that rounding alone can give an estimate whose classical error is sigma."""
    norms = column_norms(block.system.triangle)
    if block.system.hidden is not None:
        norms = np.hypot(norms, block.system.hidden)
    # A residual, or a coordinate in the basis, is rounded in proportion to the terms that were summed for it.
    summed = (np.abs(block.solution.vectors) @ norms[:, :-1, None])[:, :, 0]
    condition = np.where(block.solution.aliased, 0.0, summed[:, :-1]).max(axis=1, initial=1.0)
    size = norms[:, -1] + summed[:, -1] + condition * block.residual()[1]
    # The bound keeps the errors of an exact fit, which are all as small as its sigma.
    return np.asarray(np.minimum(_EPSILON * (64 + np.sqrt(block.n)) * size, 1e-3 * block.sigma()))


def error_df(block: Block) -> Array:
    """The degrees of freedom of each group's tests."""
    sandwich = block.fit.sandwich
    return block.residual()[0] if sandwich is None else sandwich.df[block.groups]


def with_errors(block: Block, value: Array, unit_root: Array) -> Estimates:
    """`unit_root` is the root of the classical covariance over σ²."""
    if (sandwich := block.fit.sandwich) is None:
        return Estimates(value, unit_root * block.sigma()[:, None, None], error_df(block))
    root = sandwich.roots(block.groups, unit_root.shape[1]) @ unit_root
    return Estimates(value, root, error_df(block), unit_root * score_noise(block)[:, None, None])


def coefficients(block: Block) -> Estimates:
    """NaN where undetermined."""
    beta, unit_root = block.solution.plain()
    return with_errors(block, np.where(block.undetermined(), np.nan, beta), unit_root)


def estimate(block: Block, rows: Array) -> tuple[Estimates, Array]:
    """Rows [group, column, item] of shifted columns, applied to the coefficients.

    Also returns each item's distance from the span of the data along each aliased column, in units
    of what rounding allows. Both are linear in the rows.
    """
    solution = block.solution
    z = solution.vectors[:, :-1] @ rows
    aliased = solution.aliased[:, :, None]
    unit_root = np.where(aliased, 0.0, z)
    slack = ROUNDING_SLACK / np.sqrt(block.part.index.means[block.groups, :1]) + column_norms(unit_root)
    allowed = solution.limits * slack.max(axis=1, keepdims=True) + 1e-300
    if aliased.any():  # z has rounding of its own, even where a column of zeros allows none
        allowed += 1e-12 * (np.abs(solution.vectors[:, :-1]) @ np.abs(rows)).max(axis=2)
    value = (solution.shifted_coefficients()[:, None] @ rows)[:, 0]
    return with_errors(block, value, unit_root), np.where(aliased, z / allowed[:, :, None], 0.0)


def t_test(value: Array, std_error: Array, df: Array) -> list[Array]:
    t = value / std_error
    return [t, two_sided(t, df)]


def interval(value: Array, std_error: Array, df: Array, level: float) -> list[Array]:
    margin = t_critical(df, 1 - level)[:, None] * std_error
    return [value - margin, value + margin]


def wald(value: Array, root: Array) -> Array:
    """value' (root'root)⁻¹ value for each group, or NaN where that covariance is singular."""
    if value.shape[1] == 1:
        return np.asarray((value / column_norms(root))[:, 0] ** 2)
    inverse, is_kept = _whitening(root)
    z = inverse @ value[:, :, None]
    return np.where(is_kept.all(axis=1), (z[:, :, 0] ** 2).sum(axis=1), np.nan)


def robust_wald(block: Block, value: Array, unit_root: Array, given: int = 0) -> tuple[Array, Array]:
    """Each group's Wald F under its robust covariance, and the number of restrictions.

    The test is of what the items add to the first `given`. Items of aliased coefficients, whose roots are zero, do
    not count. F is NaN if the error of any combination of the items is zero but for rounding.
    """
    sandwich = block.fit.sandwich
    assert sandwich
    # Once the items are uncorrelated under classical errors, all their combinations have the same noise.
    classical, is_counted = _whitening(unit_root)
    root = sandwich.roots(block.groups, unit_root.shape[1]) @ (unit_root @ classical.transpose(0, 2, 1))
    robust, is_kept = _whitening(root)
    z = (robust @ (classical @ value[:, :, None]))[:, given:, 0]
    is_supported = (
        (is_kept == unit_root.any(axis=1)).all(axis=1)
        & (is_kept.sum(axis=1) <= sandwich.max_rank[block.groups])
        & (((robust * score_noise(block)[:, None, None]) ** 2).sum(axis=(1, 2)) < 1)
    )
    df = is_counted[:, given:].sum(axis=1).astype(float)
    return np.where(is_supported, (z**2).sum(axis=1) / df, np.nan), df


def _whitening(root: Array) -> tuple[Array, Array]:
    """Rows that combine each item with those before it, so that the covariance root'root becomes the identity.

    Also returns which items are independent of those before them. The others have rows of zeros.
    """
    groups, _, k = root.shape
    triangle = np.zeros((groups, k + 1, k + 1))
    triangle[:, :k, :k] = triangulate(root)
    solution = System(triangle, np.zeros((groups, k + 1)), NO_SPANS, np.full(k + 1, 2.0**-50), np.ones(groups)).solve()
    return np.where(solution.aliased[:, :, None], 0.0, solution.vectors[:, :-1]), ~solution.aliased
