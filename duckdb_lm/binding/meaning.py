"""Refuses variables that would not keep their meaning in a rolling window."""

from collections.abc import Iterator, Sequence

from ..errors import LmError, shorten
from ..formula.parser import Formula
from ..formula.tokens import Span, tokenize
from ..formula.variables import Variable
from ..state.learnt.scale import Scale
from .schema import Schema


def refuse_learnt_terms(formula: Formula, weights: str | None, schema: Schema) -> None:
    """They would let a rolling fit see rows outside its window."""
    spans = [tokenize(weights)] if weights and not schema.get(weights) else []
    for variable in _variables(formula):
        if variable.transform and variable.transform.is_learnt:
            raise _learnt(variable.label, variable.transform.rolling_advice)
        spans.append(variable.expression)
    for call in (call for span in spans for call in _calls(span, [Scale.function])):
        if Scale.read(call)[1].is_learnt:
            raise _learnt(call.text, Scale.rolling_advice)


def _learnt(label: str, advice: str) -> LmError:
    return LmError(
        f"{shorten(label)} learns its constants from all the rows, so a rolling fit would use rows outside its "
        f"window. {advice}"
    )


def _variables(formula: Formula) -> list[Variable]:
    """Those whose values are in the model."""
    used = {i for term in formula.terms for i in term}
    predictors = [each for i, each in enumerate(formula.variables) if i in used or each.is_offset]
    return [*predictors, *filter(None, [formula.response]), *formula.absorbed_variables]


def _calls(span: Span, functions: Sequence[str]) -> Iterator[Span]:
    for i, (token, following) in enumerate(zip(span.tokens, span.tokens[1:], strict=False)):
        if token.is_name and token.value.lower() in functions and following.text == "(":
            yield span[i : i + 1 + following.length]
