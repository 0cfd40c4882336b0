"""Models side by side, as a paper shows them."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import LmError, listing, shorten
from .backend import Backend
from .base import FittedModel
from .display import absorbed_levels, instrument_terms
from .layouts import LAYOUTS, Cell, Row
from .terms import meanings

MOST_COLUMNS = 50
_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_NOTE = "Standard errors in parentheses. * p < 0.05, ** p < 0.01, *** p < 0.001"
_STATISTICS = {"r_squared": "R²", "adj_r_squared": "Adjusted R²", "within_r_squared": "Within R²"}
_GENERALISED_STATISTICS = {"deviance": "Deviance", "log_lik": "Log-likelihood", "aic": "AIC"}


class _Term(NamedTuple):
    name: str = ""
    estimate: Cell = Cell("")
    error: Cell = Cell("")


@dataclass(frozen=True)
class _Column:
    heading: dict[str, str]
    terms: dict[Hashable, _Term]  # by meaning
    design: dict[str, str]
    statistics: dict[str, str]


def table(
    models: FittedModel | Sequence[FittedModel] | Mapping[str, FittedModel], format: str = "text", *, digits: int = 3
) -> str:
    """A column for each model or group, as "text", "markdown", "html" or "latex". A dict names the columns."""
    if format not in LAYOUTS:
        raise LmError(f"format is one of {listing(LAYOUTS)}, not {shorten(format)}.")
    if not isinstance(digits, int) or not 0 <= digits <= 15:
        raise LmError(f"digits is a whole number from 0 to 15, not {shorten(digits)}.")
    named = _named(models)
    count = sum(model.n_groups for model in named.values())
    if not 0 < count <= MOST_COLUMNS:
        raise LmError(f"A table holds 1 to {MOST_COLUMNS} models or groups, not {count:,}. Use coefficients().")
    names = [name for name, model in named.items() for _ in range(model.n_groups)]
    columns = [_column(model._backend.at(k), digits) for model in named.values() for k in range(model.n_groups)]
    heading = [[Cell(""), *map(Cell, names)], *_rows([column.heading for column in columns])]
    design = _rows([column.design for column in columns])
    design.sort(key=lambda row: not row[0].text.startswith("Absorbed"))
    sections = [heading, _term_rows(columns), design, _rows([column.statistics for column in columns])]
    return LAYOUTS[format]([section for section in sections if section], _NOTE)


def _named(models: FittedModel | Sequence[FittedModel] | Mapping[str, FittedModel]) -> dict[str, FittedModel]:
    if isinstance(models, Mapping):
        named = {str(name): model for name, model in models.items()}
    else:
        listed = models if isinstance(models, Sequence) else [models]
        named = {f"({number})": model for number, model in enumerate(listed, 1)}
    for model in named.values():
        if not isinstance(model, FittedModel):
            raise LmError(f"table takes fitted models, as lm() and glm() return them, not {type(model).__name__}.")
    return named


def _column(model: Backend, digits: int) -> _Column:
    [summary] = model.records(model.functions.summary)
    part = model.first_part
    heading = {"Response": part.spec.model.text.partition("~")[0].strip()}
    heading |= {f"Group: {name}": key for name, key in zip(model.group_by, summary["keys"], strict=True)}
    design = {f"Absorbed: {name}": "Yes" for name in absorbed_levels(model)}
    design |= instrument_terms(part)
    if model.family:
        design["Family"] = f"{model.family.name} ({model.family.link_name})"
    design["Standard errors"] = model.errors()
    if part.spec.weights:
        design["Weights"] = model.request.weights or part.spec.weights
    statistics = {"N": "NA" if summary["n_obs"] is None else f"{summary['n_obs']:,}"}
    labels = _GENERALISED_STATISTICS if model.family else _STATISTICS
    statistics |= {label: f"{summary[name]:.3f}" for name, label in labels.items() if summary.get(name) is not None}
    return _Column(heading, _terms(model, digits), design, statistics)


def _terms(model: Backend, digits: int) -> dict[Hashable, _Term]:
    by_name = {name: iter(each) for name, each in meanings(model.fit, model.first_part.spec).items()}
    repeats: Counter[Hashable] = Counter()  # as in f + factor(f), where the second is aliased
    terms: dict[Hashable, _Term] = {}
    for row in model.records(model.functions.coefficients):
        if (name := row["term"]) is None:
            continue
        meaning = next(by_name.get(name, iter(())), name)
        repeats[meaning] += 1
        stars = next((stars for below, stars in _STARS if row["p_value"] is not None and row["p_value"] < below), "")
        error = "" if row["estimate"] is None else f"({_number(row['std_error'], digits)})"
        terms[meaning, repeats[meaning]] = _Term(name, Cell(_number(row["estimate"], digits), stars), Cell(error))
    return terms


def _number(value: float | None, digits: int) -> str:
    """With an exponent where the decimals would show too little of it."""
    if value is None or math.isnan(value):
        return "NA"
    is_plain = value == 0 or 10.0**-digits <= abs(value) < 1e9
    return format(value, f".{digits}f" if is_plain else f".{max(digits - 1, 0)}e")


def _term_rows(columns: list[_Column]) -> list[Row]:
    """Each term is named as the first model that has it spells it."""
    rows = []
    for meaning in _merged([list(column.terms) for column in columns]):
        names, estimates, errors = zip(*(column.terms.get(meaning, _Term()) for column in columns), strict=True)
        rows += [[Cell(next(filter(None, names))), *estimates], [Cell(""), *errors]]
    return rows


def _rows(columns: list[dict[str, str]]) -> list[Row]:
    labels = {_spelling(label): label for column in reversed(columns) for label in column}
    values = [{_spelling(label): value for label, value in column.items()} for column in columns]
    keys = _merged([list(each) for each in values])
    return [[Cell(labels[key]), *(Cell(each.get(key, "")) for each in values)] for key in keys]


def _spelling(label: str) -> Hashable:
    """Equal for "Absorbed: a^b" and "Absorbed: B^A"."""
    kind, _, names = label.lower().partition(":")
    return kind, frozenset("".join(names.split()).split("^"))


def _merged(orders: list[list[Hashable]]) -> list[Hashable]:
    """Every name once. A new one goes before the next that its own list shares with the earlier lists."""
    merged: list[Hashable] = []
    for order in orders:
        place = len(merged)
        for name in reversed(order):
            if name in merged:
                place = merged.index(name)
            else:
                merged.insert(place, name)
    return merged
