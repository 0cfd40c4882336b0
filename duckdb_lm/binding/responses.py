"""Responses that are not simply numbers: cbind() and an ENUM in a binomial family, and text, which is refused."""

from dataclasses import dataclass

import pyarrow as pa

from ..errors import LmError, listing, shorten
from ..formula.tokens import Span
from ..formula.variables import called
from ..state.levelcheck import MISSING, NUMBER, QUANTITY, cast_advice, quoted
from .quoting import literal

_SUCCESSES = ("yes", "y", "true", "t", "1")


def counts_of(response: Span, is_binomial: bool) -> list[Span]:
    """The successes and failures of cbind(), or nothing for another response."""
    if called(response) != "cbind":
        return []
    counts = response[2:-1].split(",")
    if is_binomial and len(counts) == 2 and all(each.tokens for each in counts):
        return counts
    if is_binomial:
        raise response.error("Here cbind() takes two counts, as in cbind(successes, failures).")
    right = response.source[response.tokens[-1].start + 1 :].strip()
    listed = shorten(", ".join(literal(f"{each.text} {shorten(right, 60)}") for each in counts), 300)
    raise response.error(
        f"A model has one response. In SQL, lm fits a list of formulas in one scan: [{listed}]. "
        "For successes and failures, use glm with family := 'binomial'."
    )


def share_and_trials(successes: str, failures: str) -> tuple[str, str]:
    """SQL, from that of two doubles. A negative count gives a share outside the range, in a row that has trials."""
    trials = f"(system.main.abs({successes}) + system.main.abs({failures}))"
    has_no_share = f"{trials} IN (0, 'inf'::DOUBLE)"  # such a row is not missing
    share = f"CASE WHEN {successes} < 0 OR {failures} < 0 THEN -1e0 WHEN {has_no_share} THEN 0e0"
    return f"{share} ELSE ({successes}) / {trials} END", trials


@dataclass(frozen=True)
class TextResponse:
    """The right advice depends on the values, so the refusal waits for the first rows."""

    span: Span
    sql: str
    is_binomial: bool

    def error(self, values: pa.Array) -> LmError:
        name = shorten(self.span.text, 60)
        advice = self._advice(name, values.drop_null().unique().sort())
        return self.span.error(f"{name} has type VARCHAR, but the response must be a number. {advice}")

    def enum_error(self, labels: tuple[str, ...]) -> LmError:
        name = shorten(self.span.text, 60)
        wanted = "one of two levels" if self.is_binomial else "a number"
        advice = self._advice(name, pa.array(labels, pa.string()))
        return self.span.error(
            f"{name} is an ENUM of {len(labels):,} levels, but the response must be {wanted}. {advice}"
        )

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
