"""A last row of totals is refused, an ordinary last row is not, and a space after a comma is no part of a value."""

import math
import re
from pathlib import Path

import duckdb
import numpy as np
import pytest

import duckdb_lm

X = [round(90 + 70 * math.sin(i), 2) for i in range(20)]
Y = [round(3 + x / 50 + math.cos(i * 1.7), 3) for i, x in enumerate(X)]
LINES = [f"{'Total' if i == 7 else f's{i}'},{y},{x}" for i, (y, x) in enumerate(zip(Y, X, strict=True))]
LINE = pytest.approx(np.polyfit(X, Y, 1)[::-1])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*lines, name="a.csv"):
    Path(name).write_bytes("".join(f"{line}\n" for line in lines).encode())


def totals(rows=slice(None)):
    return f"Total,{sum(Y[rows]):.3f},{sum(X[rows]):.2f}"


def estimates(con, data="a.csv", formula="y ~ x"):
    return [value for (value,) in con.execute("SELECT estimate FROM lm(?, ?)", [formula, data]).fetchall()]


def advised(con, data="a.csv"):
    with pytest.raises(duckdb.Error, match="totals") as caught:
        estimates(con, data)
    return re.search("give as data: (.*)", str(caught.value))[1]


@pytest.mark.parametrize(
    "last",
    [
        totals(),
        f"Kokku,{sum(Y):.1f},{sum(X):.0f}",
        f",{sum(Y):.2E},{sum(X):.2E}",
        f"Kaikki,{sum(Y) + 0.002:.3f},{np.mean(X):.2f}",
        f"Total,{sum(Y) + 9:.3f},{sum(X) + 200:.2f}",
        f"{totals()}\n,,\nSource: tills,,",
    ],
    ids=["plain", "rounded", "no label", "one column", "withheld values", "footnote"],
)
def test_totals_are_refused_and_the_advice_keeps_a_shop_called_total(con, last):
    write("shop,y,x", *LINES, last)
    assert estimates(con, advised(con)) == LINE


@pytest.mark.parametrize(
    "lines",
    [
        ["a,1,5", "b,2,3", "Summe,3,8"],
        ["a,1,5", "b,2,3", "c,9,4", "Kokku,12,12"],
        ["a,-1.5,5", "b,2,3", "c,0.25,4", ",0.75,"],
        ["a,1,5", "b,2,3", "Subtotal,3,8", "c,9,4", "d,1,1", "Subtotal,10,5", "Grand total,13,13"],
        ["a,1,5", "b,2,3", "c,9,4", "Total,12,12", "Average,4,4"],
        ["a,1,5", "b,2,3", "c,9,4", "Total,12,12", "Median,2,4", "Source: tills,2024,"],
    ],
)
def test_totals_of_a_few_rows(con, lines):
    write("shop,y,x", *lines)
    with pytest.raises(duckdb_lm.LmError, match="totals"):
        duckdb_lm.lm("y ~ x", "a.csv", con=con)


@pytest.mark.parametrize("ends", [(totals(slice(10)), totals(slice(10, 20))), (totals(slice(10)), ""), ("", totals())])
def test_totals_in_several_files(con, ends):
    write("shop,y,x", *LINES[:10], ends[0], name="a1.csv")
    write("shop,y,x", *LINES[10:], ends[1], name="a2.csv")
    assert estimates(con, advised(con, "a*.csv")) == LINE


@pytest.mark.parametrize(
    ("y", "x", "label"),
    [
        ([2, 4, 6], [1, 2, 3], "c"),
        ([-1, 1, 0, 0], [2, -1, -1, 0], ""),
        ([3, 1, 4, 1, 5], [1, 2, 3, 4, 10], "e"),
        ([2**i for i in range(1, 13)], [2**i for i in range(12)], "z"),
        ([9, 7, 6, 4, 3, 2, 1], [5, 10, 15, 30, 60, 120, 240], "z"),
        (Y, X, "Total"),
        ([300, 450, 800, 520, 610, 380, 9000], [21, 45, 33, 52, 28, 60, 33], "total loss"),
    ],
    ids=["tiny", "zeros", "one sum", "doubling", "minutes", "a shop called Total", "an outlier"],
)
def test_an_ordinary_last_row_is_fitted(con, y, x, label):
    labels = ["a"] * (len(y) - 1) + [label]
    write("shop,y,x", *(",".join(map(str, row)) for row in zip(labels, y, x, strict=True)))
    assert estimates(con) == pytest.approx(np.polyfit(x, y, 1)[::-1], abs=1e-9)


@pytest.mark.parametrize("label", ["All", ""])
def test_totals_beside_a_column_of_rates(con, label):
    lines = ["a,12,310,1.2", "b,45,520,3.1", "c,33,180,2.2", "d,27,640,0.7", "e,51,270,1.9"]
    write("shop,x,y,rate", *lines, f"{label},168,1920,1.8")
    assert estimates(con, advised(con)) == pytest.approx(
        np.polyfit([12, 45, 33, 27, 51], [310, 520, 180, 640, 270], 1)[::-1]
    )


def test_a_last_row_to_predict_is_no_total(con):
    write("x,y", "10,3", "20,5", "30,7", "40,9", "100,")
    assert estimates(con) == pytest.approx([1, 0.2])


@pytest.mark.parametrize("first", ["20{:02}", "2024-01-{:02}"])
def test_no_query_is_advised_that_would_leave_years_or_dates_as_text(con, first):
    write("t,y,x", *(f"{first.format(i + 1)},{y},{x}" for i, (y, x) in enumerate(zip(Y, X, strict=True))), totals())
    with pytest.raises(duckdb.Error, match="Delete each line of totals, subtotals or averages\n"):
        estimates(con)


def test_every_kind_of_call_refuses_totals_but_new_rows_may_have_them(feed, con):
    write("shop,y,x", *LINES, totals())
    write("shop,y,x", *LINES, name="clean.csv")
    for call in ("lm_residuals('y ~ x', 'a.csv')", "glm('y ~ x', 'a.csv', 'gamma')", "lm(['y ~ x', 'y ~ 1'], 'a.csv')"):
        with pytest.raises(duckdb.Error, match="totals"):
            con.execute(f"FROM {call} LIMIT 1").fetchall()
    with pytest.raises(duckdb_lm.LmError, match="totals"):
        duckdb_lm.lm("y ~ x", "clean.csv", con=con).update("a.csv")
    assert len(con.execute("FROM lm_predict('y ~ x', 'clean.csv', newdata := 'a.csv')").fetchall()) == 21


def spaced(delimiter, header_delimiter):
    rows = ([y, x, "abc"[i % 3], ["TRUE", "FALSE"][i % 2]] for i, (y, x) in enumerate(zip(Y, X, strict=True)))
    write(header_delimiter.join("yxfb"), *(delimiter.join(map(str, row)) for row in rows))


@pytest.mark.parametrize("delimiter", [", ", "; "])
def test_a_space_after_each_delimiter(con, delimiter):
    query = "SELECT term, estimate FROM lm('y ~ x + factor(f) + b + I(x * (f == ''a''))', 'a.csv')"
    spaced(",", ",")
    clean = con.execute(query).fetchall()
    spaced(delimiter, delimiter)
    assert con.execute(query).fetchall() == clean


def test_a_space_after_only_some_delimiters(con):
    means = [np.mean(Y[k::3]) for k in range(3)]
    spaced(",", ", ")
    assert estimates(con, formula="y ~ 0 + f") == pytest.approx(means)
    spaced(", ", ",")
    with pytest.raises(duckdb.Error, match=r"begins with a space. Write trim\(f\)"):
        estimates(con, formula="y ~ f")
    assert estimates(con, formula="y ~ 0 + trim(f)") == pytest.approx(means)
    with pytest.raises(duckdb.Error, match="begins with a space"):
        con.execute("FROM lm('y ~ 1', 'a.csv', group_by := 'f')").fetchall()
    groups = con.execute("SELECT estimate FROM lm('y ~ 1', 'a.csv', group_by := 'trim(f)')").fetchall()
    assert np.ravel(groups) == pytest.approx(means)
