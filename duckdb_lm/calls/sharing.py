"""Several works on one source, each with a scan of its own, done in the same passes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from ..binding.scan import Column, Scan
from ..state.rows import Rows
from ..state.spec import Spec
from .work import Consumer, Finished, Input, Loop, Passes, Work, advance

T = TypeVar("T")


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
    steps = list(map(advance, works))
    while consumers := {k: step for k, step in enumerate(steps) if not isinstance(step, Finished)}:
        yield _Consumers(consumers)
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
