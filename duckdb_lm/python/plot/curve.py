"""The data along one predictor, with the fitted curve and its confidence band.

Absorbed factors give each unit a curve of its own height. Then the average one is drawn, and the points are moved
to match, since the raw ones may well slope the other way.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from textwrap import wrap
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from duckdb import ColumnExpression, ConstantExpression
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from ...binding.quoting import identifier
from ...errors import LmError, listing, shorten
from ...kernels.simd import Array
from ...state.spec import Factor
from ..backend import Backend
from ..data import Relation, connection_of
from .drawing import ACCENT, Cloud, cloud, draw_cloud, draw_one_of_several, new_figure, plain
from .tables import (
    Column,
    FittedRows,
    Group,
    absorbed_variables,
    columns_read,
    interacting,
    is_window,
    numbers,
    predictors,
    renamed,
)

_MOST_LINES = 10  # as many as there are colours
_STEPS = 200
_OBSERVED = "fitted + residual"


class _Curve(NamedTuple):
    name: str
    points: Cloud
    places: Array
    mean: Array
    band: tuple[Array, Array] | None

    @property
    def is_estimable(self) -> bool:
        return bool(np.isfinite(self.mean).sum() >= min(2, len(self.mean)))


def plot_fit(
    model: Backend, x: str, by: str | None, group: Any, level: float, se: str | None, data: Any,
) -> Figure:  # fmt: skip
    is_by_group = by is not None and group is None and [by.lower()] == [key.lower() for key in model.group_by]
    chosen = Group(model.formula, 0, []) if is_by_group else Group.of(model, group)
    spec = model.fit.parts[0].spec
    read = list(dict.fromkeys(key for i in predictors(spec) for key in columns_read(spec, i)))
    if any(map(is_window, read)):
        raise LmError(
            "A window function has no value along a curve. Compute it as a column in the data's query, and fit that."
        )
    rows = FittedRows.of(model, chosen, [*read, x, *filter(None, [by])], data)
    across = rows.column(x)
    lines = rows.column(by) if by else None
    if x.lower() not in read:
        raise LmError(
            f"{shorten(x)} is not a column of the model's predictors, which are: {listing(read) or 'none'}. "
            "For another column, use plot_residuals."
        )
    if not across.is_continuous:
        other = "plot_coefficients" if model.family else "plot_means"
        raise LmError(f"plot_fit needs a number or a time, and {shorten(x)} is neither. Use {other}.")
    if lines == across:
        raise LmError("by must be another column than x.")

    held = [column for column in rows.columns.values() if column not in (across, lines)]
    absorbed = {rows.column(key) for i in absorbed_variables(spec) for key in columns_read(spec, i)}
    shaping = {rows.column(key) for key in interacting(spec, x.lower())}
    is_averaged = any(column in absorbed and column not in shaping for column in held)
    if is_averaged and (se is not None or level != 0.95):
        raise LmError("With absorbed factors plot_fit draws no band. Leave out level and se.")
    if is_averaged:  # the curve is moved to the data's height, so only the columns that change its shape matter
        held = [column for column in held if column in shaping]
    typical = {column: _typical(rows.table, column) for column in held}
    others = [column for column in rows.columns.values() if column != across and column not in typical]
    in_factor = any(x.lower() in spec.reads[i].keys for i in predictors(spec) if isinstance(spec.variables[i], Factor))
    keyed = model.by_key_names()
    curves = []
    for name, part in _levels(rows.table, lines):
        grid = _observed(part, across) if in_factor or across.is_time else _evenly_spaced(part, across)
        fixed = typical | _of_nearest_row(part, others, typical if is_averaged else {})
        places, mean, low, high = _predicted(keyed, across, grid, fixed, level, se)
        if is_averaged:
            points, shift = _adjusted(keyed, part, across, fixed)
            curves.append(_Curve(name, points, places, mean + shift, None))
        else:
            band = (low, high) if np.isfinite(low).any() else None
            curves.append(_Curve(name, cloud(part, across.position, _OBSERVED), places, mean, band))
    if not any(curve.is_estimable for curve in curves):
        raise LmError(
            f"The model cannot tell {shorten(x)} from its other terms or absorbed factors, so it has no curve along "
            "it. coefficients() shows what is aliased."
        )

    figure, (axes,) = new_figure(chosen.title, (6.5, 4.2))
    _draw(axes, curves, is_coloured=lines is not None)
    assert spec.model.response is not None
    response = plain(spec.variables[spec.model.response].label)
    axes.set(xlabel=plain(across.name), ylabel=f"{response}, adjusted" if is_averaged else response)
    across.format_axis(axes)
    settings = {column.name: value[0].as_py() for column, value in typical.items() if column.name not in model.group_by}
    axes.set_title(_caption(curves, level, settings, is_averaged), fontsize="small")
    if lines:
        names = [plain(each.name if each.is_estimable else f"{each.name} (not estimable)") for each in curves]
        figure.legend(axes.lines, names, title=plain(lines.name), frameon=False, loc="outside right center")
    return figure


def _draw(axes: Axes, curves: Sequence[_Curve], is_coloured: bool) -> None:
    for i, curve in enumerate(curves):
        colour = f"C{i}" if is_coloured else ACCENT
        if is_coloured:
            draw_one_of_several(axes, curve.points, colour, [each.points for each in curves])
        else:
            draw_cloud(axes, curve.points)
        if curve.band:
            axes.fill_between(curve.places, *curve.band, color=colour, alpha=0.2, linewidth=0, zorder=2)
        outline = [withStroke(linewidth=3, foreground="white")] if curve.points.rows.max(initial=1) > 1 else []
        axes.plot(curve.places, curve.mean, color=colour, linewidth=1.6, zorder=3, path_effects=outline)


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


def _of_nearest_row(table: Relation, columns: Sequence[Column], typical: dict[Column, Any]) -> dict[Column, Any]:
    """Values from one row, which has the typical ones if any row has. Those of several rows may not go together."""
    if not columns:
        return {}
    same = [ColumnExpression(each.sql) == ConstantExpression(value[0].as_py()) for each, value in typical.items()]
    order = [each.desc() for each in same] + [ColumnExpression(each.sql).asc() for each in columns]
    row = table.sort(*order).limit(1).project(", ".join(each.sql for each in columns)).to_arrow_table()
    return dict(zip(columns, row.columns, strict=True))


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
    model: Backend, x: Column, grid: Any, fixed: dict[Column, Any], level: float, se: str | None
) -> list[Any]:
    first = np.zeros(len(grid), np.int64)
    newdata = pa.table({x.name: grid} | {column.name: value.take(first) for column, value in fixed.items()})
    prefix = model.prefix(*newdata.column_names)
    table = renamed(
        model.input_rows(model.functions.predict, newdata, [x.name], level=level, se=se, prefix=prefix), prefix
    )
    return numbers(table.project(f"{replace(x, sql='c0').position}, predicted, conf_low, conf_high"))


def _adjusted(model: Backend, table: Relation, x: Column, fixed: dict[Column, Any]) -> tuple[Cloud, float]:
    """Each row's residual plus the curve at its x, and the shift that gives the curve the rows' mean fitted value."""
    prefix = model.prefix(x.name, *(column.name for column in fixed))
    kept = [x.name, f"{prefix}fitted", f"{prefix}residual"]
    own = table.project(f"{x.sql} AS {identifier(x.name)}, fitted AS {kept[1]}, residual AS {kept[2]}")
    values = connection_of(table).from_arrow(pa.table({column.name: value for column, value in fixed.items()}))
    found = renamed(model.input_rows(model.functions.predict, own.cross(values), kept, prefix=prefix), prefix)
    [(shift,)] = found.aggregate("coalesce(avg(fitted - predicted), 0)").fetchall()
    return cloud(found, replace(x, sql="c0").position, f"predicted + residual + '{shift!r}'::DOUBLE"), shift


def _caption(curves: Sequence[_Curve], level: float, held: Mapping[str, Any], is_averaged: bool) -> str:
    caption = "Fitted mean"
    if is_averaged:
        caption += " of the average unit" if len(curves) == 1 else " of each level's average unit"
    if any(curve.band for curve in curves):
        caption += f" and {100 * level:g}% band"
    if held:
        values = (f"{value:.4g}" if isinstance(value, float) else value for value in held.values())
        caption += ", at " + listing(f"{name} = {value}" for name, value in zip(held, values, strict=True))
    lines = wrap(caption, 75)
    if is_averaged:
        lines.append("Points are that mean plus each row's residual")
    return "\n".join(plain(line, 80) for line in lines)
