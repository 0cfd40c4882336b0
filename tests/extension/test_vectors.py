"""Every kind of vector and key reaches the fit whole, and comes back as it was."""

from unittest.mock import Mock

import duckdb
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm.extension.jobs import Job

pytestmark = pytest.mark.usefixtures("feed")
TABLE = "SELECT i, nullif(i % 4, 3) - 1 AS n, sin(i) AS x, if(i % 11 > 0, cos(i) + i % 4 * sin(i), NULL) AS y FROM range(40001) AS r(i)"
KEYS = [
    *(f"n::{kind}" for kind in ("TINYINT", "SMALLINT", "INTEGER", "HUGEINT", "FLOAT", "DECIMAL(4, 1)", "BOOLEAN")),
    "(n + 254)::UTINYINT",
    "(n + 1)::UBIGINT + 18446744073709551000::UBIGINT",
    "DATE '1970-01-01' + n::INTEGER",
    "TIMESTAMP '1970-01-01' + to_days(n::INTEGER)",
    "to_days(n::INTEGER)",
    "md5(n::VARCHAR)::UUID",
    "repeat('é', 6 * (n + 1))",
    "repeat('long', 200) || n",
    "encode(n::VARCHAR)",
    "n::VARCHAR::ENUM('1', '0', '-1')",
    "'constant'",
    "NULL::VARCHAR",
]


def check_groups(con, source):
    found = con.execute(f"SELECT g, estimate FROM lm('y ~ x', {source}, group_by := g) WHERE term = 'x'").fetchall()
    expected = con.execute(f"SELECT g, regr_slope(y, x) FROM {source} GROUP BY g").fetchall()
    assert dict(found) == pytest.approx(dict(expected), abs=1e-10)


@pytest.mark.parametrize("key", KEYS)
def test_keys(con, key):
    con.execute(f"CREATE VIEW v AS SELECT x, y, {key} AS g FROM ({TABLE})")
    check_groups(con, "v")


def test_dictionary_vectors_and_null_structs(con, tmp_path):
    con.execute(
        f"COPY (SELECT i, 'key ' || n AS g, if(i % 5 > 0, {{'x': x, 'y': y}}, NULL) AS s FROM ({TABLE})) TO '{tmp_path}/t.parquet'"
    )
    con.execute(f"CREATE VIEW v AS SELECT g, s.x, s.y FROM '{tmp_path}/t.parquet' JOIN range(3) AS r(j) ON i % 7 = j")
    check_groups(con, "v")


def test_a_mistake_in_a_python_fit_leaves_the_transaction_open(con):
    con.execute(f"BEGIN; CREATE TABLE t AS {TABLE}")
    for options in ({"weights": "x"}, {"weights": "x", "se": "HC1"}, {"weights": "0 * x"}):
        with pytest.raises(duckdb_lm.LmError):
            duckdb_lm.lm("y ~ x", "t", con=con, **options)
    assert con.execute("SELECT count(*) FROM t").fetchall() == [(40001,)]


def test_frames_and_relations_are_read_without_external_access(con):
    points = pd.DataFrame({"x": [0.0, 1, 2, 3], "y": [1.0, 2, 6, 7]})
    con.execute("CREATE TABLE t AS FROM points; SET enable_external_access = false")
    for data in (points, con.table("t"), "t"):
        residuals = duckdb_lm.lm("y ~ x", data, con=con).residuals().df()["residual"]
        assert list(residuals) == pytest.approx([0.3, -0.9, 0.9, -0.3])


def test_each_reading_of_a_relation_reports_its_own_failure(con, monkeypatch):
    con.execute(f"CREATE TABLE t AS {TABLE}")
    predicted = duckdb_lm.lm("y ~ x", "t", con=con).predict("t").project("predicted")
    for message in ("the first mistake", "the second mistake"):
        with monkeypatch.context() as patch, pytest.raises(duckdb.Error, match=message):
            patch.setattr(Job, "apply", Mock(side_effect=duckdb_lm.LmError(message)))
            predicted.fetchall()
    assert len(predicted.fetchall()) == 40001
