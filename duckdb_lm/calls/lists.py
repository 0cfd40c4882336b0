"""Fits each of a list of formulas as if alone. Each has a scan of its own, and they share their passes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from ..binding.request import Request
from ..binding.scan import Column, Scan
from ..binding.schema import Asking, Question
from ..errors import LmError, shorten
from ..model.estimators import estimator_for
from ..model.fit import Fit, traits_of
from ..model.least_squares import Accumulated, Accumulating
from ..state.passes import Finished, Passes, Shortcut, Together, advance, side_by_side
from ..state.responses import RESPONSE, cut, joint_spec, right_side
from ..state.rows import Rows
from ..state.spec import Spec
from .call import Call, Keys, Work, stages_of
from .fitting import bind_source, estimation, named_keys, problem_of, scoring

T = TypeVar("T")

_LARGEST = 1e150  # a larger response might overflow, which would spoil the others
_MOST_RESPONSES = 24  # in one state, whose cost for a row grows with the square of its width


def asked_together(askings: Sequence[Asking[T]]) -> Asking[list[T]]:
    """Joins their questions, since each one nests the planned SQL deeper and DuckDB limits its depth."""
    steps = list(map(advance, askings))
    while waiting := {k: step for k, step in enumerate(steps) if isinstance(step, Question)}:
        source = next(iter(waiting.values())).source
        asked = {k: question.expressions for k, question in waiting.items() if question.source == source}
        distinct = tuple(dict.fromkeys(sql for expressions in asked.values() for sql in expressions))
        answers = dict(zip(distinct, (yield Question(source, distinct)), strict=True))
        for k, expressions in asked.items():
            steps[k] = advance(askings[k], [answers[sql] for sql in expressions])
    return [step.result for step in steps if isinstance(step, Finished)]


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
        return Rows(count, [], {}, {}, views=[scan.rows([columns[j] for j in own], count) for scan, own in pairs])


def _typed_columns(scan: Scan) -> list[tuple[str, bool]]:
    return list(zip(scan.columns, scan.are_numbers, strict=True))


def fit_each(call: Call) -> Asking[tuple[Work[list[Fit]], Keys]]:
    """The fits in the order of the formulas, and their group keys."""
    if call.arguments["models"] is not None:
        raise LmError("Stored models have their own formulas, so models cannot go with a list. Leave the list out.")
    source = yield from call.open("data")
    request = call.request
    scans = yield from asked_together(
        [bind_source(replace(request, formulas=(each,)), source) for each in request.formulas]
    )
    for scan in scans:
        call.check(traits_of(scan.spec))
    batches = _by_right_side(scans)
    pairs = [_fitting([scans[k] for k in batch], request) for batch in batches]
    work = shared([scan for scan, _ in pairs], [work for _, work in pairs])

    def as_listed(results: list[list[Fit]]) -> list[Fit]:
        fits = {k: fit for batch, own in zip(batches, results, strict=True) for k, fit in zip(batch, own, strict=True)}
        return [fits[k] for k in range(len(scans))]

    return work.map(as_listed), named_keys(request.group_by, scans[0])


def _by_right_side(scans: Sequence[Scan]) -> list[list[int]]:
    """The positions of the formulas that are to share each state."""
    alike: dict[Hashable, list[int]] = {}
    for k, scan in enumerate(scans):
        side = right_side(scan.spec)
        predictors = tuple(sql for i, sql in scan.numbers.items() if i != RESPONSE)
        alike.setdefault(k if side is None else (side, predictors), []).append(k)
    return [own[k : k + _MOST_RESPONSES] for own in alike.values() for k in range(0, len(own), _MOST_RESPONSES)]


def _fitting(scans: Sequence[Scan], request: Request) -> tuple[Scan, Work[list[Fit]]]:
    """Of one formula, or of several with the same right side."""
    scan = shared_scan(scans)
    if isinstance(scan, SharedScan):
        work = Work((scan,), _Responses(scan).read).map(_with_rows)
    else:
        work = estimation(request, scan).map(lambda fit: _with_rows([fit]))
    if request.se == "classical":
        return scan, work

    def with_errors(fits: list[Fit]) -> Passes[list[Fit]]:
        passes = [scoring(own, request, fit) for fit, own in zip(fits, scans, strict=True)]
        return (yield from side_by_side(passes)) if len(passes) > 1 else [(yield from passes[0])]

    return scan, work.then((scan,), with_errors)


def _with_rows(fits: list[Fit]) -> list[Fit]:
    for fit in fits:
        try:
            fit.with_rows()
        except LmError as error:
            raise LmError(f"In '{shorten(fit.part.spec.model.text)}': {error}") from None
    return fits


class _Responses(Together):
    """The first state takes the rows that have every response. Each formula has its own for the other rows."""

    def __init__(self, scan: SharedScan) -> None:
        self._number_places = scan.number_places
        self._spec = joint_spec([each.spec for each in scan.scans])
        self._joint = Accumulating(replace(problem_of(scan.scans[0]), spec=self._spec))
        self._own = [Accumulating(problem_of(each)) for each in scan.scans]
        self._first_added = len(scan.scans[0].spec.variables)
        super().__init__([self._joint, *self._own])
        self.row_cost = self._joint.row_cost

    def add(self, state: list[Accumulated], rows: Rows) -> None:
        responses = [each.numbers[RESPONSE] for each in rows.views]
        first = rows.views[0]
        joint = replace(first, numbers=first.numbers | dict(enumerate(responses[1:], self._first_added)))
        if all(y.min(initial=0) > -_LARGEST and y.max(initial=0) < _LARGEST for y in responses):
            self._joint.add(state[0], joint)
            return
        has_all = np.asarray((np.abs(responses) < _LARGEST).all(axis=0))
        self._joint.add(state[0], joint, among=has_all)
        for each, own, view in zip(self._own, state[1:], rows.views, strict=True):
            each.add(own, view, among=~has_all)

    def shortcut(
        self, state: list[Accumulated], numbers: Mapping[int, int], covariates: Sequence[int]
    ) -> Shortcut | None:
        first, *others = self._number_places
        responses = dict(enumerate((places[RESPONSE] for places in others), self._first_added))
        return self._joint.shortcut(state[0], first | responses, ())

    def finish(self, state: list[Accumulated]) -> list[Fit]:
        joint = self._joint.finish(state.pop(0))
        fits = []
        for position, each in enumerate(self._own):
            own = state.pop(0)
            own.include(cut(joint.part.index.piece, self._spec, position), joint.groups)
            fit = each.finish(own)
            fits.append(replace(fit, parts=[estimator_for(fit.part.spec).from_state(fit.part)]))
        return fits
