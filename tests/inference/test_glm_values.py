"""Every column of every glm function has R's value, in SQL and in Python. See fixtures/make_glm_values.R."""

import json
from pathlib import Path

import pytest

import duckdb_lm
from duckdb_lm.catalog.functions import FUNCTIONS
from duckdb_lm.model.families import FAMILIES, family_of
from duckdb_lm.model.links import LINKS

FIXTURES = Path(__file__).parents[1] / "fixtures"
CASES = json.loads((FIXTURES / "glm_values.json").read_text(encoding="utf-8"))
NOT_IN_R = {"iterations"}  # R takes other steps


@pytest.fixture(scope="module")
def con():
    with duckdb_lm.connect() as connection:
        connection.execute((FIXTURES / "glm_rows.sql").read_text(encoding="utf-8"))
        yield connection


def from_sql(con, function, arguments):
    given = {**arguments, "data": "d", "newdata": "fresh"}
    named = [f"{name} := {given[name]!r}" for name in FUNCTIONS[function].arguments if name in given]
    return con.sql(f"FROM {function}({', '.join(named)})")


def from_python(con, function, arguments):
    arguments = dict(arguments)
    level = {"level": arguments.pop("level")} if "level" in arguments else {}
    formula, *others = arguments.pop("formulas", None) or [arguments.pop("formula")]
    model = duckdb_lm.glm(formula, "d", con=con, **arguments)
    methods = {
        "glm": lambda: model.coefficients(**level),
        "glm_summary": model.summary,
        "glm_compare": lambda: model.compare(*others),
        "glm_residuals": model.residuals,
        "glm_predict": lambda: model.predict("fresh", **level),
    }
    return methods[function]()


@pytest.mark.parametrize("route", [from_sql, from_python], ids=["sql", "python"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['function']}-{case['name']}")
def test_values_are_those_of_r(con, case, route):
    expected = case["values"]
    relation = route(con, case["function"], case["arguments"])
    rows = [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()]
    if "id" in expected:
        rows = [row for row in rows if row["id"] in expected["id"]]
    assert set(FUNCTIONS[case["function"]].columns) - NOT_IN_R <= set(expected)
    for column, values in expected.items():
        near = [pytest.approx(value, rel=1e-7, abs=0) if isinstance(value, float) else value for value in values]
        assert [row[column] for row in rows] == near, column
    if "iterations" in relation.columns:
        assert all(1 <= row["iterations"] <= 25 for row in rows)


def test_every_column_of_every_glm_function_has_a_value():
    columns = {(name, column) for name in FUNCTIONS if name.startswith("glm") for column in FUNCTIONS[name].columns}
    known = {
        (case["function"], column)
        for case in CASES
        for column, values in case["values"].items()
        if any(value is not None for value in values)
    }
    assert {column for _, column in columns - known} == NOT_IN_R


def test_every_family_and_link_has_values():
    fitted = [case["arguments"] for case in CASES if case["function"] == "glm"]
    families = [family_of(arguments["family"], arguments.get("link")) for arguments in fitted]
    assert {family.name for family in families} == set(FAMILIES)
    assert {family.link_name for family in families} == set(LINKS)
