"""One call of a table function, from SQL or from Python, and what its recipe makes of it.

That is *work*: a series of passes, described before it is done, so that SQL can be written to drive it.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from typing import Any, Generic, TypeVar

import pyarrow as pa

from ..binding.csvfile import open_source
from ..binding.grid import Grid
from ..binding.keys import COMPUTE_FIRST
from ..binding.quoting import identifier
from ..binding.request import Request
from ..binding.scan import Scan
from ..binding.schema import Asking, Schema
from ..binding.sources import Source
from ..binding.sqltypes import Key
from ..catalog.functions import FUNCTIONS, Function
from ..catalog.kinds import Trait
from ..errors import LmError, shorten
from ..formula.parser import Formula
from ..formula.tokens import lower_ascii
from ..kernels.simd import Array
from ..model.fit import Fit
from ..state.passes import Passes, without_passes
from ..state.rows import Rows
from .arguments import read_arguments, request_of
from .results import Result

T = TypeVar("T")
U = TypeVar("U")

_PACKAGE = __name__.partition(".")[0]
Keys = Sequence[tuple[str, Key]]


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


@dataclass(frozen=True)
class Fitting:
    """How a call comes by its fit."""

    work: Work[Fit]
    keys: Keys
    scan: Scan | None = None  # of the fitted rows. Stored models have none
    formulas: tuple[Formula, ...] = ()  # as they were read for those rows
    fit: Fit | None = None  # if there is no work left, as for a Python model
    schema: Schema | None = None  # of the fitted rows, kept even when they are gone

    @property
    def is_instant(self) -> bool:
        """Whether there is one model of a few columns, whatever the rows hold."""
        return bool(self.scan and not self.keys and self.scan.spec.is_slight and not self.scan.spec.factors)

    def done(self, fit: Fit) -> "Fitting":
        return replace(self, work=Work.done(fit), fit=fit)


@dataclass(frozen=True)
class Call:
    function: Function
    arguments: Mapping[str, Any]  # checked, and with every default
    request: Request
    fitting: Fitting | None = None  # from Python, which fits once for many calls

    @staticmethod
    def of(name: str, given: Mapping[str, Any]) -> "Call":
        arguments = read_arguments(FUNCTIONS[name], given)
        return Call(FUNCTIONS[name], arguments, request_of(arguments))

    def check(self, traits: Trait) -> None:
        """Refuses a model of these traits, and of those that the arguments give it, if it lacks what the call needs."""
        if self.request.se != "classical":
            traits |= Trait.ROBUST
        self.function.check(traits, self.arguments)

    def output(self) -> "Asking[ModelRows | InputRows]":
        return resolve(self.function.recipe)(self)  # type: ignore[no-any-return]

    def open(self, argument: str) -> Asking[Source]:
        given = self.arguments[argument]
        return given if isinstance(given, Source) else (yield from open_source(given, argument))

    def statistic(self, **known: Any) -> Callable[..., Any]:
        """With its arguments but the first. `known` adds to the call's, or takes their place."""
        statistic = resolve(self.function.statistic)
        values = {**self.arguments, "columns": self.function.columns, **known}
        return partial(statistic, **{name: values[name] for name in _later_parameters(statistic)})

    def column_names(self, taken: Iterable[str]) -> list[str]:
        """Of the computed columns, which must differ from those of the columns before them."""
        lowered = [lower_ascii(name) for name in taken]
        names = [self.computed_name(column, lowered) for column in self.function.columns]
        for position, name in enumerate(lowered):
            if name in lowered[:position]:
                raise LmError(f"The result would have two columns named {shorten(name)}. Name it only once.")
        return names

    def computed_name(self, column: str, taken: Iterable[str]) -> str:
        prefix: str = self.arguments["prefix"]
        name = prefix + column
        if lower_ascii(name) in map(lower_ascii, taken):
            raise LmError(
                f"{self.function.name} adds a column {shorten(name)}, and there already is one of that name. "
                f"Tell them apart with prefix := '{'new_' if prefix == 'lm_' else 'lm_'}'."
            )
        return name


@dataclass(frozen=True)
class ModelRows:
    """Rows that are computed from the models."""

    work: Work[Result]
    leading: Keys  # the group keys, and any labels
    is_instant: bool = False  # whether all that follows a pass takes no time, however many rows there are


@dataclass(frozen=True)
class RowFunction:
    """Gives rows their results: [column, row] with NaN for NULL, or an Arrow list for each row."""

    scan: Scan
    apply: Callable[[Rows], Array | pa.Array]
    lookup: pa.StructArray | None  # the constants that the rows' expressions need, for each group


@dataclass(frozen=True)
class InputRows:
    """The rows of an input, with columns computed for each."""

    work: Work[RowFunction]
    scan: Scan
    keys: Keys  # of the models
    kept: Sequence[str]  # the input's columns that come before the computed ones
    is_instant: bool = False
    shows_keys: bool = False  # whether a name in `kept` may be that of an expression in group_by

    def kept_sql(self) -> list[str]:
        """A select list for the `kept` columns."""
        computed = {key.name: key for key in self.scan.computed_keys if self.shows_keys}
        for key in computed.values():
            if key.is_volatile:
                raise LmError(f"group_by: {shorten(key.name)} changes each time that it is computed. {COMPUTE_FIRST}")
        return [
            f"{computed[name].sql} AS {identifier(name)}" if name in computed else identifier(name)
            for name in self.kept
        ]


@cache
def resolve(place: str) -> Any:
    """The code that the catalog names."""
    module, _, name = place.rpartition(".")
    return getattr(import_module(f"{_PACKAGE}.{module}"), name)


@cache
def _later_parameters(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)[1:]
