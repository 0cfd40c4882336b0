"""The functions of generalised linear models that need more than the fit itself."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...binding.scan import Scan
from ...binding.schema import Asking
from ...inference.generalised import COMPARED, compared_numbers, comparison_table
from ...kernels.simd import Array
from ...model.block import Block
from ...model.fit import Fit
from ...model.generalised.families import family_of
from ...model.generalised.iteration import iterate
from ..call import Call, ModelRows
from ..fitting import bind_input, named_keys
from ..generalised import check_generalised, problem_of, renumbered
from ..linear import accumulating, learning
from ..results import Result
from ..sharing import together
from ..work import Loop, Passes, Work
from .models import table_of, tabulate


def summarise(call: Call) -> Asking[ModelRows]:
    return tabulate(replace(call, request=replace(call.request, summarises=True)))


def compare(call: Call) -> Asking[ModelRows]:
    data = yield from call.open("data")
    rows = yield from bind_input(call.request, data)
    check_generalised(rows.scan.spec)
    work = Work((Loop(rows),), partial(_comparing, call, rows.scan))
    return ModelRows(work, named_keys(call.request.group_by, data.schema, rows.scan))


def _comparing(call: Call, scan: Scan) -> Passes[Result]:
    assert call.request.family
    family = family_of(call.request.family, call.request.link)
    learner = yield from learning(scan)
    each = (iterate(problem_of(scan, model, family, learner, call.limits), True) for model in scan.spec.models)
    linear, *fits = yield from together([accumulating(scan, learner, call.limits), *each])
    with np.errstate(all="ignore"):
        numbers = [renumbered(_numbers(fit), fit, linear) for fit in fits]
    return table_of(call, linear, partial(comparison_table, numbers=numbers, has_dispersion=family.has_dispersion))


def _numbers(fit: Fit) -> Array:
    numbers = np.full((len(fit.groups), COMPARED), np.nan)
    for block in Block.each(fit):
        numbers[block.groups] = compared_numbers(block)
    return numbers
