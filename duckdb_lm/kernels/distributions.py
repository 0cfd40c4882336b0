"""Student's t and the studentized range, for which SciPy is too slow.

With x = df / (df + t²) and a = df / 2, the p-value is the incomplete beta ratio I_x(a, 1/2).

The chance Q(w) that the range of k standard normals exceeds w is tabulated once, as piecewise
polynomials in log Q. The tail at q is the mean of Q(q s) over s, the estimated standard deviation:
a smooth bump in log s, for which the trapezoidal rule converges geometrically.
"""

import math
from functools import lru_cache

import numpy as np

from .simd import Array, for_kernel, inlined, kernel

_ROOT_PI = math.sqrt(math.pi)

_PER_UNIT = 16
_WIDEST = 54  # past this range, Q underflows
_ORDER = 6


def _series(terms: int) -> tuple[float, ...]:
    """Coefficients of s², s⁴, ... in (sinh(s/2) / (s/2)) ** -0.5, by the recurrence for a power of a series."""
    base = [1 / (4**k * math.factorial(2 * k + 1)) for k in range(terms + 1)]
    power = [1.0]
    for n in range(1, terms + 1):
        power.append(sum((0.5 * k - n) * base[k] * power[n - k] for k in range(1, n + 1)) / n)
    return tuple(power[1:])


_SERIES = _series(12)


@inlined
def _gamma_ratio(a: float) -> float:
    """Γ(a + 1/2) / Γ(a). The difference of two lgamma values loses digits for large a."""
    if a < 50.0:
        return math.exp(math.lgamma(a + 0.5) - math.lgamma(a))
    small = 1.0 / (a * a)
    return math.sqrt(a) * math.exp((-1 / 8 + small * (1 / 192 + small * (-1 / 640 + small * 17 / 14336))) / a)


@inlined
def _expansion(a: float, start: float) -> float:
    """The integral from `start` of exp(-(a - 1/4) s) (2 sinh(s/2)) ** -0.5, as incomplete gamma functions."""
    rate = a - 0.25
    z = rate * start
    inverse = 1.0 / rate
    root = math.sqrt(z)
    gamma = total = _ROOT_PI * math.erfc(root)
    edge = math.exp(-z) * root * inverse
    order = 0.5
    for coefficient in _SERIES:
        for _ in range(2):
            gamma = order * inverse * gamma + edge
            edge *= start
            order += 1.0
        total += coefficient * gamma
        if abs(coefficient * gamma) <= 1e-15 * total:
            break
    return total * math.sqrt(inverse)


@inlined
def _fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of I_x(a, b), cleared of divisions and rescaled once a step."""
    older_top = 0.0
    older_bottom = 1.0
    top = 1.0
    bottom = 1.0
    for k in range(500):
        previous = top
        even = a + 2 * k
        down = (even + 1) * (even + 2)
        up = even * (even + 1)
        odd_part = -(a + k) * (a + b + k) * x
        even_part = (k + 1) * (b - k - 1) * x * up
        older_top = up * top + odd_part * older_top
        older_bottom = up * bottom + odd_part * older_bottom
        top = down * older_top + even_part * top
        bottom = down * older_bottom + even_part * bottom
        scale = 1.0 / bottom
        older_top = older_top * down * scale
        older_bottom = older_bottom * down * scale
        top = top * scale
        bottom = 1.0
        if abs(top - previous) <= 1e-14 * top:
            break
    return top / a


@kernel
def _tails(t: Array, df: Array, p: Array) -> None:
    a = -1.0
    constant = 0.0
    for g in range(t.shape[0]):
        if df[g] / 2 != a:
            a = df[g] / 2
            constant = _gamma_ratio(a) / _ROOT_PI
        for j in range(t.shape[1]):
            ratio = t[g, j] * t[g, j] / df[g]
            if not (df[g] > 0.0 and ratio < math.inf):
                p[g, j] = 0.0 if df[g] > 0.0 and ratio == math.inf else math.nan
                continue
            logarithm = math.log1p(ratio)
            x = 1.0 / (1.0 + ratio)
            if a >= 8.0 and logarithm < 1.0:
                p[g, j] = min(1.0, constant * _expansion(a, logarithm))
                continue
            front = constant * math.exp(-a * logarithm) * math.sqrt(ratio * x)
            upper = x < (a + 1.0) / (a + 2.5)
            tail = front * _fraction(a if upper else 0.5, 0.5 if upper else a, x if upper else ratio * x)
            p[g, j] = tail if upper else 1.0 - tail


def two_sided(t: Array, df: Array) -> Array:
    """P(|T| > |t|) for t `[group, item]` and df `[group]`."""
    p = np.empty(t.shape)
    _tails(for_kernel(t), for_kernel(df), p)
    return p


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
def _range_tails(table: Array, k: float, q: Array, df: Array, p: Array) -> None:
    for g in range(q.shape[0]):
        for j in range(q.shape[1]):
            p[g, j] = _tail(table, k, q[g, j], df[g])


def range_tail(q: Array, k: float, df: Array) -> Array:
    """For q [group, item] and df [group]."""
    p = np.empty(q.shape)
    _range_tails(_table(k), float(k), for_kernel(q), for_kernel(df), p)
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
