"""A factor whose levels the formula lists becomes an ENUM of them, which is NULL for any other value."""

import re
from itertools import pairwise

from ..errors import shorten
from ..formula.categories import Intervals, Listed
from ..formula.variables import Variable
from .enums import label_of
from .quoting import literal
from .sqltypes import NUMBERS, as_number, base

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")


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
