"""Makes Ctrl-C stop a call.

On Ctrl-C DuckDB's Python client waits for its threads' current tasks without interrupting them, and
one task may be the whole fit. And a KeyboardInterrupt inside a callback is reported as a fault in that
function, or while binding is dropped. So during a call the SIGINT handler is wrapped in one that
interrupts the connection.
"""

import ctypes
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from ..tasks import PATIENCE
from .sessions import Session

_CALLBACKS = (f"{__package__}.callbacks", f"{__package__}.dialogue")
_watches: set["Watch"] = set()
_sweeping = threading.Lock()


class Watch:
    """Over one call, from when it is bound. Only the main thread's queries see Ctrl-C."""

    def __init__(self, session: Session, caller: FrameType | None) -> None:
        self._session, self._place = session, caller and _place(caller)
        self.is_interrupted = False
        self.on_interrupt: Callable[[], None] = session.interrupt
        if threading.current_thread() is threading.main_thread() and callable(now := signal.getsignal(signal.SIGINT)):
            _watches.add(self)
            if not isinstance(now, _Handler):
                signal.signal(signal.SIGINT, _Handler(now))
            if _sweeping.acquire(blocking=False):
                threading.Thread(target=_sweep, daemon=True).start()

    def is_live(self, main: FrameType | None) -> bool:
        """DuckDB may never run a call, or ask for its last row. But it may also be slow to get to it."""
        return self._session.idle_seconds() < PATIENCE or self._place in list(map(_place, _stack(main)))

    def end(self) -> None:
        if self in _watches:
            _watches.discard(self)
            if not _watches:
                ctypes.pythonapi.Py_AddPendingCall(_UNWRAP, None)  # only the main thread may set a handler


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    return (each for each, _ in (traceback.walk_stack(frame) if frame else ()))


def _place(frame: FrameType) -> tuple[int, int, int]:
    """Holding the frame itself would keep its variables, and so perhaps the connection."""
    return id(frame), id(frame.f_code), frame.f_lasti


def _sweep() -> None:
    while True:
        time.sleep(PATIENCE / 4)
        for watch in list(_watches):
            if not watch.is_live(sys._current_frames().get(threading.main_thread().ident or 0)):
                watch.end()
        _sweeping.release()
        if not _watches or not _sweeping.acquire(blocking=False):
            return


class _Handler:
    def __init__(self, wrapped: Callable[[int, FrameType | None], Any]) -> None:
        self.wrapped = wrapped

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            self.wrapped(number, frame)
        except BaseException as failure:
            watches = list(_watches)
            _watches.clear()
            for watch in watches:
                watch.is_interrupted = True
                watch.on_interrupt()
            _unwrap()
            is_in_callback = any(each.f_globals.get("__name__") in _CALLBACKS for each in _stack(frame))
            if not (watches and is_in_callback and isinstance(failure, KeyboardInterrupt)):
                raise


def _unwrap(_: object = None) -> int:
    if not _watches and isinstance(current := signal.getsignal(signal.SIGINT), _Handler):
        signal.signal(signal.SIGINT, current.wrapped)
    return 0


_UNWRAP = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_unwrap)
