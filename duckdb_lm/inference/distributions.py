"""Tail areas and critical values, for arrays with a leading axis of groups."""

import numpy as np

from ..kernels.simd import Array
from ..kernels.student import two_sided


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
