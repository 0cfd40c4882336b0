"""What Python's callers give as data, as a source that the planned SQL can read."""

from dataclasses import dataclass, field
from functools import partial
from os import PathLike, fspath
from typing import Any

import duckdb
import pyarrow as pa

from ..binding.csvfile import resolve_source
from ..binding.schema import Question, Schema
from ..binding.sources import Source
from ..binding.totals import totals_problem
from ..errors import LmError
from ..state.passes import driven
from .frames import pandas_index, read_frame

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation

NAME = "_lm_data"  # of the relation, in SQL


@dataclass(frozen=True, kw_only=True)
class RelationSource(Source):
    relation: Relation
    index: Any = field(default=None, compare=False)  # of a pandas frame


def columns_of(relation: Relation) -> tuple[tuple[str, str], ...]:
    return tuple(zip(relation.columns, map(str, relation.types), strict=True))


def connection_of(relation: Relation) -> Connection:
    return relation._con  # type: ignore[attr-defined, no-any-return]


def relation_of(source: Source) -> Relation:
    assert isinstance(source, RelationSource)
    return source.relation


def index_of(source: Source) -> Any:
    assert isinstance(source, RelationSource)
    return source.index


def as_source(
    relation: Relation, role: str = "data", is_external: bool = False, csv_path: str | None = None, index: Any = None
) -> Source:
    schema = Schema(columns_of(relation), role)
    return RelationSource(NAME, is_external, csv_path, schema=schema, relation=relation, index=index)


def source_of(given: Any, con: Connection, role: str = "data") -> Source:
    """From a relation, a data frame, an Arrow table, or text as in SQL, which is read on `con`."""
    if isinstance(given, Relation):
        return as_source(given, role)
    if isinstance(given, str | PathLike) or given is None:
        source = driven(resolve_source(given and fspath(given), role), partial(_answer, con))
        if source.census:
            _check_totals(con, source.census)
        return as_source(_query(con, f"FROM {source.sql}"), role, source.is_external, source.csv_path)
    is_stream = isinstance(given, pa.RecordBatchReader) or type(given).__name__ == "LazyFrame"
    return as_source(read_frame(given, con), role, not is_stream, index=pandas_index(given))


def _check_totals(con: Connection, query: str) -> None:
    try:
        [(census,)] = _query(con, query).fetchall()
    except duckdb.InvalidInputException as error:
        raise LmError(str(error).removeprefix("Invalid Input Error: ")) from None
    if problem := totals_problem(census):
        raise LmError(problem)


def _answer(con: Connection, question: Question) -> list[Any]:
    """Of a question over a source of one row."""
    [row] = _query(con, f"SELECT {', '.join(question.expressions)} FROM {question.source}").fetchall()
    return list(row)


def _query(_lm_con: Connection, _lm_sql: str) -> Relation:
    """DuckDB looks for unknown tables among the calling function's variables, so these have odd names."""
    return _lm_con.sql(_lm_sql)
