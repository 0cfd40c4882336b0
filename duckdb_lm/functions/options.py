"""The arguments of a call, checked. SQL and Python both come through here."""

import numbers
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from ..engine.binding import Request
from ..errors import LmError, brief
from ..inference.at import Setting
from ..inference.reference import ReferenceGrid
from ..model.census import Census
from ..model.contrasts import contrast_name

_TYPES = {"1": 1, "2": 2, "3": 3, "I": 1, "II": 2, "III": 3}
_ERRORS = ("classical", "HC0", "HC1", "HC2", "HC3")
_ADJUSTMENTS = ("tukey", "bonferroni", "none")


@dataclass(frozen=True)
class Options:
    """What shapes a result, once the model is fitted."""

    level: float = 0.95
    prefix: str = ""
    se: str = "classical"
    type: int = 1
    hypothesis: Any = None  # equations, or from Python the matrix L and the vector c
    factors: tuple[str, ...] = ()
    within: tuple[str, ...] = ()
    at: tuple[Setting, ...] = ()
    references: Mapping[Census, ReferenceGrid] = field(default_factory=dict)  # for means, once there is a fit
    adjust: str = "tukey"
    span: int | str | None = None  # rows, or the text of an interval
    min_obs: int | None = None


def read_request(function: str, given: Mapping[str, Any]) -> Request:
    formulas = given.get("formula")
    if function == "lm_compare":
        formulas = _names(formulas, "formulas")
        if len(formulas) < 2:
            raise LmError("lm_compare takes a list of two or more formulas, as in ['y ~ x', 'y ~ x + z'].")
    elif formulas is None and (given.get("models") is not None or function == "lm_merge"):
        formulas = ()
    elif isinstance(formulas, str):
        if "~" not in formulas and "~" in str(given.get("data")):
            raise LmError(f"The formula comes first and the data second, as in {function}('y ~ x', my_table).")
        formulas = (formulas,)
    else:
        shown = "NULL" if formulas is None else brief(formulas)
        raise LmError(f"The formula must be text, as in {function}('y ~ x', my_table), not {shown}.")
    cluster, order_by, weights = (_name(given.get(name), name) for name in ("cluster", "order_by", "weights"))
    group_by, contrasts = _names(given.get("group_by"), "group_by"), read_contrasts(given.get("contrasts"))
    return Request(formulas, group_by, weights, cluster, order_by, contrasts, function != "lm_model_matrix")


def read_contrasts(given: Any) -> tuple[tuple[str | None, str], ...]:
    if isinstance(given, Mapping):
        return tuple((str(name), contrast_name(choice)) for name, choice in given.items())
    return () if given is None else ((None, contrast_name(given)),)


def read_options(function: str, given: Mapping[str, Any]) -> Options:
    found = {name: read(given[name], name) for name, read in _READERS.items() if given.get(name) is not None}
    if given.get("cluster") is not None and found.setdefault("se", "HC1") != "HC1":
        raise LmError(f"Clustered errors always have the HC1 correction, so se := '{found['se']}' cannot apply.")
    options = Options(**found)
    if function == "lm_hypothesis" and options.hypothesis is None:
        raise LmError("lm_hypothesis needs a hypothesis, as in lm_hypothesis('y ~ x + z', my_table, 'x = z').")
    if function == "lm_means" and given.get("factors") is None:
        raise LmError("lm_means needs the factors to give means for, as in lm_means('y ~ a * b', my_table, 'a').")
    if function == "lm_pairs" and len(options.factors) != 1:
        raise LmError(
            "lm_pairs compares the levels of one factor, as in lm_pairs('y ~ a * b', my_table, 'a', within := 'b')."
        )
    if function == "lm_rolling" and given.get("order_by") is None:
        raise LmError("lm_rolling needs the column that orders the rows, as in order_by := day.")
    if isinstance(options.span, int) and (options.min_obs or 0) > options.span:
        raise LmError(f"min_obs is {options.min_obs:,}, but a window has at most span = {options.span:,} rows.")
    return options


def _name(value: Any, argument: str) -> str | None:
    if isinstance(value, list | tuple) and len(value) == 1:
        [value] = value
    if value is None or (isinstance(value, str) and value.strip()):
        return value
    what = "a column, or an expression as a string" if argument == "weights" else "one column"
    raise LmError(f"{argument} must be {what}, not {brief(value) or 'empty'}.")


def _names(value: Any, argument: str) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise LmError(f"{argument} must be a name or a list of names, not {brief(value)}.")
    return names


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)


def _level(value: Any, _: str) -> float:
    if not is_number(value) or not 0 < float(value) < 1:
        raise LmError(f"level must be a number between 0 and 1, such as 0.95, not {brief(value)}.")
    return float(value)


def _one_of(allowed: tuple[str, ...], value: Any, argument: str) -> str:
    for choice in allowed:
        if choice.lower() == str(value).lower():
            return choice
    raise LmError(f"Unknown {argument} '{brief(value)}'. Use one of: {', '.join(allowed)}.")


def _count(value: Any, argument: str) -> int:
    if not is_number(value) or not 1 <= float(value) < 2**62 or value != int(value):
        raise LmError(f"{argument} must be a whole number of rows, at least 1, not {brief(value)}.")
    return int(value)


def _span(value: Any, argument: str) -> int | str:
    """SQL passes it as text, because Python has no value for a month."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+", value):
        value = float(value) if value.count(".") < 2 and value.strip("+-.") else value
    if is_number(value):
        return _count(value, argument)
    text = (
        f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
        if hasattr(value, "days")
        else str(value)
    )
    if "-" in text or "ago" in text.lower() or not re.search("[1-9]", text):
        raise LmError(
            f"span must be a number of rows or a positive interval, such as INTERVAL 30 DAY, not {brief(value)}."
        )
    return text


def _at(value: Any, _: str) -> tuple[Setting, ...]:
    if not isinstance(value, Mapping):
        raise LmError(f"at must give a value for each column, as in {{hp: 150}}, not {brief(value)}.")
    settings = []
    for name, given in value.items():
        is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
        settings.append(Setting(str(name), tuple(given) if is_list else (given,), is_list))
        if not settings[-1].values:
            raise LmError(f"at: the list for {brief(name)} is empty. Give a value, or leave it out for its mean.")
    return tuple(settings)


def _prefix(value: Any, _: str) -> str:
    if not isinstance(value, str):
        raise LmError(f"prefix must be text, such as 'lm_', not {brief(value)}.")
    return value


_READERS: dict[str, Any] = {
    "level": _level,
    "prefix": _prefix,
    "se": lambda value, name: _one_of(_ERRORS, value, name),
    "type": lambda value, name: _TYPES[_one_of(tuple(_TYPES), value, name)],
    "hypothesis": lambda value, _: value,
    "factors": _names,
    "within": _names,
    "at": _at,
    "adjust": lambda value, name: _one_of(_ADJUSTMENTS, value, name),
    "span": _span,
    "min_obs": _count,
}
