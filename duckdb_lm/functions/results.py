"""A function's rows for all groups, as Arrow arrays, a chunk of groups at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..engine.scan import Scan
from ..inference.table import Table
from ..linalg.lanes import Array
from ..model.fit import Block, Fit
from ..model.names import Text
from ..model.projector import Projector
from .catalog import Function
from .options import Options
from .passes import Limits

Chunk = list[pa.Array]


@dataclass(frozen=True)
class Result:
    """Each chunk has the keys as `Levels.values` gives them, any labels, then the computed columns."""

    count: int
    chunk: Callable[[int], Chunk]

    def chunks(self, threads: int) -> Iterator[Chunk]:
        """In order. Other threads work a little ahead of the caller, which is busy with the last chunk."""
        if threads == 1 or self.count < 2:
            yield from map(self.chunk, range(self.count))
            return
        pool, ahead = ThreadPoolExecutor(threads), 2 * threads
        try:
            waiting: list[Future[Chunk]] = [pool.submit(self.chunk, i) for i in range(min(ahead, self.count))]
            for i in range(ahead, self.count + ahead):
                if i < self.count:
                    waiting.append(pool.submit(self.chunk, i))
                yield waiting.pop(0).result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def to_arrow(values: Array, kind: pa.DataType) -> pa.Array:
    """With NULL for NaN."""
    known = values == values
    bits = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    if kind != pa.float64():
        values = (values if bits is None else np.where(known, values, 0)).astype(np.int64)
    return pa.Array.from_buffers(kind, len(values), [bits, pa.py_buffer(np.ascontiguousarray(values))])


def flatten(table: Table, groups: int, kinds: list[pa.DataType]) -> tuple[Array, Chunk]:
    """The table's rows, and for each the position of its group."""

    def flat(values: Array) -> Array:
        if values.shape != (groups, table.rows):
            values = values[None] if values.shape == (table.rows,) and groups == 1 else np.broadcast_to(values, (groups, table.rows))
        return values.ravel() if table.keep is None else values[table.keep]

    columns = [
        column.values.take(to_arrow(flat(column.codes), pa.int64())) if isinstance(column, Text) else to_arrow(flat(column), kind)
        for column, kind in zip(table.columns, kinds, strict=True)
    ]
    return flat(np.arange(groups)[:, None]), columns


def key_columns(fit: Fit) -> Callable[[Array], Chunk]:
    """Gives the keys of some groups."""
    values, table = [key.values() for key in fit.groups.keys[: fit.shown_keys]], fit.groups.table()
    return lambda groups: [each.take(table[groups, k]) for k, each in enumerate(values)]


def model_result(fit: Fit, function: Function, options: Options) -> Result:
    assert function.table
    if function.check:
        function.check(fit, options)
    compute, chunks, keys = function.table, fit.chunks(), key_columns(fit)
    kinds = [pa.string()] * len(function.labels(options)) + [kind for _, kind in function.columns.values()]

    def chunk(index: int) -> Chunk:
        groups, pieces = chunks[index], []
        for part, positions, counts in fit.split(groups):
            if counts is None and not function.unfitted:
                pieces.append((positions, [pa.nulls(len(positions), kind) for kind in kinds]))
                continue
            with np.errstate(all="ignore"):
                if counts is not None:
                    table = compute(Block(fit, part, groups[positions], counts), options)
                elif function.unfitted:
                    table = function.unfitted(part, groups[positions])
            owner, columns = flatten(table, len(positions), kinds)
            pieces.append((positions[owner], columns))
        owner, columns = in_order(pieces)
        return keys(groups[owner]) + columns

    return Result(len(chunks), chunk)


def in_order(pieces: list[tuple[Array, Chunk]]) -> tuple[Array, Chunk]:
    """Joins pieces whose rows carry their places."""
    if len(pieces) == 1:
        return pieces[0]
    places = np.concatenate([each for each, _ in pieces])
    order = np.argsort(places, kind="stable")
    return places[order], [pa.concat_arrays(parts).take(order) for parts in zip(*(c for _, c in pieces), strict=True)]


def row_function(fit: Fit, function: Function, options: Options, scan: Scan, limits: Limits) -> Callable[[list[pa.Array]], pa.Array]:
    """From a batch of the scan's columns to a struct of the computed ones."""
    assert function.rowwise
    with np.errstate(all="ignore"):
        compute = function.rowwise(Projector(fit, scan.spec, scan.kinds, limits.memory), options)
    fields, double = [pa.field(name, kind) for name, (_, kind) in function.columns.items()], pa.float64()

    def apply(arrays: list[pa.Array]) -> pa.Array:
        with np.errstate(all="ignore"):
            columns = compute(scan.rows(arrays))
        return pa.StructArray.from_arrays([to_arrow(column, double) for column in columns], fields=fields)

    return apply
