"""A model laid out like R's `summary.lm` or `summary.glm`, as text or HTML. It never reads the data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from ..errors import listing
from ..model.block import Bucket
from ..model.fit import Fit, Part
from ..model.generalised.separation import separated_names
from .fitted import Fitted

GROUPS_SHOWN = 3
_LEVELS_SHOWN = 20
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
_LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"
_UNFITTED = {
    "no_rows": "No fit: there are no usable rows.",
    "non_finite": "No fit: a variable has an infinite value.",
    "not_converged": "No fit: the absorbed factors' effects did not converge.",
}
_UNFITTED_GENERALISED = _UNFITTED | {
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


def as_text(model: Fitted) -> str:
    paragraphs = [f"Call:\n{_call(model)}"]
    for section in _sections(model):
        lines = [f"== {section.group} =="] * bool(section.group) + [section.caption]
        lines += _aligned([_header(model), *section.table]) if section.table else []
        lines += ["---", _LEGEND] * section.has_stars
        paragraphs += ["\n".join(lines), "\n".join(section.notes)]
    return "\n\n".join(filter(None, [*paragraphs, _remainder(model)]))


def as_html(model: Fitted) -> str:
    parts = [f"<p><code>{escape(_call(model))}</code></p>"]
    for section in _sections(model):
        parts += [f"<h4>{escape(section.group)}</h4>"] * bool(section.group) + [_html_lines([section.caption])]
        if section.table:
            body = "".join(_html_row(row, "td") for row in section.table)
            parts.append(f"<table><thead>{_html_row(_header(model), 'th')}</thead><tbody>{body}</tbody></table>")
        parts.append(_html_lines([_LEGEND] * section.has_stars + section.notes))
    return "\n".join(filter(None, ["<div>", *parts, _html_lines([_remainder(model)]), "</div>"]))


def _header(model: Fitted) -> list[str]:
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


def _call(model: Fitted) -> str:
    family = model.family
    options = {"family": family and f"{family.name}(link = {family.link_name})"}
    options |= {"weights": model.request.weights, "group_by": ", ".join(model.group_by)}
    if len(model.group_by) > 1:
        options["group_by"] = f"[{options['group_by']}]"
    given = "".join(f", {name} = {text}" for name, text in options.items() if text)
    return f"{model.functions.coefficients}(formula = {model.formula}{given})"


def _remainder(model: Fitted) -> str:
    if not model.n_groups:
        return "No groups: the data is empty."
    if (more := model.n_groups - GROUPS_SHOWN) <= 0:
        return ""
    return f"... and {more:,} more group{'s' * (more > 1)}. coefficients() and summary() have them all."


def _sections(model: Fitted) -> list[_Section]:
    return [_section(model.at(position)) for position in range(min(model.n_groups, GROUPS_SHOWN))]


def _section(model: Fitted) -> _Section:
    (summary,) = model.records(model.functions.summary)
    group = ", ".join(f"{name} = {value}" for name, value in zip(model.group_by, summary["keys"], strict=True))
    unfitted = _UNFITTED_GENERALISED if model.family else _UNFITTED
    if summary["fit_status"] in unfitted:
        return _Section(group, unfitted[summary["fit_status"]], [], _deleted(summary))
    coefficients = model.records(model.functions.coefficients)
    caption = "Coefficients:" if coefficients else "No coefficients"
    if aliased := sum(row["estimate"] is None for row in coefficients):
        cause = "separation or singularities" if summary["fit_status"] == "levels_separated" else "singularities"
        caption += f" ({aliased} not defined because of {cause})"
    if model.family:
        notes = _deviance_notes(model, model.family.name, summary)
        return _Section(group, caption, _table(coefficients, "statistic"), notes)
    part = first_part(model.fit)
    test_df = _f_test_df(model, summary, coefficients)
    notes = _absorbed(part, model.fit.order[0])
    notes += [f"{role}: {terms}" for role, terms in instrument_terms(part).items()]
    notes += _notes(summary, model.errors, test_df, bool(part.spec.instrumented))
    return _Section(group, caption, _table(coefficients, "t_value"), notes)


def first_part(fit: Fit) -> Part:
    """Of the first group."""
    return fit.parts[0 if fit.part_of is None else fit.part_of[fit.order[0]]]


def absorbed_levels(part: Part, group: int) -> dict[str, int]:
    """How many levels each absorbed factor has."""
    spec = part.spec
    if part.effects:
        names = ["^".join(spec.variables[i].label for i in members) for members in spec.several]
        return {name: int((owner == group).sum()) for name, owner in zip(names, part.effects.owners, strict=True)}
    if spec.absorbed is None:
        return {}
    return {spec.variables[spec.absorbed].label: int(part.index.counts[group, -1])}


def _absorbed(part: Part, group: int) -> list[str]:
    factors = [f"{name} ({count:,} level{'s' * (count != 1)})" for name, count in absorbed_levels(part, group).items()]
    return [f"Absorbed: {', '.join(factors)}"] if factors else []


def instrument_terms(part: Part) -> dict[str, str]:
    spec = part.spec
    if not spec.instrumented:
        return {}
    regressors, instruments = (model.terms for model in spec.models)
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


def _f_test_df(model: Fitted, summary: Row, coefficients: list[Row]) -> tuple[int, int]:
    fit = model.robust.get(model.se, model.fit)
    spec = first_part(fit).spec
    if fit.sandwich is None and not spec.instrumented:
        return summary["df_model"], summary["df_residual"]
    is_absorbing = bool(spec.absorbed_variables)  # its levels are not in the Wald test
    tested = sum(row["estimate"] is not None for row in coefficients) if is_absorbing else summary["df_model"]
    return tested, int(fit.sandwich.df[fit.order[0]]) if fit.sandwich else summary["df_residual"]


def _notes(summary: Row, errors: str, test_df: tuple[int, int], has_instruments: bool) -> list[str]:
    df = summary["df_residual"]
    is_robust = errors != "classical"
    notes = [f"Standard errors: robust, {errors}"] * is_robust
    notes += [f"Residual standard error: {_number(summary['sigma'])} on {df} degrees of freedom", *_deleted(summary)]
    if summary["df_model"] > 0:
        r_squared = _number(summary["r_squared"])
        adjusted = _number(summary["adj_r_squared"])
        notes.append(f"Multiple R-squared: {r_squared},  Adjusted R-squared: {adjusted}")
        if summary["within_r_squared"] is not None:
            notes.append(f"Within R-squared: {_number(summary['within_r_squared'])}")
    if test_df[0] > 0:
        notes.append(
            f"F-statistic{' (Wald)' * (is_robust or has_instruments)}: {_number(summary['f_value'])} "
            f"on {test_df[0]} and {test_df[1]} DF,  p-value: {_p_value(summary['p_value'], 4)}"
        )
    return notes


def _deviance_notes(model: Fitted, family: str, summary: Row) -> list[str]:
    df = summary["df_residual"]
    part = first_part(model.fit)
    assert part.estimate
    null_df = df + summary["rank"] - part.spec.models[0].intercept
    n_separated = int(part.estimate.n_separated[model.fit.order[0]])
    return [
        *[f"Standard errors: robust, {model.errors}"] * (model.errors != "classical"),
        f"(Dispersion parameter for {family} family taken to be {_number(summary['dispersion'], '.7g')})",
        f"    Null deviance: {_deviance(summary['null_deviance'])} on {null_df} degrees of freedom",
        f"Residual deviance: {_deviance(summary['deviance'])} on {df} degrees of freedom",
        *_deleted({"n_dropped": summary["n_dropped"] - n_separated}),
        *_separated(model.fit, n_separated),
        f"AIC: {_deviance(summary['aic'])}",
        f"Number of iterations: {summary['iterations']}",
    ]


def _separated(fit: Fit, count: int) -> list[str]:
    if not count:
        return []
    levels = listing(separated_names(next(Bucket.each(fit))), _LEVELS_SHOWN)
    return [f"  ({count} observation{'s' * (count > 1)} left out, in separated levels: {levels})"]


def _deviance(value: float | None) -> str:
    """Large ones keep their units, since it is their differences that count."""
    return _number(value, ".0f" if 1e4 <= abs(value or 0) < 1e12 else "#.5g")


def _deleted(summary: Row) -> list[str]:
    count = summary["n_dropped"]
    return [f"  ({count} observation{'s' * (count > 1)} deleted due to missingness)"] if count else []


def _shared_format(values: list[float | None]) -> str:
    """Decimals that give the smallest value four digits, or as in R an exponent where that is narrower."""
    powers = [math.floor(math.log10(abs(value))) for value in values if value and math.isfinite(value)] or [0]
    decimals = max(1, 3 - min(powers))
    return f".{decimals}f" if max(0, *powers) + 2 + decimals <= len("1.234e+05") else ".3e"


def _number(value: float | None, spec: str = ".4g") -> str:
    return "NA" if value is None else format(value, spec)


def _p_value(p: float | None, digits: int) -> str:
    return "< 2e-16" if p is not None and p < 2e-16 else _number(p, f"#.{digits}g")
