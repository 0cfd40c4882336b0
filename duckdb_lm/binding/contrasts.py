"""Which of a call's contrasts is for which factor."""

from collections.abc import Sequence

from ..errors import LmError, nearest, shorten
from ..state.spec import Contrast, Factor, Numeric, answers_to


def chosen_contrast(contrasts: Sequence[tuple[str | None, Contrast]], factor: Factor, default: Contrast) -> Contrast:
    return next((choice for name, choice in contrasts if name is None or answers_to(factor, name)), default)


def check_contrasts(contrasts: Sequence[tuple[str | None, Contrast]], variables: Sequence[Numeric | Factor]) -> None:
    factors = [variable for variable in variables if isinstance(variable, Factor)]
    for name, _ in contrasts:
        found = [factor for factor in factors if name is not None and answers_to(factor, name)]
        if found and all(factor.indicators for factor in found):
            raise LmError(f"contrasts: {shorten(name)} is inside i(), which takes none. Write factor() in its place.")
        if name is not None and not any(answers_to(factor, name) for factor in factors):
            advice = nearest(name, (factor.label for factor in factors), "factors")
            raise LmError(f"contrasts: {shorten(name)} is not a factor of the model. {advice}")
