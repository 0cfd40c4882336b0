"""The arguments of a call in a formula, matched as R matches them."""

from .tokens import Span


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
                hint = " To choose the levels' order, use an ENUM or relevel()." if name in ("levels", "labels") else ""
                raise argument.error(f"Unexpected argument. {usage}{hint}")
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
