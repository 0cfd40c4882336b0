"""What translating an expression gives: its SQL, and the parts that other rows must take from the fit."""

import hashlib
from dataclasses import dataclass

from ..formula.tokens import Span
from ..state.learnt.polynomials import Scale


def _placeholder(role: str, key: str) -> str:
    """A digest, since keys can differ in letter case alone and column names cannot."""
    return f"_lm_{role}_{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:16]}"


@dataclass(frozen=True)
class NestedScale:
    """A scale() inside an expression."""

    key: str
    label: str
    sql: str  # of its argument, a DOUBLE
    transform: Scale

    @property
    def centre_column(self) -> str:
        return _placeholder("centre", self.key)

    @property
    def spread_column(self) -> str:
        return _placeholder("spread", self.key)


@dataclass(frozen=True)
class Window:
    """A window call that the user wrote."""

    key: str
    label: str
    sql: str
    type: str | None  # None if only the calling query knows

    @property
    def column(self) -> str:
        """A DOUBLE if the call gives a number, and otherwise of the call's type."""
        return _placeholder("window", self.key)


@dataclass(frozen=True)
class Translation:
    sql: str
    columns: frozenset[str]
    is_windowed: bool
    scales: tuple[NestedScale, ...]  # inner ones first
    windows: tuple[Window, ...]  # the outermost
    anchored: Span | None  # the first window that depends on its whole partition, or counts from the first row
    learnt_sql: str  # with each learnt scale() as (x - centre_column) / spread_column
    grid_sql: str  # likewise, and with each window as its column
    grid_columns: frozenset[str]  # the source's columns in grid_sql
    counted_units: tuple[str, ...]  # of the argument of each as.numeric() and epoch()
