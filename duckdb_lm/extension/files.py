"""Notices a file that changes between a fit and the scan that gives its rows their results.

Passes are compared by their digests, but that scan cannot be: the query round it may want only some of its rows. So
each vector's file is compared with how it stood when the fit began.
"""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace

from ..binding.schema import NO_SOURCE, Asking, Question
from ..binding.sources import FILE, Source, is_glob
from ..calls.call import InputRows, RowFunction
from ..calls.work import Work
from ..errors import LmError, shorten
from ..state.keys import text_of
from ..state.passes import Passes
from ..state.rows import Rows

_Stamp = tuple[int, int, int] | None


def can_watch(output: InputRows) -> Asking[bool]:
    """Only files on this machine that Python finds too, and of several only if the rows can say which is theirs."""
    source = output.scan.source
    if source.path is None or not any(map(os.path.isfile, _matching(source.path))):
        return False
    if is_glob(source.path) and (source.with_file is None or source.schema.get("filename")):
        return False
    if os.path.isabs(source.path):
        return True
    setting = "home_directory" if source.path.startswith("~") else "file_search_path"
    [elsewhere] = yield Question(NO_SOURCE, (f"coalesce(current_setting('{setting}'), '')",))
    return not elsewhere


def watching(output: InputRows) -> InputRows:
    scan = output.scan
    path = scan.source.path
    assert path
    if is_glob(path):
        assert scan.source.with_file
        scan = replace(scan, extra=(*scan.extra, FILE), source=Source(scan.source.with_file, schema=scan.source.schema))

    def begin() -> Passes[RowFunction]:
        stamps = {os.path.abspath(file): _stamp(file) for file in _matching(path)}
        function = yield from output.work.begin()

        def apply(batch: Rows) -> object:
            for file in text_of(batch.extra[-1]).unique().to_pylist() if is_glob(path) else _matching(path):
                if (then := stamps.get(os.path.abspath(file))) is None or then != _stamp(file):
                    raise _changed(file)
            return function.apply(batch)

        return replace(function, scan=scan, apply=apply)

    return replace(output, work=Work(output.work.stages, begin), scan=scan)


def _matching(path: str) -> Iterable[str]:
    path = os.path.expanduser(path)
    return glob.iglob(path, recursive=True, include_hidden=True) if is_glob(path) else [path]


def _stamp(file: str) -> _Stamp:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _changed(file: str) -> LmError:
    return LmError(
        f"The file {shorten(file, 200)} was added or replaced while this query ran, so its rows may not be the fitted "
        "ones. Run it again, or store the data in a table and fit that."
    )
