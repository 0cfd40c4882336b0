"""R's poly() and scale(). Both learn the recurrence of the polynomials that are orthogonal on each group's values.

For the values 1, 2, 3 and degree 1, the count is 3 and the origin 1. The first centre is 1, which is the mean
less the origin. The steps are sqrt(3), the root of the count, and sqrt(2/3), the deviation about the mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...formula.arguments import match_arguments, read_constant
from ...formula.tokens import Span
from ...formula.transform import Learning, Transform, double_sql
from ...kernels.hashtable import grown
from ...kernels.learning import add_points, merge_recurrences
from ...kernels.simd import Array

HIGHEST_DEGREE = 30
_EXHAUSTED = 1e-10  # a step this much smaller than the first means that the distinct values have run out


def _record_size(degree: int) -> int:
    return 2 + 2 * (degree + 1)


class _Recurrences:
    def __init__(self, degree: int) -> None:
        self.records: Array = np.zeros((1, _record_size(degree)))
        self._degree = degree

    @property
    def nbytes(self) -> int:
        return self.records.nbytes

    def add(self, x: Array, group: Array, groups: int) -> None:
        self.records = grown(self.records, groups)
        add_points(np.array(x), group, self.records)

    def merge(self, other: "_Recurrences", group_of: Array, groups: int) -> None:
        self.records = grown(self.records, groups)
        spare = np.empty((self._degree + 4, 2 * (self._degree + 1)))
        merge_recurrences(other.records[: len(group_of)], group_of.astype(np.int32), self.records, spare)


def _learn(degree: int) -> Learning:
    return (yield partial(_Recurrences, degree)).records  # type: ignore[no-any-return]


def _agree(degree: int, ours: Array, theirs: Array) -> bool:
    a = _without_origin(ours)
    b = _without_origin(theirs)
    spread = a[:, degree + 1, None]
    return not ((ours[:, 0] != theirs[:, 0]).any() or (np.abs(a - b) > 1e-12 * spread + 4e-16 * np.abs(a)).any())


def _without_origin(records: Array) -> Array:
    """The constants in a form that does not depend on which value came first."""
    centres, steps = np.split(records[:, 2:], 2, axis=1)
    return np.hstack([records[:, 1:2] + centres[:, :-1], steps])


def _repeated(degree: int, records: Array, times: Array) -> Array:
    result = records.copy()
    result[:, 0] *= times
    result[:, 3 + degree] *= np.sqrt(times)
    return result


@dataclass(frozen=True)
class Poly(Transform):
    degree: int
    is_raw: bool

    function = "poly"
    arguments = ("x", "degree", "raw")
    rolling_advice = "Use poly(x, k, raw = TRUE), which fits the same curve."

    @classmethod
    def read(cls, call: Span) -> tuple[Span, "Poly"]:
        given = match_arguments(call, *cls.arguments)
        if "raw" in given and not any(token.text.lower() == "raw" for token in call.tokens):
            raise given["raw"].error("poly() takes one variable and a degree. For plain powers, add raw = TRUE.")
        degree = read_constant(given["degree"]) if "degree" in given else 1
        if isinstance(degree, bool) or degree not in range(1, HIGHEST_DEGREE + 1):
            raise given["degree"].error(f"The degree of poly() is a whole number from 1 to {HIGHEST_DEGREE}.")
        return given["x"], cls(int(degree), "raw" in given and bool(read_constant(given["raw"])))

    @property
    def is_learnt(self) -> bool:
        return not self.is_raw

    @property
    def width(self) -> int:
        return self.degree

    @property
    def record_size(self) -> int:
        return _record_size(self.degree)

    def learn(self) -> Learning:
        """A group with too few distinct values gets no origin, and so no fit."""
        records = yield from _learn(self.degree)
        steps = records[:, 3 + self.degree :]
        records[(records[:, 0] > 0) & ~np.all(steps[:, 1:] > _EXHAUSTED * steps[:, 1:2], axis=1), 1] = np.nan
        return records

    def agree(self, ours: Array, theirs: Array) -> bool:
        return _agree(self.degree, ours, theirs)

    def problem(self, records: Array) -> str | None:
        if np.isnan(records[0, 1]):
            return f"needs more than {self.degree} distinct values. Lower the degree."
        return None

    def apply(self, x: Array, records: Array | None) -> list[Array]:
        """Each column comes from the two before it: p[k+1] = ((x - centre[k]) p[k] - step[k] p[k-1]) / step[k+1].

        Learnt from 1, 2, 3, the constant p[0] is 1 / sqrt(3), and so p[1] is (x - 2) / sqrt(2).
        """
        with np.errstate(all="ignore"):
            if records is None:
                return [x**power for power in range(1, self.degree + 1)]
            centres, steps = np.split(records[:, 2:].T, 2)
            x = x - records[:, 1]
            columns = [np.zeros(1), 1 / steps[0]]
            for k in range(self.degree):
                inverse = np.where(steps[k + 1] > _EXHAUSTED * steps[1], 1 / steps[k + 1], 0.0)
                columns.append(((x - centres[k]) * columns[-1] - steps[k] * columns[-2]) * inverse)
            return columns[2:]

    def sql(self, x: str, record: Array | None) -> list[str]:
        """Each polynomial as a product over its roots, since the recurrence written out doubles with each degree."""
        if record is None:
            return [f"({' * '.join([f'({x})'] * power)})" for power in range(1, self.degree + 1)]
        centres, steps = np.split(record[2:], 2)
        jacobi = np.diag(centres) + np.diag(steps[1:], -1)
        shifted = f"(({x}) - {double_sql(record[1])})"
        columns = []
        for k in range(1, self.degree + 1):
            if not np.all(steps[1 : k + 1] > _EXHAUSTED * steps[1]):
                columns.append(f"(0e0 * ({x}))")
                continue
            roots = np.linalg.eigvalsh(jacobi[:k, :k])
            factors = (
                f"(({shifted} - {double_sql(root)}) / {double_sql(step)})"
                for root, step in zip(roots, steps[1:], strict=False)
            )
            columns.append(f"({' * '.join(factors)} / {double_sql(steps[0])})")
        return columns

    def store(self) -> list[Any]:
        return ["raw" if self.is_raw else "poly", self.degree, True, True]  # the format has scale()'s two places

    @classmethod
    def restore(cls, stored: Sequence[Any]) -> "Poly | None":
        match stored:
            case ["poly" | "raw" as name, degree, True, True] if type(degree) is int and 1 <= degree <= HIGHEST_DEGREE:
                return cls(degree, name == "raw")
        return None

    def repeated(self, records: Array, times: Array) -> tuple[Array, Array]:
        return _repeated(self.degree, records, times), 1 / np.sqrt(times)

    def original(self, first_column: Array, records: Array | None) -> Array:
        if records is None:
            return first_column
        centres, steps = np.split(records[:, 2:].T, 2)
        return np.asarray(records[:, 1] + (centres[0] + first_column * steps[0] * steps[1]))


@dataclass(frozen=True)
class Scale(Transform):
    center: bool | float  # True means learnt from the data
    scale: bool | float

    function = "scale"
    arguments = ("x", "center", "scale")
    rolling_advice = "Use the variable unscaled, or give the constants, as in scale(x, center = 10, scale = 2)."
    is_rescaling = True

    @classmethod
    def read(cls, call: Span) -> tuple[Span, "Scale"]:
        given = match_arguments(call, *cls.arguments)
        center = read_constant(given["center"]) if "center" in given else True
        scale = read_constant(given["scale"]) if "scale" in given else True
        if scale == 0 and scale is not False:
            raise given["scale"].error("The scale cannot be zero.")
        return given["x"], cls(center, scale)

    @property
    def is_learnt(self) -> bool:
        return self.center is True or self.scale is True

    @property
    def width(self) -> int:
        return 1

    @property
    def record_size(self) -> int:
        return _record_size(1)

    def learn(self) -> Learning:
        return _learn(1)

    def agree(self, ours: Array, theirs: Array) -> bool:
        return _agree(1, ours, theirs)

    def apply(self, x: Array, records: Array | None) -> list[Array]:
        with np.errstate(all="ignore"):
            centre, rest, spread = self._standardisation(records)
            return [((x - centre) - rest) * np.where(spread != 0, 1 / spread, 0.0)]

    def sql(self, x: str, record: Array | None) -> list[str]:
        centre, rest, spread = (each[0] for each in self._standardisation(None if record is None else record[None]))
        return [f"(((({x}) - {double_sql(centre)}) - {double_sql(rest)}) * {double_sql(1 / spread if spread else 0)})"]

    def store(self) -> list[Any]:
        return ["scale", 1, self.center, self.scale]  # the format has a place for poly()'s degree

    @classmethod
    def restore(cls, stored: Sequence[Any]) -> "Scale | None":
        match stored:
            case ["scale", degree, bool() | float() as center, bool() | float() as scale] if type(degree) is int:
                return cls(center, scale) if degree == 1 else None
        return None

    def repeated(self, records: Array, times: Array) -> tuple[Array, Array]:
        result = _repeated(1, records, times)
        before = self._standardisation(records)[2]
        after = self._standardisation(result)[2]
        return result, np.divide(before, after, out=np.ones(len(records)), where=after != 0)

    def _standardisation(self, records: Array | None) -> tuple[Array, Array, Array]:
        """The centre, in two parts, and the spread. As in R, that is the root mean square about the centre."""
        count, origin, mean, _, _, deviation = np.zeros((6, 1)) if records is None else records.T
        centre = origin if self.center is True else np.array([float(self.center)])
        rest = mean if self.center is True else np.zeros(1)
        if self.scale is not True:
            return centre, rest, np.array([float(self.scale) or 1.0])
        off_centre = (origin - centre) + (mean - rest)
        return centre, rest, np.hypot(deviation, off_centre) * np.sqrt(count / np.maximum(count - 1, 1))
