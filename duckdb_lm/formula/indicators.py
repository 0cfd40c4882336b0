"""fixest's `i(f, x, ref =)`: an indicator for each level of f but the references, times x if there is one."""

from typing import NamedTuple

from .arguments import match_arguments, read_constant
from .tokens import Span

MOST_REFERENCES = 5000
_USAGE = "ref takes levels, as in ref = 2000, ref = 'b', ref = c(-1, 0) or ref = 1:3."


class Indicators(NamedTuple):
    """How a variable inside i() is coded. Contrasts do not apply to it."""

    call: str  # the text that names the term
    references: tuple[str, ...] = ()
    omits_first: bool = False  # the first level, unless the reference is there; for x, the first combination with f
    is_second: bool = False  # x, and not f

    @property
    def omitted(self) -> int:
        """How many levels have no column."""
        return 0 if self.is_second else max(len(self.references), int(self.omits_first))


def read_indicators(call: Span) -> tuple[Span, Span | None, Indicators]:
    """f, x, and the coding of f."""
    given = match_arguments(call, "factor_var", "var", "ref")
    second = given.get("var")
    ref = given.get("ref")
    if second and not ref and _is_constant(second):
        ref = second
        second = None
    if second and _is_constant(second):
        raise second.error("Expected a variable here. For several references, write ref = c(-1, 0).")
    if ref and ref.key == "true":
        return given["factor_var"], second, Indicators(call.text, omits_first=True)
    return given["factor_var"], second, Indicators(call.text, _references(ref) if ref else ())


def _is_list(span: Span) -> bool:
    tokens = span.tokens
    return len(tokens) > 2 and tokens[0].text == "c" and tokens[1].text == "(" and tokens[1].length == len(tokens) - 1


def _is_constant(span: Span) -> bool:
    return _is_list(span) or span.key in ("true", "false") or not any(token.is_name for token in span.tokens)


def _references(span: Span) -> tuple[str, ...]:
    items = span[2:-1].split(",") if _is_list(span) else [span]
    if not all(item.tokens for item in items):
        raise span.error(_USAGE)
    levels: dict[str, None] = {}
    for item in items:
        levels |= dict.fromkeys(_range(item) if item.find(":") else [_level(item)])
        if len(levels) > MOST_REFERENCES:
            raise span.error(f"ref takes at most {MOST_REFERENCES:,} levels.")
    return tuple(levels)


def _range(span: Span) -> list[str]:
    ends = [_level(end) if end.tokens else "" for end in span.split(":")]
    if len(ends) != 2 or not all(end.removeprefix("-").isdecimal() and len(end) < 20 for end in ends):
        raise span.error(_USAGE)
    low, high = sorted(map(int, ends))
    return list(map(str, range(low, min(high, low + MOST_REFERENCES) + 1)))


def _level(span: Span) -> str:
    kinds = [token.text if token.kind == "symbol" else token.kind for token in span.tokens]
    last = span.tokens[-1]
    if kinds in (["string"], ["quoted"]) or (kinds == ["name", "string"] and span.tokens[0].key == "date"):
        return last.value
    if span.key in ("true", "false"):
        return span.key.upper()
    if [token.text for token in span.tokens] in (["Inf"], ["-", "Inf"]):  # a usual period for the never treated
        return "-" * (len(kinds) - 1) + "inf"
    if kinds not in (["number"], ["-", "number"]):
        raise span.error(_USAGE)
    value = read_constant(span)
    if last.text.isdigit():  # with all its digits, which a float may not hold
        return "-" * (value < 0) + (last.text.lstrip("0") or "0")
    return repr(value + 0.0).removesuffix(".0")
