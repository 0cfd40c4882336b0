"""Several works on one source, each with a scan of its own, done in the same passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from ..binding.scan import Column, Scan
from ..binding.schema import Asking, Question
from ..state.rows import Rows
from ..state.spec import Spec
from .work import Consumer, Finished, Input, Loop, Passes, Work, advance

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


def shared(inputs: Sequence[Input], works: Sequence[Work[T]]) -> Work[list[T]]:
    """Every stage of each work must read its own input. There are as many passes as the longest needs."""
    if len(works) == 1:
        return works[0].map(lambda result: [result])
    rows = shared_input(inputs)
    loops = any(isinstance(stage, Loop) for work in works for stage in work.stages)
    stages = (Loop(rows),) if loops else (rows,) * max(len(work.stages) for work in works)
    return Work(stages, lambda: in_step([work.begin() for work in works]))


def shared_input(inputs: Sequence[Input]) -> Input:
    if len(inputs) == 1:
        return inputs[0]
    scans = tuple(each.scan for each in inputs)
    written = tuple(sql for scan in scans for sql in scan.written)
    scan = SharedScan(Spec((), ()), (), {}, {}, written=written, is_csv=scans[0].is_csv, scans=scans)
    return Input(inputs[0].source, inputs[0].schema, scan)


def in_step(works: Sequence[Passes[T]]) -> Passes[list[T]]:
    """For works that each read their own part of a shared scan."""
    return _in_step(works, _Consumers)


def together(works: Sequence[Passes[T]]) -> Passes[list[T]]:
    """For works that all read one plain scan."""
    return _in_step(works, _SameRows)


def _in_step(works: Sequence[Passes[T]], combined: Callable[[Mapping[int, Consumer]], Consumer]) -> Passes[list[T]]:
    steps = list(map(advance, works))
    while consumers := {k: step for k, step in enumerate(steps) if not isinstance(step, Finished)}:
        yield combined(consumers)
        steps = [advance(works[k]) if k in consumers else step for k, step in enumerate(steps)]
    return [step.result for step in steps if isinstance(step, Finished)]


@dataclass
class SharedRows(Rows):
    each: list[Rows] = field(default_factory=list)  # by scan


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
        return SharedRows(count, [], {}, {}, each=[scan.rows([columns[j] for j in own], count) for scan, own in pairs])


def _typed_columns(scan: Scan) -> list[tuple[str, bool]]:
    return list(zip(scan.columns, scan.are_numbers, strict=True))


class _Consumers:
    def __init__(self, consumers: Mapping[int, Consumer]) -> None:
        self._consumers = consumers  # by scan
        self.row_cost = sum(consumer.row_cost for consumer in consumers.values())

    def add(self, rows: Rows) -> None:
        assert isinstance(rows, SharedRows)
        for k, consumer in self._consumers.items():
            consumer.add(rows.each[k])


class _SameRows:
    def __init__(self, consumers: Mapping[int, Consumer]) -> None:
        self._consumers = list(consumers.values())
        self.row_cost = sum(consumer.row_cost for consumer in self._consumers)

    def add(self, rows: Rows) -> None:
        for consumer in self._consumers:
            consumer.add(rows)
