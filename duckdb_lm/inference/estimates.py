"""Linear combinations of coefficients, with classical or robust errors: the piece that all tests share."""

from dataclasses import dataclass

import numpy as np

from ..linalg.lanes import Array
from ..linalg.solve import column_norms, triangulate, unpacked
from ..linalg.student import two_sided
from ..model.block import Block
from ..model.design import NO_SPANS
from ..model.projector import ROUNDING_SLACK
from ..model.system import System
from .distributions import t_critical


@dataclass(frozen=True)
class Estimates:
    value: Array  # [group, item]
    root: Array  # [group, basis, item]; the covariance is root'root
    df: Array

    @property
    def std_error(self) -> Array:
        return np.where(self.value == self.value, column_norms(self.root), np.nan)

    def pick(self, items: slice) -> "Estimates":
        return Estimates(self.value[:, items], self.root[:, :, items], self.df)


def with_errors(block: Block, value: Array, unit_root: Array) -> Estimates:
    """`unit_root` is the root of the classical covariance over σ²."""
    if (sandwich := block.fit.sandwich) is None:
        return Estimates(value, unit_root * block.sigma()[:, None, None], block.residual()[0])
    p = unit_root.shape[1]
    meat = unpacked(sandwich.triangles[block.groups], sandwich.width)
    return Estimates(value, meat[:, :p, :p] @ unit_root, sandwich.df[block.groups])


def coefficients(block: Block) -> Estimates:
    """NaN where aliased."""
    beta, unit_root = block.solution.plain()
    return with_errors(block, np.where(block.solution.aliased, np.nan, beta), unit_root)


def estimate(block: Block, rows: Array) -> tuple[Estimates, Array]:
    """Rows [group, column, item] of shifted columns, applied to the coefficients.

    Also returns each item's distance from the span of the data along each aliased column, in units
    of what rounding allows. Both are linear in the rows.
    """
    solution = block.solution
    z, aliased = solution.vectors[:, :-1] @ rows, solution.aliased[:, :, None]
    unit_root = np.where(aliased, 0.0, z)
    slack = ROUNDING_SLACK / np.sqrt(block.part.census.means[block.groups, :1]) + column_norms(unit_root)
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
    groups, k = value.shape
    if k == 1:
        return np.asarray((value / column_norms(root))[:, 0] ** 2)
    triangle = np.zeros((groups, k + 1, k + 1))
    triangle[:, :k, :k] = triangulate(root)
    solution = System(triangle, np.zeros((groups, k + 1)), NO_SPANS, np.full(k + 1, 2.0**-50), np.ones(groups)).solve()
    z = solution.vectors[:, :-1] @ value[:, :, None]
    return np.where(solution.rank == k, (z[:, :, 0] ** 2).sum(axis=1), np.nan)
