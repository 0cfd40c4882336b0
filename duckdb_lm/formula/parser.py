"""Wilkinson-Rogers notation, by precedence climbing.

A term is a set of variables, held as the bits of an integer, and each operator maps lists of terms
to a list of terms. In `y ~ a * b - a`, a is 0b010 and b 0b100, so `a * b` is [a, b, 0b110].

In `y ~ a + a:b`, b gets contrasts because the rest of its term, a, is in an earlier term. The a in
`a:b` gets dummies, because b is in none.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import or_

from ..errors import LmError, shorten
from .lookalikes import (
    INSTRUMENTS,
    RANDOM_EFFECTS,
    check_calls,
    check_ivreg,
    check_other_tools,
    check_power,
    check_slopes,
)
from .syntax import TYPE_TAIL, WINDOW_ADVICE, phrase_length
from .tokens import Span, named, tokenize
from .transform import Transforms
from .variables import Variable, called, plain, read_indicator_variables, read_variable

MOST_COLUMNS = 5000
MOST_ABSORBED = 32
Terms = dict[int, None]  # an ordered set


@dataclass(frozen=True)
class Sides:
    whole: Span
    left: Span
    right: Span
    absorbed: Span | None
    instrumented: Span | None = None
    instruments: Span | None = None

    @property
    def has_dot(self) -> bool:
        return any(token.text == "." for token in self.right.tokens)


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    key: str
    response: Variable | None
    variables: tuple[Variable, ...]  # of the right side, by first appearance
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    absorbed: tuple[tuple[Variable, ...], ...]  # the variables of each factor
    instrumented: int = 0  # how many of the terms are, which come first
    instruments: tuple[tuple[int, ...], ...] = ()  # with the other terms, which are their own

    @property
    def absorbed_variables(self) -> list[Variable]:
        return [variable for factor in self.absorbed for variable in factor]


def split_sides(text: str, needs_response: bool = True) -> Sides:
    whole = tokenize(text)
    check_calls(whole, has_terms=True)
    tildes = whole.find("~")
    if not tildes:
        problem = "A formula has a ~ between the response and the predictors, as in 'y ~ x + z'."
        raise whole.error(problem, next(iter(whole.find("=")), 0))
    if needs_response and tildes[0] == 0:
        raise whole.error("The response is missing: name it before the ~.")
    check_other_tools(whole)
    right, *further = whole[tildes[0] + 1 :].split("|")
    stages = further.pop().split("~") if further and further[-1].find("~") else []
    if len(tildes) > 1 + bool(stages):
        raise whole.error(f"A second ~ is only for instruments, after the last |: {INSTRUMENTS}.", tildes[1])
    if len(further) > 1:
        problem = f"Join absorbed factors with +, as in y ~ x | firm + year. For instruments, write {INSTRUMENTS}."
        raise whole.error(problem, whole.find("|")[1])
    if not right.tokens:
        raise whole.error("Expected a predictor here, or 1 for the mean alone.", tildes[0] + 1)
    if not all(side.tokens for side in stages):
        raise whole.error(f"Name both the instrumented variables and their instruments: {INSTRUMENTS}.", tildes[1])
    return Sides(whole, whole[: tildes[0]], right, further[0] if further else None, *stages)


def parse(sides: Sides, transforms: Transforms, dot: Sequence[str] = ()) -> Formula:
    """`dot` has the columns that `.` stands for."""
    if len(dot) > MOST_COLUMNS and sides.has_dot:
        raise _too_many()
    response = _response(sides.left, transforms) if sides.left.tokens else None
    reader = _Reader(dot, transforms)
    terms = _terms(reader, sides.right, response)
    absorbed = _absorbed(sides.absorbed, transforms) if sides.absorbed else ()
    if sides.absorbed and len(absorbed) > 1:
        plain_terms = [reader.variables[term[0]].key for term in terms if len(term) == 1]
        check_ivreg(sides.absorbed, [factor[0].key for factor in absorbed if len(factor) == 1], plain_terms)
    intercept = reader.intercept or bool(absorbed)
    formula = Formula(
        sides.whole.source, sides.whole.key, response, tuple(reader.variables), terms, intercept, absorbed
    )
    if sides.instrumented and sides.instruments:
        formula = _with_instruments(formula, reader, sides.instrumented, sides.instruments)
    return _with_baselines(formula)


def _with_baselines(formula: Formula) -> Formula:
    """As in fixest, the dummies of i() lose their first where the intercept or an earlier i() has the constant."""
    variables = list(formula.variables)
    exogenous = formula.terms[formula.instrumented :]
    for terms in ((*exogenous, *formula.terms[: formula.instrumented]), formula.instruments):
        has_constant = formula.intercept
        for term in terms:
            indicators = formula.variables[term[-1]].indicators
            if not indicators:
                continue
            is_alone = len(term) == 1
            if has_constant and indicators.omitted <= int(is_alone):
                first = formula.variables[term[0]]
                assert first.indicators
                # Another key, since formulas that are compared share their variables.
                own = first.indicators._replace(omits_first=True)
                variables[term[0]] = replace(first, key=f"{first.key} less one", indicators=own)
            has_constant |= is_alone and not indicators.omitted
    return replace(formula, variables=tuple(variables))


def _terms(reader: "_Reader", side: Span, response: Variable | None) -> tuple[tuple[int, ...], ...]:
    terms = [_bits(mask) for mask in reader.whole(side)]
    variables = reader.variables
    terms.sort(key=lambda term: 1 if variables[term[0]].indicators else len(term))
    for term in terms:
        inside = [variables[i] for i in term if variables[i].indicators]
        if inside and len({each.indicators and each.indicators.call for each in map(variables.__getitem__, term)}) > 1:
            raise inside[-1].expression.error(
                "i() cannot be part of an interaction. For f:x write i(f, x), and for f * x write factor(f) * x."
            )
        for offset in (variables[i] for i in term if variables[i].is_offset and len(term) > 1):
            raise offset.expression.error("An offset cannot be part of an interaction. Add it with +.")
    itself = response.key if response else None
    terms = [
        term for term in terms if not variables[term[0]].is_offset and [variables[i].key for i in term] != [itself]
    ]
    widths = [variable.transform.width if variable.transform else 1 for variable in variables]
    if sum(prod(widths[i] for i in term) for term in terms) > MOST_COLUMNS:
        raise LmError(f"The model would have more than {MOST_COLUMNS:,} columns. Lower the degrees of poly(), or df.")
    return tuple(terms)


def _with_instruments(formula: Formula, reader: "_Reader", left: Span, right: Span) -> Formula:
    has_intercept = reader.intercept
    found = []
    for side in (left, right):
        known = len(reader.variables)
        terms = _terms(reader, side, formula.response)
        has_offset = any(variable.is_offset for variable in reader.variables[known:])
        if not terms or has_offset or reader.intercept != has_intercept or side.find("."):
            raise side.error("Expected variables here. The intercept, offsets and . go before the first |.")
        found.append(terms)
    instrumented, instruments = found
    if set(instrumented) & set(formula.terms):
        raise left.error("An instrumented variable is a regressor already. Leave it out of those before the first |.")
    if set(instrumented) & set(instruments):
        raise right.error("A variable cannot be its own instrument. If it needs none, put it before the first |.")
    return replace(
        formula,
        variables=tuple(reader.variables),
        terms=(*instrumented, *formula.terms),
        instrumented=len(instrumented),
        instruments=tuple(dict.fromkeys((*formula.terms, *instruments))),
    )


def _absorbed(span: Span, transforms: Transforms) -> tuple[tuple[Variable, ...], ...]:
    check_slopes(span)
    factors: dict[frozenset[str], tuple[Variable, ...]] = {}
    for term in span.split("+"):
        members = (_absorbed_variable(each, span, transforms) for part in term.split("^") for each in part.split(":"))
        by_key = {variable.key: variable for variable in members}
        factors.setdefault(frozenset(by_key), tuple(by_key.values()))
    if len(factors) > MOST_ABSORBED:
        raise span.error(f"At most {MOST_ABSORBED} factors can be absorbed.")
    return tuple(factors.values())


def _absorbed_variable(span: Span, whole: Span, transforms: Transforms) -> Variable:
    problem = "Expected a factor to absorb. Join several with +, and write a^b for the combinations of two."
    if not span.tokens:
        raise whole.error(problem, len(whole.tokens))
    reader = _Reader((), transforms)
    if span.tokens[0].kind == "number" or len(reader.whole(span)) != 1 or len(reader.variables) != 1:
        raise span.error(problem)
    [variable] = reader.variables
    if variable.transform or variable.is_offset or variable.indicators:
        raise span.error(problem)
    return replace(variable, is_factor=True)


def _response(span: Span, transforms: Transforms) -> Variable:
    transform = transforms.get(called(span) or "")
    return read_variable(span, transforms) if transform and transform.is_rescaling else plain(span)


def _bits(mask: int) -> tuple[int, ...]:
    found = []
    while mask:
        found.append((mask & -mask).bit_length() - 1)
        mask &= mask - 1
    return tuple(found)


def _too_many() -> LmError:
    return LmError(f"The formula has more than {MOST_COLUMNS:,} terms, the limit on a model's columns. Cross fewer.")


def _sum(terms: Terms, more: Iterable[int]) -> Terms:
    terms.update(dict.fromkeys(more))
    if len(terms) > MOST_COLUMNS:
        raise _too_many()
    return terms


def _interact(left: Terms, right: Terms) -> Terms:
    if len(left) * len(right) > 200 * MOST_COLUMNS:
        raise _too_many()
    terms: Terms = {}
    for a in left:
        _sum(terms, (a | b for b in right))
    return terms


def _all(terms: Terms) -> Terms:
    return {reduce(or_, terms, 0): None}


def _power(terms: Terms, exponent: int) -> Terms:
    result = terms
    for _ in range(exponent - 1):
        before = result
        result = _interact(terms, result)
        if list(result) == list(before):
            break
    return result


# Operator: precedence, and what it does to the terms on its left and right. In R, `1 * x` and `1 / x` are empty.
_OPERATORS: dict[str, tuple[int, Callable[[Terms, Terms], Terms]]] = {
    "+": (1, _sum),
    "-": (1, lambda left, right: {term: None for term in left if term not in right}),
    "*": (2, lambda left, right: left and _sum(_sum(dict(left), right), _interact(left, right))),
    "/": (2, lambda left, right: left and _sum(left, _interact(right, _all(left)))),
    "%in%": (3, lambda left, right: _interact(left, _all(right))),
    ":": (4, _interact),
}
_SUFFIXES = ("over", "filter")


class _Reader:
    def __init__(self, dot: Sequence[str], transforms: Transforms) -> None:
        self._transforms = transforms
        self.dot = dot
        self.variables: list[Variable] = []
        self.intercept = True
        self._numbers: dict[str, int] = {}
        self._negated = False
        self._span = Span("", ())
        self._at = 0

    def whole(self, span: Span) -> Terms:
        self._span = span
        self._at = 0
        terms = self._expression(1)
        if self._at < len(span.tokens):
            raise self._unexpected()
        return terms

    def _peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._span.tokens[at].text.lower() if at < len(self._span.tokens) else ""

    def _unexpected(self) -> LmError:
        hints = {
            ",": "Join predictors with +.",
            "|": RANDOM_EFFECTS,
            "over": WINDOW_ADVICE,
            "where": "Filter rows in the data argument, as in 'FROM t WHERE x > 0'.",
            "$": "Write the column's name alone.",
        }
        hint = "Join predictors with +, put arithmetic inside I(), and put a name with spaces in double quotes."
        return self._span.error(f"Unexpected {shorten(self._peek(), 30)}. {hints.get(self._peek(), hint)}", self._at)

    def _expression(self, weakest: int) -> Terms:
        terms: Terms = {} if weakest == 1 and self._peek() in ("+", "-") else self._operand()
        while (symbol := self._peek()) in _OPERATORS and _OPERATORS[symbol][0] >= weakest:
            precedence, operate = _OPERATORS[symbol]
            if symbol == "/" and self._peek(-1) == "1" and not terms:
                raise self._span.error(
                    "Here / nests terms, and would drop this one. To divide, write I(1 / x).", self._at
                )
            self._at += 1
            if symbol == "+" and self._peek() in ("+", "-"):
                continue
            self._negated ^= symbol == "-"
            right = self._expression(precedence + 1)
            self._negated ^= symbol == "-"
            terms = operate(terms, right)
        return terms

    def _operand(self) -> Terms:
        first = self._at
        terms = self._atom()
        base = self._span[first : self._at]
        while self._peek() in ("^", "**"):
            self._at += 1
            exponent = self._peek()
            if not (exponent.isascii() and exponent.isdigit() and 0 < len(exponent.lstrip("0")) < 5):
                raise self._span.error(
                    "Here ^ crosses terms, and takes a whole number. For a power, use I().", self._at
                )
            self._at += 1
            if len(terms) == 1:
                check_power(base, int(exponent))
            terms = _power(terms, int(exponent))
        return terms

    def _atom(self) -> Terms:
        span = self._span
        first = self._at
        if first == len(span.tokens):
            raise span.error("Expected a predictor here.", first)
        token = span.tokens[first]
        self._at += token.length
        if token.is_name or (token.text == "(" and self._peek() == "::"):
            self._skip_suffixes()
            return {self._number(span[first : self._at]): None}
        if token.text == "(":
            self._at = first + 1
            terms = self._expression(1)
            if self._peek() != ")":
                raise self._unexpected()
            self._at += 1
            return terms
        if token.text == ".":
            return {self._number(named(column)): None for column in self.dot}
        if token.text in ("0", "1"):
            self.intercept = (token.text == "1") != self._negated
            return {}
        if token.kind == "number":
            raise span.error("Only 0 and 1 can stand alone in a formula. Put arithmetic inside I().", first)
        hint = " A column's name goes in double quotes, not single." if token.kind == "string" else ""
        raise span.error(f"Expected a predictor here.{hint}", first)

    def _skip_suffixes(self) -> None:
        """Passes the arguments, window, casts, fields and subscripts that continue a variable."""
        while True:
            if self._peek() in ("(", "["):
                self._at += self._span.tokens[self._at].length
            elif self._peek() in _SUFFIXES and self._peek(1) == "(":
                self._at += 1
            elif self._peek() in ("::", ".", "collate") and self._peek(1) and self._span.tokens[self._at + 1].is_name:
                self._at += 2
            elif self._peek().startswith(".") and self._span.tokens[self._at].is_name:
                self._at += 1
            elif length := phrase_length(self._span, self._at, TYPE_TAIL):
                self._at += length
            else:
                return

    def _number(self, span: Span) -> int:
        if self._negated and called(span) == "offset":
            raise span.error("An offset is always added. To subtract x, write + offset(-x).")
        if called(span) and span.tokens[0].text == "i":
            check_calls(span[2:-1])
            return sum(self._bit(each) for each in read_indicator_variables(span, self._transforms))
        check_calls(span)
        key = span.key
        if key not in self._numbers:
            return self._bit(read_variable(span, self._transforms))
        return 1 << self._numbers[key]

    def _bit(self, variable: Variable) -> int:
        if variable.key not in self._numbers:
            self._numbers[variable.key] = len(self.variables)
            self.variables.append(variable)
        return 1 << self._numbers[variable.key]


def with_dummies(terms: Sequence[tuple[int, ...]], factors: Collection[int], intercept: bool) -> list[frozenset[int]]:
    """For each term, the factors that get a dummy for every level."""
    containing: dict[int, set[int]] = {}  # variable: the earlier terms that have it
    chosen = []
    needs_constant = not intercept
    for index, term in enumerate(terms):
        present = [variable for variable in term if variable in factors]
        dummies = {factor for factor in present if not _is_covered([v for v in term if v != factor], containing)}
        if needs_constant and present:
            dummies.add(present[0])
            needs_constant = False
        chosen.append(frozenset(dummies))
        for variable in term:
            containing.setdefault(variable, set()).add(index)
    return chosen


def _is_covered(rest: list[int], containing: dict[int, set[int]]) -> bool:
    return not rest or bool(set.intersection(*(containing.get(variable, set()) for variable in rest)))
