"""R's functions that DuckDB lacks or defines otherwise, as SQL; and advice for those that have no translation."""

from collections.abc import Callable


def _log(x: str, base: str | None = None) -> str:
    return f"(system.main.ln({x}) / system.main.ln({base}))" if base else f"system.main.ln({x})"


def _log1p(x: str) -> str:
    rounded = f"(1e0 + {x})"  # the ratio corrects for that rounding
    return f"CASE WHEN {rounded} IN (1, 'inf'::DOUBLE) THEN {x} ELSE {_log(rounded)} * ({x} / ({rounded} - 1)) END"


def _is_missing(x: str) -> str:
    return f"coalesce(TRY_CAST({x} AS DOUBLE) = 'nan', {x} IS NULL)"


def _extreme(function: str) -> Callable[..., str]:
    """DuckDB's least and greatest skip missing values, and R's do not."""

    def write(first: str, *others: str) -> str:
        values = (first, *others)
        return f"CASE WHEN {' OR '.join(map(_is_missing, values))} THEN NULL ELSE {function}({', '.join(values)}) END"

    return write


def scaled(x: str, center: bool | float, scale: bool | float, over: str) -> str:
    """Inside another expression R does not keep scale()'s constants, so a window does the same."""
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
OF_ANYTHING: dict[str, Callable[..., str]] = {
    "ifelse": lambda test, yes, no: f"CASE CAST({test} AS BOOLEAN) WHEN true THEN {yes} WHEN false THEN {no} END",
    "pmin": _extreme("least"),
    "pmax": _extreme("greatest"),
    "is.na": _is_missing,
    "as.character": lambda x: f"CAST({x} AS VARCHAR)",
}
AGGREGATES = ("sd", "var", "iqr")

_SPLINE = "Use poly(x, 3), or hinges such as pmax(x - 10, 0)."
_ALONE = "It must stand alone as a predictor, not inside an expression or as the response."
ADVICE = {
    **dict.fromkeys(("factor", "as.factor", "ordered", "as.ordered", "relevel", "poly", "offset"), _ALONE),
    **dict.fromkeys(("ns", "bs", "s"), _SPLINE),
    "as.integer": "Write trunc(x), or x::INTEGER to round.",
    "as.date": "Write x::DATE.",
    "cut": "Write factor(floor(x / 10)), or I(CASE WHEN x < 10 THEN 'low' ELSE 'high' END).",
    "cumsum": "Write sum(x) OVER (ORDER BY time).",
    "diff": "Write I(x - lag(x) OVER (ORDER BY time)).",
    "interaction": "Write a:b.",
    "nchar": "Write length(x).",
    "paste": "Write concat_ws(' ', a, b).",
    "columns": "Use . for all columns.",
    "unnest": "A variable has one value for each row, so unnest in the data's query.",
}
