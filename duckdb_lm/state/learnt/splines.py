"""R's bs() and ns(). A record is: count, the two boundary knots, and the inner knots."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from ...formula.arguments import match_arguments, read_constant, read_numbers
from ...formula.tokens import Span
from ...formula.transform import Learning, Transform, double_sql
from ...kernels.simd import Array
from ...kernels.splines import evaluate
from . import quantiles

HIGHEST_DEGREE = 10
MOST_KNOTS = 1000


@dataclass(frozen=True)
class Spline(Transform):
    degree: int
    has_intercept: bool
    knots: tuple[float, ...] | int  # the inner ones, or how many quantiles to take
    boundaries: tuple[float, ...]  # empty for the range of the values

    is_natural: ClassVar[bool]
    rolling_advice = "Give all the knots, as in knots = c(10, 20), Boundary.knots = c(0, 30)."

    @classmethod
    def read(cls, call: Span) -> tuple[Span, "Spline"]:
        given = match_arguments(call, *cls.arguments)
        degree = read_constant(given["degree"]) if "degree" in given else 3
        if isinstance(degree, bool) or degree not in range(1, HIGHEST_DEGREE + 1):
            raise given["degree"].error(f"The degree of bs() is a whole number from 1 to {HIGHEST_DEGREE}.")
        has_intercept = "intercept" in given and bool(read_constant(given["intercept"]))
        knots: tuple[float, ...] | int = 0
        if "knots" in given:
            knots = tuple(sorted(read_numbers(given["knots"])))
        elif "df" in given:
            least = cls(int(degree), has_intercept, 0, ()).width
            df = read_constant(given["df"])
            if isinstance(df, bool) or df not in range(least, least + MOST_KNOTS + 1):
                raise given["df"].error(f"Here df is a whole number from {least} to {least + MOST_KNOTS:,}.")
            knots = int(df) - least
        boundaries = tuple(sorted(read_numbers(given["boundary.knots"]))) if "boundary.knots" in given else ()
        spline = cls(int(degree), has_intercept, knots, boundaries)
        if problem := spline._option_problem():
            raise call.error(problem)
        return given["x"], spline

    def _option_problem(self) -> str | None:
        knots = () if isinstance(self.knots, int) else self.knots
        if not 0 <= self._inner <= MOST_KNOTS or not all(map(math.isfinite, (*knots, *self.boundaries))):
            return f"Knots are finite numbers, and at most {MOST_KNOTS:,}."
        if not self.boundaries:
            return None
        if len(self.boundaries) != 2 or self.boundaries[0] >= self.boundaries[1]:
            return "Boundary.knots takes two different numbers, as in c(0, 30)."
        if not all(self.boundaries[0] < knot < self.boundaries[1] for knot in knots):
            return "The knots must lie strictly between the Boundary.knots."
        return None

    @property
    def _inner(self) -> int:
        return self.knots if isinstance(self.knots, int) else len(self.knots)

    @property
    def _quantiles(self) -> int:
        return self.knots if isinstance(self.knots, int) else 0

    @property
    def passes(self) -> int | None:
        return None if self._quantiles else 1

    @property
    def is_learnt(self) -> bool:
        return bool(self._quantiles) or not self.boundaries

    @property
    def width(self) -> int:
        return self._inner + self.degree + self.has_intercept - 2 * self.is_natural

    @property
    def record_size(self) -> int:
        return 3 + self._inner

    def learn(self) -> Learning:
        probabilities = np.arange(1, self._quantiles + 1) * (1 / (self._quantiles + 1))
        lower, upper = self.boundaries or (-math.inf, math.inf)
        records = yield from quantiles.learn(probabilities, lower, upper)
        has_values = records[:, 0] > 0
        if self.boundaries:
            records[has_values, 1:3] = self.boundaries
        if self._quantiles:
            _move_inside(records)
        elif self.knots:
            records = np.hstack([records, np.outer(has_values, self.knots)])
        return records

    def problem(self, records: Array) -> str | None:
        count, lower, upper = records[0, :3]
        if not count:
            return "has no values between its Boundary.knots. Widen them." if self.boundaries else None
        if _has_basis(records[:1])[0]:
            return None
        if self._quantiles or lower == upper:
            return "has too few distinct values to place its knots. Give knots, or use the variable as it is."
        return (
            f"has a knot that is not inside the range of its values, {lower:g} to {upper:g}. "
            "Leave that knot out, or give wider Boundary.knots."
        )

    def agree(self, ours: Array, theirs: Array) -> bool:
        return np.array_equal(ours[:, 1:], theirs[:, 1:])

    def _given_record(self) -> Array:
        return np.array([1.0, *self.boundaries, *(() if isinstance(self.knots, int) else self.knots)])

    def apply(self, x: Array, records: Array | None) -> list[Array]:
        records = self._given_record()[None] if records is None else records
        shape = np.broadcast_shapes(np.shape(x), (len(records),))
        x = np.broadcast_to(x, shape).ravel()
        if 1 < len(records) < len(x):  # the records go with the last axis
            records = np.tile(records, (len(x) // len(records), 1))
        out = np.empty((self.width, len(x)))
        skipped = int(not self.has_intercept)
        scratch = np.empty((4, self._inner + 2 * (self.degree + 1)))
        records = np.require(records, np.float64, ["C", "W"])
        evaluate(np.array(x, np.float64), records, self.degree, self.is_natural, skipped, scratch, out)
        has_basis = _has_basis(records)
        if not has_basis.all():  # infinite values fail the group, where NaN would only drop its rows
            out[:, ~has_basis & ~np.isnan(x)] = np.inf
        return list(out.reshape(self.width, *shape))

    def sql(self, x: str, record: Array | None) -> list[str]:
        """A polynomial between each pair of knots, found from the basis's values at enough points."""
        record = self._given_record() if record is None else record
        lower, upper = record[1:3]
        if not _has_basis(record[None])[0]:
            return ["CAST(NULL AS DOUBLE)"] * self.width
        ends = np.unique(record[1:])
        pieces = [(start, end, self.degree) for start, end in pairwise(ends)]
        if self.is_natural:
            pieces = [(2 * lower - upper, lower, 1), *pieces, (upper, 2 * upper - lower, 1)]
        branches = []
        for position, (start, end, degree) in enumerate(pieces, 1):
            points = start + (end - start) * (1 + np.polynomial.chebyshev.chebpts1(degree + 1)) / 2
            powers = np.vander((points - start) / (end - start), degree + 1)
            coefficients = np.linalg.lstsq(powers, np.column_stack(self.apply(points, record[None])))[0]
            share = f"((({x}) - {double_sql(start)}) / {double_sql(end - start)})"
            test = f"< {double_sql(end)}" if position < len(pieces) else "IS NOT NULL"
            branches.append([f"WHEN ({x}) {test} THEN {_horner(share, own)}" for own in coefficients.T])
        return [f"CASE {' '.join(column)} END" for column in zip(*branches, strict=True)]

    def store(self) -> list[Any]:
        return [self.function, self.degree, self.has_intercept, self.knots, self.boundaries]

    @classmethod
    def restore(cls, stored: Sequence[Any]) -> "Spline | None":
        match stored:
            case [cls.function, int(degree), bool(has_intercept), int() | list() as knots, list(boundaries)]:
                listed = [] if isinstance(knots, int) else knots
                if not all(type(each) is float for each in (*listed, *boundaries)) or listed != sorted(listed):
                    return None
                spline = cls(degree, has_intercept, knots if isinstance(knots, int) else (*knots,), (*boundaries,))
                is_degree = degree == 3 if cls.is_natural else 1 <= degree <= HIGHEST_DEGREE
                return spline if is_degree and not spline._option_problem() else None
        return None


class BSpline(Spline):
    function = "bs"
    arguments = ("x", "df", "knots", "degree", "intercept", "boundary.knots")
    is_natural = False


class NaturalSpline(Spline):
    function = "ns"
    arguments = ("x", "df", "knots", "intercept", "boundary.knots")
    is_natural = True


def _has_basis(records: Array) -> Array:
    """For each record, whether its boundaries differ and have all its knots strictly between them."""
    lower = records[:, 1]
    upper = records[:, 2]
    has_basis = lower < upper
    for knot in records[:, 3:].T:
        has_basis &= (lower < knot) & (knot < upper)
    return has_basis


def _move_inside(records: Array) -> None:
    """As in R, a quantile on a boundary moves an eighth of the way to the nearest knot that is not."""
    knots = records[:, 3:]
    for boundary, sign in ((records[:, 1:2], 1), (records[:, 2:3], -1)):
        is_on = knots == boundary
        gap = np.where(is_on, np.inf, sign * (knots - boundary)).min(axis=1, keepdims=True)
        knots += np.where(is_on & np.isfinite(gap), sign * gap / 8, 0.0)


def _horner(x: str, coefficients: Array) -> str:
    """The highest power comes first."""
    sql = double_sql(coefficients[0])
    for coefficient in coefficients[1:]:
        sql = f"({sql} * {x} + {double_sql(coefficient)})"
    return sql
