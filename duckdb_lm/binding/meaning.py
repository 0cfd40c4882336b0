"""Refuses variables that would see rows that a rolling or held-out fit must not."""

from collections.abc import Iterator, Sequence

from ..errors import LmError, shorten
from ..formula.parser import Formula
from ..formula.syntax import OVER, Node, read_expression
from ..formula.tokens import Span, tokenize
from ..formula.variables import Variable
from ..state.learnt.polynomials import Scale
from .misuse import SHIFTS
from .request import expression
from .rfunctions import NAMED_ARGUMENTS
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


def refuse_windows_of_response(formula: Formula, schema: Schema) -> None:
    """A window is computed before any row is held out, so that row's response would help to predict itself."""
    assert formula.response
    response = expression(formula.response.expression, schema).columns
    for variable in _variables(formula):
        if variable is formula.response or variable.expression.column is not None:
            continue
        for node in read_expression(variable.expression, NAMED_ARGUMENTS):
            if OVER in node.suffix and _holds_own_row(node) and expression(node.span, schema).columns & response:
                raise node.span.error(
                    "This window has each row's own response in it, so that row cannot be held out. Use a factor for "
                    "the partitions' means, or a frame that ends at 1 PRECEDING."
                )


def _holds_own_row(call: Node) -> bool:
    if call.span.tokens[0].value.lower() in SHIFTS:
        return False
    words = " ".join(part.lower() for part in call.suffix if isinstance(part, str)).split()
    is_on_one_side = max(words.count("preceding"), words.count("following")) == 2
    return not (is_on_one_side or ("exclude" in words and not {"ties", "others"} & set(words)))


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
