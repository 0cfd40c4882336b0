"""Every pass gives the same result however its rows are split, with the pass and its states pickled on the way."""

import pickle

import numpy as np
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm.extension.driver import Driver
from duckdb_lm.model.absorbing import pairs
from duckdb_lm.model.robust import twoway
from duckdb_lm.state.learnt import quantiles

TABLE = """
    CREATE TABLE t AS
    SELECT i, if(i % 50 = 0, NULL, 'g' || i // 250) AS g, sin(i) AS z, if(i % 31 > 0, z + cos(i * 1.7), NULL) AS x,
        'k' || hash(i) % 3 AS f, 'a' || hash(i, 1) % 170 AS a, hash(i, 2) % 5 AS b, hash(i, 3) % 11 AS c,
        i // 20 AS week, i % 4 AS w, 4 + z + sin(i * 3.1) AS y, b = 4 OR sin(i * 9.3) < z / 2 AS hit, 1e9 + i AS far
    FROM range(600) AS r(i)"""
CALLS = [
    "lm('y ~ x * f', 't', weights := 'w', {})",
    "lm('y ~ poly(far, 4) + scale(x) + ns(z, 3) + bs(i, 5)', 't', {})",
    "lm('y ~ x + f | a', 't', se := 'HC3', {})",
    "lm('y ~ x + f | a + b^c', 't', cluster := 'a', {})",
    "lm_effects('y ~ x | b + c + week', 't', weights := 'w', {})",
    "lm('y ~ f | b + c | x ~ z', 't', cluster := ['week', 'a'], {})",
    "lm('y ~ x', 't', se := 'HAC', order_by := 'week', {})",
    "lm(['y ~ z', 'x ~ z', 'far ~ f'], 't', se := 'HC1', {})",
    "lm_means('y ~ f + exp(x)', 't', 'f', \"at\" := {{x: [1, 2, 3]}}, {})",
    "lm_checks('y ~ x | b', 't', order_by := 'i', {})",
    "lm_checks('y ~ f | x ~ z', 't', se := 'HC1', {})",
    "lm_cv(['far ~ x', 'y ~ x | b + c'], 't', folds := 'i % 3', {})",
    "lm_rolling('y ~ x + f', 't', order_by := 'i', span := 30, {})",
    "glm_summary('hit ~ x + factor(b) + offset(z)', 't', 'binomial', {})",
    "glm('y ~ x', 't', 'gamma', 'identity', cluster := 'c', {})",
    "lm(models := 'FROM lm_merge(''parts'', {})')",
    "lm_effects(models := 'whole')",
]


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def split(monkeypatch):
    """Once called, each batch is cut in random places, and each cut is added to a state of its own."""
    rng = np.random.default_rng(20)

    def add(driver, columns, count):
        driver.count(count, 0)
        current = copied(driver._copies.current)
        bounds = np.unique([0, count, *rng.integers(0, count, 4)])
        states = [current.start()]
        for first, last in zip(bounds[:-1].tolist(), bounds[1:].tolist(), strict=True):
            states.append(current.start())
            current.add(states[-1], driver.scan.rows([each[first:last] for each in columns], last - first))
        while len(states) > 1:
            one, other = (copied(states.pop(rng.integers(len(states)))) for _ in range(2))
            current.merge(one, other)
            states.append(one)
        driver.close_shortcut(copied(states[0]))

    def begin():
        finish = Driver.finish
        monkeypatch.setattr(Driver, "add", add)
        monkeypatch.setattr(Driver, "finish", lambda driver: copied(finish(driver)))

    return begin


@pytest.mark.parametrize("is_cramped", [False, True])
@pytest.mark.parametrize("groups", ["prefix := ''", "group_by := g"])
@pytest.mark.parametrize("call", CALLS)
def test_any_split_gives_the_same(con, split, monkeypatch, call, groups, is_cramped):
    con.execute(TABLE)
    if "models" in call:
        con.execute("""
            CREATE TABLE parts AS FROM lm_fit('y ~ x * f | b', 't', group_by := ['g', 'week']);
            CREATE TABLE whole AS FROM lm_fit('y ~ x | b + c', 't', group_by := 'g', se := 'HC1')
            UNION ALL FROM lm_fit('y ~ f', 't', group_by := 'g')""")
        groups = groups.replace("''", "''''")
    query = f"FROM {call.format(groups)}"
    expected = con.execute(query).df()
    if is_cramped:  # so that what waits is summed at once, and quantiles take several passes
        monkeypatch.setattr(pairs, "_LEAST_WAITING", 0)
        monkeypatch.setattr(twoway, "_LEAST_WAITING", 0)
        monkeypatch.setattr(quantiles, "MOST_KEPT", 0)
        monkeypatch.setattr(quantiles, "KEPT_FOR_GROUP", 8)
    split()
    pd.testing.assert_frame_equal(con.execute(query).df(), expected, rtol=1e-6, atol=1e-8)


def test_a_python_model_knows_its_rows_however_they_are_split(con, split):
    fit = duckdb_lm.lm("y ~ x | a + b", "t", con=con.execute(TABLE))
    split()
    assert fit.residuals().aggregate("sum(residual)").fetchall() == [(pytest.approx(0, abs=1e-8),)]
    con.execute("UPDATE t SET b = 1 - b::INTEGER % 2 WHERE i < 9")
    with pytest.raises(duckdb_lm.LmError, match="other rows"):
        fit.residuals()
