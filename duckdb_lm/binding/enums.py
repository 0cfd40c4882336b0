"""Matches plain values with the levels of an ENUM, which is what a data frame's categorical becomes."""

from collections.abc import Callable
from dataclasses import replace

from ..formula.parser import Formula
from ..model.fit import Fit
from ..state.spec import Factor
from .quoting import identifier
from .scan import Scan
from .schema import Asking
from .sqltypes import as_key, base

_MATCHED_BY_LABEL = ("TIMESTAMP", "INTERVAL", "DECIMAL")  # as keys, these have other labels than `label_of` gives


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
