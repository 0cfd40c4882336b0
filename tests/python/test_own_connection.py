"""A model reads text on its own connection, and never has more rights than that had."""

import copy
import os
import pickle

import duckdb
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm import LmError

FRAME = pd.DataFrame({"x": [4.0]})
RESTRICTIONS = [
    "enable_external_access = false",
    "disabled_filesystems = 'LocalFileSystem'",
    "allowed_directories = ['elsewhere']",
    "allowed_paths = ['other.csv']",
    "lock_configuration = true",
]


@pytest.fixture
def con(con, tmp_path, monkeypatch):
    """The line is y = 1 + 2x. The default connection has a namesake of the table `coming`."""
    monkeypatch.chdir(tmp_path)
    con.execute("""
        CREATE TABLE t AS SELECT i::DOUBLE AS x, 1 + 2 * x AS y FROM range(9) AS r(i);
        CREATE TABLE coming AS SELECT 4.0::DOUBLE AS x, 9.0::DOUBLE AS y; COPY coming TO 'coming.csv'""")
    duckdb.execute("CREATE TABLE coming AS SELECT 10.0::DOUBLE AS x, 0.0::DOUBLE AS y")
    yield con
    duckdb.execute("DROP TABLE coming")


def predicted(fit, rows):
    [(value,)] = fit.predict(rows).project("predicted").fetchall()
    return pytest.approx(value)


def fitted(con):
    return duckdb_lm.lm("y ~ I(x + 0)", con.table("t"))


def pickled(fit):
    return pickle.loads(pickle.dumps(fit))


def descendants(fit):
    return [fit, fit.merge(fit), copy.copy(fit).update(pd.DataFrame({"x": [1.0], "y": [3.0]}))]


def readers(fit):
    return [
        fit.predict,
        fit.residuals,
        fit.model_matrix,
        fit.sql,
        copy.copy(fit).update,
        lambda rows: fit.to_sql("t", newdata=rows),
    ]


def test_a_model_of_a_relation_reads_names_on_its_connection(con):
    fit = fitted(con)
    for each in (*descendants(fit), duckdb_lm.load(fit.models(), fit.formula)):
        assert [predicted(each, "coming"), predicted(each, "FROM coming")] == [9, 9]
        assert copy.copy(each).update("coming").coef["I(x + 0)"] == pytest.approx(2)
    assert fit.residuals("coming").project("x").fetchall() == [(4,)]


def test_an_open_connection_refuses_files_itself(con):
    fit = fitted(con)
    con.execute("SET enable_external_access = false")
    for read in (*readers(fit), *readers(fit.merge(fit)), fit.save):
        with pytest.raises((duckdb.PermissionException, LmError), match="disabled"):
            read("coming.csv")


@pytest.mark.parametrize("restriction", RESTRICTIONS)
def test_a_copy_from_a_restricted_connection_touches_no_file(con, restriction):
    fit = fitted(con)
    con.execute(f"SET {restriction}")
    for each in descendants(pickled(pickled(fit))):
        with pytest.raises(LmError, match="restricted access"):
            each.predict("coming.csv")
        with pytest.raises(duckdb.PermissionException):
            each.save("fit.parquet")
        assert [predicted(each, FRAME), predicted(each, "SELECT 4 AS x")] == [9, 9]
    assert not os.path.exists("fit.parquet")


def test_a_closed_connection_stays_restricted(con):
    fit = fitted(con.execute("SET enable_external_access = false"))
    con.close()
    for each in (*descendants(fit), pickled(fit)):
        with pytest.raises(duckdb.PermissionException):
            each.save("fit.parquet")
        with pytest.raises(LmError, match="reads no tables or files"):
            each.predict("FROM read_csv('coming.csv')")


@pytest.mark.parametrize("text", ["coming", "coming.csv", "FROM query_table('coming')"])
def test_after_the_close_only_text_without_tables_or_files_is_read(con, text):
    fit = fitted(con)
    con.close()
    for each in descendants(fit):
        for read in readers(each):
            with pytest.raises(LmError, match="connection is closed"):
                read(text)
        assert [predicted(each, "SELECT 4 AS x"), predicted(each, FRAME)] == [9, 9]
    assert fit.sql("SELECT 4::DOUBLE AS x").fetchall() == fit.sql(FRAME).fetchall()


def test_the_advice_after_the_close_works(con):
    fit = fitted(con)
    con.close()
    with pytest.raises(LmError) as refusal:
        fit.predict("coming.csv")
    assert str(refusal.value).endswith("""con.sql("FROM 'coming.csv'").""")
    with duckdb.connect() as other:
        assert predicted(fit, other.sql("FROM 'coming.csv'")) == 9


def test_a_copy_reads_files_but_no_namesake(con):
    fit = fitted(con)
    before = pickled(fit)
    con.close()
    for each in (*descendants(before), copy.deepcopy(fit)):
        assert [predicted(each, "coming.csv"), predicted(each, "SELECT x FROM read_csv('coming.csv')")] == [9, 9]
        for text in ("coming", "SELECT x FROM main.COMING", "query_table('coming')"):
            with pytest.raises(LmError, match="is not its own"):
                each.predict(text)


def test_a_copy_from_the_default_connection_still_reads_its_names(con):
    for rows in (con.table("t").df(), duckdb.sql("SELECT i AS x, 1 + 2 * i AS y FROM range(9) AS r(i)")):
        assert predicted(copy.deepcopy(duckdb_lm.lm("y ~ x", rows)), "coming") == 21
