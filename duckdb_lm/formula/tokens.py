"""Splits a formula, or an expression in one, into tokens that remember their place.

R's notation (`%in%`, backticks, `Sepal.Length`) is read here. DuckDB says where a string, a name in double
quotes or a comment ends. So `a.b %in% c($$x$$) /* why */` is: a.b, %in%, c, (, $$x$$ and ).
"""

import re
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..errors import LmError, pointing_at
from .sqltext import Lexeme, is_valid_syntax, lexemes, unquoted

LONGEST = 100_000
DEEPEST = 100

# As in DuckDB, a name may hold anything outside ASCII. Left out are spaces, and what looks like a quote or operator.
_FOREIGN = r"[^\x00-\x7f\s\u00d7\u2013\u2014\u2018\u2019\u201c\u201d\u200b\u2212\u223c\ufeff\ud800-\udfff]"
_LETTER = rf"(?:[A-Za-z_]|{_FOREIGN})"
_IN_NAME = rf"(?:[A-Za-z0-9_]|{_FOREIGN})"
_TOKEN = re.compile(
    rf"""\s*(?:
      (?P<sql>[eE]?'|"|--|/\*|(?<!{_IN_NAME})\$(?:{_LETTER}{_IN_NAME}*)?\$)
    | (?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>\.?{_LETTER}(?:{_IN_NAME}|\.(?!["`]))*)
    | (?P<quoted>`[^`]+`)
    | (?P<symbol>%in%|%/%|%%|::|:=|=>|&&|->>|->|<=|>=|<>|!=|==|\|\||//|\*\*|<<|>>|[-+*/^:~|()\[\]{{}},.=<>!%&$])
    | (?P<other>\S))""",
    re.VERBOSE,
)
DUCKDB = "duckdb"  # as a package, it says that a function has DuckDB's meaning
_PACKAGES = f"{DUCKDB}|base|stats|utils|splines|fixest|dplyr|lubridate|stringr|forcats|car|MASS|mgcv|rms|Hmisc|plm"
# With one of these, `base::DECIMAL(5, 2)` casts a column called base.
_TYPES = "dec|decimal|numeric|float|n?varchar|bpchar|char|character|text|string|bit|enum|struct|row|tuple|map|union"
_TYPES += "|time|timetz|timestamp|timestamptz|datetime|interval|geometry"
_PREFIX = re.compile(rf"\s*({_PACKAGES}):::?(?!(?i:{_TYPES})\s*\()([A-Za-z][\w.]*)(?=\s*\()")
_PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_HINTS = {
    "#": "Write a:b for a#b and a * b for a##b, with categories in factor(). A comment begins with --.",
    "\u223c": "Use the ASCII ~.",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def lower_ascii(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only: a table can have both Δ and δ."""
    return name.encode(errors="replace").lower().decode()


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    length: int = 1  # in tokens: for an opening bracket, all those up to its partner
    package: str = ""  # of a function, as in splines::ns. The token starts there, but its text is the name alone

    @property
    def value(self) -> str:
        """A name or a string, less its quotes."""
        return unquoted(self.text) if self.kind in ("quoted", "string") else self.text

    @property
    def sql(self) -> str:
        """With one spelling for all quoted names, and one for all strings."""
        quote = {"quoted": '"', "string": "'"}.get(self.kind)
        return quote + self.value.replace(quote, quote * 2) + quote if quote else self.text

    @property
    def key(self) -> str:
        """An odd name is in quotes, since `log("a - b")` is not `log(a - b)`."""
        if self.package not in ("", DUCKDB):  # whatever a name alone computes, it computes with duckdb:: too
            return f"{self.package}::{lower_ascii(self.text)}"
        name = self.value if self.kind == "quoted" else self.text.strip(".")
        if self.is_name and not _PLAIN_NAME.fullmatch(name):
            return f'"{lower_ascii(self.value)}"'
        return self.sql if self.kind == "string" else lower_ascii(self.value)

    @property
    def is_name(self) -> bool:
        return self.kind in ("name", "quoted")


@dataclass(frozen=True)
class Span:
    """A run of tokens, with the whole text that they came from."""

    source: str
    tokens: tuple[Token, ...]
    comments: tuple[Token, ...] = ()  # of a whole text: those that begin with -- where R would subtract

    def __getitem__(self, part: slice) -> "Span":
        return Span(self.source, self.tokens[part])

    @property
    def text(self) -> str:
        if not self.tokens:
            return ""
        return self.source[self.tokens[0].start : self.tokens[-1].start + len(self.tokens[-1].text)]

    @property
    def column(self) -> str | None:
        """The name, if that is all there is."""
        return self.tokens[0].value if len(self.tokens) == 1 and self.tokens[0].is_name else None

    @property
    def key(self) -> str:
        """Equal for spans that differ only in spacing, letter case and quotes around names."""
        if (column := self.column) is not None:
            return lower_ascii(column)
        keys = [token.key for token in self.tokens]
        for i, (token, following) in enumerate(pairwise(self.tokens)):
            if token.text == "i" and following.text == "(":  # which is not I()
                keys[i] = "#i"
        return " ".join(keys)

    def error(self, problem: str, index: int = 0) -> LmError:
        """Points at a token, or just past the last one."""
        if index < len(self.tokens):
            return pointing_at(self.source, self.tokens[index].start, problem)
        end = self.tokens[-1].start + len(self.tokens[-1].text) if self.tokens else len(self.source)
        return pointing_at(self.source, end, problem)

    def find(self, symbol: str) -> list[int]:
        """Where a symbol stands outside all brackets."""
        places = []
        i = 0
        while i < len(self.tokens):
            if self.tokens[i].text == symbol:
                places.append(i)
            i += self.tokens[i].length
        return places

    def split(self, symbol: str) -> list["Span"]:
        cuts = self.find(symbol)
        return [self[a + 1 : b] for a, b in zip([-1, *cuts], [*cuts, len(self.tokens)], strict=True)]


def tokenize(text: str) -> Span:
    if len(text) > LONGEST:
        raise LmError(f"The formula has {len(text):,} characters and the limit is {LONGEST:,}. Use . for all columns.")
    if "\0" in text:
        raise LmError("A formula cannot hold the NUL character.")
    tokens: list[Token] = []
    unclosed: list[int] = []
    comments: list[Token] = []
    scanner = _Scanner(text)
    is_among_terms = False  # past the ~
    while token := scanner.next():
        if token.kind == "comment" and token.text.startswith("--"):
            is_arithmetic = bool(unclosed) or not is_among_terms
            if is_arithmetic and _is_two_signs(token.text, bool(unclosed), bool(tokens) and not is_among_terms):
                token = Token("symbol", "-", token.start)
                scanner.at = token.start + 1
            elif is_arithmetic and tokens:
                comments.append(token)
        if token.kind == "comment":
            continue
        is_among_terms |= token.text == "~" and not unclosed
        if token.kind == "other":
            problem = "This quote is never closed." if token.text in "'\"`$" else f"Unexpected {token.text!r}."
            hint = _HINTS.get(token.text, "An odd column name goes in double quotes.")
            raise pointing_at(text, token.start, f"{problem} {hint}")
        if token.text in _CLOSERS:
            unclosed.append(len(tokens))
            if len(unclosed) > DEEPEST:
                raise pointing_at(text, token.start, f"Brackets are nested more than {DEEPEST} levels deep.")
        elif token.text in _CLOSERS.values():
            if not unclosed or _CLOSERS[tokens[unclosed[-1]].text] != token.text:
                raise pointing_at(text, token.start, f"This {token.text} closes nothing.")
            opening = unclosed.pop()
            tokens[opening] = tokens[opening]._replace(length=len(tokens) - opening + 1)
        tokens.append(token)
    if unclosed:
        raise pointing_at(text, tokens[unclosed[-1]].start, f"This {tokens[unclosed[-1]].text} is never closed.")
    return Span(text, tuple(tokens), tuple(comments))


def _is_two_signs(comment: str, is_in_brackets: bool, may_be_response: bool) -> bool:
    """R subtracts a negative number in `a--b`, `I(a -- b)` and `a -- b ~ x`, where SQL would see a comment."""
    rest = comment.lstrip("-")
    closes = accumulate((letter in _CLOSERS.values()) - (letter in _CLOSERS) for letter in rest)
    touches_operand = bool(rest[:1].strip())
    return touches_operand or (is_in_brackets and 1 in closes) or (may_be_response and "~" in rest)


class _Scanner:
    def __init__(self, text: str) -> None:
        self.at = 0
        self._text = text
        self._lexemes: dict[int, Lexeme] = {}

    def next(self) -> Token | None:
        if match := _PREFIX.match(self._text, self.at):
            self.at = match.end()
            return Token("name", match[2], match.start(1), package=match[1])
        match = _TOKEN.match(self._text, self.at)
        if match is None:
            return None
        kind = match.lastgroup or ""
        start = match.start(kind)
        token = self._sql_token(start) if kind == "sql" else Token(kind, match[kind], start)
        self.at = start + len(token.text)
        return token

    def _sql_token(self, start: int) -> Token:
        if start not in self._lexemes:  # at the first one, and after a backtick has put DuckDB out of step
            found = lexemes(self._text[start:] + "\n)", keeps_comments=True)
            self._lexemes = {start + each.start: each for each in found}
        kind, text, _ = self._lexemes[start]
        is_open = start + len(text) > len(self._text)  # it took the added bracket
        if is_open and kind == "comment":
            raise pointing_at(self._text, start, "This comment is never closed. End it with */.")
        if is_open or text == '""':
            quote = start + (text[0] in "eE")
            return Token("other", self._text[quote], quote)
        if text[0] in "eE" and (not is_valid_syntax(text) or "\0" in unquoted(text)):
            raise pointing_at(self._text, start, "This string has an escape that is not valid.")
        return Token(kind, text, start)


def named(column: str) -> Span:
    """The span of one column, whatever characters its name has."""
    text = '"' + column.replace('"', '""') + '"'
    return Span(text, (Token("quoted", text, 0),))
