"""The direct feed: reads a steady source on a cursor of its own, in large batches and on all threads.

A cursor has its own transaction, so it must be shown to see what the caller sees. Both evaluate one
*witness*, and the in-query feed runs unless they agree.

- DuckDB keeps undo records for each update and catalog change for as long as any transaction could
  see otherwise. If there are none once the cursor's transaction has begun, only inserted and deleted
  rows can differ. The witness is then each table's count and largest rowid: a new row raises the
  largest, and without one a deleted row lowers the count.
- Otherwise the witness is an order-free fingerprint of all the values read, which costs two scans.

The transaction begins while the call is bound, because CREATE TABLE AS makes an undo record of its
own as soon as it starts to run.
"""

import contextlib
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import duckdb
import pyarrow as pa

from ..errors import brief
from ..tasks import PATIENCE, Leash, Stopped, Task, checkpoint
from .pump import Pump, StreamError
from .quoting import identifier, literal
from .scan import Scan
from .steadiness import Steady, Unsteady

_UNDO = "SELECT memory_usage_bytes + temporary_storage_bytes FROM duckdb_memory() WHERE tag = 'TRANSACTION'"
_SETTINGS = (
    "SELECT map(list(name), list(value)) FROM duckdb_settings() "
    "WHERE NOT system.main.regexp_matches(name, 'progress|profil|explain|metrics|^schema$|invalidation_policy')"
)
_BAR = (
    "CASE WHEN current_setting('enable_progress_bar') AND current_setting('enable_progress_bar_print') "
    "THEN current_setting('progress_bar_time') END"
)

Consume = Callable[[int, pa.RecordBatch], None]


@cache
def _reports_undo() -> bool:
    """The cheap witness rests on this report, so a DuckDB that stopped giving it must not be trusted."""
    with duckdb.connect(config={"threads": 1}) as con:
        con.execute("CREATE TABLE t AS SELECT 1 AS x; BEGIN; UPDATE t SET x = 2").fetchall()
        return con.cursor().execute(_UNDO).fetchall() not in ([], [(0,)])


def open_cursor(con: duckdb.DuckDBPyConnection | None, search_path: str) -> duckdb.DuckDBPyConnection:
    if con is None:
        raise Unsteady("the Python connection is gone")
    try:
        cursor = con.cursor()
        if search_path:
            cursor.execute(f"SET search_path = {literal(search_path)}")
    except duckdb.Error:
        raise Unsteady("a cursor cannot have the caller's search path") from None
    return cursor


def _extents(tables: list[str]) -> str:
    # With equal counts, a row that only one side has lies at or past the count.
    count = "(SELECT count(*) FROM {0})"
    extent = f"[{count}, (SELECT max(rowid) FROM {{0}} WHERE rowid >= {count})]"
    return f"[{', '.join(map(extent.format, tables))}]"


def _fingerprint(source: str, scan: Scan) -> str:
    # hash() follows collations, so text goes in as bytes; and its last argument is mixed in only by XOR.
    values = [
        f"CASE WHEN typeof({name}) = 'VARCHAR' THEN hash(encode({name}::VARCHAR)) ELSE hash({name}) END"
        for name in scan.aliases
    ]
    return f"(SELECT [count(*), sum(hash(hash({', '.join(values)})))] FROM (SELECT {scan.select_list()} FROM {source}))"


class DirectFeed:
    """Made while a call is bound. The calling query then evaluates `guard` and polls `read`."""

    def __init__(
        self,
        connect: Callable[[], duckdb.DuckDBPyConnection],
        idle_seconds: Callable[[], float],
        steady: Steady,
        source: str,
        scan: Scan,
        threads: int,
        may_pin: bool,
    ) -> None:
        self._connect, self._steady, self._threads = connect, steady, threads
        self._columns, self._source, self.rows = scan.select_list(), source, steady.rows
        self._lock, self._leash = threading.Lock(), Leash()
        self._cursors: list[duckdb.DuckDBPyConnection] = []
        self._worker: Task[None] | None = None
        self._idle_seconds, self._is_checked = idle_seconds, False
        self.is_fingerprinted = steady.reads_catalog and not (may_pin and self._pin())
        self._witness = _fingerprint(source, scan) if self.is_fingerprinted else _extents(steady.tables)

    @property
    def guard(self) -> str:
        steady, hidden = self._steady, ["false"]
        if names := ", ".join(map(literal, steady.temporary)):
            for kind in ("table", "view"):
                test = f"temporary AND NOT internal AND lower({kind}_name) IN ({names})"
                hidden.append(f"EXISTS (FROM duckdb_{kind}s() WHERE {test})")
        if names := ", ".join(map(literal, steady.functions)):
            hidden.append(f"EXISTS (FROM duckdb_functions() WHERE NOT internal AND lower(function_name) IN ({names}))")
        settings = f"({_SETTINGS})" if steady.needs_settings else "NULL"
        fields = {"witness": self._witness, "is_hidden": " OR ".join(hidden), "settings": settings, "bar": _BAR}
        return f"struct_pack({', '.join(f'{name} := {sql}' for name, sql in fields.items())})"

    def read(self, guard: dict[str, Any] | None, consume: Consume) -> bool:
        """Starts a pass when given the guard's value, waits a moment, and returns whether the pass is done."""
        if guard is not None:
            with self._lock:  # or the cursors could close between being opened and being read
                if not self._cursors and not self._pin() and not self.is_fingerprinted and self._steady.reads_catalog:
                    raise Unsteady("the database changed after the query began")
                self._worker = Task(partial(self._leash.run, partial(self._work, self._cursors, guard, consume)))
        assert self._worker
        if not self._worker.is_done():
            return False
        try:
            self._worker.result()
        except Stopped:
            raise Unsteady("the query paused for too long") from None
        except (duckdb.Error, StreamError) as failure:  # for the in-query feed to meet and report
            raise Unsteady(f"reading on a cursor failed: {brief(failure)}") from None
        return True

    def close(self) -> None:
        with self._lock:
            cursors, self._cursors, self._is_checked = self._cursors, [], False
            self._leash.stopped.set()
            if self._leash.is_current:  # the collector ran on a reading thread, which cannot wait for itself
                return
            with contextlib.suppress(duckdb.Error):
                while self._worker and not self._worker.is_done(0.01):
                    for cursor in cursors:
                        cursor.interrupt()
                for cursor in cursors:
                    cursor.close()

    def _pin(self) -> bool:
        """Begins the cursors' transactions, and returns whether the database has no undo records."""
        try:
            self._cursors = [self._connect() for _ in self._steady.parts[: self._threads]]
            self._leash = Leash()
            Task(partial(self._watch, self._leash.stopped))
            # A transaction begins in each database on its first use.
            touches = "".join(f"FROM {table} LIMIT 0; " for table in self._steady.entries)
            for cursor in self._cursors:
                cursor.execute(f"{touches and 'BEGIN; '}{touches}SELECT 1").fetchall()
            return self._cursors[-1].execute(_UNDO).fetchall() == [(0,)] and _reports_undo()
        except duckdb.Error as error:
            raise Unsteady(f"a cursor could not be opened: {brief(error)}") from None

    def _watch(self, closed: threading.Event) -> None:
        """DuckDB does not say when a query ends, and an open transaction must not outlive it for long."""
        began = time.monotonic()
        while not closed.wait(PATIENCE / 4):
            if min(self._idle_seconds(), time.monotonic() - began) > PATIENCE:
                self.close()

    def _work(self, cursors: list[duckdb.DuckDBPyConnection], guard: dict[str, Any], consume: Consume) -> None:
        cursors = cursors[-1:] if self.is_fingerprinted else cursors
        if not self._is_checked:
            self._check(cursors, guard)
        parts = self._steady.parts if len(cursors) > 1 else [self._source]
        queries = (f"SELECT {self._columns} FROM {part}" for part in parts)
        Pump([cursor.sql(query) for cursor, query in zip(cursors, queries, strict=True)], consume, self._threads).run()
        checkpoint()  # a stream that was interrupted may have ended early

    def _check(self, cursors: list[duckdb.DuckDBPyConnection], guard: dict[str, Any]) -> None:
        if guard["is_hidden"]:
            raise Unsteady("a temporary table or a macro hides a name")
        own = cursors[0].execute(_SETTINGS).fetchall()[0][0] if guard["settings"] else {}
        for name, value in (guard["settings"] or {}).items():
            for cursor in cursors if own.get(name) != value else ():
                cursor.execute(f"SET SESSION {identifier(name)} = {literal(str(value))}")
        # The last cursor began last and reads the newest rows. If it sees no change, the other saw none in its half.
        if cursors[-1].execute(f"SELECT {self._witness}").fetchall()[0][0] != guard["witness"]:
            raise Unsteady("a cursor sees other rows: there are uncommitted changes, or another connection wrote")
        with contextlib.suppress(duckdb.Error):  # the configuration may be locked
            for cursor in cursors if len(cursors) > 1 else ():  # rows that wait long leave the cache
                cursor.execute(f"SET streaming_buffer_size = '{500 * self._threads}KB'")
        self._is_checked = True
