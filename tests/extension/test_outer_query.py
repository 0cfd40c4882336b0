"""A call gives the same answer whatever the query round it is, and however that is reached."""

import duckdb
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("feed")
SAMPLE = "(FROM main.t USING SAMPLE 40)"


@pytest.fixture
def con(con):
    return con.execute("""
        CREATE TABLE t AS SELECT i, i % 4 AS g, sin(i) AS x, x + cos(3 * i) AS y FROM range(4096) AS r(i);
        CREATE VIEW v AS FROM t WHERE i > 9;
        CREATE MACRO rows_of_v() AS TABLE FROM v;
        CREATE MACRO is_in_v(k) AS k IN (SELECT i FROM v);
        CREATE MACRO twice(a) AS 2 * a""")


def slope(con):
    return con.execute("SELECT regr_slope(y, x) FROM t").fetchall()[0][0]


def is_stored(con, query):
    return "_lm_rows" in con.execute(f"EXPLAIN (FORMAT json) {query}").fetchall()[0][1]


@pytest.mark.parametrize(
    ("hidden", "source"),
    [
        ("t", "t"),
        ("V", "v"),
        ("t", "SELECT x, y FROM t WHERE i >= 0"),
        ("v", "FROM main.t SEMI JOIN v USING (i)"),
        ("v", "rows_of_v()"),
        ("v", "query_table(''v'')"),
        ("v", "FROM t WHERE is_in_v(i)"),
    ],
)
@pytest.mark.parametrize("call", ["fitted FROM lm_residuals", "predicted FROM lm_predict"])
def test_a_sampled_cte_that_hides_a_name_is_drawn_once(con, hidden, source, call):
    query = f"WITH {hidden} AS NOT MATERIALIZED {SAMPLE} SELECT x, y, {call}('y ~ x', '{source}') LIMIT 99"
    x, y, fitted = np.transpose(con.execute(query).fetchall())
    assert fitted == pytest.approx(np.polyval(np.polyfit(x, y, 1), x))


def test_a_hiding_cte_is_seen_through_a_view_and_a_prepared_statement(con):
    query = f"WITH t AS NOT MATERIALIZED {SAMPLE} SELECT sum(residual) FROM lm_residuals('y ~ x', 't')"
    con.execute(f"CREATE VIEW report AS {query}; PREPARE again AS {query}")
    for each in ("FROM report", "EXECUTE again"):
        assert con.execute(each).fetchall() == [(pytest.approx(0, abs=1e-9),)]


def test_a_view_reads_the_names_of_its_own_schema(con):
    con.execute(f"""
        CREATE SCHEMA s; CREATE VIEW s.t AS {SAMPLE};
        CREATE VIEW s.report AS SELECT sum(residual) FROM lm_residuals('y ~ x', 't')""")
    assert con.execute("FROM s.report").fetchall() == [(pytest.approx(0, abs=1e-9),)]


@pytest.mark.parametrize("source", ["t", "T", "main.t", "v", "passing", "far", "FROM t JOIN passing USING (x, y)"])
def test_tables_are_not_copied(con, source):
    con.execute("""
        CREATE TEMP TABLE passing AS FROM t; ATTACH ':memory:' AS other; CREATE TABLE other.far AS FROM t;
        SET search_path = 'memory.main,other.main'""")
    call = f"lm_residuals('y ~ twice(x)', '{source}')"
    assert not is_stored(con, f"WITH other AS (SELECT 1) FROM {call}, other -- recursive, materialized")


@pytest.mark.parametrize("name", ["odd", "memory", "temp", "main", "it's"])
def test_names_and_columns_may_be_those_of_catalogs_and_schemas(con, name):
    con.execute(f'CREATE TABLE "{name}" AS SELECT 0 AS temp, 0 AS memory, 0 AS main, x, y FROM t')
    for source in (f'"{name}"', f'FROM "{name}"'):
        query = f"FROM lm_residuals('y ~ x', $${source}$$)"
        assert not is_stored(con, query)
        assert is_stored(con, f'WITH "{name}" AS (FROM memory.main."{name}") {query}')


def test_predictions_for_stored_rows_keep_their_order(con):
    call = "lm_predict('y ~ lag(x) OVER (ORDER BY -i)', 'FROM t WHERE random() < 2')"
    assert con.execute(f"SELECT i FROM {call}").fetchnumpy()["i"].tolist() == list(range(4096))


@pytest.mark.parametrize("call", ["lm('y ~ x', 't')", "lm('y ~ x', 't', se := 'HC1')", "glm('y ~ x', 't', 'gaussian')"])
def test_copies_of_a_call_in_a_macro_each_have_their_own_fit(con, call):
    con.execute(f"""
        CREATE MACRO report() AS TABLE WITH fit AS NOT MATERIALIZED (FROM {call} WHERE term = 'x')
        SELECT a.estimate, b.estimate, c.estimate FROM fit AS a, fit AS b, fit AS c""")
    assert con.execute("FROM report()").fetchall() == [pytest.approx([slope(con)] * 3)]


def test_a_recursive_view_fits_again_in_each_step(con):
    con.execute("""
        CREATE VIEW report AS WITH RECURSIVE walk(k, n) AS (
            SELECT 3, 2::BIGINT UNION ALL
            SELECT k + 1, n_obs FROM walk, lm_summary('y ~ x', 'SELECT t.* FROM t, walk WHERE i < k') WHERE k < 80)
        FROM walk""")
    assert con.execute("FROM report").fetchall() == [(k, k - 1) for k in range(3, 81)]


@pytest.mark.parametrize("keys", ["(1), (9)", "(9), (1)", "(1), (2)", "(8), (1), (9)"])
@pytest.mark.parametrize(
    "call",
    [
        "max(estimate) FROM lm('y ~ 1', {})",
        "max(estimate) FROM lm('y ~ 1', {}, group_by := 'g', se := 'HC1')",
        "max(estimate) FROM glm('y ~ 1', {}, 'gaussian', group_by := 'g')",
        "max(fitted) FROM lm_residuals('y ~ 1', {}, group_by := 'g')",
    ],
)
def test_a_correlated_call_is_right_or_refused(con, keys, call):
    query = f"SELECT k, (SELECT {{}}) FROM (VALUES {keys}) AS outer_rows(k)"
    expected = dict(con.execute(query.format("avg(y) FROM t WHERE g = k")).fetchall())
    try:
        found = dict(con.execute(query.format(call.format("'FROM t WHERE g = k'"))).fetchall())
    except duckdb.InvalidInputException as error:
        assert "correlated subquery" in str(error) and "Traceback" not in str(error)
    else:
        assert found == pytest.approx(expected)


def test_rows_of_two_runs_are_not_mixed_even_in_equal_numbers(con):
    query = """SELECT (SELECT max(fitted) FROM lm_residuals('y ~ 1', 'FROM t WHERE g % 2 = k')) FROM range(2) AS r(k)"""
    with pytest.raises(duckdb.InvalidInputException, match="correlated subquery"):
        con.execute(query).fetchall()


def test_a_view_of_a_fit_for_many_outer_rows_is_refused_with_advice_that_works(con):
    con.execute("CREATE VIEW slopes AS SELECT estimate FROM lm('y ~ x', 't') WHERE term = 'x'")
    query = "SELECT count(*) FROM t WHERE EXISTS (FROM {} WHERE estimate > y)"
    with pytest.raises(duckdb.InvalidInputException, match="in a CTE of the outer query"):
        con.execute(query.format("slopes")).fetchall()
    expected = con.execute("SELECT count(*) FROM t WHERE ? > y", [slope(con)]).fetchall()
    assert con.execute("WITH fit AS (FROM slopes) " + query.format("fit")).fetchall() == expected
