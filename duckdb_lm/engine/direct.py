"""The direct feed: reads a steady source on a cursor of its own, in large batches and on all threads.

A cursor has its own transaction, so it must be shown to see what the caller sees.

- DuckDB keeps undo records for every update, delete and catalog change until it is committed, and for
  updates and catalog changes until no older transaction is left. If there are none once the cursor's
  transaction has begun, no value or definition differs between the two.
- That leaves inserted and deleted rows. Each table must have the same count and largest rowid on
  both sides: a new row raises the largest, and without one a deleted row lowers the count.

The transaction begins while the call is bound, because CREATE TABLE AS makes an undo record of its
own as soon as it starts to run.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import duckdb
import pyarrow as pa

from ..errors import brief
from .pump import Pump, StreamError
from .quoting import identifier, literal
from .steadiness import Steady, Unsteady

_SLICE = 0.1  # seconds between returns to DuckDB, which can interrupt only then
_PATIENCE = 2.0  # seconds after which an idle cursor closes, as when its query was only bound, or was interrupted
_UNDO = "SELECT memory_usage_bytes + temporary_storage_bytes FROM duckdb_memory() WHERE tag = 'TRANSACTION'"
_SETTINGS = (
    "SELECT map(list(name), list(value)) FROM duckdb_settings() "
    "WHERE NOT system.main.regexp_matches(name, 'progress|profil|explain|metrics|^schema$|invalidation_policy')"
)


@cache
def _reports_undo() -> bool:
    """The proof above rests on this report, so a DuckDB that stopped giving it must not be trusted."""
    with duckdb.connect(config={"threads": 1}) as con:
        con.execute("CREATE TABLE t AS SELECT 1 AS x; BEGIN; UPDATE t SET x = 2").fetchall()
        return con.cursor().execute(_UNDO).fetchall() not in ([], [(0,)])


def open_cursor(con: duckdb.DuckDBPyConnection | None, search_path: str) -> duckdb.DuckDBPyConnection:
    try:
        if con is None:
            raise Unsteady("the Python connection is gone")
        cursor = con.cursor()
        if search_path:
            cursor.execute(f"SET search_path = {literal(search_path)}")
        return cursor
    except duckdb.Error:
        raise Unsteady("a cursor cannot have the caller's search path") from None


def _extents(steady: Steady) -> str:
    extents = (f"(SELECT [count(*), max(rowid)] FROM {table})" for table in steady.tables)
    return f"[{', '.join(extents)}]"


def guard_sql(steady: Steady) -> str:
    """What the calling query must evaluate for `DirectFeed.read`."""
    hidden = ["false"]
    if steady.temporary:
        names = ", ".join(map(literal, steady.temporary))
        for kind in ("table", "view"):
            hidden.append(f"EXISTS (FROM duckdb_{kind}s() WHERE temporary AND NOT internal AND lower({kind}_name) IN ({names}))")
    if steady.functions:
        names = ", ".join(map(literal, steady.functions))
        hidden.append(f"EXISTS (FROM duckdb_functions() WHERE NOT internal AND lower(function_name) IN ({names}))")
    settings = f"({_SETTINGS})" if steady.needs_settings else "NULL"
    return f"struct_pack(extents := {_extents(steady)}, is_hidden := {' OR '.join(hidden)}, settings := {settings})"


class DirectFeed:
    def __init__(self, connect: Callable[[], duckdb.DuckDBPyConnection], steady: Steady, query: str, threads: int) -> None:
        self._connect, self._steady, self._query, self._threads = connect, steady, query, threads
        self._cursor: duckdb.DuckDBPyConnection | None = None
        self._pump: Pump | None = None
        self._timer: threading.Timer | None = None
        self._is_checked = False
        self._own_extents: list[Any] = []
        self._lock = threading.RLock()

    @property
    def progress(self) -> float:
        return self._pump.rows / max(1, self._steady.estimated_rows) if self._pump else 0.0

    def pin(self) -> None:
        """Begins the cursor's transaction, if it can see what the caller sees."""
        with self._lock, self._refusing():
            cursor = self._cursor = self._connect()
            cursor.execute("BEGIN TRANSACTION READ ONLY")
            self._own_extents = cursor.execute(f"SELECT {_extents(self._steady)}").fetchall()[0][0]
            if not _reports_undo() or cursor.execute(_UNDO).fetchall() != [(0,)]:
                raise Unsteady("there are uncommitted changes, or another connection is writing")

    def read(self, guard: dict[str, Any] | None, consume: Callable[[int, pa.RecordBatch], None]) -> bool:
        """Starts a pass when given the guard, reads for a moment, and returns whether the pass is done."""
        with self._lock, self._refusing():
            if guard is not None:
                self._check(guard)
                assert self._cursor
                self._pump = Pump(self._cursor.sql(self._query), consume, self._threads)
            if self._pump is None:
                raise Unsteady("the query paused for too long")
            return self._pump.run(_SLICE)

    def close(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            with contextlib.suppress(duckdb.Error, OSError):
                if self._pump:
                    self._pump.close()
                if self._cursor:
                    self._cursor.close()
            self._cursor, self._pump, self._timer, self._is_checked = None, None, None, False

    def _check(self, guard: dict[str, Any]) -> None:
        if self._cursor is None:
            self.pin()
        if self._is_checked or self._cursor is None:
            return
        if guard["is_hidden"]:
            raise Unsteady("a temporary table or a macro hides a name")
        if guard["extents"] != self._own_extents:
            raise Unsteady("rows were inserted or deleted that only one connection can see")
        if guard["settings"]:
            own = self._cursor.execute(_SETTINGS).fetchall()[0][0]
            for name, value in guard["settings"].items():
                if own.get(name) != value:
                    self._cursor.execute(f"SET SESSION {identifier(name)} = {literal(str(value))}")
        self._is_checked = True

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        """Any failure closes the cursor. DuckDB's own are left for the in-query feed to meet and report."""
        try:
            if self._timer:
                self._timer.cancel()
            yield
        except BaseException as failure:
            self.close()
            if isinstance(failure, duckdb.Error | StreamError):
                raise Unsteady(f"reading on a cursor failed: {brief(failure)}") from None
            raise
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_PATIENCE, self._expire)
        self._timer.daemon = True
        self._timer.start()

    def _expire(self) -> None:
        with self._lock:
            if self._timer is threading.current_thread() and not self._timer.finished.is_set():
                self.close()
