"""Each rolling fit against a fit of its window alone."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from reference import COEFFICIENTS, Ols, close, design, load, numbers, sample

from duckdb_lm.kernels.windows import BLOCK


def window_fit(window, whole, terms, least, weighted=False):
    """n_obs and the coefficient table, with the columns of the whole group."""
    window = window.dropna(subset=[name for name in "xay" if name in terms + "y"])
    x, weights = design(window, terms, whole), window.w if weighted else np.ones(len(window))
    n = np.count_nonzero(weights)
    table = Ols(x, window.y, weights).table() if n >= least else np.full((x.shape[1], 4), np.nan)
    if n >= least and np.linalg.matrix_rank(used := x[np.asarray(weights) > 0]) < x.shape[1]:
        rank = np.linalg.matrix_rank(used)  # a coefficient is estimable if the rank falls without its column
        table[[np.linalg.matrix_rank(np.delete(used, j, axis=1)) == rank for j in range(x.shape[1])]] = np.nan
    return np.column_stack([np.full(len(table), n), table])


@pytest.mark.parametrize("span", [12, None])
@pytest.mark.parametrize(
    ("formula", "terms"),
    [("y ~ x + z", "1 x z"), ("y ~ 0 + x + a", "x a!"), ("y ~ x * a", "1 x a x:a"), ("y ~ 1", "1")],
)
def test_row_windows_by_group(con, formula, terms, span):
    data = sample(150, holes=True)
    data = data[(data.g > 0) | (data.a != "p")]
    load(con, data.sample(frac=1, random_state=0))
    expected = [
        window_fit(part.iloc[max(0, end - (span or end)) : end], part, terms, 8, weighted=True)
        for _, part in data.groupby("g")
        for end in range(1, len(part) + 1)
    ]
    options = "order_by := i, group_by := g, weights := w, min_obs := 8" + (f", span := {span}" if span else "")
    found = numbers(con, f"SELECT n_obs, {COEFFICIENTS} FROM lm_rolling('{formula}', d, {options})")
    close(found, np.vstack(expected), 1e-7)


@pytest.mark.parametrize("span", [2 * BLOCK + 500, None])
def test_windows_longer_than_a_block(con, span):
    data = load(con, sample(5 * BLOCK, holes=True).eval("g = 1 * (i > 5000)"))
    options = "order_by := i, group_by := g, min_obs := 5" + (f", span := {span}" if span else "")
    found = numbers(con, f"SELECT n_obs, {COEFFICIENTS} FROM lm_rolling('y ~ x + z', d, {options})").reshape(-1, 3, 5)
    for row in (5000, 5010, BLOCK, 2 * BLOCK - 1, 3 * BLOCK, 3 * BLOCK + 1, 4 * BLOCK + 77, 5 * BLOCK - 1):
        window = data[(data.i <= row) & (data.i > row - (span or len(data))) & (data.g == data.g[row])]
        close(found[row], window_fit(window, data, "1 x z", 5))


@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP"])
def test_months_with_ties_and_undated_rows(con, kind):
    data = sample(260)
    hours = np.random.default_rng(1).integers(0, 20 * 7, len(data)) * (24 if kind == "DATE" else 17)
    data["t"] = (pd.Timestamp("2023-01-20") + pd.to_timedelta(hours, "h")).where(data.i % 50 > 0)
    load(con, data := data.eval("g = g % 2").sort_values(["g", "t"]))
    con.execute(f"ALTER TABLE d ALTER t TYPE {kind}")
    expected = [
        window_fit(data[(data.g == g) & (data.t <= t) & (data.t > t - pd.DateOffset(months=1))], data, "1 x", 3)
        for g, t in zip(data.g, data.t, strict=True)
    ]
    call = "lm_rolling('y ~ x', d, order_by := t, span := INTERVAL 1 MONTH, group_by := g)"
    close(numbers(con, f"SELECT n_obs, {COEFFICIENTS} FROM {call}"), np.vstack(expected), 1e-7)
    with pytest.raises(duckdb.Error, match="ambiguous"):
        con.sql("FROM lm_rolling('y ~ x', d, order_by := t, span := 5)").fetchall()


@pytest.mark.parametrize(
    ("formula", "terms", "slopes"),
    [("y ~ t", "1 i", [1]), ("y ~ t * a", "1 i a i:a", [1, 3]), ("y ~ 0 + a + t", "a! i", [2])],
)
@pytest.mark.parametrize("step", [1.0, 0.125])
def test_timestamps_close_together(con, formula, terms, slopes, step):
    data = sample(40)
    data["a"] = np.where(data.i % 2, "p", "q")
    load(con, data.assign(t=(pd.Timestamp("2024-05-01") + pd.to_timedelta(data.i * step, "s")).dt.as_unit("us")))
    found = numbers(con, f"SELECT t_value FROM lm_rolling('{formula}', d, order_by := t, span := 6)").reshape(40, -1)
    expected = [window_fit(data[end - 6 : end], data, terms, 6)[slopes, 3] for end in range(6, 41)]
    close(found[5:, slopes], expected, 0, 1e-4 if "a" in terms else 1e-9)  # a window centres only about one mean


def test_an_outlier_leaves_no_trace(con):
    data = sample(60)
    data.loc[10, ["x", "y"]] = 1e15
    load(con, data)
    found = numbers(con, f"SELECT n_obs, {COEFFICIENTS} FROM lm_rolling('y ~ x', d, order_by := i, span := 9)")
    close(found[2 * 19 :], np.vstack([window_fit(data[end - 9 : end], data, "1 x", 9) for end in range(20, 61)]))


def test_a_bad_group_stops_no_other(con):
    data = sample(60)
    data.loc[data.g == 0, "y"] = None
    load(con, data)
    call = "lm_rolling('y ~ x', d, order_by := i, group_by := g)"
    found = numbers(con, f"SELECT count(estimate) FROM {call} GROUP BY g ORDER BY g")
    close(found, 2 * (data.groupby("g").y.count() - 2).clip(0))


def test_an_infinite_date_is_in_no_interval(con):
    days = "['-infinity', '1969-12-30', '1969-12-31', 'infinity']::DATE[]"
    con.execute(f"CREATE TABLE ends AS SELECT unnest({days}) AS day, 1 AS y")
    found = con.sql("SELECT n_obs FROM lm_rolling('y ~ 1', ends, order_by := day, span := INTERVAL 3 DAY)")
    assert found.fetchall() == [(0,), (1,), (2,), (0,)]
