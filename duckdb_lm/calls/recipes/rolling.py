"""Rolling fits, which keep the rows of their one pass."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...binding.keys import KeyExpression, read_key
from ...binding.meaning import refuse_learnt_terms
from ...binding.quoting import literal
from ...binding.request import parse_formulas
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...binding.sqltypes import base, ticks
from ...errors import LmError, shorten
from ...inference.rolling import Recorder, Rolling
from ...inference.timeline import Window
from ...model.accumulator import Accumulator
from ...model.projector import Basis, Projector
from ..arrays import Chunk, flatten
from ..call import Call, ModelRows
from ..fitting import bind_input, named_keys, with_rows
from ..results import Result, arrow_types, key_columns
from ..work import Passes, Work


def roll(call: Call) -> Asking[ModelRows]:
    request = call.request
    span = call.arguments["span"]
    min_obs = call.arguments["min_obs"]
    if isinstance(span, int) and (min_obs or 0) > span:
        raise LmError(f"min_obs is {min_obs:,}, but a window has at most span = {span:,} rows.")
    data = yield from call.open("data")
    rows = yield from bind_input(request, data)
    scan = rows.scan
    assert scan.order and request.order_by
    if scan.spec.instrumented:
        raise LmError("A rolling fit cannot have instruments.")
    if scan.spec.absorbed_variables:
        raise LmError(
            "A rolling fit cannot absorb a factor. Use group_by for a fit in each level, or with few levels write "
            "factor(f) in place of | f."
        )
    refuse_learnt_terms(parse_formulas(request, data.schema)[0], request.weights, data.schema)
    order = read_key(request.order_by, data.schema, "order_by")
    window = Window(order.name, scan.order.type, span if isinstance(span, int) else None, min_obs)
    leading = [*named_keys(request.group_by, data.schema, scan), (order.name, scan.order)]
    if isinstance(span, str):
        scan = _with_starts(scan, order, scan.order.sql_type, span)
    return ModelRows(Work((replace(rows, scan=scan),), partial(_rolling, call, scan, window)), leading)


def _with_starts(scan: Scan, order: KeyExpression, kind: str, interval: str) -> Scan:
    """The scan also reads each row's time and the start of its window."""
    if base(kind) not in ("DATE", "TIMESTAMP"):
        raise LmError(
            f"span is an interval, so order_by must be a date or timestamp, but {shorten(order.name)} is "
            f"{shorten(kind)}."
        )
    start = f"{order.sql} - CAST({literal(interval)} AS INTERVAL)"
    return replace(scan, extra=(ticks(order.sql, kind), ticks(start, kind)))


def _rolling(call: Call, scan: Scan, window: Window) -> Passes[Result]:
    memory = call.limits.memory
    recorder = Recorder(Accumulator(scan.spec, scan.kinds, memory, None, scan.is_csv), memory)
    yield recorder
    fit = with_rows(recorder.finish())
    with np.errstate(all="ignore"):
        rolling = Rolling(Projector(fit, scan.spec, scan.kinds, memory, Basis.PLAIN), recorder.batches, window, memory)
    keys = key_columns(fit)
    size = rolling.chunk_rows
    kinds = arrow_types(call.function)

    def chunk(index: int) -> Chunk:
        rows = slice(index * size, (index + 1) * size)
        with np.errstate(all="ignore"):
            owner, columns = flatten(rolling.table(rows), len(rolling.groups[rows]), kinds)
        return [*keys(rolling.groups[rows][owner]), rolling.orders[rows].take(owner), *columns]

    return Result(-(-len(rolling.groups) // size), chunk)
