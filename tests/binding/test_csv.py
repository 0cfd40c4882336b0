"""CSV files as people save them give the clean file's model, or an error that names the cause."""

import datetime
import math

import duckdb
import numpy as np
import pytest

import duckdb_lm

FORMULA = "units ~ price + kind + day"


def text(date="%Y-%m-%d", step=9, separator=",", point="."):
    lines = [["day", "kind", "price", "units"]]
    for i in range(30):
        day = (
            datetime.date(2026, 1, 1) + datetime.timedelta(i * step)
            if step
            else datetime.date(2020 + i // 12, i % 12 + 1, 1)
        )
        numbers = (f"{value:.2f}".replace(".", point) for value in (5 + math.sin(i), 90 + i + 9 * math.cos(i * 1.3)))
        lines.append([day.strftime(date), "abc"[i % 3], *numbers])
    return "".join(separator.join(line) + "\n" for line in lines)


@pytest.fixture(params=["sql", "python"])
def fit(request, con, tmp_path):
    def estimates(content, source="{}"):
        (tmp_path / "sales.csv").write_bytes(content.encode())
        data = source.format(tmp_path / "sales.csv")
        if request.param == "python":
            return [row[1] for row in duckdb_lm.lm(FORMULA, data, con=con).coefficients().fetchall()]
        return [row[1] for row in con.execute("FROM lm(?, ?)", [FORMULA, data]).fetchall()]

    return estimates


@pytest.mark.parametrize(
    "content",
    [
        text(separator=";"),
        text(separator="\t"),
        "\ufeff" + text(),
        text().replace("\n", "\r\n"),
        text().replace("\n", "\n\n", 5) + "\n\n",
        text().replace("day,kind,price,units", "Day,KIND,Price,UNITS"),
        "Sales for 2026\n" + text(),
        text("%d/%m/%Y"),
        text("%m/%d/%Y"),
        text("%d.%m.%Y"),
    ],
    ids=[
        "semicolons",
        "tabs",
        "bom",
        "crlf",
        "blank lines",
        "letter case",
        "title",
        "day first",
        "month first",
        "dots",
    ],
)
def test_the_same_model(fit, content):
    np.testing.assert_allclose(fit(content), fit(text()), rtol=1e-10)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (text().replace(",5.00,", ",n/a,"), "price is text.*'n/a'.*nullif"),
        (text(separator=";", point=","), "units has type VARCHAR.*'102,66'"),
        (text("%d %b %Y"), "day was read as text.*dateformat"),
        (text("%m/%d/%Y", step=0), "day are ambiguous.*dateformat"),
        ("Sales,,,\n" + text(), "header"),
        (text().replace(",b,", ", b,", 1), "spaces"),
        (text() + "Mean,all,5,100\n", "most values are dates.*'Mean'"),
        (text().replace("\n", "\n   \n", 2), "null_padding"),
        ("day,kind,price,units\n", "only a header"),
    ],
    ids=[
        "n/a",
        "decimal commas",
        "month names",
        "firsts of months",
        "padded title",
        "stray space",
        "a line of means",
        "spaces",
        "no rows",
    ],
)
def test_an_error_names_the_cause(fit, content, words):
    with pytest.raises((duckdb.Error, duckdb_lm.LmError), match=words):
        fit(content)


def test_two_digit_years_are_right_or_refused(fit):
    clean = fit(text())
    try:
        np.testing.assert_allclose(fit(text("%d/%m/%y")), clean, rtol=1e-10)
    except (duckdb.Error, duckdb_lm.LmError) as error:
        assert "ambiguous" in str(error)


def test_the_suggested_options_give_the_clean_model(fit):
    assert fit(text("%m/%d/%Y", step=0), "read_csv('{}', dateformat = '%m/%d/%Y')") == pytest.approx(fit(text(step=0)))
    assert fit(text(separator=";", point=","), "read_csv('{}', decimal_separator = ',')") == pytest.approx(fit(text()))
