"""Refuses the calls and conditions in an expression that DuckDB would reject obscurely, or read otherwise than R."""

import re
from collections.abc import Callable, Collection, Sequence

from ..errors import LmError, shorten
from ..formula.syntax import OVER, PANEL_ADVICE, Node, Part
from ..formula.tokens import DUCKDB, Span, Token
from . import rfunctions
from .builtins import builtins
from .schema import Schema, enum_labels
from .sqltypes import INTEGERS, base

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

# Parameters are found in a text with one letter for each token, in which n is a name. `j -> 'a'` reads JSON.
_LETTERS = {"lambda": "L", "for": "L", "in": ":", ":": ":", ",": ",", ")": ")", "->": ">"}
_PARAMETERS = re.compile(r"L(n(?:,n)*):|(n(?:,n\))?)>(?!')")

_COMPARISONS = ("<", ">", "<=", ">=", "=", "==", "<>", "!=")
_INEQUALITIES = _COMPARISONS[:4]
_TEXTS = ("VARCHAR", "ENUM")
TypeOf = Callable[[Node], str | None]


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


def start_of(node: Node) -> int:
    return node.span.tokens[0].start


def is_inside(inner: Span, outer: Span) -> bool:
    return outer.tokens[0].start <= inner.tokens[0].start <= outer.tokens[-1].start


def is_subquery(node: Node) -> bool:
    return node.kind == "sql" and len(node.parts) == 1 and str(node.parts[0]).startswith("(")


def is_literal(node: Node) -> bool:
    kinds = [token.kind for token in node.span.tokens if token.text != "-"]
    return kinds in (["number"], ["string"])


def is_anchored(call: Node) -> bool:
    name = call.span.tokens[0].value.lower().rpartition(".")[2]
    if name in (*SHIFTS, *RANKS):
        return name in RANKS
    words = {word for part in call.suffix if isinstance(part, str) for word in part.lower().split()[:1]}
    return "unbounded" in words or not words & {"rows", "range", "groups"}


def local_names(span: Span) -> set[str]:
    """The parameters of lambdas and list comprehensions: x and i in `lambda x, i:`, `for x, i in` and `(x, i) ->`."""
    letters = "".join(map(_letter, span.tokens))
    places = (at for found in _PARAMETERS.finditer(letters) for at in range(*found.span(found.lastindex or 0)))
    return {span.tokens[at].text.lower() for at in places if span.tokens[at].kind == "name"}


def _letter(token: Token) -> str:
    return _LETTERS.get(token.text.lower()) or {"name": "n", "string": "'"}.get(token.kind, "?")


def check_conditions(span: Span, parts: Sequence[Part], type_of: TypeOf) -> None:
    _check_equalities(parts, type_of)
    for i, symbol in enumerate(parts):
        if symbol in _INEQUALITIES and i + 2 < len(parts) and parts[i + 2] in _INEQUALITIES:
            raise span.error("Comparisons do not chain. Write a < x AND x < b.")
        if symbol in _INEQUALITIES or (isinstance(symbol, str) and symbol.lower().endswith("between")):
            _check_order(span, parts[max(i - 1, 0) : i + 2], type_of)
        if symbol not in ("&", "|", "||"):
            continue
        sides = [type_of(side) for side in parts[i - 1 : i + 2] if isinstance(side, Node)]
        if symbol == "||" and any(
            isinstance(side, Node) and side.kind == "membership" for side in parts[i - 1 : i + 2]
        ):
            raise span.error("In SQL, conditions are joined by AND and OR. To join text, write (a || b) %in% c(...).")
        is_chained = all(side in _COMPARISONS for side in (parts[i - 2], parts[min(i + 2, len(parts) - 1)]))
        place = next(at for at, token in enumerate(span.tokens) if token.text == symbol)
        if is_chained or (set(sides) == {"BOOLEAN"} if symbol == "||" else "BOOLEAN" in sides):
            raise span.error("In SQL, conditions are joined by AND and OR.", place)
        if symbol != "||" and any(side in INTEGERS for side in sides) and not _has_mask(parts, i):
            raise span.error(
                f"In SQL, {symbol} works on bits, and conditions are joined by AND and OR. For bits, write "
                f"(flags {symbol} 4) with a constant, or compute it in the data's query.",
                place,
            )


def _check_order(span: Span, sides: Sequence[Part], type_of: TypeOf) -> None:
    """DuckDB compares an ENUM with text alphabetically, and not in the order of its levels."""
    nodes = [side for side in sides if isinstance(side, Node)]
    if not any(type_of(node) == "VARCHAR" for node in nodes):
        return
    for node in nodes:
        sql_type = type_of(node) or ""
        if base(sql_type) == "ENUM" and (labels := list(enum_labels(sql_type))) != sorted(labels):
            name = shorten(node.span.text, 40)
            raise span.error(
                f"This would compare {name} alphabetically, and not in the order of its levels. List the levels, "
                f"as in {name} IN ('high', 'top'), or for alphabetical order write as.character({name})."
            )


def check_equality(one: Node, operator: str, other: Node, type_of: TypeOf) -> None:
    """In `arm == "treat"` R sees text, and SQL a column. Whoever puts both sides in double quotes means columns."""
    for quoted, rest in ((other, one), (one, other)):
        if quoted.span.text in ("T", "F") and type_of(rest) == "BOOLEAN" and type_of(quoted) != "BOOLEAN":
            name = quoted.span.text
            word = "TRUE" if name == "T" else "FALSE"
            raise quoted.span.error(
                f"{name} is {word} in R, and a column here. Write {word}, or `{name}` for the column."
            )
        is_text = base(type_of(rest) or "") in _TEXTS and any(token.is_name for token in rest.span.tokens)
        if not (_is_double_quoted(quoted) and is_text) or _has_double_quotes(rest):
            continue
        needs_quotes = not quoted.span.tokens[0].value.isidentifier()
        if not (needs_quotes and operator in ("=", "<>", "in") and base(type_of(quoted) or "") in _TEXTS):
            raise _text_or_column(quoted)


def check_branches(test: Node, branches: Sequence[Node]) -> None:
    """Likewise for `ifelse(x > 0, "high", "low")`."""
    if branches and all(map(_is_double_quoted, branches)) and not _has_double_quotes(test):
        for branch in branches:
            if branch.span.tokens[0].value.isidentifier():
                raise _text_or_column(branch)


def _check_equalities(parts: Sequence[Part], type_of: TypeOf) -> None:
    for left, symbol, right in zip(parts, parts[1:], parts[2:], strict=False):
        operator = str(symbol).lower().removeprefix("not ") if isinstance(symbol, str) else ""
        if operator in (*_COMPARISONS, "in") and isinstance(left, Node) and isinstance(right, Node):
            is_list = operator == "in" and right.kind in ("sql", "group")
            for each in right.parts if is_list else [right]:
                if isinstance(each, Node):
                    check_equality(left, operator, each, type_of)


def _is_double_quoted(node: Node) -> bool:
    return node.kind == "name" and _has_double_quotes(node)


def _has_double_quotes(node: Node) -> bool:
    if node.kind == "group":  # an argument of several parts has its whole call's span
        return any(_has_double_quotes(part) for part in node.parts if isinstance(part, Node))
    return any(token.text.startswith('"') for token in node.span.tokens)


def _text_or_column(node: Node) -> LmError:
    name = shorten(node.span.tokens[0].value, 40)
    return node.span.error(
        f"\"{name}\" is text in R, and a column in SQL. For the text write '{name}' in single quotes, doubled inside "
        f"the formula's own. For the column write `{name}`."
    )


def _is_constant(part: Part) -> bool:
    return isinstance(part, Node) and not any(token.is_name for token in part.span.tokens)


def _has_mask(parts: Sequence[Part], at: int) -> bool:
    """Whether a & or | has a constant of its own, as in `flags & 4 > 0` and unlike `x > 4 & b` or `b & 4 < x`."""
    for step in (-1, 1):
        operand, operator, beyond = (
            parts[place] if 0 <= place < len(parts) else "" for place in (at + step, at + 2 * step, at + 3 * step)
        )
        if _is_constant(operand) and (operator not in _COMPARISONS or _is_constant(beyond)):
            return True
    return False
