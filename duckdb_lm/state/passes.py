"""A *pass* reads every row once, into states that merge.

    start    an empty state
    add      takes a batch of rows into a state
    merge    takes one state into another
    finish   gives the pass's result, from the state of all the rows

The pass itself holds only parameters, and never changes. It and its states can be pickled. So a *driver* may split the
rows among any threads or machines. The driver alone keeps the states, counts their memory, and notes which rows
it saw, so that passes that differ are refused.

Whatever needs several passes is a generator. It yields each pass, and is sent its result:

    sums = yield from LevelSums(...).read()
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from .rows import Rows

S = TypeVar("S")
R = TypeVar("R")


class Size(NamedTuple):
    nbytes: float
    cause: str  # of most of them, for an error


class Shortcut(Protocol):
    """A C function that takes a vector of doubles into a state, where DuckDB has them."""

    address: int  # it takes the words, the addresses of the scan's columns and a count, and returns whether it could
    words: int


class Pass(ABC, Generic[S, R]):
    row_cost = 1  # multiply-adds, where they may be many
    row_bytes = 0  # the most that one row can add to a state, where that may be much
    own_rows: Any = None  # a lookup, if the pass reads that and not the data

    @abstractmethod
    def start(self) -> S: ...

    @abstractmethod
    def add(self, state: S, rows: Rows) -> None:
        """The arrays are lent only for the call."""

    @abstractmethod
    def merge(self, state: S, other: S) -> None:
        """It may take the other's arrays, which is not used again."""

    @abstractmethod
    def finish(self, state: S) -> R: ...

    @abstractmethod
    def size(self, state: S) -> Size: ...

    def shortcut(self, state: S, numbers: Mapping[int, int], covariates: Sequence[int]) -> Shortcut | None:
        """Into an empty state. The arguments are the places in the scan of the numeric variables and the covariates."""
        return None

    def read(self) -> "Passes[R]":
        return (yield self)  # type: ignore[no-any-return]


Passes = Generator[Pass[Any, Any], Any, R]


@dataclass(frozen=True)
class Finished:
    result: Any


def advance(steps: Generator[S, Any, Any], reply: Any = None) -> S | Finished:
    """Gives a generator the reply to its last step, such as the result of a pass, if it has had one."""
    try:
        return steps.send(reply)
    except StopIteration as stop:
        return Finished(stop.value)


def driven(steps: Generator[S, Any, R], reply_to: Callable[[S], Any]) -> R:
    """What a generator returns, once each of its steps has had its reply."""
    step = advance(steps)
    while not isinstance(step, Finished):
        step = advance(steps, reply_to(step))
    return step.result  # type: ignore[no-any-return]


def without_passes(result: R) -> Passes[R]:
    yield from ()
    return result


class Altered(Pass[S, R]):
    """A pass whose rows are changed on their way to it."""

    def __init__(self, inner: Pass[S, R], alter: Callable[[Rows], Rows]) -> None:
        self.row_cost = inner.row_cost
        self.row_bytes = inner.row_bytes
        self.own_rows = inner.own_rows
        self._inner = inner
        self._alter = alter

    def start(self) -> S:
        return self._inner.start()

    def add(self, state: S, rows: Rows) -> None:
        self._inner.add(state, self._alter(rows))

    def merge(self, state: S, other: S) -> None:
        self._inner.merge(state, other)

    def finish(self, state: S) -> R:
        return self._inner.finish(state)

    def size(self, state: S) -> Size:
        return self._inner.size(state)


def altered(passes: Passes[R], alter: Callable[[Rows], Rows]) -> Passes[R]:
    step = advance(passes)
    while isinstance(step, Pass):
        step = advance(passes, (yield Altered(step, alter)))
    return step.result  # type: ignore[no-any-return]


class Together(Pass[list[Any], list[Any]]):
    """Several passes in one."""

    def __init__(self, passes: Sequence[Pass[Any, Any]]) -> None:
        assert all(each.own_rows is None for each in passes)
        self.row_cost = sum(each.row_cost for each in passes)
        self.row_bytes = sum(each.row_bytes for each in passes)
        self._passes = passes

    def start(self) -> list[Any]:
        return [each.start() for each in self._passes]

    def add(self, state: list[Any], rows: Rows) -> None:
        for each, own in zip(self._passes, state, strict=True):
            each.add(own, rows)

    def merge(self, state: list[Any], other: list[Any]) -> None:
        for each, own in zip(self._passes, state, strict=True):
            each.merge(own, other.pop(0))

    def finish(self, state: list[Any]) -> list[Any]:
        return [each.finish(state.pop(0)) for each in self._passes]

    def size(self, state: list[Any]) -> Size:
        return total_size([each.size(own) for each, own in zip(self._passes, state, strict=True)])


def total_size(sizes: Sequence[Size]) -> Size:
    return Size(sum(each.nbytes for each in sizes), max(sizes).cause)


def together(works: Sequence[Passes[Any]]) -> Passes[list[Any]]:
    """In as many passes as the longest needs."""
    if len(works) == 1:
        return [(yield from works[0])]
    steps = list(map(advance, works))
    while going := {k: step for k, step in enumerate(steps) if isinstance(step, Pass)}:
        results = yield Together(list(going.values()))
        for k in going:
            steps[k] = advance(works[k], results.pop(0))
    return [step.result for step in steps if isinstance(step, Finished)]


def side_by_side(works: Sequence[Passes[R]]) -> Passes[list[R]]:
    """As `together`, where each work reads its own one of the rows' `views`."""
    return together([altered(work, _View(k)) for k, work in enumerate(works)])


@dataclass(frozen=True)
class _View:
    position: int

    def __call__(self, rows: Rows) -> Rows:
        return rows.views[self.position]
