"""`lm_checks`: one more pass for the tests of residuals, or for robust tests of instruments."""

from functools import partial

from ...binding.binder import bind
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...binding.settings import check_unchanged
from ...errors import LmError
from ...inference.checks import auxiliary_fits, checks_table, instrument_checks
from ...inference.residual_checks import ResidualChecks, of_groups
from ...inference.timeline import Ordering
from ...model.fit import Fit
from ...model.projector import Reader
from ...state.passes import Passes, together
from ..call import Call, Fitting, ModelRows
from ..fitting import fitting_of, scoring
from ..results import Result
from .models import table_of

_MOST_LAGS = 400


def check(call: Call) -> Asking[ModelRows]:
    fitting = yield from fitting_of(call, with_se=False)
    scan = fitting.scan
    if scan:
        yield from check_unchanged(scan.spec.settings)
    if scan and not scan.spec.first_stage:
        return (yield from _of_residuals(call, fitting, scan))
    if call.arguments["se"] != "HAC" and (call.arguments["order_by"] or call.arguments["lags"] is not None):
        raise LmError("With instruments or stored models there is no test of serial correlation. Leave out order_by.")
    scored = scan if call.request.se != "classical" else None

    def passes(fit: Fit) -> Passes[Result]:
        fits = auxiliary_fits(fit)
        if scored:
            fits = yield from together([scoring(scored, call.request, each) for each in fits])
        return table_of(call, fit, partial(instrument_checks, fits=fits))

    return ModelRows(fitting.work.then((scored,) if scored else (), passes), fitting.keys)


def _of_residuals(call: Call, fitting: Fitting, scan: Scan) -> Asking[ModelRows]:
    order_by = call.arguments["order_by"]
    lags = 1 if call.arguments["lags"] is None else call.arguments["lags"]
    if call.arguments["lags"] is not None and not order_by:
        raise LmError("lags needs order_by, the column that puts the rows in order.")
    if not 1 <= lags <= _MOST_LAGS:
        raise LmError(f"lags must be from 1 to {_MOST_LAGS} here.")
    if order_by and not scan.order:  # a Python model, which was fitted without it
        scan = yield from bind(call.request, fitting.formulas, scan.source)
    window = Ordering(order_by, scan.order.type, None, None) if scan.order else None

    def passes(fit: Fit) -> Passes[Result]:
        checks = yield from ResidualChecks(Reader(fit, scan.spec, scan.key_types), window, lags).read()
        return table_of(call, fit, lambda block: checks_table([of_groups(each, block.groups) for each in checks]))

    return ModelRows(fitting.work.then((scan,), passes), fitting.keys)
