"""A private database that holds and reads nothing, for questions about SQL itself."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import duckdb

ACCESS_SETTINGS = ("enable_external_access", "autoinstall_known_extensions", "autoload_known_extensions")
_opening: set[int] = set()  # threads


def opening_scratch() -> bool:
    """Whether this thread is opening a private database, which needs none of our functions."""
    return threading.get_ident() in _opening


def open_scratch() -> duckdb.DuckDBPyConnection:
    _opening.add(threading.get_ident())
    try:
        return duckdb.connect(config={"threads": 1, **dict.fromkeys(ACCESS_SETTINGS, False)})
    finally:
        _opening.discard(threading.get_ident())


@cache
def _shared(process: int) -> tuple[duckdb.DuckDBPyConnection, "threading.Lock"]:
    """One for each process, since neither a connection nor a lock survives a fork."""
    return open_scratch(), threading.Lock()


@contextmanager
def scratch() -> Iterator[duckdb.DuckDBPyConnection]:
    """The process's private database, for one thread at a time."""
    con, lock = _shared(os.getpid())
    with lock:
        yield con
