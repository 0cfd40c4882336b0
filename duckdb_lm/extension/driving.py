"""The callbacks with which the planned SQL drives a job and fetches its results."""

import itertools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ..binding.totals import totals_problem
from ..calls.lookups import as_lookup
from ..calls.results import Chunk, struct_type
from ..catalog.functions import FUNCTIONS
from .jobs import Delivery, Job
from .sessions import Caller
from .statements import STAGES


def judge_totals(census: str) -> str:
    return totals_problem(census)


def claim(handle: int) -> int:
    job = Job.of(handle)
    return job.run(job.claim)


def next_step(handle: int, fed: int | None) -> int:
    job = Job.of(handle)
    return job.run(lambda: job.next_step(handle % STAGES, fed))


def computed_columns(handles: list[int], steps: list[int]) -> pa.ListArray:
    kind = struct_type(FUNCTIONS[Job.of(handles[0]).function])

    def as_structs(chunk: Chunk) -> pa.Array:
        return pa.Array.from_buffers(kind, len(chunk[0]), [None], 0, children=chunk[-kind.num_fields :])

    return _fetched(handles, steps, kind, as_structs)


def integer_column(handles: list[int], steps: list[int], positions: list[int]) -> pa.ListArray:
    return _fetched(handles, steps, pa.int64(), lambda chunk: chunk[positions[0]])


def text_column(handles: list[int], steps: list[int], positions: list[int]) -> pa.ListArray:
    return _fetched(handles, steps, pa.large_string(), lambda chunk: chunk[positions[0]])


def _fetched(
    handles: list[int], steps: list[int], kind: pa.DataType, pick: Callable[[Chunk], pa.Array]
) -> pa.ListArray:
    """Each chunk as the list of the row that asks for it. Rows that only waited get empty ones."""
    job = _job_of(handles)
    delivery = job.run(lambda: job.outcome)
    chunks = delivery.fetch(steps) if isinstance(delivery, Delivery) else [None] * len(steps)
    return _as_lists([pick(chunk) if chunk else pa.nulls(0, kind) for chunk in chunks], kind)


def _job_of(handles: list[int]) -> Job:
    job = Job.of(handles[0])
    job.check_alone(len(set(handles)) == 1)
    return job


def _as_lists(parts: list[pa.Array], kind: pa.DataType) -> pa.ListArray:
    values = parts[0] if len(parts) == 1 else pa.concat_arrays([part.cast(kind) for part in parts])
    offsets = pa.py_buffer(np.array([0, *itertools.accumulate(map(len, parts))], np.int32))
    return pa.Array.from_buffers(pa.list_(values.type), len(parts), [None, offsets], children=[values])


def lookup(handles: list[int]) -> pa.ListArray:
    job = _job_of(handles)
    found = job.run(lambda: job.lookup(handles[0] % STAGES))
    rows = as_lookup(np.empty((0, 0))) if found is None else found
    return _as_lists([rows] * len(handles), rows.type)


def feeds(contexts: list[str]) -> pa.ListArray:
    kind = pa.struct(dict.fromkeys(("function", "feed", "reason"), pa.string()))
    return _as_lists([pa.array(Caller.of(context).reports(), kind) for context in contexts], kind)
