"""Numbers as people write them, and the cast that reads a column of them.

The advice is always a plain CAST, which stops at a value that it cannot read. try_cast would drop its row.
"""

# ruff: noqa: RUF001 (typeset signs are the subject here)

import re

from ..errors import listing, shorten

# These patterns are for Arrow, whose syntax is RE2's.
_DIGITS = r"(\d[\d.,'’\x{a0}\x{202f}]*|\d{1,3}( \d{3})+([.,]\d+)?|[.,]\d+)([eE][-+−]?\d+)?"
_CURRENCY = r"(\p{Sc}|USD|EUR|GBP|CHF)"
_AMOUNT = rf"[-+−–(]?\pZ?{_CURRENCY}?\pZ?[-+−–(]?{_DIGITS}"
NUMBER = rf"^\s*{_AMOUNT}\pZ?(%|{_CURRENCY})?[-)]?\s*$"
QUANTITY = rf"^\s*{_AMOUNT}\pZ*[\pL°][\pL°/²³.]*[23]?\s*$"
MISSING = r"(?i)^\s*(#?n/?a|n\.a\.|nan|null|none|missing|\\N|[-–—.?]*|#[a-z/0]+[!?])\s*$"

_MOST_MARKERS = 3
_POINT_DECIMALS = re.compile(r"([1-9]\d{0,2}(,\d{2,3})*,\d{3}|\d*)(\.\d+)?")
_COMMA_DECIMALS = re.compile(r"([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d+)?")
_SIGNS = {"−": "-", "–": "-", "(": "-", ")": ""}
_GROUPING = "'’\u00a0\u202f "


def unit_of(number: str) -> str:
    """What a number has besides digits and signs, such as 'kg' or '$'."""
    return re.sub(r"[-+−–()]|(?<![a-z])[.,]?\d([\d.,'’\s]*\d)?([eE][-+−]?\d+)?", "", number).strip()


def cast_advice(name: str, numbers: list[str], markers: list[str]) -> str:
    """A sentence with an expression that reads all of the `numbers`, and makes the `markers` NULL."""
    units = sorted(set(map(unit_of, numbers)) - {""})
    if len(units) > 1:
        return f"Convert its units ({listing(units)}) to one with CASE, and cast it to DOUBLE."
    text = name
    for marker in markers[:_MOST_MARKERS]:
        text = f"nullif({text}, {quoted(marker)})"
    for unit in units:
        text = _replaced(text, unit, "")
        numbers = [number.replace(unit, "") for number in numbers]
    characters = set("".join(number.strip(" ") for number in numbers))
    for old, new in (_SIGNS | dict.fromkeys(_GROUPING, "")).items():
        if old in characters:
            text = _replaced(text, old, new)
    if any(number.rstrip().endswith("-") for number in numbers):
        text = rf"regexp_replace({text}, '(.*)-', '-\1')"
    digits = [re.sub(r"[eE].*|[^\d.,]", "", number) for number in numbers]
    if "," not in characters and all(each.count(".") < 2 for each in digits):
        return f"Write {_cast(text)}."
    with_point = _cast(_replaced(text, ",", ""))
    with_comma = _cast(_replaced(_replaced(text, ".", "") if "." in characters else text, ",", "."))
    fits_point = all(map(_POINT_DECIMALS.fullmatch, digits))
    fits_comma = all(map(_COMMA_DECIMALS.fullmatch, digits))
    if fits_point and fits_comma:
        return f"Write {with_point} if commas mark thousands, and {with_comma} if they mark decimals."
    if fits_point or fits_comma:
        return f"Write {with_point if fits_point else with_comma}."
    return f"Its points and commas follow no one rule: mend them, and write {_cast(text)}."


def quoted(text: str) -> str:
    return "'" + shorten(text, 40).replace("'", "''") + "'"


def _replaced(text: str, old: str, new: str) -> str:
    shown = f"chr({ord(old)})" if old in ("\u00a0", "\u202f") else quoted(old)
    return f"replace({text}, {shown}, {quoted(new)})"


def _cast(text: str) -> str:
    return f"CAST({text} AS DOUBLE)"
