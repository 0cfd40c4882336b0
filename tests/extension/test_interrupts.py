"""`interrupt()` and Ctrl-C, in each phase of a fit. How soon they take effect is in the benchmarks."""

import contextlib
import itertools
import os
import signal
import threading
import time

import duckdb
import pandas as pd
import pytest
from memory import growth
from processes import run_python

from duckdb_lm import cancel
from duckdb_lm.calls import fitting
from duckdb_lm.kernels import features, solve
from duckdb_lm.model.least_squares import Accumulating

pytestmark = pytest.mark.usefixtures("feed")
TABLE = "CREATE TABLE t AS SELECT i, i % 40 AS f, sin(i) AS x, cos(i * i) AS y FROM range({}) AS r(i)"
COUNT = "SELECT n_obs FROM lm_summary('y ~ x', 'FROM t LIMIT 7')"


@pytest.fixture
def ctrl_c():
    """A process in the background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def spy(monkeypatch, owner, name, before):
    """Calls `before` ahead of each call of a function, with how many there have been. Returns the calls."""
    calls, counts, original = [], itertools.count(1), getattr(owner, name)

    def replacement(*arguments):
        calls.append(None)
        before(next(counts))
        return original(*arguments)

    monkeypatch.setattr(owner, name, replacement)
    return calls


def wait_for_threads(before):
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join(60)
            assert not thread.is_alive()


def test_an_interrupted_scan_reads_no_further(con, monkeypatch):
    con.execute(TABLE.format(3_000_000))
    calls = spy(monkeypatch, Accumulating, "add", lambda count: (count == 2 and con.interrupt(), time.sleep(0.2)))
    with pytest.raises(duckdb.InterruptException):
        con.execute("FROM lm('y ~ x', t)").fetchall()
    assert con.execute(COUNT).fetchall() == [(7,)]
    assert len(calls) < 45  # of 92 batches


@pytest.mark.parametrize(
    ("owner", "name", "call", "nth"),
    [
        (Accumulating, "finish", "lm('y ~ x', t, group_by := i)", 1),
        (features, "expand", "lm('y ~ x + factor(f)', t)", 1),
        (solve, "_solve", "lm('y ~ x + factor(f)', t, se := 'HC1')", 1),
        (solve, "_solve", "lm_residuals('y ~ x + factor(f)', t)", 1),
        (solve, "_solve", "lm_anova('y ~ x', t, group_by := i)", 4),
        (solve, "_solve", "lm_rolling('y ~ x', t, order_by := i, span := 9)", 3),
    ],
)
def test_an_interrupt_does_not_wait_for_work_after_the_scan(con, monkeypatch, owner, name, call, nth):
    con.execute(TABLE.format(50_000))
    has_returned, waits = threading.Event(), []

    def stall(count):
        if count == nth:
            con.interrupt()
            waits.append(has_returned.wait(20))

    threads = set(threading.enumerate())
    spy(monkeypatch, owner, name, stall)
    with pytest.raises(duckdb.InterruptException):
        con.execute(f"CREATE TABLE result AS FROM {call}")
    has_returned.set()
    assert con.execute(COUNT).fetchall() == [(7,)]
    wait_for_threads(threads)
    assert waits == [True]


def test_abandoned_work_stops_though_nothing_else_is_run(con, monkeypatch):
    con.execute(TABLE.format(50_000))
    monkeypatch.setattr(cancel, "_SLICE", 1)
    calls = spy(monkeypatch, solve, "_solve", lambda count: (count == 1 and con.interrupt(), time.sleep(0.1)))
    with pytest.raises(duckdb.InterruptException):
        con.execute("FROM lm('y ~ x + factor(f)', t)").fetchall()
    seen = None
    while seen != len(calls):
        seen = len(calls)
        time.sleep(0.5)
    assert seen < 41  # a slice for each column


def test_work_goes_on_after_its_reader_has_paused(con):
    con.execute(TABLE.format(60_000))
    con.execute("SET streaming_buffer_size = '10KB'")
    reader = con.sql("SELECT i FROM lm_summary('y ~ x', t, group_by := i)").to_arrow_reader(2048)
    first = reader.read_next_batch()
    time.sleep(2 * cancel.PATIENCE)
    assert first["i"].to_pylist() + reader.read_all()["i"].to_pylist() == list(range(60_000))


@pytest.mark.parametrize("call", ["lm('y ~ x + factor(f)', t, se := 'HC3')", "lm_anova('y ~ x * factor(f)', t, 2)"])
def test_work_in_slices_equals_work_at_once(con, monkeypatch, call):
    con.execute(TABLE.replace("40", "150").format(2000))
    whole = con.execute(f"FROM {call}").df()
    monkeypatch.setattr(cancel, "_SLICE", 1)
    pd.testing.assert_frame_equal(con.execute(f"FROM {call}").df(), whole, rtol=1e-8, atol=1e-11)


CTRL_C = """
import atexit, os, signal, sys, threading, time, duckdb_lm
from duckdb_lm.model.least_squares import Accumulating
signal.signal(signal.SIGINT, signal.default_int_handler)
table, count, threads, method, call = sys.argv[1:]
con = duckdb_lm.connect(config={"threads": threads})
con.execute(f"SET enable_progress_bar = false; {table}")
original, began, ended, has_returned = getattr(Accumulating, method), [], [], threading.Event()
def slowly(*arguments):
    if not began:
        began.append(None)
        time.sleep(0.2)
        try:
            os.kill(os.getpid(), signal.SIGINT)
            has_returned.wait(20 if method == "finish" else 0)
            time.sleep(1)
        finally:
            began.append(None)
    ended.append(None)
    return original(*arguments)
setattr(Accumulating, method, slowly)
atexit.register(lambda: len(began) == 2 or os._exit(3))  # a thread that outlives the interpreter can abort it
try:
    exec(compile(call, "call", "exec"))
except BaseException as error:
    print(type(error).__name__, len(ended))
has_returned.set()
"""
AFTERWARDS = """
assert con.execute(count).fetchall() == [(7,)]
for _ in range(200):
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        print("restored")
        break
    time.sleep(0.05)
"""
IN_SQL = "con.execute(\"FROM lm('y ~ x', t, group_by := f)\").fetchall()"


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize(
    ("threads", "method", "call", "afterwards"),
    [
        (1, "add", IN_SQL, AFTERWARDS),
        (2, "add", IN_SQL, AFTERWARDS),
        (1, "add", IN_SQL, ""),
        (2, "finish", IN_SQL, ""),
        (2, "add", "duckdb_lm.lm('y ~ x', 't', group_by='f', con=con)", AFTERWARDS),
        (2, "finish", "duckdb_lm.lm('y ~ x', 't', group_by='f', con=con)", AFTERWARDS),
    ],
    ids=["one thread", "two threads", "then exit", "merging, then exit", "Python", "Python, merging"],
)
def test_ctrl_c_is_reported_as_an_interrupt_and_the_process_ends_well(threads, method, call, afterwards):
    done = run_python(CTRL_C + afterwards, TABLE.format(1_000_000), COUNT, threads, method, call)
    assert (done.returncode, done.stderr) == (0, "")
    error, ended, *rest = done.stdout.split()
    # DuckDB's client raises the first if Ctrl-C finds it in a function, and otherwise the second.
    assert error in (("InterruptException", "RuntimeError") if call == IN_SQL else ("KeyboardInterrupt",))
    assert method != "finish" or ended == "0"
    assert rest == ["restored"] * bool(afterwards)


@pytest.mark.parametrize("run", ["execute", "sql"])
def test_ctrl_c_while_a_call_is_bound_is_not_lost(con, monkeypatch, ctrl_c, run):
    con.execute(TABLE.format(50))
    spy(monkeypatch, fitting, "bind", lambda count: count == 1 and signal.raise_signal(signal.SIGINT))
    with pytest.raises(duckdb.Error, match=r"(?i)interrupted") as caught:
        getattr(con, run)("FROM lm('y ~ x', t)").fetchall()
    assert "Python exception" not in str(caught.value)
    assert con.execute(COUNT).fetchall() == [(7,)]


@pytest.mark.parametrize("query", ["EXPLAIN FROM {}", "FROM {} LIMIT 0", "SELECT nope FROM {}", "FROM {} LIMIT 1"])
def test_a_call_that_is_not_run_to_its_end_leaves_no_handler(con, ctrl_c, query):
    con.execute(TABLE.format(50_000))
    with contextlib.suppress(duckdb.BinderException):
        con.execute(query.format("lm_residuals('y ~ x', t)")).fetchall()
    for _ in range(400):
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            return
        time.sleep(0.05)
    pytest.fail("the handler is still wrapped")


def test_memory_is_flat_over_fits_that_are_interrupted(con, monkeypatch):
    con.execute(TABLE.format(2000))
    spy(monkeypatch, Accumulating, "finish", lambda _: con.interrupt())

    def fits(count):
        threads = set(threading.enumerate())
        for _ in range(count):
            with pytest.raises(duckdb.InterruptException):
                con.execute("FROM lm('y ~ x + factor(f)', t, group_by := i)").fetchall()
        with pytest.raises(duckdb.InterruptException):
            con.execute("FROM lm('y ~ x', 'FROM t LIMIT 9')").fetchall()
        assert sum(not thread.daemon for thread in set(threading.enumerate()) - threads) < 10

    assert growth(fits, 1000) < 3_000_000  # one stranded state of 2,000 groups is 0.5 MB
