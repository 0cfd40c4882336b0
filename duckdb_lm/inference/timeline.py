"""Puts the rows of a rolling fit in order, and finds the window of each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..errors import LmError, shorten
from ..kernels.hashtable import Strings
from ..kernels.simd import Array, kernel
from ..kernels.update import order_by
from ..state.keys import KeyColumn, Levels
from ..state.spec import KeyType
from ..state.textorder import check_order


@dataclass(frozen=True)
class Ordering:
    order_by: str
    order_type: KeyType
    rows: int | None  # otherwise the batches carry each row's time and its window's start, or the window expands
    min_obs: int | None


@kernel
def _windows(group: Array, key: Array, is_dated: Array, times: Array, rows: int, lows: Array, highs: Array) -> None:
    """Rows that tie share a window, and a row with no order value has an empty one."""
    first = high = 0
    for i in range(len(key)):
        if group[i] != group[first]:
            first = i
        while high < len(key) and group[high] == group[i] and key[high] == key[i]:
            high += 1
        low = max(first, high - rows) if rows else first
        beyond = high if len(times) else 0
        while low < beyond:
            middle = (low + beyond) >> 1
            low, beyond = (low, middle) if times[middle, 0] > times[i, 1] else (middle + 1, beyond)
        lows[i] = low if is_dated[i] else high
        highs[i] = high


class Timeline:
    """`sort` puts rows in order. Row i of the sorted rows has the window [lows[i], highs[i]) among them."""

    def __init__(self, window: Ordering, group_place: Array, orders: Sequence[KeyColumn], times: Array) -> None:
        levels = Levels(window.order_type)
        ids = None
        if levels.type.is_integral and not any(len(column.identity.valid) for column in orders):
            key = np.concatenate([np.empty(0, np.int64), *(each.identity.data.view(np.int64) for each in orders)])
        else:
            ids = np.concatenate([np.empty(0, np.int32), *map(levels.add, orders)])
            key = levels.ranks()[ids]
            check_order(window.order_by, levels)
        self.sort = np.argsort(key)
        if group_place.any():
            self.sort = self.sort[order_by(group_place[self.sort], int(group_place.max()) + 1)[0]]
        group = group_place[self.sort]
        key = key[self.sort]
        ids = None if ids is None else ids[self.sort]
        is_dated = np.ones(len(key), bool) if ids is None else ids != levels.numbering.null
        self.values = pa.array(key) if ids is None else levels.values().take(ids)
        self.lows, self.highs = np.empty((2, len(key)), np.int64)
        times = times.take(self.sort, axis=0) if len(times) else times
        _windows(group, key, is_dated, times, window.rows or 0, self.lows, self.highs)
        if window.rows and len(ties := np.flatnonzero((self.highs[1:] == self.highs[:-1]) & is_dated[1:])):
            tied = levels.add(KeyColumn(Strings.of_rows(key[ties[:1]])))[0] if ids is None else ids[ties[0]]
            raise LmError(
                f"Several rows have {shorten(window.order_by)} = {shorten(levels.labels()[tied])}, so the last "
                f"{window.rows:,} rows are ambiguous. Order by a unique column, give span as an interval, or add "
                "group_by."
            )
