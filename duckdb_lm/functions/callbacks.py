"""The scalar functions that the macros and the planned SQL call.

They live at module level, because DuckDB's catalog keeps a raw pointer to each. They return errors
as text for SQL's error() to raise, because an exception would reach the user with a prefix.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import LmError
from . import dialogue, tables
from .arrays import Chunk
from .catalog import FUNCTIONS, Function
from .jobs import STAGES, Job, job_of
from .sessions import Session


@dataclass(frozen=True)
class Callback:
    function: Callable[..., Any]
    parameters: list[str] | None  # None takes any types
    returns: str
    is_arrow: bool = False
    is_volatile: bool = True


def _reporting(handle: int, step: Callable[[Job, int], object]) -> str | None:
    """Runs a step of a job, and returns the job's error."""
    try:
        job = job_of(handle)
    except LmError as error:
        return str(error)
    return job.run(lambda: step(job, handle % STAGES))


def _unpack(packed: pa.ChunkedArray) -> tuple[int, pa.StructArray]:
    vector = packed.chunk(0) if packed.num_chunks == 1 else packed.combine_chunks()
    return vector.field(0)[0].as_py(), vector


@cache
def _no_errors(count: int) -> pa.Table:
    return pa.table([pa.nulls(count, pa.string())], ["error"])


def _feed(packed: pa.ChunkedArray) -> pa.Table:
    handle, vector = _unpack(packed)
    error = _reporting(handle, lambda job, stage: job.feed(stage, vector))
    return _no_errors(len(packed)) if error is None else pa.table([pa.repeat(error, len(packed))], ["error"])


def _read(handle: int, guard: dict[str, Any] | None) -> str:
    """After an error the status is 'done', and `_end` reports it."""
    status = ["done"]
    _reporting(handle, lambda job, stage: status.append(job.read(stage, guard)))
    return status[-1]


def _end(handle: int, count: int) -> str | None:
    return _reporting(handle, lambda job, stage: job.end(stage, count))


def _wait(handle: int) -> str | None:
    return _reporting(handle, lambda job, _: job.wait())


def _status(handle: int) -> int | None:
    return job_of(handle).status


def _as_lists(
    handles: pa.ChunkedArray, indices: pa.ChunkedArray, kind: pa.DataType, pick: Callable[[Chunk], pa.Array]
) -> pa.Table:
    """Each chunk as the list of the row that asks for it. Rows that only waited get empty ones."""
    delivery, asked = job_of(handles[0].as_py()).outcome, indices.to_pylist()
    chunks = delivery.fetch(asked) if delivery else [None] * len(asked)
    parts = [pick(chunk) if chunk else pa.nulls(0, kind) for chunk in chunks]
    values = parts[0] if len(parts) == 1 else pa.concat_arrays([part.cast(kind) for part in parts])
    offsets = pa.py_buffer(np.array([0, *itertools.accumulate(map(len, parts))], np.int32))
    lists = pa.Array.from_buffers(pa.list_(values.type), len(parts), [None, offsets], children=[values])
    return pa.Table.from_arrays([lists], ["rows"])


def _key_callback(name: str, kind: pa.DataType) -> Callback:
    def key(handles: pa.ChunkedArray, indices: pa.ChunkedArray, columns: pa.ChunkedArray) -> pa.Table:
        return _as_lists(handles, indices, kind, lambda chunk: chunk[columns[0].as_py()])

    return Callback(key, ["BIGINT"] * 3, f"{name}[]", is_arrow=True)


def _computed(function: Function, handles: pa.ChunkedArray, indices: pa.ChunkedArray) -> pa.Table:
    kind = function.arrow_type
    return _as_lists(
        handles,
        indices,
        kind,
        lambda chunk: pa.Array.from_buffers(kind, len(chunk[0]), [None], 0, children=chunk[-kind.num_fields :]),
    )


def _rowwise(packed: pa.ChunkedArray) -> pa.Table:
    handle, vector = _unpack(packed)
    rows = job_of(handle).apply(vector.flatten()[1:])
    return pa.Table.from_arrays([pa.nulls(len(vector)) if rows is None else rows], ["row"])


def _table(handles: pa.ChunkedArray) -> pa.Table:
    """Empty for a job that has failed, whose error the next step reports."""
    table = job_of(handles[0].as_py()).table()
    rows = tables.as_table(np.empty((0, 0))) if table is None else table
    return pa.Table.from_arrays([pa.ListArray.from_arrays([0, len(rows)], rows)], ["rows"])


def _claim(handle: int) -> int:
    return job_of(handle).claim()


def _feeds(session: int) -> list[dict[str, str]]:
    found = Session.numbered(session)
    return [vars(report) for report in found.reports] if found else []


def _result_callback(function: Function) -> Callback:
    if function.rowwise:
        return Callback(_rowwise, None, function.sql_type + "[]" * function.lists_cells, is_arrow=True)
    return Callback(
        lambda handles, indices: _computed(function, handles, indices), ["BIGINT"] * 2, f"{function.sql_type}[]", True
    )


CALLBACKS = {
    "_lm_plan": Callback(dialogue.begin, None, "VARCHAR", is_volatile=False),
    "_lm_answer": Callback(dialogue.answer, ["BIGINT", "VARCHAR[]"], "VARCHAR", is_volatile=False),
    "_lm_resume": Callback(dialogue.resume, ["BIGINT"], "VARCHAR", is_volatile=False),
    "_lm_claim": Callback(_claim, ["BIGINT"], "BIGINT"),
    "_lm_feed": Callback(_feed, None, "VARCHAR", is_arrow=True),
    "_lm_read": Callback(_read, None, "VARCHAR"),
    "_lm_end": Callback(_end, ["BIGINT"] * 2, "VARCHAR"),
    "_lm_wait": Callback(_wait, ["BIGINT"], "VARCHAR"),
    "_lm_status": Callback(_status, ["BIGINT"], "BIGINT"),
    "_lm_bigint": _key_callback("BIGINT", pa.int64()),
    "_lm_text": _key_callback("VARCHAR", pa.large_string()),
    "_lm_table": Callback(_table, ["BIGINT"], tables.SQL_TYPE, is_arrow=True),
    "_lm_feeds": Callback(_feeds, ["BIGINT"], "STRUCT(function VARCHAR, feed VARCHAR, reason VARCHAR)[]"),
} | {f"_{name}": _result_callback(function) for name, function in FUNCTIONS.items()}
