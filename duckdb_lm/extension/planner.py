"""From a call to a job, and to the SQL that runs it in the caller's own scope and transaction."""

from dataclasses import replace
from typing import Any

from ..binding.grid import Grid
from ..binding.quoting import identifier
from ..binding.schema import Asking
from ..calls.call import Call, InputRows, ModelRows, Work, scan_of
from . import statements
from .jobs import Delivery, Job
from .sessions import Caller
from .statements import Driving, ScanQuery
from .steadiness import can_watch, is_steady, watching


def plan(call: Call, caller: Caller) -> Asking[str]:
    output = yield from call.output()
    if isinstance(output, InputRows):
        return (yield from _plan_input_rows(call, output, caller))
    return (yield from _plan_model_rows(call, output, caller))


def _plan_model_rows(call: Call, output: ModelRows, caller: Caller) -> Asking[str]:
    names = call.column_names(name for name, _ in output.leading)
    work = output.work.map(Delivery.at_once if output.is_instant else Delivery.in_chunks)
    query = yield from query_of(work, caller)
    job = Job(call.function.name, work, caller, output.is_instant, may_change(work, query))
    return statements.model_rows(call.function, drive(job.plan(), query, delivers=True), output.leading, names)


def _plan_input_rows(call: Call, output: InputRows, caller: Caller) -> Asking[str]:
    names = call.column_names(output.kept)
    fitted = yield from query_of(output.work, caller, output)
    if fitted.with_input and not fitted.is_stored and output.scan.source.is_external:
        output = watching(output)
    job = Job(call.function.name, output.work, caller, output.is_instant, may_change(output.work, fitted))
    steps = drive(job.plan(), fitted)
    return statements.input_rows(call.function, steps, _last_query(output, fitted), output.kept_sql(), names)


def _last_query(output: InputRows, fitted: ScanQuery) -> ScanQuery:
    if not (fitted.with_input and fitted.is_stored):
        return applied_query(output)
    if fitted.scan is output.scan:
        return fitted
    # Predictions for the fit's own rows have a scan of their own.
    columns = ", ".join(map(identifier, output.scan.source.schema.names))
    return replace(applied_query(output), source=fitted.input_columns(columns))


def applied_query(output: InputRows) -> ScanQuery:
    return ScanQuery(output.scan.source.sql, output.scan, with_input=True, keys=output.keys)


def _rereads(work: Work[Any]) -> bool:
    return work.loops or any(not isinstance(stage, Grid) for stage in work.stages[1:])


def query_of(work: Work[Any], caller: Caller, applied: InputRows | None = None) -> Asking[ScanQuery]:
    """Decides whether the passes' rows are stored. The rows that are `applied` to afterwards may be the same ones."""
    scan = scan_of(work.stages[0])
    if isinstance(work.stages[0], Grid):  # which brings its own rows
        return ScanQuery("", scan)
    is_applied = applied is not None and applied.scan.source is scan.source
    if applied and is_applied and scan.source.is_external and not (yield from can_watch(applied)):
        is_stored = True
    else:
        is_stored = (_rereads(work) or is_applied) and not (yield from is_steady(scan, caller.has_outer_query))
    return ScanQuery(scan.source.sql, scan, with_input=is_applied, is_stored=is_stored)


def may_change(work: Work[Any], query: ScanQuery) -> bool:
    """Whether a file or a frame is read again. A transaction holds only its tables still."""
    return _rereads(work) and query.scan.source.is_external and not query.is_stored


def drive(job: Job, query: ScanQuery, delivers: bool = False) -> statements.Steps:
    driving = Driving(job.is_instant, delivers, job.caller.has_outer_query, job.caller.limits.threads)
    return statements.passes(job.handle, job.work.stages, query, driving)
