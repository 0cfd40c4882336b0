"""Passes that loop at run time, and what is done about a source that could differ between passes."""

import threading
import time
from types import SimpleNamespace

import duckdb
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm.calls import fitting
from duckdb_lm.calls.call import Loop, Work
from duckdb_lm.extension import jobs, planner
from duckdb_lm.model.least_squares import Accumulating
from duckdb_lm.state.passes import Pass, Size

pytestmark = pytest.mark.usefixtures("feed")
ROWS = 5000
TABLE = "SELECT i, sin(i) AS x, sin(i) + cos(3 * i) AS y, 1 + i % 7 AS w, 'k' || i % 3 AS k FROM range({}) AS r(i)"


@pytest.fixture
def con(con):
    return con.execute(f"SET threads = 2; CREATE TABLE t AS {TABLE.format(ROWS)}")


class Counter(Pass):
    """Gives the thread and the count of each batch."""

    def start(self):
        return []

    def add(self, state, rows):
        state.append((threading.get_ident(), rows.count))

    def merge(self, state, other):
        state += other

    def finish(self, state):
        return SimpleNamespace(threads={thread for thread, _ in state}, counts=[count for _, count in state])

    def size(self, state):
        return Size(0, "")


def loop_after_fitting(monkeypatch, further, pause=0.0):
    """Makes every fit a loop, with so many further passes. Returns the list that gets their results."""
    counters = []
    estimation = fitting.estimation

    def looping(request, scan):
        def passes():
            fit = yield from estimation(request, scan).begin()
            for _ in range(further):
                time.sleep(pause)
                counters.append((yield Counter()))
            time.sleep(pause)
            return fit

        return Work((Loop(scan),), passes)

    monkeypatch.setattr(fitting, "estimation", looping)
    return counters


@pytest.mark.parametrize("further", [0, 1])
@pytest.mark.parametrize("source", ["t", "FROM t WHERE random() < 2"])
@pytest.mark.parametrize(
    "call",
    [
        "lm('y ~ x', $1)",
        "lm('y ~ poly(x, 2)', $1, group_by := k, se := 'HC1')",
        "lm_means('y ~ log(w) + k', $1, k)",
        "lm_residuals('y ~ x', $1)",
        "lm_predict('y ~ x + k', $1, newdata := t)",
    ],
)
def test_a_loop_makes_the_passes_that_are_asked_for(con, monkeypatch, call, source, further):
    expected = con.execute(f"FROM {call}", [source]).df()
    counters = loop_after_fitting(monkeypatch, further)
    pd.testing.assert_frame_equal(con.execute(f"FROM {call}", [source]).df(), expected, atol=1e-10)
    assert [sum(each.counts) for each in counters] == [ROWS] * further


@pytest.mark.parametrize("source", ["t", "FROM t WHERE random() < 2"])
def test_a_loop_has_no_fixed_limit(con, monkeypatch, source):
    counters = loop_after_fitting(monkeypatch, 300)
    assert con.execute("SELECT n_obs FROM lm_summary('y ~ x', ?)", [source]).fetchall() == [(ROWS,)]
    assert [sum(each.counts) for each in counters] == [ROWS] * 300


def test_python_runs_a_loop(con, monkeypatch):
    counters = loop_after_fitting(monkeypatch, 3)
    assert duckdb_lm.lm("y ~ x", "t", con=con).summary().project("n_obs").fetchall() == [(ROWS,)]
    assert [sum(each.counts) for each in counters] == [ROWS] * 3


def test_a_loop_does_not_scan_while_it_waits(con, monkeypatch):
    def is_steady(*_):
        yield from ()
        return True

    monkeypatch.setattr(planner, "is_steady", is_steady)
    monkeypatch.setattr(jobs, "_FEW_ROWS", 0)
    loop_after_fitting(monkeypatch, 2, pause=0.15)
    con.execute(f"CREATE OR REPLACE TABLE t AS {TABLE.format(200_000)}")
    con.execute("CREATE SEQUENCE reads; CREATE VIEW v AS FROM t WHERE nextval('reads') > 0")
    con.execute("FROM lm('y ~ x + k', v)").fetchall()
    assert con.execute("SELECT currval('reads') // 200000").fetchall() == [(3,)]


def test_further_passes_use_every_thread(con, monkeypatch):
    con.execute(f"CREATE TABLE large AS {TABLE.format(1_000_000)}")
    counters = loop_after_fitting(monkeypatch, 40)  # on a busy machine one thread may finish a pass alone
    con.execute("FROM lm('y ~ x', large)").fetchall()
    assert max(len(each.threads) for each in counters) >= 2


@pytest.mark.parametrize(("source", "is_stored"), [("t", False), ("FROM t WHERE random() < 0.5", True)])
def test_only_a_source_that_could_differ_is_stored(con, source, is_stored):
    [(_, plan)] = con.execute(f"EXPLAIN (FORMAT json) FROM lm('y ~ x', '{source}', se := 'HC1')").fetchall()
    assert ("_lm_rows" in plan) == is_stored


def test_residuals_of_a_random_source_are_those_of_the_fitted_rows(con):
    query = "SELECT sum(residual) FROM lm_residuals('y ~ x', 'SELECT x, random() AS y FROM t')"
    assert con.execute(query).fetchall() == [(pytest.approx(0, abs=1e-9),)]


@pytest.mark.parametrize(
    ("call", "other"),
    [
        ("lm({}, se := 'HC1')", "FROM t LIMIT 100"),
        ("lm({}, se := 'HC1')", "SELECT * REPLACE (-y AS y) FROM t"),
    ],
)
def test_passes_that_saw_different_rows_are_an_error(con, monkeypatch, tmp_path, call, other):
    for name, query in {"1.parquet": "FROM t", "2.parquet": "FROM t", "next": other}.items():
        con.execute(f"COPY ({query}) TO '{tmp_path / name}' (FORMAT parquet)")
    finish = Accumulating.finish

    def replacing(self, state):
        (tmp_path / "next").replace(tmp_path / "2.parquet")
        return finish(self, state)

    monkeypatch.setattr(Accumulating, "finish", replacing)
    with pytest.raises(duckdb.Error, match="other rows the second time"):
        con.execute("FROM " + call.format(f"'y ~ x', '{tmp_path}/*.parquet'")).fetchall()


@pytest.mark.parametrize("call", ["'y ~ x', {}, cluster := k", "'y ~ x', {}, cluster := s", "'y ~ x | k + s', {}"])
def test_long_passes_with_keys_see_the_same_rows(con, tmp_path, call):
    rows = "SELECT sin(i) AS x, cos(i) AS y, (i % 9)::INT AS k, 'a long name ' || i % 7 AS s FROM range(300000) AS r(i)"
    con.execute(f"CREATE TABLE long AS {rows}; COPY long TO '{tmp_path}/long.parquet'")
    table, file = (
        con.execute(f"SELECT estimate, std_error FROM lm({call.format(each)})").fetchall()
        for each in ("long", f"'{tmp_path}/long.parquet'")
    )
    assert file == [pytest.approx(row, rel=1e-6) for row in table]
