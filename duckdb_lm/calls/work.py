"""Work is a series of passes over rows. It is described before it is done, so that SQL can be written to drive it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from ..binding.grid import Grid
from ..binding.scan import Scan
from ..binding.schema import Schema
from ..binding.sources import Source
from ..state.rows import Rows
from .limits import Limits as Limits

T = TypeVar("T")
U = TypeVar("U")


class Consumer(Protocol):
    row_cost: int  # multiply-adds, where they may be many

    def add(self, rows: Rows) -> None:
        """May be called from several threads at once. The arrays are lent only for the call."""


class Shortcut(Protocol):
    """A C function that takes a vector of doubles where it lies. A consumer's `shortcut` may give a thread one."""

    address: int  # it takes the state, the addresses of the scan's columns and a count, and returns whether it could
    state: int

    def close(self) -> None: ...


# Yields a consumer for each pass, and goes on when that has seen every row.
Passes = Generator[Consumer, None, T]


@dataclass(frozen=True)
class Data:
    """A source whose columns are known."""

    source: Source
    schema: Schema


@dataclass(frozen=True)
class Input:
    """A source, and what is read from it."""

    source: Source
    schema: Schema
    scan: Scan


@dataclass(frozen=True)
class Loop:
    """One pass over an input, and then as many more as the work asks for."""

    input: Input


# What one stage of the SQL reads. The rows of a grid come from the pass's own consumer.
Stage = Input | Loop | Grid


@dataclass(frozen=True)
class Work(Generic[T]):
    stages: tuple[Stage, ...]  # all of one input, but for any grid
    begin: Callable[[], Passes[T]]

    @staticmethod
    def done(result: U) -> "Work[U]":
        return Work((), lambda: _without_passes(result))

    def then(self, stages: tuple[Stage, ...], more: Callable[[T], Passes[U]]) -> "Work[U]":
        def begin() -> Passes[U]:
            return (yield from more((yield from self.begin())))

        if any(isinstance(stage, Loop) for stage in self.stages):  # which makes any further passes over its input
            stages = tuple(stage for stage in stages if isinstance(stage, Grid))
        return Work((*self.stages, *stages), begin)

    def map(self, function: Callable[[T], U]) -> "Work[U]":
        return self.then((), lambda result: _without_passes(function(result)))


def _without_passes(result: T) -> Passes[T]:
    yield from ()
    return result


@dataclass(frozen=True)
class Finished:
    result: Any


def advance(passes: Passes[Any]) -> Consumer | Finished:
    try:
        return next(passes)
    except StopIteration as stop:
        return Finished(stop.value)
