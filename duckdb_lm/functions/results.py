"""A function's rows for all groups, as Arrow arrays, a chunk of groups at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ..engine.scan import Scan
from ..inference.rolling import Rolling
from ..inference.table import Table
from ..linalg.lanes import Array, brief_kernel
from ..model.fit import Block, Fit, Part
from ..model.names import Text
from ..model.projector import Projector
from ..storage.body import write_blobs
from ..tasks import Task
from .catalog import Function
from .options import Options
from .passes import Limits

Chunk = list[pa.Array]
_DOUBLE = pa.float64()


@dataclass(frozen=True)
class Result:
    """Each chunk has the keys as `Levels.values` gives them, any labels, then the computed columns."""

    count: int
    chunk: Callable[[int], Chunk]
    is_brief: bool = False

    def tasks(self, threads: int) -> Iterator[Task[Chunk]]:
        """In order. Other threads work a little ahead of the caller, which is busy with the last chunk."""
        begun: deque[Task[Chunk]] = deque()
        for index in range(self.count):
            begun.append(Task(partial(self.chunk, index), self.is_brief))
            if len(begun) == threads:
                yield begun.popleft()
        while begun:
            yield begun.popleft()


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
    missing, bits = 0, np.empty((len(values) + 7) // 8, np.uint8)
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


def key_columns(fit: Fit) -> Callable[[Array], Chunk]:
    """Gives the keys of some groups."""
    values, table = [key.values() for key in fit.groups.keys[: fit.shown_keys]], fit.groups.table()
    return lambda groups: [each.take(table[groups, k]) for k, each in enumerate(values)]


def model_result(fit: Fit, function: Function, options: Options) -> Result:
    options, chunks, keys = function.prepare(fit, options), fit.chunks(), key_columns(fit)
    kinds = [pa.string()] * len(function.labels(options)) + function.arrow_types

    def rows_of(part: Part, groups: Array, counts: tuple[int, ...] | None) -> tuple[Array, Chunk]:
        if function.stores:
            return np.arange(len(groups)), [write_blobs(part, groups)]
        if counts is not None and function.table:
            return flatten(function.table(Block(fit, part, groups, counts), options), len(groups), kinds)
        if function.unfitted:
            return flatten(function.unfitted(part, groups), len(groups), kinds)
        return np.arange(len(groups)), [pa.nulls(len(groups), kind) for kind in kinds]

    def chunk(index: int) -> Chunk:
        groups, pieces = chunks[index], []
        for part, positions, counts in fit.split(groups):
            with np.errstate(all="ignore"):
                owner, columns = rows_of(part, groups[positions], counts)
            pieces.append((positions[owner], columns))
        owner, columns = in_order(pieces)
        return keys(groups[owner]) + columns

    return Result(len(chunks), chunk, fit.is_small)


def rolling_result(fit: Fit, rolling: Rolling, function: Function) -> Result:
    keys, size = key_columns(fit), rolling.chunk_rows

    def chunk(index: int) -> Chunk:
        rows = slice(index * size, (index + 1) * size)
        with np.errstate(all="ignore"):
            owner, columns = flatten(rolling.table(rows), len(rolling.groups[rows]), function.arrow_types)
        return [*keys(rolling.groups[rows][owner]), rolling.orders[rows].take(owner), *columns]

    return Result(-(-len(rolling.groups) // size), chunk)


def in_order(pieces: list[tuple[Array, Chunk]]) -> tuple[Array, Chunk]:
    """Joins pieces whose rows carry their places."""
    if len(pieces) == 1:
        return pieces[0]
    places = np.concatenate([each for each, _ in pieces])
    order = np.argsort(places, kind="stable")
    return places[order], [column.take(order) for column in joined([chunk for _, chunk in pieces])]


def joined(chunks: list[Chunk]) -> Chunk:
    return chunks[0] if len(chunks) == 1 else [pa.concat_arrays(parts) for parts in zip(*chunks, strict=True)]


def row_function(
    fit: Fit, function: Function, options: Options, scan: Scan, limits: Limits
) -> Callable[[list[pa.Array]], pa.Array]:
    """From a batch of the scan's columns to a struct of the computed ones."""
    assert function.rowwise
    with np.errstate(all="ignore"):
        compute = function.rowwise(Projector(fit, scan.spec, scan.kinds, limits.memory, function.lists_cells), options)
    struct = function.arrow_type

    def apply(arrays: list[pa.Array]) -> pa.Array:
        if function.lists_cells:
            return compute(scan.rows(arrays))
        values, count = to_arrow(compute(scan.rows(arrays)).ravel(), _DOUBLE), len(arrays[0])
        columns = [values.slice(k * count, count) for k in range(struct.num_fields)]
        return pa.Array.from_buffers(struct, count, [None], 0, children=columns)

    return apply
