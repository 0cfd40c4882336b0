"""Copies the pipes that a script reads into temporary files.

DuckDB reads the start of a file each time that it binds a query, and a fit binds its source several times and may
read it more than once. Each of those reads would take rows out of a pipe for good.
"""

import os
import re
import shutil
import socket
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_QUOTES = re.compile(r"('+|\"|\$\w*\$)")  # a path may be quoted inside the quoted text of a query
_DESCRIPTOR = re.compile(r"/dev/stdin|/(?:dev|proc/self)/fd/(\d+)")
_OUTPUTS = ("/dev/stdout", "/dev/stderr", "/dev/fd/1", "/dev/fd/2")
_WRITES = re.compile(r"\bto\s*$", re.IGNORECASE)


@contextmanager
def spooled(script: str) -> Iterator[str]:
    """The script, with files in place of the pipes that it names."""
    pieces = _QUOTES.split(script)
    copies: dict[str, str] = {}
    with ExitStack() as stack:
        for i in range(2, len(pieces), 2):
            path = pieces[i]
            if path in _OUTPUTS or _WRITES.search(pieces[i - 2]):
                continue
            if path not in copies and _is_pipe(path):
                copies[path] = _spool(path, stack)
            pieces[i] = copies.get(path, path)
        if _is_pipe("/dev/stdin") and re.search(r"\bstdin\b", script, re.IGNORECASE):  # as in COPY t FROM STDIN
            _spool("/dev/stdin", stack)
        if _is_pipe("/dev/stdin"):
            # Still a pipe, so the script does not name it, and it may never end. A view could name it all the
            # same: with a socket in its place, opening it is an error.
            _redirect(0, stack.enter_context(socket.socket(socket.AF_UNIX)).fileno(), stack)
        yield "".join(pieces)


def _is_pipe(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):  # most quoted text is no path
        return False
    return stat.S_ISFIFO(mode) or (stat.S_ISSOCK(mode) and _DESCRIPTOR.fullmatch(path) is not None)


def _spool(path: str, stack: ExitStack) -> str:
    """Returns the path to read. A descriptor keeps its own, so that a view of it works in later runs."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="duckdb-lm-"))
    copy = Path(folder, Path(path).name)  # the name's ending gives the format
    named = _DESCRIPTOR.fullmatch(path)
    descriptor = int(named[1] or 0) if named else None
    with open(path if descriptor is None else os.dup(descriptor), "rb") as pipe, copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    if descriptor is None:
        return str(copy)
    _redirect(descriptor, stack.enter_context(copy.open("rb")).fileno(), stack)
    # Only Linux opens a descriptor's path afresh. Elsewhere all readers would share one position.
    return path if sys.platform == "linux" else str(copy)


def _redirect(descriptor: int, target: int, stack: ExitStack) -> None:
    original = os.dup(descriptor)
    stack.callback(os.close, original)
    stack.callback(os.dup2, original, descriptor)
    os.dup2(target, descriptor)
