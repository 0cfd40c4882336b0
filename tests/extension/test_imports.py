"""Importing the package late, or more than once."""

import pytest
from processes import run_python

START = """
import importlib, sys, duckdb
ROWS = "SELECT i AS x, 3 * i AS y FROM range(9) AS r(i)"
def check(con):
    [(slope,)] = con.execute(f"SELECT estimate FROM lm('y ~ x', '{ROWS}') WHERE term = 'x'").fetchall()
    assert abs(slope - 3) < 1e-9
def ours():
    return [name for name in sys.modules if name.partition(".")[0] == "duckdb_lm"]
"""


def run(code):
    done = run_python(START + code)
    assert (done.returncode, done.stderr) == (0, "")


def test_an_earlier_default_connection_gets_the_functions_without_numba():
    run("""
duckdb.execute("CREATE TABLE kept AS SELECT 1")
import duckdb_lm
assert "numba" not in sys.modules
check(duckdb)
assert duckdb.sql("FROM kept").fetchall() == [(1,)]
""")


def test_the_python_feed_when_asked_for_leaves_the_default_connection_alone(monkeypatch):
    monkeypatch.setenv("DUCKDB_LM_FEED", "python")
    run("""
duckdb.execute("SELECT 1").fetchall()
import duckdb_lm
assert duckdb.sql("FROM duckdb_functions() WHERE function_name = 'lm'").fetchall() == []
""")


def test_reloading_and_importing_afresh_keep_every_connection_and_model_working():
    run("""
import gc
early = duckdb.connect()
import duckdb_lm
connections = [duckdb_lm.register(early), duckdb.connect(), duckdb]
def check_all():
    gc.collect()
    for con in (*connections, duckdb.connect()):
        check(con)
        try:
            con.execute(f"FROM lm('y ~ nope', '{ROWS}')")
        except duckdb.Error as error:
            assert "no column nope" in str(error) and "Traceback" not in str(error)
    assert abs(fit.predict("SELECT 2 AS x").fetchall()[0][1] - 6) < 1e-9
fit = duckdb_lm.lm("y ~ x", ROWS, con=connections[1])
check_all()
for name in ("", ".extension.native.installation", ".extension.native.execution", ".extension.python_feed.functions"):
    importlib.reload(sys.modules["duckdb_lm" + name])
importlib.reload(duckdb_lm)
check_all()
for name in ours():
    del sys.modules[name]
import duckdb_lm
check_all()
assert abs(duckdb_lm.lm("y ~ x", ROWS, con=connections[1]).coef["x"] - 3) < 1e-9
""")


def test_a_marimo_notebook_runs(tmp_path):
    pytest.importorskip("marimo")
    notebook = tmp_path / "notebook.py"
    notebook.write_text(
        """
import marimo
app = marimo.App()

@app.cell
def _():
    import marimo as mo
    import duckdb_lm
    return (mo,)

@app.cell
def _(mo):
    sales = mo.sql(f"SELECT i AS price, 3 * i AS units FROM range(9) AS r(i)")
    return (sales,)

@app.cell
def _(mo, sales):
    fit = mo.sql(f"WITH to_fit AS (SELECT * FROM sales) SELECT * FROM lm('units ~ price', 'to_fit')")
    print(round(fit["estimate"][1], 6))
    return

app.run()
""".lstrip()
    )
    done = run_python("import runpy, sys; runpy.run_path(sys.argv[1])", notebook)
    assert done.stdout == "3.0\n", done.stderr
