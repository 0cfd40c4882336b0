"""The files that paths, globs and folders name: each once, and all but a writer's own markers and leftovers."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NoReturn

from ..errors import LmError, shorten
from ..python.data import Connection

_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|.*\.crc|.*_\$folder\$|\.DS_Store")
_UNFINISHED = re.compile(r"_temporary|\.(spark|hive)-staging.*")
_LEFTOVER = re.compile(r"\.ipynb_checkpoints|\.Trash.*|\.snapshots?|_delta_log|.*\.(inprogress.*|tmp|_COPYING_)")


def find_files(data: Any, con: Connection) -> list[str]:
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise LmError("data must be a Dask data frame, or Parquet files: a path, a glob, a folder or a list of them.")
    files: dict[object, str] = {}
    for path in map(os.path.expanduser, given):
        found = [file for file in _named_by(path, con) if _holds_rows(file, path)]
        if not found:
            raise LmError(f"No Parquet files match {shorten(path, 200)}.")
        for file in found:
            _check_not_left_over(file, path)
            files.setdefault(_identity(file), file)
    return list(files.values())


def pattern_of(file: str) -> str:
    """The glob that matches this file alone. DuckDB takes every path for a glob, except a web address."""
    if file.startswith(("http://", "https://")):
        return file
    path, mark, query = file.partition("?") if "://" in file else (file, "", "")
    return glob.escape(path) + mark + query


def _named_by(path: str, con: Connection) -> Iterator[str]:
    if os.path.isdir(path):
        patterns = [os.path.join(pattern_of(folder), "*") for folder in _folders(path)]
    else:
        patterns = [pattern_of(path) if os.path.isfile(path) else path]
    for (file,) in con.execute("SELECT file FROM glob(?) ORDER BY file", [patterns]).fetchall():
        yield file


def _folders(top: str) -> Iterator[str]:
    """With those behind links, which DuckDB's ** would skip."""
    seen = set()
    for folder, inner, _ in os.walk(top, onerror=_unlisted, followlinks=True):
        if _identity(folder) in seen:
            inner.clear()
            continue
        seen.add(_identity(folder))
        inner[:] = sorted(name for name in inner if not _UNFINISHED.fullmatch(name))
        yield folder


def _unlisted(error: OSError) -> NoReturn:
    raise LmError(f"The folder {shorten(error.filename, 200)} cannot be read: {error.strerror}.")


def _holds_rows(file: str, given: str) -> bool:
    """What the caller names is read, whatever it is called."""
    *folders, name = PurePath(file).parts
    named = PurePath(given).parts
    if _MARKER.fullmatch(name) and name not in named:
        return False
    return not any(_UNFINISHED.fullmatch(folder) and folder not in named for folder in folders)


def _check_not_left_over(file: str, given: str) -> None:
    """Such a file may repeat the others' rows. Only the caller knows, and a glob says so."""
    if os.path.isdir(given) and any(map(_LEFTOVER.fullmatch, PurePath(os.path.relpath(file, given)).parts)):
        raise LmError(
            f"{shorten(file, 200)} looks like a tool's own copy or log. Move it, or give a glob or a list of the files."
        )


def _identity(path: str) -> object:
    """Equal for all spellings of a local file, and all links to it. Some file systems number no files."""
    if not os.path.exists(path):
        return path
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
