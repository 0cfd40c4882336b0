"""Linear equations in coefficient names, such as `2*log(price) - x:gb = -1`.

Names hold brackets, signs and spaces, so they are not tokenized: at each place the longest known
name is taken. Spacing is ignored, and letter case too unless it tells two names apart.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from ..errors import LmError, nearest, pointing_at, shorten
from .tokens import DEEPEST, LONGEST

Linear = dict[str | None, float]  # by name; None has the constant
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"|`([^`]+)`')


def _squeezed(text: str) -> str:
    return "".join(text.split())


class Equations:
    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._names[_squeezed(name).lower()].append(name)
        self._lengths = sorted(set(map(len, self._names)), reverse=True)
        self._source = ""
        self._text = ""
        self._places = [0]
        self._at = 0

    def read(self, source: str) -> Linear:
        """The left side less the right, which is 0 if there is no equals sign."""
        if len(source) > LONGEST:
            raise LmError(f"A hypothesis has at most {LONGEST:,} characters.")
        self._source = source
        self._text = _squeezed(source)
        self._at = 0
        self._places = [*(i for i, c in enumerate(source) if not c.isspace()), len(source)]
        form = self._sum(0)
        if self._take("==") or self._take("="):
            form = _plus(form, self._sum(0), -1)
        if self._at < len(self._text):
            raise self._error("A hypothesis is one equation, such as 'x = 2 * z'. For several, give a list.")
        if not any(value for name, value in form.items() if name is not None):
            raise self._error("This hypothesis constrains no coefficient.", 0)
        if not all(abs(value) < 1e300 for value in form.values()):
            raise self._error("A number in this hypothesis is too large.", 0)
        return form

    def _error(self, problem: str, at: int | None = None) -> LmError:
        return pointing_at(self._source, self._places[self._at if at is None else at], problem)

    def _take(self, symbol: str) -> bool:
        if found := self._text.startswith(symbol, self._at):
            self._at += len(symbol)
        return found

    def _sum(self, depth: int) -> Linear:
        form = self._product(depth)
        while sign := 1 if self._take("+") else -self._take("-"):
            form = _plus(form, self._product(depth), sign)
        return form

    def _product(self, depth: int) -> Linear:
        form = self._factor(depth)
        while self._at < len(self._text) and self._text[self._at] not in "+-=),;<>!":
            at = self._at
            divides = self._take("/")
            is_power = self._take("^") or self._take("**")
            self._take("*")
            other = self._factor(depth)
            if set(form) == {None} and not divides:
                form, other = other, form
            if is_power or set(other) != {None} or (divides and not other[None]):
                raise self._error(
                    "A hypothesis must be linear: coefficients can only be added, and scaled by numbers.", at
                )
            form = _plus({}, form, 1 / other[None] if divides else other[None])
        return form

    def _factor(self, depth: int) -> Linear:
        if depth > DEEPEST:
            raise self._error(f"This is nested more than {DEEPEST} levels deep.")
        if name := self._name():
            return {name: 1.0}
        if self._take("-"):
            return _plus({}, self._factor(depth + 1), -1)
        if self._take("+"):
            return self._factor(depth + 1)
        if number := _NUMBER.match(self._text, self._at):
            self._at = number.end()
            return {None: float(number[0])}
        if self._text[self._at :].lower().startswith("(intercept)") or not self._take("("):
            word = re.match(r"\(?[^-+*/=]*", self._text[self._at :])
            raise self._unknown(word[0] if word else "")
        form = self._sum(depth + 1)
        if not self._take(")"):
            raise self._error("Expected a closing bracket.")
        return form

    def _unknown(self, word: str) -> LmError:
        if not word:
            return self._error("Expected a coefficient or a number.")
        advice = nearest(word, (names[0] for names in self._names.values()), "coefficients")
        return self._error(f"There is no coefficient {shorten(word)}. {advice}")

    def _name(self) -> str | None:
        if quoted := _QUOTED.match(self._text, self._at):
            word = quoted[2] or quoted[1].replace('""', '"')
            if word.lower() not in self._names:
                raise self._unknown(word)
            return self._choose(word, quoted.end())
        for length in self._lengths:
            word = self._text[self._at : self._at + length]
            end = self._at + length
            if (
                len(word) == length
                and word.lower() in self._names
                and not re.match(r"[\w:.(]", self._text[end : end + 1])
            ):
                return self._choose(word, end)
        return None

    def _choose(self, word: str, end: int) -> str:
        candidates = self._names[word.lower()]
        written = self._source[self._places[self._at] : self._places[end - 1] + 1]
        exact = [name for name in candidates if name == written.strip('"`')] or [
            name for name in candidates if _squeezed(name) == word
        ]
        if len(chosen := exact or candidates) > 1:
            raise self._error(f"More than one coefficient is named {shorten(word)}.")
        self._at = end
        return chosen[0]


def _plus(form: Linear, other: Linear, factor: float) -> Linear:
    for name, value in other.items():
        form[name] = form.get(name, 0.0) + factor * value
    return form
