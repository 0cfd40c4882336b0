"""The studentized range distribution. SciPy's takes milliseconds a value, and there may be a million.

The chance Q(w) that the range of k standard normals exceeds w is tabulated once, as piecewise
polynomials in log Q. The tail at q is the mean of Q(q s) over s, the estimated standard deviation:
a smooth bump in log s, for which the trapezoidal rule converges geometrically.
"""

import math
from functools import lru_cache

import numpy as np

from .simd import Array, for_kernel, inlined, kernel

_PER_UNIT = 16
_WIDEST = 54  # past this range, Q underflows
_ORDER = 6


@lru_cache(maxsize=64)
def _table(k: float) -> Array:
    from scipy.special import log_ndtr

    w = np.arange(_WIDEST * _PER_UNIT + _ORDER)[:, None] / _PER_UNIT
    top = w / 2 + np.arange(-9, 9.01, 1 / 8)  # the largest of the k values
    below = log_ndtr(top)
    with np.errstate(divide="ignore"):
        some_lower = -np.expm1((k - 1) * np.log1p(-np.exp(log_ndtr(top - w) - below)))
    logs = (k - 1) * below - top**2 / 2 + np.log(some_lower) + math.log(k / 8 / math.sqrt(2 * math.pi))
    values = np.logaddexp.reduce(logs, axis=1)
    intervals = np.arange(_WIDEST * _PER_UNIT)
    nodes = np.maximum(intervals - 2, 0)[:, None] + np.arange(_ORDER)
    powers = (nodes - intervals[:, None]).astype(float)[:, :, None] ** np.arange(_ORDER)
    return np.ascontiguousarray(np.linalg.solve(powers, values[nodes][:, :, None])[:, :, 0])


@inlined
def _tail(table: Array, k: float, q: float, df: float) -> float:
    if not (df > 0.0 and 0.0 <= q < 1e150):
        return 0.0 if df > 0.0 and q > 0.0 else math.nan
    a = df / 2
    scale = (
        a * math.log(a) - a - math.lgamma(a)
        if a < 100
        else math.log(a / (2 * math.pi)) / 2 - (1 - 1 / (30 * a * a)) / (12 * a)
    )
    step = min(0.7 / math.sqrt(2 * df), 0.25 / (1 + math.log(k)))
    middle = -math.log1p(q * q / (2 * df)) / 2
    total = 0.0
    for direction in (1, -1):
        u = middle + min(direction, 0) * step
        s = math.exp(u)
        ratio = math.exp(direction * step)
        while q * s * _PER_UNIT < len(table):
            place = q * s * _PER_UNIT
            interval = int(place)
            log_q = 0.0
            for power in range(_ORDER - 1, -1, -1):
                log_q = log_q * (place - interval) + table[interval, power]
            term = math.exp(scale + log_q + df * (u - (s * s - 1 if df < 1e4 else math.expm1(2 * u)) / 2))
            total += term
            if term <= 1e-11 * total:
                break
            u = u + direction * step
            s = s * ratio
    return min(1.0, 2 * step * total)


@kernel
def _tails(table: Array, k: float, q: Array, df: Array, p: Array) -> None:
    for g in range(q.shape[0]):
        for j in range(q.shape[1]):
            p[g, j] = _tail(table, k, q[g, j], df[g])


def range_tail(q: Array, k: float, df: Array) -> Array:
    """For q [group, item] and df [group]."""
    p = np.empty(q.shape)
    _tails(_table(k), float(k), for_kernel(q), for_kernel(df), p)
    return p


def range_critical(tail: float, k: float, df: Array, low: Array, high: Array) -> Array:
    """The q with that tail, for each df, by secants on the logarithms from two first guesses."""

    def miss(log_q: Array) -> Array:
        return np.asarray(np.log(range_tail(np.exp(log_q)[:, None], k, df)[:, 0] / tail))

    before = np.log(low)
    now = np.log(high)
    missed_before = miss(before)
    for _ in range(50):
        missed = miss(now)
        is_open = np.abs(missed) > 1e-10
        change = np.divide(missed * (now - before), missed - missed_before, out=np.zeros(len(df)), where=is_open)
        if not (np.abs(change) > 1e-11).any():
            break
        before = now
        missed_before = missed
        now = now - change
    return np.asarray(np.exp(now))
