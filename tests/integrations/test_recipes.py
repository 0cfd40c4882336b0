"""The recipes of docs/integrations.md give the right line."""

import pandas as pd
import polars as pl
import pytest
import sqlalchemy
from duckdb_engine import ConnectionWrapper
from processes import run_python

import duckdb_lm

POINTS = {"x": [0.0, 1.0, 2.0, 3.0], "y": [1.0, 2.0, 6.0, 7.0]}
LINE = pytest.approx([0.7, 2.2])


@pytest.mark.parametrize("options", [{}, {"creator": lambda: ConnectionWrapper(duckdb_lm.connect())}])
def test_sqlalchemy(options):
    engine = sqlalchemy.create_engine("duckdb:///:memory:", **options)
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("CREATE TABLE points AS SELECT unnest(:x) AS x, unnest(:y) AS y"), POINTS)
        found = connection.execute(sqlalchemy.text("SELECT estimate FROM lm(:formula, 'points')"), {"formula": "y ~ x"})
        assert found.scalars().all() == LINE
    engine.dispose()


def test_jupysql(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PLOOMBER_STATS_ENABLED", "false")
    monkeypatch.setenv("PLOOMBER_VERSION_CHECK_DISABLED", "true")
    pd.DataFrame(POINTS).to_csv("points.csv")
    cell = """
import duckdb_lm
%load_ext sql
%sql duckdb://
found = %sql SELECT estimate FROM lm('y ~ x', 'points.csv')
assert [round(estimate, 9) for (estimate,) in found] == [0.7, 2.2]
"""
    done = run_python(
        "import sys, IPython; IPython.InteractiveShell.instance().run_cell(sys.argv[1]).raise_error()", cell
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_data_frames(con, make):
    points = make(POINTS)
    assert list(con.sql("FROM lm('y ~ x', 'points')").df()["estimate"]) == LINE
    assert list(duckdb_lm.lm("y ~ x", points).coefficients().pl()["estimate"]) == LINE
