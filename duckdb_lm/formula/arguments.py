"""The arguments of a call in a formula, matched as R matches them."""

import re

from .tokens import Span

MOST_VALUES = 5000


def match_arguments(call: Span, *names: str) -> dict[str, Span]:
    """Matches arguments by name and then by position. Only the first is required."""
    usage = f"{call.tokens[0].text}() takes: {', '.join(names)}."
    given = {}
    unnamed = []
    for position, argument in enumerate(call[2:-1].split(",")):
        tokens = argument.tokens
        if not tokens:
            raise call.error(f"An argument is missing. {usage}")
        # A first argument such as `kind = 'a'` is a comparison.
        if position and len(tokens) > 2 and tokens[0].is_name and tokens[1].text in ("=", ":="):
            name = tokens[0].value.lower()
            if name not in names[1:] or name in given:
                raise argument.error(f"Unexpected argument. {usage}")
            given[name] = argument[2:]
        else:
            unnamed.append(argument)
    free = [name for name in names if name not in given]
    if len(unnamed) > len(free):
        raise unnamed[len(free)].error(f"Unexpected argument. {usage}")
    return given | dict(zip(free, unnamed, strict=False))


def read_constant(span: Span) -> bool | float:
    if span.key in ("true", "t", "false", "f"):
        return span.key[0] == "t"
    kinds = [token.text if token.kind == "symbol" else token.kind for token in span.tokens]
    if kinds not in (["number"], ["-", "number"]) or abs(value := float(span.key.replace(" ", ""))) > 1e300:
        raise span.error("Expected a number, TRUE or FALSE.")
    return value


def _items(span: Span) -> list[Span]:
    """Of `c(a, b)` or `[a, b]`, or a value alone."""
    tokens = span.tokens
    start = int(len(tokens) > 1 and tokens[0].text == "c")
    if tokens[start].text in ("(", "[") and tokens[start].length == len(tokens) - start:
        items = span[start + 1 : -1].split(",")
        if not all(item.tokens for item in items) or len(items) > MOST_VALUES:
            raise span.error(f"Expected a list of 1 to {MOST_VALUES:,} values, as in c(1, 2, 3).")
        return items
    return [span]


def _number(span: Span) -> float:
    text = span.key.replace(" ", "")
    kinds = [token.text if token.kind == "symbol" else token.kind for token in span.tokens]
    if kinds not in (["number"], ["-", "number"]) and text not in ("inf", "-inf"):
        raise span.error("Expected constants written out, as in c(1, 2.5) or 1:3. Text goes in quotes.")
    return float(text)


def read_numbers(span: Span) -> tuple[float, ...]:
    numbers: list[float] = []
    for item in _items(span):
        if len(ends := item.split(":")) != 2:
            numbers.append(_number(item))
            continue
        first, last = map(_number, ends)
        if not abs(last - first) < MOST_VALUES - len(numbers):
            raise item.error(f"A list has at most {MOST_VALUES:,} values.")
        numbers += [first + (k if last > first else -k) for k in range(int(abs(last - first)) + 1)]
    return tuple(numbers)


def read_labels(span: Span) -> tuple[str, ...]:
    """A list of constants, each spelt as a level is."""
    labels = []
    for item in _items(span):
        token = item.tokens[0]
        if len(item.tokens) == 1 and token.kind in ("string", "quoted"):
            labels.append(token.value)
        elif item.key in ("true", "false"):
            labels.append(item.key.upper())
        elif re.fullmatch("(- )?[0-9]{16,40}", item.key):  # more digits than a float has
            labels.append(str(int(item.key.replace(" ", ""))))
        else:
            labels += [repr(number + 0).removesuffix(".0") for number in read_numbers(item)]
    return tuple(labels)
