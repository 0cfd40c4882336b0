"""`lm_cv`: a pass to fit and a pass to score, however many formulas and folds there are."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...binding.meaning import refuse_windows_of_response
from ...binding.request import parse_formulas
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...errors import LmError, shorten
from ...formula.parser import MOST_COLUMNS
from ...inference.table import Table
from ...inference.validation import HeldOutErrors
from ...kernels.simd import Array
from ...model.accumulator import Accumulator
from ...model.fit import Fit, Part, chunk_size
from ...model.folds import complements, merged
from ...model.index import GroupIndex
from ...model.names import Text
from ...model.projector import Projector
from ...state.keys import Groups
from ...state.learnt.learner import Learner
from ...state.rows import Rows
from ..arrays import Chunk, flatten
from ..call import Call, ModelRows
from ..fitting import accumulation, bind_input, named_keys
from ..results import Result, arrow_types, key_columns
from ..sharing import asked_together, shared
from ..work import Consumer, Input, Limits, Passes, Work


@dataclass(frozen=True)
class _Scores:
    fit: Fit  # of all the rows
    values: Array  # [group, statistic], in the fit's order


def cross_validate(call: Call) -> Asking[ModelRows]:
    data = yield from call.open("data")
    request = call.request
    folds = call.arguments["folds"]
    # A Python model's own clusters and times still decide which rows count.
    requests = [replace(request, formulas=(formula,), folds=folds) for formula in request.formulas]
    inputs = yield from asked_together([bind_input(own, data) for own in requests])
    for own in requests:
        refuse_windows_of_response(parse_formulas(own, data.schema)[0], data.schema)
    work = shared(inputs, [_validation(each, folds, call.limits) for each in inputs])
    return ModelRows(work.map(partial(_result, call)), named_keys(request.group_by, data.schema, inputs[0].scan))


def _validation(rows: Input, folds: str | None, limits: Limits) -> Work[_Scores]:
    spec = rows.scan.spec
    if spec.several:
        raise LmError(
            "lm_cv takes at most one absorbed factor. Absorb the largest, and put the others before the |, in "
            f"factor(), if they have under {MOST_COLUMNS:,} levels in all."
        )
    if spec.instrumented and not folds:
        raise LmError("Leaving one row out needs its leverage, which a model with instruments lacks. Give folds.")
    fitting = accumulation(rows, limits)
    if not folds:
        return fitting.then((rows,), partial(_leaving_one_out, rows.scan, limits))
    by_fold = replace(fitting, begin=partial(_fitting_folds, rows.scan, limits))
    return by_fold.then((rows,), partial(_holding_out, rows.scan, folds, limits))


def _leaving_one_out(scan: Scan, limits: Limits, fit: Fit) -> Passes[_Scores]:
    fit.require_rows()
    with np.errstate(all="ignore"):
        projector = Projector(fit, scan.spec, scan.kinds, limits.memory)
    groups = len(fit.groups)
    errors = HeldOutErrors(projector, np.arange(groups), groups, True, limits.threads, limits.memory)
    yield errors
    return _scores(fit, errors)


class _ByFold:
    """Gives a consumer the fold as one more group key."""

    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self.row_cost = consumer.row_cost

    def add(self, rows: Rows) -> None:
        self._consumer.add(replace(rows, keys=[*rows.keys, rows.cluster[-1]]))


def _fitting_folds(scan: Scan, limits: Limits) -> Passes[Fit]:
    """Terms are learnt for each group and not for each fold, or the folds' states would not merge."""
    learner = Learner(scan.spec, scan.kinds) if scan.spec.learnt else None
    if learner:
        yield from learner.passes()
    accumulator = Accumulator(scan.spec, [*scan.kinds, scan.cluster[-1].type], limits.memory, learner, scan.is_csv)
    yield _ByFold(accumulator)
    return accumulator.finish()


def _holding_out(scan: Scan, name: str, limits: Limits, folds: Fit) -> Passes[_Scores]:
    spec = scan.spec
    [part] = folds.parts
    groups = Groups(scan.kinds)
    owner = np.broadcast_to(groups.include(folds.groups), len(folds.groups))
    whole = GroupIndex(merged(spec, [(part.index.piece, owner)], len(groups)), len(groups))
    fit = Fit(groups, groups.order(), [Part(whole, spec)], is_single=not scan.kinds)
    fit.require_rows()
    if fit.is_single and np.count_nonzero(part.is_fitted) < 2:
        raise LmError(f"folds: {shorten(name)} has only one value in the usable rows. It needs two or more.")
    outside = GroupIndex(complements(spec, part.index.piece, owner, limits.memory), len(owner))
    others = replace(folds, parts=[Part(outside, spec, part.constants)])
    others.check_size(limits.memory)
    with np.errstate(all="ignore"):
        projector = Projector(others, spec, [*scan.kinds, scan.cluster[-1].type], limits.memory)
    errors = HeldOutErrors(projector, owner, len(groups), False, limits.threads, limits.memory)
    yield _ByFold(errors)
    return _scores(fit, errors)


def _scores(fit: Fit, errors: HeldOutErrors) -> _Scores:
    values = errors.finish()
    values[~fit.parts[0].is_fitted] = (0, np.nan, np.nan, np.nan)
    return _Scores(fit, values[fit.order])


def _result(call: Call, scores: list[_Scores]) -> Result:
    """Every formula has seen every group, so their orders agree."""
    fit = scores[0].fit
    keys = key_columns(fit)
    formulas = Text.each([each.fit.parts[0].spec.models[0].text for each in scores])
    values = np.array([each.values for each in scores]).T  # [statistic, group, formula]
    kinds = arrow_types(call.function)
    size = chunk_size(len(fit.order), 1)

    def chunk(index: int) -> Chunk:
        chosen = slice(index * size, (index + 1) * size)
        groups = fit.order[chosen]
        owner, columns = flatten(Table(len(scores), [formulas, *values[:, chosen]]), len(groups), kinds)
        return keys(groups[owner]) + columns

    return Result(len(range(0, len(fit.order), size)), chunk, fit.is_small)
