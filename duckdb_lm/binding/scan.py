"""What a pass reads from a source: SQL for each column, and how batches of them become `Rows`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..formula.tokens import Span
from ..kernels.hashtable import Strings
from ..kernels.simd import Array
from ..state.keys import KeyColumn, text_of
from ..state.rows import Rows
from ..state.spec import KeyType, Spec
from .keys import KeyExpression
from .responses import TextResponse
from .settings import guarded
from .sources import NO_ROWS, Source
from .sqltypes import Key

Column = Array | Strings  # doubles with NaN for NULL, or the bytes of any other values


@dataclass(frozen=True, eq=False)
class Scan:
    spec: Spec
    keys: tuple[Key, ...]
    numbers: dict[int, str]  # by variable
    levels: dict[int, Key]
    weights: str | None = None
    clusters: tuple[Key, ...] = ()
    time: Key | None = None  # of HAC errors
    fold: Key | None = None
    order: Key | None = None
    extra: tuple[str, ...] = ()
    written: tuple[str, ...] = ()  # the expressions that the user wrote
    source: Source = NO_ROWS
    covariates: tuple[str, ...] = ()
    constants: tuple[str, ...] = ()  # the columns that the source must be given, with what nested scale() learnt
    anchored: Span | None = None  # a window that would mean something else over other rows
    computed_keys: tuple[KeyExpression, ...] = ()  # the group keys that are not columns
    cluster_names: tuple[str, ...] = ()
    text_response: TextResponse | None = None  # read last, only to be refused
    is_lazy: bool = False  # whether it may run long after it was bound, when settings may have changed

    @property
    def keyed(self) -> list[Key]:
        return [*self.keys, *self.levels.values(), *self.clusters, *filter(None, [self.time, self.fold, self.order])]

    @cached_property
    def columns(self) -> list[str]:
        first, *others = self._unguarded
        return [guarded(first, self.spec.settings) if self.is_lazy else first, *others]

    @cached_property
    def _unguarded(self) -> list[str]:
        columns = [*(sql for key in self.keyed for sql in key.columns), *self.numbers.values(), *self._further]
        columns += [*filter(None, [self.weights]), *self.extra]
        if self.text_response:
            columns.append(self.text_response.sql)
        return columns or ["true"]

    @cached_property
    def _further(self) -> list[str]:
        """The covariates that are not read already as variables."""
        numbers = set(self.numbers.values())
        return [sql for sql in dict.fromkeys(self.covariates) if sql not in numbers]

    @cached_property
    def key_types(self) -> list[KeyType]:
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

    @cached_property
    def are_numbers(self) -> list[bool]:
        """For each column, whether a feed gives it as doubles. It gives the others as `Strings`."""
        keys = sum(len(key.columns) for key in self.keyed)
        numbers = len(self.numbers) + len(self._further) + bool(self.weights)
        return [keys <= j < keys + numbers for j in range(len(self.columns))]

    @cached_property
    def places(self) -> tuple[dict[int, int], list[int]]:
        """Which column each numeric variable is, and each covariate."""
        first = sum(len(key.columns) for key in self.keyed)
        variables = {i: first + k for k, i in enumerate(self.numbers)}
        return variables, [self._unguarded.index(sql, first) for sql in self.covariates]

    def rows(self, columns: Sequence[Column], count: int) -> Rows:
        if self.text_response:
            assert isinstance(columns[-1], Strings)
            raise self.text_response.error(text_of(columns[-1]))
        remaining: Iterator[Any] = iter(columns)

        def keyed(key: Key) -> KeyColumn:
            identity = _one_nan_and_zero(next(remaining)) if key.type.family == "real" else next(remaining)
            return KeyColumn(identity, text_of(next(remaining)) if len(key.columns) > 1 else None)

        keys = [keyed(key) for key in self.keys]
        levels = {i: keyed(key) for i, key in self.levels.items()}
        clusters = tuple(map(keyed, self.clusters))
        time = keyed(self.time) if self.time else None
        fold = keyed(self.fold) if self.fold else None
        order = keyed(self.order) if self.order else None
        numbers = {i: next(remaining) for i in self.numbers}
        covariates = []
        if self.covariates:
            by_sql = {sql: numbers[i] for i, sql in self.numbers.items()}
            by_sql |= {sql: next(remaining) for sql in self._further}
            covariates = [by_sql[sql] for sql in self.covariates]
        weights = next(remaining) if self.weights else None
        return Rows(count, keys, numbers, levels, weights, clusters, time, fold, order, list(remaining), covariates)


def _one_nan_and_zero(strings: Strings) -> Strings:
    """Doubles that SQL takes for equal get the same bytes."""
    reals = strings.data.view(np.float64)
    with np.errstate(invalid="ignore"):  # what lies under a NULL may be any bits
        return replace(strings, data=np.where(np.isnan(reals), np.nan, reals + 0.0).view(np.uint8))
