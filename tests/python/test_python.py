"""The Python interface gives what SQL gives, from every kind of data."""

import datetime

import duckdb
import numpy as np
import pandas as pd
import pytest

import duckdb_lm

FORMULA = "y ~ x * f"


@pytest.fixture
def con(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT i, DATE '2026-01-01' + i::INT AS day, ['lo', 'hi'][i % 2 + 1]::ENUM('lo', 'hi') AS g, 'f' || i % 3 AS f,
               if(i = 5, NULL, sin(i)) AS x, sin(i) + cos(i * 1.7) AS y, 1 + i % 4 AS w, i % 7 AS c
        FROM range(90) AS r(i)""")
    return con


def same(relation, con, query):
    expected = con.sql(query)
    assert (relation.columns, relation.types) == (expected.columns, expected.types)
    pd.testing.assert_frame_equal(relation.df(), expected.df(), rtol=1e-9)


@pytest.mark.parametrize(
    ("method", "arguments", "call"),
    [
        ("coefficients", {"level": 0.9}, "lm({}, level := 0.9)"),
        ("coefficients", {"se": "HC3"}, "lm({}, se := 'HC3')"),
        ("summary", {"prefix": "m_"}, "lm_summary({}, prefix := 'm_')"),
        ("anova", {"type": 2}, "lm_anova({}, type := 2)"),
        ("vcov", {}, "lm_vcov({})"),
        ("vif", {}, "lm_vif({})"),
        ("hypothesis", {"hypothesis": "x = 1"}, "lm_hypothesis({}, hypothesis := 'x = 1')"),
        ("hypothesis", {"hypothesis": [0, 1, 0, 0, 0, 0], "c": 1}, "lm_hypothesis({}, hypothesis := 'x = 1')"),
        ("means", {"factors": "f", "at": {"x": 2}}, 'lm_means({}, factors := f, "at" := {{x: 2}})'),
        ("pairs", {"factor": "f"}, "lm_pairs({}, factor := f)"),
        ("residuals", {}, "lm_residuals({})"),
        ("predict", {"newdata": "FROM t LIMIT 9"}, "lm_predict({}, newdata := 'FROM t LIMIT 9')"),
        ("rolling", {"order_by": "i", "span": 20}, "lm_rolling({}, order_by := i, span := 20)"),
        (
            "rolling",
            {"order_by": "day", "span": datetime.timedelta(40)},
            "lm_rolling({}, order_by := day, span := INTERVAL 40 DAY)",
        ),
    ],
)
def test_each_method_equals_its_function(con, method, arguments, call):
    fit = duckdb_lm.lm(FORMULA, "t", group_by="g", weights="w", con=con)
    same(getattr(fit, method)(**arguments), con, "FROM " + call.format(f"'{FORMULA}', t, group_by := g, weights := w"))


def test_comparison_and_clusters(con):
    same(duckdb_lm.lm("y ~ x", "t", con=con).compare(FORMULA), con, f"FROM lm_compare(['y ~ x', '{FORMULA}'], t)")
    same(duckdb_lm.lm(FORMULA, "t", cluster="c", con=con).coefficients(), con, f"FROM lm('{FORMULA}', t, cluster := c)")


@pytest.mark.parametrize("form", ["relation", "df", "pl", "lazy", "arrow", "path", "query"])
def test_every_kind_of_data(con, tmp_path, form):
    table = con.sql("FROM t")
    table.write_parquet(str(tmp_path / "t.parquet"))
    data = {
        "relation": table,
        "df": table.df(),
        "pl": table.pl(),
        "lazy": table.pl().lazy(),
        "arrow": table.to_arrow_table(),
        "path": tmp_path / "t.parquet",
        "query": f"FROM '{tmp_path}/t.parquet'",
    }
    fit = duckdb_lm.lm(FORMULA, data[form])
    same(fit.coefficients(), con, f"FROM lm('{FORMULA}', t)")
    same(
        fit.residuals(columns=["i"]).project("i, residual"),
        con,
        f"SELECT i, residual FROM lm_residuals('{FORMULA}', t)",
    )


def test_the_wide_model_matrix_has_the_cells_of_the_long_one(con):
    wide = duckdb_lm.lm(FORMULA, "FROM t WHERE g = 'lo' OR f <> 'f2'", group_by="g", con=con).model_matrix().df()
    long = con.sql(f"FROM lm_model_matrix('{FORMULA}', 'FROM t WHERE g = ''lo'' OR f <> ''f2''', group_by := g)").df()
    assert list(wide.columns[:3]) == ["g", "row_number", "(Intercept)"]
    pivoted = long.pivot(index="row_number", columns="term", values="value")
    np.testing.assert_array_equal(wide["row_number"], pivoted.index)
    np.testing.assert_array_equal(wide[pivoted.columns], pivoted)


def test_rows_keep_their_order_under_a_window(con):
    formula = "y ~ lag(y) OVER (ORDER BY x)"
    same(
        duckdb_lm.lm(formula, "t", group_by="g", con=con).residuals(),
        con,
        f"FROM lm_residuals('{formula}', t, group_by := g)",
    )


def test_keys_keep_their_collation(con):
    con.execute(
        "CREATE TABLE u (k VARCHAR COLLATE nocase, x DOUBLE, y DOUBLE); INSERT INTO u SELECT if(i % 2, f, upper(f)), x, y FROM t"
    )
    fit = duckdb_lm.lm("y ~ x", "u", group_by="k", con=con)
    assert [len(table.filter(f"k = '{k}'")) for table in (fit.summary(), fit.residuals()) for k in ("f1", "F1")] == [
        1,
        1,
        30,
        30,
    ]


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET y = y + 1",
        "UPDATE t SET x = 0 WHERE i = 9",
        "DELETE FROM t WHERE i = 9",
        "INSERT INTO t SELECT * REPLACE ('inf'::DOUBLE AS y) FROM t WHERE i = 9",
    ],
)
def test_data_that_changed_since_the_fit_is_noticed(con, change):
    fit = duckdb_lm.lm(FORMULA, "t", con=con)
    con.execute(change)
    with pytest.raises(duckdb_lm.LmError, match="other rows"):
        fit.residuals()
    assert len(fit.residuals("t")) == len(con.sql("FROM t"))


@pytest.mark.parametrize("absorbed", ["", "| f", "| f + h"])
@pytest.mark.parametrize("change", ["z = 10 * z", "z = sin(199 - i)"])
def test_instruments_that_changed_since_the_fit_are_noticed(con, absorbed, change):
    con.execute("""CREATE TABLE iv AS SELECT i, i % 5 AS f, i % 7 AS h, sin(i) AS z, z + cos(3 * i) AS x,
        x + cos(7 * i) AS y FROM range(200) r(i)""")
    fit = duckdb_lm.lm(f"y ~ 1 {absorbed} | x ~ z", "iv", se="HC1", con=con)
    assert len(fit.checks()) == 2
    con.execute(f"UPDATE iv SET {change}")
    with pytest.raises(duckdb_lm.LmError, match="other rows"):
        fit.checks()


def test_random_data_is_not_mistaken_for_the_fitted_rows(con):
    with pytest.raises(duckdb_lm.LmError, match="other rows"):
        duckdb_lm.lm("y ~ x", "SELECT random() AS x, random() AS y FROM range(500)", con=con).residuals()


def test_a_failing_query_raises_duckdbs_error(con):
    with pytest.raises(duckdb.Error, match="f0"):
        duckdb_lm.lm("y ~ f::INT", "t", con=con)
