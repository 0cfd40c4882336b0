"""Exported SQL meets tables and databases that differ from the fit's."""

import pickle
import sqlite3
from contextlib import closing

import pytest
from pytest import approx

import duckdb_lm
from duckdb_lm.errors import LmError


@pytest.fixture(autouse=True)
def tables(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT i::DOUBLE AS x, i % 3 AS k, i % 2 = 0 AS flag, 1 + 2 * x + k + flag::INT AS y FROM range(12) AS r(i);
        CREATE TABLE scored AS SELECT -1e0 AS "Predicted", * FROM t""")


@pytest.fixture
def sqlite():
    with closing(sqlite3.connect(":memory:")) as other:
        yield other


def test_duckdb_replaces_old_predictions_in_any_table(con):
    found = con.sql(duckdb_lm.lm("y ~ x + k + flag", "t", con=con).to_sql("scored"))
    assert found.columns == ["x", "k", "flag", "y", "predicted"]
    assert found.aggregate("max(abs(predicted - y))").fetchall() == [(approx(0, abs=1e-9),)]


def test_old_predictions_may_be_a_predictor(con):
    con.execute("UPDATE scored SET predicted = y / 2")
    found = con.sql(duckdb_lm.lm("y ~ predicted", "scored", con=con).to_sql("scored"))
    assert found.aggregate("max(abs(predicted - y))").fetchall() == [(approx(0, abs=1e-9),)]


def test_other_dialects_never_give_old_predictions(con, sqlite):
    sqlite.execute("CREATE TABLE scored AS SELECT -1 AS Predicted, 5 AS x, 2 AS k, 0 AS flag, 0 AS y")
    fit = duckdb_lm.lm("y ~ x + k + flag", "scored", con=con)
    with pytest.raises(LmError, match="Give newdata"):
        fit.to_sql("scored", "sqlite")
    assert sqlite.execute(fit.to_sql("scored", "sqlite", newdata="scored")).fetchall() == [(5, 2, 0, 0, approx(13))]
    with pytest.raises(sqlite3.OperationalError, match="ambiguous column name: predicted"):
        sqlite.execute(fit.to_sql("scored", "sqlite", newdata="t"))


@pytest.mark.parametrize("declared", ["", "REAL", "TEXT"])
@pytest.mark.parametrize("formula", ["y ~ x + k + flag", "y ~ coalesce(x, 0) + factor(k) + flag + I(k < 10):x"])
def test_text_in_a_column_of_numbers_gives_null(con, sqlite, declared, formula):
    sqlite.execute(f"CREATE TABLE t (x {declared}, k {declared}, flag {declared})")
    rows = [(5, 2, 1), ("5.0", "2", "1"), ("NA", 2, 1), ("", 2, 1), ("5 kg", 2, 1), (5, "none", 1), (5, 2, "true")]
    sqlite.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
    found = sqlite.execute(duckdb_lm.lm(formula, "t", con=con).to_sql("t", "sqlite"))
    assert [row[-1] for row in found] == approx([14, 14, None, None, None, None, None])


@pytest.mark.parametrize("term", ["I(s = 'web')", "I(s %in% c('web'))", "factor(s, levels = c('web', 'shop'))"])
def test_a_model_without_rows_asks_for_collations(con, term):
    con.execute("CREATE TABLE visits AS SELECT y, ['Web', 'web', 'shop'][k + 1] AS s FROM t")
    fit = pickle.loads(pickle.dumps(duckdb_lm.lm(f"y ~ {term}", "visits", con=con)))
    with pytest.raises(LmError, match="Give newdata"):
        fit.to_sql("visits", "sqlite")
    with pytest.raises(LmError, match="collated text"):
        fit.to_sql("visits", "sqlite", newdata=con.sql("SELECT s COLLATE nocase AS s FROM visits"))
    assert "'web'" in fit.to_sql("visits", "sqlite", newdata=con.table("visits"))


@pytest.mark.parametrize("dialect", ["spark", "databricks", "hive"])
def test_no_level_or_name_becomes_a_variable(con, dialect):
    con.execute("CREATE TABLE mails AS SELECT y, x AS \"${x}\", ['a', 'Hi ${name}', '$'][k + 1] AS s FROM t")
    query = duckdb_lm.lm("y ~ s", "mails", con=con).to_sql("mails", dialect)
    assert "${" not in query
    assert "CONCAT('Hi $', '{name}')" in query
    for formula, table in (('y ~ "${x}"', "mails"), ("y ~ s", "${mails}")):
        with pytest.raises(LmError, match="Rename"):
            duckdb_lm.lm(formula, "mails", con=con).to_sql(table, dialect)


def test_escapes_that_a_database_would_misread_are_refused(con):
    fit = duckdb_lm.lm("y ~ s", "SELECT y, 'a' || chr(7 + k::INT) AS s FROM t", con=con)
    with pytest.raises(LmError, match="no escape"):
        fit.to_sql("t", "spark")
    with pytest.raises(LmError, match="Rename"):
        fit.to_sql("t\\", "bigquery")


def test_rs_functions_in_duckdbs_sql(con):
    fit = duckdb_lm.lm("y ~ base::round(x / 4, 1) + I(x %% 2.5) + I(k %/% 2) + round(x / 3)", "t", con=con)
    expected = fit.predict("t").order("x").select("predicted").fetchnumpy()["predicted"]
    assert con.sql(fit.to_sql("t")).order("x").fetchnumpy()["predicted"] == approx(expected)
