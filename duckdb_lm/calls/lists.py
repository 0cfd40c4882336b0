"""Fits each of a list of formulas as if alone, from the same scans."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..binding.schema import Asking
from ..errors import LmError, shorten
from ..model.accumulator import Accumulator
from ..model.fit import Fit
from ..state.responses import RESPONSE, cut, joint_spec, right_side
from ..state.rows import Rows
from .call import Call, Keys
from .fitting import accumulation, bind_input, named_keys, scoring
from .sharing import SharedRows, SharedScan, asked_together, in_step, shared, shared_input
from .work import Input, Limits, Passes, Shortcut, Work

_LARGEST = 1e150  # a larger response might overflow, which would spoil the others
_MOST_RESPONSES = 24  # in one state, whose cost for a row grows with the square of its width


def fit_each(call: Call) -> Asking[tuple[Work[list[Fit]], Keys]]:
    """The fits in the order of the formulas, and their group keys."""
    if call.arguments["models"] is not None:
        raise LmError("Stored models have their own formulas, so models cannot go with a list. Leave the list out.")
    data = yield from call.open("data")
    request = call.request
    bindings = [bind_input(replace(request, formulas=(formula,)), data) for formula in request.formulas]
    inputs = yield from asked_together(bindings)
    limits = replace(call.limits, memory=call.limits.memory / len(inputs))
    batches = _by_right_side(inputs)
    pairs = [_fitting([inputs[k] for k in batch], call, limits) for batch in batches]
    work = shared([rows for rows, _ in pairs], [work for _, work in pairs])

    def as_listed(results: list[list[Fit]]) -> list[Fit]:
        fits = {k: fit for batch, own in zip(batches, results, strict=True) for k, fit in zip(batch, own, strict=True)}
        return [fits[k] for k in range(len(inputs))]

    return work.map(as_listed), named_keys(request.group_by, data.schema, inputs[0].scan)


def _by_right_side(inputs: Sequence[Input]) -> list[list[int]]:
    """The positions of the formulas that are to share each state."""
    alike: dict[Hashable, list[int]] = {}
    for k, rows in enumerate(inputs):
        side = right_side(rows.scan.spec)
        predictors = tuple(sql for i, sql in rows.scan.numbers.items() if i != RESPONSE)
        alike.setdefault(k if side is None else (side, predictors), []).append(k)
    return [own[k : k + _MOST_RESPONSES] for own in alike.values() for k in range(0, len(own), _MOST_RESPONSES)]


def _fitting(inputs: Sequence[Input], call: Call, limits: Limits) -> tuple[Input, Work[list[Fit]]]:
    """Of one formula, or of several with the same right side."""
    rows = shared_input(inputs)
    if len(inputs) == 1:
        work = shared(inputs, [accumulation(rows, limits)])
    else:
        assert isinstance(rows.scan, SharedScan)
        work = Work((rows,), partial(_accumulating, rows.scan, limits))
    work = work.map(_with_rows)
    if (se := call.arguments["se"]) == "classical":
        return rows, work

    def with_errors(fits: list[Fit]) -> Passes[list[Fit]]:
        passes = [scoring(fit, own.scan, se, call.request, limits) for fit, own in zip(fits, inputs, strict=True)]
        return (yield from in_step(passes)) if len(passes) > 1 else [(yield from passes[0])]

    return rows, work.then((rows,), with_errors)


def _with_rows(fits: list[Fit]) -> list[Fit]:
    for fit in fits:
        try:
            fit.require_rows()
        except LmError as error:
            raise LmError(f"In '{shorten(fit.parts[0].spec.models[0].text)}': {error}") from None
    return fits


def _accumulating(scan: SharedScan, limits: Limits) -> Passes[list[Fit]]:
    responses = _Responses(scan, limits)
    yield responses
    return responses.finish()


class _Responses:
    """One state takes the rows that have every response. Each formula has its own for the other rows."""

    def __init__(self, scan: SharedScan, limits: Limits) -> None:
        kinds = scan.scans[0].kinds
        self._scan = scan
        self._spec = joint_spec([each.spec for each in scan.scans])
        self._joint = Accumulator(self._spec, kinds, limits.memory * len(scan.scans), None, scan.is_csv)
        self._own = [Accumulator(each.spec, kinds, limits.memory, None, scan.is_csv) for each in scan.scans]
        self._first_added = len(scan.scans[0].spec.variables)
        self.row_cost = self._joint.row_cost

    def add(self, rows: Rows) -> None:
        assert isinstance(rows, SharedRows)
        responses = [each.numbers[RESPONSE] for each in rows.each]
        first = rows.each[0]
        joint = replace(first, numbers=first.numbers | dict(enumerate(responses[1:], self._first_added)))
        if all(y.min(initial=0) > -_LARGEST and y.max(initial=0) < _LARGEST for y in responses):
            self._joint.add(joint)
            return
        has_all = np.asarray((np.abs(responses) < _LARGEST).all(axis=0))
        self._joint.add(joint, among=has_all)
        for accumulator, own in zip(self._own, rows.each, strict=True):
            accumulator.add(own, among=~has_all)

    def shortcut(self, *_: object) -> Shortcut | None:
        first, *others = self._scan.number_places
        responses = dict(enumerate((places[RESPONSE] for places in others), self._first_added))
        return self._joint.shortcut(first | responses, ())

    def finish(self) -> list[Fit]:
        joint = self._joint.finish()
        for position, accumulator in enumerate(self._own):
            accumulator.merge(cut(joint.parts[0].index.piece, self._spec, position), joint.groups)
        return [accumulator.finish() for accumulator in self._own]
