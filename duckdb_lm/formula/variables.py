"""One variable of a formula, and the calls around it that say how it enters the model."""

from dataclasses import dataclass, replace

from .tokens import Span

HIGHEST_DEGREE = 30


@dataclass(frozen=True)
class Transform:
    """`poly()` or `scale()`. For `scale`, True means learnt from the data."""

    name: str  # "poly", "raw" or "scale"
    degree: int = 1
    center: bool | float = True
    scale: bool | float = True

    @property
    def is_learnt(self) -> bool:
        return self.name == "poly" or (self.name == "scale" and (self.center is True or self.scale is True))


@dataclass(frozen=True)
class Variable:
    label: str
    key: str
    expression: Span  # what DuckDB evaluates
    is_offset: bool = False
    is_factor: bool = False  # whatever its type
    contrast: str | None = None
    is_ordered: bool = False
    reference: str | int | None = None  # a level, or as in R its position from 1
    transform: Transform | None = None


def plain(span: Span) -> Variable:
    return Variable(span.column or span.text, span.key, span)


def read_variable(span: Span) -> Variable:
    return _unwrap(plain(span))


def called(span: Span) -> str | None:
    """The function, if the span is one call and nothing more."""
    tokens = span.tokens
    if len(tokens) > 2 and tokens[0].kind == "name" and tokens[1].text == "(" and tokens[1].length == len(tokens) - 1:
        return tokens[0].text.lower()
    return None


def _unwrap(variable: Variable) -> Variable:
    span = variable.expression
    match called(span):
        case "offset" if not variable.is_factor:
            return replace(variable, expression=_arguments(span, "x")["x"], is_offset=True)
        case "factor" | "as.factor" | "ordered" | "as.ordered" as name:
            is_ordered = variable.is_ordered or name.endswith("ordered")
            variable = replace(variable, expression=_arguments(span, "x")["x"], is_ordered=is_ordered)
        case "c":
            given = _arguments(span, "object", "contr")
            if "contr" in given and len(given["contr"].tokens) > 1:
                raise given["contr"].error("C() takes a name, such as contr.sum. For another baseline, use relevel().")
            contrast = given["contr"].tokens[0].value if "contr" in given else None
            variable = replace(variable, expression=given["object"], contrast=contrast)
        case "relevel":
            given = _arguments(span, "x", "ref")
            variable = replace(variable, expression=given["x"], reference=_reference(span, given.get("ref")))
        case "poly" | "scale" if not variable.is_factor:
            expression, transform = read_transform(span)
            return replace(variable, expression=expression, transform=transform)
        case _:
            return variable
    return _unwrap(replace(variable, is_factor=True))


def read_transform(span: Span) -> tuple[Span, Transform]:
    if called(span) == "scale":
        given = _arguments(span, "x", "center", "scale")
        center, scale = (_constant(given[name]) if name in given else True for name in ("center", "scale"))
        if scale == 0 and scale is not False:
            raise given["scale"].error("The scale cannot be zero.")
        return given["x"], Transform("scale", 1, center, scale)
    given = _arguments(span, "x", "degree", "raw")
    if "raw" in given and not any(token.text.lower() == "raw" for token in span.tokens):
        raise given["raw"].error("poly() takes one variable and a degree. For plain powers, add raw = TRUE.")
    degree = _constant(given["degree"]) if "degree" in given else 1
    if isinstance(degree, bool) or degree not in range(1, HIGHEST_DEGREE + 1):
        raise given["degree"].error(f"The degree of poly() is a whole number from 1 to {HIGHEST_DEGREE}.")
    return given["x"], Transform("raw" if "raw" in given and _constant(given["raw"]) else "poly", int(degree))


def _arguments(call: Span, *names: str) -> dict[str, Span]:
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


def _constant(span: Span) -> bool | float:
    if span.key in ("true", "t", "false", "f"):
        return span.key[0] == "t"
    kinds = [token.text if token.kind == "symbol" else token.kind for token in span.tokens]
    if kinds not in (["number"], ["-", "number"]) or abs(value := float(span.key.replace(" ", ""))) > 1e300:
        raise span.error("Expected a number, TRUE or FALSE.")
    return value


def _reference(call: Span, span: Span | None) -> str | int:
    if span and len(span.tokens) == 1:
        token = span.tokens[0]
        if token.kind != "number":
            return token.value
        if token.text.isascii() and token.text.isdigit() and len(token.text) < 10:
            return int(token.text)
    raise (span or call).error("relevel() needs a level, as in relevel(f, ref = 'b').")
