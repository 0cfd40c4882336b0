"""Lets a feed's thread put vectors straight into the state of a plain model: see `kernels.shortcut`."""

from collections.abc import Sequence

import numpy as np

from ..kernels import shortcut
from ..kernels.simd import Array
from .averages import Averages
from .spec import Spec
from .state import State

_WIDEST = 64  # columns. Beyond that a copy costs little beside the arithmetic
_VECTOR = 2048


def plain_columns(spec: Spec) -> list[int] | None:
    """The variable that is each column of the state, if the model has nothing to compute or look up for a row."""
    products = spec.products
    if spec.factors or spec.weights or len(products) > _WIDEST:
        return None
    if any(len(each.parts) != 1 or each.less or spec.numerics[each.parts[0][0]].transform for each in products):
        return None
    columns = [each.parts[0][0] for each in products]
    return columns if set(columns) == set(spec.numerics) else None


class StateShortcut:
    def __init__(self, state: State, averages: Averages, columns: Sequence[int]) -> None:
        """`columns` are the places in the scan of the state's columns, and then of the covariates."""
        self.address = shortcut.shortcut_address()
        averages.reserve(1)
        records = list(averages.records.values())
        mean, triangle, spare = state.only_cell()
        self._arrays: list[Array] = [
            np.zeros(_VECTOR, np.int32),
            mean,
            triangle,
            spare.panel,
            spare.scratch,
            spare.work,
        ]
        fields = [state.width, len(records), *(each.ctypes.data for each in self._arrays), spare.work.shape[1]]
        self._arrays += records
        self._words = np.array([*fields, *columns, *columns, *(each.ctypes.data for each in records)], np.int64)
        self.words = self._words.ctypes.data
