"""One variable of a formula, and the calls around it that say how it is coded, such as `cut()` and fixest's `i()`."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from .arguments import match_arguments, read_constant, read_labels, read_numbers
from .tokens import Span
from .transform import Transform, Transforms

CUT_ARGUMENTS = ("x", "breaks", "labels", "include.lowest", "right", "dig.lab", "ordered_result")

MOST_REFERENCES = 5000
_USAGE = "ref takes levels, as in ref = 2000, ref = 'b', ref = c(-1, 0) or ref = 1:3."


class Listed(NamedTuple):
    values: tuple[str, ...]
    labels: tuple[str, ...]  # of each value


class Intervals(NamedTuple):
    breaks: tuple[float, ...]
    labels: tuple[str, ...]
    is_right_closed: bool
    includes_end: bool  # whether the one open end of the whole range is closed too


Categories = Listed | Intervals


def read_listed(given: dict[str, Span]) -> Listed | None:
    if "levels" not in given:
        if "labels" in given:
            raise given["labels"].error("Give the levels that these labels name, as in levels = c(1, 2).")
        return None
    values = read_labels(given["levels"])
    if len(set(values)) < len(values):
        raise given["levels"].error("A level is listed twice.")
    return Listed(values, _labels(given["labels"], len(values)) if "labels" in given else values)


def read_cut(call: Span) -> tuple[Span, Intervals, bool]:
    """The variable, its intervals, and whether they are an ordered factor."""
    given = match_arguments(call, *CUT_ARGUMENTS)
    breaks = tuple(sorted(read_numbers(given["breaks"]))) if "breaks" in given else ()
    if len(breaks) < 2:
        raise given.get("breaks", call).error(
            "cut() needs the breaks themselves, not their number, as in cut(x, c(-Inf, 10, 20, Inf))."
        )
    if len(set(breaks)) < len(breaks):
        raise given["breaks"].error("A break is listed twice.")
    options = {name: read_constant(given[name]) for name in CUT_ARGUMENTS[3:] if name in given}
    is_right_closed = bool(options.get("right", True))
    includes_end = bool(options.get("include.lowest", False))
    digits = options.get("dig.lab", 3)
    if digits not in range(1, 18):
        raise given["dig.lab"].error("dig.lab is a whole number from 1 to 17.")
    if "labels" in given:
        labels = _labels(given["labels"], len(breaks) - 1)
    else:
        labels = _interval_labels(breaks, int(digits), is_right_closed, includes_end)
    return given["x"], Intervals(breaks, labels, is_right_closed, includes_end), bool(options.get("ordered_result"))


def _labels(span: Span, count: int) -> tuple[str, ...]:
    labels = read_labels(span)
    if len(labels) != count or span.key == "false":
        raise span.error(f"Expected one label for each of the {count} levels, as in labels = c('low', 'high').")
    return labels


def _interval_labels(breaks: tuple[float, ...], digits: int, is_right: bool, includes_end: bool) -> tuple[str, ...]:
    """As in R, with the fewest digits that tell the breaks apart."""
    infinity = " Inf" if breaks[0] == -math.inf else "Inf"  # R pads it to the width of -Inf
    for precision in range(digits, max(digits, 12) + 1):
        texts = [f"{each + 0:.{precision}g}" for each in breaks]
        texts = [{"inf": infinity, "-inf": "-Inf"}.get(text, text) for text in texts]
        if len(set(texts)) == len(texts):
            break
    else:
        return tuple(f"Range_{k}" for k in range(1, len(breaks)))
    labels = [f"({a},{b}]" if is_right else f"[{a},{b})" for a, b in pairwise(texts)]
    if includes_end:
        end = 0 if is_right else -1
        labels[end] = f"[{labels[end][1:-1]}]"
    return tuple(labels)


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
        return ("-" if value < 0 else "") + (last.text.lstrip("0") or "0")
    return repr(value + 0.0).removesuffix(".0")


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
