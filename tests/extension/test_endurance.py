"""Long runs: the progress bar, and random fits, interrupts and closes."""

import os
import threading
import time

import duckdb
import pytest
from processes import run_python

SECONDS = os.environ.get("ENDURANCE_SECONDS", "3")
LOOP = """
import faulthandler, random, sys, threading, time
import duckdb, duckdb_lm

CALLS = [
    "lm_summary('y ~ x', t)",
    "lm_summary('y ~ x + k', t, se := 'HC1')",
    "lm_summary('y ~ x', t, group_by := g)",
    "lm_summary('y ~ x | g', 'FROM t WHERE random() < 2', cluster := g)",
]
TOTALS = [f"SELECT sum(n_obs) FROM {call}" for call in CALLS] + ["SELECT count(residual) FROM lm_residuals('y ~ x', t)"]
ROWS = 150_000
choices = random.Random(1)

def connect():
    return duckdb_lm.connect(config={"threads": choices.choice([1, 2, 8])}).execute(f'''SET enable_progress_bar = false;
        CREATE VIEW t AS SELECT sin(i) AS x, cos(i) AS y, 'k' || i % 5 AS k, i % 999 AS g FROM range({ROWS}) AS r(i)''')

con = connect()
for query in TOTALS:
    con.execute(query).fetchall()
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    faulthandler.dump_traceback_later(60, exit=True)
    action = choices.choice(["finish", "interrupt", "interrupt", "abandon", "close"])
    if action in ("abandon", "close"):
        con.execute("FROM lm_residuals('y ~ x', t, group_by := g)").fetchone()
        if action == "close":
            con.close()
            con = connect()
        continue
    timer = threading.Timer(choices.random() / 15 if action == "interrupt" else 999, con.interrupt)
    timer.start()
    try:
        assert con.execute(choices.choice(TOTALS)).fetchall() == [(ROWS,)]
    except duckdb.Error as error:
        assert action == "interrupt" and "interrupt" in str(error).lower(), error
    finally:
        timer.cancel()
        timer.join()
"""


def test_random_fits_interrupts_and_closes(feed):
    done = run_python(LOOP, SECONDS)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_progress_bar_covers_a_long_scan(con, feed):
    con.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false; SET progress_bar_time = 0")
    con.execute("SET threads = 1")
    seen = set()

    def watch():
        end = time.monotonic() + 30
        while len(seen) < 3 and time.monotonic() < end:
            if 0 < (progress := con.query_progress()) < 100:
                seen.add(progress)
            time.sleep(0.01)
        con.interrupt()

    threading.Thread(target=watch).start()
    with pytest.raises(duckdb.InterruptException):
        con.execute("FROM lm('y ~ x', 'SELECT i AS x, sin(i) AS y FROM range(2000000000) AS r(i)')").fetchall()
    assert len(seen) == 3
