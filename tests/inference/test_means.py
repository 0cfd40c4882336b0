"""Marginal means and their pairs, against predictions on a grid."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from reference import close, design, load, numbers, ols, sample
from scipy import stats


def grid_rows(data, terms, by, **at):
    """The model's rows averaged over the other factors, with the first of `by` varying fastest."""
    grid = pd.DataFrame(product(sorted(set(data.a)), sorted(set(data.b))), columns=["a", "b"]).assign(**at)
    return pd.DataFrame(design(grid, terms)).groupby([grid[name] for name in by[::-1]]).mean().to_numpy()


def applied(fit, rows, covariance=None):
    rows, covariance = rows[:, fit.kept], fit.covariance if covariance is None else covariance
    return np.column_stack([rows @ fit.beta, np.sqrt(((rows @ covariance) * rows).sum(axis=1))])


@pytest.mark.parametrize("contrasts", ["treatment", "sum", "poly", "none"])
@pytest.mark.parametrize("by", [["a"], ["b", "a"]])
def test_means_at_the_unweighted_mean(con, by, contrasts):
    data, terms = load(con, sample(500, holes=True)).dropna(), "1 a b x z a:b a:x x:z"
    expected = []
    for _, part in data.groupby("g"):
        at = {name: part[name].mean() for name in "xz"}
        expected.append(applied(ols(part, terms, True), grid_rows(part, terms, by, **at)))
    call = f"lm_means('y ~ a * b + a * x + x * z', d, {by}, weights := w, group_by := g, contrasts := '{contrasts}')"
    close(numbers(con, f"SELECT estimate, std_error FROM {call}"), np.vstack(expected))


@pytest.mark.parametrize("power", ["poly(u, 2)", "poly(u, 2, raw = TRUE)"])
@pytest.mark.parametrize("given", [True, False])
def test_means_of_a_polynomial(con, power, given):
    data, terms = load(con, sample(200).eval("v = log(w)")), "1 a u u:u v a:u a:u:u"
    at = {"u": 7.5, "v": -1.0} if given else {"u": data.u.mean(), "v": np.log(data.w.mean())}
    call = f"lm_means('y ~ a * {power} + log(w)', d, a" + ", at := {'u': 7.5, 'log(w)': -1}" * given + ")"
    expected = applied(ols(data, terms), grid_rows(data, terms, ["a"], **at))
    close(numbers(con, f"SELECT estimate, std_error FROM {call}"), expected)


def test_offset_is_taken_at_its_mean(con):
    data = load(con, sample(90))
    expected = (data.y - data.x).groupby(data.a).mean() + data.x.mean()
    close(numbers(con, "SELECT estimate FROM lm_means('y ~ a + offset(x)', d, a)"), expected)


def test_robust_errors(con):
    data = load(con, sample(200))
    fit, rows = ols(data, "1 a b x"), grid_rows(data, "1 a b x", ["a"], x=data.x.mean())
    query = "SELECT estimate, std_error FROM {}('y ~ a + b + x', d, a, {})"
    close(numbers(con, query.format("lm_means", "se := 'HC3'")), applied(fit, rows, fit.robust("HC3")))
    gaps = rows[[1, 2, 2]] - rows[[0, 0, 1]]
    close(numbers(con, query.format("lm_pairs", "cluster := c")), applied(fit, gaps, fit.clustered(data.c)[0]))


@pytest.mark.parametrize("adjust", ["tukey", "bonferroni", "none"])
def test_pairs_count_only_the_estimable_ones_in_a_family(con, adjust):
    data = sample(150)
    data = load(con, data[~(data.a + data.b).isin(["qf", "re", "rh"])])
    fit, rows = ols(data, "1 a b a:b"), grid_rows(data, "1 a b a:b", ["b", "a"]).reshape(3, 4, -1)
    expected = []
    for within, present in enumerate([{0, 1, 2, 3}, {0, 2, 3}, {1, 2}]):
        k, pairs = len(present), 1 if adjust == "none" else len(present) * (len(present) - 1) / 2
        critical = stats.t.isf(0.025 / pairs, fit.df)
        if adjust == "tukey":
            critical = stats.studentized_range.isf(0.05, k, fit.df) / 2**0.5
        for first, second in combinations(range(4), 2):
            [[value, error]] = applied(fit, rows[within, [second]] - rows[within, [first]])
            t = abs(value / error)
            p = min(1, 2 * pairs * stats.t.sf(t, fit.df))
            p = stats.studentized_range.sf(t * 2**0.5, k, fit.df) if adjust == "tukey" else p
            expected.append([value, error, p, value + critical * error] if {first, second} <= present else [np.nan] * 4)
    call = f"lm_pairs('y ~ a * b', d, b, within := a, adjust := '{adjust}')"
    close(numbers(con, f"SELECT estimate, std_error, p_value, conf_high FROM {call}"), expected, 1e-7)
    found = numbers(con, "SELECT estimate FROM lm_means('y ~ a * b', d, a)")
    close(found, [data[data.a == "p"].groupby("b").y.mean().mean(), np.nan, np.nan])


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
def test_estimability_does_not_depend_on_units(con, unit):
    data = sample(90)
    load(con, data.assign(x=data.x * (data.a != "p") * unit, z=0.0))
    assert np.isnan(numbers(con, "SELECT estimate FROM lm_means('y ~ x * a', d, a)")[:, 0]).tolist() == [1, 0, 0]
    means, arguments = data.groupby("a").y.mean().to_numpy(), f"'y ~ a + z', d, a, at := {{z: {unit}}}"
    assert np.isnan(numbers(con, f"SELECT estimate FROM lm_means({arguments})")).all()
    close(numbers(con, f"SELECT estimate FROM lm_pairs({arguments})"), means[[1, 2, 2]] - means[[0, 0, 1]])
