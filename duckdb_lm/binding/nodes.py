"""Questions about an expression's nodes that their text alone answers."""

import re

from ..formula.syntax import Node
from ..formula.tokens import Span, Token
from .misuse import RANKS, SHIFTS

# Parameters are found in a text with one letter for each token, in which n is a name. `j -> 'a'` reads JSON.
_LETTERS = {"lambda": "L", "for": "L", "in": ":", ":": ":", ",": ",", ")": ")", "->": ">"}
_PARAMETERS = re.compile(r"L(n(?:,n)*):|(n(?:,n\))?)>(?!')")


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
