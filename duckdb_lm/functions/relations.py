"""Reads relations for Python's callers: the same binding and passes as in SQL, with no planned query."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike, fspath
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from ..engine.binding import Request, bind
from ..engine.csvfile import resolve_source
from ..engine.pump import Pump, StreamError
from ..engine.quoting import identifier
from ..engine.scan import Scan
from ..engine.schema import Asking, Schema
from ..formula.parser import Formula
from ..tasks import interruptibly, with_own_leash
from .frames import read_frame
from .passes import Consumer, Limits, Passes, consume, ends_briefly
from .shutdown import admit

T = TypeVar("T")
Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation


def limits_of(con: Connection) -> Limits:
    return Limits.of_settings(
        *con.execute("SELECT current_setting('threads'), current_setting('memory_limit')").fetchall()[0]
    )


def columns_of(relation: Relation) -> tuple[tuple[str, str], ...]:
    return tuple(zip(relation.columns, map(str, relation.types), strict=True))


@dataclass(frozen=True)
class Data:
    relation: Relation
    role: str
    is_csv: bool = False

    @staticmethod
    def of(data: Any, con: Connection, role: str = "data") -> "Data":
        if isinstance(data, Relation):
            return Data(data, role)
        if isinstance(data, str | PathLike) or data is None:
            source = _answer_on(con, resolve_source(data and fspath(data), role))
            return Data(_query(con, f"FROM {source.sql}"), role, source.reads_csv)
        return Data(read_frame(data, con), role)

    @cached_property
    def schema(self) -> Schema:
        return Schema(columns_of(self.relation), self.role)

    def bind(self, request: Request, formulas: tuple[Formula, ...], is_new: bool = False) -> Scan:
        scan = self.answer(bind(request, formulas, "", self.schema, is_new))
        return replace(scan, is_csv=self.is_csv)

    def answer(self, asking: Asking[T]) -> T:
        """Answers the binder's questions on one row of NULLs."""
        try:
            question = next(asking)
            while True:
                nulls = self.relation.limit(0).aggregate("any_value(COLUMNS(*))")
                question = asking.send(list(nulls.project(", ".join(question.expressions)).fetchall()[0]))
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]

    def run(self, passes: Passes[T], scan: Scan, limits: Limits) -> T:
        try:
            make = next(passes)
            while True:
                consumer = make()
                rows = _drain(self.relation.project(scan.select_list()), partial(_add, consumer, scan), limits)
                make = interruptibly(partial(passes.send, consumer), ends_briefly(scan, rows))
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]

    def map(
        self,
        scan: Scan,
        kept: Sequence[str],
        compute: Callable[[list[pa.Array]], pa.Array],
        limits: Limits,
        added: Sequence[str],
    ) -> list[list[pa.Array]]:
        """Batches, in the input's order, of the `kept` columns and the computed struct.

        `added` has select lists that give the rows the scan's constants.
        """
        relation, columns = self.relation, ", ".join([*map(identifier, kept), scan.select_list()])
        if scan.reorders:
            numbered = relation.project("*, row_number() OVER () AS _lm_place")
            for selected in (*added, f"{columns}, _lm_place"):
                numbered = numbered.project(selected)
            relation, columns = numbered.order("_lm_place ASC"), "* EXCLUDE (_lm_place)"
        batches: dict[int, list[pa.Array]] = {}

        def keep(number: int, batch: pa.RecordBatch) -> None:
            batches[number] = [*batch.columns[: len(kept)], compute(batch.columns[len(kept) :])]

        _drain(relation.project(columns), keep, limits)
        return [batches[number] for number in range(len(batches))]


def _answer_on(con: Connection, asking: Asking[T]) -> T:
    """Answers questions that are each over a source of one row."""
    try:
        question = next(asking)
        while True:
            [row] = _query(con, f"SELECT {', '.join(question.expressions)} FROM {question.source}").fetchall()
            question = asking.send(list(row))
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]


def _add(consumer: Consumer, scan: Scan, _: int, batch: pa.RecordBatch) -> None:
    consume(consumer, scan, batch.columns)


def _query(_lm_con: Connection, _lm_sql: str) -> Relation:
    """DuckDB looks for unknown tables among the calling function's variables, so these have odd names."""
    return _lm_con.sql(_lm_sql)


def _drain(relation: Relation, take: Callable[[int, pa.RecordBatch], None], limits: Limits) -> int:
    admit()
    try:
        return with_own_leash(Pump([relation], take, limits.threads).run)
    except StreamError as error:
        raise (duckdb.InterruptException if "interrupt" in str(error).lower() else duckdb.Error)(str(error)) from None
