"""Every function on every kind of model: it gives rows, or the refusal that the contract lists for it."""

import duckdb
import pandas as pd
import pytest

from duckdb_lm.catalog.functions import FUNCTIONS

TABLE = """
    CREATE TABLE t AS
    SELECT i, i % 2 AS g, sin(i) AS z, z + cos(i * 1.7) AS x, 'k' || hash(i) % 3 AS f, hash(i, 1) % 7 AS a,
        hash(i, 2) % 5 AS b, hash(i, 3) % 11 AS c, 1 + i % 3 AS w, 4 + x + sin(i * 3.1) AS y
    FROM range(240) AS r(i)"""

IV = {"lm_anova", "lm_compare", "lm_rolling", "lm_cv"}
ABSORBED = {"lm_model_matrix", "lm_rolling"}
SEVERAL = ABSORBED | {"lm_means", "lm_checks", "lm_cv", "lm_merge"}
ROBUST = {"lm_checks", "lm_merge"}
# The formula, the fit's other arguments, and the linear functions that refuse it.
KINDS = {
    "plain": ("y ~ x + f", {}, set()),
    "learnt": ("y ~ x + poly(z, 2) + f", {}, {"lm_rolling", "lm_merge"}),
    "weights": ("y ~ x + f", {"weights": "w"}, {"lm_checks"}),
    "i()": ("y ~ x + f + i(b, z)", {}, {"lm_means", "lm_pairs"}),
    "one factor": ("y ~ x + f | a", {}, ABSORBED),
    "several factors": ("y ~ x + f | a + b", {}, SEVERAL),
    "instruments": ("y ~ f | x ~ z", {}, IV),
    "instruments and one factor": ("y ~ f | a | x ~ z", {}, IV | ABSORBED),
    "instruments and several": ("y ~ f | a + b | x ~ z", {}, IV | SEVERAL - {"lm_checks"}),
    "HC3": ("y ~ x + f", {"se": "HC3"}, ROBUST),
    "HAC": ("y ~ x + f", {"se": "HAC", "order_by": "i"}, ROBUST),
    "clusters and one factor": ("y ~ x + f | a", {"cluster": "c"}, ROBUST | ABSORBED | {"lm_means"}),
    "two clusters and several": ("y ~ x + f | a + b", {"cluster": ["a", "c"]}, ROBUST | SEVERAL),
    "clusters and instruments": ("y ~ f | x ~ z", {"cluster": "c"}, IV | {"lm_merge"}),
}
FURTHER = {
    "lm_anova": {"type": 2},
    "lm_hypothesis": {"hypothesis": "x = 1"},
    "lm_means": {"factors": "f"},
    "lm_pairs": {"factor": "f"},
    "lm_rolling": {"order_by": "i"},
}
REFUSAL = "lacks|cannot be merged|rolling"


@pytest.fixture
def con(con):
    return con.execute(TABLE)


def call(con, name, **given):
    given = {key: value for key, value in given.items() if key in FUNCTIONS[name].arguments}
    named = ", ".join(f'"{key}" := {value!r}' for key, value in given.items())
    return con.execute(f"FROM {name}({named})").df()


@pytest.mark.parametrize("kind", KINDS)
def test_every_function_takes_it_or_says_why_not(con, kind):
    formula, options, refusing = KINDS[kind]
    con.register("stored", call(con, "lm_fit", formula=formula, data="t", group_by="g", **options))
    for name, function in FUNCTIONS.items():
        given = {"formula": formula, "formulas": [formula, formula], "data": "t", "group_by": "g"}
        given |= options | FURTHER.get(name, {})
        is_refused = name in refusing
        if "family" in function.arguments:
            given |= {"family": "gamma", "se": "HC1" if "se" in options else None, "order_by": None}
            given = {key: value for key, value in given.items() if value}
            is_refused = "|" in formula
        if "data" not in function.arguments:
            given = {"models": "stored"}
        if is_refused:
            with pytest.raises(duckdb.InvalidInputException, match=REFUSAL):
                call(con, name, **given)
        else:
            table = call(con, name, **given)
            assert table[list(function.columns)].notna().any(axis=1).all(), name
            assert len(table) >= 1 + ("data" in function.arguments), name


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_model_gives_what_its_fit_does(con, kind):
    formula, options, refusing = KINDS[kind]
    con.register("stored", call(con, "lm_fit", formula=formula, data="t", group_by="g", **options))
    needs_rows = "~ z" not in formula or bool(options)
    for name, function in FUNCTIONS.items():
        if not {"models", "data"} <= set(function.arguments):
            continue
        given = {"formula": formula, "group_by": "g", "weights": options.get("weights", "1"), **FURTHER.get(name, {})}
        if "weights" not in options:
            del given["weights"]
        stored = (
            given
            | {"models": "stored"}
            | ({"data": "t"} if function.is_per_row or "newdata" in function.arguments else {})
        )
        if name in refusing or (name == "lm_checks" and needs_rows):
            with pytest.raises(duckdb.InvalidInputException, match="lacks"):
                call(con, name, **stored)
            continue
        found = call(con, name, **stored)
        expected = call(con, name, **given | options, data="t")
        if name == "lm_sql":  # whose last digits may differ
            found, expected = (
                con.execute(f"SELECT {each.expression[0]} AS p FROM t").df() for each in (found, expected)
            )
        pd.testing.assert_frame_equal(found, expected, rtol=1e-8, atol=1e-10, obj=name)
