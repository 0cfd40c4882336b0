"""Logistic regression, beside polars-ds, which gives the coefficients alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars_ds as pds
from harness import MILLION, Row, best, column, make, predictors, spread, timed_sql, versus

_OUTCOME = f"({spread(MILLION, 5)} / 1e6 < 1 / (1 + exp(0.7 - x1 + x2 - 2 * x3)))::INT::DOUBLE AS outcome"
_CALL = f"FROM glm('outcome ~ {' + '.join(predictors(5))}', 't', family := 'binomial'{{}})".format


def _peer() -> Any:
    return pds.logistic_reg(*predictors(5), target="outcome", add_bias=True).alias("coefficients")


def logistic(con: Any) -> Iterator[Row]:
    make(con, 5 * MILLION, 5, f"{_OUTCOME}, {spread(5000)} AS g, {spread(100_000)} AS small")
    frame = con.sql("FROM t").pl().rechunk()
    theirs, found = best(lambda: frame.select(_peer()))
    ours = timed_sql(con, _CALL(""))
    np.testing.assert_allclose(column(con, "estimate"), np.roll(found.item(), 1), atol=5e-3)  # the peer stops early
    yield versus("logistic regression, 5M rows, 5 predictors", "polars-ds", ours, theirs, 4)
    for key, workload, target in (("g", "5,000 groups", 1.5), ("small", "100,000 groups of 50 rows", None)):
        theirs, _ = best(lambda key=key: frame.group_by(key).agg(_peer()))
        yield versus(
            f"the same in {workload}", "polars-ds", timed_sql(con, _CALL(f", group_by := '{key}'")), theirs, target
        )


WORKLOADS = [logistic]
