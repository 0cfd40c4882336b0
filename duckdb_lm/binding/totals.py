"""Finds a CSV file whose last row adds up the rows above it. SQL takes a census of the file, and Python judges that.

A label alone proves nothing, since a shop may be called Total. Nor does one sum, since 1 + 2 = 3. So a number in the
last row must be its column's sum, to within the rounding of what is printed, and one of these must hold too:

- a cell of the row is a word for a total. The sum may then be rough, as when it counts values that are withheld;
- a second number is a sum as well, and so are at least half of them. With a blank label, all must be, and one will do;
- the sum is of many values, and far larger than each.

The last row is the last with a number in it. A row with the word and an exact sum may also stand a few above it. Of
several files, each may end in its own totals, or the last in all.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..errors import shorten
from .quoting import literal
from .sources import FILE

_WORDS = re.compile(
    r"(?<![^\W\d_])((sub|grand)?tota(l|ls|le|les|li|al|lt|ux)|sums?|summ[ae]|s[ou]ma|somme|(ins)?gesamt\w*|overall|"
    r"razem|celkem|toplam|jumlah|yhteensä|összesen|итого|всего|σύνολο)(?![^\W\d_])|[合总總][计計]|합계|총계|المجموع",
    re.IGNORECASE,
)
_MANY = 6  # values in a sum
_FAR = 2.5  # times the largest of them
_MOST_LISTED = 30  # rows that the advice leaves out by number
_TAIL = 4  # rows, since averages or a dated note may follow the totals


def census_query(reader: str, plain_reader: str) -> str:
    """For one row of JSON. `reader` gives text and `FILE`, and `plain_reader` is for the advice."""
    text = f"CAST(COLUMNS(* EXCLUDE ({FILE}, _lm_row)) AS VARCHAR)"  # of every column in turn
    number = _number(text)
    return f"""
SELECT system.main.to_json({{'reader': {literal(plain_reader)}, 'scopes': system.main.list(scope)}})::VARCHAR FROM (
    SELECT {{
        'tail': system.main.arg_max(
            {{'file': {FILE}, 'place': _lm_row, 'cells': [UNPACK({{'text': {text}, 'value': {number}}})]}},
            _lm_row, {_TAIL}),
        'columns': [UNPACK({{
            'sum': system.main.sum({number}),
            'count': system.main.count_if({number} <> 0),
            'has_digits': system.main.bool_or(system.main.left({text}, 1) BETWEEN '0' AND '9'),
            'sizes': system.main.max(system.main.abs({number}), 2)
        }})]
    }} AS scope
    FROM (SELECT *, row_number() OVER () AS _lm_row FROM (FROM {reader} LIMIT ({_rows_to_read(reader)})))
    WHERE system.main.isfinite(coalesce(UNPACK({number}))) GROUP BY ROLLUP ({FILE}))"""


def _rows_to_read(reader: str) -> str:
    """Finding the last rows takes one thread. All threads can rule out a file that has no value near a column's sum."""
    number = _number(f"CAST(COLUMNS(* EXCLUDE ({FILE})) AS VARCHAR)")
    in_largest = f"system.main.abs(system.main.sum({number})) / system.main.max(system.main.abs({number}))"
    is_near = f"{in_largest} BETWEEN 1e-6 AND 4"  # a centred column has no total
    scopes = f"SELECT true IN [UNPACK({is_near})] AS may_have FROM {reader} GROUP BY ROLLUP ({FILE})"
    return f"SELECT CASE WHEN system.main.bool_or(may_have) THEN NULL ELSE 0 END FROM ({scopes})"


def _number(text: str) -> str:
    cleaned = f"system.main.regexp_replace({text}, '[$€£%,]', '', 'g')"
    return f"coalesce(TRY_CAST({text} AS DOUBLE), TRY_CAST({cleaned} AS DOUBLE))"


@dataclass(frozen=True)
class _Sum:
    """A number that may be its column's total, beside the rows above it."""

    is_exact: bool
    is_telling: bool  # exact, and not by design
    is_with_subtotals: bool
    dwarfs_the_rest: bool

    @staticmethod
    def of(text: str, total: float, column: dict[str, Any], later: list[float]) -> "_Sum":
        above = column["sum"] - sum(later) - total
        addends = column["count"] - len(later) - 1
        size = abs(total)
        second = column["sizes"][-1]
        unit = _printed_unit(text)
        rounding = unit / 2 + min(unit * math.sqrt(max(addends, 0)), size / 100) + size * 1e-9
        is_exact = addends >= 2 and abs(above - total) <= rounding
        is_doubled = abs(size - 2 * second) <= unit  # as in 1, 2, 4, 8 or 5, 10, 15, 30
        return _Sum(
            is_exact,
            is_telling=is_exact and addends >= 3 and not is_doubled,
            is_with_subtotals=addends >= 5 and abs(above - 2 * total) <= 2 * rounding,
            dwarfs_the_rest=addends >= _MANY and size > _FAR * second and 0.55 < above / total < 1.5,
        )


@dataclass(frozen=True, order=True)
class _Totals:
    place: int
    file: str
    line: str
    needs_editing: bool  # as a query would leave numbers or dates as text, or other rows follow


def totals_problem(census: str) -> str:
    """The error's message, or nothing. The advice goes by the row's number, since an observation may have its label."""
    given = json.loads(census)
    found = sorted(
        {row for scope in given["scopes"] or () for row in _totals_in(scope["tail"] or [], scope["columns"])}
    )
    if not found:
        return ""
    others = ". So do those of other files" if len({row.file for row in found}) > 1 else ""
    query = ""
    if len(found) <= _MOST_LISTED and not any(row.needs_editing for row in found):
        places = ", ".join(str(row.place) for row in found)
        query = f", or give as data: FROM {given['reader']} QUALIFY row_number() OVER () NOT IN ({places})"
    return (
        f"A row at the end of {found[0].file} holds the totals of the rows above it ({shorten(found[0].line, 80)})"
        f"{others}. Delete each line of totals, subtotals or averages{query}\n"
        "If it is an observation, give a query as data, which is read as it is."
    )


def _totals_in(tail: list[dict[str, Any]], columns: list[dict[str, Any]]) -> Iterator[_Totals]:
    """The tail has the last row first."""
    for back, row in enumerate(tail):
        cells = list(zip(row["cells"], columns, strict=True))
        sums = [
            _Sum.of(
                cell["text"], cell["value"], column, [x for each in tail[:back] if (x := each["cells"][j]["value"])]
            )
            for j, (cell, column) in enumerate(cells)
            if cell["value"]
        ]
        has_word = any(_WORDS.search(cell["text"] or "") for cell, _ in cells)
        labels = [cell["text"] for j, (cell, column) in enumerate(cells) if j == 0 or not column["has_digits"]]
        if (has_word and any(each.is_exact for each in sums)) or (
            back == 0 and _add_up(sums, has_word, None in labels)
        ):
            changes_a_type = any(
                column["has_digits"] and cell["text"] and cell["value"] is None for cell, column in cells
            )
            line = ", ".join(cell["text"] or "" for cell, _ in cells)
            yield _Totals(row["place"], row["file"], line, changes_a_type or back > 0)


def _add_up(sums: list[_Sum], has_word: bool, has_blank_label: bool) -> bool:
    exact = sum(each.is_exact for each in sums)
    telling = sum(each.is_telling for each in sums)
    return (
        (has_word and any(each.is_with_subtotals or each.dwarfs_the_rest for each in sums))
        or any(each.is_exact and each.dwarfs_the_rest for each in sums)
        or (telling >= 2 and 2 * exact >= len(sums))
        or (has_blank_label and telling > 0 and exact == len(sums))
    )


def _printed_unit(text: str) -> float:
    """The worth of a number's last digit: 0.01 for 1.25, and 1000 for 1.25E+05."""
    decimals = re.search(r"\.(\d*)", text)
    exponent = re.search(r"\d[eE]([-+]?\d\d?)$", text)
    return 10.0 ** ((int(exponent[1]) if exponent else 0) - (len(decimals[1]) if decimals else 0))
