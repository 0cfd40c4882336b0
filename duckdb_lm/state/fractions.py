"""Refuses to absorb fractional numbers: a measurement after the | was surely meant as a predictor."""

import numpy as np

from ..errors import LmError, shorten
from ..kernels.simd import Array
from .keys import Levels
from .spec import Factor
from .state import State


def check_stratum(state: State) -> None:
    if state.spec.stratum is not None:
        levels = state.levels[-1]
        check_whole(state.spec.factor(-1), levels, np.bincount(state.cells()[:, -1], minlength=len(levels)) > 0)


def check_whole(factor: Factor, levels: Levels, is_used: Array) -> None:
    """By the levels of the rows that were used. Inside factor(), any values may be absorbed."""
    is_decimal = factor.type.family == "sorted" and factor.type.detail.startswith("DECIMAL")
    if factor.key != factor.argument or not (factor.type.family == "real" or is_decimal):
        return
    values = levels.labels().cast("float64").fill_null(0).to_numpy() if is_decimal else levels.words()
    if (is_fraction := is_used & (values != np.floor(values))).any():
        name = shorten(factor.label, 40)
        raise LmError(
            f"{name} has fractional values such as {values[is_fraction.argmax()]}, and | gives each its own "
            f"intercept. For a slope, put {name} before the |. If its values are categories, write | factor({name}). "
            "An instrument z for x is written y ~ w | x ~ z."
        )
