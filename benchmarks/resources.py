"""Memory, start-up, the GIL, the Python feed, growth, threads and interrupts."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import duckdb
from harness import MILLION, Row, best, bounded, formula, make, rows_sql, shown, spread, timed_sql

import duckdb_lm

_PRELUDE = """
import duckdb_lm
con = duckdb_lm.connect()
con.execute("SET enable_progress_bar = false")
def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024
"""


def _run(code: str, **environment: str) -> str:
    command = [sys.executable, "-c", _PRELUDE + code]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | environment).stdout


def _peak(query: str, setup: str = "") -> float:
    before = f"con.execute({setup!r}).fetchall(); before = megabytes('VmRSS')" if setup else "before = 0"
    return float(_run(f"{before}; con.execute({query!r}).fetchall(); print(megabytes('VmHWM') - before)"))


def memory(_: Any) -> Iterator[Row]:
    for rows in (10, 100):
        peak = _peak(f"WITH c AS ({rows_sql(rows * MILLION, 5)}) FROM lm('{formula(5)}', 'c')")
        yield bounded(f"peak memory, {rows}M streamed rows", peak, 600, " MB")
        absorbed = rows_sql(rows * MILLION, 5, f"{spread(100_000)} AS g")
        peak = _peak(f"WITH c AS ({absorbed}) FROM lm('{formula(5, ' | g')}', 'c')")
        yield bounded(f"peak memory, {rows}M streamed rows, 100,000 absorbed levels", peak, 600, " MB")
    crossed = ", ".join(f"'l' || hash(i * 4099 - {k} - 1) % 10 AS f{k}" for k in range(8))
    peak = _peak(f"WITH c AS ({rows_sql(10 * MILLION, 1, crossed)}) FROM lm('y ~ .', 'c')")
    yield bounded("peak memory, 10M streamed rows, 8 crossed factors of 10 levels", peak, 600, " MB")
    setup = f"CREATE TABLE t AS {rows_sql(10 * MILLION, 5, f'(hash(i * 4099 - 7 - 1) % {MILLION})::INT AS g')}"
    peak = _peak(f"CREATE TABLE result AS FROM lm('{formula(5)}', 't', group_by := 'g')", setup)
    yield bounded("peak memory above the table's, 1,000,000 groups", peak, 1500, " MB", "with the result")
    setup = f"CREATE TABLE t AS {rows_sql(50 * MILLION, 3, f'{spread(MILLION)} AS a, {spread(1000, 2)} AS b')}"
    peak = _peak(f"FROM lm('{formula(3, ' | a + b')}', 't')", setup)
    yield bounded("peak memory above the table's, 50M rows, 1M and 1,000 absorbed levels", peak, 1500, " MB")


def start_up(_: Any) -> Iterator[Row]:
    query = f"FROM lm('{formula(5)}', '{rows_sql(100, 5)}')"
    code = f"con.execute({query!r}).fetchall()"
    with tempfile.TemporaryDirectory() as cache:
        yield bounded(
            "new process to first result, compiling", best(lambda: _run(code, NUMBA_CACHE_DIR=cache), 1)[0], 15, " s"
        )
        yield bounded("new process to first result", best(lambda: _run(code, NUMBA_CACHE_DIR=cache))[0], 1.5, " s")


def import_time(_: Any) -> Iterator[Row]:
    def seconds(modules: str) -> float:
        command = [sys.executable, "-c", f"import {modules}; duckdb.connect()"]
        return best(lambda: subprocess.run(command, check=True))[0]

    extra = seconds("duckdb, duckdb_lm") - seconds("duckdb")
    yield bounded("import and opening a database, beyond DuckDB alone", extra, 0.3, " s")


def _seconds_with_gil(work: Callable[[], Any]) -> float:
    """By sampling from a thread that sleeps without the GIL: it is held as often as that thread must wait for it."""
    switches = []
    is_done = threading.Event()
    sleep = ctypes.CDLL(None).usleep

    def sample() -> None:
        # Linux counts a voluntary switch for the sleep, and another for any wait.
        while not is_done.is_set():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
            sleep(500)
            switches.append(resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before)

    sampler = threading.Thread(target=sample)
    start = time.perf_counter()
    sampler.start()
    try:
        work()
    finally:
        is_done.set()
        sampler.join()
    return (time.perf_counter() - start) * sum(count > 1 for count in switches) / len(switches)


def gil(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 5, f"{spread(10_000)} AS g")
    for what, grouping in (("one model", ""), ("10,000 groups", ", group_by := 'g'")):
        fit = partial(timed_sql, con, f"FROM lm('{formula(5)}', 't'{grouping})")
        fit()
        start = time.process_time()
        share = _seconds_with_gil(fit) / (time.process_time() - start)
        yield bounded(f"processor time with the GIL held, {what}", 100 * share, 10, "%", "sampled")


def python_feed(_: Any) -> Iterator[Row]:
    times = {}
    for feed in ("native", "python"):
        with mock.patch.dict(os.environ, DUCKDB_LM_FEED=feed), duckdb_lm.connect() as con:
            con.execute("SET enable_progress_bar = false")
            make(con, 10 * MILLION, 5)
            times[feed] = timed_sql(con, f"FROM lm('{formula(5)}', 't')")
    beside = f"native feed {shown(times['native'])}"
    yield Row(("the Python feed, 10M rows, 5 predictors", shown(times["python"]), beside, "", ""), None)


def growth(con: Any) -> Iterator[Row]:
    for what, sizes in (
        ("rows", ((4, 1), (40, 1))),
        ("groups", ((10, 100_000), (10, MILLION))),
        ("rows and groups", ((1, 100_000), (10, MILLION))),
    ):
        times = []
        for millions, count in sizes:
            make(con, millions * MILLION, 5, f"(hash(i * 4099 - 7 - 1) % {count})::INT AS g")
            grouping = ", group_by := 'g'" if count > 1 else ""
            times.append(timed_sql(con, f"FROM lm('{formula(5)}', 't'{grouping})", 3))
        yield bounded(f"time for ten times the {what}", times[1] / times[0], 11, "x", f"from {sizes[0][0]}M rows")


def threads(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 5, "(hash(i * 4099 - 7 - 1) % 100000)::INT AS g")
    con.execute("SET threads = 1")
    used = time.process_time()
    start = time.perf_counter()
    timed_sql(con, f"FROM lm('{formula(5)}', 't', group_by := 'g')", 3)
    yield bounded(
        "cores busy with `threads = 1`", (time.process_time() - used) / (time.perf_counter() - start), 1.05, ""
    )


def _delay(con: Any, query: str, after: float, stop: Callable[[], None]) -> float:
    sent: list[float] = []
    timer = threading.Timer(after, lambda: (sent.append(time.perf_counter()), stop()))
    timer.start()
    try:
        timed_sql(con, query, 1)
        timer.cancel()
        timer.join()
    except (duckdb.InterruptException, RuntimeError, KeyboardInterrupt):
        return time.perf_counter() - sent[0]
    return time.perf_counter() - sent[0] if sent else 0.0


def interrupts(con: Any) -> Iterator[Row]:
    """At several points of each call, so that each of its phases gets some."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    make(con, 4 * MILLION, 5, f"(hash(i * 4099 - 8) % {MILLION})::INT AS g, i")
    for what, query in (
        ("1,000,000 groups", f"FROM lm('{formula(5)}', 't', group_by := 'g')"),
        ("3,000 columns", f"FROM lm('{formula(5, ' + factor(g % 3000)')}', 't')"),
        ("`lm_residuals`", f"FROM lm_residuals('{formula(5)}', 't')"),
    ):
        whole = timed_sql(con, query, 2)
        stops = con.interrupt, lambda: os.kill(os.getpid(), signal.SIGINT)
        worst = max(_delay(con, query, whole * share, stop) for share in (0.1, 0.3, 0.5, 0.7) for stop in stops)
        yield bounded(f"longest wait after `interrupt()` or Ctrl-C, {what}", 1e3 * worst, 500, " ms")


WORKLOADS = [memory, start_up, import_time, gil, python_feed, growth, threads, interrupts]
