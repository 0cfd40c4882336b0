"""Life in a long-running process: threads, stranded state, closing, and locked-down databases."""

import gc
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest
from memory import growth
from processes import run_python

import duckdb_lm

LINE = "SELECT i, sin(i) AS x, {slope} * sin(i) + 1 AS y FROM range({rows}) AS r(i)"
pytestmark = pytest.mark.usefixtures("feed")


def slope(con, table="t"):
    return con.execute(f"SELECT estimate FROM lm('y ~ x', {table}) WHERE term = 'x'").fetchall()[0][0]


def make(con, value=2, rows=1000, table="t"):
    con.execute(f"CREATE TABLE {table} AS {LINE.format(slope=value, rows=rows)}")
    return con


def test_eight_threads_on_two_databases_get_their_own_answers():
    databases = [duckdb.connect(), duckdb.connect()]
    for k in range(8):
        make(databases[k % 2], k, 30_000, f"t{k // 2}")

    def work(k):
        cursor = duckdb_lm.register(databases[k % 2].cursor())
        residuals = f"SELECT max(abs(fitted - 1 - {k} * x)) FROM lm_residuals('y ~ x', t{k // 2})"
        return [(slope(cursor, f"t{k // 2}"), cursor.execute(residuals).fetchall()[0][0]) for _ in range(4)]

    with ThreadPoolExecutor(8) as pool:
        for k, results in enumerate(pool.map(work, range(8))):
            assert results == [pytest.approx((k, 0), abs=1e-10)] * 4


def test_several_calls_in_one_query_and_calls_within_calls(con):
    make(make(con), 5, table="u")
    both = (
        "SELECT a.estimate, b.estimate FROM lm('y ~ x', t) AS a JOIN lm('y ~ x', u) AS b USING (term) WHERE term = 'x'"
    )
    assert con.execute(both).fetchall() == [pytest.approx((2, 5))]
    inner = "WITH r AS (FROM lm_residuals('y ~ x', u)) SELECT estimate FROM lm('fitted ~ x', r)"
    assert con.execute(inner).fetchall() == [pytest.approx((1,)), pytest.approx((5,))]
    twice = "WITH m AS NOT MATERIALIZED (FROM lm_summary('y ~ x', t)) SELECT a.n_obs + b.n_obs FROM m AS a, m AS b"
    assert con.execute(twice).fetchall() == [(2000,)]


def test_a_correlated_source_is_refused_or_right(con):
    make(con)
    query = "SELECT n, (SELECT n_obs FROM lm_summary('y ~ x', 'FROM t WHERE i < n')) FROM (VALUES (10), (20)) AS v(n) ORDER BY n"
    try:
        assert con.execute(query).fetchall() == [(10, 10), (20, 20)]
    except duckdb.Error as error:
        assert "Python exception" not in str(error)


def test_a_correlated_subquery_is_told_to_use_a_cte(con):
    make(con).execute("CREATE VIEW v AS FROM lm_summary('y ~ x', 'SELECT *, i % 3 AS g FROM t', group_by := g)")
    query = "SELECT (SELECT n_obs FROM {} WHERE g = k) FROM range(3) AS r(k) ORDER BY k"
    with pytest.raises(duckdb.InvalidInputException, match="in a CTE of the outer query"):
        con.execute(query.format("v")).fetchall()
    assert con.execute("WITH m AS (FROM v) " + query.format("m")).fetchall() == [(334,), (333,), (333,)]


@pytest.mark.parametrize(
    "call",
    [
        "con.execute(\"FROM lm('y ~ x', t, group_by := i)\").fetchall()",
        "duckdb_lm.lm('y ~ x', 't', group_by='i', con=con).summary()",
    ],
)
def test_python_exits_while_a_daemon_thread_fits(call):
    code = f"""
import contextlib, threading, time, duckdb, duckdb_lm
con = duckdb_lm.connect()
con.execute("CREATE TABLE t AS {LINE.format(slope=2, rows=100_000)}")
{call}
def serve():
    while True:
        with contextlib.suppress(duckdb.Error):
            {call}
threading.Thread(target=serve, daemon=True).start()
time.sleep(0.7)
"""
    done = run_python(code)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_thread_reads_slowly_after_the_main_thread_has_ended():
    code = f"""
import threading, time, duckdb_lm
from duckdb_lm.kernels import solve
con, original = duckdb_lm.connect(), solve.slices
con.execute("SET enable_progress_bar = false; SET threads = 2; SET streaming_buffer_size = '10KB'; CREATE TABLE t AS {LINE.format(slope=2, rows=20_000)}")
def slices(*arguments):
    time.sleep(0.6 if reading.is_set() else 0)
    return original(*arguments)
def read():
    threading.main_thread().join()
    reader = con.sql("FROM lm_summary('y ~ x', t, group_by := i)").to_arrow_reader(2048)
    reading.set()
    print(sum((time.sleep(k % 5 == 1), len(batch))[1] for k, batch in enumerate(reader)))
solve.slices, reading = slices, threading.Event()
threading.Thread(target=read).start()
"""
    done = run_python(code)
    assert (done.stdout, done.stderr) == ("20000\n", "")


def test_memory_is_flat_over_fits_that_fail_or_are_abandoned(con):
    make(con, rows=6000)
    calls = [
        "FROM lm('y ~ x', t, weights := 'i - 5000', group_by := i)",
        "FROM lm('y ~ nope', t)",
        "FROM lm('y ~ x', nowhere)",
        "FROM lm_residuals('y ~ x', t) LIMIT 1",
        "FROM lm_fit('y ~ x', t, group_by := i) LIMIT 1",
        "DESCRIBE FROM lm('y ~ x', t)",
    ]

    def fits(count):
        for k in range(count):
            try:
                con.execute(calls[k % len(calls)]).fetchall()
            except duckdb.Error:
                assert k % len(calls) < 3

    assert growth(fits, 1002) < 2_000_000  # one stranded state of 6,000 groups is 1 MB


@pytest.mark.parametrize("order", ["con cursor rows", "rows cursor con", "cursor con rows"])
@pytest.mark.parametrize("how", ["del {}", "{}.close()"])
def test_closing_in_any_order_releases_the_file(tmp_path, order, how):
    code = f"""
import gc, subprocess, sys, duckdb_lm
con = duckdb_lm.connect(sys.argv[1])
con.execute("CREATE TABLE t AS {LINE.format(slope=2, rows=300_000)}")
cursor = duckdb_lm.register(con.cursor())
con.execute("DESCRIBE FROM lm('y ~ x', t)").fetchall()
rows = cursor.sql("FROM lm_residuals('y ~ x', t)").to_arrow_reader(2048)
rows.read_next_batch()
{"; ".join(map(how.format, order.split()))}
gc.collect()
subprocess.run([sys.executable, "-c", "import duckdb, sys; duckdb.connect(sys.argv[1])", sys.argv[1]], check=True)
"""
    done = run_python(code, tmp_path / "db.duckdb")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_cursor_outlives_the_cursor_that_registered_first():
    con = make(duckdb.connect())
    first, second = duckdb_lm.register(con.cursor()), duckdb_lm.register(con.cursor())
    first.close()
    del first
    gc.collect()
    assert slope(second) == pytest.approx(2)


def test_a_relation_outlives_its_connection_object():
    relation = make(duckdb_lm.connect()).sql("SELECT n_obs FROM lm_summary('y ~ x', t)")
    gc.collect()
    assert relation.fetchall() == [(1000,)]


def test_register_inside_a_transaction_and_after_a_rollback():
    con = duckdb.connect()
    con.execute("BEGIN")
    make(con)
    assert duckdb_lm.register(duckdb_lm.register(con)) is con
    assert slope(con) == pytest.approx(2)
    assert con.execute("SELECT count(residual) FROM lm_residuals('y ~ x', t, group_by := i)").fetchall() == [(1000,)]
    assert slope(duckdb_lm.register(con.cursor()), f"'{LINE.format(slope=4, rows=9)}'") == pytest.approx(4)
    con.execute("ROLLBACK")
    assert slope(make(duckdb_lm.register(con), 3)) == pytest.approx(3)


def test_a_read_only_database_is_not_changed(tmp_path):
    path = tmp_path / "db.duckdb"
    make(duckdb.connect(path)).close()
    before, settings = path.read_bytes(), "SELECT name, value FROM duckdb_settings()"
    with duckdb.connect(path, read_only=True) as con:
        unchanged = con.execute(settings).fetchall()
        assert slope(duckdb_lm.register(con)) == pytest.approx(2)
        assert con.execute(settings).fetchall() == unchanged
    assert path.read_bytes() == before


def test_a_locked_down_database_reads_no_file(tmp_path):
    with make(duckdb.connect()) as con:
        con.execute(
            f"COPY t TO '{tmp_path}/t.parquet'; SET enable_external_access = false; SET lock_configuration = true"
        )
        assert slope(duckdb_lm.register(con)) == pytest.approx(2)
        with pytest.raises(duckdb.PermissionException):
            slope(con, f"'{tmp_path}/t.parquet'")
        with pytest.raises(duckdb.PermissionException):
            duckdb_lm.lm("y ~ x", tmp_path / "t.parquet", con=con)
