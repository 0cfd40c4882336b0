"""`lm_cv`. A model whose states merge takes a pass to fit and a pass to score, however many folds there are."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...binding.meaning import refuse_windows_of_response
from ...binding.request import Request, parse_formulas
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...catalog.kinds import Need, lacking
from ...errors import LmError, shorten
from ...inference.table import Table
from ...inference.validation import HeldOutErrors
from ...kernels.simd import Array
from ...model.estimators import estimator_for
from ...model.fit import Fit, Part, chunk_size, traits_of
from ...model.folds import complements, merged
from ...model.index import GroupIndex
from ...model.least_squares import Accumulating, Problem
from ...model.names import Text
from ...model.projector import Reader
from ...state.keys import Groups, Levels
from ...state.learnt.learner import count_passes, learn
from ...state.passes import Altered, Passes, altered, side_by_side
from ...state.rows import Rows
from ..call import Call, ModelRows, Work, stages_of
from ..fitting import bind_source, estimation, named_keys, problem_of
from ..lists import asked_together, shared
from ..results import Chunk, Result, arrow_types, flatten, key_columns

_MOST_REFITS = 100


@dataclass(frozen=True)
class _Scores:
    fit: Fit  # of all the rows
    values: Array  # [group, statistic], in the fit's order


def cross_validate(call: Call) -> Asking[ModelRows]:
    source = yield from call.open("data")
    # A Python model's own clusters and times still decide which rows count.
    request = replace(call.request, folds=call.arguments["folds"])
    requests = [replace(request, formulas=(formula,)) for formula in request.formulas]
    scans = yield from asked_together([bind_source(own, source) for own in requests])
    for own, scan in zip(requests, scans, strict=True):
        refuse_windows_of_response(parse_formulas(own, source.schema)[0], source.schema)
        call.check(traits_of(scan.spec))
    work = shared(scans, [_validation(request, scan) for scan in scans])
    return ModelRows(work.map(partial(_result, call)), named_keys(request.group_by, scans[0]))


def _validation(request: Request, scan: Scan) -> Work[_Scores]:
    if not request.folds:
        return estimation(request, scan).then((scan,), partial(_leaving_one_out, scan))
    learning = count_passes(scan.spec)
    merges = lacking(traits_of(scan.spec), Need.ONE_STATE) is None
    passes = learning + 2 if merges and learning is not None else None
    return Work(stages_of(scan, passes), partial(_holding_out, scan, request.folds, merges))


def _leaving_one_out(scan: Scan, fit: Fit) -> Passes[_Scores]:
    projector = Reader(fit.with_rows(), scan.spec, scan.key_types).projector()
    groups = len(fit.groups)
    return _scores(fit, (yield from HeldOutErrors([(projector, np.arange(groups))], groups, is_fitted=True).read()))


def _holding_out(scan: Scan, name: str, merges: bool) -> Passes[_Scores]:
    """Terms are learnt for each group and not for each fold, or the folds' states would not merge."""
    assert scan.fold
    spec = scan.spec
    problem = replace(problem_of(scan), learnt=(yield from learn(spec, scan.key_types)))
    key_types = [*scan.key_types, scan.fold.type]
    folds = yield from Altered(
        Accumulating(replace(problem, key_types=key_types, fold_key=len(scan.keys))), _by_fold
    ).read()
    piece = folds.part.index.piece
    groups = Groups(scan.key_types)
    owner = np.broadcast_to(groups.include(folds.groups), len(folds.groups))
    whole = GroupIndex(merged(spec, [(piece, owner)], len(groups)), len(groups))
    fit = Fit(groups, groups.order(), [Part(whole, spec)], is_single=not scan.key_types).with_rows()
    if fit.is_single and np.count_nonzero(folds.part.is_fitted) < 2:
        raise LmError(f"folds: {shorten(name)} has only one value in the usable rows. It needs two or more.")
    if not merges:
        return _scores(fit, (yield from _refitting(problem, fit, folds.groups.keys[-1])))
    outside = GroupIndex(complements(spec, piece, owner), len(owner))
    others = replace(folds, parts=[estimator_for(spec).from_state(Part(outside, spec, folds.part.constants))])
    others.check_size()
    errors = HeldOutErrors([(Reader(others, spec, key_types).projector(), owner)], len(groups))
    return _scores(fit, (yield from Altered(errors, _by_fold).read()))


def _by_fold(rows: Rows) -> Rows:
    """The fold as one more group key."""
    assert rows.fold
    return replace(rows, keys=[*rows.keys, rows.fold])


def _refitting(problem: Problem, fit: Fit, folds: Levels) -> Passes[Array]:
    """A model for each fold, from the other rows, all in the same passes."""
    if len(folds) > _MOST_REFITS:
        raise LmError(
            f"This model is fitted again for each fold, and there are {len(folds):,}. Give at most {_MOST_REFITS}, as "
            "in folds := 'hash(id) % 10'."
        )
    split = partial(_split, folds, problem.spec.model.response or 0)
    fitting = side_by_side([estimator_for(problem.spec).fit(problem) for _ in range(len(folds))])
    fits = yield from altered(fitting, partial(split, False))
    numbers = np.arange(len(fit.groups))
    models = [(Reader(own, problem.spec, problem.key_types).projector(), fit.renumbered(numbers, own)) for own in fits]
    return (yield from Altered(HeldOutErrors(models, len(fit.groups)), partial(split, True)).read())


def _split(folds: Levels, response: int, is_inside: bool, rows: Rows) -> Rows:
    """A view for each fold, in which only the rows inside it, or only those outside, have a response."""
    assert rows.fold
    fold = folds.numbering.find(rows.fold.identity)
    responses = (np.where((fold == k) == is_inside, rows.numbers[response], np.nan) for k in range(len(folds)))
    return replace(rows, views=[replace(rows, numbers=rows.numbers | {response: y}) for y in responses])


def _scores(fit: Fit, values: Array) -> _Scores:
    values[~fit.part.is_fitted] = (0, np.nan, np.nan, np.nan)
    return _Scores(fit, values[fit.order])


def _result(call: Call, scores: list[_Scores]) -> Result:
    """Every formula has seen every group, so their orders agree."""
    fit = scores[0].fit
    keys = key_columns(fit)
    formulas = Text.each([each.fit.part.spec.model.text for each in scores])
    values = np.array([each.values for each in scores]).T  # [statistic, group, formula]
    kinds = arrow_types(call.function)
    size = chunk_size(len(fit.order), 1)

    def chunk(index: int) -> Chunk:
        chosen = slice(index * size, (index + 1) * size)
        groups = fit.order[chosen]
        owner, columns = flatten(Table(len(scores), [formulas, *values[:, chosen]]), len(groups), kinds)
        return keys(groups[owner]) + columns

    return Result(len(range(0, len(fit.order), size)), chunk, 0, fit.is_small)
