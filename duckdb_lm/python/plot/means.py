"""Estimated cell means of one factor or two. The lines are parallel where the factors do not interact."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ...calls.arguments import read_argument
from ...errors import LmError
from ..backend import Backend
from .drawing import new_figure, plain
from .tables import Group, numbers, renamed


def plot_means(
    model: Backend, factor: str, by: str | None, group: Any, at: Mapping[str, Any] | None, level: float, se: str | None,
) -> Figure:  # fmt: skip
    chosen = Group.of(model, group)
    keys = len(model.group_by)
    if any(setting.is_list for setting in read_argument("at", at)):
        raise LmError("A plot of means takes one value for each name in at. Draw a plot for each.")
    factors = [factor] if by is None else [factor, by]
    prefix = model.prefix(*factors)
    cells = chosen.rows(
        renamed(model.table(model.functions.means, factors=factors, at=at, level=level, se=se, prefix=prefix), prefix)
    )
    pairs = cells.project(f"c{keys}, {'NULL' if by is None else f'c{keys + 1}'}").fetchall()
    across, lines = (list(dict.fromkeys(names)) for names in zip(*pairs, strict=True))
    # The first factor varies fastest, so each row of the reshaped columns is one line.
    means, lows, highs = (c.reshape(len(lines), -1) for c in numbers(cells.project("estimate, conf_low, conf_high")))

    figure, (axes,) = new_figure(chosen.title, (6.5, 4.2))
    places = np.arange(len(across))
    shifts = (np.arange(len(lines)) - (len(lines) - 1) / 2) * min(0.05, 0.4 / len(lines))  # keeps intervals apart
    for mean, low, high, shift, marker in zip(means, lows, highs, shifts, cycle("os^Dv")):
        (line,) = axes.plot(places + shift, mean, marker=marker, linestyle="-" if by else "none")
        axes.vlines(places + shift, low, high, color=line.get_color(), linewidth=1)
    axes.set_xticks(places, [plain(name, 20) for name in across], rotation=90 if len(across) > 8 else 0)
    axes.set(xlabel=plain(factor), ylabel=f"Estimated mean and {100 * level:g}% interval")
    axes.set_xlim(-0.4, len(across) - 0.6)
    if by:
        figure.legend(axes.lines, map(plain, lines), title=plain(by), frameon=False, loc="outside right center")
    return figure
