"""B-spline bases by de Boor's recurrence, and natural cubic splines as combinations of them."""

import math

from .simd import Array, inlined, kernel


@inlined
def _reflect(vector: Array, pivot: int, values: Array) -> None:
    total = 0.0
    for j in range(pivot, len(values)):
        total += vector[j] * values[j]
    total /= vector[pivot]
    for j in range(pivot, len(values)):
        values[j] -= total * vector[j]


@inlined
def _make_reflector(vector: Array, pivot: int) -> None:
    """The Householder vector that zeroes what follows the pivot. Its sign decides which basis this is."""
    total = 0.0
    for j in range(pivot, len(vector)):
        total += vector[j] * vector[j]
    norm = -math.sqrt(total) if vector[pivot] < 0.0 else math.sqrt(total)
    for j in range(pivot, len(vector)):
        vector[j] = vector[j] / norm if total > 0.0 else 0.0
    vector[pivot] += 1.0


@inlined
def _constrain(knots: Array, first: int, last: int, skipped: int, left: Array, right: Array) -> None:
    """Reflectors after which only the first two columns have a second derivative at a boundary."""
    for j in range(len(left)):
        left[j] = 0.0
        right[j] = 0.0
    ratio = (knots[first + 1] - knots[first]) / (knots[first + 2] - knots[first])
    left[first - 3] = 1.0
    left[first - 2] = -1.0 - ratio
    left[first - 1] = ratio
    ratio = (knots[last + 1] - knots[last]) / (knots[last + 1] - knots[last - 1])
    right[last] = 1.0
    right[last - 1] = -1.0 - ratio
    right[last - 2] = ratio
    _make_reflector(left, skipped)
    _reflect(left, skipped, right)
    _make_reflector(right, skipped + 1)


@kernel
def evaluate(x: Array, records: Array, degree: int, is_natural: bool, skipped: int, scratch: Array, out: Array) -> None:
    """Fills out[column, row]. There is one record or one for each row: a count, two boundaries, the inner knots.

    `skipped` is 1 to leave out the first B-spline. Past a boundary the end piece goes on, or if natural its tangent.
    `scratch` has four rows, each with room for all the knots.
    """
    inner = records.shape[1] - 3
    size = inner + degree + 1
    knots = scratch[0]
    basis = scratch[1][:size]
    left = scratch[2][:size]
    right = scratch[3][:size]
    lower = 0.0
    upper = 0.0
    first = 0  # the first and last intervals that are not empty
    last = 0
    for i in range(len(x)):
        if i < len(records):
            lower = records[i, 1]
            upper = records[i, 2]
            for j in range(degree + 1):
                knots[j] = lower
                knots[size + j] = upper
            first = degree
            last = size - 1
            for j in range(inner):
                knots[degree + 1 + j] = min(max(records[i, 3 + j], lower), upper)
                first += records[i, 3 + j] <= lower
                last -= records[i, 3 + j] >= upper
            if is_natural and lower < upper:
                _constrain(knots, first, last, skipped, left, right)
        value = x[i]
        if not (lower < upper and math.isfinite(value)):
            for j in range(len(out)):
                out[j, i] = 0.0 if math.isfinite(value) else value
            continue
        for j in range(size):
            basis[j] = 0.0
        if is_natural and value < lower:
            basis[first - 2] = 3.0 * (value - lower) / (knots[first + 1] - lower)
            basis[first - 3] = 1.0 - basis[first - 2]
        elif is_natural and value > upper:
            basis[last - 1] = 3.0 * (upper - value) / (upper - knots[last])
            basis[last] = 1.0 - basis[last - 1]
        else:
            at = first
            for j in range(first + 1, last + 1):
                at += value >= knots[j]
            start = at - degree
            basis[start] = 1.0
            for order in range(1, degree + 1):
                carried = 0.0
                for j in range(order):
                    above = knots[at + 1 + j]
                    below = knots[at + 1 + j - order]
                    share = basis[start + j] / (above - below)
                    basis[start + j] = carried + (above - value) * share
                    carried = (value - below) * share
                basis[start + order] = carried
        if is_natural:
            _reflect(left, skipped, basis)
            _reflect(right, skipped + 1, basis)
        for j in range(len(out)):
            out[j, i] = basis[size - len(out) + j]
