"""One variable of a formula, and the calls around it that say how it enters the model."""

from dataclasses import dataclass, replace

from .arguments import match_arguments
from .categories import Categories, read_cut, read_listed
from .indicators import Indicators, read_indicators
from .tokens import Span
from .transform import Transform, Transforms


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
    indicators: Indicators | None = None  # inside i()
    categories: Categories | None = None  # which the expression's values are sorted into


def plain(span: Span) -> Variable:
    return Variable(span.column or span.text, span.key, span)


def read_variable(span: Span, transforms: Transforms) -> Variable:
    return _unwrap(plain(span), transforms)


def read_indicator_variables(call: Span, transforms: Transforms) -> list[Variable]:
    """Of `i(f, x)`: any x, whose columns vary fastest, and then f. They are not those of the same name outside it."""
    first, second, indicators = read_indicators(call)
    factor = read_variable(first, transforms)
    if factor.transform:
        raise first.error("The first argument of i() is a factor. For arithmetic, write I().")
    variables = [replace(factor, key=f"factor of {call.key}", is_factor=True, indicators=indicators)]
    if second:
        own = Indicators(indicators.call, is_second=True)
        variables.insert(0, replace(read_variable(second, transforms), key=f"variable of {call.key}", indicators=own))
    for each in variables:
        is_coded = each.contrast or each.reference is not None
        if is_coded or each.is_offset or (each.transform and each.transform.width > 1):
            raise call.error("i() takes single variables, with no contrasts or offset. Choose its baseline with ref.")
    return variables


def called(span: Span) -> str | None:
    """The function, if the span is one call and nothing more."""
    tokens = span.tokens
    if len(tokens) > 2 and tokens[0].kind == "name" and tokens[1].text == "(" and tokens[1].length == len(tokens) - 1:
        return tokens[0].text.lower()
    return None


def _unwrap(variable: Variable, transforms: Transforms) -> Variable:
    span = variable.expression
    if variable.categories and called(span) in ("factor", "ordered", "cut", "relevel"):
        raise span.error("The call around this one lists the levels already. Give them in one call.")
    match called(span):
        case "offset" if not variable.is_factor:
            return replace(variable, expression=match_arguments(span, "x")["x"], is_offset=True)
        case "factor" | "as.factor" | "ordered" | "as.ordered" as name:
            is_ordered = variable.is_ordered or name.endswith("ordered")
            given = match_arguments(span, "x", *(() if name.startswith("as.") else ("levels", "labels")))
            categories = variable.categories or read_listed(given)
            variable = replace(variable, expression=given["x"], is_ordered=is_ordered, categories=categories)
        case "cut":
            expression, intervals, is_ordered = read_cut(span)
            is_ordered |= variable.is_ordered
            variable = replace(variable, expression=expression, is_ordered=is_ordered, categories=intervals)
        case "c":
            given = match_arguments(span, "object", "contr")
            if "contr" in given and len(given["contr"].tokens) > 1:
                raise given["contr"].error("C() takes a name, such as contr.sum. For another baseline, use relevel().")
            contrast = given["contr"].tokens[0].value if "contr" in given else None
            variable = replace(variable, expression=given["object"], contrast=contrast)
        case "relevel":
            given = match_arguments(span, "x", "ref")
            variable = replace(variable, expression=given["x"], reference=_reference(span, given.get("ref")))
        case str(name) if name in transforms and not variable.is_factor:
            expression, transform = transforms[name].read(span)
            return replace(variable, expression=expression, transform=transform)
        case _:
            return variable
    return _unwrap(replace(variable, is_factor=True), transforms)


def _reference(call: Span, span: Span | None) -> str | int:
    if span and len(span.tokens) == 1:
        token = span.tokens[0]
        if token.kind != "number":
            return token.value
        if token.text.isascii() and token.text.isdigit() and len(token.text) < 10:
            return int(token.text)
    raise (span or call).error("relevel() needs a level, as in relevel(f, ref = 'b').")
