"""`lm_checks`: one more pass for the tests of residuals, or for robust tests of instruments."""

from dataclasses import replace
from functools import partial

import numpy as np

from ...binding.binder import bind
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...binding.settings import check_unchanged
from ...errors import LmError
from ...formula.parser import MOST_COLUMNS
from ...inference.checks.instruments import auxiliary_fits, instrument_checks
from ...inference.checks.residuals import ResidualChecks, of_groups
from ...inference.checks.serial import SerialChecks
from ...inference.checks.table import checks_table
from ...model.absorbing.projector import projector_of
from ...model.fit import Fit
from ..call import Call, ModelRows, Models
from ..fitting import models_of, scoring
from ..results import Result
from ..sharing import together
from ..work import Passes
from .models import table_of

_MOST_LAGS = 400


def check(call: Call) -> Asking[ModelRows]:
    models = yield from models_of(call, with_se=False)
    rows = models.input
    se = call.arguments["se"]
    if rows:
        yield from check_unchanged(rows.scan.spec.settings)
    if rows and not rows.scan.spec.instrumented:
        if se != "classical":
            raise LmError("The tests of residuals do not use se or cluster. Leave them out.")
        return (yield from _of_residuals(call, models))
    if se != "HAC" and (call.arguments["order_by"] or call.arguments["lags"] is not None):
        raise LmError("With instruments or stored models there is no test of serial correlation. Leave out order_by.")
    stages = (rows,) if rows and se != "classical" else ()
    return ModelRows(models.work.then(stages, partial(_of_instruments, call, rows.scan if rows else None)), models.keys)


def _of_residuals(call: Call, models: Models) -> Asking[ModelRows]:
    rows = models.input
    assert rows
    order_by = call.arguments["order_by"]
    lags = 1 if call.arguments["lags"] is None else call.arguments["lags"]
    if rows.scan.spec.weights:
        raise LmError("The tests of residuals are for a fit without weights.")
    if rows.scan.spec.several:
        raise LmError(
            "The tests of residuals take at most one absorbed factor. Absorb the largest, and put the others before "
            f"the |, in factor(), if they have under {MOST_COLUMNS:,} levels in all."
        )
    if call.arguments["lags"] is not None and not order_by:
        raise LmError("lags needs order_by, the column that puts the rows in order.")
    if not 1 <= lags <= _MOST_LAGS:
        raise LmError(f"lags must be from 1 to {_MOST_LAGS} here.")
    if order_by and not rows.scan.order:  # a Python model, which was fitted without it
        ordered = yield from bind(call.request, models.formulas, rows.source.sql, rows.schema)
        rows = replace(rows, scan=replace(ordered, is_csv=rows.scan.is_csv))
    scan = rows.scan

    def passes(fit: Fit) -> Passes[Result]:
        limits = call.limits
        projector = projector_of(fit, scan.spec, scan.kinds, limits.memory)
        serial = SerialChecks(projector, order_by, scan.order.type, lags, limits.memory) if scan.order else None
        with np.errstate(all="ignore"):
            consumer = ResidualChecks(projector, serial, limits.threads, limits.memory)
        yield consumer
        with np.errstate(all="ignore"):
            checks = consumer.finish()
        return table_of(call, fit, lambda block: checks_table([of_groups(each, block.groups) for each in checks]))

    return ModelRows(models.work.then((rows,), passes), models.keys)


def _of_instruments(call: Call, scan: Scan | None, fit: Fit) -> Passes[Result]:
    if not all(part.spec.instrumented for part in fit.parts):
        raise LmError("The tests of residuals need the fitted rows, which a stored model does not have.")
    fits = auxiliary_fits(fit)
    if scan and (se := call.arguments["se"]) != "classical":
        robust = yield from together([scoring(each, scan, se, call.request, call.limits) for each in fits.values()])
        fits = dict(zip(fits, robust, strict=True))
    return table_of(call, fit, partial(instrument_checks, fits=fits))
