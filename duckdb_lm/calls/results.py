"""A function's rows for all groups, as Arrow arrays, a chunk of groups at a time."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pyarrow as pa

from .. import memory
from ..cancel import Task
from ..catalog.functions import Function
from ..inference.table import Table
from ..kernels.simd import Array, brief_kernel
from ..model.block import Block
from ..model.fit import BYTES_FOR_NUMBER, Fit, Part
from ..model.names import Text, text_array

Chunk = list[pa.Array]
_DOUBLE = pa.float64()

_ARROW_TYPES = {
    "DOUBLE": pa.float64(),
    "BIGINT": pa.int64(),
    "VARCHAR": pa.string(),
    "BLOB": pa.binary(),
    "MAP(VARCHAR, DOUBLE)": pa.map_(pa.string(), pa.float64()),
}
_MOST_MODELS = 1 << 16  # in one chunk
_FEW_NUMBERS = 1 << 14

# From some groups of a part, and their counts of levels if they have a fit, to their rows and each row's group.
RowsOf = Callable[[Part, Array, tuple[int, ...] | None], tuple[Array, Chunk]]
_Unfitted = Callable[[Part, Array], tuple[Array, Chunk]]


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


@dataclass(frozen=True)
class Result:
    """Each chunk has the keys as `Levels.values` gives them, any labels, then the computed columns."""

    count: int
    chunk: Callable[[int], Chunk]
    numbers: int  # that a chunk takes while it is computed
    is_brief: bool = False

    def tasks(self) -> Iterator[Task[Chunk]]:
        """In order. Other threads work a little ahead of the caller, as far as the memory allows."""
        working = BYTES_FOR_NUMBER * self.numbers
        memory.require(working, "one model's results")
        ahead = max(1, min(memory.limits().threads, memory.free() / 4 / max(working, 1)))
        begun: deque[Task[Chunk]] = deque()
        for index in range(self.count):
            begun.append(Task(partial(self._held, index), self.is_brief))
            if len(begun) >= int(ahead):
                yield begun.popleft()
        while begun:
            yield begun.popleft()

    def _held(self, index: int) -> Chunk:
        chunk = self.chunk(index)
        if self.count > 1:
            memory.hold(chunk[-1], sum(column.get_total_buffer_size() for column in chunk), "results not yet read")
        return chunk


def arrow_types(function: Function) -> list[pa.DataType]:
    return [_ARROW_TYPES[kind] for kind in function.columns.values()]


@cache
def struct_type(function: Function) -> pa.StructType:
    return pa.struct(list(zip(function.columns, arrow_types(function), strict=True)))


def key_columns(fit: Fit) -> Callable[[Array], Chunk]:
    """Gives the keys of some groups."""
    values = [key.values() for key in fit.groups.keys[: fit.shown_keys]]
    table = fit.groups.table()
    return lambda groups: [each.take(table[groups, k]) for k, each in enumerate(values)]


def block_rows(fit: Fit, solved: Callable[[Block], tuple[Array, Chunk]], unfitted: _Unfitted) -> RowsOf:
    return lambda part, groups, counts: (
        unfitted(part, groups) if counts is None else solved(Block(fit, part, groups, counts))
    )


def null_rows(kinds: list[pa.DataType]) -> _Unfitted:
    """One for each group."""
    return lambda _, groups: (np.arange(len(groups)), [pa.nulls(len(groups), kind) for kind in kinds])


def model_result(fit: Fit, rows_of: RowsOf, numbers: int = 0) -> Result:
    """A group's rows may take some `numbers` besides its triangle."""
    chunks = fit.chunks(numbers)
    keys = key_columns(fit)

    def chunk(index: int) -> Chunk:
        groups = chunks[index]
        owner, columns = in_order(_pieces(fit, groups, rows_of))
        return keys(groups[owner]) + columns

    # `Fit.numbers` is only a bound, and the widest model alone is known to fit.
    largest = (numbers + fit.numbers) * len(chunks[0]) - fit.numbers if chunks else 0
    return Result(len(chunks), chunk, largest, fit.is_small and numbers < _FEW_NUMBERS)


def listed_result(fits: Sequence[Fit], rows_of: Sequence[RowsOf]) -> Result:
    """By group and then by fit, with its formula as a label. Every fit has seen every group, so their orders agree."""
    order = fits[0].order
    keys = key_columns(fits[0])
    formulas = text_array(fit.part.spec.model.text for fit in fits)
    alone = min(len(groups) for fit in fits for groups in fit.chunks()[:1]) if len(order) else 1
    size = max(min(alone, _MOST_MODELS // len(fits)), 1)

    def chunk(index: int) -> Chunk:
        chosen = slice(index * size, (index + 1) * size)
        pieces = []
        for k, fit in enumerate(fits):
            for owner, columns in _pieces(fit, fit.order[chosen], rows_of[k]):
                pieces.append((owner, [formulas.take(to_arrow(np.full(len(owner), k), pa.int64())), *columns]))
        owner, columns = in_order(pieces)
        return keys(order[chosen][owner]) + columns

    largest = (min(size, len(order)) - 1) * sum(fit.numbers for fit in fits)
    return Result(len(range(0, len(order), size)), chunk, largest, len(fits) <= 4 and all(fit.is_small for fit in fits))


def _pieces(fit: Fit, groups: Array, rows_of: RowsOf) -> list[tuple[Array, Chunk]]:
    """The rows of some groups, each with its group's position among them."""
    pieces = []
    for part, positions, counts in fit.split(groups):
        owner, columns = rows_of(part, groups[positions], counts)
        pieces.append((positions[owner], columns))
    return pieces
