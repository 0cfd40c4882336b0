"""The scalar functions that the macros and the planned SQL call. Each feed registers this one table in its own way."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from typing import Any

from ..catalog.functions import FUNCTIONS, Function


class Style(Enum):
    TEXT = auto()  # from values to text, with no job. DuckDB calls it while binding if they are constants
    STEP = auto()  # from a handle and other integers to an integer
    LISTS = auto()  # from lists of the rows' arguments to an Arrow list for each row
    FEED = auto()  # takes a handle and rows
    APPLY = auto()  # takes the same, and gives each row a result


@dataclass(frozen=True)
class Callback:
    name: str
    style: Style
    parameters: tuple[str, ...]
    returns: str
    place: str = ""  # of its code in this folder, which is imported only when it is first called

    @property
    def takes_rows(self) -> bool:
        return self.style in (Style.FEED, Style.APPLY)

    @cached_property
    def function(self) -> Callable[..., Any]:
        module, _, name = self.place.partition(".")
        return getattr(import_module(f"{__package__}.{module}"), name)  # type: ignore[no-any-return]


_HANDLE = "BIGINT"
_LOOKUP = "STRUCT(_lm_keys VARCHAR[], _lm_numbers DOUBLE[])[]"
_FEEDS = "STRUCT(function VARCHAR, feed VARCHAR, reason VARCHAR)[]"


def _results_of(function: Function) -> Callback:
    name = f"_{function.name}"
    if function.is_per_row:
        return Callback(name, Style.APPLY, (_HANDLE, "ANY"), function.row_type + "[]" * function.lists_rows)
    return Callback(name, Style.LISTS, (_HANDLE, "BIGINT"), f"{function.row_type}[]", "driving.computed_columns")


CALLBACKS = (
    Callback("_lm_plan", Style.TEXT, ("VARCHAR", "ANY", "VARCHAR", "VARCHAR"), "VARCHAR", "dialogue.begin"),
    Callback("_lm_answer", Style.TEXT, ("BIGINT", "VARCHAR[]"), "VARCHAR", "dialogue.answer"),
    Callback("_lm_resume", Style.TEXT, ("BIGINT",), "VARCHAR", "dialogue.resume"),
    Callback("_lm_totals", Style.TEXT, ("VARCHAR",), "VARCHAR", "driving.judge_totals"),
    Callback("_lm_claim", Style.STEP, (_HANDLE,), _HANDLE, "driving.claim"),
    Callback("_lm_feed", Style.FEED, (_HANDLE, "ANY"), "BOOLEAN"),
    Callback("_lm_next", Style.STEP, (_HANDLE, "BIGINT"), "BIGINT", "driving.next_step"),
    Callback("_lm_bigint", Style.LISTS, (_HANDLE, "BIGINT", "BIGINT"), "BIGINT[]", "driving.integer_column"),
    Callback("_lm_text", Style.LISTS, (_HANDLE, "BIGINT", "BIGINT"), "VARCHAR[]", "driving.text_column"),
    Callback("_lm_lookup", Style.LISTS, (_HANDLE,), _LOOKUP, "driving.lookup"),
    Callback("_lm_feeds", Style.LISTS, ("VARCHAR",), _FEEDS, "driving.feeds"),
    *map(_results_of, FUNCTIONS.values()),
)
