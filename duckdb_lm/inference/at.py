"""The argument `at` of marginal means: what each name stands for, and its values as numbers."""

import datetime
import math
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import LmError, shorten
from ..kernels.simd import Array
from ..model.names import Text

# The unit of each type of covariate, and the kinds of value that a unit takes besides numbers.
UNITS = {
    "DOUBLE": "number",
    "DATE": "days",
    "TIMESTAMP": "seconds",
    "TIMESTAMPTZ": "zoned seconds",
    "TIME": "time of day",
    "TIMETZ": "time of day",
    "INTERVAL": "duration",
}
_TAKES = {
    "number": (),
    "days": ("DATE", "TIMESTAMP"),
    "seconds": ("TIMESTAMP", "DATE"),
    "zoned seconds": ("TIMESTAMPTZ",),
    "time of day": ("TIME",),
    "duration": ("INTERVAL",),
    "any seconds": ("TIMESTAMP", "DATE", "TIMESTAMPTZ", "TIME", "INTERVAL"),  # in format 1
}


class Setting(NamedTuple):
    name: str
    values: tuple[Any, ...]
    is_list: bool  # and so has a column in the result

    @property
    def sql_type(self) -> str:
        kinds = set(map(_sql_type, self.values))
        if len(kinds) > 1:
            raise LmError(f"at: the values of {shorten(self.name)} have several types: {', '.join(sorted(kinds))}.")
        return kinds.pop()

    def numbers(self, unit: str) -> Array:
        kind = self.sql_type
        if kind != "DOUBLE" and kind not in _TAKES[unit]:
            wanted = next(iter(_TAKES[unit]), "number")
            raise LmError(f"at: {shorten(self.name)} needs a {wanted}, and this is a {kind}. Cast it.")
        values = np.array([self._number(value) for value in self.values])
        return values / 86400 if unit == "days" and kind != "DOUBLE" else values

    def _number(self, value: Any) -> float:
        if isinstance(value, datetime.date):
            if not isinstance(value, datetime.datetime):
                value = datetime.datetime.combine(value, datetime.time())
            return float((value if value.tzinfo else value.replace(tzinfo=datetime.UTC)).timestamp())
        if isinstance(value, datetime.time):
            return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        if not isinstance(value, Real | Decimal) or not math.isfinite(value):
            raise LmError(
                f"at: {shorten(self.name)} needs a finite number or time, or a list of them, "
                f"not {shorten(repr(value))}."
            )
        return float(value)

    def texts(self) -> list[str]:
        """For SQL to cast to `sql_type`."""
        if self.sql_type == "DOUBLE":
            return [repr(float(value)) for value in self.values]
        if self.sql_type == "INTERVAL":
            return [f"{each.days} days {each.seconds * 10**6 + each.microseconds} microseconds" for each in self.values]
        return [value.isoformat() for value in self.values]


At = Sequence[Setting]


def _sql_type(value: Any) -> str:
    if isinstance(value, datetime.datetime):
        return "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP"
    kinds = {datetime.date: "DATE", datetime.time: "TIME", datetime.timedelta: "INTERVAL"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), "DOUBLE")


def count_combinations(at: At) -> int:
    return math.prod(len(setting.values) for setting in at)


def combinations(at: At) -> list[Array]:
    """For each setting, the place of its value in each combination. The first varies fastest."""
    places = np.arange(count_combinations(at))
    return [places // count_combinations(at[:k]) % len(setting.values) for k, setting in enumerate(at)]


def list_labels(at: At, repeats: int) -> list[Text]:
    """The result's column for each list, where each combination has `repeats` rows."""
    pairs = zip(at, combinations(at), strict=True)
    return [Text(np.repeat(own, repeats), pa.array(each.texts(), pa.string())) for each, own in pairs if each.is_list]
