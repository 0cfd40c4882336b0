"""Makes Ctrl-C stop a long fit.

On Ctrl-C DuckDB's Python client waits for its threads' current tasks without interrupting them, and
one task may be the whole fit. So while such a fit runs, the SIGINT handler is wrapped in one that
also interrupts the connection.
"""

import ctypes
import signal
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..tasks import PATIENCE

_CALLBACKS = f"{__package__}.callbacks"
_watched: dict[int, Callable[[], None]] = {}


class _Handler:
    def __init__(self, wrapped: Callable[[int, FrameType | None], Any]) -> None:
        self.wrapped = wrapped

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.wrapped(number, frame)
        except BaseException as failure:
            interrupts = list(_watched.values())
            _watched.clear()
            for interrupt in interrupts:
                interrupt()
            _unwrap()
            # From a callback, DuckDB would report it as a fault in that function, and not as an interrupt.
            if not (interrupts and isinstance(failure, KeyboardInterrupt) and _is_in_callback(frame)):
                raise


def _is_in_callback(frame: FrameType | None) -> bool:
    return any(each.f_globals.get("__name__") == _CALLBACKS for each, _ in traceback.walk_stack(frame))


def watch(key: int, interrupt: Callable[[], None]) -> None:
    """Only the main thread's queries see Ctrl-C."""
    if threading.current_thread() is threading.main_thread() and callable(current := signal.getsignal(signal.SIGINT)):
        _watched[key] = interrupt
        if not isinstance(current, _Handler):
            signal.signal(signal.SIGINT, _Handler(current))


def unwatch(key: int) -> None:
    if _watched.pop(key, None) and not _watched:
        ctypes.pythonapi.Py_AddPendingCall(_UNWRAP, None)  # only the main thread may set a handler


def unwatch_when_idle(key: int, idle_seconds: Callable[[], float]) -> None:
    """For a call that is handing out its rows, of which DuckDB need not ask for the last."""

    def wait() -> None:
        while key in _watched and idle_seconds() < PATIENCE:
            time.sleep(PATIENCE / 4)
        unwatch(key)

    if key in _watched:
        threading.Thread(target=wait, daemon=True).start()


def _unwrap(_: object = None) -> int:
    if not _watched and isinstance(current := signal.getsignal(signal.SIGINT), _Handler):
        signal.signal(signal.SIGINT, current.wrapped)
    return 0


_UNWRAP = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_unwrap)
