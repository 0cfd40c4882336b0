"""A line that counts the rows of a long fit on the direct feed, whose cursors DuckDB's own bar cannot see."""

import math
import sys
import threading
import time

_PAUSE = 0.1  # seconds between updates
_BAR = 30  # characters


def _is_watched() -> bool:
    """A terminal or a notebook, and not a pipe."""
    return sys.stdout is not None and (sys.stdout.isatty() or type(sys.stdout).__module__.startswith("ipykernel"))


class Progress:
    def __init__(self, function: str) -> None:
        self._function, self._lock = function, threading.RLock()
        self._due, self._shown, self._phase = math.inf, 0, ""
        self._total: int | None = None
        self.rows = 0

    def allow(self, milliseconds: int) -> None:
        """It appears only after so long."""
        if self._due == math.inf and _is_watched():
            self._due = time.monotonic() + milliseconds / 1000

    def begin(self, phase: str, total: int | None) -> None:
        self._phase, self._total, self.rows = phase, total, 0

    def add(self, count: int) -> None:
        if self._due == math.inf:
            return
        with self._lock:
            self.rows += count
            if self.rows == self._total:
                self._write("")
            elif time.monotonic() >= self._due:
                self._due = time.monotonic() + _PAUSE
                self._write(f"{self._function}, {self._phase}: {self._bar()}{self.rows:,} rows")

    def end(self) -> None:
        with self._lock:
            self._due = math.inf
            self._write("")

    def _bar(self) -> str:
        if not self._total:
            return ""
        share = min(1.0, self.rows / self._total)
        return f"{share:4.0%} [{'#' * int(share * _BAR):<{_BAR}}] "

    def _write(self, line: str) -> None:
        if line or self._shown:
            print(f"\r{line:<{self._shown}}", end="" if line else "\r", flush=True)
            self._shown = len(line)
