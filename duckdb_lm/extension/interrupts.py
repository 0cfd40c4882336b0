"""Makes Ctrl-C stop a job.

On Ctrl-C DuckDB's Python client waits for its threads' current tasks without interrupting them, and one task may be
the whole fit. And a KeyboardInterrupt inside a callback would leave a job's locks and state half changed. So while
the main thread has a job, the SIGINT handler is wrapped in one that interrupts it.
"""

import ctypes
import signal
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from .sessions import Held

_CALLBACKS = (f"{__package__}.native.execution", f"{__package__}.python_feed.execution")
_watched: set[Held] = set()


def watch(job: Held) -> None:
    """Only the main thread's queries see Ctrl-C."""
    if threading.current_thread() is threading.main_thread() and callable(now := signal.getsignal(signal.SIGINT)):
        _watched.add(job)
        if not isinstance(now, _Handler):
            signal.signal(signal.SIGINT, _Handler(now))


def unwatch(job: Held) -> None:
    if job in _watched:
        _watched.discard(job)
        if not _watched:
            ctypes.pythonapi.Py_AddPendingCall(_UNWRAP, None)  # only the main thread may set a handler


def is_watched(job: Held) -> bool:
    return job in _watched


class _Handler:
    def __init__(self, wrapped: Callable[[int, FrameType | None], Any]) -> None:
        self.wrapped = wrapped

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.wrapped(number, frame)
        except BaseException as failure:
            jobs = list(_watched)
            _watched.clear()
            for job in jobs:
                job.interrupt()
            _unwrap()
            frames = traceback.walk_stack(frame) if frame else ()
            is_in_callback = any(each.f_globals.get("__name__") in _CALLBACKS for each, _ in frames)
            if not (jobs and is_in_callback and isinstance(failure, KeyboardInterrupt)):
                raise


def _unwrap(_: object = None) -> int:
    if not _watched and isinstance(current := signal.getsignal(signal.SIGINT), _Handler):
        signal.signal(signal.SIGINT, current.wrapped)
    return 0


_UNWRAP = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_unwrap)
