"""A function's rows for all groups, as Arrow arrays, a chunk of groups at a time."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from ..engine.scan import Scan
from ..inference.rolling import Rolling
from ..linalg.lanes import Array
from ..model.block import Block
from ..model.fit import Fit, Part
from ..model.projector import Projector
from ..storage.body import write_blobs
from ..tasks import Task
from .arrays import Chunk, flatten, in_order, to_arrow
from .catalog import Function
from .options import Options
from .passes import Limits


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
        values, count = to_arrow(compute(scan.rows(arrays)).ravel(), pa.float64()), len(arrays[0])
        columns = [values.slice(k * count, count) for k in range(struct.num_fields)]
        return pa.Array.from_buffers(struct, count, [None], 0, children=columns)

    return apply
