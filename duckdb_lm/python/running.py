"""Runs a call's work for Python, with the same SQL as for a table function, on the connection that has the rows."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from types import CodeType
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from ..binding.schema import Asking, Question
from ..binding.sources import Source
from ..calls.call import Call, InputRows, RowFunction, Work
from ..cancel import CancelScope, Task
from ..extension import statements
from ..extension.jobs import Job, context_of
from ..extension.planner import applied_query, drive, may_change, query_of
from ..extension.registration import register
from ..extension.sessions import Caller
from ..extension.shutdown import admit
from ..memory import Limits
from ..state.passes import Finished, advance, driven
from .data import NAME, Connection, Relation, connection_of, relation_of

T = TypeVar("T")

_ANCHOR = "_lm_anchor"
_FETCH = compile("_lm_con.execute(_lm_sql).fetchall()", __file__, "eval")
_RELATION = compile("_lm_con.sql(_lm_sql)", __file__, "eval")
_CONTEXT = """SELECT _lm_caller(), current_transaction_id(),
    current_setting('enable_external_access') AND current_setting('python_enable_replacements')"""


def without_rows(work: Work[T], limits: Limits, is_brief: bool) -> T:
    """The result of work that has no passes."""
    admit()
    finished = within_limits(limits, lambda: Task(lambda: advance(work.begin()), is_brief).result())
    assert isinstance(finished, Finished)
    return finished.result  # type: ignore[no-any-return]


def within_limits(limits: Limits, compute: Callable[[], T]) -> T:
    """As a job runs its steps. The tasks that it begins stop when it ends, as on Ctrl-C."""
    scope = CancelScope()
    try:
        return context_of(scope, limits).run(compute)
    finally:
        scope.is_stopped = True


class Runner:
    """For one method's queries, in which the relation is called `NAME`."""

    def __init__(self, con: Connection, relation: Relation | None = None) -> None:
        self.con = con
        self._tables: dict[str, Any] = {} if relation is None else {NAME: relation}

    @staticmethod
    def of(source: Source) -> "Runner":
        return Runner(connection_of(relation_of(source)), relation_of(source))

    @cached_property
    def _context(self) -> tuple[str, int, bool]:
        [context] = register(self.con).execute(_CONTEXT).fetchall()
        return context  # type: ignore[return-value]

    @cached_property
    def _caller(self) -> Caller:
        return replace(Caller.of(self._context[0]), text="", has_outer_query=False)

    @property
    def limits(self) -> Limits:
        return self._caller.limits

    @property
    def _sees_variables(self) -> bool:
        return self._context[2]

    def _is_in_transaction(self) -> bool:
        return self.con.execute("SELECT current_transaction_id()").fetchall() == [(self._context[1],)]

    @contextmanager
    def _scope(self) -> Iterator[Callable[[CodeType, str], Any]]:
        """Gives a function that evaluates some Python, in which `sql` can read the tables."""
        views = {} if self._sees_variables else self._tables
        for name, table in views.items():
            self.con.register(name, table)
        try:
            # DuckDB looks for unknown tables among the variables of the code that calls it, and must find only these.
            yield lambda code, sql: eval(code, {"_lm_con": self.con, "_lm_sql": sql, **self._tables})
        finally:
            for name in views:
                self.con.unregister(name)

    def _fetch(self, sql: str) -> list[tuple[Any, ...]]:
        with self._scope() as evaluate:
            return evaluate(_FETCH, sql)  # type: ignore[no-any-return]

    def answer(self, asking: Asking[T]) -> T:
        """Answers the binder's questions on one row of NULLs."""

        def reply_to(question: Question) -> list[Any]:
            nulls = f"SELECT any_value(COLUMNS(*)) FROM (FROM {question.source} LIMIT 0)"
            [row] = self._fetch(f"SELECT {', '.join(question.expressions)} FROM ({nulls})")
            return list(row)

        return driven(asking, reply_to)

    def run(self, function: str, work: Work[T], is_instant: bool = False) -> T:
        admit()
        is_quiet = self._is_in_transaction()
        query = self.answer(query_of(work, self._caller))
        job = Job(function, work, replace(self._caller, text=function), is_instant, may_change(work, query), is_quiet)
        job.hold()
        try:
            steps = drive(job, query)
            with _own_errors(job):
                self._fetch(steps.query(steps.last()))
            return job.outcome  # type: ignore[no-any-return]
        finally:
            job.release()

    def input_rows(self, call: Call, output: InputRows, function: RowFunction, con: Connection) -> Relation:
        """A relation on `con`. It is computed as it is read, unless the rows are on another connection."""
        job = Job(call.function.name, Work.done(function), self._caller)
        job.outcome = function
        self._tables[_ANCHOR] = _anchor(job)
        steps = statements.Steps([], "h", "h", _ANCHOR)
        names = call.column_names(output.kept)
        sql = statements.input_rows(call.function, steps, applied_query(output), output.kept_sql(), names)
        with self._scope() as evaluate, _own_errors(job):
            relation: Relation = evaluate(_RELATION, sql)
            if con is not self.con or not self._sees_variables:
                return _copied(relation, con)
            if not self._is_in_transaction():
                relation.limit(1).aggregate("count(COLUMNS(*))").fetchall()  # most mistakes show in the first rows
            return relation


def _anchor(job: Job) -> pa.Table:
    """A table of the job's handle that keeps the job alive, for as long as any relation reads it."""
    handle = np.array([job.handle])
    buffer = pa.foreign_buffer(handle.ctypes.data, handle.nbytes, base=(handle, job))
    return pa.Table.from_arrays([pa.Array.from_buffers(pa.int64(), 1, [None, buffer])], ["h"])


def _copied(relation: Relation, con: Connection) -> Relation:
    """Arrow does not keep every SQL type."""
    casts = (
        duckdb.ColumnExpression(f"_lm_{k}").cast(kind).alias(name)
        for k, (name, kind) in enumerate(zip(relation.columns, relation.types, strict=True))
    )
    as_text = (
        f"CAST(#{k} AS VARCHAR)" if str(kind) in ("TIME WITH TIME ZONE", "BIT", "BIGNUM", "UHUGEINT") else f"#{k}"
        for k, kind in enumerate(relation.types, 1)
    )
    table = relation.project(", ".join(f"{sql} AS _lm_{k}" for k, sql in enumerate(as_text))).to_arrow_table()
    return con.from_arrow(table).project(*casts)


@contextmanager
def _own_errors(job: Job) -> Iterator[None]:
    """Raises what went wrong in the job itself, in place of DuckDB's report of it."""
    try:
        yield
    except (duckdb.Error, RuntimeError, OSError):
        if not job.is_interrupted and job.failure is None:
            raise
    if job.is_interrupted and threading.current_thread() is threading.main_thread():
        raise KeyboardInterrupt
    if job.is_interrupted:  # as Python exits
        raise duckdb.InterruptException("Interrupted!")
    if failure := job.failure:
        job.failure = None
        raise failure
