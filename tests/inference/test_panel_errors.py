"""Two-way clusters and HAC errors, against their definitions."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from reference import close, numbers
from scipy import stats

import duckdb_lm
from duckdb_lm.model.robust import twoway


def panel(con, n=600, firms=25, years=12, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({name: random.integers(0, k, n) for name, k in {"firm": firms, "year": years, "g": 3}.items()})
    data["x"] = random.normal(size=n) + np.sin(data.firm) + np.cos(data.year)
    data["z"] = 100 * random.normal(size=n)
    data["w"] = random.uniform(1, 3, n)
    data["y"] = data.x + random.normal(size=n) + np.sin(3 * data.firm) + np.cos(2 * data.year)
    data["f"] = random.integers(0, 2 + 9 * (data.g == 1))  # so that one group is wider than the others
    con.register("d", data)
    return data


def influences(data, factor=None):
    """Each row's part in the error of the coefficients of y ~ x + z, with a factor's dummies."""
    dummies = [pd.get_dummies(data[factor], drop_first=True)] if factor else []
    x = np.column_stack([np.ones(len(data)), data.x, data.z, *dummies]) * np.sqrt(data.w.to_numpy())[:, None]
    y = (data.y * np.sqrt(data.w)).to_numpy()
    inverse = np.linalg.pinv(x)
    return pd.DataFrame(inverse.T * (y - x @ (inverse @ y))[:, None], data.index)


def two_way(data, rows, k=None):
    """Before any repair."""
    one, other, pairs = (rows.groupby(by).sum().to_numpy() for by in (data.firm, data.year, [data.firm, data.year]))
    fewer = min(len(one), len(other))
    factor = fewer / (fewer - 1) * (len(data) - 1) / (len(data) - (k or rows.shape[1]))
    return factor * (one.T @ one + other.T @ other - pairs.T @ pairs)


def repaired(covariance):
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.maximum(values, 1e-16) @ vectors.T


def newey_west(data, rows, lags):
    sums = rows.groupby(data.year).sum().to_numpy()
    times = np.arange(len(sums))
    lags = int(4 * (len(sums) / 100) ** (2 / 9)) if lags is None else lags
    weights = np.maximum(1 - np.abs(times[:, None] - times) / (lags + 1), 0)
    return sums.T @ weights @ sums * len(data) / (len(data) - rows.shape[1])


def covariances(con, formula, arguments):
    return numbers(con, f"SELECT covariance FROM lm_vcov('{formula}', d, weights := w, {arguments})").ravel()


@pytest.mark.parametrize("n", [600, 30_000])
def test_two_way_by_group(con, feed, monkeypatch, n):
    monkeypatch.setattr(twoway, "_LEAST_WAITING", 1000)
    data = panel(con, n)
    expected = [repaired(two_way(part, influences(part, "f"))).ravel() for _, part in data.groupby("g")]
    found = covariances(con, "y ~ x + z + factor(f)", "group_by := g, cluster := [firm, year]")
    close(found, np.concatenate(expected), 1e-6)


def test_two_way_leaves_nested_levels_out_and_has_the_smaller_counts_df(con):
    data = panel(con)
    errors = np.sqrt(np.diag(repaired(two_way(data, influences(data, "firm"), k=3)[1:3, 1:3])))
    table = con.sql("FROM lm('y ~ x + z | firm', d, weights := w, cluster := [year, firm])").df()
    close(table.std_error, errors)
    close(table.p_value, 2 * stats.t.sf(np.abs(table.estimate / errors), 11))


def test_negative_variances_are_repaired_and_support_no_test(con):
    indefinite = 0
    for seed in range(12):
        data = panel(con, 60, 3, 4, seed)
        raw = two_way(data, influences(data))
        close(covariances(con, "y ~ x + z", "cluster := [firm, year]"), repaired(raw).ravel(), 1e-6)
        call = "lm_hypothesis('y ~ x + z', d, ['(Intercept) = 0', 'x = 0', 'z = 0'], weights := w, cluster := $by)"
        [(f,)] = con.execute(f"SELECT f_value FROM {call}", {"by": ["firm", "year"]}).fetchall()
        assert (f is None) == (np.linalg.eigvalsh(raw)[0] < 0)
        indefinite += f is None
    assert indefinite


def test_a_repair_that_leaves_only_the_floor_is_null(con):
    panels = (panel(con, 60, 3, 4, seed) for seed in range(12))
    data = next(each for each in panels if np.linalg.eigvalsh(two_way(each, influences(each)))[0] < 0)
    con.register("d", data.assign(y=data.y * 1e-9))
    assert con.sql("FROM lm('y ~ x + z', d, weights := w, cluster := [firm, year])").df().std_error.isna().all()


def test_a_cluster_inside_the_other_leaves_the_coarser(con):
    con.register("d", panel(con).eval("sector = firm // 4"))
    close(covariances(con, "y ~ x", "cluster := [firm, sector]"), covariances(con, "y ~ x", "cluster := sector"))


@pytest.mark.parametrize("lags", [None, 0, 3, 500])
def test_hac_by_group(con, feed, lags):
    data = panel(con, years=150)
    expected = [newey_west(part, influences(part, "f"), lags).ravel() for _, part in data.groupby("g")]
    arguments = f"group_by := g, se := 'HAC', order_by := year, lags := {'NULL' if lags is None else lags}"
    close(covariances(con, "y ~ x + z + factor(f)", arguments), np.concatenate(expected), 1e-7)


@pytest.mark.parametrize(
    "time",
    [
        "year - 5.5::DOUBLE",
        "DATE '1969-12-25' + year::INTEGER",
        "TIMESTAMP '2020-01-01' + to_hours(year)",
        "(DATE '2020-01-01' + year::INTEGER)::VARCHAR",
        "(year - 5)::HUGEINT",
    ],
)
def test_times_of_any_type_and_null_ones(con, time):
    data = panel(con).query("year != 4")
    con.execute(f"CREATE TABLE t AS SELECT y, x, z, w, if(year <> 4, {time}, NULL) AS at_time FROM d")
    model = duckdb_lm.lm("y ~ .", "t", weights="w", se="HAC", order_by="at_time", con=con)
    close(model.vcov().df().covariance, newey_west(data, influences(data), None).ravel())
    assert model.summary().df().n_dropped[0] == 600 - len(data)
    assert model.hypothesis("x = 0").df().df_residual[0] == 10
    assert model.predict("SELECT 1 AS x, 2 AS z").df().std_error[0] > 0
    assert model.residuals().df().residual.count() == len(data)
    assert "HAC by at_time (11 times, 2 lags)" in repr(model)


@pytest.mark.parametrize("errors", ["cluster := [firm, year]", "se := 'HAC', order_by := year"])
def test_groups_that_cannot_have_errors(con, errors):
    con.register("d", panel(con).assign(year=lambda d: d.year * (d.g > 0), y=lambda d: d.y.where(d.g != 1)))
    table = con.sql(f"FROM lm('y ~ x', d, group_by := g, {errors})").df()
    assert table.std_error.notna().tolist() == [False] * 4 + [True] * 2
    assert not con.sql(f"FROM lm('y ~ x', 'FROM d LIMIT 0', group_by := g, {errors})").fetchall()


def test_python_models(con):
    data = panel(con)
    assert "clustered by firm (25) and year (12)" in repr(duckdb_lm.lm("y ~ x", data, cluster=["firm", "year"]))
    plain = duckdb_lm.lm("y ~ x | firm", data)
    serial = duckdb_lm.lm("y ~ x | firm", data, se="HAC", order_by="year", lags=1)
    for se in ("classical", "HC1"):
        close(serial.vcov(se=se).df().covariance, plain.vcov(se=se).df().covariance)
    assert serial.vcov(se="hac").fetchall() == serial.vcov().fetchall() != plain.vcov().fetchall()
    with pytest.raises(duckdb_lm.LmError, match="order_by"):
        plain.coefficients(se="HAC")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("se := 'HAC'", "needs order_by"),
        ("order_by := year", "only to HAC"),
        ("se := 'HC1', lags := 2", "only to HAC"),
        ("se := 'HAC', order_by := year, lags := -1", "whole number"),
        ("se := 'HAC', order_by := year, cluster := firm", "cannot be clustered"),
        ("se := 'HAC', order_by := spelt", "is text"),
        ("cluster := [firm, year, g]", "list of two"),
    ],
)
def test_refusals(con, arguments, words):
    panel(con)
    with pytest.raises(duckdb.Error, match=words):
        con.sql(f"FROM lm('y ~ x', 'SELECT *, year::VARCHAR AS spelt FROM d', {arguments})").fetchall()


def test_memory_follows_the_pairs_and_not_the_rows(con):
    con.execute("SET memory_limit = '20MB'; SET threads = 2")
    rows = "SELECT sin(i) AS x, cos(i * i) AS y, i % 1009 AS a, i % {} AS b FROM range(1000000) AS r(i)"
    call = "SELECT count(estimate) FROM lm('y ~ x', $rows, cluster := [a, b])"
    assert con.execute(call, {"rows": rows.format(7)}).fetchall() == [(2,)]
    with pytest.raises(duckdb.Error, match="pairs of clusters"):
        con.execute(call, {"rows": rows.format(1013)}).fetchall()
