"""A model laid out like R's `summary.lm` or `summary.glm`, as text or HTML. It never reads the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from ..catalog.kinds import Need
from ..errors import counted, listing
from ..model.absorption import AbsorbedLevels
from ..model.block import Block, Bucket
from ..model.fit import Fit, Part
from ..model.generalised.iteration import Likelihood
from ..model.generalised.separation import separated_names
from .backend import Backend

GROUPS_SHOWN = 3
_LEVELS_SHOWN = 20
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_UNFITTED = {
    "no_rows": "No fit: there are no usable rows.",
    "non_finite": "No fit: a variable has an infinite value.",
    "bad_response": "No fit: a response is outside the family's range.",
    "separated": "No fit: an estimate is infinite, since a term predicts some responses perfectly (separation).",
    "not_converged": "No fit: the iterations did not converge.",
}

Row = dict[str, Any]


@dataclass(frozen=True)
class _Section:
    """What both layouts say about one group."""

    group: str
    caption: str
    table: list[list[str]]
    notes: list[str]

    @property
    def has_stars(self) -> bool:
        return any(row[-1] for row in self.table)


def as_text(model: Backend) -> str:
    paragraphs = [f"Call:\n{_call(model)}"]
    for section in _sections(model):
        lines = ([f"== {section.group} =="] if section.group else []) + [section.caption]
        lines += _aligned([_header(model), *section.table]) if section.table else []
        lines += ["---", _LEGEND] if section.has_stars else []
        paragraphs += ["\n".join(lines), "\n".join(section.notes)]
    return "\n\n".join(filter(None, [*paragraphs, _remainder(model)]))


def as_html(model: Backend) -> str:
    parts = [f"<p><code>{escape(_call(model))}</code></p>"]
    for section in _sections(model):
        parts += ([f"<h4>{escape(section.group)}</h4>"] if section.group else []) + [_html_lines([section.caption])]
        if section.table:
            body = "".join(_html_row(row, "td") for row in section.table)
            parts.append(f"<table><thead>{_html_row(_header(model), 'th')}</thead><tbody>{body}</tbody></table>")
        parts.append(_html_lines(([_LEGEND] if section.has_stars else []) + section.notes))
    return "\n".join(filter(None, ["<div>", *parts, _html_lines([_remainder(model)]), "</div>"]))


def _header(model: Backend) -> list[str]:
    statistic = "z" if model.family and not model.family.has_dispersion else "t"
    return ["", "Estimate", "Std. Error", f"{statistic} value", f"Pr(>|{statistic}|)", ""]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        " ".join([term.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), stars]).rstrip()
        for term, *numbers, stars in rows
    ]


def _html_row(cells: Sequence[str], tag: str) -> str:
    sides = ["left", *["right"] * (len(cells) - 2), "left"]
    pairs = zip(cells, sides, strict=True)
    return "<tr>" + "".join(f'<{tag} style="text-align:{to}">{escape(cell)}</{tag}>' for cell, to in pairs) + "</tr>"


def _html_lines(lines: list[str]) -> str:
    return f"<p>{'<br>'.join(map(escape, lines))}</p>" if any(lines) else ""


def _call(model: Backend) -> str:
    family = model.family
    options = {"family": family and f"{family.name}(link = {family.link_name})"}
    options |= {"weights": model.request.weights, "group_by": ", ".join(model.group_by)}
    if len(model.group_by) > 1:
        options["group_by"] = f"[{options['group_by']}]"
    given = "".join(f", {name} = {text}" for name, text in options.items() if text)
    return f"{model.functions.coefficients}(formula = {model.formula}{given})"


def _remainder(model: Backend) -> str:
    if not model.n_groups:
        return "No groups: the data is empty."
    if (more := model.n_groups - GROUPS_SHOWN) <= 0:
        return ""
    return f"... and {counted(more, 'more group')}. coefficients() and summary() have them all."


def _sections(model: Backend) -> list[_Section]:
    return [_section(model.at(position)) for position in range(min(model.n_groups, GROUPS_SHOWN))]


def _section(model: Backend) -> _Section:
    (summary,) = model.records(model.functions.summary)
    group = ", ".join(f"{name} = {value}" for name, value in zip(model.group_by, summary["keys"], strict=True))
    if summary["fit_status"] in _UNFITTED:
        return _Section(group, _UNFITTED[summary["fit_status"]], [], _deleted(summary))
    coefficients = model.records(model.functions.coefficients)
    caption = "Coefficients:" if coefficients else "No coefficients"
    if aliased := sum(row["estimate"] is None for row in coefficients):
        cause = "separation or singularities" if summary["fit_status"] == "levels_separated" else "singularities"
        caption += f" ({aliased} not defined because of {cause})"
    if model.family:
        notes = _deviance_notes(model, model.family.name, summary)
        return _Section(group, caption, _table(coefficients, "statistic"), notes)
    part = model.first_part
    with np.errstate(all="ignore"):
        block = next(Block.each(model.fit))
    levels = [f"{name} ({counted(count, 'level')})" for name, count in absorbed_levels(model).items()]
    notes = [f"Absorbed: {', '.join(levels)}"] if levels else []
    notes += [f"{role}: {terms}" for role, terms in instrument_terms(part).items()]
    return _Section(group, caption, _table(coefficients, "t_value"), notes + _notes(summary, model.errors(), block))


def absorbed_levels(model: Backend) -> dict[str, int]:
    """How many levels each absorbed factor has in the first group."""
    levels = (each for each in model.first_part.estimates if isinstance(each, AbsorbedLevels))
    return {factor.name: int(factor.count(model.fit.order[:1])[0]) for each in levels for factor in each.factors}


def instrument_terms(part: Part) -> dict[str, str]:
    spec = part.spec
    if not spec.instrumented:
        return {}
    regressors, instruments = (model.terms for model in spec.all_models)
    exogenous = {term.variables for term in regressors}
    excluded = [term for term in instruments if term.variables not in exogenous]
    return {
        "Instrumented": ", ".join(map(spec.label, regressors[: spec.instrumented])),
        "Instruments": ", ".join(map(spec.label, excluded)),
    }


def _table(coefficients: list[Row], statistic: str) -> list[list[str]]:
    number = _shared_format([row[name] for row in coefficients for name in ("estimate", "std_error")])
    return [
        [
            row["term"],
            _number(row["estimate"], number),
            _number(row["std_error"], number),
            _number(row[statistic], ".3f" if abs(row[statistic] or 0) < 1e6 else ".3e"),
            _p_value(row["p_value"], 3),
            next((stars for below, stars in _STARS if row["p_value"] is not None and row["p_value"] < below), ""),
        ]
        for row in coefficients
    ]


def _notes(summary: Row, errors: str, block: Block) -> list[str]:
    df = summary["df_residual"]
    is_robust = errors != "classical"
    notes = [f"Standard errors: robust, {errors}"] if is_robust else []
    notes += [f"Residual standard error: {_number(summary['sigma'])} on {df} degrees of freedom", *_deleted(summary)]
    if summary["df_model"] > 0:
        r_squared = _number(summary["r_squared"])
        adjusted = _number(summary["adj_r_squared"])
        notes.append(f"Multiple R-squared: {r_squared},  Adjusted R-squared: {adjusted}")
        if summary["within_r_squared"] is not None:
            notes.append(f"Within R-squared: {_number(summary['within_r_squared'])}")
    with np.errstate(all="ignore"):
        tested = int(block.overall_test()[1][0])
    if tested > 0:
        is_wald = is_robust or not block.has(Need.SUMS_OF_SQUARES)
        notes.append(
            f"F-statistic{' (Wald)' if is_wald else ''}: {_number(summary['f_value'])} "
            f"on {tested} and {block.covariance.df[0]:.0f} DF,  p-value: {_p_value(summary['p_value'], 4)}"
        )
    return notes


def _deviance_notes(model: Backend, family: str, summary: Row) -> list[str]:
    df = summary["df_residual"]
    part = model.first_part
    likelihood = part.estimate(Likelihood)
    assert likelihood
    null_df = df + summary["rank"] - part.spec.model.intercept
    n_separated = int(likelihood.n_separated[model.fit.order[0]])
    return [
        *([f"Standard errors: robust, {model.errors()}"] if model.errors() != "classical" else []),
        f"(Dispersion parameter for {family} family taken to be {_number(summary['dispersion'], '.7g')})",
        f"    Null deviance: {_deviance(summary['null_deviance'])} on {null_df} degrees of freedom",
        f"Residual deviance: {_deviance(summary['deviance'])} on {df} degrees of freedom",
        *_deleted({"n_dropped": summary["n_dropped"] - n_separated}),
        *_separated(model.fit, likelihood, n_separated),
        f"AIC: {_deviance(summary['aic'])}",
        f"Number of iterations: {summary['iterations']}",
    ]


def _separated(fit: Fit, likelihood: Likelihood, count: int) -> list[str]:
    if not count:
        return []
    levels = listing(separated_names(next(Bucket.each(fit)), likelihood.separated_cells), _LEVELS_SHOWN)
    return [f"  ({count} {_observations(count)} left out, in separated levels: {levels})"]


def _observations(count: int) -> str:
    return "observation" if count == 1 else "observations"


def _deviance(value: float | None) -> str:
    """Large ones keep their units, since it is their differences that count."""
    return _number(value, ".0f" if 1e4 <= abs(value or 0) < 1e12 else "#.5g")


def _deleted(summary: Row) -> list[str]:
    count = summary["n_dropped"]
    return [f"  ({count} {_observations(count)} deleted due to missingness)"] if count else []


def _shared_format(values: list[float | None]) -> str:
    """Decimals that give the smallest value four digits, or as in R an exponent where that is narrower."""
    powers = [math.floor(math.log10(abs(value))) for value in values if value and math.isfinite(value)] or [0]
    decimals = max(1, 3 - min(powers))
    return f".{decimals}f" if max(0, *powers) + 2 + decimals <= len("1.234e+05") else ".3e"


def _number(value: float | None, spec: str = ".4g") -> str:
    return "NA" if value is None else format(value, spec)


def _p_value(p: float | None, digits: int) -> str:
    return "< 2e-16" if p is not None and p < 2e-16 else _number(p, f"#.{digits}g")
