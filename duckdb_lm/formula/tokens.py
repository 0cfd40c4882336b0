"""Splits a formula, or an expression in one, into tokens that remember their place."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import LmError, pointing_at

LONGEST = 100_000
DEEPEST = 100

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>\.?[^\W\d](?:\w|\.(?=[\w.])|\.(?!["`]))*)
    | (?P<quoted>"(?:[^"]|"")+"|`[^`]+`)
    | (?P<string>'(?:[^']|'')*')
    | (?P<symbol>%in%|%/%|%%|::|:=|=>|&&|->>|->|<=|>=|<>|!=|==|\|\||//|\*\*|<<|>>|[-+*/^:~|()\[\]{},.=<>!%&$])
    | (?P<other>\S))""",
    re.VERBOSE,
)
_HINTS = {
    "#": "Write a:b for a#b and a * b for a##b, with categories in factor(). A formula has no comments.",
    "\u223c": "Use the ASCII ~.",
}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def folded(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only: a table can have both Δ and δ."""
    return name.encode(errors="replace").lower().decode()


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    length: int = 1  # in tokens: for an opening bracket, all those up to its partner

    @property
    def value(self) -> str:
        """A name or a string, less its quotes."""
        if self.kind in ("quoted", "string"):
            return self.text[1:-1].replace(self.text[0] * 2, self.text[0])
        return self.text

    @property
    def key(self) -> str:
        """An odd name keeps its quotes, since `log("a - b")` is not `log(a - b)`."""
        if self.kind == "quoted" and not re.fullmatch(r"[^\W\d][\w.]*", self.value):
            return f'"{folded(self.value)}"'
        return self.text if self.kind == "string" else folded(self.value)

    @property
    def is_name(self) -> bool:
        return self.kind in ("name", "quoted")


@dataclass(frozen=True)
class Span:
    """A run of tokens, with the whole text that they came from."""

    source: str
    tokens: tuple[Token, ...]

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
            return folded(column)
        return " ".join(token.key for token in self.tokens)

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
    for match in _TOKEN.finditer(text.rstrip()):
        kind = match.lastgroup or ""
        token = Token(kind, match[kind], match.start(kind))
        if kind == "other":
            problem = "This quote is never closed." if token.text in "'\"`" else f"Unexpected {token.text!r}."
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
    return Span(text, tuple(tokens))


def named(column: str) -> Span:
    """The span of one column, whatever characters its name has."""
    text = '"' + column.replace('"', '""') + '"'
    return Span(text, (Token("quoted", text, 0),))
