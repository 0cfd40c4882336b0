"""R's linear models as SQL table functions in DuckDB."""

from .errors import LmError
from .register import connect, register

__all__ = ["LmError", "connect", "register"]
