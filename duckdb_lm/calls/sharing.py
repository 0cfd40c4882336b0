"""Several works on one source, each with a scan of its own, done in the same passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ..binding.scan import Column, Scan
from ..binding.schema import Asking, Question
from ..state.passes import Finished, side_by_side
from ..state.rows import Rows
from ..state.spec import Spec
from .work import Work, stages_of

T = TypeVar("T")


def asked_together(askings: Sequence[Asking[T]]) -> Asking[list[T]]:
    """Joins their questions, since each one nests the planned SQL deeper and DuckDB limits its depth."""
    steps = [_answered(asking, None) for asking in askings]
    while waiting := {k: step for k, step in enumerate(steps) if isinstance(step, Question)}:
        source = next(iter(waiting.values())).source
        asked = {k: question.expressions for k, question in waiting.items() if question.source == source}
        distinct = tuple(dict.fromkeys(sql for expressions in asked.values() for sql in expressions))
        answers = dict(zip(distinct, (yield Question(source, distinct)), strict=True))
        for k, expressions in asked.items():
            steps[k] = _answered(askings[k], [answers[sql] for sql in expressions])
    return [step.result for step in steps if isinstance(step, Finished)]


def _answered(asking: Asking[T], answers: list[str] | None) -> Question | Finished:
    try:
        return next(asking) if answers is None else asking.send(answers)
    except StopIteration as stop:
        return Finished(stop.value)


def shared(scans: Sequence[Scan], works: Sequence[Work[T]]) -> Work[list[T]]:
    """Every stage of each work must read its own scan. There are as many passes as the longest needs."""
    if len(works) == 1:
        return works[0].map(lambda result: [result])
    passes = None if any(work.loops for work in works) else max(len(work.stages) for work in works)
    return Work(stages_of(shared_scan(scans), passes), lambda: side_by_side([work.begin() for work in works]))


def shared_scan(scans: Sequence[Scan]) -> Scan:
    if len(scans) == 1:
        return scans[0]
    written = tuple(sql for scan in scans for sql in scan.written)
    return SharedScan(Spec((), ()), (), {}, {}, written=written, source=scans[0].source, scans=tuple(scans))


@dataclass(frozen=True, eq=False)
class SharedScan(Scan):
    """Reads once any column that several scans have."""

    scans: tuple[Scan, ...] = ()

    @cached_property
    def _numbering(self) -> dict[tuple[str, bool], int]:
        distinct = dict.fromkeys(column for scan in self.scans for column in _typed_columns(scan))
        return {column: number for number, column in enumerate(distinct)}

    @cached_property
    def _own_columns(self) -> list[list[int]]:
        return [[self._numbering[column] for column in _typed_columns(scan)] for scan in self.scans]

    @cached_property
    def number_places(self) -> list[dict[int, int]]:
        """For each scan, which column each of its numeric variables is."""
        pairs = zip(self.scans, self._own_columns, strict=True)
        return [{i: own[j] for i, j in scan.places[0].items()} for scan, own in pairs]

    @cached_property
    def columns(self) -> list[str]:
        return [sql for sql, _ in self._numbering]

    @cached_property
    def are_numbers(self) -> list[bool]:
        return [is_number for _, is_number in self._numbering]

    @cached_property
    def reorders(self) -> bool:
        return any(scan.reorders for scan in self.scans)

    def rows(self, columns: Sequence[Column], count: int) -> Rows:
        pairs = zip(self.scans, self._own_columns, strict=True)
        return Rows(count, [], {}, {}, sides=[scan.rows([columns[j] for j in own], count) for scan, own in pairs])


def _typed_columns(scan: Scan) -> list[tuple[str, bool]]:
    return list(zip(scan.columns, scan.are_numbers, strict=True))
