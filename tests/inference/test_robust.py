"""Robust and clustered errors."""

import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference import COEFFICIENTS, close, design, load, numbers, ols, sample
from scipy import stats

import duckdb_lm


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


ERRORS = pytest.mark.parametrize("errors", ["se := 'HC3'", "cluster := c"])


def covariance_of(fit, data, errors):
    """The covariance that an option asks for, and its degrees of freedom."""
    return fit.clustered(data.c) if "cluster" in errors else (fit.robust(errors[-4:-1]), fit.df)


def chi_squared(fit, covariance, items):
    items = list(items)
    return fit.beta[items] @ np.linalg.solve(covariance[np.ix_(items, items)], fit.beta[items]) if items else 0.0


def f_test(statistic, df, df_residual):
    return [statistic / df, stats.f.sf(statistic / df, df, df_residual)]


@ERRORS
@pytest.mark.parametrize(("terms", "columns"), [("x + z + s + a", "1 x z s a"), ("0 + x + a", "x a!")])
def test_the_summary_has_the_wald_test_of_all_but_the_intercept(con, errors, terms, columns):
    data = load(con, sample(600, holes=True).eval("s = x + z"))
    expected = []
    for _, part in data.dropna().groupby("g"):
        fit = ols(part, columns, True)
        covariance, df = covariance_of(fit, part, errors)
        items = range(columns.startswith("1"), fit.rank)
        expected.append([fit.df, *f_test(chi_squared(fit, covariance, items), len(items), df)])
    call = f"lm_summary('y ~ {terms}', d, weights := w, group_by := g, {errors})"
    close(numbers(con, f"SELECT df_residual, f_value, p_value FROM {call}"), expected, atol=0)


@ERRORS
@pytest.mark.parametrize(
    ("kind", "contrasts"), [(2, "treatment"), (2, "helmert"), (3, "treatment"), (3, "sum"), (3, "none")]
)
def test_anova_has_wald_tests(con, errors, kind, contrasts):
    data = load(con, sample(600, holes=True))
    expected = []
    for _, part in data.dropna().groupby("g"):
        fit = ols(part, "1 x a~ x:a~", True)
        covariance, df = covariance_of(fit, part, errors)
        for own in ([1], [2, 3], [4, 5]):
            given = [4, 5] if kind == 2 and own != [4, 5] else []
            added = chi_squared(fit, covariance, given + own) - chi_squared(fit, covariance, given)
            expected.append([len(own), np.nan, np.nan, *f_test(added, len(own), df)])
        expected.append([df, *[np.nan] * 4])
    call = f"lm_anova('y ~ x * a', d, {kind}, weights := w, group_by := g, contrasts := '{contrasts}', {errors})"
    close(numbers(con, f"SELECT df, sum_sq, mean_sq, f_value, p_value FROM {call}"), expected, atol=0)


@pytest.mark.parametrize("kind", [2, 3])
def test_an_absorbed_factor_leaves_the_wald_tests_of_the_other_terms(con, kind):
    data = load(con, sample(300))
    options = f"d, {kind}, weights := w, se := 'HC1')"
    tests = "SELECT df, f_value, p_value FROM lm_anova('y ~ x * a {}', {} WHERE term <> 'b'"
    close(numbers(con, tests.format("| b", options)), numbers(con, tests.format("+ b", options)))
    fit = ols(data, "1 x z b")
    found = numbers(con, "SELECT f_value, p_value FROM lm_summary('y ~ x + z | b', d, se := 'HC1')")
    close(found, f_test(chi_squared(fit, fit.robust("HC1"), [1, 2]), 2, fit.df), atol=0)
    assert f"on 2 and {fit.df} DF" in str(duckdb_lm.lm("y ~ x + z | b", "d", se="HC1", con=con))


def test_wald_tests_of_timestamps_keep_their_digits(con):
    data = sample(200)
    load(con, data.assign(t=pd.Timestamp("2024-05-01") + pd.to_timedelta(data.i, "s")))
    for call in ("lm_summary('y ~ {} * a', d, cluster := c)", "lm_anova('y ~ {} * a', d, 2, cluster := c)"):
        close(*(numbers(con, f"SELECT f_value FROM {call.format(each)}") for each in "ti"), 1e-6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("lm_anova('y ~ x + a', d, se := 'HC1')", "robust.*type := 2"),
        ("lm_anova('y ~ x + a', d, group_by := g, cluster := c)", "robust.*type := 2"),
        ("lm_anova('y ~ x + I(2 * x)', d, 3, se := 'HC1')", "aliased"),
        ("lm_anova('y ~ a:x + a:b', d, 3, se := 'HC1')", "contrasts := 'sum'"),
    ],
)
def test_what_has_no_robust_form_is_refused(con, call, words):
    load(con, sample(200))
    with pytest.raises(duckdb.Error, match=words):
        con.sql(f"FROM {call}").fetchall()


@ERRORS
def test_predictions_need_no_cluster_and_add_the_residual_variance(con, errors):
    data = load(con, sample(600, holes=True).eval("s = x + z"))
    new = load(con, sample(30, seed=1).eval("s = x + z").sort_values("g")[["g", "x", "z", "s", "a", "b"]], "new")
    expected = []
    for g, part in data.dropna().groupby("g"):
        fit = ols(part, "1 x z s a b x:a", True)
        covariance, df = covariance_of(fit, part, errors)
        rows = design(new[new.g == g], "1 x z s a b x:a", part)[:, fit.kept]
        variance = ((rows @ covariance) * rows).sum(axis=1)
        margins = stats.t.ppf(0.975, df) * np.sqrt([variance, variance + fit.variance])
        expected.append(np.column_stack([np.sqrt(variance), *(rows @ fit.beta + margins)]))
    con.execute("INSERT INTO new VALUES (7, 1, 1, 2, 'p', 'e'), (0, 1, 1, 5, 'p', 'e'), (0, 1, 1, 2, 'new', 'e')")
    call = f"lm_predict('y ~ x * a + z + s + b', d, newdata := new, weights := w, group_by := g, {errors})"
    found = numbers(con, f"SELECT std_error, conf_high, pred_high FROM {call}")
    close(found, np.vstack([*expected, np.full((3, 3), np.nan)]))


@pytest.mark.parametrize("errors", ["se := 'HC1'", "se := 'HC2'", "se := 'HC3'", "cluster := c", "cluster := firm"])
def test_singletons_change_no_robust_error(con, errors):
    """Some are a cluster of their own, some share one, and some have only a row of weight zero beside them."""
    data = sample(300).eval("firm = i % 25")
    lone = sample(40, seed=1).eval("firm = 100 + i").eval("c = c + 6")
    load(con, data, "without")
    load(con, pd.concat([data, lone, lone[:10].assign(w=0.0)]))
    for query in (
        "SELECT std_error, p_value, conf_low FROM lm('y ~ x + a | firm', {})",
        "SELECT f_value, p_value FROM lm_summary('y ~ x + a | firm', {})",
    ):
        alone = "'FROM without QUALIFY count(*) OVER (PARTITION BY g, firm) > 1'"
        found, expected = (
            numbers(con, query.format(f"{rows}, weights := w, group_by := g, {errors}")) for rows in ("d", alone)
        )
        assert np.isfinite(found).all()
        close(found, expected, atol=0)
    assert con.sql(f"SELECT n_obs FROM lm_summary('y ~ x | firm', d, weights := w, {errors})").fetchall() == [(340,)]


SCALES = pytest.mark.parametrize("response", ["y", "y * 1e-120", "y * 1e120", "y + 1e9", "y + 1e7 * x"])


@SCALES
def test_more_restrictions_than_clusters_support_have_no_test(con, response):
    data = sample(3000)
    load(con, data.assign(y=data.eval(response), g=data.i % 30, c=data.c % 3))
    options = "group_by := g, cluster := c"

    def tests(call):
        return con.sql(f"SELECT count(f_value), count(p_value) FROM {call}").fetchall()[0]

    assert tests(f"lm_hypothesis('y ~ x + z + u', d, ['x = 1', 'z = 0', 'u = 0'], {options})") == (0, 0)
    assert tests(f"lm_hypothesis('y ~ x + z + u', d, ['z = 0', 'u = 0'], {options})") == (30, 30)
    assert tests(f"lm_summary('y ~ x + z + u', d, {options})") == (0, 0)
    for kind in (2, 3):
        assert tests(f"lm_anova('y ~ x + b', d, {kind}, {options}) WHERE term = 'b'") == (0, 0)
        assert tests(f"lm_anova('y ~ x + b', d, {kind}, {options}) WHERE term = 'x'") == (30, 30)


@SCALES
def test_an_error_that_is_zero_for_want_of_clusters_is_null(con, response):
    """Levels q and r are one cluster each, so their residuals sum to zero. Level p has many."""
    data = sample(900).eval("x = 1.0 * (a == 'q')")
    load(con, data.assign(y=data.eval(response), c=data.c.where(data.a == "p", -1 - data.x)))

    def known(column, call):
        return [each for (each,) in con.sql(f"SELECT {column} IS NOT NULL FROM {call}, cluster := c)").fetchall()]

    assert known("std_error", "lm('y ~ 0 + a', d") == [True, False, False]
    assert known("p_value", "lm('y ~ 0 + a', d, group_by := g, weights := w") == [True, False, False] * 3
    assert known("correlation", "lm_vcov('y ~ 0 + a', d") == [True] + [False] * 8
    assert known("std_error", "lm_means('y ~ a', d, 'a'") == [True, False, False]
    assert known("std_error", "lm_pairs('y ~ a', d, 'a'") == [True, True, False]
    assert known("p_value", "lm_pairs('y ~ a', d, 'a'") == [True, True, False]
    assert known("f_value", "lm_hypothesis('y ~ a', d, 'aq = ar'") == [False]
    assert known("f_value", "lm_summary('y ~ a', d") == [False]
    new = "newdata := 'SELECT unnest([''p'', ''q'', ''r'']) AS a'"
    assert known("std_error", f"lm_predict('y ~ a', d, {new}") == [True, False, False]
    assert known("predicted", f"lm_predict('y ~ a', d, {new}") == [True] * 3


def test_a_small_error_that_is_real_is_kept(con):
    data = sample(300)
    data = load(con, data.assign(y=data.y.where(data.a == "p", data.y * 1e-7)))
    fit = ols(data, "a!")
    found = numbers(con, "SELECT std_error FROM lm('y ~ 0 + a', d, cluster := c)")
    close(found, np.sqrt(np.diag(fit.clustered(data.c)[0])), 1e-6, 0)


@ERRORS
def test_groups_of_different_widths_are_as_if_alone(con, errors):
    data = sample(40_000)
    load(con, data.assign(f=data.i % (2 + 11 * data.g), y=data.y.where(data.i % 5 > 0), g=data.g.where(data.i % 5 > 0)))
    for call in ("lm('y ~ x + factor(f)', {0}, {1})", "lm_predict('y ~ x + factor(f)', {0}, newdata := {0}, {1})"):
        for g in range(3):
            together = call.format("d", f"group_by := g, {errors}")
            alone = call.format(f"'FROM d WHERE g = {g}'", errors)
            close(*(numbers(con, f"SELECT std_error FROM {each}") for each in (f"{together} WHERE g = {g}", alone)))


@ERRORS
def test_one_wide_group_does_not_widen_the_others(con, errors):
    data = sample(20_000)
    is_wide = data.i < 2000
    load(con, data.assign(g=np.where(is_wide, -1, data.i % 3001), f=data.i % np.where(is_wide, 200, 2)))
    query = f"SELECT count(std_error) FROM lm('y ~ x + factor(f)', d, group_by := g, {errors})"
    con.sql(query).fetchall()  # compiles
    tracemalloc.start()
    try:
        assert con.sql(query).fetchall()[0][0] > 8000
        assert tracemalloc.get_traced_memory()[1] < 80 << 20  # as wide as the widest, the triangles take 465 MiB
    finally:
        tracemalloc.stop()


@ERRORS
def test_no_groups_have_no_errors(con, errors):
    load(con, sample(9))
    assert con.sql(f"FROM lm('y ~ x | a', 'FROM d LIMIT 0', group_by := g, {errors})").fetchall() == []
    call = f"lm_predict('y ~ x', 'FROM d LIMIT 0', newdata := d, group_by := g, {errors})"
    assert con.sql(f"SELECT count(*), count(predicted) FROM {call}").fetchall() == [(9, 0)]


@pytest.mark.parametrize(("errors", "options"), [("se := 'HC3'", {"se": "HC3"}), ("cluster := c", {"cluster": "c"})])
def test_a_python_model_uses_its_errors_or_refuses(con, errors, options):
    load(con, sample(200))
    load(con, sample(5, seed=1)[["x", "a"]], "new")
    model = duckdb_lm.lm("y ~ x + a", "d", con=con, **options)
    for table, call in (
        (model.summary(), "lm_summary('y ~ x + a', d"),
        (model.anova(3), "lm_anova('y ~ x + a', d, 3"),
        (model.predict("new"), "lm_predict('y ~ x + a', d, newdata := new"),
    ):
        assert table.fetchall() == [pytest.approx(row) for row in con.sql(f"FROM {call}, {errors})").fetchall()]
    assert f"on 3 and {11 if 'cluster' in options else 196} DF" in str(model)
    plain = duckdb_lm.lm("y ~ x", "d", con=con)
    for refused in (
        model.anova,
        lambda: model.compare("y ~ x"),
        lambda: plain.compare(model),
        lambda: model.rolling("i", 50),
        lambda: model.update("d"),
        lambda: plain.merge(model),
    ):
        with pytest.raises(duckdb_lm.LmError, match=r"robust|se and cluster"):
            refused()


def test_a_robust_python_model_with_an_absorbed_factor_predicts_with_no_errors(con):
    load(con, sample(50))
    robust, plain = (duckdb_lm.lm("y ~ x | a", "d", cluster=each, con=con).predict("d") for each in ("c", None))
    close(robust.project("predicted").fetchall(), plain.project("predicted").fetchall())
    assert robust.aggregate("count(std_error), count(conf_low), count(pred_low)").fetchall() == [(0, 0, 0)]


def test_compare_refuses_models_of_other_data_weights_or_groups(con):
    data = load(con, sample(80))
    small = duckdb_lm.lm("y ~ x", "d", con=con)
    same = duckdb_lm.lm("y ~ x + a", data, contrasts="sum", con=con)
    assert small.compare(same).fetchall() == small.compare("y ~ x + a").fetchall()
    for rows, options, words in (
        (data[:60], {}, "same data"),
        (data.assign(y=data.y.to_numpy()[::-1].copy()), {}, "same data"),
        (data, {"weights": "w"}, "same weights"),
        (data, {"group_by": "g"}, "same group_by"),
    ):
        with pytest.raises(duckdb_lm.LmError, match=words):
            small.compare(duckdb_lm.lm("y ~ x + z", rows, con=con, **options))


@pytest.mark.parametrize("terms", ["x + s + z", "s + x + z"])
def test_a_term_confounded_with_an_aliased_one_has_no_type_two_test(con, terms):
    data = load(con, sample(200).eval("s = 2 * x"))
    rows = con.sql(f"SELECT term, f_value FROM lm_anova('y ~ {terms}', d, type := 2, se := 'HC1')").fetchall()
    expected = smf.ols("y ~ x + z", data).fit(cov_type="HC1").tvalues["z"] ** 2
    assert rows == [(terms[0], None), ("z", pytest.approx(expected)), ("Residuals", None)]


def test_an_aliased_interaction_leaves_the_tests_of_its_own_terms(con):
    data = load(con, sample(200).eval("u = x > 0").eval("v = u & (z > 0)"))
    found = numbers(con, "SELECT f_value FROM lm_anova('y ~ u * v', d, type := 2, se := 'HC1') LIMIT 2")
    close(found.ravel(), smf.ols("y ~ u + v", data).fit(cov_type="HC1").tvalues[1:] ** 2)
