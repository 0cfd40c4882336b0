"""Timing, made-up data, and the check that two tools agree."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np

MILLION = 1_000_000
REPEATS = 5
PATIENCE = 12.0  # seconds, after which a slow call is not repeated


@dataclass(frozen=True)
class Row:
    """One line of the report. `is_met` is None where there is no target."""

    cells: tuple[str, ...]
    is_met: bool | None


def best(call: Callable[[], Any], repeats: int = REPEATS) -> tuple[float, Any]:
    """The shortest of several runs, and the last result."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < PATIENCE:
        result = None
        if times and times[-1] > 0.05:
            gc.collect()
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def shown(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{0 if seconds > 0.02 else 2}f} ms"


def versus(workload: str, peer: str, ours: float, theirs: float, target: float | None) -> Row:
    ratio = theirs / ours
    goal = "" if target is None else f"{target:g}x"
    return Row((workload, shown(ours), f"{peer} {shown(theirs)}", f"{ratio:.1f}x", goal), target and ratio >= target)


def bounded(what: str, value: float, limit: float, unit: str, note: str = "") -> Row:
    return Row(
        (what, f"{value:,.{0 if value > 50 else 2}f}{unit}", note, "", f"at most {limit:,g}{unit}"), value <= limit
    )


def agree(ours: Any, theirs: Any, tolerance: float = 1e-6) -> None:
    ours = np.asarray(ours, float)
    theirs = np.asarray(theirs, float)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * 1e-3, err_msg="the answers differ")


def predictors(count: int) -> list[str]:
    return [f"x{k}" for k in range(1, count + 1)]


def formula(count: int, more: str = "") -> str:
    return f"y ~ {' + '.join(predictors(count))}{more}"


def rows_sql(rows: int, count: int, extra: str = "") -> str:
    """Uniform predictors from a hash, so that every run has the same data."""
    uniform = "hash(i * 4099 + {}) / 1.8446744073709552e19".format
    xs = ", ".join(f"{uniform(k)} AS x{k}" for k in range(1, count + 1))
    signal = " + ".join(f"{k / 10} * x{k}" for k in range(1, min(count, 8) + 1))
    return f"SELECT {xs}, 1 + {signal} + {uniform(0)} AS y{extra and ', ' + extra} FROM range({rows}) AS r(i)"


def spread(count: int, seed: int = 1) -> str:
    """SQL for an integer below `count`, in no order."""
    return f"(hash(i * 4099 - {seed}) % {count})::INT"


def make(con: duckdb.DuckDBPyConnection, rows: int, count: int, extra: str = "") -> None:
    con.execute(f"CREATE OR REPLACE TABLE t AS {rows_sql(rows, count, extra)}")


def timed_sql(con: duckdb.DuckDBPyConnection, query: str, repeats: int = REPEATS) -> float:
    """The whole call, up to a finished table named `result`."""
    return best(lambda: con.execute(f"CREATE OR REPLACE TEMP TABLE result AS {query}").fetchall(), repeats)[0]


def column(con: duckdb.DuckDBPyConnection, name: str, where: str = "true") -> Any:
    return np.ma.filled(con.execute(f"SELECT {name} AS v FROM result WHERE {where}").fetchnumpy()["v"], np.nan)
