"""A whole call stays near DuckDB's memory_limit, at any number of threads, or is refused."""

import json
import sys

import pytest
from processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")

LIMIT = 60  # MB
MEASURED = f"""
import json, sys, duckdb, duckdb_lm

def resident(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024

con = duckdb_lm.connect(config={{"threads": 24}})
con.execute('''SET enable_progress_bar = false; CREATE TABLE t AS
    SELECT i, sin(i) AS x, cos(i * 1.7) AS z, x + sin(i * 3.1) AS y, sin(i * 9.3) < x AS hit FROM range(400000) r(i)''')
for call in json.load(sys.stdin):
    con.execute(f"FROM {{call}} LIMIT 1", ["FROM t LIMIT 200"]).fetchall()
    con.execute("SET memory_limit = '{LIMIT}MB'")
    open("/proc/self/clear_refs", "w").write("5")  # the peak starts afresh
    before = resident("VmRSS")
    try:
        [(answer,)] = con.execute(f"SELECT count(*) FROM {{call}}", ["t"]).fetchall()
    except duckdb.Error as error:
        answer = str(error)
    print(json.dumps([answer, resident("VmHWM") - before]))
    con.execute("RESET memory_limit")
"""
CALLS = {
    "lm_means('y ~ x', ?, [], \"at\" := {x: range(4000)}, group_by := 'i // 400')": 4_000_000,
    "lm_pairs('y ~ factor(i % 50)', ?, 'factor(i % 50)', adjust := 'none', group_by := 'i // 200')": 2000 * 1225,
    "lm('y ~ x + z', ?, group_by := 'hash(i) % 9000', se := 'HC1')": 27_000,
    "glm('hit ~ x + z', ?, 'binomial', group_by := 'hash(i) % 5000')": 15_000,
    "glm('hit ~ x + z', ?, 'binomial', group_by := 'i // 3')": None,
    "lm_means('y ~ exp(x)', ?, [], \"at\" := {x: range(4000)}, group_by := 'i // 40')": None,
    "lm_rolling('y ~ x * factor(i % 20)', ?, order_by := 'i', span := 100)": None,
    "lm_sql('y ~ x | factor(i // 3)', ?)": None,
}


def test_calls_are_answered_within_the_limit_or_refused():
    lines = run_python(MEASURED, stdin=json.dumps(list(CALLS))).stdout.splitlines()
    for (call, rows), (answer, added) in zip(CALLS.items(), map(json.loads, lines), strict=True):
        assert answer == rows if rows else "memory_limit of 57 MiB" in answer, call
        assert added < 3 * LIMIT + 100, call
