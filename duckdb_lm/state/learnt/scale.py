"""R's scale(): a variable less its centre, over its spread."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...formula.arguments import match_arguments, read_constant
from ...formula.tokens import Span
from ...formula.transform import Learning, Transform, double_sql
from ...kernels.simd import Array
from . import recurrence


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
        return recurrence.record_size(1)

    def learn(self) -> Learning:
        return recurrence.learn(1)

    def agree(self, ours: Array, theirs: Array) -> bool:
        return recurrence.agree(1, ours, theirs)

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
        result = recurrence.repeated(1, records, times)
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
