"""The data along one predictor, with the fitted curve and its confidence band."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import ColumnExpression, ConstantExpression
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...errors import LmError, listing, shorten
from ...state.spec import Factor
from ..data import Relation
from ..fitted import Fitted
from ..functions import LINEAR, Functions
from .rows import Column, Rows, columns_read, is_window, predictors
from .scatter import draw_cloud
from .style import ACCENT, new_figure, plain
from .tables import Group, numbers, renamed
from .thinning import cloud

_MOST_LINES = 10  # as many as there are colours
_STEPS = 200
_OBSERVED = "fitted + residual"


def plot_fit(
    model: Fitted, x: str, by: str | None, group: Any, level: float, se: str | None, data: Any,
    functions: Functions = LINEAR,
) -> Figure:  # fmt: skip
    is_by_group = by is not None and group is None and [by.lower()] == [key.lower() for key in model.group_by]
    chosen = Group(model.formula, 0, []) if is_by_group else Group.of(model, group, functions)
    spec = model.fit.parts[0].spec
    read = list(dict.fromkeys(key for i in predictors(spec) for key in columns_read(spec, i)))
    if any(map(is_window, read)):
        raise LmError(
            "A window function has no value along a curve. Compute it as a column in the data's query, and fit that."
        )
    rows = Rows.of(model, functions, chosen, [*read, x, *filter(None, [by])], data)
    across = rows.column(x)
    lines = rows.column(by) if by else None
    if x.lower() not in read:
        raise LmError(
            f"{shorten(x)} is not a column of the model's predictors, which are: {listing(read) or 'none'}. "
            "For another column, use plot_residuals."
        )
    if not across.is_continuous:
        raise LmError(f"plot_fit needs a number or a time, and {shorten(x)} is neither. Use plot_means.")
    if lines == across:
        raise LmError("by must be another column than x.")

    held = [column for column in rows.columns.values() if column not in (across, lines)]
    typical = {column: _typical(rows.table, column) for column in held}
    in_factor = any(x.lower() in spec.reads[i].keys for i in predictors(spec) if isinstance(spec.variables[i], Factor))
    curves = []
    for name, part in _levels(rows.table, lines):
        grid = _observed(part, across) if in_factor or across.is_time else _evenly_spaced(part, across)
        fixed = typical | ({lines: part.project(lines.sql).limit(1).to_arrow_table().column(0)} if lines else {})
        curve = _predicted(model.by_key_names(), functions, across, grid, fixed, level, se)
        curves.append((name, cloud(part, across.position, _OBSERVED), curve))

    figure, (axes,) = new_figure(chosen.title, (6.5, 4.2))
    for i, (_, points, (places, mean, low, high)) in enumerate(curves):
        colour = f"C{i}" if lines else ACCENT
        draw_cloud(axes, points, colour if lines else None)
        axes.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0, zorder=2)
        axes.plot(places, mean, color=colour, linewidth=1.6, zorder=3)
    response = spec.models[0].response
    assert response is not None
    axes.set(xlabel=plain(across.name), ylabel=plain(spec.variables[response].label))
    across.format_axis(axes)
    _caption(axes, level, [(column, typical[column]) for column in held if column.name not in model.group_by])
    if lines:
        names = [plain(name) for name, _, _ in curves]
        figure.legend(axes.lines, names, title=plain(lines.name), frameon=False, loc="outside right center")
    return figure


def _levels(table: Relation, by: Column | None) -> list[tuple[str, Relation]]:
    """Each level's name and rows."""
    if by is None:
        return [("fit", table)]
    found = table.project(by.sql).distinct().order(by.sql).limit(_MOST_LINES + 1)
    values = found.project(f"{by.sql}::VARCHAR").fetchall()
    if len(values) > _MOST_LINES:
        raise LmError(f"{shorten(by.name)} has more than {_MOST_LINES} values, which is too many for a line each.")
    [kind] = found.types
    key = ColumnExpression(by.sql)
    return [
        ("NULL", table.filter(key.isnull()))
        if value is None
        else (value, table.filter(key == ConstantExpression(value).cast(kind)))
        for (value,) in values
    ]


def _typical(table: Relation, column: Column) -> pa.ChunkedArray:
    """The median, or the commonest level. Either is a value in the data, so every term can be computed from it."""
    if column.is_continuous:
        return table.aggregate(f"quantile_disc({column.sql}, 0.5)").to_arrow_table().column(0)
    counts = table.aggregate(f"{column.sql}, count(*) AS n", column.sql)
    return counts.order(f"n DESC, {column.sql} ASC").limit(1).to_arrow_table().column(0)


def _ends(table: Relation, x: Column) -> tuple[float, float]:
    finite = table.project(f"{x.position} AS x").filter("isfinite(x)")
    [(low, high)] = finite.aggregate("coalesce(min(x), 0), coalesce(max(x), 0)").fetchall()
    return low, high


def _evenly_spaced(table: Relation, x: Column) -> pa.Array:
    return pa.array(np.linspace(*_ends(table, x), _STEPS))


def _observed(table: Relation, x: Column) -> pa.ChunkedArray:
    """Values that the data has, since one between them may be no level or no date."""
    low, high = _ends(table, x)
    step = f"floor(({x.position} - '{low!r}'::DOUBLE) / '{high - low or 1.0!r}'::DOUBLE * {_STEPS})"
    return table.aggregate(f"min({x.sql}) AS x", step).order("x ASC").to_arrow_table().column(0)


def _predicted(
    model: Fitted, functions: Functions, x: Column, grid: Any, fixed: dict[Column, Any], level: float, se: str | None
) -> list[Any]:
    first = np.zeros(len(grid), np.int64)
    newdata = pa.table({x.name: grid} | {column.name: value.take(first) for column, value in fixed.items()})
    prefix = model.prefix(*newdata.column_names)
    table = renamed(model.input_rows(functions.predict, newdata, [x.name], level=level, se=se, prefix=prefix), prefix)
    return numbers(table.project(f"{replace(x, sql='c0').position}, predicted, conf_low, conf_high"))


def _caption(axes: Axes, level: float, held: Sequence[tuple[Column, Any]]) -> None:
    values = [(column.name, value[0].as_py()) for column, value in held]
    settings = [f"{name} = {value:.4g}" if isinstance(value, float) else f"{name} = {value}" for name, value in values]
    at = f", at {', '.join(settings)}" if settings else ""
    axes.set_title(plain(f"Fitted mean and {100 * level:g}% band{at}", 80), fontsize="small")
