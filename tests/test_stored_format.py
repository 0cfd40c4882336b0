"""Stored models keep: in files, across releases, and as data that is never run."""

import base64
import json
from pathlib import Path

import duckdb
import pandas as pd
import pytest

import duckdb_lm

FIXTURES = json.loads((Path(__file__).parent / "fixtures" / "format_1.json").read_text())
ROWS = """
    CREATE TABLE rows AS
    SELECT i % 3 AS g, sin(i) AS x, chr(97 + (i % 4)::INTEGER) AS a, 1 + i % 5 AS w, sin(i) + cos(i * i) AS y
    FROM range(120) t(i)"""


@pytest.mark.parametrize("name", FIXTURES)
def test_format_1_opens(con, name):
    case = FIXTURES[name]
    con.execute("CREATE TABLE kept AS SELECT 1 AS id, ? AS fit", [base64.b64decode(case["fit"])])
    [(status, n_obs)] = con.sql("SELECT fit_status, n_obs FROM lm_summary(models := kept)").fetchall()
    assert status == case["status"]
    if status != "ok":
        return
    assert n_obs == case["n_obs"]
    found = con.execute("SELECT term, estimate, std_error FROM lm(?, models := kept)", [case["formula"]]).fetchall()
    assert found == [
        tuple(pytest.approx(cell, rel=1e-10) if isinstance(cell, float) else cell for cell in row)
        for row in case["expected"]
    ]


def test_format_1_merges_with_new_models(con):
    """So the keys of formulas and variables, and the identities of levels and types, must not change."""
    con.execute("""
        CREATE TABLE rows AS SELECT
            sin(i) AS y, cos(i) AS x, sin(2 * i) AS z, 1 AS w, i % 3 AS k, k = 1 AS flag, chr(112 + k::INTEGER) AS b,
            ['lo', 'mid', 'hi'][k + 1]::ENUM('lo', 'mid', 'hi') AS size, DATE '2025-01-01' + k::INTEGER AS day,
            k / 2 AS half, (k * 5)::HUGEINT AS huge, TIMESTAMP '1970-01-01' + to_seconds(k) AS t
        FROM range(30) r(i)""")
    for name in ("numbers", "weights", "enum slopes", "boolean and integer", "date", "real", "sorted", "absorbed"):
        case = FIXTURES[name]
        kept, weights = pd.DataFrame({"fit": [base64.b64decode(case["fit"])]}), "w" if name == "weights" else None
        fit = duckdb_lm.load(kept, case["formula"], weights=weights, con=con).update("rows")
        assert fit.summary().project("n_obs").fetchall() == [(case["n_obs"] + 30,)]
        assert fit.coefficients().project("term").fetchall() == [(term,) for term, *_ in case["expected"]]


def test_parquet_and_a_reopened_database(tmp_path):
    with duckdb_lm.connect(tmp_path / "kept.duckdb") as con:
        con.execute(ROWS)
        expected = con.sql("FROM lm('y ~ x * a', rows, group_by := g)").df()
        con.execute("CREATE TABLE kept AS FROM lm_fit('y ~ x * a', rows, group_by := g); DROP TABLE rows")
        con.execute(f"COPY kept TO '{tmp_path}/kept.parquet'")
    with duckdb_lm.connect(tmp_path / "kept.duckdb", read_only=True) as con:
        for models in ("kept", f"'{tmp_path}/kept.parquet'"):
            pd.testing.assert_frame_equal(con.sql(f"FROM lm(models := {models})").df(), expected, rtol=1e-12)


def test_save_and_load(con, tmp_path):
    con.execute(ROWS)
    fit, path = duckdb_lm.lm("y ~ poly(x, 2) + a", "rows", group_by="g", weights="w", con=con), tmp_path / "m.parquet"
    fit.save(path)
    new = con.table("rows").df()
    with duckdb.connect() as other:
        loaded = duckdb_lm.load(path, con=other)
        assert (loaded.formula, loaded.group_by) == (fit.formula, ["g"])
        pd.testing.assert_frame_equal(loaded.anova(2).df(), fit.anova(2).df(), rtol=1e-12)
        loaded = duckdb_lm.load(path, "Y~POLY(x,2)+a", weights="w", con=other)
        pd.testing.assert_frame_equal(loaded.predict(new).df(), fit.predict(new).df(), rtol=1e-12)
        pd.testing.assert_frame_equal(loaded.residuals(new).df(), fit.residuals().df(), rtol=1e-10)


def test_five_predictors_take_under_600_bytes(con):
    names = ["price", "discount", "temperature", "footfall", "advertising"]
    columns = ", ".join(f"sin(range * {i}) AS {name}" for i, name in enumerate(["units", *names], 1))
    call = f"lm_fit('units ~ {' + '.join(names)}', 'SELECT {columns} FROM range(1000)')"
    assert con.sql(f"SELECT octet_length(fit) FROM {call}").fetchall()[0][0] < 600


def test_stored_text_is_never_run(con):
    con.execute(f"{ROWS}; CREATE MACRO trap(v) AS v * 2")
    con.execute("CREATE TABLE kept AS FROM lm_fit('y ~ trap(x) + a', rows, weights := 'trap(w)')")
    con.execute("CREATE OR REPLACE MACRO trap(v) AS error('it ran')::DOUBLE + v")
    for call in ("lm(", "lm_anova(", "lm_vif(", "lm_merge(", "lm_means(factors := 'a', "):
        assert con.sql(f"FROM {call}models := kept)").fetchall()
    with pytest.raises(duckdb.Error, match="formula") as caught:
        con.sql("FROM lm_predict(newdata := rows, models := kept)").fetchall()
    assert "it ran" not in str(caught.value)
    for method in ("predict", "residuals", "update"):
        with pytest.raises(duckdb_lm.LmError, match="never run"):
            getattr(duckdb_lm.load("kept", con=con), method)("rows")
    with pytest.raises(duckdb.Error, match="it ran"):
        con.sql("FROM lm_predict('y ~ trap(x) + a', newdata := rows, models := kept)").fetchall()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lm_predict('y ~ a', newdata := rows, models := kept, group_by := g)", "formula is 'y ~ x'"),
        ("lm_predict('y ~ x', newdata := rows, models := kept)", "more than one stored model"),
        ("lm_residuals('y ~ x', rows, models := kept, group_by := g, weights := w)", "no weights"),
        ("lm(models := kept, se := 'HC1')", r"\bse\b"),
        ("lm(models := kept, cluster := a)", "cluster"),
        ("lm(models := rows)", "rows of lm_fit"),
        ("lm(models := 'SELECT 1 AS fit')", "is a BLOB"),
        ("lm(models := 'SELECT NULL::BLOB AS fit')", "is NULL"),
        ("lm(models := $$SELECT 'some other bytes'::BLOB AS fit$$)", "not a stored model"),
        ("lm_merge('FROM kept LIMIT 0')", "no stored models"),
    ],
)
def test_refused(con, call, message):
    con.execute(f"{ROWS}; CREATE TABLE kept AS FROM lm_fit('y ~ x', rows, group_by := g)")
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM {call}").fetchall()
