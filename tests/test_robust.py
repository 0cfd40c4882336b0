"""Robust and clustered errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference import COEFFICIENTS, close, load, numbers, ols, sample
from scipy import stats


@pytest.mark.parametrize("kind", ["HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("n", [300, 40_000])
def test_by_group_with_weights_and_aliasing(con, kind, n):
    data = load(con, sample(n, holes=True).eval("s = x + z"))
    fits = [ols(part, "1 x z s a x:a", True) for _, part in data.dropna().groupby("g")]
    call = f"lm('y ~ x + z + s + a + x:a', d, weights := w, group_by := g, se := '{kind}')"
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM {call}"), np.vstack([f.table(f.robust(kind)) for f in fits]), 1e-7)


def test_clusters_agree_with_statsmodels(con):
    data = load(con, sample(400))
    fit = smf.wls("y ~ x + z", data, weights=data.w).fit(cov_type="cluster", cov_kwds={"groups": data.c}, use_t=True)
    found = numbers(con, "SELECT std_error, p_value, conf_low FROM lm('y ~ x + z', d, weights := w, cluster := c)")
    close(found, np.column_stack([fit.bse, fit.pvalues, fit.conf_int()[0]]))


def test_clusters_by_group_leave_out_null_and_weightless_ones(con):
    data = sample(900, holes=True)
    data.loc[data.c == 3, "w"], data["c"] = 0.0, data.c.where(data.c != 5)
    load(con, data)
    fits = [(ols(part, "1 x a", True), part.c) for _, part in data.dropna().groupby("g")]
    found = numbers(con, f"SELECT {COEFFICIENTS} FROM lm('y ~ x + a', d, weights := w, group_by := g, cluster := c)")
    close(found, np.vstack([fit.table(*fit.clustered(cluster)) for fit, cluster in fits]))


def test_wald_test(con):
    data = load(con, sample(200))
    fit = ols(data, "1 x a")
    covariance, df = fit.clustered(data.c)
    f = fit.beta[2:] @ np.linalg.solve(covariance[2:, 2:], fit.beta[2:]) / 2
    call = "lm_hypothesis('y ~ x + a', d, ['aq = 0', 'ar = 0'], cluster := c)"
    close(
        numbers(con, f"SELECT df_residual, sum_sq, f_value, p_value FROM {call}"), [df, np.nan, f, stats.f.sf(f, 2, df)]
    )


def test_timestamps_keep_their_digits(con):
    data = sample(50)
    load(con, data.assign(t=pd.Timestamp("2024-05-01") + pd.to_timedelta(data.i, "s")))
    fit = ols(data, "1 i")
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm('y ~ t', d, se := 'HC3')")[1], fit.table(fit.robust("HC3"))[1])


def test_undefined_errors_are_null(con):
    data = sample(40)
    data.loc[0, "a"] = "z"  # a leverage of one
    load(con, data.assign(c=1))
    for option in ("se := 'HC3'", "cluster := c"):
        assert con.sql(f"SELECT count(estimate), count(std_error) FROM lm('y ~ a', d, {option})").fetchall() == [(4, 0)]
