"""Work is a series of passes. It is described before it is done, so that SQL can be written to drive it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from ..binding.grid import Grid
from ..binding.scan import Scan
from ..state.passes import Passes, without_passes

T = TypeVar("T")
U = TypeVar("U")


@dataclass(frozen=True)
class Loop:
    """One pass over a scan, and then as many more as the work asks for."""

    scan: Scan


# What one stage of the SQL reads. The rows of a grid are its pass's own.
Stage = Scan | Loop | Grid


def stages_of(scan: Scan, passes: int | None) -> tuple[Stage, ...]:
    return (Loop(scan),) if passes is None else (scan,) * passes


def scan_of(stage: Stage) -> Scan:
    return stage if isinstance(stage, Scan) else stage.scan


@dataclass(frozen=True)
class Work(Generic[T]):
    stages: tuple[Stage, ...]  # all of one scan, but for any grid
    begin: Callable[[], Passes[T]]

    @staticmethod
    def done(result: U) -> "Work[U]":
        return Work((), partial(without_passes, result))

    @property
    def loops(self) -> bool:
        return any(isinstance(stage, Loop) for stage in self.stages)

    def then(self, stages: tuple[Stage, ...], more: Callable[[T], Passes[U]]) -> "Work[U]":
        def begin() -> Passes[U]:
            return (yield from more((yield from self.begin())))

        if self.loops:  # the loop makes any further passes over its scan
            stages = tuple(stage for stage in stages if isinstance(stage, Grid))
        return Work((*self.stages, *stages), begin)

    def map(self, function: Callable[[T], U]) -> "Work[U]":
        return self.then((), lambda result: without_passes(function(result)))
