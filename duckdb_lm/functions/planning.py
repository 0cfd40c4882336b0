"""From a call's arguments to a job, and to the SQL that runs it in the caller's own scope and transaction."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import duckdb

from ..engine.binding import Request, bind, parse_formulas
from ..engine.csvfile import open_source
from ..engine.direct import DirectFeed, open_cursor
from ..engine.grid import Grid, bind_grid
from ..engine.meaning import check_counted_times
from ..engine.scan import Scan
from ..engine.schema import Asking, Schema
from ..engine.sources import Source
from ..engine.sqltypes import Key
from ..engine.steadiness import Small, Unsteady, examine
from ..errors import LmError
from ..model.fit import Fit
from ..model.spec import KeyType
from . import statements
from .catalog import FUNCTIONS, Function
from .holding import has_pass, holding
from .inputs import (
    as_requested,
    bind_models,
    bind_window,
    check_new_rows,
    check_storable,
    model_keys,
    named_keys,
    stored_grid,
)
from .interrupts import Watch
from .jobs import Job, RowFunction, Work
from .options import Options, read_options, read_request
from .passes import Limits, Passes, count_passes, ends_briefly, fitting, loading, rolling
from .results import Result, model_result, rolling_result, row_function
from .sessions import Session
from .statements import Reading
from .tables import constants_table

_CHANGES_ROWS = re.compile(r"\b(update|delete|merge|conflict|insert\s+or)\b", re.IGNORECASE)
_COPIES_PLANS = re.compile(r"\bnot\s+materialized\b|^\s*execute\b", re.IGNORECASE)
_LEAST_DIRECT_ROWS = {"auto": 40_000, "direct": 0}  # below this, setting up the direct feed costs more than it saves


@dataclass(frozen=True)
class Caller:
    """What the macros tell of the calling query."""

    session: Session
    watch: Watch
    query: int
    limits: Limits
    search_path: str
    text: str  # empty if it is only being described

    def cursor(self) -> duckdb.DuckDBPyConnection:
        return open_cursor(self.session.connection(), self.search_path)


@dataclass(frozen=True)
class _Input:
    source: Source
    schema: Schema
    scan: Scan


@dataclass(frozen=True)
class _Fitting:
    """Where a call's models come from."""

    input: _Input
    passes: Callable[[], Passes[Any]]
    count: int
    keys: list[tuple[str, Key]]
    grid: Grid | None = None


def plan(name: str, given: dict[str, Any], caller: Caller) -> Asking[str]:
    function, request, options = FUNCTIONS[name], read_request(name, given), read_options(name, given)
    is_stored = given.get("models") is not None or name == "lm_merge"
    origin = yield from (_from_models if is_stored else _from_data)(function, request, options, given, caller.limits)
    rows = None
    if function.rowwise:
        rows = yield from _rows_input(function, request, given, None if is_stored else origin.input)
    leading = [*origin.keys, *((label, Key((), KeyType("text"), kind)) for label, kind in function.labels(options))]
    kept = rows.schema.names if rows and not function.lists_cells else [column for column, _ in leading]
    names = dict(zip(function.columns, function.names(kept, options), strict=True))

    def passes() -> Passes[Result | RowFunction]:
        outcome = yield from origin.passes()
        if rows:
            apply = row_function(outcome, function, options, rows.scan, caller.limits)
            return RowFunction(apply, constants_table(outcome, rows.scan.constants) if rows.scan.constants else None)
        if function.holds_covariates:
            return model_result(outcome, function, (yield from holding(outcome, options, origin.grid)))
        if request.order_by:
            return rolling_result(outcome[0], outcome[1], function)
        return model_result(outcome, function, options)

    source, scan, is_shared = origin.input.source.sql, origin.input.scan, rows is origin.input
    try:
        direct, is_brief = (yield from _direct_feed(origin.input, caller)), False
        reason = "a cursor sees the same rows" + ", by their fingerprint" * direct.is_fingerprinted
    except Unsteady as why:
        direct, reason, is_brief = None, str(why), isinstance(why, Small) and ends_briefly(scan, why.rows)
    work = Work(name, scan, passes, caller.limits.threads, direct, reason, is_brief, is_shared)
    job = Job(caller.session, caller.query, work, caller.watch)
    reading = Reading(source, scan, is_shared, (is_shared or origin.count > 1) and not direct)
    may_be_copied, guard = _COPIES_PLANS.search(caller.text) is not None, direct.guard if direct else None
    grid = origin.grid if has_pass(origin.grid) else None
    fitted = statements.passes(job.handle, may_be_copied, origin.count, reading, guard, is_brief, grid)
    if not rows:
        return statements.model_rows(name, fitted, leading, names)
    reading = (
        reading if is_shared else Reading(rows.source.sql, rows.scan, with_input=True, keys=origin.keys, is_new=True)
    )
    return statements.input_rows(name, fitted, reading, kept, names)


def _open(given: dict[str, Any], argument: str) -> Asking[tuple[Source, Schema]]:
    return open_source(given.get(argument), argument)


def _from_data(
    function: Function, request: Request, options: Options, given: dict[str, Any], limits: Limits
) -> Asking[_Fitting]:
    source, schema = yield from _open(given, "data")
    request = replace(request, keeps_covariates=function.stores or function.holds_covariates)
    formulas = parse_formulas(request, schema)
    scan = yield from bind(request, formulas, source.sql, schema)
    scan = replace(scan, is_csv=True) if source.reads_csv else scan
    keys = named_keys(request.group_by, schema, scan)
    if function.stores:
        check_storable(scan)
    passes: Callable[[], Passes[Any]] = partial(fitting, scan, options.se, limits)
    if request.order_by:
        scan, window, order = bind_window(request, options, schema, scan)
        passes, keys = partial(rolling, scan, window, limits), [*keys, order]
    grid = None
    if function.holds_covariates:
        grid = bind_grid(formulas[0], schema, [each.name for each in options.at], scan.spec)
    return _Fitting(_Input(source, schema, scan), passes, count_passes(scan, options.se), keys, grid)


def _from_models(
    function: Function, request: Request, options: Options, given: dict[str, Any], limits: Limits
) -> Asking[_Fitting]:
    if options.se != "classical":
        raise LmError("se and cluster need a second pass over the rows, so they cannot be used with stored models.")
    if given.get("data") is not None and (not function.rowwise or given.get("newdata") is not None):
        raise LmError("Stored models take the place of data. Give one or the other.")
    source, schema = yield from _open(given, "models")
    names, is_listing = request.group_by, not function.rowwise and not function.stores
    if is_listing and sorted(map(str.lower, names)) != sorted(map(str.lower, model_keys(schema))):
        if names:
            raise LmError(
                "Every column of models but fit is already a key. To pool models, use lm_merge with group_by first."
            )
        names = model_keys(schema)
    scan = yield from bind_models(names, source.sql, schema, each_row_apart=is_listing)

    def passes() -> Passes[Fit]:
        fit = yield from loading(scan, len(names), function.stores, limits)
        return as_requested(fit, request, needs_weights=function.name == "lm_residuals")

    grid = stored_grid(request, options, None) if function.holds_covariates else None
    return _Fitting(_Input(source, schema, scan), passes, 1, named_keys(names, schema, scan), grid)


def _rows_input(function: Function, request: Request, given: dict[str, Any], fitted: _Input | None) -> Asking[_Input]:
    """The rows that get results: the fitted ones, or others."""
    is_new = function.name == "lm_predict"
    if fitted and not is_new:
        return fitted
    if not request.formulas:
        raise LmError(
            f"With stored models, {function.name} needs their formula again, to know what to read from the rows."
        )
    source, schema = yield from _open(
        given, "newdata" if is_new and (given["newdata"] or not given["data"]) else "data"
    )
    formulas = (
        parse_formulas(request, fitted.schema) if fitted else parse_formulas(request, schema, with_response=not is_new)
    )
    request = replace(request, cluster=None)  # only the fitted rows have clusters
    if fitted:
        check_counted_times(formulas[0], fitted.schema, schema)
    scan = yield from bind(replace(request, is_applied=True), formulas, source.sql, schema, is_new)
    if is_new and (given["newdata"] or not fitted):
        check_new_rows(scan)
    return _Input(source, schema, scan)


def _direct_feed(data: _Input, caller: Caller) -> Asking[DirectFeed]:
    """Raises unless the source is steady, which also means that it can be read twice."""
    choice, session = os.environ.get("DUCKDB_LM_FEED", "auto"), caller.session
    if choice == "in_query":
        raise Unsteady("DUCKDB_LM_FEED asks for it")
    if choice not in _LEAST_DIRECT_ROWS:
        raise LmError(f"The environment variable DUCKDB_LM_FEED is '{choice}'. Use auto, direct or in_query.")
    steady = yield from examine(caller.cursor, data.source, data.scan, _LEAST_DIRECT_ROWS[choice])
    may_pin, threads = bool(caller.text) and not _CHANGES_ROWS.search(caller.text), caller.limits.threads
    return DirectFeed(caller.cursor, session.idle_seconds, steady, data.source.sql, data.scan, threads, may_pin)
