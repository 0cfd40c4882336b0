"""Finds a fit's variables among those of other rows, and refuses any that would mean something else there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..errors import LmError, shorten
from ..state.levelcheck import quoted
from ..state.matching import changed_count, have_same_unit, variable_type
from ..state.rows import Rows
from ..state.settings import check_settings, difference_between_parts
from ..state.spec import Factor, Numeric, Spec

_SECONDS_IN = {"days": 86400.0, "seconds": 1.0}  # the units of DATE and TIMESTAMP


def check_meaning(fitted: Sequence[Spec], scanned: Spec) -> None:
    """Refuses rows whose terms are computed under other settings than the fit's were."""
    for other in fitted[1:]:
        if difference := difference_between_parts(fitted[0].settings, other.settings):
            raise LmError(f"These models cannot be applied in one call: {difference}.")
    for spec in fitted:
        check_settings(spec.settings, scanned.settings)


def in_fitted_units(fitted: Sequence[Spec], scanned: Spec) -> tuple[Spec, Callable[[Rows], Rows]]:
    """A DATE is its midnight, as for `=`. So where the fit had days, seconds are converted to them, and the reverse."""
    units = {each.key: each.unit for spec in fitted for each in spec.numerics.values() if each.unit in _SECONDS_IN}
    variables = list(scanned.variables)
    ratios = {}
    for i, variable in scanned.numerics.items():
        if variable.unit in _SECONDS_IN and (unit := units.get(variable.key, variable.unit)) != variable.unit:
            variables[i] = replace(variable, unit=unit)
            ratios[i] = _SECONDS_IN[variable.unit], _SECONDS_IN[unit]
    if not ratios:
        return scanned, lambda rows: rows

    def converted(rows: Rows) -> Rows:
        numbers = {i: rows.numbers[i] * given / wanted for i, (given, wanted) in ratios.items()}
        return replace(rows, numbers=rows.numbers | numbers)

    return replace(scanned, variables=tuple(variables)), converted


def match_variables(fitted: Spec, scanned: Spec) -> dict[int, int]:
    """Where each of the fit's variables is among those read now, which may come from another table."""
    if fitted.variables == scanned.variables:
        return {i: i for i in range(len(fitted.variables))}
    response = fitted.models[0].response
    found = {}
    first = fitted.models[0]
    needed = {*first.offsets, *fitted.absorbed_variables, *(i for term in first.terms for i in term.variables)}
    for i, variable in enumerate(fitted.variables):
        place = (
            scanned.models[0].response
            if i == response
            else _place(variable.key, i in fitted.absorbed_variables, scanned)
        )
        if isinstance(variable, Numeric) and (variable.unit == "unused" or (place is None and i == response)):
            continue
        if place is None and i not in needed:
            continue
        if place is None:
            raise LmError(f"The rows have no column {shorten(variable.label)}, which the model needs.")
        if not _are_alike(variable, scanned.variables[place]):
            raise LmError(
                f"{shorten(variable.label)} was {_kind(variable)} in the fit, but here it is "
                f"{_kind(scanned.variables[place])}. Cast it to the type that it had."
            )
        _check_outcomes(variable, scanned.variables[place])
        if types := changed_count(variable, scanned.variables[place]):
            raise LmError(
                f"What {shorten(variable.label)} counts was {types[0]} in the fit, but here it is {types[1]}. "
                "Cast its columns to the types that they had."
            )
        found[i] = place
    return found


def _check_outcomes(fitted: Numeric | Factor, scanned: Numeric | Factor) -> None:
    if isinstance(fitted, Numeric) and isinstance(scanned, Numeric) and fitted.outcomes != scanned.outcomes:
        kind = f"ENUM({', '.join(map(quoted, fitted.outcomes))})" if fitted.outcomes else "number"
        raise LmError(
            f"{shorten(fitted.label)} had the type {kind} in the fit, which says what success is. Cast it so."
        )


def _place(key: str, is_absorbed: bool, scanned: Spec) -> int | None:
    """A column may be read more than once, as a predictor and as an absorbed factor. Its role tells them apart."""

    def suitability(i: int) -> tuple[bool, bool]:
        variable = scanned.variables[i]
        is_used = isinstance(variable, Factor) or variable.unit != "unused"
        return is_used, (i in scanned.absorbed_variables) == is_absorbed

    places = [i for i, v in enumerate(scanned.variables) if v.key == key and i != scanned.models[0].response]
    return max(reversed(places), key=suitability, default=None)


def _are_alike(a: Numeric | Factor, b: Numeric | Factor) -> bool:
    """The types of two factors are compared when their levels are."""
    if isinstance(a, Numeric) and isinstance(b, Numeric):
        return have_same_unit(a, b)
    return isinstance(a, Factor) and isinstance(b, Factor)


def _kind(variable: Numeric | Factor) -> str:
    return f"a factor of type {variable_type(variable)}" if isinstance(variable, Factor) else variable_type(variable)
