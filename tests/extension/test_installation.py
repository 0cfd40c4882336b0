"""What the import does to the databases of a process."""

import duckdb
import pytest
from processes import run_python

from duckdb_lm.catalog.functions import FUNCTIONS

FIT = "SELECT n_obs FROM lm_summary('y ~ x', 'SELECT i AS x, sin(i) AS y FROM range(300000) AS r(i)')"


def printed(code, *arguments):
    done = run_python(code, *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_connections_and_cursors_need_no_set_up():
    with duckdb.connect() as con:
        for each in (con, con.cursor(), con.cursor().cursor()):
            assert each.execute(FIT).fetchall() == [(300000,)]
            assert each.execute("SELECT feed FROM lm_last_feed()").fetchall() == [("native",)]


def test_every_function_has_a_description_and_an_example():
    with duckdb.connect() as con:
        query = "SELECT function_name, description, examples FROM duckdb_functions() WHERE function_name IN ?"
        found = con.execute(query, [list(FUNCTIONS)]).fetchall()
    assert sorted(found) == sorted(
        (name, each.description, [f"FROM {each.example}"]) for name, each in FUNCTIONS.items()
    )


def test_duckdb_sql_works_and_a_small_fit_imports_little():
    code = """
import sys, duckdb, duckdb_lm
assert "numba" not in sys.modules
print(duckdb.sql(sys.argv[1]).fetchall(), {"pandas", "scipy.stats", "pyarrow.compute"} & set(sys.modules))
"""
    query = "SELECT count(estimate) FROM lm('y ~ x', 'SELECT i AS x, sin(i) AS y FROM range(100) AS r(i)')"
    assert printed(code, query) == "[(2,)] set()\n"


def test_a_database_opened_before_the_import_warns_once():
    code = """
import sys, warnings, duckdb
con = duckdb.connect()
import duckdb_lm
duckdb_lm.register(con)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert con.execute(sys.argv[1]).fetchall() == con.execute(sys.argv[1]).fetchall() == [(300000,)]
assert con.execute("SELECT feed FROM lm_last_feed()").fetchall() == [("python",)]
print(*(each.message for each in caught))
"""
    assert printed(code, FIT).count("Import duckdb_lm before you open the database.") == 1


@pytest.mark.parametrize("fault", ["raise AttributeError(name)", "return lambda *_: 1"], ids=["missing", "refusing"])
def test_an_unexpected_c_api_leaves_the_python_feed(fault):
    code = f"""
import ctypes, duckdb

class Library(ctypes.PyDLL):
    def __getattr__(self, name):
        if name == "duckdb_v2_extension_register_macro_function":
            {fault}
        return super().__getattr__(name)

ctypes.PyDLL = Library
import duckdb_lm
con = duckdb.connect()
assert con.execute("SELECT 1").fetchall() == [(1,)]
duckdb_lm.register(con).execute("FROM lm('y ~ 1', 'FROM range(9) AS r(y)')").fetchall()
print(*con.execute("SELECT feed, reason FROM lm_last_feed()").fetchone())
"""
    assert printed(code).startswith("python DuckDB's C API is not as expected")


def test_a_forked_process_fits_on_a_database_of_its_own():
    code = """
import os, signal, sys, warnings, duckdb, duckdb_lm
warnings.simplefilter("ignore", DeprecationWarning)
with duckdb.connect() as con:
    expected = con.execute(sys.argv[1]).fetchall()
if not os.fork():
    signal.alarm(60)
    os._exit(duckdb.connect().execute(sys.argv[1]).fetchall() != expected)
print(os.wait()[1])
"""
    assert printed(code, FIT) == "0\n"
