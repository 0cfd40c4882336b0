"""The columns of a source, and questions about them that only the calling query can answer."""

import re
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

from ..errors import LmError, nearest, shorten
from ..formula.lookalikes import stata_spelling
from ..formula.sqltext import lexemes

T = TypeVar("T")
NO_SOURCE = "(SELECT 0)"  # for a question that reads no columns


@dataclass(frozen=True)
class Question:
    """Text-valued expressions over a source that DuckDB can evaluate while binding, without reading a row."""

    source: str
    expressions: tuple[str, ...]


Asking = Generator[Question, list[str], T]

ALL_TYPES = "typeof(struct_pack(*COLUMNS(*)))"


@dataclass(frozen=True)
class Schema:
    columns: tuple[tuple[str, str], ...]  # name and type
    role: str = "data"

    @cached_property
    def _by_name(self) -> dict[str, tuple[str, str]]:
        return {name.lower(): (name, sql_type) for name, sql_type in self.columns} | {
            column[0]: column for column in self.columns
        }

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    def get(self, name: str) -> tuple[str, str] | None:
        return self._by_name.get(name) or self._by_name.get(name.lower())

    def missing(self, name: str) -> str:
        """The message for a column that is not there."""
        if self.get(name.partition(".")[2]) and (spelling := stata_spelling(name)):
            gaps = " That counts rows, so first add a row for each missing period." if "OVER" in spelling else ""
            advice = f"If that is Stata's notation, write {spelling}.{gaps}"
            return f"There is no column {shorten(name)} in {self.role}. {advice}"
        message = f"There is no column {shorten(name)} in {self.role}. {nearest(name, self.names, 'columns')}"
        if len(self.columns) == 1 or any(re.fullmatch(r"column\d+", each) for each in self.names):
            message += (
                " If it is a CSV file, its header or delimiter was not found, as when a title or another line has "
                "too few fields: see read_csv()'s skip, delim and null_padding."
            )
        return message

    def column(self, name: str, argument: str) -> tuple[str, str]:
        if (found := self.get(name)) is None:
            raise LmError(f"{argument}: {self.missing(name)}")
        return found


NO_COLUMNS = Schema(())


def ask_schema(source: str, role: str) -> Asking[Schema]:
    [text] = yield Question(source, (ALL_TYPES,))
    return read_schema(text, role)


@lru_cache(maxsize=64)
def read_schema(struct_type: str, role: str) -> Schema:
    """From `STRUCT(a INTEGER, "b c" DECIMAL(5,2))`. duckdb.sqltype would need a connection, which may be busy."""
    inside = lexemes(struct_type)[2:]
    fields = []
    depth = 0
    name = 0  # where the field begins
    for at, lexeme in enumerate(inside):
        if depth == 0 and lexeme.text in (",", ")"):
            fields.append((inside[name].value, struct_type[inside[name + 1].start : lexeme.start]))
            name = at + 1
        depth += {"(": 1, ")": -1}.get(lexeme.text, 0)
    return Schema(tuple(fields), role)


@lru_cache(maxsize=16)
def enum_labels(sql_type: str) -> tuple[str, ...]:
    return tuple(each.value for each in lexemes(sql_type) if each.kind == "string")
