"""Plots of a fitted model. matplotlib is optional, so only the methods that draw import this package."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need matplotlib. Install it with: pip install matplotlib") from error

from .added import plot_added
from .coefficients import plot_coefficients
from .curve import plot_fit
from .diagnostics import plot_diagnostics, plot_residuals
from .means import plot_means

__all__ = ["plot_added", "plot_coefficients", "plot_diagnostics", "plot_fit", "plot_means", "plot_residuals"]
