"""Draws a cloud of rows, its trend, and the names of its extremes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm

from ..data import Relation
from .style import ACCENT, GUIDE, INK, plain
from .thinning import Cloud, trend

_DENSITY = LinearSegmentedColormap.from_list("density", [INK, "#4fa3c7", "#f6e8a6"])
_MOST_LEVELS = 30  # that an axis names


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
