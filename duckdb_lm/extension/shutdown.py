"""Lets Python exit while a daemon thread is fitting. It would end that thread in a way that makes DuckDB abort."""

import atexit
import sys
import threading
import time
import traceback
import weakref

from ..cancel import MOMENT, PATIENCE
from .jobs import Job

_PACKAGE = __name__.partition(".")[0]
_LONGEST_WAIT = 10  # seconds
_exiting = threading.Event()
_daemons: "weakref.WeakSet[threading.Thread]" = weakref.WeakSet()
_parked: set[int] = set()


def admit() -> None:
    """Comes before a call. Once Python is exiting, a daemon thread stays here."""
    if (thread := threading.current_thread()).daemon:
        _daemons.add(thread)
        if _exiting.is_set():
            _parked.add(threading.get_ident())
            threading.Event().wait()


def _is_anyone_working() -> bool:
    return any(
        str(frame.f_globals.get("__name__")).startswith(_PACKAGE)
        for thread, innermost in sys._current_frames().items()
        if thread != threading.get_ident() and thread not in _parked
        for frame, _ in traceback.walk_stack(innermost)
    )


@atexit.register
def _wait_for_daemons() -> None:
    _exiting.set()
    if not _daemons:
        return
    began = last_seen = time.monotonic()
    while any(thread.is_alive() and thread.ident not in _parked for thread in _daemons) or _is_anyone_working():
        for job in Job.every():
            job.interrupt()
        time.sleep(MOMENT)
        now = time.monotonic()
        last_seen = now if _is_anyone_working() else last_seen
        if now - last_seen > PATIENCE or now - began > _LONGEST_WAIT:
            return
