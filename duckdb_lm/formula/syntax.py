"""The arithmetic and the calls in a SQL expression, found without a grammar for the rest of SQL.

Whatever stands between operands (`AND`, `ORDER BY`, `::DOUBLE`) is kept as text, for DuckDB to judge.
A word is a keyword or a name by its place, so a column may be called `order` or `end`. Signs and
powers bind as in mathematics: `-a^b^c` is `-(a^(b^c))`.

`a + 2 * b > 0 AND ok` is a group of five parts: the node sum(a, "+", product(2, "*", b)), the text ">",
the node 0, the text "AND" and the node ok.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..errors import LmError, shorten
from .lookalikes import check_calls
from .tokens import DEEPEST, Span


@dataclass(eq=False)
class Node:
    kind: Literal["name", "number", "sum", "product", "modulo", "power", "sign", "membership", "group", "call", "sql"]
    span: Span
    parts: list["Part"] = field(default_factory=list)  # of a call, what its brackets hold
    suffix: list["Part"] = field(default_factory=list)  # of a call, its FILTER and OVER; of %in%, the values


Part = Node | str
OVER = "OVER ("  # the part that opens a window
PANEL_ADVICE = "PARTITION BY keeps the units of a panel apart; leave it out for a single series."
LAG_EXAMPLE = "lag(x) OVER (PARTITION BY unit ORDER BY time)"
WINDOW_ADVICE = f"A window goes in brackets, as in {LAG_EXAMPLE}. {PANEL_ADVICE}"


def _phrases(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern}) ")


_OPENING = "(?:order|partition) by|(?:rows|range|groups)(?: between)?"
_BEFORE = _phrases(r"(?:order|partition) by|(?:not|distinct|both|leading|trailing)(?= [^-+*/^)<>=,:%])|not(?= -)|!|~")
_FRAME = _phrases(r"(?:rows|range|groups)(?: between|(?= (?:\d|unbounded |current |interval )))")
_BETWEEN = _phrases(
    "and|or|(?:not )?(?:between|like|ilike|glob|in|similar to)|is (?:not )?distinct from|escape|at time zone|"
    rf"from|for|if|placing|when|then|else|{_OPENING}|[,:<>=&|~]|->>?|<=|>=|<>|!=|==|\|\||<<|>>|! ~"
)
_AFTER = _phrases(
    "is (?:not )?(?:null|true|false|unknown)|isnull|notnull|not null|asc|desc|nulls (?:first|last)|"
    "(?:ignore|respect) nulls|preceding|following|exclude (?:current row|group|ties|no others)"
)
_BOUND = _phrases("current row|unbounded (?:preceding|following)")
_UNIT = _phrases("(?:millenni(?:um|a)|centur(?:y|ies)|(?:decade|year|quarter|month|week|day|hour|minute|\\w*second)s?)")
TYPE_TAIL = _phrases("precision|varying|with(?:out)? time zone")
_ENDS = ("", ")", "]", "}")
_OPERATORS = ("+", "-", "*", "/", "//", "%")
_SPECIALS = ("%in%", "%%", "%/%")
_NOT_AN_OPERAND = (*_ENDS, *_OPERATORS[2:], *_SPECIALS, ",", "^", "::", "<", ">", "<=", ">=", "=", "==", "<>", "!=")
_SPELLINGS = {"!": "NOT", "! ~": "!~"}
_HINTS = {
    "&&": "In SQL, conditions are joined by AND and OR.",
    "$": "Write the column's name alone, without its table.",
    "l": "Write the number without R's L.",
}


def phrase_length(span: Span, at: int, phrases: re.Pattern[str]) -> int:
    """How many tokens from `at` on make one of the phrases."""
    words = ("'" if token.kind in ("string", "quoted") else token.text.lower() for token in span.tokens[at : at + 4])
    found = phrases.match(" ".join(words) + " ")
    return found[0].count(" ") if found else 0


def read_expression(span: Span, r_arguments: Mapping[str, Sequence[str]]) -> list[Node]:
    """Every node, each after those that it holds. The last is the whole. `r_arguments` names those of R's functions."""
    check_calls(span)
    reader = _NodeReader(span, r_arguments)
    parts = reader.sequence()
    if reader.at < len(span.tokens) or "," in parts:
        raise reader.unexpected(span.find(",")[0] if "," in parts else None)
    reader.node("group", 0, parts)
    return reader.nodes


class _NodeReader:
    def __init__(self, span: Span, r_arguments: Mapping[str, Sequence[str]]) -> None:
        self.span = span
        self._r_arguments = r_arguments
        self.at = 0
        self.nodes: list[Node] = []
        self._depth = 0
        self._cases = 0
        self._calls = [""]  # those still open

    def node(self, kind: str, first: int, parts: list[Part], suffix: list[Part] | None = None) -> Node:
        self.nodes.append(Node(kind, self.span[first : self.at], parts, suffix or []))  # type: ignore[arg-type]
        return self.nodes[-1]

    def unexpected(self, at: int | None = None) -> LmError:
        self.at = self.at if at is None else at
        word = self._peek()
        what = (
            f"Unexpected {shorten(self.span.tokens[self.at].text, 30)}." if word else "This expression ends too soon."
        )
        hint = _HINTS.get(word, "Check the operators and commas, and put a name with spaces in double quotes.")
        return self.span.error(f"{what} {hint}", self.at)

    def _peek(self, ahead: int = 0) -> str:
        at = self.at + ahead
        return self.span.tokens[at].text.lower() if at < len(self.span.tokens) else ""

    def _kind(self, ahead: int = 0) -> str:
        return self.span.tokens[self.at + ahead].kind if self._peek(ahead) else ""

    def _take(self, count: int = 1) -> str:
        """Tokens as SQL. With spaces between them, no two can make a comment."""
        tokens = self.span.tokens[self.at : self.at + count]
        self.at += len(tokens)
        text = " ".join(token.sql for token in tokens)
        return _SPELLINGS.get(text, text)

    def _take_brackets(self) -> str:
        return self._take(self.span.tokens[self.at].length)

    def _phrase(self, phrases: re.Pattern[str]) -> str:
        return self._take(phrase_length(self.span, self.at, phrases))

    def _limit(self, depth: int) -> None:
        if depth > DEEPEST:
            raise self.span.error(f"This is nested more than {DEEPEST} levels deep.", self.at)

    def sequence(self) -> list[Part]:
        """Operands and what joins them, up to something that does neither."""
        parts: list[Part] = []
        while True:
            parts += self._label(parts)
            start = len(parts)
            while word := self._phrase(_BEFORE) or self._phrase(_FRAME) or self._lambda():
                parts.append(word)
                self._limit(len(parts) - start)
            parts.append(self._phrase(_BOUND) or self._arithmetic())
            while word := self._phrase(_AFTER) or (f"{self._take()} {self._type()}" if self._peek() == "as" else ""):
                parts.append(word)
            if not (word := self._phrase(_BETWEEN)):
                return parts
            parts.append(word)
            if word == ":" and self._peek() == "]":
                return parts
            if word.upper().endswith("IN") and (self._peek(), self._peek(1)) == ("c", "("):
                self.at += 1

    def _label(self, parts: list[Part]) -> list[Part]:
        """The name of an argument or of a struct's field. R's own argument names are dropped."""
        opens = self._peek(-1) if self.at else ""
        if opens == "," and self._peek() in self._r_arguments.get(self._calls[-1], ()) and self._peek(1) == "=":
            self.at += 2
        in_struct = self._peek(1) == ":" and (opens == "{" or (opens == "," and str(parts[0]).endswith(":")))
        is_label = self._kind() in ("name", "quoted", "string") and (in_struct or self._peek(1) in (":=", "=>"))
        return [self._take(2)] if is_label else []

    def _lambda(self) -> str:
        if self._peek() != "lambda" or self._kind(1) != "name" or self._peek(2) not in (",", ":"):
            return ""
        count = 2
        while self._peek(count) == ",":
            count += 2
        return self._take(count + 1)

    def _arithmetic(self) -> Node:
        first = self.at
        start = self.at
        terms: list[Part] = []
        factors: list[Part] = []
        while True:
            operand_start = self.at
            factors.append(self._signed())
            while self._peek() in _SPECIALS:  # as in R, tighter than * and /, and as tight as a remainder
                if len(factors) > 1 and factors[-2] in ("%", "//"):
                    factors = [self.node("product", start, factors)]
                    operand_start = start
                factors[-1] = self._special(operand_start, factors[-1])
            if self._peek() in _OPERATORS[2:]:
                factors.append(self._take())
                continue
            terms.append(self.node("product", start, factors) if len(factors) > 1 else factors[0])
            if self._peek() not in _OPERATORS:
                return self.node("sum", first, terms) if len(terms) > 1 else self.nodes[-1]
            terms.append(self._take())
            start = self.at
            factors = []

    def _special(self, first: int, left: Part) -> Node:
        if self._peek() == "%in%":
            return self._membership(first, left)
        return self.node("modulo", first, [left, self._take(), self._signed()])

    def _membership(self, first: int, left: Part) -> Node:
        self.at += 1
        if (self._peek(), self._peek(1)) == ("c", "("):
            self.at += 1
        if self._peek() == "(" and self._peek(1) not in ("select", "with", "from", "values"):
            self.at += 1
            among = self._inside()[:-1]
        else:
            among = [self._signed()]
        if ":" in among or self._peek() == ":":
            raise self.span.error("There are no ranges here. List the values, as in x %in% c(1, 2, 3).", first)
        return self.node("membership", first, [left], among)

    def _signed(self) -> Node:
        first = self.at
        depth = self._depth
        if self._peek() in ("+", "-"):
            kind = "sign"
            before = self._take()
        else:
            base = self._operand()
            if self._peek() not in ("^", "**"):
                return base
            kind, before = "power", base  # type: ignore[assignment]
            self.at += 1
        self._depth += 1
        self._limit(self._depth)
        after = self._signed()
        self._depth = depth
        return self.node(kind, first, [before, after])

    def _operand(self) -> Node:
        first = self.at
        parts: list[Part] = [self._primary()]
        count = 0
        while True:
            word = self._peek()
            if word == "::":
                operand = self.node("sql", first, parts) if count else parts[0]
                parts = [operand, self._take(), self._type()]
            elif word == "[":
                parts += [self._take(), *([self._take()] if self._peek() == ":" else []), *self._inside()]
            elif word == "collate" or (word == "." and self._kind(1) in ("name", "quoted")):
                parts.append(self._take(2))
            elif word.startswith(".") and self._kind() == "name":
                parts.append(self._take())
                parts += [self._take(), *self._inside()] if self._peek() == "(" else []
            else:
                return self.node("sql", first, parts) if count else self.nodes[-1]
            self._limit(count := count + 1)

    def _type(self) -> str:
        if self._kind() not in ("name", "quoted"):
            raise self.unexpected()
        words = [self._take()]
        while word := self._take_brackets() if self._peek() in ("(", "[") else self._phrase(TYPE_TAIL):
            words.append(word)
        return " ".join(words)

    def _inside(self) -> list[Part]:
        """What follows an opening bracket, with the closing one."""
        if self._peek() == "*" and self._peek(1) == ")":
            return [self._take(), self._take()]
        parts = [] if self._peek() in _ENDS else self.sequence()
        if self._peek() not in _ENDS:
            raise self.unexpected()
        return [*parts, self._take()]

    def _primary(self) -> Node:
        first = self.at
        word = self._peek()
        kind = self._kind()
        following = self._peek(1)
        if word == "(" and following in ("select", "with", "from", "values") and self._peek(2) not in (")", "+", "/"):
            return self.node("sql", first, [self._take_brackets()])
        if word in ("(", "[", "{"):
            parts = [self._take(), *self._inside()]
            is_group = word == "(" and len(parts) > 2 and "," not in parts
            return self.node("group", first, parts[1:-1]) if is_group else self.node("sql", first, parts)
        if kind in ("number", "string"):
            return self.node("number" if kind == "number" else "sql", first, [self._take()])
        if kind not in ("name", "quoted"):
            raise self.unexpected()
        if word == "case" and following not in (*_NOT_AN_OPERAND, "+"):
            return self._case()
        if word == "interval" and following == "(":  # a group alone would lose its brackets
            return self.node("sql", first, [self._take(), "(", self._primary(), ")", self._phrase(_UNIT)])
        if word == "interval" and self._kind(1) in ("number", "string"):
            return self.node("sql", first, [self._take(), self._primary(), self._phrase(_UNIT)])
        if kind == "name" and self._kind(1) == "string":  # DATE '2020-01-01'
            return self.node("sql", first, [self._take(2)])
        if word in ("exists", "any", "all", "array", "map") and (
            following in ("[", "{") or (following == "(" and self._peek(2) in ("select", "with", "from"))
        ):
            return self.node("sql", first, [self._take(), self._primary()])
        self.at += 1
        if following != "(":
            return self.node("name", first, [])
        self.at += 1
        is_extract = word == "extract" and self._peek(1) == "from"
        self._calls.append(word)
        arguments = [self._take(2), *self._inside()] if is_extract else self._inside()
        self._calls.pop()
        suffix = self._window()
        return self.node("call", first, arguments[:-1], suffix)

    def _window(self) -> list[Part]:
        parts: list[Part] = []
        if (self._peek(), self._peek(1), self._peek(2)) == ("filter", "(", "where"):
            parts += [self._take(3), *self._inside()]
        if self._peek() == "over":
            if self._peek(1) != "(":
                raise self.span.error(WINDOW_ADVICE, self.at + 1)
            self.at += 2
            parts += [OVER, *self._inside()]
        return parts

    def _case(self) -> Node:
        first = self.at
        self._cases += 1
        self._limit(self._cases)
        parts = [self._take(2 if self._peek(1) == "when" else 1), *self.sequence()]
        if self._peek() != "end":
            raise self.span.error("Expected the END of this CASE.", self.at)
        self._cases -= 1
        return self.node("sql", first, [*parts, self._take()])
