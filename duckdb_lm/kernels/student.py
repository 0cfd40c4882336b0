"""Two-sided p-values of Student's t, several times faster than SciPy's, for millions of coefficients.

With x = df / (df + t²) and a = df / 2, the p-value is the incomplete beta ratio I_x(a, 1/2).
"""

import math

import numpy as np

from .simd import Array, for_kernel, inlined, kernel

_ROOT_PI = math.sqrt(math.pi)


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
