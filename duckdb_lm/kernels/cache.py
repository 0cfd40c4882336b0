"""Keeps compiled code on disk. Code that is stale, damaged or cannot be saved is compiled again.

numba compiles callees and constants into their caller, so the caller's own file is not enough.

numba's own cache looks only at a kernel's own file, trusts what it reads, and needs a writable folder even to read.
"""

import ctypes
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba import types
from numba.core import config, serialize, sigutils
from numba.core.caching import IndexDataCacheFile, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler import CompileResult
from numba.extending import is_jitted
from numba.misc.appdirs import AppDirs

PACKAGE = __name__.partition(".")[0]
ROOT = Path(__file__).parents[1]
_DEFINES_KERNELS = re.compile(rb"\n *(?:(?:import|from) numba\b|@[\w.]*(?:kernel|inlined|routine|cfunc)\b)")
_CONSTANTS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, Enum, types.Type)

unsaved: list[OSError] = []  # for each piece of code that no folder took, the last reason


def _read_sources() -> dict[str, bytes]:
    sources = {}
    for path in sorted(ROOT.rglob("*.py")):
        if path.stem.isidentifier():  # not an editor's lock file
            module = ".".join((PACKAGE, *path.relative_to(ROOT).with_suffix("").parts))
            sources[module.removesuffix(".__init__")] = path.read_bytes()
    return sources


# Read on import: a process that outlives an upgrade must not file its old code under the new sources.
SOURCES = _read_sources()
KERNEL_MODULES = [module for module, source in SOURCES.items() if _DEFINES_KERNELS.search(source)]


def fingerprint(function: FunctionType) -> bytes:
    """Changes with any file that has kernels, and with anything that `function` takes from the other files."""
    modules = set(KERNEL_MODULES)
    digest = hashlib.sha256()
    for part in _reached(function, (), set()):
        if isinstance(part, ModuleType):
            modules.add(part.__name__)
        else:
            digest.update(part + b"\0")
    for module in sorted(modules):
        digest.update(SOURCES[module] + b"\0")
    return digest.digest()


def _reached(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[bytes | ModuleType]:
    """The constants that a value leads to, and the modules of the code. `names` are those that its user mentions."""
    if isinstance(value, _CONSTANTS):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, tuple):
        yield repr(getattr(value, "_fields", len(value))).encode()
        for item in value:
            yield from _reached(item, names, seen)
    elif isinstance(value, ModuleType):
        if value.__name__ in SOURCES and (value, names) not in seen:
            seen.add((value, names))
            yield from _named(vars(value), names, seen)
    elif callable(value):
        definition = inspect.unwrap(value)
        if getattr(definition, "__module__", None) in SOURCES and id(definition) not in seen:
            seen.add(id(definition))
            yield sys.modules[definition.__module__]
            if isinstance(definition, FunctionType):
                yield from _used_by(definition, seen)


def _used_by(function: FunctionType, seen: set[Any]) -> Iterator[bytes | ModuleType]:
    names = tuple(_names(function.__code__))
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    yield function.__qualname__.encode()
    yield from _reached((enclosed, function.__defaults__), names, seen)
    yield from _named(function.__globals__, names, seen)


def _named(namespace: dict[str, Any], names: tuple[str, ...], seen: set[Any]) -> Iterator[bytes | ModuleType]:
    for name in names:
        if name in namespace:
            yield from _reached(namespace[name], names, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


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
