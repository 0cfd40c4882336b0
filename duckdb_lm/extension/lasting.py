"""DuckDB keeps our callbacks until the process ends, but Python may reload a module or import the package afresh."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeVar

import _duckdb

T = TypeVar("T")


def lasting(name: str, first: T) -> T:
    """The process's one value of this name. It is kept on DuckDB's own module, which is loaded only once."""
    return vars(_duckdb).setdefault(f"_duckdb_lm_{name}", first)  # type: ignore[no-any-return]


def latest(module: str, name: str) -> Callable[..., Any]:
    """Calls a function as its module now has it. The module is imported by the first call."""
    return lambda *arguments: getattr(import_module(module), name)(*arguments)
