"""Single statistics of linear models, against statsmodels, SciPy and their definitions."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from reference import Ols, close, design, load, numbers, ols, sample
from scipy import stats


@pytest.fixture
def data(con):
    return load(con, sample(90))


def test_intervals_at_another_level(con, data):
    found = numbers(con, "SELECT conf_low, conf_high FROM lm('y ~ a + x', 'd', weights := 'w', level := 0.9)")
    close(found, smf.wls("y ~ a + x", data, weights=data.w).fit().conf_int(0.1))


def test_correlations_of_coefficients(con, data):
    covariance = smf.ols("y ~ a + x", data).fit().cov_params().to_numpy()
    errors = np.sqrt(np.diag(covariance))
    found = numbers(con, "SELECT correlation FROM lm_vcov('y ~ a + x', 'd')")
    close(found, (covariance / np.outer(errors, errors)).ravel())


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x + z"])
def test_adjusted_r_squared(con, data, formula):
    found = numbers(con, f"SELECT adj_r_squared FROM lm_summary('{formula}', 'd')")
    close(found, smf.ols(formula, data).fit().rsquared_adj)


def test_information_criteria_of_a_comparison(con, data):
    formulas = ["y ~ x", "y ~ x + a"]
    fits = [smf.wls(formula, data, weights=data.w).fit() for formula in formulas]
    # R counts the error variance as a parameter, and statsmodels does not.
    expected = [[fit.aic + 2, fit.bic + np.log(len(data))] for fit in fits]
    close(numbers(con, f"SELECT aic, bic FROM lm_compare({formulas}, 'd', weights := 'w')"), expected)


def test_errors_of_effects_that_combine_coefficients_with_both_signs(con, data):
    fit = smf.ols("y ~ C(a, Helmert) + x", data).fit()
    effects = fit.t_test([[0, -1, -1, 0], [0, 1, -1, 0], [0, 0, 2, 0]])
    call = "lm_effects('y ~ a + x', 'd', contrasts := 'helmert')"
    found = numbers(con, f"SELECT estimate, std_error FROM {call} WHERE term = 'a'")
    close(found, np.column_stack([effects.effect, effects.sd]))


def test_jarque_bera_of_residuals_whose_mean_is_not_zero(con, data):
    expected = stats.jarque_bera(ols(data, "z").residual)
    found = numbers(con, "SELECT statistic, p_value FROM lm_checks('y ~ 0 + z', 'd') WHERE test = 'jarque_bera'")
    close(found, [expected.statistic, expected.pvalue])


def test_sargan_is_n_times_the_r_squared_of_the_residuals_on_the_instruments(con, data):
    instruments = design(data, "1 z u c w")
    first_stage = data.x - Ols(instruments, data.x).residual
    residuals = data.y - design(data, "1 x z") @ ols(data.assign(x=first_stage), "1 x z").beta
    statistic = len(data) * (1 - Ols(instruments, residuals).rss / (residuals @ residuals))
    call = "lm_checks('y ~ z | x ~ u + c + w', 'd')"
    found = numbers(con, f"SELECT statistic, df, p_value FROM {call} WHERE test = 'sargan'")
    close(found, [statistic, 2, stats.chi2.sf(statistic, 2)])


@pytest.mark.parametrize(("times", "lags"), [(99, 3), (100, 4), (272, 4), (273, 5)])
def test_the_default_lags_grow_at_the_right_lengths(con, times, lags):
    data = load(con, sample(times))
    expected = smf.ols("y ~ x", data).fit(cov_type="HAC", cov_kwds={"maxlags": lags, "use_correction": True})
    close(numbers(con, "SELECT std_error FROM lm('y ~ x', 'd', se := 'HAC', order_by := 'i')"), expected.bse)


@pytest.mark.parametrize("cluster", [["c", "b"], ["b", "c"]])
def test_levels_nested_in_either_of_two_clusters_are_no_parameters(con, data, cluster):
    fit = ols(data.assign(c=data.c.astype(str)), "x c!")
    scores = fit.x @ fit.bread[0] * fit.residual
    by_c, by_b, by_both = (
        (data.assign(score=scores).groupby(by).score.sum() ** 2).sum() for by in ("c", "b", ["c", "b"])
    )
    n, fewer, parameters = len(data), data.b.nunique(), 2  # the slope and the intercept
    variance = (by_c + by_b - by_both) * fewer / (fewer - 1) * (n - 1) / (n - parameters)
    close(numbers(con, f"SELECT std_error FROM lm('y ~ x | c', 'd', cluster := {cluster})"), np.sqrt(variance))
