"""What one pass over the data reads: SQL for each column, and how batches of them become `Rows`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ..formula.tokens import Span
from ..linalg.lanes import Array
from ..model.keys import KeyColumn, strings_of
from ..model.rows import Rows
from ..model.spec import KeyType, Spec
from .sqltypes import Key


@dataclass(frozen=True, eq=False)
class Scan:
    spec: Spec
    keys: tuple[Key, ...]
    numbers: dict[int, str]  # by variable
    levels: dict[int, Key]
    weights: str | None = None
    cluster: Key | None = None
    order: Key | None = None
    extra: tuple[str, ...] = ()
    written: tuple[str, ...] = ()  # the expressions that the user wrote
    is_csv: bool = False
    covariates: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()  # the columns that the source must be given, with what nested scale() learnt
    anchored: Span | None = None  # a window that would mean something else over other rows

    @property
    def keyed(self) -> list[Key]:
        return [*self.keys, *self.levels.values(), *filter(None, (self.cluster, self.order))]

    @cached_property
    def columns(self) -> list[str]:
        columns = [*(sql for key in self.keyed for sql in key.columns), *self.numbers.values(), *self._further]
        return [*columns, *([self.weights] if self.weights else []), *self.extra] or ["true"]

    @cached_property
    def _further(self) -> list[str]:
        """The covariates that are not read already as variables."""
        numbers = set(self.numbers.values())
        return [sql for sql in dict.fromkeys(self.covariates) if sql not in numbers]

    @cached_property
    def kinds(self) -> list[KeyType]:
        return [key.type for key in self.keys]

    @cached_property
    def reorders(self) -> bool:
        """Whether it has a window, which may reorder the rows."""
        return self.spec.is_windowed or any(key.type.family == "ranked" for key in self.keyed)

    @property
    def aliases(self) -> list[str]:
        return [f"_lm_{i}" for i in range(len(self.columns))]

    def select_list(self) -> str:
        return ", ".join(map("{} AS {}".format, self.columns, self.aliases))

    def rows(self, arrays: Sequence[pa.Array]) -> Rows:
        remaining = iter(arrays)

        def keyed(key: Key) -> KeyColumn:
            return KeyColumn(strings_of(next(remaining)), next(remaining) if len(key.columns) > 1 else None)

        keys = [keyed(key) for key in self.keys]
        levels = {i: keyed(key) for i, key in self.levels.items()}
        cluster, order = (keyed(key) if key else None for key in (self.cluster, self.order))
        numbers = {i: _doubles(next(remaining)) for i in self.numbers}
        covariates = []
        if self.covariates:
            by_sql = {sql: numbers[i] for i, sql in self.numbers.items()}
            by_sql |= {sql: _doubles(next(remaining)) for sql in self._further}
            covariates = [by_sql[sql] for sql in self.covariates]
        weights = _doubles(next(remaining)) if self.weights else None
        return Rows(len(arrays[0]), keys, numbers, levels, weights, cluster, order, list(remaining), covariates)


def _doubles(array: pa.Array) -> Array:
    """With NaN for NULL."""
    if array.null_count:
        return np.asarray(array.to_numpy(zero_copy_only=False))
    return np.frombuffer(array.buffers()[1] or b"", np.float64, len(array), array.offset * 8)
