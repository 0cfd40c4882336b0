"""A CSV path gives the model of a table that holds the same values, in SQL and in Python."""

import gzip
import math
import re
from pathlib import Path

import duckdb
import numpy as np
import pytest

import duckdb_lm

ERRORS = (duckdb.Error, duckdb_lm.LmError)
X = [round(900 + 700 * math.sin(i), 1) for i in range(40)]
Y = [round(3 + x / 50 + math.cos(i * 1.7), 3) for i, x in enumerate(X)]
LINES = [f"{y},{x}" for y, x in zip(Y, X, strict=True)]


def line(x=X, y=Y):
    return pytest.approx(np.polyfit(x, y, 1)[::-1])


def write(header, lines, name="a.csv"):
    Path(name).write_bytes("".join(f"{each}\n" for each in (header, *lines)).encode())


def with_column(name, values):
    write(f"y,x,{name}", [f"{each},{values[i % len(values)]}" for i, each in enumerate(LINES)])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["sql", "python"])
def table(request, con):
    def coefficients(formula="y ~ x", data="a.csv", **options):
        if request.param == "python":
            return duckdb_lm.lm(formula, data, con=con, **options).coefficients().fetchall()
        named = "".join(f", {name} := '{value}'" for name, value in options.items())
        return con.execute(f"FROM lm(?, ?{named})", [formula, data]).fetchall()

    return coefficients


@pytest.fixture
def fit(table):
    return lambda *arguments, **options: [row[1] for row in table(*arguments, **options)]


def refusal(fit, *arguments, **options):
    with pytest.raises(ERRORS) as caught:
        fit(*arguments, **options)
    return str(caught.value).split("\n\nLINE")[0]


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.txt", ";"), ("A.CSV", ","), ("a.csv.gz", ",")])
@pytest.mark.parametrize("missing", ["", '""', "NA", "#N/A"])
def test_missing_numbers(fit, name, delimiter, missing):
    text = "\n".join(["y,x", f"{missing},1", *LINES, f"2,{missing}"]).replace(",", delimiter).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    assert fit(data=name) == line()


def test_only_a_quoted_na_is_a_level(table):
    with_column("region", ["EU", '"NA"', "NA", "#N/A", '""', "", "SA"])
    assert [row[0] for row in table("y ~ region")] == ["(Intercept)", "regionNA", "regionSA"]
    with_column("region", ["EU", "NA", "SA"])
    assert [row[0] for row in table("y ~ region")] == ["(Intercept)", "regionSA"]


def test_a_padded_na_is_no_level(fit):
    with_column("f", [" a", " NA", " b"])
    assert len(fit("y ~ " + re.search("Write (.*) if it", refusal(fit, "y ~ f"))[1])) == 2


def test_a_lazy_relation_on_a_text_file(con):
    write("y,x", LINES, "a.txt")
    assert [row[1] for row in con.sql("FROM lm('y ~ x', 'a.txt')").fetchall()] == line()


@pytest.mark.parametrize("label", ["#1", "'til", "it'"])
def test_hashes_and_apostrophes_are_text(fit, label):
    write("note,y,x", [f"{[label, 'b', 'c', chr(100) + chr(39)][i % 4]},{each}" for i, each in enumerate(LINES)])
    assert fit() == line()


def test_the_last_row_decides_a_type(fit):
    x = [i % 2 for i in range(25_000)] + [40.4]
    write("y,x", [f"{3 * each - 1},{each}" for each in x])
    assert fit() == pytest.approx([-1, 3])


def test_the_last_file_decides_a_type(fit):
    for i in range(14):
        write("y,x", [f"{3 * i - 1},{i}"], f"part{i:02}.csv")
    write("x,y", ["20.4,60.2"], "part14.csv")
    write("y,x", [], "part15.csv")
    write("y,x", ["NA,NA"], "part16.csv")
    assert fit(data="part*.csv") == pytest.approx([-1, 3])


def test_a_file_that_lacks_a_column_is_named(fit):
    write("y,x", LINES, "a1.csv")
    write("y,w", LINES, "a2.csv")
    assert "a2.csv" in refusal(fit, data="a*.csv")


def test_a_title_in_the_first_file_costs_the_next_no_row(fit):
    write("Report\ny,x", LINES[:20], "a1.csv")
    write("y,x", LINES[20:], "a2.csv")
    assert fit(data="a*.csv") == line()


def test_a_second_header_in_a_later_file_is_refused(fit):
    write("y,x", LINES[:20], "a1.csv")
    write("y,x", [*LINES[20:], "y,x,z", "1,2,3", "4,5,6"], "a2.csv")
    assert "a2.csv" in refusal(fit, data="a*.csv")


def test_a_column_from_a_folders_name(fit):
    for i in range(3):
        Path(f"x={i}").mkdir()
        write("y,z", [f"{2 * i},1", f"{2 * i + 2},1"], f"x={i}/a.csv")
    assert fit(data="*/a.csv") == pytest.approx([1, 2])


def test_one_row_settles_the_order_of_day_and_month(fit):
    write("y,day", [*(f"{i % 9},03/0{i % 9 + 1}/2024" for i in range(500)), "19,03/20/2024"])
    assert fit("y ~ day")[1] == pytest.approx(1)


def test_a_dropped_row_does_not_make_whole_numbers_a_factor(fit):
    write("y,x", [*(f"{y},{i % 4}" for i, y in enumerate(Y)), ",Total"])
    assert "'Total'" in refusal(fit)


@pytest.mark.parametrize("day", ["0{}/02/2024", "0{}-02-24", "0{}/02/2024 10:30:00"])
def test_ambiguous_dates_are_refused_where_they_are_used(fit, day):
    with_column("day", [day.format(i) for i in range(1, 8)])
    assert fit() == line()
    advice = re.search(r"ambiguous.*(read_csv\(.*\))", refusal(fit, "y ~ day"))[1]
    if "/" in day:
        assert fit("y ~ day(day)" if ":" in day else "y ~ day", advice)[1] == pytest.approx(
            np.polyfit(np.arange(40) % 7, Y, 1)[0]
        )


def test_each_file_must_settle_its_dates(fit):
    write("y,day", ["1,01/02/2024", "2,01/03/2024"], "a1.csv")
    write("y,day", ["3,01/13/2024", "4,01/14/2024"], "a2.csv")
    assert re.search("ambiguous|a2.csv", refusal(fit, "y ~ day", "a*.csv"))


@pytest.mark.parametrize("data", ["a.csv", "FROM 'a.csv'"])
@pytest.mark.parametrize("formula", ["y ~ x + ill", "ill ~ x", "y ~ I(2 * ill)"])
def test_a_boolean_in_two_passes(con, table, data, formula):
    with_column("ill", ["TRUE", "FALSE", "FALSE"])
    con.execute("CREATE TABLE loaded AS FROM 'a.csv'")
    found, expected = (table(formula, each, se="HC3") for each in (data, "loaded"))
    assert [row[2] for row in found] == pytest.approx([row[2] for row in expected])


def test_new_rows_keep_their_order_and_missing_values(con):
    write("y,x", LINES)
    write("x,day", ["7,13/01/2024", "NA,14/01/2024", "2.5,15/01/2024"], "new.csv")
    slope, intercept = np.polyfit(X, Y, 1)
    expected = pytest.approx([intercept + 7 * slope, None, intercept + 2.5 * slope])
    for rows in (
        con.sql("FROM lm_predict('y ~ x', 'a.csv', newdata := 'new.csv')"),
        duckdb_lm.lm("y ~ x", "a.csv", con=con).predict("new.csv"),
    ):
        assert [row[0] for row in rows.project("predicted").fetchall()] == expected


@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_table_or_cte_hides_the_file(con, fit, name, exists):
    if exists:
        write("y,x", LINES, name)
    rows = "SELECT 5 * x AS y, x FROM range(9) AS r(x)"
    hidden = con.execute(f"""WITH "{name}" AS ({rows}) SELECT estimate FROM lm('y ~ x', '{name}')""").fetchall()
    assert hidden[1][0] == pytest.approx(5)
    con.execute(f'CREATE TEMP TABLE "{name}" AS {rows}')
    assert fit(data=name)[1] == pytest.approx(5)


def test_a_query_is_read_as_duckdb_gives_it(table):
    with_column("f", ["a", "A", "NA"])
    assert len(table("y ~ f", "FROM 'a.csv'")) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("y,x\n", "no rows"),
        ("y,x\n1,2\n2,5\ny,x,z\n3,4,5\n4,4,5\n5,1,5\n", "number of fields"),
        ("Report\ny,x\n1,2\n2,5\ny,x,z\n3,4,5\n4,4,5\n5,1,5\n", "number of fields"),
        ("y,x\n1,2\n2,5,6\n3,4\n4,4\n", "number of fields"),
        ("y,x\n1,2\n2,5\n3,4\nTotal\n", "number of fields"),
        ('y,x,f\n1,2,a\n2,5,"b\n3,4,c\n4,4,d\n', "quote"),
        ("y,x\n1,2\n2,5\r\n3,4\r\n", "line ends"),
        ("y,x,f\n1,2,a\n2,5,é\n3,4,b\n", "UTF-8"),
        ("y,x\n1,\n2,NA\n3,\n", "x is empty"),
    ],
)
def test_a_broken_file(fit, content, cause):
    Path("a.csv").write_bytes(content.encode("latin-1"))
    message = refusal(fit)
    assert cause in message
    assert "search space" not in message


def test_a_file_that_is_not_there(fit):
    assert "No files found" in refusal(fit)


@pytest.mark.parametrize(
    "spelt",
    [
        lambda x: f"{x} kg",
        lambda x: f"{x}m²",
        lambda x: f"${x:,}",
        lambda x: f"{x}%",
        lambda x: f"{x}".replace("-", "\N{MINUS SIGN}"),
        lambda x: f"({-x})" if x < 0 else f"{x}",
        lambda x: f"{-x}-" if x < 0 else f"{x}",
        lambda x: f"{x:,}",
        lambda x: f"{x:_}".replace(".", ",").replace("_", "."),
        lambda x: f"{x:,} €".replace(",", "\N{NO-BREAK SPACE}").replace(".", ","),
    ],
)
def test_the_advised_cast_reads_every_measurement(fit, spelt):
    x = [round(each * 3 - 2000, 1) for each in X]
    write("y,x", [*(f'{y},"{spelt(each)}"' for y, each in zip(Y, x, strict=True)), "1,n/a"])
    message = refusal(fit)
    assert "factor(x)" in message
    cast = re.search(r"CAST\(.* AS DOUBLE\)", message)[0]
    assert fit(f"y ~ {cast}") == line(x)


def test_numbers_beside_any_share_of_markers(con, fit):
    con.execute("CREATE TABLE t AS SELECT i AS y, if(i % 10 = 0, i::VARCHAR, 'NA') AS x FROM range(50) AS r(i)")
    assert "CAST(nullif(x, 'NA') AS DOUBLE)" in refusal(fit, data="t")


def test_mixed_units_are_not_stripped(fit):
    with_column("mass", [f"{i}.5 {'kg' if i % 2 else 'g'}" for i in range(40)])
    assert "units (g, kg)" in refusal(fit, "y ~ mass")


@pytest.mark.parametrize(
    "labels", [["0.5 mg", "10 mg", "20 mg"], ["01", "02", "03"], [f"{i}{'ABCDE'[i % 5]}" for i in range(15)]]
)
def test_labels_with_digits_are_a_factor(fit, labels):
    with_column("f", labels)
    assert len(fit("y ~ f")) == len(labels)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ("\uff32ío Sur", "Unicode form"),
        ("Río Sur ", "spaces"),
        ("Río  Sur", "spaces"),
        ("RÍO SUR", "letter case"),
        ("Ri\u0301o Sur", "Unicode form"),
    ],
)
def test_levels_spelt_in_two_ways(fit, odd, cause):
    with_column("f", ["Río Sur", odd, "Alto"])
    message = refusal(fit, "y ~ f")
    assert f"differ only in {cause}," in message
    assert len(fit("y ~ " + re.search("Write (.*), or factor", message)[1])) == 2
    assert len(fit("y ~ factor(f)")) == 3
    assert cause in refusal(fit, "y ~ x | f")
    assert cause in refusal(fit, group_by="f")
    assert cause in refusal(fit, cluster="f")


@pytest.mark.parametrize(
    "query",
    [
        "FROM t -- é\rWHERE x < 9;",
        "/* a /* b */ ' */ FROM t WHERE x < 9",
        "FROM t WHERE 'é' <> ')' /* /* */ -- */ AND x < 9; -- é",
    ],
)
def test_comments_end_where_duckdb_ends_them(con, fit, query):
    con.execute("CREATE TABLE t AS SELECT least(x, 9) AS y, x FROM range(20) AS r(x)")
    assert fit(data=query) == pytest.approx([0, 1], abs=1e-9)


def test_a_column_that_is_empty_in_every_file(con, fit):
    for name, lines in (("a1.csv", LINES[:20]), ("a2.csv", LINES[20:])):
        write("y,x,dose", [f"{each}," for each in lines], name)
    assert fit(data="a*.csv") == line()
    assert "dose is empty" in refusal(fit, "y ~ x + dose", "a*.csv")
    assert len(con.sql("FROM lm_residuals('y ~ x', 'a*.csv')").fetchall()) == len(LINES)
    Path("a0.csv").touch()
    assert "is empty" in refusal(fit, data="a*.csv")
