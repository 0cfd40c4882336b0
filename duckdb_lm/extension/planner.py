"""From a call to a job, and to the SQL that runs it in the caller's own scope and transaction."""

from dataclasses import replace
from functools import partial

from ..binding.schema import Asking
from ..calls.call import Call, InputRows, ModelRows
from ..calls.results import Result
from ..calls.work import Input, Loop
from . import statements
from .delivery import Delivery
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
    order, fitted = yield from prepare(Order(call.function.name, output.work, output.is_instant), caller, output.input)
    # A transaction holds a table still, but not a file. A recursive query may run part of the last scan many times.
    is_file = fitted.with_input and not fitted.is_stored and output.input.source.is_steady
    if is_file and "recursive" not in caller.text.lower():
        order = replace(order, may_change=True, checks_last_scan=True)
    steps = drive(Job.planned(order, caller), fitted)
    reading = fitted if fitted.with_input else applied_reading(output)
    return statements.input_rows(call.function, steps, reading, output.kept_sql(), names)


def applied_reading(output: InputRows) -> Reading:
    return Reading(output.input.source.sql, output.input.scan, with_input=True, keys=output.keys)


def prepare(order: Order, caller: Caller, applied: Input | None = None) -> Asking[tuple[Order, Reading]]:
    """Decides whether the passes' input is stored. The rows that are `applied` to afterwards may be the same ones."""
    stages = order.work.stages
    first = stages[0].input if isinstance(stages[0], Loop) else stages[0]
    if not isinstance(first, Input):  # a grid, which brings its own rows
        return order, Reading("", first.scan)
    is_reread = isinstance(stages[0], Loop) or any(isinstance(stage, Input | Loop) for stage in stages[1:])
    is_stored = (is_reread or applied is first) and not (yield from is_steady(first))
    reading = Reading(first.source.sql, first.scan, with_input=applied is first, is_stored=is_stored)
    # A transaction holds its tables still. But a CTE may hide the table that the plan was checked for.
    is_held = not first.source.is_steady and not any(word in caller.text.lower() for word in ("with", "execute"))
    return replace(order, may_change=is_reread and not is_stored and not is_held), reading


def drive(job: Job, reading: Reading, delivers: bool = False) -> statements.Steps:
    text = job.caller.text.lower()
    # A false alarm costs only a little time. The text of a prepared statement is not known.
    may_be_copied = "materialized" in text or "execute" in text
    driving = Driving(job.order.is_instant, delivers, may_be_copied, job.caller.limits.threads)
    return statements.passes(job.handle, job.order.work.stages, reading, driving)
