"""Several absorbed factors that explain a column, or one another, against least squares on their dummies."""

import numpy as np
import pandas as pd
import pytest
from reference import Ols, close, load, numbers

import duckdb_lm


def dummies(data, *factors, known=None):
    known = data if known is None else known
    keys = [[rows[each.split("^")].astype(str).agg(":".join, axis=1) for rows in (data, known)] for each in factors]
    return np.hstack([own.to_numpy()[:, None] == np.unique(levels) for own, levels in keys]).astype(float)


def sparse_rows(seed, **sizes):
    """A random part of the full grid, with weights."""
    rng = np.random.default_rng(seed)
    grid = pd.MultiIndex.from_product(map(range, sizes.values()), names=list(sizes)).to_frame(index=False)
    data = grid[rng.random(len(grid)) < rng.uniform(0.45, 0.9)].reset_index(drop=True)
    data = data.assign(x=rng.normal(size=len(data)), w=10 ** rng.uniform(-2, 2, len(data)), seed=seed)
    return data.assign(y=data.x + rng.normal(size=len(data)))


@pytest.mark.parametrize("origin", [0, 2000, 1e6])
def test_the_last_of_the_states_trends_is_aliased_with_the_years(con, origin):
    panels = [sparse_rows(seed, id=16, t=8).eval(f"state = id % 4\nyear = t + {origin}") for seed in range(12)]
    load(con, pd.concat(panels))
    for seed, data in enumerate(panels):
        trends = dummies(data, "state") * data.t.to_numpy()[:, None]
        fit = Ols(np.column_stack([dummies(data, "id", "t"), data.x, trends]), data.y, data.w)
        model = f"'y ~ x + factor(state):year | id + t', 'FROM d WHERE seed = {seed}', weights := 'w'"
        close(numbers(con, f"SELECT estimate, std_error FROM lm({model})"), fit.table()[-5:, :2], 1e-6, 1e-8)
        assert np.isnan(fit.table()[-1, 0])


SHAPES = {
    "gravity": (("a^c", "b^c", "a^b"), {"a": 5, "b": 5, "c": 4}),
    "cohorts": (("a", "b", "cohort"), {"a": 7, "b": 6, "c": 2}),
    "four": (("c", "a", "cohort", "b"), {"a": 6, "b": 5, "c": 3}),
    "free": (("a", "b", "c"), {"a": 6, "b": 4, "c": 3}),
}


@pytest.mark.parametrize(("factors", "sizes"), SHAPES.values(), ids=list(SHAPES))
def test_the_count_of_parameters_and_the_estimable_rows_are_those_of_the_dummies(con, factors, sizes):
    parts = [sparse_rows(seed, **sizes).eval("cohort = b - a") for seed in range(10)]
    load(con, pd.concat(parts))
    rng = np.random.default_rng(0)
    new = pd.concat(pd.DataFrame({name: rng.choice(data[name], 60) for name in data}) for data in parts)
    load(con, new.assign(cohort=np.where(rng.random(len(new)) < 0.5, new.b - new.a, new.cohort)), "new")
    model = f"'y ~ x | {' + '.join(factors)}', 'd', weights := 'w', group_by := 'seed'"
    summaries = numbers(con, f"SELECT rank, df_residual, sigma FROM lm_summary({model})")
    predicted = con.sql(f"FROM lm_predict({model}, newdata := 'new')").df()
    for seed, data in enumerate(parts):
        x = np.column_stack([dummies(data, *factors), data.x])
        fit = Ols(x, data.y, data.w)
        close(summaries[seed], [fit.rank, fit.df, fit.variance**0.5], 1e-7)
        rows = predicted[predicted.seed == seed]
        wanted = np.column_stack([dummies(rows, *factors, known=data), rows.x])
        is_estimable = np.abs(wanted - wanted @ np.linalg.pinv(x, 1e-10) @ x).max(axis=1) < 1e-8
        is_estimable &= wanted[:, :-1].sum(axis=1) == len(factors)
        close(rows.predicted, np.where(is_estimable, wanted[:, fit.kept] @ fit.beta, np.nan), 1e-6, 1e-7)


def test_robust_errors_count_the_parameters_of_the_rows_that_are_no_singletons(con):
    factors = ("a^c", "b^c", "a^b")
    data = load(con, sparse_rows(3, a=6, b=6, c=5))
    kept = data
    for _ in range(10):
        kept = kept[((own := dummies(kept, *factors))[:, own.sum(axis=0) == 1] == 0).all(axis=1)]
    assert len(kept) < len(data)
    fit = Ols(np.column_stack([dummies(kept, *factors), kept.x]), kept.y)
    model = duckdb_lm.lm(f"y ~ x | {' + '.join(factors)}", "d", se="HC1", con=con)
    close(
        model.coefficients().project("estimate, std_error, t_value, p_value").fetchall(),
        fit.table(fit.robust("HC1"))[-1],
    )


def test_a_row_of_no_weight_has_no_residual_if_the_factors_do_not_determine_it(con):
    con.execute("""CREATE TABLE cohorts AS SELECT i, i % 4 AS age, i // 4 % 5 AS year,
        year - age + (i = 7)::INTEGER AS cohort, sin(i) AS x, cos(3 * i) AS y, (i NOT IN (7, 8))::DOUBLE AS w
        FROM range(100) r(i)""")
    call = "lm_residuals('y ~ x | age + year + cohort', 'cohorts', weights := 'w')"
    assert con.sql(f"SELECT i FROM {call} WHERE residual IS NULL").fetchall() == [(7,)]
