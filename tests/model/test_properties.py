"""What must hold for every function, whatever the numbers are."""

import numpy as np
import pandas as pd
import pytest
from reference import load, sample

CALLS = [
    "lm('y ~ x * a + b', d",
    "lm('y ~ 0 + a:b + scale(x)', d, contrasts := 'helmert'",
    "lm('y ~ x + a', d, se := 'HC2'",
    "lm('y ~ x + a | b', d, cluster := c",
    "lm_summary('y ~ x + a | c', d",
    "lm_summary('y ~ 0', d",
    "lm_anova('y ~ x + a * b', d",
    "lm_anova('y ~ x + a * b', d, type := 2",
    "lm_anova('y ~ x + b', d, type := 3",
    "lm_compare(['y ~ x', 'y ~ x + a', 'y ~ x * a + b'], d",
    "lm_hypothesis('y ~ x + z + a', d, 'x = z'",
    "lm_vcov('y ~ x + a', d",
    "lm_vif('y ~ x * z + b', d",
    "lm_means('y ~ x + a * b', d, [a, b]",
    "lm_pairs('y ~ x + a * b', d, b, within := a",
    "lm_residuals('y ~ poly(z, 2) + a', d",
    "lm_predict('y ~ x + a * b', d, newdata := d",
    "lm_rolling('y ~ x + a', d, order_by := i, span := 15, min_obs := 8",
]


@pytest.fixture
def data():
    """Groups with all the levels, without the baseline, with one level, with a NULL key, and two that have no fit."""
    data = sample(600, holes=True).eval("g = i % 6")
    data = data[((data.g != 1) | (data.a != "p")) & ((data.g != 2) | (data.a == "r") & (data.b != "e"))]
    data.loc[data.g == 4, "y"], data.loc[data.g == 5, "y"] = np.nan, np.inf
    return data.assign(g=data.g.where(data.g != 3))


def result(con, call, options, where="true"):
    found = con.sql(f"FROM {call}, {options}) WHERE {where}").df()
    return (found.sort_values("i", kind="stable") if "i" in found else found).reset_index(drop=True)


def same(found, expected):
    assert len(expected)
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("call", CALLS)
def test_a_group_equals_that_group_alone(con, data, call):
    load(con, data)
    together = result(con, call, "weights := w, group_by := g")
    for key in (0, 1, 2, -1):
        load(con, data[data.g.fillna(-1) == key])
        alone = result(con, call, "weights := w")
        same(together[together.g.fillna(-1) == key][alone.columns].reset_index(drop=True), alone)


@pytest.mark.parametrize("call", CALLS)
def test_row_order_does_not_matter(con, data, call):
    load(con, data.sort_values(["g", "a", "b"]))
    expected = result(con, call, "weights := w, group_by := g")
    load(con, data.sample(frac=1, random_state=0))
    same(result(con, call, "weights := w, group_by := g"), expected)


@pytest.mark.parametrize("factor", [1e-160, 1e160])
@pytest.mark.parametrize("call", CALLS)
def test_the_unit_of_the_weights_does_not_matter(con, data, call, factor):
    in_that_unit = ["w", "sigma", "rss", "sum_sq", "mean_sq", "pred_low", "pred_high"]
    load(con, data)
    expected = result(con, call, "weights := w, group_by := g").drop(columns=in_that_unit, errors="ignore")
    load(con, data.assign(w=data.w * factor))
    same(result(con, call, "weights := w, group_by := g")[expected.columns], expected)


@pytest.mark.parametrize(
    "use", ["{}", "CREATE TABLE r AS {}; FROM r", "WITH r AS MATERIALIZED ({}) FROM r", "FROM ({}) WHERE g >= 0"]
)
def test_many_groups_come_in_order_on_many_threads(con, use):
    con.execute(
        "SET threads = 8; CREATE TABLE many AS SELECT i * 7919 % 150001 AS g, sin(i) AS y FROM range(150001) r(i)"
    )
    found = con.execute(use.format("SELECT g FROM lm_summary('y ~ 1', many, group_by := g)")).fetchnumpy()["g"]
    assert found.tolist() == list(range(150_001))
