"""R's functions that DuckDB lacks or defines otherwise, as SQL; and advice for those that have no translation."""

from collections.abc import Callable, Sequence

from ..formula.syntax import LAG_EXAMPLE, PANEL_ADVICE
from ..state.learnt.polynomials import Scale
from ..state.learnt.table import TRANSFORMS

_MOST_REPEATS = 4


def _log(x: str, base: str | None = None) -> str:
    return f"(system.main.ln({x}) / system.main.ln({base}))" if base else f"system.main.ln({x})"


def _log1p(x: str) -> str:
    rounded = f"(1e0 + {x})"  # the ratio corrects for that rounding
    return f"CASE WHEN {rounded} IN (1, 'inf'::DOUBLE) THEN {x} ELSE {_log(rounded)} * ({x} / ({rounded} - 1)) END"


def without_nan(x: str, sql_type: str | None) -> str:
    """NULL for NaN, which DuckDB takes for the largest number. `sql_type` is FLOAT, DOUBLE, or None if unknown."""
    if x.count("'nan'") > _MOST_REPEATS:  # a lambda is slower, but nesting it does not double the SQL
        return f"list_transform([{x}], lambda _lm_value: {without_nan('_lm_value', sql_type)})[1]"
    if sql_type:
        return f"nullif({x}, 'nan'::{sql_type})"
    is_nan = f"typeof({x}) IN ('FLOAT', 'DOUBLE') AND TRY_CAST({x} AS DOUBLE) = 'nan'"
    return f"CASE WHEN {is_nan} THEN NULL ELSE {x} END"


def _is_missing(x: str) -> str:
    return f"({x} IS NULL)"


def is_among(x: str, values: Sequence[str], nullable: Sequence[str]) -> str:
    """R's %in%, in which a missing value matches only another. `nullable` has the values that may be missing."""
    if not values:
        return "false"
    both_missing = f"{x} IS NULL AND ({' OR '.join(map(_is_missing, nullable))})" if nullable else "false"
    return f"coalesce({x} IN ({', '.join(values)}), {both_missing})"


def is_in_list(x: str, values: str) -> str:
    return f"(list_position({values}, {x}) IS NOT NULL)"


def is_in_query(x: str, query: str) -> str:
    has_missing = f"EXISTS (FROM {query} AS _lm_values(_lm_value) WHERE _lm_value IS NULL)"
    return f"coalesce({x} IN {query}, {x} IS NULL AND {has_missing})"


def _extreme(function: str) -> Callable[..., str]:
    """DuckDB's least and greatest skip missing values, and R's do not."""

    def write(first: str, *others: str) -> str:
        values = (first, *others)
        return f"CASE WHEN {' OR '.join(map(_is_missing, values))} THEN NULL ELSE {function}({', '.join(values)}) END"

    return write


def scaled(x: str, center: bool | float, scale: bool | float, over: str) -> str:
    """scale() inside another expression, with windows for what it learns."""
    centred = f"({x} - {f'avg({x}) {over}' if center is True else float(center)})"
    if scale is not True:
        return f"({centred} / {float(scale) or 1.0})"
    if center is True:
        return f"({centred} / stddev_samp({x}) {over})"
    return f"({centred} / sqrt(sum({centred} * {centred}) {over} / (count({x}) {over} - 1)))"


# From numbers to a DOUBLE.
OF_NUMBERS: dict[str, Callable[..., str]] = {
    "log": _log,
    "log1p": _log1p,
    "pow": lambda x, y: f"system.main.pow({x}, {y})",
    "power": lambda x, y: f"system.main.pow({x}, {y})",
    "ln": lambda x: f"ln({x})",
    "log2": lambda x: f"log2({x})",
    "log10": lambda x: f"log10({x})",
    "exp": lambda x: f"exp({x})",
    "sqrt": lambda x: f"sqrt({x})",
    "sin": lambda x: f"sin({x})",
    "cos": lambda x: f"cos({x})",
}
# Their arguments come with NULL for NaN.
OF_ANYTHING: dict[str, Callable[..., str]] = {
    "ifelse": lambda test, yes, no: f"CASE CAST({test} AS BOOLEAN) WHEN true THEN {yes} WHEN false THEN {no} END",
    "pmin": _extreme("least"),
    "pmax": _extreme("greatest"),
    "is.na": _is_missing,
    "as.character": lambda x: f"CAST({x} AS VARCHAR)",
}
NAMED_ARGUMENTS = {"log": ("base",), "round": ("digits",), Scale.function: Scale.arguments[1:]}
AGGREGATES = ("sd", "var", "iqr")

_SPLINE = "For a curve use ns(x, df = 4), and for a line that bends at 10, x + pmax(x - 10, 0)."
_ALONE = "It must stand alone as a predictor, not inside an expression or as the response."
ADVICE = {
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered", "relevel", "offset", "cut"), _ALONE),
    "s": _SPLINE,
    **{name: _ALONE for name, transform in TRANSFORMS.items() if not transform.is_rescaling},
    "as.integer": "Write trunc(x) for a number, and as.numeric(x) for a condition or a date.",
    "as.date": "Write x::DATE.",
    "cumsum": f"Write sum(x) OVER (PARTITION BY unit ORDER BY time ROWS UNBOUNDED PRECEDING). {PANEL_ADVICE}",
    "diff": f"Write I(x - {LAG_EXAMPLE}). {PANEL_ADVICE}",
    "interaction": "Write factor(a) * factor(b), or as one factor I(a || ':' || b).",
    "wday": "Write I(dayofweek(x) + 1), in which Sunday is 1, or for categories dayname(x).",
    "is.finite": "Write coalesce(isfinite(x), false).",
    "rev": "Rows have no positions in SQL. To reverse the letters of a text, write reverse(x).",
    "nchar": "Write length(x).",
    "paste": "Write I(a || ' ' || b). A DOUBLE needs base::as.character(a), or 25 becomes 25.0.",
    "weekdays": "Write dayname(x).",
    "months": "Write monthname(x).",
    "quarters": "Write factor(quarter(x)).",
    "columns": "Use . for all columns.",
    "unnest": "A variable has one value for each row, so unnest in the data's query.",
}
# For a call that can only be R's, since DuckDB's function of that name takes other arguments.
OTHER_ARGUMENTS = {
    **{name: f"For R's, write base::{name}()." for name in ("substr", "substring", "xor")},
    "factorial": "For R's, write gamma(x + 1), and for its logarithm lgamma(x + 1).",
    "format": "For a date write strftime(x, '%Y'), and for a number printf('%.2f', x).",
    "length": "It counts the characters of a text. For R's count of the rows, write count(*) OVER ().",
    "replace": "It replaces part of a text. For R's, write ifelse(condition, value, x).",
    "switch": "Write I(CASE x WHEN 'a' THEN 1 ELSE 2 END).",
    "trunc": "For a date or a time, write date_trunc('month', x).",
    "bin": "For fixest's, write cut(x, c(0, 10, 20)), or I(CASE WHEN x IN (1, 2) THEN 'low' ELSE 'high' END).",
}
