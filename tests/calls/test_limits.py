"""Input past a limit is refused, in a process whose memory and processor time are capped."""

import json
import sys

import pytest
from processes import run_python

pytestmark = [pytest.mark.skipif(sys.platform != "linux", reason="caps resources"), pytest.mark.usefixtures("feed")]

# The caps are on top of what a warm process uses. They are wide, and what they guard against is far wider.
CAPPED = """
import json, resource, sys, time, duckdb, duckdb_lm
con = duckdb_lm.connect(config={"threads": 2})
con.execute(f"SET enable_progress_bar = false; {sys.argv[1]}")
con.execute("FROM lm_rolling('y ~ x', 'FROM t LIMIT 9', order_by := i)").fetchall()
con.execute("FROM lm('y ~ x + factor(i % 2) | factor(i % 3)', 'FROM t LIMIT 9', cluster := i)").fetchall()
con.execute("SET memory_limit = '100MB'")
used = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmData")) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 1000 * 2**20, resource.RLIM_INFINITY))
for call, formula in json.load(sys.stdin):
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 30, resource.RLIM_INFINITY))
    try:
        con.execute(f"FROM {call}", [formula]).fetchall()
        print(json.dumps("no error"))
    except duckdb.InvalidInputException as error:
        print(json.dumps(str(error)))
assert con.execute("SELECT n_obs FROM lm_summary('y ~ x', 'FROM t LIMIT 7')").fetchall() == [(7,)]
"""

FORMULAS = [
    ("x" + " + x" * 25_000, "100,000"),
    ("(" * 101 + "x" + ")" * 101, "100 levels"),
    ("(" * 49_000 + "x" + ")" * 49_000, "100 levels"),
    ("I(" + "-" * 90_000 + "x)", "100 levels"),
    ("I(" + "x^" * 45_000 + "x)", "100 levels"),
    ("I(" + "NOT " * 20_000 + "x)", "100 levels"),
    ("I(" + "CASE WHEN true THEN " * 101 + "x" + " END" * 101 + ")", "100 levels"),
    ("x" + "::INT" * 15_000, "100 levels"),
    ("log1p(" * 50 + "x" + ")" * 50, "too deeply nested"),
    (":".join(f"poly(x + {i}, 30, raw = TRUE)" for i in range(5)), "5,000 columns"),
    ("*".join(f"I(x + {i})" for i in range(30)), "5,000"),
    (f"({' + '.join(f'I(x + {i})' for i in range(4000))})^9999", "5,000"),
    (" + ".join(f"I(x + {i})" for i in range(5001)), "5,000"),
]
STATES = [
    ("lm(?, t, group_by := i)", "poly(x, 30, raw = TRUE) * poly(i, 9, raw = TRUE)", "memory_limit"),
    ("lm(?, t)", "x | i", "memory_limit"),
    ("lm(?, t, cluster := i)", "x", "memory_limit"),
    ("lm_rolling(?, t, order_by := i)", "x", "memory_limit"),
    ("lm(?, t)", "factor(i % 4000)", "solving 4,000 columns"),
    ("lm(?, t)", "factor(i)", "5,000 columns"),
    ("lm(?, t)", "factor(i % 97) * factor(i % 89)", "5,000 columns"),
    ("lm(?, t, group_by := g)", "factor(i)", "5,000 columns"),
    ("lm(?, t)", " * ".join(f"factor(i % {k})" for k in (2, 3, 5, 7, 11, 13, 17, 19, 23)), "5,000 columns"),
]


@pytest.mark.parametrize("cases", [[("lm(?, t)", *each) for each in FORMULAS], STATES], ids=["formulas", "states"])
def test_refusals(tmp_path, cases):
    rows, path = "SELECT i, i % 2 AS g, sin(i) AS x, cos(i) AS y FROM range(3000000) AS r(i)", tmp_path / "t.parquet"
    calls = json.dumps([(call, f"y ~ {right}") for call, right, _ in cases])
    done = run_python(CAPPED, f"COPY ({rows}) TO '{path}'; CREATE VIEW t AS FROM '{path}'", stdin=calls)
    assert (done.returncode, done.stderr) == (0, "")
    for (_, _, words), message in zip(cases, map(json.loads, done.stdout.splitlines()), strict=True):
        assert words in message and "Python exception" not in message
