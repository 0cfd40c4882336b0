"""Added-variable plots: the response against one column of the model matrix, each less its fit on the others."""

from collections.abc import Sequence
from typing import Any

from matplotlib.figure import Figure

from ...binding.quoting import literal
from ...catalog.kinds import Need, Use
from ...errors import LmError, shorten
from ..backend import Backend
from ..data import Relation
from ..terms import require_distinct_names
from .drawing import ACCENT, cloud, draw_cloud, new_figure, plain
from .tables import FittedRows, Group, chosen_terms, renamed

_MOST_PANELS = 12
_USES = (
    Use((Need.SUMS_OF_SQUARES,), advice="Use plot_coefficients."),
    Use(
        (Need.COLUMNS,),
        advice="Use plot_fit(x), whose points are adjusted for the absorbed factors and the other terms.",
    ),
)


def plot_added(model: Backend, terms: str | Sequence[str] | None, group: Any, data: Any) -> Figure:
    spec = model.fit.parts[0].spec
    for use in _USES:
        if refusal := use.refusal("An added-variable plot", model.traits):
            raise LmError(refusal)
    require_distinct_names(model.fit, "plot_added")
    model = model.classical()
    chosen = Group.of(model, group)
    prefix = model.prefix()
    coefficients = chosen.rows(renamed(model.table(model.functions.coefficients, prefix=prefix), prefix))
    estimable = coefficients.filter("estimate IS NOT NULL")
    names = chosen_terms(estimable if terms is None else coefficients, terms, _MOST_PANELS)
    slopes = dict(estimable.project("term, estimate").fetchall())
    covariances = chosen.rows(renamed(model.table(model.functions.vcov, prefix=prefix), prefix))
    entries = chosen.rows(renamed(model.input_rows(model.functions.model_matrix, data, prefix=prefix), prefix))
    residuals = FittedRows.of(model, chosen, [], data).numbered.project("input_row, residual")

    clouds = []
    for name in names:
        if name not in slopes:
            raise LmError(f"{shorten(name)} is aliased: the other columns leave nothing of it to plot.")
        pairs = _less_the_others(entries, covariances, name).join(residuals, "input_row")
        clouds.append(cloud(pairs, "x", f"residual + '{slopes[name]!r}'::DOUBLE * x"))

    columns = min(len(names), 3)
    size = (max(6, 3.8 * columns), 0.4 + 3.4 * -(-len(names) // columns))
    figure, panels = new_figure(chosen.title, size, len(names), columns)
    response = spec.model.response
    assert response is not None
    for axes, name, points in zip(panels, names, clouds, strict=True):
        draw_cloud(axes, points)
        axes.axline((0, 0), slope=slopes[name], color=ACCENT, linewidth=1.2)
        axes.set_title(f"Slope {slopes[name]:.4g}", fontsize="medium")
        axes.set(xlabel=f"{plain(name, 30)} | others", ylabel=f"{plain(spec.variables[response].label, 30)} | others")
    return figure


def _less_the_others(entries: Relation, covariances: Relation, name: str) -> Relation:
    """Column j's residual on the others is X V[:, j] / V[j, j], for the classical covariance V. Nothing is refitted."""
    column = dict(covariances.filter(f"term_1 = {literal(name)}").project("term_2, covariance").fetchall())
    if not column.get(name):
        raise LmError("The fit is exact, so it has no added-variable plots.")
    cases = " ".join(f"WHEN {literal(term)} THEN '{value / column[name]!r}'::DOUBLE" for term, value in column.items())
    return entries.aggregate(f"row_number AS input_row, sum(value * CASE term {cases} END) AS x", "row_number")
