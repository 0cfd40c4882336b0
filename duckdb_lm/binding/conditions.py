"""Refuses conditions that SQL would accept, but read otherwise than R does."""

from collections.abc import Callable, Sequence

from ..errors import LmError, shorten
from ..formula.syntax import Node, Part
from ..formula.tokens import Span
from .schema import enum_labels
from .sqltypes import INTEGERS, base

_COMPARISONS = ("<", ">", "<=", ">=", "=", "==", "<>", "!=")
_INEQUALITIES = _COMPARISONS[:4]
_TEXTS = ("VARCHAR", "ENUM")
TypeOf = Callable[[Node], str | None]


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
