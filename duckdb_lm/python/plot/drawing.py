"""What all plots share: their looks, and a cloud of any number of rows, thinned in SQL, with its trend and extremes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import get_backend, pyplot
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from ...errors import shorten
from ...kernels.simd import Array
from ..data import Relation
from .tables import numbers

INK, ACCENT, GUIDE = "#1f4e79", "#c0392b", "#777777"

MOST_POINTS = 3000  # drawn one for each row
_GRID = (120, 90)

_DENSITY = LinearSegmentedColormap.from_list("density", [INK, "#4fa3c7", "#f6e8a6"])
_MOST_LEVELS = 30  # that an axis names


def plain(text: object, limit: int = 40) -> str:
    """Users' text as a label: matplotlib would read what is between dollar signs as TeX."""
    return shorten(text, limit).replace("$", r"\$")


class _Figure(Figure):
    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """A notebook shows a cell's value, and then every figure still open. Closing this one shows it once."""
        if "inline" in get_backend():
            pyplot.close(self)
        return {}


def new_figure(title: str, size: tuple[float, float], panels: int = 1, columns: int = 1) -> tuple[Figure, list[Axes]]:
    figure = pyplot.figure(figsize=size, layout="constrained", FigureClass=_Figure)
    figure.suptitle(plain(title, int(11 * size[0])), fontsize="medium")
    axes = [figure.add_subplot(-(-panels // columns), columns, i + 1) for i in range(panels)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


class Cloud(NamedTuple):
    """Points, each at the mean of the rows that it stands for."""

    x: Array
    y: Array
    rows: Array


def cloud(table: Relation, x: str, y: str) -> Cloud:
    """Every occupied cell of a grid keeps a point, so unlike a sample it loses no outlier."""
    points = table.project(f"{x} AS x, {y} AS y").filter("isfinite(x) AND isfinite(y)")
    count, *ends = points.aggregate("count(*), min(x), max(x), min(y), max(y)").fetchall()[0]
    if count <= MOST_POINTS:
        return Cloud(*numbers(points.project("x, y, 1 AS n")))
    cells = [
        f"floor(({axis} - '{low!r}'::DOUBLE) / '{high - low or 1.0!r}'::DOUBLE * {size})::INTEGER"
        for axis, low, high, size in zip("xy", ends[::2], ends[1::2], _GRID, strict=True)
    ]
    return Cloud(*numbers(points.aggregate("avg(x), avg(y), count(*) AS n", ", ".join(cells)).order("n ASC")))


def normal_scores(ranks: Array, count: int) -> Array:
    """R's qnorm(ppoints(count))[ranks]."""
    offset = 3 / 8 if count <= 10 else 1 / 2
    return np.asarray(ndtri((ranks - offset) / (count + 1 - 2 * offset)))


def spread_ranks(count: int) -> Array:
    """Ranks from 1 that are evenly spaced in normal scores, which keeps every row of the far tails."""
    if count <= MOST_POINTS:
        return np.arange(1, count + 1)
    end = -normal_scores(np.array(1), count)
    return np.unique(np.rint(ndtr(np.linspace(-end, end, 1000)) * count + 0.5).astype(np.int64))


def at_ranks(table: Relation, columns: str, order: str, ranks: Array) -> list[Array]:
    """The place, and then `columns`, of the rows that have these places when sorted."""
    ranked = table.project(f"row_number() OVER (ORDER BY {order} ASC) AS place, {columns}")
    return numbers(ranked.filter(f"place IN (SELECT unnest({ranks.tolist()}::BIGINT[]))").order("place ASC"))


def trend(points: Cloud, span: float = 2 / 3) -> tuple[Array, Array]:
    """Local linear regression with tricube weights, as in lowess but with no robustness steps."""
    grid = np.unique(np.quantile(points.x, np.linspace(0, 1, 50), method="nearest"))
    fitted = []
    for at in grid:
        gap = points.x - at
        nearest = np.argsort(np.abs(gap))
        reach = abs(gap[nearest[np.searchsorted(np.cumsum(points.rows[nearest]), span * points.rows.sum())]])
        gap = gap / reach if reach else np.sign(gap)
        weight = points.rows * np.clip(1 - np.abs(gap) ** 3, 0, None) ** 3
        centre = np.average(gap, weights=weight)
        level = np.average(points.y, weights=weight)
        spread = np.average((gap - centre) ** 2, weights=weight)
        slope = np.average((gap - centre) * points.y, weights=weight) / spread if spread > 1e-6 else 0.0
        fitted.append(level - slope * centre)
    return grid, np.array(fitted)


class Mark(NamedTuple):
    name: str
    x: float
    y: float


def draw_cloud(axes: Axes, points: Cloud) -> None:
    """Where points stand for many rows, their colour shows how many."""
    if not len(points.x):
        return draw_nothing(axes)
    if points.rows.max() == 1:
        draw_circles(axes, points.x, points.y)
    else:
        drawn = axes.scatter(points.x, points.y, s=8, c=points.rows, cmap=_DENSITY, norm=LogNorm(1), linewidths=0)
        axes.figure.colorbar(drawn, ax=axes, label="Rows", aspect=40, pad=0.02)


def draw_one_of_several(axes: Axes, points: Cloud, colour: str, clouds: Sequence[Cloud]) -> None:
    """All the `clouds` share one scale, on which more rows are never fainter. Smaller ones lie on top."""
    most = max(each.rows.max(initial=1) for each in clouds)
    if most == 1 or not len(points.x):
        return draw_circles(axes, points.x, points.y, colour)
    strength = 0.3 + 0.6 * np.log(points.rows) / np.log(most)
    size = 4 + 12 * points.rows / most
    height = 1 + 1 / (1 + points.rows.sum())
    axes.scatter(points.x, points.y, s=size, color=colour, alpha=strength, linewidths=0, zorder=height)


def draw_scatter(axes: Axes, points: Cloud, marks: list[Mark]) -> None:
    draw_cloud(axes, points)
    if len(points.x):
        axes.plot(*trend(points), color=ACCENT, linewidth=1.2, label="trend", scaley=False)
        draw_names(axes, marks)


def with_places(table: Relation, columns: Sequence[str]) -> tuple[Relation, list[str]]:
    """Adds `place`, the rank from 0 of each row's combination of levels. Gives their names too, if they are few."""
    keys = ", ".join(columns)
    levels = table.project(keys).distinct()
    name = " || ':' || ".join(f"coalesce({column}::VARCHAR, 'NULL')" for column in columns)
    names = [each for (each,) in levels.order(keys).limit(_MOST_LEVELS + 1).project(name).fetchall()]
    placed = table.project(f"*, (dense_rank() OVER (ORDER BY {keys}) - 1)::DOUBLE AS place")
    return placed, names if len(names) <= _MOST_LEVELS else []


def draw_levels(axes: Axes, points: Cloud, names: list[str], marks: list[Mark]) -> None:
    """A strip of points for each level, and its mean."""
    draw_cloud(axes, points)
    if names:
        places = np.rint(points.x).astype(int)
        counts = np.bincount(places, points.rows)
        filled = np.flatnonzero(counts)
        means = np.bincount(places, points.rows * points.y)[filled] / counts[filled]
        axes.hlines(means, filled - 0.25, filled + 0.25, color=ACCENT, linewidth=1.2)
        labels = [plain(name, 20) for name in names]
        is_crowded = max(map(len, labels)) * len(labels) > 40
        axes.set_xticks(range(len(names)), labels, rotation=45 * is_crowded, ha="right" if is_crowded else "center")
        axes.set_xlim(-0.5, len(names) - 0.5)
    draw_names(axes, marks)


def draw_circles(axes: Axes, x: Any, y: Any, colour: str = INK) -> None:
    axes.scatter(x, y, s=22 if len(x) < 300 else 8, facecolors="none", edgecolors=colour, linewidths=0.8)


def draw_nothing(axes: Axes) -> None:
    axes.text(0.5, 0.6, "Not defined for any row", ha="center", color=GUIDE, transform=axes.transAxes)


def draw_names(axes: Axes, marks: list[Mark]) -> None:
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
