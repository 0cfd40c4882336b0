"""The rows of a path stream to their results, and a file that changes on the way is noticed."""

import os

import duckdb
import pytest
from reference import close, numbers

ROWS = "SELECT i, sin(i) AS x, {} + x + cos(i * i) AS y FROM range({}) AS r(i)"


@pytest.fixture(params=["parquet", "csv"])
def suffix(request, con, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    con.execute("SET threads = 1")
    for k in range(4):
        con.execute(f"COPY ({ROWS.format(0, 3000)}) TO 'part{k:02}.{request.param}'")
    return request.param


@pytest.mark.parametrize(("name", "count"), [("part*", 12000), ("part00", 3000)])
def test_a_path_is_read_again_and_not_stored(feed, con, suffix, name, count):
    call = f"lm_residuals('y ~ x', '{name}.{suffix}')"
    assert "_lm_rows" not in con.sql(f"EXPLAIN FROM {call}").fetchall()[0][1]
    assert con.sql(f"FROM {call}").columns[:4] == ["i", "x", "y", "fitted"]
    close(numbers(con, f"SELECT count(*), sum(residual), sum(x * residual) FROM {call}"), [count, 0, 0], atol=1e-8)
    predicted = numbers(con, f"SELECT predicted FROM lm_predict('y ~ x', '{name}.{suffix}') WHERE i < 3")
    close(predicted, numbers(con, f"SELECT fitted FROM {call} WHERE i < 3"))


@pytest.mark.parametrize(("rows", "function"), [(5, "lm_residuals"), (3000, "lm_predict"), (3001, "lm_residuals")])
def test_a_file_that_is_replaced_after_the_fit_is_refused(con, suffix, rows, function):
    con.execute(f"COPY ({ROWS.format(100, rows)}) TO 'new.{suffix}'")

    def replacing(values):
        if os.path.exists(f"new.{suffix}"):
            os.replace(f"new.{suffix}", f"part03.{suffix}")
        return values

    con.create_function("replacing", replacing, ["DOUBLE"], "DOUBLE", type="arrow")
    with pytest.raises(duckdb.Error, match=f"part03.{suffix} was added or replaced"):
        con.execute(
            f"SELECT max(replacing(COLUMNS('fitted|predicted'))) FROM {function}('y ~ x', 'part*.{suffix}')"
        ).fetchall()


@pytest.mark.parametrize("name", ["part*", "part00"])
def test_a_sampled_cte_that_is_named_like_the_path(con, suffix, name):
    sample = f'WITH "{name}.{suffix}" AS NOT MATERIALIZED (FROM ({ROWS.format(0, 3000)}) USING SAMPLE 30)'
    found = numbers(con, f"{sample} SELECT count(*), sum(residual) FROM lm_residuals('y ~ x', '{name}.{suffix}')")
    close(found, [30, 0], atol=1e-9)


def test_files_on_duckdbs_search_path(con, suffix):
    os.mkdir("more")
    con.execute(f"COPY ({ROWS.format(0, 10)}) TO 'more/part99.{suffix}'; SET file_search_path = 'more'")
    [(count,)] = con.execute(f"SELECT count(*) FROM 'part*.{suffix}'").fetchall()
    close(
        numbers(con, f"SELECT count(*), sum(residual) FROM lm_residuals('y ~ x', 'part*.{suffix}')"),
        [count, 0],
        atol=1e-8,
    )
