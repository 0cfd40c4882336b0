"""Either feed sees what the calling query sees. The tables here are large enough to be read by two threads."""

import contextlib
import threading

import duckdb
import numpy as np
import pandas as pd
import pytest

import duckdb_lm

pytestmark = pytest.mark.usefixtures("feed")
ROWS = 250_000
TABLE = f"""
    SELECT i, sin(i) AS x, 1 + 2 * sin(i) + cos(i * 1.7) AS y, 'k' || i % 5 AS k,
           TIMESTAMPTZ '2026-01-01 00:00:00+00' + INTERVAL (i) MINUTE AS "at"
    FROM range({ROWS}) AS r(i)"""


@pytest.fixture
def con(con):
    con.execute(f"SET threads = 2; CREATE TABLE t AS {TABLE}")
    return con


def fit(con, source, before="", x="x"):
    formula = f"y ~ I({x})" if x != "x" else "y ~ x"
    return [value for (value,) in con.execute(f"{before} SELECT estimate FROM lm(?, ?)", [formula, source]).fetchall()]


def check(con, source, before="", x="x"):
    """Compares with DuckDB's own regression aggregates, which see what the calling query sees."""
    table = f"({source})" if " " in source else f"'{source}'" if "/" in source else source
    expected = con.execute(f"{before} SELECT regr_intercept(y, {x}), regr_slope(y, {x}) FROM {table}").fetchall()[0]
    np.testing.assert_allclose(fit(con, source, before, x), expected, rtol=1e-8)


@pytest.mark.parametrize(
    "source",
    [
        "t",
        "main.t",
        "memory.main.t",
        "FROM t WHERE i % 3 = 0 OR x > 0",
        "SELECT x + i / 1e5 AS x, t.y FROM t",
        "FROM (FROM t)",
    ],
)
def test_tables_filters_and_projections_are_read(con, source):
    check(con, source)


def test_views_are_read(con):
    con.execute("CREATE VIEW v AS SELECT abs(x) AS x, y FROM t; CREATE VIEW w AS FROM v")
    check(con, "w")


@pytest.mark.parametrize("name", ["t.parquet"])
def test_files_are_read(con, tmp_path, name):
    con.execute(f"COPY t TO '{tmp_path / name}'")
    check(con, str(tmp_path / name))
    check(con, f"FROM '{tmp_path / name}' WHERE i <> 5 OR x > 0")


def test_each_file_of_a_glob_is_read_once(con, tmp_path):
    con.execute(f"COPY t TO '{tmp_path}/parts' (FORMAT parquet, PARTITION_BY k)")
    check(con, f"{tmp_path}/parts/*/*.parquet")
    assert con.execute(f"SELECT n_obs FROM lm_summary('y ~ x', '{tmp_path}/parts/*/*.parquet')").fetchall() == [(ROWS,)]


@pytest.mark.parametrize("column", ["rowid", "file_row_number"])
def test_a_column_named_like_a_position_loses_no_rows(con, tmp_path, column):
    con.execute(f"CREATE TABLE u AS SELECT x, y, nullif(i % 2, 0) AS {column} FROM t; COPY u TO '{tmp_path}/u.parquet'")
    for source in ("u", f"{tmp_path}/u.parquet"):
        assert con.execute("SELECT n_obs FROM lm_summary('y ~ x', ?)", [source]).fetchall() == [(ROWS,)]


@pytest.mark.parametrize(
    "source",
    [
        "FROM t LIMIT 200000",
        "FROM t JOIN (SELECT 'k1' AS k) USING (k)",
        "FROM t WHERE random() < 2",
        "FROM t WHERE now() IS NOT NULL",
    ],
)
def test_limits_joins_and_volatile_filters_are_read(con, source):
    check(con, source)


@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO t (x, y) VALUES (5, 1000)",
        "UPDATE t SET y = 1000 WHERE i = 7",
        "DELETE FROM t WHERE i = 240000",
        "DELETE FROM t WHERE i = 7; INSERT INTO t (x, y) VALUES (5, 1000)",
        "UPDATE t SET y = (SELECT y FROM t AS u WHERE u.i = 9 - t.i) WHERE i IN (2, 7)",
        "UPDATE t SET x = y, y = x WHERE i = 7",
        "ALTER TABLE t RENAME x TO old; ALTER TABLE t RENAME y TO x; ALTER TABLE t RENAME old TO y",
        "ALTER TABLE t RENAME TO old; CREATE TABLE t AS SELECT * REPLACE (-y AS y) FROM old",
    ],
)
def test_uncommitted_changes_count(con, change):
    con.execute(f"BEGIN; {change}")
    check(con, "t")
    con.execute("ROLLBACK")
    check(con, "t")


def test_an_uncommitted_view_over_a_file_counts(con, tmp_path):
    con.execute(f"COPY t TO '{tmp_path}/t.parquet'; CREATE VIEW v AS FROM '{tmp_path}/t.parquet'")
    check(con, "v")
    con.execute(f"BEGIN; CREATE OR REPLACE VIEW v AS SELECT x, -y AS y FROM '{tmp_path}/t.parquet'")
    check(con, "v")


@pytest.mark.parametrize("checkpoint", ["", "; CHECKPOINT"])
@pytest.mark.parametrize(
    "change",
    [
        "INSERT INTO t (x, y) VALUES (5, 1000)",
        "DELETE FROM t WHERE i = 7",
        "DELETE FROM t WHERE i = 7; INSERT INTO t (x, y) VALUES (5, 1000)",
        "UPDATE t SET y = 1000 WHERE i = 7",
        "CREATE OR REPLACE TABLE t AS SELECT * REPLACE (-y AS y) FROM t",
    ],
)
def test_what_another_connection_commits_later_is_not_seen(tmp_path, change, checkpoint):
    with duckdb_lm.connect(tmp_path / "db.duckdb") as con:
        con.execute(f"CREATE TABLE t AS {TABLE}; CHECKPOINT; BEGIN")
        before = fit(con, "t")
        other = con.cursor()
        other.execute(change)
        with contextlib.suppress(duckdb.TransactionException):  # refused while old versions are needed
            other.execute("SELECT 1" + checkpoint)
        np.testing.assert_allclose(fit(con, "t"), before, rtol=1e-11)
        check(con, "t")


def test_a_concurrent_writer_never_shows_through(con):
    stop = threading.Event()

    def write():
        cursor = con.cursor()
        for step in range(2000):
            change = [
                "INSERT INTO t (x, y) VALUES (3, {0})",
                "DELETE FROM t WHERE i = {0}",
                "UPDATE t SET y = {0} WHERE i = 9000",
            ]
            cursor.execute(change[step // 10 % 3].format(step))
            if stop.wait(0.004):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(12):
            query = "SELECT estimate, (SELECT regr_slope(y, x) FROM t) FROM lm('y ~ x', t) WHERE term = 'x'"
            [(ours, theirs)] = con.execute(query).fetchall()
            assert ours == pytest.approx(theirs, rel=1e-10)
    finally:
        stop.set()
        writer.join()


@pytest.mark.parametrize("source", ["t", "FROM t WHERE x > -2"])
def test_a_cte_hides_a_table(con, source):
    check(con, source, before="WITH t AS (SELECT rowid, x, -y AS y FROM main.t)")


def test_a_cte_hides_a_table_named_like_its_database(con):
    con.execute("CREATE TABLE memory AS FROM t")
    check(con, "memory")
    check(con, "memory", before="WITH memory AS (SELECT x, -y AS y FROM t)")


def test_a_temporary_table_hides_a_table(con):
    con.execute("CREATE VIEW v AS FROM t; CREATE TEMP TABLE t AS SELECT * REPLACE (-y AS y) FROM t")
    check(con, "t")
    check(con, "v")


def test_a_temporary_macro_hides_a_function(con):
    check(con, "t", x="cbrt(x)")
    con.execute("CREATE TEMP MACRO cbrt(a) AS a * 7")
    check(con, "t", x="cbrt(x)")


def test_use_is_followed(con):
    con.execute("CREATE SCHEMA s; CREATE TABLE s.t AS SELECT * REPLACE (-y AS y) FROM t; USE s")
    check(con, "t")
    con.execute(
        'ATTACH \':memory:\' AS "o\'ther"; CREATE TABLE "o\'ther".t AS SELECT x, 3 * y AS y FROM t; USE "o\'ther"'
    )
    check(con, "t")


def test_session_variables_are_seen(con):
    con.execute("SET VARIABLE least = 0.5; CREATE VIEW v AS FROM t WHERE x > coalesce(getvariable('least'), -9)")
    check(con, "v")
    check(con, "t", x="x * coalesce(getvariable('least'), 1)")


def test_session_settings_are_followed(con):
    con.execute("SET SESSION TimeZone = 'Asia/Kolkata'; SET SESSION integer_division = true")
    check(con, 'SELECT hour("at") + x AS x, y + i / 100000 AS y FROM t')


def test_a_prepared_statement_is_planned_afresh(con):
    con.execute("PREPARE p AS SELECT n_obs FROM lm_summary('y ~ x', t)")
    assert con.execute("EXECUTE p").fetchall() == [(ROWS,)]
    con.execute("BEGIN; DELETE FROM t WHERE i < 10")
    assert con.execute("EXECUTE p").fetchall() == [(ROWS - 10,)]


def test_a_failing_expression_is_reported_plainly(con):
    with pytest.raises(duckdb.ConversionException, match="k0"):
        con.execute("FROM lm('y ~ k::INT', t)").fetchall()


@pytest.mark.parametrize("source", ["t", "FROM t LIMIT 1000000"])
@pytest.mark.parametrize("formula", ["y ~ x + k", "y ~ x + lag(y) OVER (ORDER BY x)"])
def test_rows_keep_their_order(con, source, formula):
    found = con.execute(
        "SELECT i, y - fitted - residual AS gap FROM lm_residuals(?, ?)", [formula, source]
    ).fetchnumpy()
    assert np.array_equal(found["i"], np.arange(ROWS))
    assert np.abs(found["gap"]).max() < 1e-12


@pytest.mark.parametrize(
    "call",
    [
        "lm('y ~ poly(x, 2) * k', t, se := 'HC3')",
        "lm('y ~ x | k', t, cluster := i, weights := 'abs(x)')",
        "lm_summary('y ~ x', t, group_by := k)",
        "lm_rolling('y ~ x', t, order_by := i, span := 50) WHERE i % 50000 = 49999",
    ],
)
def test_both_feeds_agree(con, feed, monkeypatch, call):
    other = {"native": "python", "python": "native"}[feed]
    monkeypatch.setenv("DUCKDB_LM_FEED", other)
    tables = []
    for connection, name in ((con, feed), (duckdb_lm.connect().execute(f"CREATE TABLE t AS {TABLE}"), other)):
        tables.append(connection.execute(f"FROM {call}").df())
        assert connection.execute("SELECT feed FROM lm_last_feed()").fetchall() == [(name,)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-7, atol=1e-11)
