"""What is remembered for each connection that has the Python feed.

Python functions are not told when their query ends, and LIMIT, errors and interrupts strand jobs. A connection
runs one query at a time, so a job that starts to run clears away those of earlier queries.
"""

import contextlib
import itertools
import os
import sys
import threading
import time
import traceback
import warnings
import weakref
from types import FrameType

import duckdb

from ...cancel import PATIENCE
from ..interrupts import is_watched, unwatch
from ..lasting import lasting
from ..native.installation import why_not_installed
from ..sessions import Held, Session

_MOST_WAITING = 32  # jobs of other queries that were bound and never ran
_numbers = lasting("python_sessions", itertools.count(1))
_lock = threading.RLock()
_Place = tuple[int, int, int]


class PythonSession(Session):
    """The connection is held weakly, so that dropping it still releases the database file."""

    feed = "python"
    _has_warned = False

    def __init__(self, con: duckdb.DuckDBPyConnection) -> None:
        self.name = f"{self.feed} {next(_numbers)}"
        self.reason = why_not_installed() or "the database was opened before duckdb_lm was imported"
        self._connection = weakref.ref(con)
        self._jobs: list[Held] = []
        self._running: int | None = None  # the query
        self._calls = 0
        self._last_call = 0.0
        Session.by_name[self.name] = self
        weakref.finalize(con, self._sweep, None)

    def __enter__(self) -> None:
        with _lock:
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with _lock:
            self._calls -= 1
            self._last_call = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._calls else time.monotonic() - self._last_call

    def interrupt(self) -> None:
        if con := self._connection():
            with contextlib.suppress(duckdb.ConnectionException):
                con.interrupt()

    def adopt(self, job: Held) -> None:
        with self, _lock:
            self._jobs.append(job)
        job.hold()
        self._sweep(job.caller.query, _MOST_WAITING)
        if is_watched(job):
            _unwatch_when_idle(job, _querying_place())

    def begin(self, query: int) -> None:
        if query != self._running:
            self._running = query
            self._sweep(query)

    def _sweep(self, query: int | None, spare: int = 0) -> None:
        """Releases the jobs of all other queries, but for the newest `spare`."""
        with _lock:
            others = [job for job in self._jobs if job.caller.query != query]
            dropped = others[: max(0, len(others) - spare)]
            self._jobs = [job for job in self._jobs if job not in dropped]
        for job in dropped:
            job.release()

    def warn_of_slowness(self) -> None:
        """Once in a process, unless this feed was asked for."""
        if PythonSession._has_warned or os.environ.get("DUCKDB_LM_FEED") == self.feed:
            return
        PythonSession._has_warned = True
        remedy = "Import duckdb_lm before you open the database. If it is DuckDB's default, use duckdb.connect()."
        if why_not_installed():
            remedy = "Install duckdb 2.0."
        warnings.warn(f"This fit is several times slower than it could be: {self.reason}. {remedy}", stacklevel=1)


_watching: dict[Held, _Place | None] = {}
_sweeping = threading.Lock()


def _places(frame: FrameType | None) -> list[tuple[str, _Place]]:
    """Holding a frame itself would keep its variables, and so perhaps the connection."""
    frames = (each for each, _ in traceback.walk_stack(frame)) if frame else ()
    return [(str(each.f_globals.get("__name__")), (id(each), id(each.f_code), each.f_lasti)) for each in frames]


def _querying_place() -> _Place | None:
    """The line of the program that is running the query."""
    extension = __name__.rsplit(".", 2)[0]
    return next((place for module, place in _places(sys._getframe()) if not module.startswith(extension)), None)


def _unwatch_when_idle(job: Held, place: _Place | None) -> None:
    _watching[job] = place
    if _sweeping.acquire(blocking=False):
        threading.Thread(target=_sweep_watches, daemon=True).start()


def _sweep_watches() -> None:
    """DuckDB may never run a call, or ask for its last row. But it may also be slow to get to it."""
    while True:
        time.sleep(PATIENCE / 4)
        running = [place for _, place in _places(sys._current_frames().get(threading.main_thread().ident or 0))]
        for job in list(_watching):
            if not is_watched(job) or (job.caller.session.idle_seconds() > PATIENCE and _watching[job] not in running):
                del _watching[job]
                unwatch(job)
        _sweeping.release()
        if not _watching or not _sweeping.acquire(blocking=False):
            return
