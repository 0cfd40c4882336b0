"""Refuses levels that are surely a mistake: text that is a measurement, near duplicates, and absorbed fractions.

The advice is always a plain CAST, which stops at a value that it cannot read. try_cast would drop its row.
"""


# ruff: noqa: RUF001 (typeset signs are the subject here)

import re
import unicodedata

import numpy as np
import pyarrow as pa

from ..errors import LmError, listing, shorten
from ..kernels.hashtable import grown
from ..kernels.simd import Array
from .keys import Levels
from .spec import Factor
from .state import State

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

_NOT_A_NUMBER = r"^\d+\.\d+\.\d{1,2}$|^\d{1,3}(\.\d{1,3}){3}$|^\d+(st|nd|rd|th)$"  # versions, addresses and ranks
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(?i)^\s*(\d{{1,4}}[-/. ]+(\d\d?|{_MONTH})[-/., ]+\d{{1,4}}|{_MONTH}[. ]+\d\d?,? \d{{2,4}})([ T].*)?\s*$"
_PADDED_NA = r"^ +(NA|#N/A) *$|^(NA|#N/A) +$"
_MOST_DOSES = 10  # so many labels such as '10 mg' are a factor
_FEWEST_MEASUREMENTS = 5
_MOST_UNITS = 3  # with more endings they are codes, such as '12B'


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


def check_text(state: State, from_csv: bool) -> None:
    """Of measurements. In a CSV file, also of empty columns, dates left as text, and levels spelt in two ways."""
    for f, counts in enumerate(state.level_rows):
        rows = grown(counts, len(state.levels[f]))[: len(state.levels[f]), 0]
        check_labels(state.spec.factor(f), state.levels[f], rows, f >= state.spec.coded, from_csv)


def check_labels(factor: Factor, levels: Levels, rows: Array, is_absorbed: bool, from_csv: bool) -> None:
    """`rows` counts the complete ones at each level."""
    if factor.type.family != "text" or not (factor.is_column or (is_absorbed and factor.key == factor.argument)):
        return
    name = shorten(factor.label, 40)
    labels = levels.labels()
    if from_csv and 0 < len(labels) == labels.null_count:
        raise LmError(f"The column {name} is empty: every value is missing. Leave it out of the formula.")
    is_seen = _matches(labels, "") if from_csv else rows > 0  # even a dropped row can make a file's column text
    labels = labels.filter(is_seen)
    rows = rows[is_seen]
    if rows.any() and not is_absorbed and _matches(labels, r"\d").any():
        if from_csv:
            _check_dates(name, labels, rows)
        _check_measurements(name, labels, rows)
    as_factor = f"| factor({name})" if is_absorbed else f"factor({name})"
    if from_csv and (padded := _matches(labels, _PADDED_NA)).any():
        raise LmError(
            f"{name} has the level '{labels[padded.argmax()]}', with spaces. Write nullif(trim({name}), "
            f"'{labels[padded.argmax()].as_py().strip()}') if it means missing, or {as_factor} to keep it."
        )
    if from_csv and (pair := _spelt_twice(labels)):
        cause, mended = _difference(name, *pair)
        raise LmError(f"{name} has levels that {cause}. Write {mended}, or {as_factor} to keep them apart.")
    if from_csv and not is_absorbed and (spaced := _after_a_space(labels)):
        raise LmError(
            f"{name} has the level {spaced}, which begins with a space. Write trim({name}), or {as_factor} to keep it."
        )


def check_keys(argument: str, levels: Levels) -> None:
    """Refuses a CSV file's group key or cluster that is spelt in two ways, or a key with a space before it."""
    if levels.type.family == "text" and (pair := _spelt_twice(levels.labels().drop_null())):
        cause, mended = _difference("the column", *pair)
        raise LmError(
            f"{argument} has values that {cause}. Give a query as data, and select {mended} in it. "
            "A query that leaves them as they are keeps them apart."
        )
    if levels.type.family == "text" and argument == "group_by" and (spaced := _after_a_space(levels.labels())):
        raise LmError(f"group_by has the value {spaced}, which begins with a space. Group by trim() of its column.")


def _after_a_space(labels: pa.Array) -> str | None:
    """A label that begins with a space, as where only some of a file's commas have one after them."""
    is_spaced = _matches(labels, "^ ")
    return quoted(labels[is_spaced.argmax()].as_py()) if is_spaced.any() else None


def _check_dates(name: str, labels: pa.Array, rows: Array) -> None:
    dates = _matches(labels, _DATE)
    if 2 * rows[dates].sum() <= rows.sum():
        return
    keep = f"or write factor({name}) if its values are categories."
    if not dates.all():
        raise LmError(
            f"{name} is text, but most values are dates (one is '{shorten(labels[(~dates).argmax()], 40)}'). "
            f"Mend that value, or take out its line if it is no observation; {keep}"
        )
    raise LmError(
        f"{name} was read as text, but holds dates such as '{shorten(labels[0], 40)}'. Give their own format "
        f"to strptime({name}, ...) or to read_csv()'s dateformat, as '%m/%d/%Y' is for 12/31/2024; {keep}"
    )


def _check_measurements(name: str, labels: pa.Array, rows: Array) -> None:
    is_plain = _matches(labels, r"^\d+$")
    if is_plain.all():
        return
    is_missing = _matches(labels, MISSING)
    is_code = _matches(labels, _NOT_A_NUMBER)
    is_number = _matches(labels, NUMBER) & ~is_code
    is_quantity = _matches(labels, QUANTITY) & ~is_code & ~is_number
    if _are_measured(labels.filter(is_quantity), rows[is_quantity]):
        is_number |= is_quantity
    if 2 * rows[is_number].sum() <= rows[~is_missing].sum():
        return
    is_other = ~is_number & ~is_missing
    is_formatted = is_number & ~_matches(labels, r"^-?[\d.]+$")
    shown = next(labels[each.argmax()] for each in (is_other, is_formatted, is_missing, ~is_plain) if each.any())
    advice = cast_advice(name, labels.filter(is_number).to_pylist(), labels.filter(is_missing).to_pylist())
    if is_other.any():
        advice = f"Mend such values, with nullif() if they mean missing. Then: {advice}"
    raise LmError(
        f"{name} is text, but its values are mostly numbers (one value is '{shorten(shown, 40)}'). "
        f"{advice} Or write factor({name}) if its values are categories."
    )


def _are_measured(quantities: pa.Array, rows: Array) -> bool:
    """Whether values such as '2.3 kg' are too many, or repeat too seldom, to be labels."""
    count = len(quantities)
    if count <= _MOST_DOSES and (count < _FEWEST_MEASUREMENTS or 2 * count <= rows.sum()):
        return False
    return len(set(map(unit_of, quantities.to_pylist()))) <= _MOST_UNITS


def _spelt_twice(labels: pa.Array) -> tuple[str, str] | None:
    """Two labels that differ only in spaces, letter case or Unicode form."""
    import pyarrow.compute as pc

    folded = pc.replace_substring_regex(pc.utf8_lower(pc.utf8_normalize(labels, "NFKD")), r"[\s\pZ\x{200b}]", "")
    counts = pc.value_counts(folded)
    if len(counts) == len(labels):
        return None
    repeated = counts.field("values")[counts.field("counts").to_numpy().argmax()]
    first, second = sorted(labels.filter(pc.equal(folded, repeated)).to_pylist())[:2]
    return first, second


def _difference(name: str, first: str, second: str) -> tuple[str, str]:
    """How two spellings differ, and an expression that makes them one."""
    shown = f"such as '{shorten(first, 40)}' and '{shorten(second, 40)}'"
    if _folded(first) != _folded(second):  # such as full-width letters, which no SQL function folds
        return f"differ only in Unicode form, {shown}", f"replace({name}, {quoted(second)}, {quoted(first)})"
    causes = []
    if _spaces(first) != _spaces(second):
        causes.append("spaces")
        is_padding = _spaces(first.strip(" ")) == _spaces(second.strip(" "))
        name = f"trim({name})" if is_padding else rf"regexp_replace({name}, '[\s\pZ\x{{200b}}]', '', 'g')"
    first, second = (re.sub(r"[\s\u200b]", "", each) for each in (first, second))
    if first.lower() != second.lower():
        causes.append("Unicode form")
        name = f"nfc_normalize({name})"
    if unicodedata.normalize("NFC", first) != unicodedata.normalize("NFC", second):
        causes.append("letter case")
        name = f"lower({name})"
    return f"differ only in {' and '.join(causes)}, {shown}", name


def _folded(label: str) -> str:
    return re.sub(r"[\s\u200b]", "", unicodedata.normalize("NFC", label).lower())


def _spaces(label: str) -> list[tuple[int, str]]:
    return [(found.start(), found[0]) for found in re.finditer(r"[\s\u200b]", unicodedata.normalize("NFC", label))]


def _matches(labels: pa.Array, pattern: str) -> Array:
    import pyarrow.compute as pc

    return np.asarray(pc.match_substring_regex(labels, pattern).fill_null(False).to_numpy(False))


def check_stratum(state: State) -> None:
    if state.spec.stratum is not None:
        levels = state.levels[-1]
        check_whole(state.spec.factor(-1), levels, np.bincount(state.cells()[:, -1], minlength=len(levels)) > 0)


def check_whole(factor: Factor, levels: Levels, is_used: Array) -> None:
    """By the levels of the rows that were used. Inside factor(), any values may be absorbed."""
    is_decimal = factor.type.family == "sorted" and factor.type.detail.startswith("DECIMAL")
    if factor.key != factor.argument or not (factor.type.family == "real" or is_decimal):
        return
    values = levels.labels().cast("float64").fill_null(0).to_numpy() if is_decimal else levels.words()
    if (is_fraction := is_used & (values != np.floor(values))).any():
        name = shorten(factor.label, 40)
        raise LmError(
            f"{name} has fractional values such as {values[is_fraction.argmax()]}, and | gives each its own "
            f"intercept. For a slope, put {name} before the |. If its values are categories, write | factor({name}). "
            "An instrument z for x is written y ~ w | x ~ z."
        )
