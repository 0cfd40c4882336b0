"""When values of two SQL types are the same key, level or time, as DuckDB's `=` has it.

Values of different types are compared through their labels, once both sides are in a *common form*: for
a DATE and a TIMESTAMP, '2024-01-02' and '2024-01-02 00:00:00' both become '2024-01-02'. Types with no common
form are refused.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial

import numpy as np

from ..errors import shorten
from .spec import Factor, KeyType, Numeric

Form = Callable[[str, KeyType], str]  # of a label and its type; raises ValueError if it has no such form

ANY_SECONDS = "any seconds"  # the unit of times in stored format 1, which did not say what kind they were
_UNITS = {
    "number": "a number (such as INTEGER or DOUBLE)",
    "days": "DATE",
    "seconds": "TIMESTAMP",
    "zoned seconds": "TIMESTAMPTZ",
    "time of day": "TIME",
    "duration": "INTERVAL",
    ANY_SECONDS: "TIMESTAMP, TIMESTAMPTZ, TIME or INTERVAL",
    "unused": "of another type",
}
_IN_SECONDS = ("seconds", "zoned seconds", "time of day", "duration")
_FAMILY_TYPES = {"integer": "BIGINT", "boolean": "BOOLEAN", "date": "DATE", "enum": "ENUM"}
_UNRECORDED_TYPES = {"real": "DOUBLE", "text": "VARCHAR"}  # stored format 1 has no detail for these
_COLLATIONS = ("nocase", "noaccent", "nfc", "a locale")
_INTEGER = r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM"
_NUMBER = rf"{_INTEGER}|BOOLEAN|FLOAT|DOUBLE|DECIMAL.*"
_NAIVE_TIME = r"DATE|TIMESTAMP(_\w+)?"
# Text that DuckDB casts to each type with no rounding or reinterpretation.
_SPELLINGS = {
    _INTEGER: r"[-+]?\d+",
    "FLOAT|DOUBLE": r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?",
    "BOOLEAN": "(?i)true|false",
    "DATE": r"\d{4}-\d\d-\d\d",
    "TIMESTAMP(_NS)?": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?",
    "TIME(_NS)?": r"\d\d:\d\d:\d\d(\.\d{1,6})?",
    "UUID": r"(?i)\{?(-?[\da-f]){32}\}?",
}


def _collation(kind: KeyType) -> tuple[str, ...]:
    if not re.fullmatch("[01]{4}", kind.detail):
        return ()
    return tuple(name for flag, name in zip(kind.detail, _COLLATIONS, strict=True) if flag == "1")


def _sql_type(kind: KeyType) -> str:
    """As far as it matters to comparisons."""
    if _collation(kind):
        return "VARCHAR"
    return _FAMILY_TYPES.get(kind.family) or kind.detail or _UNRECORDED_TYPES.get(kind.family, "")


def is_text(kind: KeyType) -> bool:
    return _sql_type(kind) in ("VARCHAR", "ENUM")


def type_name(kind: KeyType) -> str:
    if collation := _collation(kind):
        return f"VARCHAR COLLATE {'.'.join(collation)}"
    if kind.family == "integer":
        return "an integer (such as INTEGER or BIGINT)"
    return _sql_type(kind).replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ")


def have_same_bytes(a: KeyType, b: KeyType) -> bool:
    """Whether equal values of two types are those that have the same identity."""
    if a.family != b.family or a.family == "ranked":
        return False
    details = {a.detail, b.detail}
    is_unrecorded = a.family in _UNRECORDED_TYPES and "" in details
    return len(details) == 1 or is_unrecorded or details == {"DOUBLE", "DECIMAL"}


def common_form(a: KeyType, b: KeyType) -> Form | None:
    if is_text(a) and is_text(b):
        collations = {_collation(a), _collation(b)} - {()}
        return partial(_collated, next(iter(collations), ())) if len(collations) < 2 else None
    if is_text(a) or is_text(b):
        other = b if is_text(a) else a
        spelling = next((text for types, text in _SPELLINGS.items() if re.fullmatch(types, _sql_type(other))), None)
        form = common_form(other, other)
        return partial(_cast_from_text, spelling, form) if spelling and form else None
    types = {_sql_type(a), _sql_type(b)}
    if all(re.fullmatch(_NUMBER, each) for each in types):
        return _as_double if "DOUBLE" in types else _as_float if "FLOAT" in types else _as_decimal
    if any(all(re.fullmatch(pattern, each) for each in types) for pattern in (_NAIVE_TIME, "TIME(_NS)?")):
        return _as_time
    if types == {"UUID"}:
        return _as_uuid
    if len({re.sub(_INTEGER, "INTEGER", each) for each in types}) == 1:
        return partial(_collated, ())
    return None


def _collated(collation: tuple[str, ...], label: str, _: KeyType) -> str:
    if "nocase" in collation:
        label = "".join(letter.lower()[0] for letter in label)  # DuckDB lowers each letter alone, to one letter
    if "noaccent" in collation:
        letters = unicodedata.normalize("NFD", label)
        label = "".join(letter for letter in letters if not unicodedata.category(letter).startswith("M"))
    return unicodedata.normalize("NFC", label) if set(collation) - {"nocase"} else label


def _cast_from_text(spelling: str, form: Form, label: str, kind: KeyType) -> str:
    if is_text(kind) and not re.fullmatch(spelling, label, re.ASCII):
        raise ValueError(label)
    return form(label, kind)


def _digits(label: str) -> str:
    return {"true": "1", "false": "0"}.get(label.lower(), label)


def _as_float(label: str, _: KeyType) -> str:
    return repr(float(np.float32(_digits(label))) + 0.0)


def _as_double(label: str, kind: KeyType) -> str:
    """A FLOAT level is labelled 0.1, which is not its value as a DOUBLE."""
    return _as_float(label, kind) if kind.detail == "FLOAT" else repr(float(_digits(label)) + 0.0)


def _as_decimal(label: str, _: KeyType) -> str:
    return str(Decimal(_digits(label)).as_integer_ratio())


def _as_time(label: str, _: KeyType) -> str:
    trimmed = label.rstrip("0").rstrip(".") if "." in label else label
    return trimmed.replace("T", " ").removesuffix(" 00:00:00")


def _as_uuid(label: str, _: KeyType) -> str:
    return re.sub("[-{}]", "", label.lower())


def variable_type(variable: Numeric | Factor) -> str:
    return type_name(variable.type) if isinstance(variable, Factor) else _UNITS[variable.unit]


def have_same_unit(a: Numeric, b: Numeric) -> bool:
    return a.unit == b.unit or any({a.unit, b.unit} == {ANY_SECONDS, unit} for unit in _IN_SECONDS)


def changed_count(a: Numeric | Factor, b: Numeric | Factor) -> tuple[str, str] | None:
    """Two types that as.numeric() or epoch() was given. Its own type hides a change from days to seconds."""
    pairs = zip(a.counted_units, b.counted_units, strict=False)
    return next(((_UNITS[one], _UNITS[other]) for one, other in pairs if one != other), None)


def merged_variable(a: Numeric | Factor, b: Numeric | Factor) -> Numeric | Factor | None:
    """The variable of a merge of two models, or None if theirs do not go together."""
    if changed_count(a, b):
        return None
    counted_units = a.counted_units or b.counted_units
    a = replace(a, counted_units=counted_units)
    b = replace(b, counted_units=counted_units)
    if isinstance(a, Numeric) and isinstance(b, Numeric):
        if not have_same_unit(a, b) or a != replace(b, unit=a.unit):
            return None
        return replace(a, unit=b.unit if a.unit == ANY_SECONDS else a.unit, rounding=max(a.rounding, b.rounding))
    if isinstance(a, Factor) and isinstance(b, Factor):
        if not have_same_bytes(a.type, b.type) or a != replace(b, type=a.type):
            return None
        return b if not a.type.detail or b.type.detail == "DOUBLE" else a
    return None


def variable_difference(a: Numeric | Factor, b: Numeric | Factor) -> str:
    """Why two variables of one name do not merge."""
    problem = f"they differ in the kind, type or contrasts of the variable {shorten(a.label)}"
    if types := changed_count(a, b):
        return f"{problem}, whose argument is {types[0]} in one and {types[1]} in another. Cast it, and fit again"
    if variable_type(a) == variable_type(b):
        return problem
    return f"{problem}, which is {variable_type(a)} in one and {variable_type(b)} in another. Cast it, and fit again"
