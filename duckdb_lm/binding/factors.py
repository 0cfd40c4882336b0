"""The SQL of factors that are more than a column: ENUMs, listed levels and combinations; and each factor's contrasts.

A cluster of combinations is such text too.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

from ..errors import LmError, nearest, shorten
from ..formula.parser import Formula
from ..formula.variables import Intervals, Listed, Variable
from ..model.fit import Fit
from ..state.spec import Contrast, Factor, KeyType, Numeric, answers_to
from .quoting import identifier, literal
from .scan import Scan
from .schema import Asking
from .sqltypes import NUMBERS, Key, as_key, as_number, base, presence

_MATCHED_BY_LABEL = ("TIMESTAMP", "INTERVAL", "DECIMAL")  # as keys, these have other labels than `label_of` gives

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


def label_of(sql: str, sql_type: str) -> str:
    """SQL for a value's name as a level. Equal values of two types share it: 4 and 4.0, a day and its midnight."""
    text = f"CAST({sql} AS VARCHAR)"
    if sql_type == "BOOLEAN":
        return f"system.main.upper({text})"
    if base(sql_type) in ("DOUBLE", "FLOAT", "DECIMAL"):
        trimmed = rf"system.main.regexp_replace({text}, '\.0*$|(\.\d*[1-9])0+$', '\1')"
        return f"nullif({trimmed}, 'nan')"
    if base(sql_type) == "TIMESTAMP":
        return f"system.main.regexp_replace({text}, ' 00:00:00$', '')"
    return text


def bind_as_fitted(
    bind: Callable[[tuple[Formula, ...]], Asking[Scan]], formulas: tuple[Formula, ...], fit: Fit | None
) -> Asking[Scan]:
    """What was an ENUM in the fit stays a factor, so that plain numbers or dates in other rows match its levels."""
    parts = fit.parts if fit else []
    factors = (variable for part in parts for variable in part.spec.variables if isinstance(variable, Factor))
    enums = {factor.key for factor in factors if factor.type.family == "enum"}
    if not enums:
        return (yield from bind(formulas))
    as_factors = []
    columns: dict[str, str | None] = {}
    for formula in formulas:
        marked = tuple(replace(each, is_factor=True) if each.key in enums else each for each in formula.variables)
        as_factors.append(replace(formula, variables=marked))
        columns |= {
            each.key: each.expression.column for each in (*marked, *formula.absorbed_variables) if each.key in enums
        }
    scan = yield from bind(tuple(as_factors))

    levels = dict(scan.levels)
    variables = list(scan.spec.variables)
    for i, key in scan.levels.items():
        variable = variables[i]
        column = columns.get(variable.key)
        if column and isinstance(variable, Factor) and base(key.sql_type) in _MATCHED_BY_LABEL:
            levels[i] = as_key(label_of(identifier(column), key.sql_type), "VARCHAR")
            variables[i] = replace(variable, type=levels[i].type)
    return replace(scan, levels=levels, spec=replace(scan.spec, variables=tuple(variables)))


def categorised(variable: Variable, sql: str, sql_type: str) -> tuple[str, str]:
    """The SQL and type of a variable, from those of its expression."""
    categories = variable.categories
    if categories is None:
        return sql, sql_type
    if isinstance(categories, Listed):
        tests = [_equals(sql, sql_type, value) for value in categories.values]
    else:
        number = as_number(sql, sql_type)
        if number is None or number.unit != "number":
            raise variable.expression.error(
                f"cut() needs a number, and this has type {shorten(sql_type, 60)}. Cast it, or use as.numeric()."
            )
        tests = _within(number.sql, categories)
    branches = (f"WHEN {test} THEN {literal(label)}" for test, label in zip(tests, categories.labels, strict=True))
    enum = f"ENUM({', '.join(map(literal, dict.fromkeys(categories.labels)))})"
    return f"CAST(CASE {' '.join(branches)} END AS {enum})", enum


def _equals(sql: str, sql_type: str, value: str) -> str:
    if base(sql_type) in NUMBERS and _NUMBER.fullmatch(value):
        return f"{sql} = {value}"
    return f"{label_of(sql, sql_type)} = {literal(value)}"


def _within(x: str, intervals: Intervals) -> list[str]:
    """Each has an upper end, which keeps out NaN."""
    ends = [f"CAST('{each!r}' AS DOUBLE)" for each in intervals.breaks]
    above, below = (">", "<=") if intervals.is_right_closed else (">=", "<")
    tests = [f"{x} {above} {low} AND {x} {below} {high}" for low, high in pairwise(ends)]
    if intervals.includes_end:
        end = 0 if intervals.is_right_closed else -1
        tests[end] += f" OR {x} = {ends[end]}"
    return tests


def combine(
    members: Sequence[int],
    sql: Sequence[str],
    variables: list[Numeric | Factor],
    levels: dict[int, Key],
    numbers: dict[int, str],
) -> None:
    """The first member becomes the combination, and the others go unused. All but `members` are by variable."""
    label = "^".join(variables[i].label for i in members)
    key = "^".join(variables[i].key for i in members)
    joined = " || ':' || ".join(_member(sql[i], levels.pop(i), variables[i]) for i in members)
    first, *others = members
    levels[first] = as_key(f"({joined})", "VARCHAR")
    variables[first] = Factor(label, key, levels[first].type)
    for i in others:
        unused = presence("0", "INTEGER")
        variables[i] = Numeric(variables[i].label, variables[i].key, unused.unit, unused.rounding)
        numbers[i] = unused.sql


def combined_cluster(members: Sequence[tuple[str, Key]]) -> Key:
    """From each member's SQL and key. It is NULL where any of them is missing, and is never shown."""
    texts = (
        f"system.main.hex({key.columns[0]})" if key.type.family in ("sorted", "ranked") else _escaped(sql, key, "")
        for sql, key in members
    )
    joined = "({})".format(" || ':' || ".join(texts))
    if any(key.type.family == "ranked" for _, key in members):  # its window reorders the rows
        return Key((joined, joined), KeyType("ranked"), "VARCHAR")
    return as_key(joined, "VARCHAR")


def _member(sql: str, key: Key, variable: Numeric | Factor) -> str:
    """Its text. Fractional numbers are refused outside factor(), as they are for any absorbed factor."""
    assert isinstance(variable, Factor)
    text = _escaped(sql, key, variable.label)
    may_be_fractional = key.sql_type in ("DOUBLE", "FLOAT") or key.sql_type.startswith("DECIMAL")
    if variable.key != variable.argument or not may_be_fractional:
        return text
    name = shorten(variable.label, 40)
    message = (
        f"{name} has fractional values, and ^ gives each its own intercept. For a slope, put {name} before the |. "
        f"If its values are categories, write factor({name})."
    )
    return f"CASE WHEN ({sql}) <> system.main.floor({sql}) THEN system.main.error({literal(message)}) ELSE {text} END"


def _escaped(sql: str, key: Key, label: str) -> str:
    """Text that is equal just where the values are, and in which no colon is taken for the separator."""
    if key.type.family == "ranked":
        raise LmError(f"{shorten(label)} cannot be combined with ^. Cast it to plain text first.")
    if key.sql_type in ("INTERVAL", "TIMESTAMP WITH TIME ZONE"):  # equal values have several spellings
        return f"system.main.hex({key.columns[0]})"
    if key.sql_type in ("DOUBLE", "FLOAT"):
        sql = f"(({sql}) + 0)"  # -0 becomes 0
    text = f'({key.columns[0]}) COLLATE "binary"' if key.sql_type == "VARCHAR" else label_of(sql, key.sql_type)
    return text if key.type.family == "integer" else rf"replace(replace({text}, '\', '\\'), ':', '\:')"


def chosen_contrast(contrasts: Sequence[tuple[str | None, Contrast]], factor: Factor, default: Contrast) -> Contrast:
    return next((choice for name, choice in contrasts if name is None or answers_to(factor, name)), default)


def check_contrasts(contrasts: Sequence[tuple[str | None, Contrast]], variables: Sequence[Numeric | Factor]) -> None:
    factors = [variable for variable in variables if isinstance(variable, Factor)]
    for name, _ in contrasts:
        found = [factor for factor in factors if name is not None and answers_to(factor, name)]
        if found and all(factor.indicators for factor in found):
            raise LmError(f"contrasts: {shorten(name)} is inside i(), which takes none. Write factor() in its place.")
        if name is not None and not any(answers_to(factor, name) for factor in factors):
            advice = nearest(name, (factor.label for factor in factors), "factors")
            raise LmError(f"contrasts: {shorten(name)} is not a factor of the model. {advice}")
