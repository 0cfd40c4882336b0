"""Anova, comparisons, hypotheses, variance inflation, residuals and predictions."""

import duckdb
import numpy as np
import pytest
from reference import Ols, close, design, load, numbers, ols, sample
from scipy import stats


def step(small, large, full):
    """Degrees of freedom, sum of squares, F and p for going from one model to a larger one."""
    df, squares = small.df - large.df, small.rss - large.rss
    if not df:
        return [0, np.nan, np.nan, np.nan]
    f = squares / df / full.variance
    return [df, squares, f, stats.f.sf(f, df, full.df)]


def anova(con, formula, kind, more=""):
    query = f"SELECT df, sum_sq, f_value, p_value FROM lm_anova('{formula}', d, type := {kind}, weights := w{more})"
    return numbers(con, query + " WHERE term <> 'Residuals'")


@pytest.fixture(params=["full", "empty cell"])
def crossed(con, request):
    data = sample(300, holes=True)
    data = data if request.param == "full" else data[(data.a != "q") | (data.b != "f")]
    return load(con, data).dropna()


def test_sequential_anova(con, crossed):
    terms = ["1", "x", "a", "b", "x:a", "a:b"]
    fits = [ols(crossed, " ".join(terms[:k]), True) for k in range(1, 7)]
    close(anova(con, "y ~ x * a + a * b", 1), [step(fits[k], fits[k + 1], fits[-1]) for k in range(5)])


def test_marginal_anova(con, crossed):
    before = {"x": "a b a:b", "a": "x b", "b": "x a x:a", "x:a": "x a b a:b", "a:b": "x a b x:a"}
    full = ols(crossed, "1 x a b x:a a:b", True)
    expected = [step(ols(crossed, f"1 {s}", True), ols(crossed, f"1 {s} {t}", True), full) for t, s in before.items()]
    close(anova(con, "y ~ x * a + a * b", 2), expected)


def test_marginal_anova_of_terms_that_alias_one_another(con):
    data = load(con, sample(90).eval("s = x - z"))
    full = ols(data, "1 x z a", True)
    close(
        anova(con, "y ~ x + z + s + a", 2), [*[step(full, full, full)] * 3, step(ols(data, "1 x z", True), full, full)]
    )
    assert len(anova(con, "y ~ x + z + s + a", 1)) == 3
    with pytest.raises(duckdb.Error, match="aliased"):
        anova(con, "y ~ x + z + s + a", 3)


@pytest.mark.parametrize("contrasts", ["treatment", "helmert", "none"])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x * a + a * b", "x a~ b~ x:a~ a~:b~"),
        ("y ~ a:x + a:b", "a!:x a!:b~"),  # which columns these span depends on the contrasts
    ],
)
def test_type_three_anova(con, formula, terms, contrasts):
    data = load(con, sample(200))
    full = ols(data, f"1 {terms}", True)
    rests = [" ".join(other for other in terms.split() if other != term) for term in terms.split()]
    expected = [step(ols(data, f"1 {rest}", True), full, full) for rest in rests]
    close(anova(con, formula, 3, f", contrasts := '{contrasts}'"), expected)


def compared(con, *formulas):
    return numbers(con, f"SELECT df, sum_sq, f_value, p_value FROM lm_compare({list(formulas)}, d, weights := w)")[1:]


def test_comparison_uses_common_rows_and_the_largest_models_variance(con, crossed):
    fits = [ols(crossed, terms, True) for terms in ("1 z", "1 z a", "1 z x a b a:b")]
    expected = [step(fits[0], fits[1], fits[2]), step(fits[1], fits[2], fits[2])]
    close(compared(con, "y ~ z", "y ~ z + a", "y ~ z + x + a * b"), expected)


def test_comparison_finds_nesting_by_span(con):
    data = load(con, sample(100).eval("s = x + z"))
    full = ols(data, "1 x z", True)
    close(compared(con, "y ~ s", "y ~ x + z"), step(ols(data, "1 s", True), full, full))
    close(
        compared(con, "y ~ z + offset(x)", "y ~ x + z"),
        step(Ols(design(data, "1 z"), data.y - data.x, data.w), full, full),
    )
    for small in ("y ~ u", "y ~ z + offset(u)"):
        assert np.isnan(compared(con, small, "y ~ x + z")[0, 2:]).all()


def test_hypotheses(con, crossed):
    fit = ols(crossed, "1 x z a", True)
    matrix, constants = np.array([[0, 2, -1, 0, 0], [1, 0, 0, 1, -1]]), np.array([3.5, 1])
    gap, covariance = matrix @ fit.beta - constants, matrix @ fit.covariance @ matrix.T
    query = "SELECT f_value, p_value, estimate, std_error FROM lm_hypothesis('y ~ x + z + a', d, {}, weights := w)"
    f = gap @ np.linalg.solve(covariance, gap) / 2
    found = numbers(con, query.format(["2*x - z = 3.5", "(Intercept) + aq = ar + 1"]))
    close(found, [f, stats.f.sf(f, 2, fit.df), np.nan, np.nan])
    f = gap[0] ** 2 / covariance[0, 0]
    close(numbers(con, query.format(["2*x - z = 3.5"])), [f, stats.f.sf(f, 1, fit.df), gap[0], covariance[0, 0] ** 0.5])


def test_covariance_leaves_out_aliased_coefficients(con, crossed):
    found = numbers(con, "SELECT covariance FROM lm_vcov('y ~ x + a * b', d, weights := w)")
    close(found, ols(crossed, "1 x a b a:b", True).covariance.ravel())


def test_variance_inflation(con):
    data = load(con, sample(200, holes=True)).dropna()
    correlation = np.linalg.inv(np.cov(design(data, "x a z x:a").T, aweights=data.w))
    expected = []
    for own in ([0], [1, 2], [3], [4, 5]):
        rest = np.setdiff1d(range(6), own)
        parts = [np.linalg.det(correlation[np.ix_(each, each)]) for each in (own, rest)]
        gvif = np.prod(parts) / np.linalg.det(correlation)
        expected.append([len(own), gvif, gvif ** (0.5 / len(own))])
    close(numbers(con, "SELECT df, gvif, adjusted_gvif FROM lm_vif('y ~ x * a + z', d, weights := w)"), expected)


def test_residual_diagnostics(con, crossed):
    fit = ols(crossed, "1 x a b a:b", True)
    found = numbers(
        con,
        "SELECT i, residual, leverage, std_residual, student_residual, cooks_distance "
        "FROM lm_residuals('y ~ x + a * b', d, weights := w)",
    )
    is_used = np.isin(found[:, 0], crossed.i)
    assert np.isnan(found[~is_used, 1:]).all()
    h = np.where(fit.w > 0, fit.leverage, np.nan)
    standard = fit.residual * np.sqrt(fit.w / fit.variance / (1 - h))
    student = fit.residual * np.sqrt(fit.w / (1 - h) / ((fit.rss - fit.w * fit.residual**2 / (1 - h)) / (fit.df - 1)))
    cook = standard**2 * h / (1 - h) / fit.rank
    close(found[is_used, 1:], np.column_stack([fit.residual, h, standard, student, cook]))


def test_prediction(con, crossed):
    fit, new = ols(crossed, "1 x a b a:b", True), load(con, sample(60, seed=5), "fresh")
    x = design(new, "1 x a b a:b", crossed)[:, fit.kept]
    value, variance = x @ fit.beta, ((x @ fit.covariance) * x).sum(axis=1)
    high = value + stats.t.ppf(0.95, fit.df) * np.sqrt(variance + fit.variance)
    expected = np.column_stack([value, np.sqrt(variance), high])
    expected[~(new.a + new.b).isin(crossed.a + crossed.b)] = np.nan
    call = "lm_predict('y ~ x + a * b', d, newdata := fresh, weights := w, level := 0.9)"
    close(numbers(con, f"SELECT predicted, std_error, pred_high FROM {call}"), expected)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ("INTEGER", "BIGINT"),
        ("BIGINT", "DOUBLE"),
        ("DOUBLE", "TINYINT"),
        ("INTEGER", "HUGEINT"),
        ("INTEGER", "DECIMAL(9, 2)"),
        ("DECIMAL(9, 1)", "DECIMAL(9, 3)"),
        ("DECIMAL(9, 1)", "DOUBLE"),
        ("INTEGER", "VARCHAR"),
        ("VARCHAR", "ENUM('7', '2', '1', '0')"),
        ("ENUM('0', '1', '2')", "ENUM('7', '2', '1', '0')"),
    ],
)
def test_prediction_matches_keys_of_another_type(con, fitted, given):
    data = load(con, sample(60))
    con.execute(f"CREATE TABLE old AS SELECT y, g::VARCHAR::{fitted} AS g FROM d")
    con.execute(f"CREATE TABLE fresh AS SELECT unnest(['2', '7', '0'])::{given} AS g")
    means = data.groupby("g").y.mean()
    for arguments in ("'y ~ factor(g)', old", "'y ~ 1', old, group_by := g", "'y ~ 1 | g', old"):
        found = numbers(con, f"SELECT predicted FROM lm_predict({arguments}, newdata := fresh)")
        close(found, [means[2], np.nan, means[0]])
