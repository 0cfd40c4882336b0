"""Refuses text columns that were surely meant as numbers, since as factors they would give another model."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa

from ..errors import LmError, brief
from ..linalg.lanes import Array
from ..linalg.numbering import grown
from .state import State

_DIGITS = r"\d[\d.,'\x{a0}\x{202f}]*|\d{1,3}( \d{3})+([.,]\d+)?|[.,]\d+"
_NUMBER = rf"^\s*[-+(]?\s?[$€£]?\s?[-+]?({_DIGITS})([eE][-+]?\d+)?\s?[%€$£)]?\s*$"
_NOT_A_NUMBER = r"^\d+\.\d+\.\d{1,2}$|^\d{1,3}(\.\d{1,3}){3}$"  # versions and addresses
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"(?i)^\s*(\d{{1,4}}[-/. ]+(\d\d?|{_MONTH})[-/., ]+\d{{1,4}}|{_MONTH}[. ]+\d\d?,? \d{{2,4}})([ T].*)?\s*$"


def check_text(state: State, from_csv: bool) -> None:
    """In a CSV file, so are dates that the reader left as text, and levels split by stray spaces."""
    for f, counts in enumerate(state.level_rows[: state.spec.coded]):
        factor = state.spec.factor(f)
        if not counts.any() or not factor.is_column:
            continue
        labels = state.levels[f].labels()
        rows = grown(counts, len(labels))[: len(labels), 0]
        matches = partial(_matches, labels, rows)
        name = brief(factor.label, 40)
        if from_csv and (padded := matches(r"^\s|\s$")).any():
            _check_spaces(name, labels.filter(rows > 0).to_pylist(), labels.filter(padded).to_pylist())
        if 2 * rows[matches(r"\d")].sum() <= rows.sum():
            continue
        keep = f"or write factor({name}) if its values are categories."
        if from_csv and 2 * rows[dates := matches(_DATE)].sum() > rows.sum():
            if (others := ~dates & (rows > 0)).any():
                raise LmError(
                    f"{name} is text, but most values are dates (one is '{brief(labels[others.argmax()], 40)}'). "
                    f"Filter out such rows and cast it, as in try_cast({name} AS DATE), {keep}"
                )
            raise LmError(
                f"{name} was read as text, but holds dates such as '{brief(labels[dates.argmax()], 40)}'. Give their "
                f"format, as in read_csv(path, dateformat = '%d.%m.%Y'), or use strptime(); {keep}"
            )
        numbers, odd = matches(_NUMBER) & ~matches(_NOT_A_NUMBER), ~matches(r"^\d+$") & (rows > 0)
        if 2 * rows[numbers].sum() > rows.sum() and odd.any():
            shown = brief(labels[(odd & ~numbers if (odd & ~numbers).any() else odd).argmax()], 40)
            reading = " read_csv() has nullstr and decimal_separator for this." if from_csv else ""
            raise LmError(
                f"{name} is text, but most of its values are numbers (one value is '{shown}'). "
                f"Cast it, as in try_cast({name} AS DOUBLE), {keep}{reading}"
            )


def _check_spaces(name: str, levels: list[str], padded: list[str]) -> None:
    counts = Counter(level.strip() for level in levels)
    for level in (each for each in padded if counts[each.strip()] > 1):
        raise LmError(
            f"{name} has levels that differ only in spaces, such as '{brief(level, 40)}'. "
            f"Write trim({name}), or factor({name}) to keep them apart."
        )


def _matches(labels: pa.Array, rows: Array, pattern: str) -> Array:
    import pyarrow.compute as pc

    return np.asarray(pc.match_substring_regex(labels, pattern).fill_null(False).to_numpy(False) & (rows > 0))
