"""Stored models keep: in files, across releases, and as data that is never run."""

import base64
import json
import zlib
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm.storage.header import read_header

FIXTURES = json.loads((Path(__file__).parents[1] / "fixtures" / "format_1.json").read_text())
FIXTURES_2 = json.loads((Path(__file__).parents[1] / "fixtures" / "format_2.json").read_text())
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


@pytest.mark.parametrize("name", FIXTURES_2)
def test_format_2_opens(con, name):
    case = FIXTURES_2[name]
    fit = duckdb_lm.load(pd.DataFrame({"fit": [base64.b64decode(case["fit"])]}), case["formula"], con=con)
    assert fit.means("b").df().estimate.tolist() == pytest.approx(case["means"], rel=1e-9)
    new = "SELECT 'q' AS b, 1.5 AS x, 1 AS flag, DATE '2025-02-01' AS day"
    assert fit.predict(new).df().predicted.tolist() == pytest.approx([case["predicted"]], rel=1e-9)


def test_times_in_format_1_may_have_a_zone(con):
    case = FIXTURES["numbers"]
    fit = duckdb_lm.load(pd.DataFrame({"fit": [base64.b64decode(case["fit"])]}), case["formula"], con=con)
    rows = "SELECT 0 AS y, 0 AS x, 0 AS z, to_timestamp(3) AS t"
    (_, intercept, _), _, (_, slope, _) = case["expected"]
    assert fit.predict(rows).df().predicted.tolist() == pytest.approx([intercept + 3 * slope])
    assert fit.update(rows).summary().project("n_obs").fetchall() == [(case["n_obs"] + 1,)]


def weighted_mean_of_x(con, models):
    """Where the means of `y ~ x + b` hold x, for each row of `models`."""
    call = f"SELECT estimate FROM lm_means(models := $${models}$$, factors := b{{}}) WHERE b = 'p'"
    held, at_0, at_1 = (con.sql(call.format(at)).df().estimate for at in ("", ", at := {x: 0}", ", at := {x: 1}"))
    return ((held - at_0) / (at_1 - at_0)).tolist()


@pytest.mark.parametrize("order", ["ASC", "DESC"])
def test_means_use_weighted_means_only_where_a_part_is_in_format_1(con, order):
    con.execute("CREATE TABLE kept AS SELECT 1 AS id, ? AS fit", [base64.b64decode(FIXTURES["weights"]["fit"])])
    rng = np.random.default_rng(1)  # as in make_format_1.py
    [rng.choice(list("pqrst"), 900) for _ in "bcde"]
    x, _, w = rng.normal(size=900), rng.normal(size=900), rng.uniform(0.5, 2, 900)
    assert weighted_mean_of_x(con, "FROM kept") == pytest.approx([np.average(x, weights=w)])
    con.execute(f"""
        CREATE TABLE rows AS SELECT 1 + i % 2 AS id, i // 2 AS x, x + 1 AS w, 'p' AS b, sin(i) + x AS y FROM range(8) r(i);
        INSERT INTO kept FROM lm_fit('y ~ x + b', rows, weights := w, group_by := id);
        CREATE TABLE merged AS FROM lm_merge('FROM kept ORDER BY rowid {order}', group_by := id)""")
    pooled = np.average([*x, 0, 1, 2, 3], weights=[*w, 1, 2, 3, 4])
    assert weighted_mean_of_x(con, "FROM merged") == pytest.approx([pooled, 1.5])
    con.execute("CREATE TABLE again AS FROM lm_merge(merged, group_by := id)")
    assert weighted_mean_of_x(con, "FROM again") == pytest.approx([pooled, 1.5])


def as_format_1(fit):
    """The model as it would be without covariates."""
    [part] = fit._backend.fit.parts
    fit._backend.fit.parts[:] = [replace(part, spec=replace(part.spec, covariates=None, reads=()))]
    return fit.models()


def test_format_1_refuses_what_it_cannot_compute(con):
    con.execute(ROWS)
    formula = "y ~ a + x + I(scale(x)^2)"
    fit = duckdb_lm.load(as_format_1(duckdb_lm.lm(formula, "rows", con=con)), formula, con=con)
    assert fit.means("a").df().estimate.notna().all()
    with pytest.raises(duckdb_lm.LmError, match="format 1"):
        fit.means("a", at={"x": 1})
    with pytest.raises(duckdb_lm.LmError, match="format 1"):
        fit.predict("rows")


def test_a_header_with_an_unknown_field_asks_for_an_upgrade():
    with pytest.raises(duckdb_lm.LmError, match="Upgrade"):
        read_header(zlib.compress(b'{"model":[],"novelty":1}', wbits=-15))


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
    for call in ("lm(", "lm_anova(", "lm_vif(", "lm_merge(", "lm_means(factors := 'a', at := {'trap(x)': 1}, "):
        assert con.sql(f"FROM {call}models := kept)").fetchall()
    with pytest.raises(duckdb.Error, match="formula") as caught:
        con.sql("FROM lm_predict(newdata := rows, models := kept)").fetchall()
    assert "it ran" not in str(caught.value)
    with pytest.raises(duckdb.Error, match="never run"):
        con.sql("FROM lm_means(factors := 'a', models := kept)").fetchall()
    for method in ("predict", "residuals", "update"):
        with pytest.raises(duckdb_lm.LmError, match="never run"):
            getattr(duckdb_lm.load("kept", con=con), method)("rows")
    with pytest.raises(duckdb.Error, match="it ran"):
        con.sql("FROM lm('y ~ trap(x) + a', rows)").fetchall()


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
