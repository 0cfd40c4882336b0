"""R's linear models as SQL table functions in DuckDB."""

import concurrent.futures.thread  # noqa: F401  Arrow imports it late, which fails once the main thread has ended
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import LmError
from .extension.native.installation import install
from .extension.registration import connect, register, register_default_connection

if TYPE_CHECKING:
    from .python.model import GeneralisedLinearModel, LinearModel, glm, lm, load
    from .python.table import table

    __version__: str

__all__ = ["GeneralisedLinearModel", "LinearModel", "LmError", "connect", "glm", "lm", "load", "register", "table"]

install()
register_default_connection()


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a program that fits nothing does not wait for numba."""
    if name == "__version__":
        return import_module("importlib.metadata").version("duckdb-lm")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".python.table" if name == "table" else ".python.model", __name__), name)


def __dir__() -> list[str]:
    return __all__
