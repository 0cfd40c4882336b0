"""R's poly(): polynomials that are orthonormal on each group's values, or plain powers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formula.arguments import match_arguments, read_constant
from ...formula.tokens import Span
from ...formula.transform import Learning, Transform, double_sql
from ...kernels.simd import Array
from . import recurrence

HIGHEST_DEGREE = 30
_EXHAUSTED = 1e-10  # a step this much smaller than the first means that the distinct values have run out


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
        return recurrence.record_size(self.degree)

    def learn(self) -> Learning:
        """A group with too few distinct values gets no origin, and so no fit."""
        records = yield from recurrence.learn(self.degree)
        steps = records[:, 3 + self.degree :]
        records[(records[:, 0] > 0) & ~np.all(steps[:, 1:] > _EXHAUSTED * steps[:, 1:2], axis=1), 1] = np.nan
        return records

    def agree(self, ours: Array, theirs: Array) -> bool:
        return recurrence.agree(self.degree, ours, theirs)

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
        return recurrence.repeated(self.degree, records, times), 1 / np.sqrt(times)

    def original(self, first_column: Array, records: Array | None) -> Array:
        if records is None:
            return first_column
        centres, steps = np.split(records[:, 2:].T, 2)
        return np.asarray(records[:, 1] + (centres[0] + first_column * steps[0] * steps[1]))
