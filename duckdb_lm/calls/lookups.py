"""A *lookup* is a small table that a fit hands to SQL: the reference grid of means, and what nested scale() learnt."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..binding.quoting import identifier
from ..binding.sqltypes import Key
from ..errors import LmError
from ..kernels.simd import Array
from ..model.fit import Fit
from .results import to_arrow


def as_lookup(numbers: Array, keys: Sequence[pa.Array] = ()) -> pa.StructArray:
    """From numbers [row, column], of which any that are not finite become NULL, and columns of keys."""
    count = len(numbers)
    texts = pa.concat_arrays([pa.array([], pa.string()), *(key.cast(pa.string()) for key in keys)])
    by_row = texts.take(np.arange(len(texts)).reshape(len(keys), count).T.ravel())
    values = to_arrow(np.where(np.isfinite(numbers), numbers, np.nan).ravel(), pa.float64())
    lists = [
        pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32) * width, flat)
        for flat, width in ((by_row, len(keys)), (values, numbers.shape[1]))
    ]
    return pa.StructArray.from_arrays(lists, ["_lm_keys", "_lm_numbers"])


def constants_table(fit: Fit, names: Sequence[str]) -> pa.StructArray:
    """Each group's keys, and its constants of those names."""
    part = fit.part
    if not set(names) <= part.averages.records.keys() or not part.averages.is_known(fit.order).all():
        raise LmError(
            "A model in format 1 lacks the constants of a scale() inside an expression. Fit it again with lm_fit."
        )
    ids = fit.groups.table()[fit.order]
    keys = [key.values().take(ids[:, k]) for k, key in enumerate(fit.groups.keys[: fit.shown_keys])]
    return as_lookup(np.column_stack([part.averages.mean(name, fit.order) for name in names]), keys)


def with_constants(table: str, keys: Sequence[tuple[str, Key]], names: Sequence[str]) -> list[str]:
    """Two select lists, one after the other, that give each row the constants of its group. `keys` have their SQL."""
    matches = ["true"]
    for k, (sql, key) in enumerate(keys, 1):
        restored = key.restore(f"CAST(_lm_keys[{k}] AS {'BIGINT' if key.type.is_integral else 'VARCHAR'})")
        matches.append(f"({restored}) IS NOT DISTINCT FROM {sql}")
    found = f"(SELECT any_value(_lm_numbers) FROM {table} WHERE {' AND '.join(matches)})"
    columns = (f"_lm_constants[{k}] AS {identifier(name)}" for k, name in enumerate(names, 1))
    return [f"*, {found} AS _lm_constants", f"*, {', '.join(columns)}"]
