"""Estimates with their confidence intervals, side by side across groups."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...binding.quoting import literal
from ..backend import Backend
from ..data import Relation
from ..terms import require_distinct_names
from .events import draw_study, find_studies
from .style import ACCENT, GUIDE, INK, new_figure, plain
from .tables import chosen_terms, key_text, numbers, renamed
from .thinning import at_ranks

_MOST_NAMED = 40
_MOST_DRAWN = 300
_EXTREMES = 3  # groups named at each end of the ranks
_MOST_PANELS = 12
_MOST_TERMS = 100
_INTERVAL = "estimate, conf_low, conf_high"


def plot_coefficients(model: Backend, terms: str | Sequence[str] | None, level: float, se: str | None) -> Figure:
    prefix = model.prefix()
    table = renamed(model.table(model.functions.coefficients, level=level, se=se, prefix=prefix), prefix).filter(
        "term IS NOT NULL"
    )
    caption = f"Estimate and {100 * level:g}% interval"
    if model.family and model.family.link_name != "identity":
        caption += f" ({model.family.link_name} scale)"
    if terms is None and model.n_groups <= _MOST_PANELS and (figure := _event_studies(model, level, se, caption)):
        return figure
    names = chosen_terms(table, terms, _MOST_PANELS if model.group_by else _MOST_TERMS)
    if not model.group_by:
        rows = table.filter(f"term IN ({', '.join(map(literal, names))})")
        figure, (axes,) = new_figure(model.formula, (7, 1.4 + 0.3 * len(rows)))
        _named(axes, rows, "term")
        axes.set_xlabel(caption)
        return figure

    require_distinct_names(model.fit, "a plot of groups")
    is_named = model.n_groups <= _MOST_NAMED
    columns = min(len(names), 3)
    height = (1.6 + 0.2 * model.n_groups if is_named else 3.6) * -(-len(names) // columns)
    figure, panels = new_figure(model.formula, (max(6, 3.4 * columns), height), len(names), columns)
    for axes, name in zip(panels, names, strict=True):
        rows = table.filter(f"term = {literal(name)}")
        axes.set(title=plain(name), xlabel=caption, ylabel=plain(", ".join(model.group_by)))
        if is_named:
            _named(axes, rows, key_text(len(model.group_by)))
        else:
            _ranked(axes, rows.filter("estimate IS NOT NULL"), key_text(len(model.group_by)))
    return figure


def _event_studies(model: Backend, level: float, se: str | None, caption: str) -> Figure | None:
    """A panel for each i() term of each group, if there are any."""
    groups = map(model.at, range(model.n_groups))
    studies = [(group, study) for group in groups for study in find_studies(group)]
    if not studies:
        return None
    require_distinct_names(model.fit, "an event study")
    columns = min(len(studies), 2)
    size = (7 if columns == 1 else 11, 0.4 + 3.6 * -(-len(studies) // columns))
    figure, panels = new_figure(model.formula, size, len(studies), columns)
    prefix = model.prefix()
    for axes, (group, study) in zip(panels, studies, strict=True):
        table = renamed(group.table(model.functions.coefficients, level=level, se=se, prefix=prefix), prefix)
        draw_study(axes, study, table, caption)
        if model.group_by:
            [(key,)] = table.project(key_text(len(model.group_by))).limit(1).fetchall()
            axes.set_title(plain(f"{key}: {study.title}", 60), fontsize="medium")
        elif len(studies) > 1:
            axes.set_title(plain(study.title, 60), fontsize="medium")
    return figure


def _named(axes: Axes, rows: Relation, name: str) -> None:
    labels = [plain(text) for (text,) in rows.project(name).fetchall()]
    estimate, low, high = numbers(rows.project(_INTERVAL))
    places = np.arange(len(labels))
    axes.hlines(places, low, high, color=INK, linewidth=1.2)
    axes.plot(estimate, places, "o", color=INK, markersize=4)
    axes.set_yticks(places, labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.axvline(0, color=GUIDE, linestyle=":", linewidth=1)


def _ranked(axes: Axes, rows: Relation, name: str) -> None:
    """Too many groups to name: evenly spaced ranks of the estimate, from the least to the greatest."""
    count = rows.aggregate("count(*)").fetchall()[0][0]
    ranks = np.rint(np.linspace(1, count, min(count, _MOST_DRAWN))).astype(np.int64)
    places, estimate, low, high = at_ranks(rows, _INTERVAL, "estimate", ranks)
    axes.hlines(places, low, high, color=INK, linewidth=0.6, alpha=0.35)
    axes.plot(estimate, places, ".", color=INK, markersize=3)
    axes.set_ylabel(f"Rank among {count:,} groups" + f" ({len(places)} shown)" * (len(places) < count))
    axes.axvline(0, color=GUIDE, linestyle=":", linewidth=1)
    _name_extremes(axes, rows, name, count)


def _name_extremes(axes: Axes, rows: Relation, name: str, count: int) -> None:
    """The ranks rise from left to right, which leaves the other two corners free for the names."""
    named = rows.project(f"{name} AS name, estimate")
    for is_top in (False, True):
        found = named.order(f"estimate {'DESC' if is_top else 'ASC'}, name ASC").limit(min(_EXTREMES, count // 2))
        for i, (key, estimate) in enumerate(found.fetchall()):
            rank = count - i if is_top else 1 + i
            axes.plot(estimate, rank, ".", color=ACCENT, markersize=5)
            axes.annotate(
                plain(key, 24),
                (estimate, rank),
                (0.03, 0.96 - 0.06 * i) if is_top else (0.97, 0.04 + 0.06 * i),
                textcoords="axes fraction",
                ha="left" if is_top else "right",
                va="center",
                fontsize="x-small",
                bbox={"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5},
                arrowprops={"arrowstyle": "-", "color": ACCENT, "linewidth": 0.4},
            )
