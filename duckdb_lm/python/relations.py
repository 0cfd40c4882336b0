"""Results that Python holds as Arrow, as relations."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ..binding.quoting import identifier
from ..calls.arrays import to_arrow
from ..calls.call import Call, Keys
from ..calls.results import Result, arrow_types
from ..memory import Limits
from ..model.fit import Fit
from ..model.names import all_names
from .data import Connection, Relation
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
