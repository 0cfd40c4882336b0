"""Results that Python holds as Arrow, as relations; and per-row results that give a pandas frame its index back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..binding.quoting import identifier
from ..calls.call import Call, Keys
from ..calls.results import Result, arrow_types, to_arrow
from ..memory import Limits
from ..model.fit import Fit
from ..model.names import all_names
from .data import Connection, Relation, connection_of
from .running import within_limits


def result_relation(con: Connection, call: Call, result: Result, leading: Keys, limits: Limits) -> Relation:
    names = call.column_names(name for name, _ in leading)
    chunks = within_limits(limits, lambda: [task.result() for task in result.tasks()])
    kinds = [pa.null()] * len(leading) + arrow_types(call.function)
    columns = list(zip(*chunks, strict=True)) or [(pa.nulls(0, kind),) for kind in kinds]
    restoring = [(name, key.restore) for name, key in leading]
    return _as_relation(con, [pa.chunked_array(parts) for parts in columns], restoring, names)


def wide_matrix(con: Connection, entries: Relation, fit: Fit, keys: Keys) -> Relation:
    """From the rows of `lm_model_matrix`: a column for each coefficient, NULL for groups that do not have it."""
    import pyarrow.compute as pc

    *key_columns, numbers, terms, values = entries.to_arrow_table().combine_chunks().columns
    known = all_names(fit)[0][1:]
    known = known.unique() if keys else known
    is_first = np.diff(numbers.to_numpy(), prepend=0) > 0
    firsts = np.flatnonzero(is_first)
    columns = pc.index_in(terms, known).to_numpy() if keys else np.tile(np.arange(len(known)), len(firsts))
    matrix = np.full((len(known), len(firsts)), np.nan)
    matrix[columns, np.cumsum(is_first) - 1] = values.to_numpy()
    arrays = [*(each.take(firsts) for each in (*key_columns, numbers)), *(to_arrow(x, pa.float64()) for x in matrix)]
    return _as_relation(con, arrays, [(name, key.cast) for name, key in keys], ["row_number", *known.to_pylist()])


def _as_relation(
    con: Connection, arrays: list[pa.Array], leading: Sequence[tuple[str, Callable[[str], str]]], names: list[str]
) -> Relation:
    """Each leading column has a name, and SQL that restores its type."""
    if not leading:
        return con.from_arrow(pa.Table.from_arrays(arrays, names))
    table = pa.Table.from_arrays(arrays, [f"_lm_{i}" for i in range(len(arrays))])
    restored = [restore(f"_lm_{i}") for i, (_, restore) in enumerate(leading)] + table.column_names[len(leading) :]
    every = [*(name for name, _ in leading), *names]
    return con.from_arrow(table).project(
        ", ".join(f"{sql} AS {identifier(name)}" for sql, name in zip(restored, every, strict=True))
    )


class IndexedRelation(Relation):
    """Has a row for each label of an index. Relations that are derived from it are plain ones."""

    __slots__ = ("_lm_index",)
    _lm_index: Any

    def df(self, *, date_as_object: bool = False) -> Any:
        setting = connection_of(self).sql("SELECT current_setting('preserve_insertion_order')")
        [(is_in_order,)] = setting.fetchall()
        frame = super().df(date_as_object=date_as_object)
        return frame.set_axis(self._lm_index) if is_in_order else frame

    fetchdf = df
    to_df = df


def with_index(relation: Relation, index: Any) -> Relation:
    if index is None:
        return relation
    indexed = object.__new__(IndexedRelation)
    state: Any = object.__getstate__(relation)
    _, slots = state
    for name, value in {**slots, "_lm_index": index}.items():
        object.__setattr__(indexed, name, value)
    return indexed
