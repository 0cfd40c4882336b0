"""Plots of residuals: the four panels of R's `plot.lm`, and residuals against any column with their autocorrelation."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtr, ndtri

from ...errors import LmError
from ...kernels.simd import Array
from ..backend import Backend
from ..data import Relation
from .drawing import (
    GUIDE,
    INK,
    Mark,
    at_ranks,
    cloud,
    draw_circles,
    draw_levels,
    draw_names,
    draw_nothing,
    draw_scatter,
    new_figure,
    normal_scores,
    plain,
    spread_ranks,
    with_places,
)
from .tables import FittedRows, Group, factor_columns, has_leverage

_ROOT = "sqrt(abs(std_residual))"

_MOST_LAGS = 24


class _Captions(NamedTuple):
    fitted: str = "Fitted values"
    residual: str = "Residuals"
    standardised: str = "Standardized residuals"


_GENERALISED = _Captions("Predicted values", "Pearson residuals", "Std. Pearson resid.")


def plot_diagnostics(model: Backend, group: Any, label: str | None, extremes: int, data: Any) -> Figure:
    if not isinstance(extremes, int) or extremes < 0:
        raise LmError(f"extremes is how many rows to label: a whole number from 0, not {extremes!r}.")
    chosen = Group.of(model, group)
    factors = factor_columns(model.fit.parts[0].spec)
    used = FittedRows.of(model, chosen, [*filter(None, [label]), *factors], data)
    captions = _GENERALISED if model.family else _Captions()
    if model.family:
        used = replace(used, table=_as_linear(used.table, chosen), numbered=_as_linear(used.numbered, chosen))
    rows = used.table
    name = "input_row" if label is None else used.column(label).sql
    named = (used.numbered if label is None else rows).project(f"*, {name} AS name")

    def most(size: str, x: str, y: str, table: Relation = named) -> list[Mark]:
        top = table.filter(f"isfinite({size})").project(f"name, {x} AS x, {y} AS y, {size} AS size")
        found = top.order("size DESC, name ASC").limit(extremes).project("coalesce(name::VARCHAR, 'NULL'), x, y")
        return [Mark(*row) for row in found.fetchall()]

    residual = "std_residual" if has_leverage(model) else "residual"
    outliers = most(f"abs({residual})", "fitted", residual)
    size, count = ((9, 7), 4) if has_leverage(model) else ((9, 3.8), 2)
    figure, (fit, normal, *others) = new_figure(chosen.title, size, panels=count, columns=2)

    fit.set(title="Residuals vs Fitted", xlabel=captions.fitted, ylabel=captions.residual)
    draw_scatter(fit, cloud(rows, "fitted", "residual"), most("abs(residual)", "fitted", "residual"))
    fit.axhline(0, color=GUIDE, linestyle=":", linewidth=1)

    if model.family:
        normal.set(title="Half-normal Q-Q", xlabel="Theoretical quantiles", ylabel="|Std. deviance resid.|")
        largest = most("abs_deviance", "fitted", "abs_deviance")
        _quantiles(normal, rows.filter("isfinite(abs_deviance)"), "abs_deviance", largest, is_half=True)
    else:
        caption = captions.standardised if has_leverage(model) else captions.residual
        if model.fit.parts[0].spec.weights and not has_leverage(model):  # unequal spreads look like heavy tails
            caption += ", not scaled by their weights"
        normal.set(title="Normal Q-Q", xlabel="Theoretical quantiles", ylabel=caption)
        _quantiles(normal, rows.filter(f"isfinite({residual})"), residual, outliers)
    if not has_leverage(model):
        return figure

    scale, leverage = others
    spaced = captions.standardised.replace(" ", r"\ ")
    scale.set(title="Scale-Location", xlabel=captions.fitted, ylabel=rf"$\sqrt{{|\mathrm{{{spaced}}}|}}$")
    draw_scatter(scale, cloud(rows, "fitted", _ROOT), [mark._replace(y=abs(mark.y) ** 0.5) for mark in outliers])
    scale.set_ylim(bottom=0)

    leverage.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    if factors and _is_leverage_constant(rows):
        columns = [used.column(each) for each in factors]
        placed, names = with_places(named, [column.sql for column in columns])
        marks = most("cooks_distance", "place", "std_residual", placed)
        draw_levels(leverage, cloud(placed, "place", "std_residual"), names, marks)
        across = plain(":".join(column.name for column in columns))
        leverage.set(title="Constant Leverage: Residuals vs Levels", xlabel=across, ylabel=captions.standardised)
        return figure

    leverage.set(title="Residuals vs Leverage", xlabel="Leverage", ylabel=captions.standardised)
    draw_scatter(leverage, cloud(rows, "leverage", "std_residual"), most("cooks_distance", "leverage", "std_residual"))
    _cook_contours(leverage, chosen.rank)
    return figure


def _as_linear(rows: Relation, group: Group) -> Relation:
    """A generalised model's linear predictor and Pearson residuals, under the names that the panels draw."""
    variance = f"'{group.dispersion or 'nan'}'::DOUBLE * (1 - leverage)"
    spread = f"CASE WHEN cooks_distance IS NOT NULL THEN sqrt({variance}) END"  # a leverage of 1 has none
    return rows.project(
        "* REPLACE (linear_predictor AS fitted, pearson_residual AS residual), "
        f"pearson_residual / {spread} AS std_residual, abs(deviance_residual) / {spread} AS abs_deviance"
    )


def _is_leverage_constant(rows: Relation) -> bool:
    """As in a balanced design. A leverage of 1 leaves no residuals to draw."""
    [(low, high)] = rows.aggregate("min(leverage), max(leverage)").fetchall()
    return high is not None and high < 1 - 1e-8 and high - low <= 1e-8 * high


def _quantiles(axes: Axes, rows: Relation, residual: str, outliers: list[Mark], is_half: bool = False) -> None:
    def folded(scores: Array) -> Array:
        """The same quantiles of the half-normal distribution, if that is asked for."""
        return np.asarray(-ndtri(ndtr(-scores) / 2)) if is_half else scores

    if not (count := rows.aggregate("count(*)").fetchall()[0][0]):
        return draw_nothing(axes)
    quartiles = 1 + (count - 1) * np.array([0.25, 0.75])
    wanted = np.union1d(spread_ranks(count), np.r_[np.floor(quartiles), np.ceil(quartiles)].astype(np.int64))
    ranks, values = at_ranks(rows, residual, residual, wanted)
    draw_circles(axes, folded(normal_scores(ranks, count)), values)
    first, third = zip(folded(ndtri([0.25, 0.75])), np.interp(quartiles, ranks, values), strict=True)
    axes.axline(first, third, color=GUIDE, linestyle="--", linewidth=1)
    # Outliers come largest first, so each is the next one in from its end of the order.
    low = iter(range(1, count + 1))
    high = iter(range(count, 0, -1))
    places = normal_scores(np.array([next(low if mark.y < 0 else high) for mark in outliers]), count)
    places = folded(places)
    draw_names(axes, [mark._replace(x=x) for mark, x in zip(outliers, places, strict=True)])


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


def plot_residuals(model: Backend, against: str, group: Any, data: Any) -> Figure:
    chosen = Group.of(model, group)
    rows = FittedRows.of(model, chosen, [against], data)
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
