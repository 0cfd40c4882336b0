"""Functions that R and DuckDB both have, with different meanings.

An author may mean either, and a stored model has only its formula's text. So `round(x)` is computed where the two
agree, and is an error where they do not. `base::round(x)` is R's, and `duckdb::round(x)` is DuckDB's.
"""

from collections.abc import Callable
from typing import NamedTuple

from ..errors import shorten
from ..formula.tokens import DUCKDB, Span
from .arithmetic import Value, let
from .quoting import literal
from .sqltypes import base

ALWAYS = "true"


class Namesake(NamedTuple):
    package: str  # R's
    difference: str
    counts: tuple[int, ...]  # of the arguments that it takes here
    in_r: Callable[..., str]  # from the arguments' values to SQL
    differs: Callable[..., str | None]  # likewise, to a condition on a row; or ALWAYS, or None for never

    def problem(self, call: Span) -> str:
        written = shorten(call.tokens[0].text + call[1:].text, 60)
        return (
            f"{written} has one value in R and another in DuckDB. {self.difference} Write {self.package}::{written} "
            f"for R's, or {DUCKDB}::{written} for DuckDB's, which is the one that a stored model has."
        )


def stopping(condition: str, problem: str, value: Value) -> Value:
    """The value, and an error in any row where the condition holds."""
    return value._replace(sql=f"CASE WHEN {condition} THEN system.main.error({literal(problem)}) ELSE {value.sql} END")


def _round(x: Value, digits: Value | None = None) -> str:
    """As ?round has it: the nearer of the two candidates, measured in doubles, and of equals the even one."""
    real = f"CAST({x.sql} AS DOUBLE)"
    if digits is None:
        return f"round_even({real}, 0)"
    scaled = "(_lm_x * _lm_scale)"
    below = f"(floor({scaled}) / _lm_scale)"
    above = f"(ceil({scaled}) / _lm_scale)"
    is_below = f"(_lm_x - {below}, floor({scaled}) % 2 <> 0) < ({above} - _lm_x, true)"
    nearer = f"CASE WHEN abs({scaled}) >= 1e15 THEN _lm_x WHEN {is_below} THEN {below} ELSE {above} END"
    # A negative power of ten is not exact, which would spoil the ties and the results.
    to_tens = "round_even(_lm_x, CAST(_lm_digits AS INTEGER))"
    either = f"CASE WHEN _lm_digits <= 0 THEN {to_tens} ELSE {let(nearer, _lm_scale='pow(10, _lm_digits)')} END"
    return let(either, _lm_x=real, _lm_digits=f"floor({digits.sql} + 0.5)")


def _round_differs(x: Value, digits: Value | None = None) -> str | None:
    if x.is_integer and (digits is None or digits.sql.isdigit()):
        return None
    if digits is None:
        return f"round({x.sql}) <> round_even({x.sql}, 0)"
    exact = f"CAST({x.sql} AS DOUBLE)" if x.type == "FLOAT" else x.sql
    apart = f"abs({_round(x, digits)} - round({exact}, CAST({digits.sql} AS INTEGER)))"
    return f"{apart} * pow(10, {digits.sql}) BETWEEN 0.9 AND 1.1"  # one step, and not the noise of a last digit


def _is_spelt_alike(x: Value) -> bool:
    return x.type is not None and base(x.type) not in ("DOUBLE", "FLOAT", "DECIMAL", "BOOLEAN")


def _as_character(x: Value) -> str:
    """A number has 15 digits at most, and an exponent if that is shorter. The type may be known only to the query."""
    text = f"CAST({x.sql} AS VARCHAR)"
    if _is_spelt_alike(x):
        return text
    real = "(CAST(_lm_text AS DOUBLE) + 0)"  # without the sign of a zero
    fixed = f"replace(printf('%.15g', {real}), 'inf', 'Inf')"
    scientific = f"regexp_replace(printf('%.14e', {real}), '[.]?0*e', 'e')"
    number = f"CASE WHEN length({scientific}) < length({fixed}) THEN {scientific} ELSE {fixed} END"
    is_number = "split_part(_lm_type, '(', 1) IN ('DOUBLE', 'FLOAT', 'DECIMAL')"
    body = f"CASE WHEN {is_number} THEN {number} WHEN _lm_type = 'BOOLEAN' THEN upper(_lm_text) ELSE _lm_text END"
    return let(body, _lm_text=text, _lm_type=f"typeof({x.sql})")


def _as_character_differs(x: Value) -> str | None:
    return None if _is_spelt_alike(x) else f"{_as_character(x)} <> CAST({x.sql} AS VARCHAR)"


def _substr(text: Value, first: Value, last: Value | None = None) -> str:
    start = f"CAST(trunc({first.sql}) AS BIGINT)"
    start = f"CASE WHEN {start} < 1 THEN 1 ELSE {start} END"
    if last is None:
        return f"substr({_as_character(text)}, {start})"
    end = f"CAST(trunc({last.sql}) AS BIGINT)"
    return f"substr(left({_as_character(text)}, CASE WHEN {end} < 0 THEN 0 ELSE {end} END), {start})"


def _substr_differs(text: Value, first: Value, last: Value | None = None) -> str | None:
    """Nobody means R's with a negative start, or with an end before the start."""
    if last is None or first.sql == "1":
        return None
    if first.sql.isdigit() and last.sql.isdigit() and int(last.sql) < int(first.sql):
        return None
    in_duckdb = f"substr({text.sql}, CAST({first.sql} AS BIGINT), CAST({last.sql} AS BIGINT))"
    return f"{first.sql} BETWEEN 0 AND {last.sql} AND {_substr(text, first, last)} <> {in_duckdb}"


def _xor(a: Value, b: Value) -> str:
    return f"(CAST({a.sql} AS BOOLEAN) <> CAST({b.sql} AS BOOLEAN))"


def _week(x: Value) -> str:
    return f"((dayofyear({x.sql}) + 6) // 7)"


def _make_date(year: Value, *rest: Value) -> str:
    month, day = [*(each.sql for each in rest), "1", "1"][:2]
    return f"make_date(CAST({year.sql} AS BIGINT), CAST({month} AS BIGINT), CAST({day} AS BIGINT))"


_SUBSTR = Namesake(
    "base", "R's third argument is the last position, and DuckDB's is a length.", (2, 3), _substr, _substr_differs
)
NAMESAKES = {
    "substr": _SUBSTR,
    "substring": _SUBSTR,
    "round": Namesake(
        "base", "R rounds a half to the even digit, and DuckDB away from zero.", (1, 2), _round, _round_differs
    ),
    "as.character": Namesake(
        "base",
        "R writes 25 and TRUE, and DuckDB 25.0 and true. For categories, factor() needs no text.",
        (1,),
        _as_character,
        _as_character_differs,
    ),
    "julian": Namesake(
        "base",
        "R counts days from 1970, and DuckDB from 4713 BC.",
        (1,),
        lambda x: f"(epoch({x.sql}) / 86400e0)",
        lambda x: ALWAYS,
    ),
    "xor": Namesake(
        "base",
        "R's takes conditions, and DuckDB's works on bits.",
        (2,),
        _xor,
        lambda a, b: None if a.type == "BIT" else f"CAST({_xor(a, b)} AS INTEGER) <> xor({a.sql}, {b.sql})",
    ),
    "week": Namesake(
        "lubridate",
        "R counts weeks from 1 January, and DuckDB gives the ISO week.",
        (1,),
        _week,
        lambda x: f"{_week(x)} <> week({x.sql})",
    ),
    "second": Namesake(
        "lubridate",
        "R keeps the fraction of a second, and DuckDB drops it.",
        (1,),
        lambda x: f"(microsecond({x.sql}) / 1e6)",
        lambda x: f"microsecond({x.sql}) % 1000000 <> 0",
    ),
    "make_date": Namesake(
        "lubridate",
        "R takes one number for a year, and DuckDB for days from 1970.",
        (1, 2, 3),
        _make_date,
        lambda year, *rest: ALWAYS if year.is_integer and not rest else None,
    ),
}
