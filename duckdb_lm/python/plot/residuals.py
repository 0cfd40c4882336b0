"""Residuals against any column, and their autocorrelation in its order."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from ..backend import Backend
from ..data import Relation
from .rows import Rows
from .scatter import draw_levels, draw_nothing, draw_scatter, with_places
from .style import GUIDE, INK, new_figure, plain
from .tables import Group
from .thinning import cloud

_MOST_LAGS = 24


def plot_residuals(model: Backend, against: str, group: Any, data: Any) -> Figure:
    chosen = Group.of(model, group)
    rows = Rows.of(model, chosen, [against], data)
    column = rows.column(against)
    if column.is_continuous:
        table = rows.table.project(f"{column.position} AS x, residual").filter("isfinite(x) AND isfinite(residual)")
        figure, (axes, serial) = new_figure(chosen.title, (9, 3.8), panels=2, columns=2)
        draw_scatter(axes, cloud(table, "x", "residual"), [])
        column.format_axis(axes)
        _autocorrelation(serial, table, column.name)
    else:
        figure, (axes,) = new_figure(chosen.title, (6.5, 4.2))
        placed, names = with_places(rows.table, [column.sql])
        draw_levels(axes, cloud(placed, "place", "residual"), names, [])
    residuals = "Response residuals" if model.family else "Residuals"
    axes.set(title=plain(f"Residuals vs {column.name}"), xlabel=plain(column.name), ylabel=residuals)
    axes.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    return figure


def _autocorrelation(axes: Axes, table: Relation, name: str) -> None:
    """As R's acf. Tied rows have no order among themselves, so their mean stands for them."""
    series = table.aggregate("x, avg(residual) AS e, count(*) AS n", "x")
    [(count, most_tied, mean)] = series.aggregate("count(*), max(n), avg(e)").fetchall()
    title = "Autocorrelation" if (most_tied or 1) == 1 else "Autocorrelation of the means of tied rows"
    axes.set(title=title, xlabel=plain(f"Lag, in order of {name}"), ylabel="Correlation")
    if count < 3:
        return draw_nothing(axes)
    lags = range(min(_MOST_LAGS, count - 1, int(10 * np.log10(count))) + 1)
    products = ", ".join(f"e * lag(e, {lag}) OVER (ORDER BY x ASC) AS p{lag}" for lag in lags)
    centred = series.project(f"x, e - '{mean!r}'::DOUBLE AS e")
    [(total, *sums)] = centred.project(products).aggregate("sum(COLUMNS(*))").fetchall()
    if not total:
        return draw_nothing(axes)
    correlations = np.array(sums) / total
    axes.vlines(lags[1:], 0, correlations, color=INK, linewidth=1.2)
    axes.plot(lags[1:], correlations, "o", color=INK, markersize=3, label="autocorrelation")
    axes.axhline(0, color=GUIDE, linewidth=0.8)
    for bound in ndtri([0.025, 0.975]) / np.sqrt(count):
        axes.axhline(bound, color=GUIDE, linestyle="--", linewidth=1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
