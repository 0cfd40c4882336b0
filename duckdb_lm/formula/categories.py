"""Factors whose levels the formula lists: `cut(x, breaks)` and `factor(x, levels = ...)`."""

import math
from itertools import pairwise
from typing import NamedTuple

from .arguments import match_arguments, read_constant, read_labels, read_numbers
from .tokens import Span

CUT_ARGUMENTS = ("x", "breaks", "labels", "include.lowest", "right", "dig.lab", "ordered_result")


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
