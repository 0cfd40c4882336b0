"""An expression in group_by gives what a column of its values does."""

import duckdb
import pandas as pd
import pytest

import duckdb_lm

KEY = "id // 40 AS band"


@pytest.fixture(autouse=True)
def tables(con):
    con.execute("CREATE TABLE t AS SELECT id, sin(id) AS x, x + cos(id * id) AS y FROM range(120) AS r(id)")
    con.execute("CREATE TABLE named AS SELECT *, id // 40 AS band FROM t")


def same(first, second):
    pd.testing.assert_frame_equal(first.df(), second.df())


@pytest.mark.parametrize("formula", ["y ~ lag(x) OVER (ORDER BY id)", "y ~ I(scale(x)^2)"])
def test_windows_and_predictions(con, formula):
    query = "SELECT predicted FROM lm_predict('{}', {}, group_by := '{}') ORDER BY id".format
    same(con.sql(query(formula, "t", KEY)), con.sql(query(formula, "named", "band")))


def test_the_dot_leaves_out_its_columns(con):
    same(con.sql(f"FROM lm('y ~ .', t, group_by := '{KEY}')"), con.sql("FROM lm('y ~ x', named, group_by := band)"))


def test_stored_models(con):
    con.execute(f"CREATE TABLE fits AS FROM lm_fit('y ~ x', t, group_by := '{KEY}')")
    same(
        con.sql(f"SELECT predicted FROM lm_predict('y ~ x', newdata := t, models := fits, group_by := '{KEY}')"),
        con.sql("SELECT predicted FROM lm_predict('y ~ x', named, group_by := band)"),
    )
    con.execute("CREATE TABLE pooled AS FROM lm_merge(fits, group_by := 'band // 2 AS half')")
    same(con.sql("FROM lm(models := pooled)"), con.sql("FROM lm('y ~ x', t, group_by := 'id // 80 AS half')"))


def test_a_stored_name_is_not_run(con):
    model = duckdb_lm.load(duckdb_lm.lm("y ~ x", "t", group_by="id // 40", con=con).models(), "y ~ x", con=con)
    with pytest.raises(duckdb_lm.LmError, match="no column id // 40"):
        model.predict("t")


def test_python_updates_predicts_and_plots(con):
    model = duckdb_lm.lm("y ~ x", "FROM t WHERE id % 3 = 0", group_by=KEY, con=con)
    assert model.plot(group=1).axes
    assert model.plot_fit("x", group=1).axes
    model.update("FROM t WHERE id % 3 = 1").update("FROM t WHERE id % 3 = 2")
    whole = duckdb_lm.lm("y ~ x", "named", group_by="band", con=con)
    same(model.predict("t").project("predicted"), whole.predict("named").project("predicted"))
    same(model.predict("SELECT 1 AS band, 2 AS x"), whole.predict("SELECT 1 AS band, 2 AS x"))


def test_dask(con):
    frames = pytest.importorskip("dask.dataframe")
    from duckdb_lm.integrations.dask import lm

    model = lm("y ~ x", frames.from_pandas(con.table("t").df(), 2), group_by=KEY, con=con)
    same(model.coefficients(), con.sql("FROM lm('y ~ x', named, group_by := band)"))


def test_a_volatile_key_is_drawn_once(con):
    query = "SELECT sum(n_obs) FROM lm_summary('y ~ x', t, group_by := 'random() < 0.5', se := 'HC1')"
    assert con.sql(query).fetchall() == [(120,)]
    with pytest.raises(duckdb.Error, match="changes each time"):
        con.sql("FROM lm_predict('y ~ x', t, group_by := 'random() < 0.5')").fetchall()


@pytest.mark.parametrize(
    ("key", "message"),
    [("idd", "Did you mean id"), ("idd // 2", "Did you mean id"), ("id, x", "in a list"), ("sum(id)", "one row")],
)
def test_mistakes(con, key, message):
    with pytest.raises(duckdb.Error, match=message):
        con.sql(f"FROM lm('y ~ x', t, group_by := '{key}')").fetchall()
