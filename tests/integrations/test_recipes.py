"""The recipes of docs/integrations.md give the right line."""

import pandas as pd
import polars as pl
import pytest
import sqlalchemy
from duckdb_engine import ConnectionWrapper

import duckdb_lm

POINTS = {"x": [0.0, 1.0, 2.0, 3.0], "y": [1.0, 2.0, 6.0, 7.0]}
LINE = pytest.approx([0.7, 2.2])


def test_sqlalchemy():
    engine = sqlalchemy.create_engine("duckdb://", creator=lambda: ConnectionWrapper(duckdb_lm.connect()))
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text("CREATE TABLE points AS SELECT unnest(:x) AS x, unnest(:y) AS y"), POINTS)
        found = connection.execute(sqlalchemy.text("SELECT estimate FROM lm(:formula, points)"), {"formula": "y ~ x"})
        assert found.scalars().all() == LINE
    engine.dispose()


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_data_frames(con, make):
    points = make(POINTS)
    assert list(con.sql("FROM lm('y ~ x', points)").df()["estimate"]) == LINE
    assert list(duckdb_lm.lm("y ~ x", points).coefficients().pl()["estimate"]) == LINE
