"""Checks a call's arguments against the catalog."""

import numbers
import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from ..binding.request import Request
from ..catalog.arguments import ARGUMENTS, Argument
from ..catalog.functions import Function
from ..errors import LmError, shorten
from ..inference.at import Setting
from ..model.contrasts import contrast_name, read_contrast
from ..state.spec import Contrast

_DEFAULTS = {name: argument.default for name, argument in ARGUMENTS.items()}
_ROMAN = {"I": 1, "II": 2, "III": 3}


def read_arguments(function: Function, given: Mapping[str, Any]) -> dict[str, Any]:
    """A value for every argument in the catalog. NULL stands for the default."""
    for name in function.required:
        if given.get(name) is None:
            raise LmError(f"{function.name} needs {name}, as in {function.example}.")
    listed = given.get("formula")
    formulas = {}
    if function.takes_list and isinstance(listed, list | tuple) and listed:
        formulas["formulas"] = tuple(_formula(each, ARGUMENTS["formula"]) for each in listed)
        given = {**given, "formula": listed[0]}
    found = {name: read_argument(name, value) for name, value in given.items() if value is not None} | formulas
    if "formula" in function.arguments and "models" not in found:
        _check_formula(function, found)
    if "formulas" in function.arguments and "formulas" not in found:
        _formulas(None, ARGUMENTS["formulas"])
    if "family" in function.arguments:
        found.setdefault("family", "gaussian")
        if found.get("se") in ("HC2", "HC3", "HAC"):
            raise LmError(f"A generalised linear model has no {found['se']} errors. Use HC0, HC1 or cluster.")
    if "se" in function.arguments:
        _check_errors(found, function.uses_order)
    return _DEFAULTS | found


def _check_errors(found: dict[str, Any], uses_order: bool) -> None:
    if "cluster" in found and found.get("se") == "HAC":
        raise LmError(
            "HAC errors cannot be clustered. Leave out cluster: they already allow for any correlation between rows "
            "that tie on order_by."
        )
    if "cluster" in found and found.setdefault("se", "HC1") != "HC1":
        raise LmError(f"Clustered errors always have the HC1 correction, so se := '{found['se']}' cannot apply.")
    if found.get("se") == "HAC" and "order_by" not in found:
        raise LmError("se := 'HAC' needs order_by, the column that holds each row's time, as in order_by := 'day'.")
    for name in ("order_by", "lags"):
        if name in found and found.get("se") != "HAC" and not uses_order:
            raise LmError(f"{name} applies only to HAC errors here. Give se := 'HAC', or leave it out.")


def read_argument(name: str, value: Any) -> Any:
    argument = ARGUMENTS[name]
    return argument.default if value is None else _READERS[argument.reader](value, argument)


def one_model(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """The arguments of a Python model, which has one formula."""
    if arguments["formulas"]:
        raise LmError(
            "A Python model has one formula. Write [duckdb_lm.lm(formula, data) for formula in formulas], or fit them "
            "all in one scan with SQL: FROM lm(['y1 ~ x', 'y2 ~ x'], 'my_table')."
        )
    return arguments


def request_of(arguments: Mapping[str, Any]) -> Request:
    formula = arguments["formula"]
    is_hac = arguments["se"] == "HAC"
    return Request(
        formulas=arguments["formulas"] or (() if formula is None else (formula,)),
        group_by=arguments["group_by"],
        weights=arguments["weights"],
        se=arguments["se"] or "classical",
        cluster=arguments["cluster"],
        time=arguments["order_by"] if is_hac else None,
        lags=arguments["lags"] if is_hac else None,
        order_by=None if is_hac else arguments["order_by"],
        contrasts=arguments["contrasts"],
        family=arguments["family"],
        link=arguments["link"],
    )


def _check_formula(function: Function, found: Mapping[str, Any]) -> None:
    if "formula" not in found:
        raise LmError(f"The formula must be text, as in {function.example}, not NULL.")
    data = found.get("data")
    if "~" not in found["formula"] and isinstance(data, str) and "~" in data:
        raise LmError(f"The formula comes first and the data second, as in {function.example}.")


def _formula(value: Any, _: Argument) -> str:
    if not isinstance(value, str):
        raise LmError(f"The formula must be text, such as 'y ~ x', not {shorten(value)}.")
    return value


def _formulas(value: Any, argument: Argument) -> tuple[str, ...]:
    formulas = _names(value or (), argument)
    if len(formulas) < 2:
        raise LmError("formulas must be a list of two or more, as in ['y ~ x', 'y ~ x + z'].")
    return formulas


def _one_text(value: Any, argument: Argument, wanted: str) -> str:
    if isinstance(value, list | tuple) and len(value) == 1:
        [value] = value
    if not isinstance(value, str) or not value.strip():
        raise LmError(f"{argument.name} must be {wanted}, not {shorten(value) or 'empty'}.")
    return value


def _column(value: Any, argument: Argument) -> str:
    return _one_text(value, argument, "one column")


def _expression(value: Any, argument: Argument) -> str:
    return _one_text(value, argument, "a column, or an expression as a string")


def _names(value: Any, argument: Argument) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise LmError(f"{argument.name} must be a name or a list of names, not {shorten(value)}.")
    return names


def _clusters(value: Any, argument: Argument) -> tuple[str, ...]:
    names = _names(value, argument)
    if len(names) not in (1, 2) or not all(map(str.strip, names)):
        raise LmError(f"{argument.name} must be one column or a list of two, not {shorten(value) or 'empty'}.")
    return names


def _contrasts(value: Any, _: Argument) -> tuple[tuple[str | None, Contrast], ...]:
    if isinstance(value, Mapping):
        return tuple((str(name), read_contrast(choice)) for name, choice in value.items())
    return ((None, contrast_name(value)),)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)


def _probability(value: Any, argument: Argument) -> float:
    if not _is_number(value) or not 0 < float(value) < 1:
        raise LmError(f"{argument.name} must be a number between 0 and 1, such as 0.95, not {shorten(value)}.")
    return float(value)


def _choice(value: Any, argument: Argument) -> str:
    for choice in argument.choices:
        if choice.lower() == str(value).lower():
            return choice
    raise LmError(f"Unknown {argument.name} '{shorten(value)}'. Use one of: {', '.join(argument.choices)}.")


def _anova_type(value: Any, argument: Argument) -> int:
    choice = _choice(value, argument)
    return _ROMAN.get(choice) or int(choice)


def _row_count(value: Any, argument: Argument) -> int:
    if not _is_number(value) or not 1 <= float(value) < 2**62 or value != int(value):
        raise LmError(f"{argument.name} must be a whole number of rows, at least 1, not {shorten(value)}.")
    return int(value)


def _count(value: Any, argument: Argument) -> int:
    if not _is_number(value) or not 0 <= float(value) < 2**62 or value != int(value):
        raise LmError(f"{argument.name} must be a whole number, 0 or more, not {shorten(value)}.")
    return int(value)


def _span(value: Any, argument: Argument) -> int | str:
    """A number of rows, or the text of an interval."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", value):
        value = float(value)
    if _is_number(value):
        return _row_count(value, argument)
    text = str(value)
    if hasattr(value, "days"):
        text = f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
    if "-" in text or "ago" in text.lower() or not re.search("[1-9]", text):
        raise LmError(
            f"span must be a number of rows or a positive interval, such as INTERVAL 30 DAY, not {shorten(value)}."
        )
    return text


def _settings(value: Any, _: Argument) -> tuple[Setting, ...]:
    if not isinstance(value, Mapping):
        raise LmError(f"at must give a value for each column, as in {{hp: 150}}, not {shorten(value)}.")
    settings = []
    for name, given in value.items():
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        settings.append(Setting(str(name), tuple(given) if is_list else (given,), is_list))
        if not settings[-1].values:
            raise LmError(f"at: the list for {shorten(name)} is empty. Give a value, or leave it out for its mean.")
    return tuple(settings)


def _text(value: Any, argument: Argument) -> str:
    if not isinstance(value, str):
        raise LmError(f"{argument.name} must be text, not {shorten(value)}.")
    return value


_READERS: dict[str, Callable[[Any, Argument], Any]] = {
    "anova_type": _anova_type,
    "as_given": lambda value, _: value,
    "choice": _choice,
    "clusters": _clusters,
    "column": _column,
    "contrasts": _contrasts,
    "count": _count,
    "expression": _expression,
    "formula": _formula,
    "formulas": _formulas,
    "names": _names,
    "probability": _probability,
    "row_count": _row_count,
    "settings": _settings,
    "span": _span,
    "text": _text,
}
