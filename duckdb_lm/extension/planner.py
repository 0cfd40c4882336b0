"""From a call to a job, and to the SQL that runs it in the caller's own scope and transaction."""

from dataclasses import replace
from functools import partial

from ..binding.quoting import identifier
from ..binding.schema import Asking
from ..calls.call import Call, InputRows, ModelRows
from ..calls.results import Result
from ..calls.work import Input, Loop
from . import statements
from .delivery import Delivery
from .files import can_watch, watching
from .jobs import Job, Order
from .sessions import Caller
from .statements import Driving, Reading
from .steadiness import is_steady


def plan(call: Call, caller: Caller) -> Asking[str]:
    output = yield from call.output()
    if isinstance(output, InputRows):
        return (yield from _plan_input_rows(call, output, caller))
    return (yield from _plan_model_rows(call, output, caller))


def _plan_model_rows(call: Call, output: ModelRows, caller: Caller) -> Asking[str]:
    names = call.column_names(name for name, _ in output.leading)
    deliver = Delivery.at_once if output.is_instant else partial(_in_chunks, threads=caller.limits.threads)
    order, reading = yield from prepare(Order(call.function.name, output.work.map(deliver), output.is_instant), caller)
    steps = drive(Job.planned(order, caller), reading, delivers=True)
    return statements.model_rows(call.function, steps, output.leading, names)


def _in_chunks(result: Result, threads: int) -> Delivery:
    return Delivery(result.tasks(threads))


def _plan_input_rows(call: Call, output: InputRows, caller: Caller) -> Asking[str]:
    names = call.column_names(output.kept)
    order = Order(call.function.name, output.work, output.is_instant)
    order, fitted = yield from prepare(order, caller, output)
    if fitted.with_input and not fitted.is_stored and output.input.source.is_steady:
        output = watching(output)
        order = replace(order, work=output.work)
    steps = drive(Job.planned(order, caller), fitted)
    return statements.input_rows(call.function, steps, _last_reading(output, fitted), output.kept_sql(), names)


def _last_reading(output: InputRows, fitted: Reading) -> Reading:
    if not (fitted.with_input and fitted.is_stored):
        return applied_reading(output)
    if fitted.scan is output.input.scan:
        return fitted
    # Predictions for the fit's own rows have a scan of their own.
    columns = ", ".join(map(identifier, output.input.schema.names))
    return replace(applied_reading(output), source=fitted.input_columns(columns))


def applied_reading(output: InputRows) -> Reading:
    return Reading(output.input.source.sql, output.input.scan, with_input=True, keys=output.keys)


def prepare(order: Order, caller: Caller, applied: InputRows | None = None) -> Asking[tuple[Order, Reading]]:
    """Decides whether the passes' input is stored. The rows that are `applied` to afterwards may be the same ones."""
    stages = order.work.stages
    first = stages[0].input if isinstance(stages[0], Loop) else stages[0]
    if not isinstance(first, Input):  # a grid, which brings its own rows
        return order, Reading("", first.scan)
    is_reread = isinstance(stages[0], Loop) or any(isinstance(stage, Input | Loop) for stage in stages[1:])
    is_applied = applied is not None and applied.input.source is first.source
    may_be_replaced = first.source.is_steady  # a file or a frame. A transaction holds only its tables still
    if applied and is_applied and may_be_replaced and not (yield from can_watch(applied)):
        is_stored = True
    else:
        is_stored = (is_reread or is_applied) and not (yield from is_steady(first, caller.has_outer_query))
    reading = Reading(
        first.source.sql, first.scan, with_input=is_applied, is_stored=is_stored, census=first.source.census
    )
    return replace(order, may_change=is_reread and may_be_replaced and not is_stored), reading


def drive(job: Job, reading: Reading, delivers: bool = False) -> statements.Steps:
    driving = Driving(job.order.is_instant, delivers, job.caller.has_outer_query, job.caller.limits.threads)
    return statements.passes(job.handle, job.order.work.stages, reading, driving)
