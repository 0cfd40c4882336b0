"""A statistic's NumPy arrays as Arrow columns."""

import numpy as np
import pyarrow as pa

from ..inference.table import Table
from ..kernels.simd import Array, brief_kernel
from ..model.names import Text

Chunk = list[pa.Array]
_DOUBLE = pa.float64()


@brief_kernel
def _known(values: Array, bits: Array) -> int:
    """Fills Arrow's validity bitmap, unless no value is NaN. Returns how many are."""
    missing = 0
    for i in range(len(values)):
        missing += values[i] != values[i]
    for i in range(len(values) if missing else 0):
        bits[i >> 3] = (bits[i >> 3] if i & 7 else 0) | (values[i] == values[i]) << (i & 7)
    return missing


def to_arrow(values: Array, kind: pa.DataType) -> pa.Array:
    """With NULL for NaN."""
    missing = 0
    bits = np.empty((len(values) + 7) // 8, np.uint8)
    if values.dtype.kind == "f":
        values = values if values.flags.carray else values.copy()
        missing = _known(values, bits)
    elif kind.id == _DOUBLE.id:
        values = values.astype(float)
    if kind.id != _DOUBLE.id:
        values = (np.nan_to_num(values) if missing else values).astype(np.int64)
    return pa.Array.from_buffers(
        kind, len(values), [pa.py_buffer(bits) if missing else None, pa.py_buffer(values)], missing
    )


def flatten(table: Table, groups: int, kinds: list[pa.DataType]) -> tuple[Array, Chunk]:
    """The table's rows, and for each the position of its group."""

    def flat(values: Array) -> Array:
        if values.shape != (groups, table.rows):
            values = (
                values[None]
                if values.shape == (table.rows,) and groups == 1
                else np.broadcast_to(values, (groups, table.rows))
            )
        return values.ravel() if table.keep is None else values[table.keep]

    def text(column: Text) -> pa.Array:
        codes = flat(column.codes)
        is_whole = len(codes) == len(column.values) and (codes[1:] > codes[:-1]).all()
        return column.values if is_whole else column.values.take(to_arrow(codes, pa.int64()))

    columns = [
        text(column) if isinstance(column, Text) else to_arrow(flat(column), kind)
        for column, kind in zip(table.columns, kinds, strict=True)
    ]
    return flat(np.arange(groups)[:, None]), columns


def in_order(pieces: list[tuple[Array, Chunk]]) -> tuple[Array, Chunk]:
    """Joins pieces whose rows carry their places."""
    if len(pieces) == 1:
        return pieces[0]
    places = np.concatenate([each for each, _ in pieces])
    order = np.argsort(places, kind="stable")
    return places[order], [column.take(order) for column in joined([chunk for _, chunk in pieces])]


def joined(chunks: list[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else [pa.concat_arrays(parts) for parts in zip(*chunks, strict=True)]
