"""Plots of a fitted model. matplotlib is optional, so only the methods that draw import this package."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need matplotlib. Install it with: pip install matplotlib") from error

from .coefficients import plot_coefficients
from .diagnostics import plot_diagnostics
from .interaction import plot_interaction

__all__ = ["plot_coefficients", "plot_diagnostics", "plot_interaction"]
