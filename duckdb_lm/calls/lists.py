"""Fits each of a list of formulas as if alone, from the same scans."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..binding.request import Request
from ..binding.scan import Scan
from ..binding.schema import Asking
from ..errors import LmError, shorten
from ..model.fit import Fit, traits_of
from ..model.least_squares import Accumulated, Accumulating
from ..state.passes import Pass, Passes, Shortcut, Size, side_by_side, total_size
from ..state.responses import RESPONSE, cut, joint_spec, right_side
from ..state.rows import Rows
from .call import Call, Keys
from .fitting import bind_source, estimation, named_keys, problem_of, scoring
from .sharing import SharedScan, asked_together, shared, shared_scan
from .work import Work

_LARGEST = 1e150  # a larger response might overflow, which would spoil the others
_MOST_RESPONSES = 24  # in one state, whose cost for a row grows with the square of its width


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


class _Responses(Pass[list[Accumulated], list[Fit]]):
    """The first state takes the rows that have every response. Each formula has its own for the other rows."""

    def __init__(self, scan: SharedScan) -> None:
        self._number_places = scan.number_places
        self._spec = joint_spec([each.spec for each in scan.scans])
        self._joint = Accumulating(replace(problem_of(scan.scans[0]), spec=self._spec))
        self._own = [Accumulating(problem_of(each)) for each in scan.scans]
        self._all = [self._joint, *self._own]
        self._first_added = len(scan.scans[0].spec.variables)
        self.row_cost = self._joint.row_cost
        self.row_bytes = sum(each.row_bytes for each in self._all)

    def start(self) -> list[Accumulated]:
        return [each.start() for each in self._all]

    def add(self, state: list[Accumulated], rows: Rows) -> None:
        responses = [each.numbers[RESPONSE] for each in rows.sides]
        first = rows.sides[0]
        joint = replace(first, numbers=first.numbers | dict(enumerate(responses[1:], self._first_added)))
        if all(y.min(initial=0) > -_LARGEST and y.max(initial=0) < _LARGEST for y in responses):
            self._joint.add(state[0], joint)
            return
        has_all = np.asarray((np.abs(responses) < _LARGEST).all(axis=0))
        self._joint.add(state[0], joint, among=has_all)
        for each, own, side in zip(self._own, state[1:], rows.sides, strict=True):
            each.add(own, side, among=~has_all)

    def shortcut(
        self, state: list[Accumulated], numbers: Mapping[int, int], covariates: Sequence[int]
    ) -> Shortcut | None:
        first, *others = self._number_places
        responses = dict(enumerate((places[RESPONSE] for places in others), self._first_added))
        return self._joint.shortcut(state[0], first | responses, ())

    def merge(self, state: list[Accumulated], other: list[Accumulated]) -> None:
        for each, own, theirs in zip(self._all, state, other, strict=True):
            each.merge(own, theirs)

    def size(self, state: list[Accumulated]) -> Size:
        return total_size([each.size(own) for each, own in zip(self._all, state, strict=True)])

    def finish(self, state: list[Accumulated]) -> list[Fit]:
        joint = self._joint.finish(state.pop(0))
        fits = []
        for position, each in enumerate(self._own):
            own = state.pop(0)
            own.include(cut(joint.part.index.piece, self._spec, position), joint.groups)
            fits.append(each.finish(own))
        return fits
