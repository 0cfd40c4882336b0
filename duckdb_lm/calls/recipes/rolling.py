"""Rolling fits, which keep the rows of their one pass."""

from dataclasses import replace
from functools import partial

from ...binding.keys import KeyExpression, read_key
from ...binding.meaning import refuse_learnt_terms
from ...binding.quoting import literal
from ...binding.request import parse_formulas
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...binding.sqltypes import base, ticks
from ...errors import LmError, shorten
from ...inference.rolling import Recording, Rolling, without_values
from ...inference.timeline import Ordering
from ...model.fit import traits_of
from ...model.least_squares import Accumulating
from ...model.projector import Reader
from ...state.passes import Altered, Passes, Together
from ..call import Call, ModelRows, Work
from ..fitting import bind_source, named_keys, problem_of
from ..results import Chunk, Result, arrow_types, flatten, key_columns


def roll(call: Call) -> Asking[ModelRows]:
    request = call.request
    span = call.arguments["span"]
    min_obs = call.arguments["min_obs"]
    if isinstance(span, int) and (min_obs or 0) > span:
        raise LmError(f"min_obs is {min_obs:,}, but a window has at most span = {span:,} rows.")
    source = yield from call.open("data")
    schema = source.schema
    scan = yield from bind_source(request, source)
    assert scan.order and request.order_by
    call.check(traits_of(scan.spec))
    refuse_learnt_terms(parse_formulas(request, schema)[0], request.weights, schema)
    order = read_key(request.order_by, schema, "order_by")
    window = Ordering(order.name, scan.order.type, span if isinstance(span, int) else None, min_obs)
    leading = [*named_keys(request.group_by, scan), (order.name, scan.order)]
    if isinstance(span, str):
        scan = _with_starts(scan, order, scan.order.sql_type, span)
    return ModelRows(Work((scan,), partial(_rolling, call, scan, window)), leading)


def _with_starts(scan: Scan, order: KeyExpression, kind: str, interval: str) -> Scan:
    """The scan also reads each row's time and the start of its window."""
    if base(kind) not in ("DATE", "TIMESTAMP"):
        raise LmError(
            f"span is an interval, so order_by must be a date or timestamp, but {shorten(order.name)} is "
            f"{shorten(kind)}."
        )
    start = f"{order.sql} - CAST({literal(interval)} AS INTERVAL)"
    return replace(scan, extra=(ticks(order.sql, kind), ticks(start, kind)))


def _rolling(call: Call, scan: Scan, window: Ordering) -> Passes[Result]:
    terms = Altered(Accumulating(problem_of(scan)), without_values)
    fit, batches = yield from Together([terms, Recording()]).read()
    rolling = Rolling(Reader(fit.with_rows(), scan.spec, scan.key_types).model_matrix(), batches, window)
    keys = key_columns(fit)
    size = rolling.chunk_rows
    kinds = arrow_types(call.function)

    def chunk(index: int) -> Chunk:
        rows = slice(index * size, (index + 1) * size)
        owner, columns = flatten(rolling.table(rows), len(rolling.groups[rows]), kinds)
        return [*keys(rolling.groups[rows][owner]), rolling.orders[rows].take(owner), *columns]

    return Result(-(-len(rolling.groups) // size), chunk, size * rolling.numbers)
