"""Functions that give each row of an input its results, in a last scan."""

from dataclasses import replace

from ...binding.binder import bind
from ...binding.factors import bind_as_fitted
from ...binding.request import parse_formulas
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...errors import LmError
from ...model.fit import Fit
from ...model.projector import Reader
from ...model.variables import check_meaning, in_fitted_units
from ..call import Call, Fitting, InputRows, RowFunction
from ..fitting import check_weights, fitting_of
from ..lookups import constants_table


def diagnose(call: Call) -> Asking[InputRows]:
    fitting = yield from fitting_of(call)
    rows = yield from _rows(call, fitting, is_prediction=False)

    def weighted_alike(fit: Fit) -> Fit:
        if any(part.spec.weights != rows.spec.weights for part in fit.parts):
            check_weights(fit, call.request.weights)
        return fit

    return _applied(call, replace(fitting, work=fitting.work.map(weighted_alike)), rows)


def predict(call: Call) -> Asking[InputRows]:
    fitting = yield from fitting_of(call)
    return _applied(call, fitting, (yield from _rows(call, fitting, is_prediction=True)))


def expand(call: Call) -> Asking[InputRows]:
    """The model matrix."""
    call = replace(call, request=replace(call.request, needs_response=False))
    fitting = yield from fitting_of(call)
    rows = yield from _rows(call, fitting, is_prediction=False)
    return replace(_applied(call, fitting, rows), kept=[name for name, _ in fitting.keys], shows_keys=True)


def _applied(call: Call, fitting: Fitting, scan: Scan) -> InputRows:
    if call.fitting:  # Python gives a relation, which is computed whenever it is read
        scan = replace(scan, is_lazy=True)

    def row_function(fit: Fit) -> RowFunction:
        fitted = [part.spec for part in fit.parts]
        check_meaning(fitted, scan.spec)
        spec, converted = in_fitted_units(fitted, scan.spec)
        apply = call.statistic()(Reader(fit, spec, scan.key_types))
        constants = constants_table(fit, scan.constants) if scan.constants else None
        return RowFunction(scan, lambda rows: apply(converted(rows)), constants)

    return InputRows(fitting.work.map(row_function), scan, fitting.keys, scan.source.schema.names, fitting.is_instant)


def _rows(call: Call, fitting: Fitting, is_prediction: bool) -> Asking[Scan]:
    """The rows that get results: the fitted ones, or others."""
    fitted = fitting.scan
    has_newdata = call.arguments["newdata"] is not None
    if fitted and not has_newdata and not is_prediction:
        return fitted
    if not call.request.formulas:
        raise LmError(
            f"With stored models, {call.function.name} needs their formula again, to know what to read from the rows."
        )
    if fitted and not has_newdata:
        source = fitted.source
    else:
        is_missing = is_prediction and call.arguments["data"] is None
        source = yield from call.open("newdata" if has_newdata or is_missing else "data")
    request = replace(call.request, cluster=(), time=None, is_applied=True)  # only the fitted rows have clusters
    formulas = fitting.formulas or parse_formulas(request, source.schema, with_response=not is_prediction)
    scan = yield from bind_as_fitted(lambda marked: bind(request, marked, source, is_prediction), formulas, fitting.fit)
    if scan.anchored and is_prediction and (has_newdata or not fitted):
        raise scan.anchored.error(
            "This window depends on all the fitted rows or counts from the first, so over newdata it would mean "
            "something else. Write its value as a constant, use scale() to centre, or compute it as a column over the "
            "old and new rows together."
        )
    return scan
