"""From a call's arguments to a job, and to the SQL that runs it in the caller's own scope and transaction."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import duckdb

from ..engine.binding import Request, bind, parse_formulas
from ..engine.direct import DirectFeed, open_cursor
from ..engine.scan import Scan
from ..engine.schema import Asking, Schema, ask_schema
from ..engine.sources import Source, read_source
from ..engine.sqltypes import Key
from ..engine.steadiness import Unsteady, examine
from ..errors import LmError
from ..model.fit import Fit
from . import statements
from .catalog import FUNCTIONS, Function
from .jobs import Job, RowFunction, Session
from .options import Options, read_options, read_request
from .passes import Limits, Passes, count_passes, fitting
from .results import Result, model_result, row_function
from .statements import Reading

_LEAST_DIRECT_ROWS = {"auto": 40_000, "direct": 0}  # below this, setting up the direct feed costs more than it saves


@dataclass(frozen=True)
class Caller:
    """What the macros tell of the calling query."""

    session: Session
    query: int
    limits: Limits
    search_path: str
    may_pin: bool  # it is about to run, and does not itself change rows


@dataclass(frozen=True)
class _Input:
    source: Source
    schema: Schema
    scan: Scan


def plan(name: str, given: dict[str, Any], caller: Caller) -> Asking[str]:
    function, request, options = FUNCTIONS[name], read_request(name, given), read_options(given)
    data = yield from _bind_data(request, given.get("data"))
    count = count_passes(data.scan, options.se)
    fit = partial(fitting, data.scan, options.se, caller.limits, data.source.reads_csv)
    direct, reason = yield from _direct_feed(data, caller)
    rereads = count > 1 or function.rowwise is not None
    reading = Reading(data.source.sql, data.scan, function.rowwise is not None, rereads and not direct)
    if function.rowwise:
        kept = data.schema.names
        names = function.names(kept, options)
        finish: Any = partial(row_function, function=function, options=options, scan=data.scan, limits=caller.limits)
    else:
        keys: list[tuple[str, Key | None]] = [
            (data.schema.column(name, "group_by")[0], key) for name, key in zip(request.group_by, data.scan.keys, strict=True)
        ]
        keys += [(label, None) for label in function.labels(options)]
        names = function.names((name for name, _ in keys), options)
        finish = partial(model_result, function=function, options=options)
    job = Job(caller.session, caller.query, name, caller.limits.threads, partial(_then, fit, finish), data.scan.rows, direct, reason)
    ctes, done = statements.passes(job.handle, count, reading, direct.guard if direct else None)
    renamed = dict(zip(function.columns, names, strict=True))
    if function.rowwise:
        return statements.input_rows(name, ctes, done, reading, kept, renamed)
    return statements.model_rows(name, job.handle, ctes, done, keys, renamed)


def _then(fit: Callable[[], Passes[Fit]], finish: Callable[[Fit], Result | RowFunction]) -> Passes[Result | RowFunction]:
    return finish((yield from fit()))


def _bind_data(request: Request, data: object) -> Asking[_Input]:
    source = read_source(data, "data")
    schema = yield from ask_schema(source.sql, "data")
    return _Input(source, schema, (yield from bind(request, parse_formulas(request, schema), source.sql, schema)))


def _direct_feed(data: _Input, caller: Caller) -> Asking[tuple[DirectFeed | None, str]]:
    """The direct feed, if the source is steady, which also means that it can be read twice; and the reason."""
    choice = os.environ.get("DUCKDB_LM_FEED", "auto")
    if choice == "in_query":
        return None, "DUCKDB_LM_FEED asks for it"
    if choice not in _LEAST_DIRECT_ROWS:
        raise LmError(f"The environment variable DUCKDB_LM_FEED is '{choice}'. Use auto, direct or in_query.")

    def connect() -> duckdb.DuckDBPyConnection:
        return open_cursor(caller.session.connection(), caller.search_path)

    try:
        steady = yield from examine(connect, data.source, data.scan, _LEAST_DIRECT_ROWS[choice])
        direct = DirectFeed(connect, steady, data.source.sql, data.scan, caller.limits.threads, caller.may_pin)
    except Unsteady as why:
        return None, str(why)
    return direct, "a cursor sees the same rows" + ", by their fingerprint" * direct.is_fingerprinted
