"""The methods that draw a model. Each imports matplotlib, which is optional, only when it is called."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .backend import Backend

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None


class Plotting:
    _backend: Backend

    def plot(self, *, group: Any = None, label: str | None = None, extremes: int = 3, data: Any = None) -> "Figure":
        """R's four diagnostic plots, of the fitted rows or of `data`.

        A grouped fit needs `group`: a key's value, or a tuple or dict for several keys or a NULL one. The
        `extremes` most extreme rows of each panel are named by the column `label`, or by their place in the input.
        """
        from .plot import plot_diagnostics

        with self._backend.turn(data) as fitted:
            return plot_diagnostics(fitted, group, label, extremes, data)

    def plot_coefficients(self, terms: Names = None, *, level: float = 0.95, se: str | None = None) -> "Figure":
        """Estimates and intervals, by default of all but the intercept. A grouped fit has a panel for each term.

        Without `terms`, a model with i() and up to 12 groups is drawn as an event study of each such term.
        """
        from .plot import plot_coefficients

        with self._backend.turn() as fitted:
            return plot_coefficients(fitted, terms, level, se)

    def plot_fit(
        self, x: str, by: str | None = None, *, group: Any = None, level: float = 0.95, se: str | None = None,
        data: Any = None,
    ) -> "Figure":  # fmt: skip
        """The data along the column `x`, with the fitted curve and its band for each level of `by`.

        Other predictors are held at their median or commonest level. `by` may be a grouped fit's only key.
        With absorbed factors the curve is the average unit's, with no band, and the points are adjusted to match.
        """
        from .plot import plot_fit

        with self._backend.turn(data) as fitted:
            return plot_fit(fitted, x, by, group, level, se, data)

    def plot_residuals(self, against: str, *, group: Any = None, data: Any = None) -> "Figure":
        """Residuals against any column. For a number or a time, also their autocorrelation in its order."""
        from .plot import plot_residuals

        with self._backend.turn(data) as fitted:
            return plot_residuals(fitted, against, group, data)


class LinearPlotting(Plotting):
    """The plots that only a linear model has."""

    def plot_interaction(
        self, factor: str, by: str, *, group: Any = None, at: Mapping[str, Any] | None = None,
        level: float = 0.95, se: str | None = None,
    ) -> "Figure":  # fmt: skip
        """`means` across the levels of `factor`, with a line for each level of `by`. `group` is as in `plot`."""
        from .plot import plot_means

        with self._backend.turn() as fitted:
            return plot_means(fitted, factor, by, group, at, level, se)

    def plot_means(
        self, factor: str, *, group: Any = None, at: Mapping[str, Any] | None = None, level: float = 0.95,
        se: str | None = None,
    ) -> "Figure":  # fmt: skip
        """`means` of one factor, with their intervals."""
        from .plot import plot_means

        with self._backend.turn() as fitted:
            return plot_means(fitted, factor, None, group, at, level, se)

    def plot_added(self, terms: Names = None, *, group: Any = None, data: Any = None) -> "Figure":
        """Added-variable plots of these coefficients, by default of all but the intercept."""
        from .plot import plot_added

        with self._backend.turn(data) as fitted:
            return plot_added(fitted, terms, group, data)
