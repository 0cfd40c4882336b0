"""Every function with every argument: its columns are the catalog's, the argument counts, and Python gives the same."""

import inspect
import re

import duckdb
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm.catalog.arguments import ARGUMENTS
from duckdb_lm.catalog.functions import FUNCTIONS

TABLE = """
    CREATE TABLE sales AS
    SELECT i, DATE '2024-01-01' + i::INTEGER AS day, i % 4 AS store, ['web', 'shop', 'phone'][i % 3 + 1] AS channel,
           i % 11 AS town, i % 5 < 2 AS offer, 5 + i % 7 + sin(i * i) AS price, 1 + i % 5 AS w,
           100 - 4 * price + 3 * sin(i) + i % 3 * cos(i) AS units
    FROM range(240) AS r(i);
    CREATE TABLE later AS FROM sales LIMIT 9;
    CREATE TABLE fits AS FROM lm_fit('{formula}', 'FROM sales WHERE i < 200', group_by := store);
    CREATE TABLE instrumented AS FROM lm_fit('{instrumented}', sales);
"""
FORMULA = "units ~ price + channel * offer"
# What every call is given, if its function takes it.
USUAL = {
    "formula": FORMULA,
    "formulas": ["units ~ price", FORMULA],
    "data": "sales",
    "hypothesis": "price = -4",
    "factors": "channel",
    "factor": "channel",
}
USUAL_FOR = {
    "lm_merge": {"models": "fits"},
    "lm_rolling": {"order_by": "day", "span": 40},
    "lm_anova": {"type": 2},
    **{name: {"family": "gamma"} for name in FUNCTIONS if name.startswith("glm")},
}
INSTRUMENTED = "units ~ channel | price ~ w + town"
# What must go with an argument in one function.
GOES_WITH = {
    **{("lm_checks", each): {"formula": INSTRUMENTED} for each in ("weights", "se", "cluster")},
    ("lm_checks", "models"): {"formula": INSTRUMENTED, "models": "instrumented"},
    ("lm_checks", "lags"): {"order_by": "day"},
}
# Another value for each argument.
OTHER = {
    "formula": "units ~ log(price) + price + channel * offer",
    "formulas": ["units ~ 1", FORMULA],
    "data": "FROM sales WHERE i > 9",
    "newdata": "later",
    "models": "fits",
    "group_by": "store",
    "family": "gaussian",
    "link": "log",
    "weights": "w",
    "contrasts": "sum",
    "level": 0.8,
    "se": "HC1",
    "cluster": "town",
    "prefix": "our_",
    "type": 3,
    "hypothesis": "price = 0",
    "factors": ["channel", "offer"],
    "factor": "offer",
    "within": "offer",
    "adjust": "none",
    "at": {"price": [6, 9]},
    "order_by": "i",
    "lags": 9,
    "folds": "town",
    "span": 50,
    "min_obs": 20,
}
# The coding of a factor changes only what is about single coefficients, and a model matrix has no response.
SHOWS_CODING = {
    "glm",
    "lm",
    "lm_vcov",
    "lm_vif",
    "lm_model_matrix",
    "lm_rolling",
    "lm_fit",
    "lm_effects",
    "lm_qr",
    "lm_wide",
}
WITHOUT_EFFECT = {("lm_model_matrix", "weights"), ("lm_merge", "models"), ("lm_sql", "newdata")}
OF_THE_FIT = {name for fit in (duckdb_lm.lm, duckdb_lm.glm) for name in inspect.signature(fit).parameters} - {"se"}
IN_TIME = {"order_by", "lags"}  # of the fit, unless a method has its own
METHODS = {
    found[1]: method
    for kind in (duckdb_lm.LinearModel, duckdb_lm.GeneralisedLinearModel)
    for name, method in inspect.getmembers(kind, inspect.isfunction)
    if (found := re.match(r"`(\w+)`", method.__doc__ or "")) and found[1] in FUNCTIONS
}
CALLS = [(name, argument) for name, function in FUNCTIONS.items() for argument in function.arguments]


@pytest.fixture(scope="module")
def con():
    with duckdb.connect() as connection:
        yield connection.execute(TABLE.format(formula=FORMULA, instrumented=INSTRUMENTED))


def arguments_of(name, changed=None):
    function = FUNCTIONS[name]
    given = {key: value for key, value in USUAL.items() if key in function.arguments} | USUAL_FOR.get(name, {})
    if changed == "models" and function.is_per_row:
        given["group_by"] = "store"
    elif changed == "models":
        given.pop("data", None)
    elif changed in ("order_by", "lags") and "se" in function.arguments and not function.uses_order:
        given |= {"se": "HAC", "order_by": "day"}
    return given | ({changed: OTHER[changed]} if changed else {}) | GOES_WITH.get((name, changed), {})


def without(name, argument):
    context = {} if argument == "models" else GOES_WITH.get((name, argument), {})
    return arguments_of(name) | context


def through_sql(con, name, given):
    return con.execute(f"""FROM {name}({", ".join(f'"{key}" := ${key}' for key in given)})""", given).df()


def through_python(con, name, given):
    fitting = OF_THE_FIT - set(inspect.signature(METHODS.get(name, duckdb_lm.load)).parameters).intersection(IN_TIME)
    fitting |= {"se"} if given.get("se") == "HAC" else set()
    rest = {key: value for key, value in given.items() if key not in fitting}
    if name == "lm_merge":
        pooled = duckdb_lm.load(rest.pop("models"), con=con).merge(group_by=given.get("group_by", []))
        return pooled.models(**rest).df()
    if rest.pop("models", None):
        model = duckdb_lm.load(given["models"], given["formula"], con=con)
        return METHODS[name](model, *filter(None, [given.get("data")]), **rest).df()
    first, *others = rest.pop("formulas", [given.get("formula")])
    of_the_fit = {key: value for key, value in given.items() if key in fitting} | {"formula": first}
    fit = duckdb_lm.glm if "family" in given else duckdb_lm.lm
    return METHODS[name](fit(**of_the_fit, con=con), *others, **rest).df()


@pytest.mark.parametrize(("name", "argument"), CALLS)
def test_an_argument_counts_and_python_agrees(con, name, argument):
    function = FUNCTIONS[name]
    given = arguments_of(name, argument)
    table = through_sql(con, name, given)
    computed = [given.get("prefix", "") + column for column in function.columns]
    assert list(table.columns[-len(computed) :]) == computed
    assert table[computed[-1]].notna().any()
    if (name, argument) not in WITHOUT_EFFECT and (argument != "contrasts" or name in SHOWS_CODING):
        assert not table.equals(through_sql(con, name, without(name, argument)))
    if function.lists_rows:  # Python's is wide, and has no prefix
        given.pop("prefix", None)
        wide = through_python(con, name, given).set_index("row_number").drop(columns="store", errors="ignore")
        assert wide.to_numpy().ravel().tolist() == pytest.approx(table[computed[-1]].tolist())
    else:
        pd.testing.assert_frame_equal(through_python(con, name, given), table, rtol=1e-8, atol=1e-11)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_example_runs_and_has_the_declared_types(con, name):
    function = FUNCTIONS[name]
    table = con.sql(f"FROM {function.example}")
    assert table.fetchall()
    assert [str(kind) for kind in table.types[-len(function.columns) :]] == list(function.columns.values())


@pytest.mark.parametrize("name", METHODS)
def test_a_methods_signature_is_the_catalogs(name):
    parameters = inspect.signature(METHODS[name]).parameters
    for parameter in parameters.values():
        if parameter.name in ARGUMENTS and parameter.default not in (None, parameter.empty):
            assert parameter.default == ARGUMENTS[parameter.name].default
    missing = set(FUNCTIONS[name].arguments) - set(parameters) - OF_THE_FIT - {"models", "formulas"}
    assert missing == ({"prefix"} if FUNCTIONS[name].lists_rows else set())


def test_every_function_has_a_method():
    assert set(FUNCTIONS) - set(METHODS) == {"lm_merge"}  # which is merge(), and gives a model


@pytest.mark.parametrize(("name", "argument"), [call for call in CALLS if call[1] in ("group_by", "cluster")])
def test_an_expression_as_a_key_equals_its_column(con, name, argument):
    given = arguments_of(name, argument)
    computed = given | {argument: f"{given[argument]} + 0 AS {given[argument]}"}
    pd.testing.assert_frame_equal(through_sql(con, name, computed), through_sql(con, name, given))
