"""A digest of all that goes into a kernel's machine code.

numba compiles callees and constants into their caller, so the caller's own file is not enough.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types

PACKAGE = __name__.partition(".")[0]
ROOT = Path(__file__).parents[1]
_DEFINES_KERNELS = re.compile(rb"\n *(?:(?:import|from) numba\b|@[\w.]*(?:kernel|inlined|routine|cfunc)\b)")
_CONSTANTS = (int, float, complex, str, bytes, type(None), np.generic, np.dtype, Enum, types.Type)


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
