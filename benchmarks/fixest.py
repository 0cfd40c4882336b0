"""Workloads timed beside R's fixest. They are skipped where `Rscript` or fixest is absent."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from harness import MILLION, Row, agree, column, formula, make, spread, timed_sql, versus

# The data is in R's memory before the clock starts.
_SCRIPT = """
suppressMessages(library(fixest)); setFixest_nthreads({threads}); setFixest_notes(FALSE)
file <- file("{path}", "rb")
d <- as.data.frame(sapply(c({names}), function(name) readBin(file, "double", {rows}), simplify = FALSE))
for (name in c({keys})) d[[name]] <- as.integer(d[[name]])
times <- c()
while (length(times) < 5 && sum(times) < 12) {{
    times <- c(times, system.time(table <- coeftable(feols({formula}, d, vcov = {vcov})))[["elapsed"]])
}}
cat(sprintf("[%s]", paste(sprintf("%.17g", c(min(times), table[, 1], table[, 2])), collapse = ", ")))
"""


@cache
def _has_fixest() -> bool:
    rscript = shutil.which("Rscript")
    return bool(rscript) and not subprocess.run(["Rscript", "-e", "library(fixest)"], capture_output=True).returncode


def beside_fixest(con: Any, workload: str, text: str, target: float, clusters: tuple[str, ...] = ()) -> Iterator[Row]:
    """Of the table t."""
    if not _has_fixest():
        return
    table = con.sql("FROM t")
    keys = [name for name, kind in zip(table.columns, table.types, strict=True) if kind != "DOUBLE"]
    columns = table.fetchnumpy()
    with tempfile.NamedTemporaryFile() as file:
        np.stack([values.astype(float) for values in columns.values()]).tofile(file.name)
        script = _SCRIPT.format(
            threads=con.sql("SELECT current_setting('threads')").fetchall()[0][0],
            path=file.name,
            names=", ".join(map(repr, columns)),
            rows=len(columns["y"]),
            keys=", ".join(map(repr, keys)),
            formula=text,
            vcov=f"~{' + '.join(clusters)}" if clusters else "'iid'",
        )
        theirs, *numbers = json.loads(subprocess.check_output(["Rscript", "-"], input=script, text=True))
    options = f", cluster := {list(clusters)}" if clusters else ""
    ours = timed_sql(con, f"FROM lm('{text}', 't'{options})")
    agree([*column(con, "estimate"), *column(con, "std_error")], numbers, 1e-4)
    yield versus(workload, "fixest", ours, theirs, target)


def absorbing(con: Any) -> Iterator[Row]:
    make(con, 5 * MILLION, 3, f"{spread(100_000)} AS worker")
    yield from beside_fixest(con, "5M rows, 3 predictors, 100,000 absorbed levels", formula(3, " | worker"), 6)


def several_factors(con: Any) -> Iterator[Row]:
    make(con, 5 * MILLION, 3, f"{spread(100_000)} AS worker, {spread(50, 2)} AS year, {spread(5000, 3)} AS firm")
    two = formula(3, " | worker + year")
    yield from beside_fixest(con, "the same, with 50 years absorbed too", two, 2)
    yield from beside_fixest(con, "and 5,000 firms as well", f"{two} + firm", 2)
    yield from beside_fixest(con, "workers and years, clustered by both", two, 3, ("worker", "year"))


def few_movers(con: Any) -> Iterator[Row]:
    firm = f"(worker // 20 + ({spread(50, 2)} = 0)::INT) % 5000"
    make(con, 5 * MILLION, 3, f"{spread(100_000)} AS worker, ({firm})::INT AS firm")
    workload = "100,000 workers and 5,000 firms, 2% of rows at a neighbouring firm"
    yield from beside_fixest(con, workload, formula(3, " | worker + firm"), 10)


def instruments(con: Any) -> Iterator[Row]:
    make(con, 5 * MILLION, 5, "x4 + x5 + y / 4 AS price")
    yield from beside_fixest(con, "two-stage least squares, 5M rows", formula(3, " | price ~ x4 + x5"), 20)


WORKLOADS = [absorbing, several_factors, few_movers, instruments]
