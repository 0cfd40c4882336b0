"""The error that users see, and the pieces its messages share."""

from collections.abc import Iterable

CONTEXT = 36  # characters shown on each side of a caret


class LmError(ValueError):
    """A mistake in a call or in its data. The message says what is wrong, where, and what to do."""


def pointing_at(text: str, position: int, problem: str) -> LmError:
    """An error with a caret under one place in `text`."""
    start = max(0, position - CONTEXT)
    end = position + CONTEXT
    before = ("..." if start else "") + text[start:position]
    after = text[position:end] + ("..." if end < len(text) else "")
    line = "".join(" " if c.isspace() else c for c in before + after)
    return LmError(f"{problem}\n  {line}\n  {' ' * len(before)}^")


def shorten(text: object, limit: int = 80) -> str:
    shown = str(text)
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return ", ".join(shorten(name, 40) for name in names[:most]) + (", ..." if len(names) > most else "")


def nearest(name: str, known: Iterable[str], noun: str) -> str:
    """A sentence that offers the known names most like `name`."""
    import difflib

    by_lower = {each.lower(): each for each in known}
    if close := difflib.get_close_matches(shorten(name).lower(), by_lower, n=3):
        return f"Did you mean {' or '.join(shorten(by_lower[each]) for each in close)}?"
    return f"The {noun} are: {listing(by_lower.values())}." if by_lower else f"There are no {noun}."
