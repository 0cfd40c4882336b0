"""Refuses the calls in an expression that DuckDB would reject obscurely, and says what to write instead."""

import re
from collections.abc import Collection

from ..errors import shorten
from ..formula.syntax import OVER, PANEL_ADVICE, Node
from ..formula.tokens import DUCKDB, Span
from . import rfunctions
from .builtins import builtins
from .schema import Schema

SHIFTS = ("lag", "lead")
RANKS = ("rank", "dense_rank", "rank_dense", "row_number", "ntile", "percent_rank", "cume_dist")

_FRAME = "first(x) OVER (PARTITION BY unit ORDER BY time RANGE BETWEEN 1 {0} AND 1 {0})"
_LIST = "Write the formulas out: in SQL, lm takes a list of them, as in ['y ~ x', 'y ~ x + z']."
_FIXEST = {
    **dict.fromkeys(("sw", "sw0", "csw", "csw0", "mvsw"), ("stepwise list of models", _LIST)),
    "sunab": (
        "event study of Sun and Abraham, which is not supported",
        "Fit each cohort's effects, against the units that are never treated: with rel = period - cohort, and -1 for "
        "those units, y ~ i(rel, factor(cohort), ref = -1) | unit + period. Then average each rel's coefficients by "
        "the cohorts' sizes, with lm_hypothesis.",
    ),
    "l": ("lag", f"For the value one period earlier, write {_FRAME.format('PRECEDING')}."),
    "f": ("lead", f"For the value one period later, write {_FRAME.format('FOLLOWING')}."),
    "d": ("difference", f"For the change over one period, write I(x - {_FRAME.format('PRECEDING')})."),
}
_CODES = {"%c", "%x", "%g", "%n"}  # of strftime()


def check_call(call: Node, whole: Span, schema: Schema, local_names: Collection[str]) -> None:
    span = call.span
    written = span.tokens[0].text
    name = span.tokens[0].value.lower()
    if schema.get(name.rpartition(".")[0]) and not name.startswith(("as.", "is.")):  # x.log()
        name = name.rpartition(".")[2]
    arguments = span[2 : span.tokens[1].length].split(",")
    package = span.tokens[0].package
    if package == DUCKDB and name == "log":
        raise span.error("In a formula log() is always R's. For DuckDB's, write log10(x), or log(x, b) for base b.")
    if package not in ("", DUCKDB) and name in ("length", "format", "replace"):
        raise span.error(f"{written}() is DuckDB's here, and not R's. {rfunctions.OTHER_ARGUMENTS[name]}")
    if OVER not in call.suffix and package != DUCKDB:
        _check_fixest(span, name, arguments)
        _check_codes(span, name, arguments)
        # A name as short as s is more likely the user's own macro, unless it is the whole variable.
        if name in rfunctions.ADVICE and (len(name) > 2 or whole.tokens[0] == span.tokens[0]):
            raise span.error(f"{written}() cannot be used here. {rfunctions.ADVICE[name]}")
        if name in (*SHIFTS, *RANKS):
            raise span.error(_needs_order(name))
        if name in ("min", "max") and len(arguments) > 1 and not arguments[-1].key.startswith("na.rm"):
            raise span.error(f"{name}() is an aggregate. To compare values in each row, use p{name}().")
        if name in rfunctions.AGGREGATES or name in builtins().aggregates:
            raise span.error(
                f"{name}() is an aggregate, and a variable needs a value for each row. To standardise use scale(x), "
                "and to centre scale(x, scale = FALSE). Otherwise use a window, as in avg(x) OVER ()."
            )
    for argument in arguments[1:]:  # a first argument such as `kind = 'a'` is a comparison
        if len(argument.tokens) < 3 or argument.tokens[0].kind != "name" or argument.tokens[1].text != "=":
            continue
        label = argument.tokens[0].value
        first = label.split(".")[0]
        is_known = schema.get(label) or schema.get(first) or first.lower() in local_names
        if not is_known and label.lower() not in rfunctions.NAMED_ARGUMENTS.get(name, ()):
            raise argument.error(f"{written}() has no argument {shorten(label, 40)} here. {_without_names(label)}")


def _check_fixest(call: Span, name: str, arguments: list[Span]) -> None:
    if name not in _FIXEST:
        return
    has_periods = len(arguments) == 2 and not any(token.is_name for token in arguments[1].split("=")[-1].tokens)
    is_bare = len(arguments) == 1 and name != "f"  # f(x) is more likely the user's own macro
    if len(name) > 1 or has_periods or is_bare or call.tokens[0].package:
        what, advice = _FIXEST[name]
        raise call.error(f"{name}() is fixest's {what}. {advice} For a macro of your own, write {DUCKDB}::{name}().")


def _check_codes(call: Span, name: str, arguments: list[Span]) -> None:
    if name not in ("strftime", "strptime") or len(arguments) != 2:
        return
    codes = {code for token in arguments[1].tokens if token.kind == "string" for code in re.findall("%.", token.value)}
    for code in sorted(codes & _CODES):
        raise call.error(
            f"{code} means one thing in R and another in DuckDB. Write out the parts, as in '%m/%d/%y', with %G for "
            f"the ISO year. For DuckDB's, write {DUCKDB}::{name}()."
        )


def _needs_order(name: str) -> str:
    if name in SHIFTS or name == "row_number":
        argument = "x" if name in SHIFTS else ""
        return (
            f"{name}() needs an order, as in {name}({argument}) OVER (PARTITION BY unit ORDER BY time). {PANEL_ADVICE}"
        )
    argument = "4" if name == "ntile" else ""
    return (
        f"{name}() takes its variable as an order, as in {name}({argument}) OVER (ORDER BY x). "
        "That ranks missing values too, so filter them out in the data's query. Unlike R's, it averages no ties."
    )


def _without_names(label: str) -> str:
    if label == "na.rm":
        return "SQL's greatest() and least() skip missing values, and coalesce() replaces them."
    return "SQL's functions take their arguments by position, as in round(x, 2), and macros also as name := value."
