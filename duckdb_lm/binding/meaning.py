"""Refuses variables that would not keep their meaning in a rolling window."""

from collections.abc import Iterator, Sequence

from ..errors import LmError, shorten
from ..formula.parser import Formula
from ..formula.tokens import Span, tokenize
from ..formula.variables import Variable, read_transform
from .schema import Schema

_SCALE = "Use the variable unscaled, or give the constants, as in scale(x, center = 10, scale = 2)."
_POLY = "Use poly(x, k, raw = TRUE), which fits the same curve."


def refuse_learnt_terms(formula: Formula, weights: str | None, schema: Schema) -> None:
    """They would let a rolling fit see rows outside its window."""
    spans = [tokenize(weights)] if weights and not schema.get(weights) else []
    for variable in _variables(formula):
        if variable.transform and variable.transform.is_learnt:
            raise _learnt(variable.label, _POLY if variable.transform.name == "poly" else _SCALE)
        spans.append(variable.expression)
    for call in (call for span in spans for call in _calls(span, ["scale"])):
        if read_transform(call)[1].is_learnt:
            raise _learnt(call.text, _SCALE)


def _learnt(label: str, advice: str) -> LmError:
    return LmError(
        f"{shorten(label)} learns its constants from all the rows, so a rolling fit would use rows outside its "
        f"window. {advice}"
    )


def _variables(formula: Formula) -> list[Variable]:
    """Those whose values are in the model."""
    used = {i for term in formula.terms for i in term}
    predictors = [each for i, each in enumerate(formula.variables) if i in used or each.is_offset]
    return [*predictors, *filter(None, (formula.response, formula.absorbed))]


def _calls(span: Span, functions: Sequence[str]) -> Iterator[Span]:
    for i, (token, following) in enumerate(zip(span.tokens, span.tokens[1:], strict=False)):
        if token.is_name and token.value.lower() in functions and following.text == "(":
            yield span[i : i + 1 + following.length]
