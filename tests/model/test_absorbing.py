"""`y ~ x | f` is `y ~ factor(f) + x` without the levels' rows."""

import numpy as np
import pytest
from reference import COEFFICIENTS, close, load, numbers, ols, sample

SUMMARY = "n_obs, n_dropped, rank, df_model, df_residual, sigma, r_squared, adj_r_squared, f_value, rss, aic, bic"
DIAGNOSTICS = "fitted, residual, leverage, std_residual, student_residual, cooks_distance"
NO_LEVELS = "WHERE term NOT LIKE 'factor%' AND term <> '(Intercept)'"


@pytest.fixture
def data(con):
    data = sample(900, holes=True)
    data = data[data.c >= data.g].eval("between = c * c")  # groups differ in their levels
    load(con, sample(50, seed=3).eval("between = c * c"), "fresh")
    return load(con, data)


@pytest.mark.parametrize("options", ["", ", weights := w, group_by := g"])
@pytest.mark.parametrize("terms", ["x + z", "x * a + b", "x + between + z", "a:x + offset(z)", "poly(u, 2) + a * b"])
def test_equals_the_model_with_dummies(con, data, terms, options):
    queries = [
        *(f"SELECT {COEFFICIENTS} FROM lm(@, se := '{se}') {NO_LEVELS}" for se in ("classical", "HC1", "HC2", "HC3")),
        f"SELECT {COEFFICIENTS} FROM lm(@, cluster := b) {NO_LEVELS}",
        f"SELECT {SUMMARY} FROM lm_summary(@)",
        f"SELECT {DIAGNOSTICS} FROM lm_residuals(@)",
        "SELECT predicted, std_error, pred_low FROM lm_predict(@, newdata := fresh)",
    ]
    for kind in (1, 2) if "between" in terms else (1, 2, 3):
        queries.append(f"SELECT df, sum_sq, f_value FROM lm_anova(@, type := {kind}) {NO_LEVELS}")
    if "between" not in terms:
        queries.append(f"SELECT gvif FROM lm_vif(@) {NO_LEVELS}")
    if " a" in terms:
        queries += [f"SELECT estimate, std_error, df FROM {name}(@, 'a')" for name in ("lm_means", "lm_pairs")]
    for query in queries:
        found, expected = (
            numbers(con, query.replace(")", f"{options})", 1).replace("@", f"'{formula}', d"))
            for formula in (f"y ~ {terms} | c", f"y ~ factor(c) + {terms}")
        )
        np.testing.assert_allclose(found, expected, 1e-7, 1e-9, err_msg=query)


def test_levels_nested_in_clusters_count_once(con, data):
    used = load(con, data.eval("region = c // 2")).dropna(subset=["x", "y"]).astype({"c": str})
    fit = ols(used, "1 c x z", True)
    found = numbers(con, f"SELECT {COEFFICIENTS} FROM lm('y ~ x + z | c', d, weights := w, cluster := region)")
    close(found, fit.table(*fit.clustered(used.region, parameters=3))[-2:])


def test_a_level_with_no_weight_is_no_parameter(con, data):
    data.loc[data.c == 4, "w"] = 0.0
    used = load(con, data).dropna(subset=["x", "y"]).astype({"c": str})
    fit, between = ols(used, "1 c x", True), ols(used, "1 c", True)
    found = numbers(con, "SELECT df_residual, rss, within_r_squared FROM lm_summary('y ~ x | c', d, weights := w)")
    close(found, [fit.df, fit.rss, 1 - fit.rss / between.rss])


def test_comparison(con, data):
    query = "SELECT df_residual, rss, f_value, aic FROM lm_compare(['y ~ x {0}', 'y ~ x * a {0}'], d, weights := w)"
    close(numbers(con, query.format("| c")), numbers(con, query.format("+ factor(c)")))


def test_many_levels(con):
    data = sample(200_000)
    data["c"] = np.random.default_rng(4).integers(0, 50_000, len(data))
    load(con, data)
    within = ols(data[["x", "z", "y"]] - data.groupby("c")[["x", "z", "y"]].transform("mean"), "x z")
    df = within.df - data.c.nunique()
    close(
        numbers(con, f"SELECT {COEFFICIENTS} FROM lm('y ~ x + z | c', d)"),
        within.table(within.bread * within.rss / df, df),
    )
