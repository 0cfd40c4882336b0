"""Functions that give each row of an input its results, in a last scan."""

from dataclasses import replace

import numpy as np

from ...binding.binder import bind
from ...binding.enums import bind_as_fitted
from ...binding.request import parse_formulas
from ...binding.schema import Asking
from ...errors import LmError
from ...model.absorbing.projector import projector_of
from ...model.fit import Fit
from ...model.projector import Basis
from ...model.variables import check_meaning, in_fitted_units
from ..call import Call, InputRows, Models, RowFunction
from ..fitting import is_instant, models_of
from ..lookups import constants_table
from ..stored import check_weights
from ..work import Data, Input


def diagnose(call: Call) -> Asking[InputRows]:
    models = yield from models_of(call)
    rows = yield from _rows(call, models, is_prediction=False)

    def weighted_alike(fit: Fit) -> Fit:
        if any(part.spec.weights != rows.scan.spec.weights for part in fit.parts):
            check_weights(fit, call.request.weights)
        return fit

    return _applied(call, replace(models, work=models.work.map(weighted_alike)), rows)


def predict(call: Call) -> Asking[InputRows]:
    models = yield from models_of(call)
    return _applied(call, models, (yield from _rows(call, models, is_prediction=True)))


def expand(call: Call) -> Asking[InputRows]:
    """The model matrix."""
    call = replace(call, request=replace(call.request, needs_response=False))
    models = yield from models_of(call)
    rows = yield from _rows(call, models, is_prediction=False)
    return replace(_applied(call, models, rows, Basis.PLAIN), kept=[name for name, _ in models.keys], shows_keys=True)


def _applied(call: Call, models: Models, rows: Input, basis: Basis = Basis.ORTHONORMAL) -> InputRows:
    if call.models:  # Python gives a relation, which is computed whenever it is read
        rows = replace(rows, scan=replace(rows.scan, is_lazy=True))
    scan = rows.scan

    def row_function(fit: Fit) -> RowFunction:
        fitted = [part.spec for part in fit.parts]
        check_meaning(fitted, scan.spec)
        spec, converted = in_fitted_units(fitted, scan.spec)
        with np.errstate(all="ignore"):
            apply = call.statistic()(projector_of(fit, spec, scan.kinds, call.limits.memory, basis))
        constants = constants_table(fit, scan.constants) if scan.constants else None
        return RowFunction(scan, lambda rows: apply(converted(rows)), constants)

    return InputRows(models.work.map(row_function), rows, models.keys, rows.schema.names, is_instant(models))


def _rows(call: Call, models: Models, is_prediction: bool) -> Asking[Input]:
    """The rows that get results: the fitted ones, or others."""
    fitted = models.input
    has_newdata = call.arguments["newdata"] is not None
    if fitted and not has_newdata and not is_prediction:
        return fitted
    if not call.request.formulas:
        raise LmError(
            f"With stored models, {call.function.name} needs their formula again, to know what to read from the rows."
        )
    if fitted and not has_newdata:
        data = Data(fitted.source, fitted.schema)
    else:
        is_missing = is_prediction and call.arguments["data"] is None
        data = yield from call.open("newdata" if has_newdata or is_missing else "data")
    request = replace(call.request, cluster=(), time=None, is_applied=True)  # only the fitted rows have clusters
    formulas = models.formulas or parse_formulas(request, data.schema, with_response=not is_prediction)
    scan = yield from bind_as_fitted(
        lambda marked: bind(request, marked, data.source.sql, data.schema, is_prediction), formulas, models.fit
    )
    if scan.anchored and is_prediction and (has_newdata or not fitted):
        raise scan.anchored.error(
            "This window depends on all the fitted rows or counts from the first, so over newdata it would mean "
            "something else. Write its value as a constant, use scale() to centre, or compute it as a column over the "
            "old and new rows together."
        )
    return Input(data.source, data.schema, scan)
