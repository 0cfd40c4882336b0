"""A fitted model can be copied, shared between threads, kept past its connection, and set in a table."""

import copy
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import duckdb
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm import LmError

ROWS = """SELECT i % 5 AS a, 'b' || i % 7 AS b, 'k' || i % 3 AS g, sin(i) AS x, cos(3 * i) AS z,
    2 * sin(i) + sin(i * i) AS y FROM range(300) AS r(i)"""
MODELS = [
    ("y ~ x + b", {"group_by": "g", "cluster": "a"}),
    ("y ~ poly(x, 2) + ns(z, 2) + g | a + b", {"se": "HC1"}),
    ("y ~ bs(x, df = 4) + b", {}),
]


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        yield connection.execute(f"CREATE TEMP TABLE t AS {ROWS}")


def results(fit, new):
    factor = "g" if "|" in fit.formula else "b"
    tables = [fit.coefficients(), fit.summary(), fit.vcov(), fit.predict(new), fit.pairs(factor)]
    return [str(fit), *(table.fetchall() for table in tables)]


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_copies_and_closed_connections_give_the_same_results(con, formula, options):
    fit = duckdb_lm.lm(formula, "t", con=con, **options)
    new = con.sql("FROM t LIMIT 9").df()
    expected = results(fit, new)
    assert len(copy.copy(fit).residuals().fetchall()) == 300
    copies = [pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit)]
    con.close()
    for each in (*copies, fit):
        assert results(each, new) == expected
        with pytest.raises(LmError, match="needs the fitted rows"):
            each.residuals()


def test_a_pickle_goes_to_another_process_without_the_rows(con):
    fit = duckdb_lm.lm("y ~ x + b", con.sql(ROWS.replace("300", "100000")).df())
    pickled = pickle.dumps(fit)
    assert len(pickled) < 400_000
    program = """import pickle, sys
print(pickle.load(sys.stdin.buffer).predict("SELECT 1 AS x, 'b0' AS b").project("predicted").fetchall()[0][0])"""
    done = subprocess.run([sys.executable, "-c", program], input=pickled, capture_output=True, check=True)
    assert float(done.stdout) == pytest.approx(fit.coef["(Intercept)"] + fit.coef["x"])


def test_a_copy_stores_several_absorbed_factors(con):
    fit = duckdb_lm.lm("y ~ x | a + b", "t", con=con)
    assert duckdb_lm.load(copy.deepcopy(fit).models()).coef == pytest.approx(fit.coef)


def test_threads_share_a_model_and_its_temporary_table(con):
    fit = duckdb_lm.lm("y ~ x + g", "t", con=con)
    methods = [fit.coefficients, fit.residuals, lambda: fit.predict("t"), lambda: fit.vcov(se="HC1"), fit.model_matrix]
    expected = [method().fetchall() for method in methods]
    with ThreadPoolExecutor(4) as pool:
        assert [each.fetchall() for each in pool.map(lambda method: method(), methods * 4)] == expected * 4
    assert len(fit.coefficients().cross(con.table("t"))) == 1200


def test_threads_fit_on_the_default_connection():
    def slope(k):
        fit = duckdb_lm.lm("y ~ x", pd.DataFrame({"x": [0, 1, 2], "y": [0, k, 2 * k]}))
        return fit.coefficients().fetchall()[1][1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(12))) == pytest.approx(range(12))


def test_coef_and_a_stored_formula(con):
    [expected] = con.sql("SELECT regr_intercept(y, x), regr_slope(y, x) FROM t").fetchall()
    loaded = duckdb_lm.load("FROM lm_fit('y ~ x', 't')", con=con)
    assert loaded.formula == "y ~ x"
    assert loaded.coef == pytest.approx(dict(zip(["(Intercept)", "x"], expected, strict=True)))
    with pytest.raises(LmError, match="single model"):
        _ = duckdb_lm.lm("y ~ x", "t", group_by="g", con=con).coef
    assert duckdb_lm.__version__ == version("duckdb-lm")


def test_per_row_results_line_up_with_a_pandas_frame(con):
    frame = con.table("t").df().sort_values("x").set_index("a", append=True)
    frame.iloc[3, frame.columns.get_loc("z")] = None
    fit = duckdb_lm.lm("y ~ scale(z)", frame, group_by="g")
    pd.testing.assert_series_equal(fit.residuals().df()["y"], frame["y"])
    pd.testing.assert_series_equal(fit.predict(frame[::7]).df()["y"], frame["y"][::7])


def test_results_of_a_relation_are_computed_as_they_are_read(con):
    predicted = duckdb_lm.lm("y ~ x", con.table("t")).predict()
    con.execute("DELETE FROM t WHERE a > 0")
    assert len(predicted) == 60


def test_a_table_keeps_each_models_order_and_describes_it(con):
    short = duckdb_lm.lm("y ~ z + x", "t", con=con)
    long = duckdb_lm.lm("y ~ z + g + x | b", "t", cluster="a", con=con)
    instrumented = duckdb_lm.lm("y ~ 1 | x ~ z", "t", con=con)
    lines = duckdb_lm.table([short, long, instrumented], "markdown").splitlines()
    rows = {cells[0]: cells[1:] for cells in ([c.strip() for c in line.split("|")[1:-1]] for line in lines[:-2])}
    assert [name for name in rows if name in ("x", "z", "gk1")] == ["z", "gk1", "x"]
    assert rows["x"][0] == f"{short.coef['x']:.3f}" + r"\*" * 3
    assert rows["Absorbed: b"] == ["", "Yes", ""]
    assert rows["Instruments"] == ["", "", "z"]
    assert rows["Standard errors"][1] == "clustered by a (5)"
    assert rows["N"] == ["300"] * 3


@pytest.mark.parametrize(
    ("format", "escaped"),
    [
        ("text", "<b>|_% 1"),
        ("markdown", r"&lt;b>\|\_% 1"),
        ("html", "&lt;b&gt;|_%\n1"),
        ("latex", r"\textless{}b\textgreater{}\textbar{}\_\% 1"),
    ],
)
def test_a_table_escapes_levels_groups_and_names(con, format, escaped):
    data = "SELECT x, y, '<b>|_%\n' || a % 2 AS f, '<b>|_%\n' || g[2] AS g FROM t"
    fit = duckdb_lm.lm("y ~ x + f", data, group_by="g", con=con)
    assert duckdb_lm.table({"<b>|_%\n1": fit}, format).count(escaped) == 5


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("np.log(x + 2)", "log(x + 2)"),
        ("z + numpy.square(x)", "I((x)^2)"),
        ("C(g, Treatment('k1'))", "relevel(factor(g), ref = 'k1')"),
        ("C(a, Treatment(reference=2))", "relevel(factor(a), ref = 2)"),
    ],
)
def test_statsmodels_notation_is_translated(con, term, advice):
    with pytest.raises(LmError, match=re.escape(f"Write {advice}.")):
        duckdb_lm.lm(f"y ~ {term}", "t", con=con)
    assert len(duckdb_lm.lm(f"y ~ {advice}", "t", con=con).coef) > 1
