"""Refuses to order rows by text that does not sort as the dates or numbers that it spells.

Each value gets a *shape*, such as "date" or "week #", and its possible *readings*: '03/04/2021' is in March or
in April. The values of the usual shape must ascend under every reading that suits them all.
"""

import re
from collections import Counter
from datetime import date
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..errors import LmError, shorten
from ..state.keys import Levels
from ..state.matching import is_text

Readings = dict[str, tuple[float, ...]]

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_MONTH = re.compile(
    r"(?<![a-z])(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)(?![a-z])"
)
_WEEKDAY = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?")
_NUMBER = re.compile(r"([-+]?)[$€£]?(\d[\d,]*\.?\d*|\.\d+)(e[-+]?\d+)?\s*([a-z%€]*)")
_CLOCK = re.compile(
    r"(?<!\d)t?(?P<hour>\d\d?)(?=:\d\d|\s*[ap]m\b)(:(?P<minute>\d\d))?(:(?P<second>\d\d(\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(z|(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_ISO = r"^\d{4}-\d\d(-\d\d(%s\d\d:\d\d(:\d\d(\.\d+)?)?)?)?$"
_DATE_ORDERS = ("ymd", "mdy", "dmy")


def check_order(name: str, levels: Levels) -> None:
    if not is_text(levels.type):
        return
    labels = levels.labels().take(np.argsort(levels.ranks())).drop_null()
    if len(labels) < 2 or _is_plainly_ordered(labels):
        return
    texts = labels.to_pylist()
    if levels.type.family == "enum" and texts != sorted(texts):  # someone chose this order
        return
    if pair := _misplaced(texts):
        column = shorten(name, 40)
        raise LmError(
            f"order_by: {column} is text, which puts '{shorten(pair[0], 40)}' before '{shorten(pair[1], 40)}', and "
            "that may not be the order of the dates or numbers that it spells. Give order_by an expression that "
            f"converts it, such as strptime({column}, '%d/%m/%Y') with its own format, or {column}::DOUBLE."
        )


def _is_plainly_ordered(labels: pa.Array) -> bool:
    """ISO dates and numbers of one width, which may be too many to read one by one."""
    import pyarrow.compute as pc

    patterns = (_ISO % " ", _ISO % "T", rf"^\d{{{min(len(labels[0].as_py()), 100)}}}$")
    return any(pc.all(pc.match_substring_regex(labels, pattern)).as_py() for pattern in patterns)


def _misplaced(texts: list[str]) -> tuple[str, str] | None:
    """Two neighbours that are out of order."""
    read = [(text, *_read(text.strip().lower())) for text in texts]
    [(usual, count)] = Counter(shape for _, shape, _ in read).most_common(1)
    alike = [(text, readings) for text, shape, readings in read if shape == usual]
    if 2 * count < len(texts) or count < 2 or not usual:
        return None
    shared = set.intersection(*(set(readings) for _, readings in alike))
    for (text, readings), (next_text, next_readings) in pairwise(alike):
        possible = shared or readings.keys() & next_readings.keys()
        if not possible or any(readings[each] > next_readings[each] for each in possible):
            return text, next_text
    return None


def _read(text: str) -> tuple[str, Readings]:
    """The shape, which is empty for text that spells no date or number, and the readings."""
    if (number := _NUMBER.fullmatch(text)) and number[4] not in ("am", "pm", *_MONTHS):
        return _read_number(*number.groups(""))
    if _WEEKDAY.fullmatch(text):
        return "weekday", {"weekday": (_WEEKDAYS.index(text[:3]),)}
    seconds = 0.0
    if clock := _CLOCK.search(text):
        seconds = _seconds(clock)
        text = text[: clock.start()] + text[clock.end() :]
    fields = re.findall(r"\d{1,18}", text)
    month = _MONTH.search(text)
    if days := _days(fields, _MONTHS.index(month[0][:3]) + 1 if month else None):
        return "date", {order: (day * 86400 + seconds,) for order, day in days.items()}
    if not (fields or month or clock):
        return "", {}
    shape = re.sub(r"\d+", "#", _MONTH.sub("@", text)) or "time"
    numbers = [int(field) for field in fields]
    is_year_last = len(fields) > 1 and len(fields[-1]) == 4 and len(fields[0]) < 4
    if month:
        place = _MONTHS.index(month[0][:3])
        readings: Readings = {"year first": (*numbers, place, seconds)}
        if len(fields) == 1 and numbers[0] <= 31:
            readings["month first"] = (place, *numbers, seconds)
        return shape, readings
    readings = {"as written": (*numbers, seconds)}
    if is_year_last or re.fullmatch(r"([qhw]\d\d?\W*|\dq|(0?[1-9]|1[0-2])[-/])\d\d", text):
        readings["year last"] = (numbers[-1], *numbers[:-1], seconds)
        if is_year_last and 1000 <= numbers[-1] < 2200:
            del readings["as written"]
    return shape, readings


def _read_number(sign: str, digits: str, exponent: str, unit: str) -> tuple[str, Readings]:
    shape = "#" if unit in ("st", "nd", "rd", "th") else f"#{unit}"
    readings: Readings = {}
    if "," not in digits or re.fullmatch(r"\d{1,3}(,\d{2,3})*,\d{3}(\.\d*)?", digits):
        readings["decimal point"] = (float(sign + digits.replace(",", "") + exponent),)
    if re.fullmatch(r"\d+(,\d*)?", digits):
        readings["decimal comma"] = (float(sign + digits.replace(",", ".") + exponent),)
    return (shape if readings else ""), readings


def _seconds(clock: re.Match[str]) -> float:
    """From midnight, less any offset from UTC."""
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    offset = 60 * int(clock["zone_hour"] or 0) + int(clock["zone_minute"] or 0)
    minutes = 60 * hour + int(clock["minute"] or 0) + (offset if clock["sign"] == "-" else -offset)
    return 60 * minutes + float(clock["second"] or 0)


def _days(fields: list[str], named_month: int | None) -> dict[str, int]:
    """The day's number under each order of year, month and day that makes a date."""
    if len(fields) != (2 if named_month else 3):
        return {}
    is_year_first = len(fields[0]) == 4
    days = {}
    for order in _DATE_ORDERS:
        letters = "ymd" if is_year_first else order
        if named_month:
            letters = "yd" if is_year_first else "dy"
        parts = dict(zip(letters, fields, strict=True))
        year = int(parts["y"])
        if len(parts["y"]) == 2:
            year += 2000 if year < 69 else 1900  # as strptime has it
        try:
            days[order] = date(year, named_month or int(parts["m"]), int(parts["d"])).toordinal()
        except (ValueError, OverflowError):
            continue
    return days
