"""Keeps compiled code on disk. Code that is stale, damaged or cannot be saved is compiled again.

numba's own cache looks only at a kernel's own file, trusts what it reads, and needs a writable folder even to read.
"""

import ctypes
import hashlib
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize, sigutils
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.extending import is_jitted
from numba.misc.appdirs import AppDirs

from .fingerprint import PACKAGE, ROOT, SOURCES, fingerprint

unsaved: list[OSError] = []  # for each piece of code that no folder took, the last reason


def cached(dispatcher: Any) -> Any:
    """Gives the cache to a function from `numba.njit`."""
    if is_jitted(dispatcher):  # NUMBA_DISABLE_JIT leaves a plain function
        dispatcher._cache = _Cache(dispatcher.py_func)  # type: ignore[attr-defined]
    return dispatcher


def cached_cfunc(signature: Any, **options: Any) -> Callable[[Any], CFunc]:
    """`numba.cfunc` with the cache. Like it, this compiles or loads the function at once."""

    def decorate(function: Any) -> CFunc:
        callback: Any = CFunc(function, sigutils.normalize_signature(signature), locals={}, options=options)
        callback._cache = _Cache(function)
        callback.compile()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))  # C code may call it until the process ends
        return callback

    return decorate


def folders() -> list[Path]:
    """Code is looked for in each of these, and saved in the first that can be written."""
    installation = f"{PACKAGE}_{hashlib.sha256(bytes(ROOT)).hexdigest()[:16]}"
    if chosen := getattr(config, "CACHE_DIR", ""):
        return [Path(chosen, installation)]
    return [ROOT / "__pycache__", Path(AppDirs("numba", appauthor=False).user_cache_dir, installation)]


@cache
def _announce() -> None:
    """Once, on a terminal or in a notebook."""
    stream = sys.stderr
    if stream is not None and (stream.isatty() or type(stream).__module__.startswith("ipykernel")):
        print(
            "duckdb-lm is compiling its numerical code, so this first call is slow. "
            "`duckdb-lm --compile` compiles all of it ahead of time.",
            file=stream,
            flush=True,
        )


class _Cache(NullCache):
    """The cache of one function. numba calls it while it holds its compiler lock."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._has_source = function.__module__ in SOURCES  # without it, nothing would show that code is stale

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        key = self._key(sig, target_context.codegen())
        for folder in folders() if self._has_source else []:
            if code := self._read(folder, key):
                return CompileResult._rebuild(target_context, *pickle.loads(code))
        _announce()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:
            raise TypeError(f"{self._function.__qualname__} holds an address of this process, so it cannot be cached.")
        if not self._has_source:
            return
        key = self._key(sig, cres.codegen)
        code = serialize.dumps(cres._reduce())
        failures = []
        for folder in folders():
            try:
                return self._write(folder, key, code)
            except OSError as error:
                failures.append(error)
        unsaved.append(failures[-1])

    @cached_property
    def _fingerprint(self) -> bytes:
        """Not known on decoration, since a kernel may use what its module defines after it."""
        return fingerprint(self._function)

    def _key(self, signature: Any, codegen: Any) -> str:
        settings = [getattr(config, name) for name in ("BOUNDSCHECK", "OPT")]
        return repr((signature, codegen.magic_tuple(), numba.__version__, llvmlite.__version__, settings))

    def _checksum(self, key: str, code: bytes) -> bytes:
        """It covers the key too, since processes that save at the same time can swap their data files."""
        return hashlib.sha256(self._fingerprint + key.encode() + code).digest()

    def _files(self, folder: Path) -> Any:
        module = self._function.__module__.removeprefix(f"{PACKAGE}.")
        name = f"{module}.{self._function.__name__}.{sys.implementation.cache_tag}"
        return IndexDataCacheFile(str(folder), name, self._fingerprint)

    def _read(self, folder: Path, key: str) -> bytes | None:
        files = self._files(folder)
        with suppress(Exception):  # a damaged pickle can raise anything
            checksum, code = files.load(key)
            if checksum == self._checksum(key, code):
                return bytes(code)
        return None

    def _write(self, folder: Path, key: str, code: bytes) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        files = self._files(folder)
        entry = (self._checksum(key, code), code)
        try:
            files.save(key, entry)
        except Exception:  # saving reads the index, which may be damaged
            files.flush()
            files.save(key, entry)
