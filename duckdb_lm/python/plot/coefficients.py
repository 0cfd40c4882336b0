"""Estimates with their confidence intervals: side by side across groups, or along the periods of an event study."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...binding.quoting import literal
from ...errors import listing
from ...kernels.simd import Array
from ...model.block import Bucket
from ...model.names import indicator_name, level_labels
from ..backend import Backend
from ..data import Relation
from ..terms import require_distinct_names
from .drawing import ACCENT, GUIDE, INK, at_ranks, new_figure, plain
from .tables import chosen_terms, key_text, numbers, renamed

_MOST_TICKS = 16
_FAR = 10  # times the usual gap between periods

_MOST_NAMED = 40
_MOST_DRAWN = 300
_EXTREMES = 3  # groups named at each end of the ranks
_MOST_PANELS = 12
_MOST_TERMS = 100
_INTERVAL = "estimate, conf_low, conf_high"


class Study(NamedTuple):
    title: str
    factor: str
    is_numeric: bool
    periods: list[str]  # in order
    names: list[str | None]  # of each period's coefficient; None for a reference


def find_studies(model: Backend) -> list[Study]:
    """Of one group: each i() term that has one factor."""
    studies = []
    for bucket in Bucket.each(model.fit):
        spec = bucket.spec
        for term in spec.model.terms:
            indicators = spec.indicators(term)
            if not indicators or len(spec.factors_of(term)) > 1:
                continue
            [f] = spec.factors_of(term)
            [members] = bucket.levels(f)
            order = np.argsort(bucket.part.index.factors[f].levels.ranks()[members])
            periods = level_labels(bucket, f).take(members[order]).to_pylist()
            names = [
                indicator_name(spec, term, period) if code >= indicators.omitted else None
                for code, period in zip(order, periods, strict=True)
            ]
            factor = spec.factor(f)
            is_numeric = factor.type.family in ("integer", "real") and np.isfinite(np.array(periods, float)).all()
            studies.append(Study(indicators.call, factor.label, bool(is_numeric), periods, names))
    return studies


def draw_study(axes: Axes, study: Study, table: Relation, caption: str) -> None:
    study, far_references = _less_far_references(study)
    intervals = {name: rest for name, *rest in table.project("term, estimate, conf_low, conf_high").fetchall()}
    is_reference = np.array([name is None for name in study.names])
    estimate, low, high = np.array([intervals[name] for name in study.names if name], float).reshape(-1, 3).T
    places, is_cut = _places(study)
    axes.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    axes.vlines(places[~is_reference], low, high, color=INK, linewidth=1.2)
    axes.plot(places[~is_reference], estimate, "o", color=INK, markersize=4, label="estimate")
    at = places[is_reference]
    axes.plot(at, np.zeros(len(at)), "o", color=INK, markerfacecolor="white", markersize=6, label="reference")
    for place in at:
        axes.annotate("ref.", (place, 0), (0, 7), textcoords="offset points", ha="center", fontsize="small")
    for place in ((places[:-1] + places[1:]) / 2)[is_cut]:
        axes.text(place, 0, "//", transform=axes.get_xaxis_transform(), ha="center", va="center", backgroundcolor="w")
    note = f" (reference not drawn: {listing(far_references)})" if far_references else ""
    axes.set(xlabel=plain(study.factor) + note, ylabel=caption)
    if study.is_numeric and len(places) > _MOST_TICKS and not is_cut.any():
        axes.xaxis.set_major_locator(MaxNLocator(integer=bool((places % 1 == 0).all())))
        axes.ticklabel_format(axis="x", useOffset=False)
        return
    step = -(-len(places) // _MOST_TICKS)
    runs = np.split(np.arange(len(places)), np.flatnonzero(is_cut) + 1)
    named = np.concatenate([run[::step] for run in runs])
    labels = [plain(study.periods[k], 20) for k in named]
    is_crowded = max(map(len, labels)) * len(labels) > 60
    axes.set_xticks(places[named], labels, rotation=45 * is_crowded, ha="right" if is_crowded else "center")


def _places(study: Study) -> tuple[Array, Array]:
    """Where each period is drawn, and whether the axis is cut in each gap, as it is before a code such as 9999."""
    if not study.is_numeric or len(study.periods) == 1:
        return np.arange(len(study.periods), dtype=float), np.zeros(len(study.periods) - 1, bool)
    values = np.array(study.periods, float)
    gaps = np.diff(values)
    usual = np.quantile(gaps, 0.25, method="lower")
    is_cut = gaps > _FAR * usual
    removed = np.r_[0, np.cumsum(np.where(is_cut, gaps - usual * max(2, len(values) / 12), 0))]
    kept_in_place = gaps.argmin()
    return values - (removed - removed[kept_in_place]), is_cut


def _less_far_references(study: Study) -> tuple[Study, list[str]]:
    """A reference that is far from every period is a code, as for units that are never treated. It has no estimate."""
    is_cut = np.r_[True, _places(study)[1], True]
    is_far = is_cut[:-1] & is_cut[1:] & [name is None for name in study.names]
    if is_far.all():
        return study, []
    kept = study._replace(periods=list(compress(study.periods, ~is_far)), names=list(compress(study.names, ~is_far)))
    return kept, list(compress(study.periods, is_far))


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
    axes.set_ylabel(f"Rank among {count:,} groups" + (f" ({len(places)} shown)" if len(places) < count else ""))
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
