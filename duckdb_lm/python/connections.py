"""Lets threads take turns on a connection, which refuses a second caller instead of waiting."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import duckdb

from .data import Connection, Relation, connection_of


@dataclass
class _Usage:
    lock: threading.RLock = field(default_factory=threading.RLock)
    threads: set[threading.Thread] = field(default_factory=set)
    depth: int = 0  # of the turns within one another


_usages: WeakKeyDictionary[Connection, _Usage] = WeakKeyDictionary()
_usages_lock = threading.Lock()
_default: Connection | None = None  # the Python feed needs this object, which DuckDB does not keep


def _usage(con: Connection) -> _Usage:
    """Also counts the calling thread among the connection's users."""
    with _usages_lock:
        usage = _usages.setdefault(con, _Usage())
        usage.threads = {thread for thread in usage.threads if thread.is_alive()} | {threading.current_thread()}
        return usage


def default_connection() -> Connection:
    """DuckDB's own, which the main thread may use at any time."""
    global _default
    with _usages_lock:
        con = _default = duckdb.default_connection()
        _usages.setdefault(con, _Usage()).threads.add(threading.main_thread())
        return con


@contextmanager
def turn(*used: Any) -> Iterator[None]:
    """Waits for the connections among `used`, and those of its relations. Anything else is passed over."""
    connections = (connection_of(each) if isinstance(each, Relation) else each for each in used)
    by_id = {id(each): _usage(each) for each in connections if isinstance(each, Connection)}
    with ExitStack() as stack:
        for _, usage in sorted(by_id.items()):  # in one order, so that no two threads wait for each other
            stack.enter_context(_held(usage))
        yield


@contextmanager
def _held(usage: _Usage) -> Iterator[None]:
    with usage.lock:
        usage.depth += 1
        try:
            yield
        finally:
            usage.depth -= 1


def for_result(con: Connection) -> Connection:
    """Where a result goes. It is read after the turn, so if threads share `con` it needs a cursor of its own."""
    usage = _usage(con)
    is_read_in_turn = usage.depth > 1
    return con if is_read_in_turn or len(usage.threads) == 1 else con.cursor()


def is_open(con: Connection) -> bool:
    try:
        con.cursor().close()
    except duckdb.ConnectionException:
        return False
    return True
