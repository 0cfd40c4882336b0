"""An event study: the coefficients of an i() term along its periods, with the references at zero."""

from itertools import compress
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...errors import listing
from ...kernels.simd import Array
from ...model.block import Bucket
from ...model.names import indicator_name, level_labels
from ..backend import Backend
from ..data import Relation
from .style import GUIDE, INK, plain

_MOST_TICKS = 16
_FAR = 10  # times the usual gap between periods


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
