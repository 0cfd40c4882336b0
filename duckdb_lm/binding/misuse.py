"""Refuses the calls in an expression that DuckDB would reject obscurely, and says what to write instead."""

from collections.abc import Collection

from ..errors import shorten
from ..formula.syntax import OVER, PANEL_ADVICE, Node
from ..formula.tokens import Span
from . import rfunctions
from .builtins import builtins
from .schema import Schema

SHIFTS = ("lag", "lead")
RANKS = ("rank", "dense_rank", "rank_dense", "row_number", "ntile", "percent_rank", "cume_dist")


def check_call(call: Node, whole: Span, schema: Schema, local_names: Collection[str]) -> None:
    span = call.span
    written = span.tokens[0].text
    name = span.tokens[0].value.lower()
    if schema.get(name.rpartition(".")[0]) and not name.startswith(("as.", "is.")):  # x.log()
        name = name.rpartition(".")[2]
    arguments = span[2 : span.tokens[1].length].split(",")
    if OVER not in call.suffix:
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
