"""Functions whose rows are read off the models, with no further pass."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from ...binding.schema import Asking
from ...binding.sqltypes import Key
from ...errors import LmError
from ...inference.anova import check_type
from ...inference.hypothesis import read_hypothesis
from ...inference.table import Table
from ...kernels.simd import Array
from ...model.block import Block
from ...model.fit import Fit, Part
from ...state.spec import KeyType
from ...storage.body import write_blobs
from ..arrays import Chunk, flatten
from ..call import Call, ModelRows, resolve
from ..fitting import is_instant, models_of
from ..lists import fit_each
from ..results import Result, RowsOf, arrow_types, listed_result, model_result
from ..stored import check_storable
from ..wide import wide_rows


def tabulate(call: Call) -> Asking[ModelRows]:
    return _of_each_formula(call, lambda fit: _table_rows(call, fit, call.statistic()))


def widen(call: Call) -> Asking[ModelRows]:
    return _of_each_formula(call, lambda fit: partial(wide_rows, fit))


def _of_each_formula(call: Call, rows_of: Callable[[Fit], RowsOf]) -> Asking[ModelRows]:
    if not (call.function.takes_list and call.arguments["formulas"]):
        return (yield from _of_models(call, lambda fit: model_result(fit, rows_of(fit))))
    work, keys = yield from fit_each(call)
    label = call.computed_name("formula", [name for name, _ in keys])
    leading = [*keys, (label, Key((), KeyType("text"), "VARCHAR"))]
    return ModelRows(work.map(lambda fits: listed_result(fits, list(map(rows_of, fits)))), leading)


def analyse_variance(call: Call) -> Asking[ModelRows]:
    def result(fit: Fit) -> Result:
        if any(part.spec.instrumented for part in fit.parts):
            raise LmError("Sums of squares give no tests with instruments. Test coefficients with lm_hypothesis.")
        check_type(fit, call.arguments["type"])
        return table_of(call, fit, call.statistic())

    return _of_models(call, result)


def test_hypothesis(call: Call) -> Asking[ModelRows]:
    def result(fit: Fit) -> Result:
        return table_of(call, fit, call.statistic(hypothesis=read_hypothesis(fit, call.arguments["hypothesis"])))

    return _of_models(call, result)


def _of_models(call: Call, result: Callable[[Fit], Result]) -> Asking[ModelRows]:
    models = yield from models_of(call)
    return ModelRows(models.work.map(result), models.keys, is_instant(models))


def table_of(call: Call, fit: Fit, statistic: Callable[[Block], Table], labels: int = 0) -> Result:
    """The statistic's first columns may be `labels`, which are text."""
    return model_result(fit, _table_rows(call, fit, statistic, labels))


def _table_rows(call: Call, fit: Fit, statistic: Callable[[Block], Table], labels: int = 0) -> RowsOf:
    kinds = [pa.string()] * labels + arrow_types(call.function)

    def rows_of(part: Part, groups: Array, counts: tuple[int, ...] | None) -> tuple[Array, Chunk]:
        if counts is not None:
            return flatten(statistic(Block(fit, part, groups, counts)), len(groups), kinds)
        if call.function.unfitted:
            return flatten(resolve(call.function.unfitted)(part, groups), len(groups), kinds)
        return np.arange(len(groups)), [pa.nulls(len(groups), kind) for kind in kinds]

    return rows_of


def store(call: Call) -> Asking[ModelRows]:
    models = yield from models_of(call, keeps_covariates=True, may_merge=True)
    if models.input:
        check_storable(models.input.scan)
    return ModelRows(models.work.map(partial(model_result, rows_of=_blobs)), models.keys, is_instant(models))


def _blobs(part: Part, groups: Array, _: object) -> tuple[Array, Chunk]:
    return np.arange(len(groups)), [write_blobs(part, groups)]
