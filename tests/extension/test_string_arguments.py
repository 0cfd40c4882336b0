"""Nothing of ours relies on DuckDB turning a bare name into a string."""

import pytest

import duckdb_lm

pytestmark = pytest.mark.usefixtures("feed")
CALLS = [
    "lm('y ~ poly(x, 2) + ' || 'k', 't', group_by := ['g'], weights := 'n + 1', cluster := 'i % 5')",
    "lm(models := 'stored')",
    "lm_summary(['y ~ log(n + 1)', 'y ~ k'], 't.csv')",
    "lm_means('y ~ k + log(n + 1)', 't.parquet', 'k', \"at\" := {n: 2})",
    "lm_residuals('y ~ I(scale(x) * n)', 'FROM t WHERE i > 3')",
    "lm_predict('y ~ I(scale(x) * n)', 't', newdata := 't.csv')",
    "lm_model_matrix('y ~ k', 't')",
    "glm_predict('n ~ x', 't', 'poisson')",
    "lm_last_feed()",
]


@pytest.mark.parametrize("setting", ["DEFAULT", "DISABLE_IMPLICIT_STRING"])
def test_strings_need_no_conversion_and_log_no_warning(con, tmp_path, monkeypatch, setting):
    monkeypatch.chdir(tmp_path)
    con.execute(f"""
        SET table_function_identifier_conversion = '{setting}';
        CALL enable_logging(level := 'warning', storage := 'memory');
        CREATE TABLE t AS SELECT i, i % 2 AS g, 'k' || i % 3 AS k, i % 7 AS n, sin(i) AS x, cos(i) AS y
        FROM range(60) AS r(i);
        COPY t TO 't.csv'; COPY t TO 't.parquet'; CREATE TABLE stored AS FROM lm_fit('y ~ x', 't')""")
    for call in CALLS:
        assert con.execute(f"FROM {call}").fetchall()
    fit = duckdb_lm.lm("y ~ k + x", "t.csv", se="HC1", con=con)
    assert fit.predict("t").fetchall() and fit.means("k").fetchall()
    warnings = "SELECT message FROM duckdb_logs WHERE log_level = 'WARNING'"
    assert con.execute(warnings).fetchall() == []
    if setting == "DEFAULT":
        con.execute("FROM lm('y ~ x', t)").fetchall()
        assert con.execute(warnings).fetchall()
