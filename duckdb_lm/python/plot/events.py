"""An event study: the coefficients of an i() term along its periods, with the references at zero."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...model.block import Bucket
from ...model.names import indicator_name, level_labels
from ..data import Relation
from ..fitted import Fitted
from .style import GUIDE, INK, plain

_MOST_TICKS = 16


class Study(NamedTuple):
    title: str
    factor: str
    is_numeric: bool
    periods: list[str]  # in order
    names: list[str | None]  # of each period's coefficient; None for a reference


def find_studies(model: Fitted) -> list[Study]:
    """Of one group: each i() term that has one factor."""
    studies = []
    for bucket in Bucket.each(model.fit):
        spec = bucket.spec
        for term in spec.models[0].terms:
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
    intervals = {name: rest for name, *rest in table.project("term, estimate, conf_low, conf_high").fetchall()}
    is_reference = np.array([name is None for name in study.names])
    estimate, low, high = np.array([intervals[name] for name in study.names if name], float).reshape(-1, 3).T
    places = np.array(study.periods, float) if study.is_numeric else np.arange(len(study.periods))
    axes.axhline(0, color=GUIDE, linestyle=":", linewidth=1)
    axes.vlines(places[~is_reference], low, high, color=INK, linewidth=1.2)
    axes.plot(places[~is_reference], estimate, "o", color=INK, markersize=4, label="estimate")
    at = places[is_reference]
    axes.plot(at, np.zeros(len(at)), "o", color=INK, markerfacecolor="white", markersize=6, label="reference")
    for place in at:
        axes.annotate("ref.", (place, 0), (0, 7), textcoords="offset points", ha="center", fontsize="small")
    axes.set(xlabel=plain(study.factor), ylabel=caption)
    if study.is_numeric and len(places) > _MOST_TICKS:
        axes.xaxis.set_major_locator(MaxNLocator(integer=bool((places % 1 == 0).all())))
        axes.ticklabel_format(axis="x", useOffset=False)
        return
    step = -(-len(places) // _MOST_TICKS)
    labels = [plain(period, 20) for period in study.periods[::step]]
    is_crowded = max(map(len, labels)) * len(labels) > 60
    axes.set_xticks(places[::step], labels, rotation=45 * is_crowded, ha="right" if is_crowded else "center")
