"""The four panels of R's `plot.lm`, or the first two for a model that has no leverages."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from scipy.special import ndtri

from ...errors import LmError
from ..data import Relation
from ..fitted import Fitted
from .style import ACCENT, GUIDE, INK, new_figure, plain
from .tables import Group, renamed
from .thinning import Cloud, at_ranks, cloud, normal_scores, spread_ranks, trend

_DENSITY = LinearSegmentedColormap.from_list("density", [INK, "#4fa3c7", "#f6e8a6"])
_ROOT = "sqrt(abs(std_residual))"


class _Mark(NamedTuple):
    name: str
    x: float
    y: float


def plot_diagnostics(model: Fitted, group: Any, label: str | None, extremes: int, data: Any) -> Figure:
    if not isinstance(extremes, int) or extremes < 0:
        raise LmError(f"extremes is how many rows to label: a whole number from 0, not {extremes!r}.")
    chosen = Group.of(model, group)
    columns = list(model.group_by)
    if label is not None and label.lower() not in map(str.lower, columns):
        columns.append(label)
    prefix = model.prefix(*columns)
    table = renamed(model.input_rows("lm_residuals", data, columns, prefix=prefix), prefix)
    name = "row_number() OVER ()" if label is None else f"c{[each.lower() for each in columns].index(label.lower())}"
    # Rows are numbered before any is left out. Those with no leverage are incomplete or have weight zero.
    has_leverage = not any(part.spec.several or part.spec.instrumented for part in model.fit.parts)
    is_used = "leverage IS NOT NULL" if has_leverage else "residual IS NOT NULL"
    rows, named = (chosen.rows(each).filter(is_used) for each in (table, table.project(f"*, {name} AS name")))

    def most(size: str, x: str, y: str) -> list[_Mark]:
        top = named.filter(f"isfinite({size})").project(f"name, {x} AS x, {y} AS y, {size} AS size")
        found = top.order("size DESC, name ASC").limit(extremes).project("coalesce(name::VARCHAR, 'NULL'), x, y")
        return [_Mark(*row) for row in found.fetchall()]

    residual = "std_residual" if has_leverage else "residual"
    outliers = most(f"abs({residual})", "fitted", residual)
    size, count = ((9, 7), 4) if has_leverage else ((9, 3.8), 2)
    figure, (fit, normal, *others) = new_figure(chosen.title, size, panels=count, columns=2)

    fit.set(title="Residuals vs Fitted", xlabel="Fitted values", ylabel="Residuals")
    _scatter(fit, cloud(rows, "fitted", "residual"), most("abs(residual)", "fitted", "residual"))
    fit.axhline(0, color=GUIDE, linestyle=":", linewidth=1)

    caption = "Standardized residuals" if has_leverage else "Residuals"
    normal.set(title="Normal Q-Q", xlabel="Theoretical quantiles", ylabel=caption)
    _quantiles(normal, rows.filter(f"isfinite({residual})"), residual, outliers)
    if not has_leverage:
        return figure

    scale, leverage = others
    scale.set(title="Scale-Location", xlabel="Fitted values", ylabel=r"$\sqrt{|\mathrm{Standardized\ residuals}|}$")
    _scatter(scale, cloud(rows, "fitted", _ROOT), [mark._replace(y=abs(mark.y) ** 0.5) for mark in outliers])
    scale.set_ylim(bottom=0)

    leverage.set(title="Residuals vs Leverage", xlabel="Leverage", ylabel="Standardized residuals")
    _scatter(leverage, cloud(rows, "leverage", "std_residual"), most("cooks_distance", "leverage", "std_residual"))
    leverage.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    _cook_contours(leverage, chosen.rank)
    return figure


def _scatter(axes: Axes, points: Cloud, marks: list[_Mark]) -> None:
    if not len(points.x):
        return _nothing(axes)
    if points.rows.max() > 1:
        drawn = axes.scatter(points.x, points.y, s=8, c=points.rows, cmap=_DENSITY, norm=LogNorm(1), linewidths=0)
        axes.figure.colorbar(drawn, ax=axes, label="Rows", aspect=40, pad=0.02)
    else:
        _circles(axes, points.x, points.y)
    axes.plot(*trend(points), color=ACCENT, linewidth=1.2, label="trend", scaley=False)
    _label(axes, marks)


def _circles(axes: Axes, x: Any, y: Any) -> None:
    axes.scatter(x, y, s=22 if len(x) < 300 else 8, facecolors="none", edgecolors=INK, linewidths=0.8)


def _nothing(axes: Axes) -> None:
    axes.text(0.5, 0.6, "Not defined for any row", ha="center", color=GUIDE, transform=axes.transAxes)


def _quantiles(axes: Axes, rows: Relation, residual: str, outliers: list[_Mark]) -> None:
    if not (count := rows.aggregate("count(*)").fetchall()[0][0]):
        return _nothing(axes)
    quartiles = 1 + (count - 1) * np.array([0.25, 0.75])
    wanted = np.union1d(spread_ranks(count), np.r_[np.floor(quartiles), np.ceil(quartiles)].astype(np.int64))
    ranks, values = at_ranks(rows, residual, residual, wanted)
    _circles(axes, normal_scores(ranks, count), values)
    first, third = zip(ndtri([0.25, 0.75]), np.interp(quartiles, ranks, values), strict=True)
    axes.axline(first, third, color=GUIDE, linestyle="--", linewidth=1)
    # Outliers come largest first, so each is the next one in from its end of the order.
    low = iter(range(1, count + 1))
    high = iter(range(count, 0, -1))
    places = normal_scores(np.array([next(low if mark.y < 0 else high) for mark in outliers]), count)
    _label(axes, [mark._replace(x=x) for mark, x in zip(outliers, places, strict=True)])


def _cook_contours(axes: Axes, rank: int) -> None:
    (_, right) = axes.set_xlim(left=0)
    heights = axes.get_ylim()
    h = np.linspace(0, min(right, 1), 200)[1:]
    for distance, dashes in ((0.5, "--"), (1, "-.")):
        bound = np.sqrt(distance * rank * (1 - h) / h)
        if rank and bound[-1] < max(map(abs, heights)):
            style: dict[str, Any] = {"color": GUIDE, "linestyle": dashes, "linewidth": 1}
            axes.plot(np.r_[h, np.nan, h], np.r_[bound, np.nan, -bound], label=f"Cook's distance {distance}", **style)
    axes.set_ylim(heights)
    if contours := [line for line in axes.lines if str(line.get_label()).startswith("Cook")]:
        axes.legend(handles=contours, fontsize="x-small", frameon=False, loc="best")


def _label(axes: Axes, marks: list[_Mark]) -> None:
    """Each name goes on the side of its point that has more room, and moves inwards past names in its way."""
    axes.margins(0.06)
    (left, right) = axes.get_xlim()
    (bottom, top) = axes.get_ylim()
    taken: list[tuple[float, float]] = []
    for name, x, y in sorted(marks, key=lambda mark: -abs(mark.y)):
        across = (x - left) / (right - left)
        up = (y - bottom) / (top - bottom)
        shift = 0.0
        while any(abs(across - a) < 0.05 + 0.018 * len(name) and abs(up + shift - u) < 0.045 for a, u in taken):
            shift += -0.01 if up > 0.5 else 0.01
        taken.append((across, up + shift))
        axes.annotate(
            plain(name, 24),
            (x, y),
            (-5 if across > 0.5 else 5, shift * 190),  # in points, of which a panel is about 190 high
            textcoords="offset points",
            ha="right" if across > 0.5 else "left",
            va="center",
            fontsize="x-small",
            bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
        )
    axes.plot([mark.x for mark in marks], [mark.y for mark in marks], ".", color=ACCENT, markersize=5)
