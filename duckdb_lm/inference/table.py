"""What every statistic of models is built from: its table, linear combinations of coefficients, and their tests."""

from dataclasses import dataclass

import numpy as np

from ..kernels.distributions import two_sided
from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..model.block import Block
from ..model.names import Text
from ..model.projector import ROUNDING_SLACK

_EPSILON = 2.0**-52


@dataclass(frozen=True)
class Table:
    """Each column broadcasts to [group, row]. NaN stands for NULL."""

    rows: int
    columns: list[Array | Text]
    keep: Array | None = None  # [group, row], where groups differ in the rows that they have


def t_critical(df: Array, tail: float | Array) -> Array:
    """The t with `tail` in the two tails together. NaN where df is not positive."""
    from scipy.special import stdtrit

    distinct, place = (df, slice(None)) if len(df) == 1 else np.unique(df, return_inverse=True)
    return np.asarray(-stdtrit(np.where(distinct > 0, distinct, np.nan), tail / 2)[place])


def f_tail(f: Array, df: Array, df_residual: Array) -> Array:
    """For f and df [group, row], and df_residual [group]."""
    df = np.broadcast_to(df, f.shape)
    p = two_sided(np.sqrt(np.where(df == 1, f, np.nan)), df_residual)
    if (several := (df > 1) & (f == f)).any():
        from scipy.special import fdtrc

        p[several] = fdtrc(df[several], np.broadcast_to(df_residual[:, None], f.shape)[several], f[several])
    return p


@dataclass(frozen=True)
class Quantities:
    value: Array  # [group, item]
    root: Array  # [group, basis, item]; the covariance is root'root
    df: Array
    noise: Array | None = None  # a like root, of the robust covariance that rounding alone could give

    @property
    def std_error(self) -> Array:
        """NaN where there is no value, or where a robust error is zero but for rounding."""
        error = np.where(self.value == self.value, column_norms(self.root), np.nan)
        return error if self.noise is None else np.where(error < column_norms(self.noise), np.nan, error)

    def pick(self, items: slice) -> "Quantities":
        noise = None if self.noise is None else self.noise[:, :, items]
        return Quantities(self.value[:, items], self.root[:, :, items], self.df, noise)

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


def with_errors(block: Block, value: Array, unit_root: Array) -> Quantities:
    covariance = block.covariance
    return Quantities(value, covariance.root(unit_root), covariance.df, covariance.noise(unit_root))


def coefficients(block: Block) -> Quantities:
    """NaN where undetermined."""
    beta, unit_root = block.solution.plain()
    return with_errors(block, np.where(block.undetermined(), np.nan, beta), unit_root)


def estimate(block: Block, rows: Array) -> tuple[Quantities, Array]:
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
