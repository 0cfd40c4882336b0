"""The Python interface: fit once, then ask for any table."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import duckdb

from .engine.binding import Request, bind, parse_formulas
from .engine.scan import Scan
from .functions.catalog import FUNCTIONS
from .functions.options import read_options, read_request
from .functions.passes import fitting
from .functions.relations import Connection, Data, Relation, as_relation, limits_of, result_relation
from .functions.results import model_result, row_function
from .model.fit import Fit

Names = str | Sequence[str] | None


def lm(
    formula: str,
    data: Any,
    *,
    group_by: Names = None,
    weights: str | None = None,
    contrasts: str | Mapping[str, str] | None = None,
    con: Connection | None = None,
) -> "LinearModel":
    con = con or duckdb.default_connection()
    given = {"formula": formula, "group_by": group_by, "weights": weights, "contrasts": contrasts}
    request, rows, limits = read_request("lm", given), Data.of(data, con), limits_of(con)
    scan = rows.answer(bind(request, parse_formulas(request, rows.schema), "", rows.schema))
    return LinearModel(con, request, rows, scan, rows.run(fitting(scan, "classical", limits, rows.is_csv), scan, limits))


class LinearModel:
    def __init__(self, con: Connection, request: Request, data: Data, scan: Scan, fit: Fit) -> None:
        self._con, self._request, self._data, self._scan, self._fit = con, request, data, scan, fit
        self._limits = limits_of(con)

    def coefficients(self, *, level: float = 0.95, prefix: str = "") -> Relation:
        return self._table("lm", level=level, prefix=prefix)

    def summary(self, *, prefix: str = "") -> Relation:
        return self._table("lm_summary", prefix=prefix)

    def anova(self, type: int | str = 1, *, prefix: str = "") -> Relation:
        return self._table("lm_anova", type=type, prefix=prefix)

    def residuals(self, *, prefix: str = "") -> Relation:
        function, options, schema = FUNCTIONS["lm_residuals"], read_options({"prefix": prefix}), self._data.schema
        function.names(schema.names, options)
        compute = row_function(self._fit, function, options, self._scan, self._limits)
        batches = self._data.map(self._scan, schema.names, compute, self._limits)
        leading = [(name, partial("CAST({1} AS {0})".format, kind)) for name, kind in schema.columns]
        return as_relation(self._con, [[*batch[:-1], *batch[-1].flatten()] for batch in batches], leading, function, options)

    def _table(self, name: str, **given: Any) -> Relation:
        function, options = FUNCTIONS[name], read_options(given)
        keys = [(self._data.schema.column(each, "")[0], key) for each, key in zip(self._request.group_by, self._scan.keys, strict=True)]
        return result_relation(self._con, model_result(self._fit, function, options), keys, function, options, self._limits)
