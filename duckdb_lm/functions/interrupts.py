"""Makes Ctrl-C stop a long fit.

On Ctrl-C DuckDB's Python client waits for its threads' current tasks without interrupting them, and
one task may be the whole fit. So while such a fit runs, the SIGINT handler is wrapped in one that
also interrupts the connection.
"""

import ctypes
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_watched: dict[int, Callable[[], None]] = {}


class _Handler:
    def __init__(self, wrapped: Callable[[int, FrameType | None], Any]) -> None:
        self.wrapped = wrapped

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.wrapped(number, frame)
        except BaseException:
            while _watched:
                _watched.popitem()[1]()
            _unwrap()
            raise


def watch(key: int, interrupt: Callable[[], None]) -> None:
    """Only the main thread's queries see Ctrl-C."""
    if threading.current_thread() is threading.main_thread() and callable(current := signal.getsignal(signal.SIGINT)):
        _watched[key] = interrupt
        if not isinstance(current, _Handler):
            signal.signal(signal.SIGINT, _Handler(current))


def unwatch(key: int) -> None:
    if _watched.pop(key, None) and not _watched:
        ctypes.pythonapi.Py_AddPendingCall(_UNWRAP, None)  # only the main thread may set a handler


def _unwrap(_: object = None) -> int:
    if not _watched and isinstance(current := signal.getsignal(signal.SIGINT), _Handler):
        signal.signal(signal.SIGINT, current.wrapped)
    return 0


_UNWRAP = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_unwrap)
