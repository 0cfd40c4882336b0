"""Refuses text as the response. The right advice depends on its values, so the refusal waits for the first rows."""

from dataclasses import dataclass

import pyarrow as pa

from ..errors import LmError, listing, shorten
from ..formula.tokens import Span
from ..state.numerals import MISSING, NUMBER, QUANTITY, cast_advice, quoted

_SUCCESSES = ("yes", "y", "true", "t", "1")


@dataclass(frozen=True)
class TextResponse:
    span: Span
    sql: str
    is_binomial: bool

    def error(self, values: pa.Array) -> LmError:
        name = shorten(self.span.text, 60)
        advice = self._advice(name, values.drop_null().unique().sort())
        return self.span.error(f"{name} has type VARCHAR, but the response must be a number. {advice}")

    def _advice(self, name: str, labels: pa.Array) -> str:
        if not len(labels):
            return "Its first rows are all missing. A CSV file's column is text if it is empty."
        markers = _matching(labels, MISSING)
        others = [label for label in labels.to_pylist() if label not in markers]
        numbers = _matching(labels, f"{NUMBER}|{QUANTITY}")
        known = name
        for marker in markers[:3]:
            known = f"nullif({known}, {quoted(marker)})"
        if others and (2 * len(numbers) < len(others) or (self.is_binomial and len(others) <= 2)):
            success = next((label for label in others if label.lower() in _SUCCESSES), others[-1])
            return (
                f"Its values include {listing(map(quoted, others), 4)}. To model how often it is {quoted(success)}, "
                f"write {known} = {quoted(success)} before the ~, with the quotes doubled inside an SQL string."
            )
        unread = sorted(set(others) - set(numbers))
        formatted = _matching(pa.array(numbers, pa.string()), r"[^-\d.]")
        shown = f"One value is {quoted((unread or formatted or markers or numbers)[0])}."
        if unread:
            shown += " Mend such values, with nullif() if they mean missing."
        if self.is_binomial:
            return f"{shown} For proportions, write as.numeric({known}), and give the trials as weights."
        return f"{shown} {cast_advice(name, numbers, markers)}"


def _matching(labels: pa.Array, pattern: str) -> list[str]:
    import pyarrow.compute as pc

    return list(labels.filter(pc.match_substring_regex(labels, pattern)).to_pylist())
