"""Each model's prediction as SQL text."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa

from ...binding.binder import bind
from ...binding.quoting import identifier
from ...binding.request import parse_formulas
from ...binding.scan import Scan
from ...binding.schema import Asking
from ...errors import LmError
from ...kernels.simd import Array
from ...model.block import Block
from ...model.fit import Fit
from ...scoring.stored import bind_without_rows, recorded_schema
from ...scoring.writer import DuckDB, Writer, check_writable
from ...state.spec import Spec
from ..call import Call, Fitting, ModelRows
from ..fitting import fitting_of
from ..results import Chunk, Result, block_rows, model_result, null_rows


def write_sql(call: Call) -> Asking[ModelRows]:
    arguments = call.arguments
    if arguments["models"] is not None and arguments["newdata"] is None:  # then data only shows the types
        call = replace(call, arguments={**arguments, "data": None, "newdata": arguments["data"]})
    fitting = yield from fitting_of(call, keeps_covariates=True)
    scan_for = yield from scored_scan(call, fitting)

    def solved(block: Block) -> tuple[Array, Chunk]:
        expressions = Writer(block.part, scan_for(block.spec), DuckDB()).expressions(block)
        return np.arange(len(block.groups)), [pa.array(expressions, pa.string())]

    def result(fit: Fit) -> Result:
        return model_result(fit, block_rows(fit, solved, null_rows([pa.string()])))

    return ModelRows(fitting.work.map(result), fitting.keys)


def scored_scan(call: Call, fitting: Fitting) -> Asking[Callable[[Spec], Scan]]:
    """How a model of some specification reads the rows that it scores.

    The columns have the types of `newdata`, or else those of the fitted rows, or else those that were stored.
    """
    if not call.request.formulas:
        raise LmError(
            f"With stored models, {call.function.name} needs their formula again, since stored text is never run."
        )
    named = replace(call.request, group_by=tuple(identifier(name) for name, _ in fitting.keys))
    request = replace(call.request, group_by=(), cluster=(), time=None, order_by=None, is_applied=True)

    @cache
    def as_stored(spec: Spec) -> Scan:
        schema = fitting.schema or recorded_schema(request, spec)
        formulas = fitting.formulas or parse_formulas(request, schema, with_response=False)
        scan = bind_without_rows(request, formulas, schema)
        check_writable(scan)
        return scan

    if call.arguments["newdata"] is not None:
        source = yield from call.open("newdata")
    elif fitting.scan:
        source = fitting.scan.source
    else:
        return as_stored
    formulas = fitting.formulas or parse_formulas(named, source.schema, with_response=False)
    scan = yield from bind(request, formulas, source, is_new=True)
    check_writable(scan)
    return lambda _: scan
