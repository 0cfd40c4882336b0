"""Users' text stays text."""

import pytest

ROWS = "SELECT i AS x, sin(i) AS y FROM range(9) AS r(i)"


def count(con, source):
    return con.execute("SELECT n_obs FROM lm_summary('y ~ x', ?)", [source]).fetchall()[0][0]


@pytest.mark.parametrize("name", ["it's a.csv", "select x.csv", "data (1).csv", "a;b--c.parquet"])
def test_paths(con, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    con.execute(f"COPY ({ROWS}) TO ?", [name])
    assert count(con, name) == count(con, "*" + name[1:]) == 9


@pytest.mark.parametrize("source", ["memory.main.t", "FROM t; -- done", "-- a\nFROM t /* ) */", "select/**/* from t"])
def test_sources(con, source):
    con.execute(f"CREATE TABLE t AS {ROWS}")
    assert count(con, source) == 9


@pytest.mark.parametrize("text", ["a'; SELECT 1; --", 'b" /* c', "d) -- e"])
def test_names_levels_and_options(con, text):
    name = '"' + text.replace('"', '""') + '"'
    con.execute(f"CREATE TABLE t AS SELECT y, x AS {name}, if(x < 4, '!', ?) AS f FROM ({ROWS})", [text])
    result = con.execute("FROM lm(?, t, prefix := ?)", [f"y ~ {name} + I({name}^2) + f", text])
    assert result.description[0][0] == text + "term"
    assert [row[0] for row in result.fetchall()][1:] == [text, f"I({name}^2)", "f" + text]


def test_names_that_differ_in_the_case_of_other_letters_are_two(con):
    con.execute("CREATE TABLE greek AS SELECT i % 2 AS Δ, i % 3 AS δ, sin(i) AS y FROM range(30) r(i)")
    assert con.sql("FROM lm_residuals('y ~ δ', 'greek')").columns[:2] == ["Δ", "δ"]
    assert con.sql("SELECT n_obs FROM lm_summary('y ~ 1', 'greek', group_by := ['Δ', 'δ'])").fetchall() == [(5,)] * 6
