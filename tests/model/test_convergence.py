"""A finite estimate is found from any start. It is checked by the likelihood equations, or by a closed form."""

import numpy as np
import pandas as pd
import pytest
from reference import close, load, numbers

SLOPES = {"identity": np.ones_like, "log": lambda mean: mean, "inverse": lambda mean: -(mean**2)}
VARIANCES = {"gaussian": np.ones_like, "poisson": lambda mean: mean, "gamma": np.square}


def small_groups(family, shape, unit):
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"g": np.arange(1800) // 12, "x": rng.uniform(0.1, 2, 1800), "z": rng.exponential(size=1800)})
    y = rng.gamma(shape, np.exp(data.x / 2) / shape) * unit
    return data.assign(y=np.ceil(y) if family == "poisson" else y, o=rng.uniform(0, 0.2, 1800))


@pytest.mark.parametrize(
    ("family", "link", "side", "shape", "unit"),
    [
        ("gamma", "log", "x + z", 0.05, 1),
        ("gamma", "log", "x + z + offset(o)", 0.3, 1e12),
        ("gamma", "inverse", "x + z", 0.3, 1e-9),
        ("gamma", "inverse", "0 + x + z", 1, 1e6),
        ("gamma", "identity", "x + z", 1, 1e12),
        ("poisson", "log", "x + z", 0.1, 1e6),
        ("poisson", "inverse", "x + z + offset(o)", 1, 30),
        ("poisson", "identity", "x + z", 1, 30),
        ("gaussian", "log", "x + z", 2, 1e-9),
        ("gaussian", "identity", "x + z", 2, 1e15),
    ],
)
def test_every_small_skewed_group_solves_its_equations(con, family, link, side, shape, unit):
    load(con, small_groups(family, shape, unit))
    rows = con.sql(f"FROM glm_residuals('y ~ {side}', 'd', '{family}', '{link}', group_by := 'g')").df()
    assert rows.fitted.notna().all()
    scores = rows.residual * SLOPES[link](rows.fitted) / VARIANCES[family](rows.fitted)
    for column in (rows.x, rows.z):
        terms = scores * column
        assert (terms.groupby(rows.g).sum().abs() < 1e-7 * terms.abs().groupby(rows.g).sum()).all()


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "log", "identity"])
def test_two_rows_of_counts_are_fitted_exactly(con, link):
    con.execute("""
        CREATE TABLE d AS SELECT a, b, unnest(['control', 'treated']) AS arm, unnest([a, b]) AS won, 100 - won AS lost
        FROM range(1, 100, 7) AS r(a), range(1, 100, 7) AS s(b)""")
    call = f"glm_residuals('cbind(won, lost) ~ arm', 'd', 'binomial', '{link}', group_by := ['a', 'b'])"
    close(*numbers(con, f"SELECT fitted, won / 100 FROM {call}").T, 1e-10)


@pytest.mark.parametrize("count", [1, 7, 10**12])
def test_a_constant_count_has_its_closed_form_with_any_errors(con, count):
    con.execute(f"CREATE TABLE d AS SELECT {count} AS y, i - 2 AS x FROM range(5) AS r(i)")
    found = numbers(con, "SELECT estimate, std_error FROM glm('y ~ x', 'd', 'poisson')")
    close(found, [[np.log(count), (5 * count) ** -0.5], [0, (10 * count) ** -0.5]], 1e-9, 1e-13)
    close(numbers(con, "SELECT estimate FROM glm('y ~ x', 'd', 'poisson', se := 'HC1')"), found[:, 0])


def test_a_rare_level_converges_as_far_as_a_heavy_one(con):
    con.execute("CREATE TABLE d AS FROM (VALUES ('a', 3e11, 7e11), ('b', 1, 0), ('b', 0, 11)) AS v(f, won, lost)")
    found = numbers(con, "SELECT estimate, std_error FROM glm('cbind(won, lost) ~ 0 + f', 'd', 'binomial')")
    close(found[1], [np.log(1 / 11), (1 + 1 / 11) ** 0.5])


def test_a_group_takes_the_same_steps_beside_any_others(con):
    data = small_groups("gamma", 0.05, 1)
    load(con, data.assign(y=data.y.where(data.g % 9 > 0, 0.0)))
    query = "SELECT g, iterations, fit_status FROM glm_summary('y ~ x + z', ?, 'gamma', 'log', group_by := 'g')"
    whole = con.execute(query, ["d"]).fetchall()
    for g in range(0, 150, 15):
        assert con.execute(query, [f"FROM d WHERE g = {g}"]).fetchall() == [whole[g]]


@pytest.mark.parametrize(
    ("family", "link", "x", "y", "in_r"),
    [
        (
            "gamma",
            "identity",
            [0.58, -0.5, -0.87, 0.07, 1.39, 1.54, 0.29, -0.29],
            [0.089, 0.0055, 0.33, 0.054, 0.22, 3.7e-5, 0.024, 0.5],
            [0.4457485505, -0.2894230097],
        ),
        ("gaussian", "inverse", [1, 2, 3, 4, 5], [1, 2, 1e-120, 5, 4], [0.8701943304, -0.1290590548]),
        (
            "gaussian",
            "inverse",
            [0.35, 0.21, 0.09, -0.66, -1, 0.44, 0.4, -0.82],
            [3.4, 0.065, 0.091, 0.01, 0.01, 0.34, 0.25, 5.5e-5],
            [-25.10483226147, 72.56830073168],
        ),
    ],
    ids=["two optima", "a start on a plateau", "past a pole"],
)
def test_of_several_optima_that_of_r_is_found(con, family, link, x, y, in_r):
    own = pd.DataFrame({"g": -1, "x": x, "y": y}, dtype=float)
    load(con, pd.concat([own, small_groups(family, 2, 1)[:60][["g", "x", "y"]]]))
    close(numbers(con, f"SELECT estimate FROM glm('y ~ x', 'FROM d WHERE g < 0', '{family}', '{link}')"), in_r)
    close(
        numbers(con, f"SELECT estimate FROM glm('y ~ x', 'd', '{family}', '{link}', group_by := 'g') WHERE g < 0"), in_r
    )
