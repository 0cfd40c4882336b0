"""The settings of DuckDB that a model's terms depend on, such as the time zone, with the values that they had.

Two lists are compared where they have the same name. One that lacks a name does not depend on it, or was stored
before settings were.
"""

from ..errors import LmError, shorten

VARIABLE = "VARIABLE "  # begins the name of one that getvariable() reads, whose value is the text of an SQL constant
FUNCTION = "FUNCTION "  # likewise for a macro, whose value is a fingerprint of its definition

Settings = tuple[tuple[str, str], ...]  # name and value


def first_difference(ours: Settings, theirs: Settings) -> tuple[str, str, str] | None:
    """A name, our value and theirs."""
    other = dict(theirs)
    return next(((name, value, other[name]) for name, value in ours if other.get(name, value) != value), None)


def united(ours: Settings, theirs: Settings) -> Settings:
    """Of two lists that do not differ."""
    return tuple(dict(ours + theirs).items())


def check_settings(fitted: Settings, current: Settings) -> None:
    if difference := first_difference(fitted, current):
        raise LmError(changed_since_fit(*difference[:2]))


def changed_since_fit(name: str, fitted: str) -> str:
    if name.startswith(FUNCTION):
        return (
            f"This model's terms call {_macro(name)}, which is not what it was at the fit, or reads a variable that "
            "has changed. Define it as it was, on the connection that computes them, or fit the model again."
        )
    return (
        f"This model's terms depend on {shorten(name)}, which has changed since the fit. "
        f"Run {_set(name, fitted)} on the connection that computes them, or fit it again."
    )


def difference_between_parts(ours: Settings, theirs: Settings) -> str | None:
    """Why two stored models do not go together."""
    if (difference := first_difference(ours, theirs)) is None:
        return None
    name, one, other = difference
    if name.startswith(FUNCTION):
        return f"their terms call {_macro(name)}, which was not the same for both. Fit one again"
    return (
        f"their terms depend on {shorten(name)}, which was {_constant(name, one)} for one and "
        f"{_constant(name, other)} for another. Run {_set(name, one)}, and fit the other again"
    )


def _macro(name: str) -> str:
    return shorten(name.removeprefix(FUNCTION).partition("(")[0]) + "()"


def _set(name: str, value: str) -> str:
    return f"SET {shorten(name)} = {_constant(name, value)}"


def _constant(name: str, value: str) -> str:
    return shorten(value, 200) if name.startswith(VARIABLE) else f"'{shorten(value)}'"
