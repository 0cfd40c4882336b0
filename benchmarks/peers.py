"""Workloads timed beside the fastest other tool that gives the same answer."""

import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import polars_ds as pds
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import MILLION, Row, agree, best, column, formula, make, predictors, spread, timed_sql, versus

import duckdb_lm


def _frame(con: Any) -> pl.DataFrame:
    return con.sql("FROM t").pl().rechunk()


def _report(names: list[str], **options: Any) -> pl.Expr:
    return pds.lin_reg_report(*names, target="y", add_bias=True, **options).alias("report")


def _agree_with_report(con: Any, report: pl.DataFrame, where: str = "true") -> None:
    """polars-ds lists the intercept last."""
    report = report.unnest("report")
    agree(column(con, "estimate", where), np.roll(report["beta"], 1))
    agree(column(con, "std_error", where), np.roll(report.to_series(2), 1))


def _statsmodels(frame: pl.DataFrame) -> Any:
    x = sm.add_constant(frame.drop("y").to_numpy())
    y = frame["y"].to_numpy()

    def fit() -> Any:
        result = sm.OLS(y, x).fit()
        result.pvalues, result.conf_int()
        return result

    return fit


def one_model(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 5)
    frame = _frame(con)
    call = f"FROM lm('{formula(5)}', '{{}}')".format
    theirs, report = best(lambda: frame.select(_report(predictors(5))))
    from_table = timed_sql(con, call("t"))
    yield versus("10M rows, 5 predictors, from a table", "polars-ds", from_table, theirs, 4)
    _agree_with_report(con, report)
    con.register("in_pandas", con.sql("FROM t").df())
    con.register("in_polars", frame)
    for source, query in (
        ("a CTE", f"WITH c AS (FROM t) {call('c')}"),
        ("a pandas frame", call("in_pandas")),
        ("a Polars frame", call("in_polars")),
    ):
        yield versus(f"the same from {source}", "polars-ds", timed_sql(con, query), theirs, 4)
        _agree_with_report(con, report)
    con.execute("BEGIN; UPDATE t SET y = y + 1e-12 WHERE rowid = 5")
    yield versus("the same with uncommitted changes", "polars-ds", timed_sql(con, call("t")), theirs, 4)
    _agree_with_report(con, report)
    con.execute("ROLLBACK")
    ours, rows = best(lambda: duckdb_lm.lm(formula(5), "t", con=con).coefficients().fetchall())
    agree([row[1] for row in rows], column(con, "estimate"))
    yield versus("the same through `duckdb_lm.lm`", "polars-ds", ours, theirs, 4)
    theirs, found = best(lambda: frame.select(pds.lin_reg(*predictors(5), target="y", add_bias=True)))
    agree(column(con, "estimate"), np.roll(found.item(), 1))
    yield versus("the same from a table, beside coefficients alone", "polars-ds", from_table, theirs, 1)
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/t.parquet"
        con.sql("FROM t").write_parquet(path)
        theirs, report = best(lambda: pl.scan_parquet(path).select(_report(predictors(5))).collect())
        ours = timed_sql(con, call(path))
        yield versus("the same from Parquet, on both sides", "polars-ds", ours, theirs, 2.5)
        _agree_with_report(con, report)


def joined(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 4, f"{spread(1000)} AS store")
    con.execute("CREATE TABLE stores AS SELECT i::INT AS store, sin(i) AS x5 FROM range(1000) AS r(i)")
    frame = _frame(con)
    stores = con.sql("FROM stores").pl()
    theirs, report = best(lambda: frame.join(stores, "store").select(_report(predictors(5))))
    ours = timed_sql(con, f"WITH c AS (FROM t JOIN stores USING (store)) FROM lm('{formula(5)}', 'c')")
    _agree_with_report(con, report)
    yield versus("the same from a join, on both sides", "polars-ds", ours, theirs, 4)


def wide(con: Any) -> Iterator[Row]:
    for rows, count, target in ((MILLION, 50, 2), (100_000, 500, None), (20_000, 2000, None)):
        make(con, rows, count)
        frame = _frame(con)
        theirs, report = best(lambda frame=frame, count=count: frame.select(_report(predictors(count))), 3)
        yield versus(
            f"{rows:,} rows, {count:,} predictors",
            "polars-ds",
            timed_sql(con, "FROM lm('y ~ .', 't')", 3 if count > 50 else 5),
            theirs,
            target,
        )
        _agree_with_report(con, report)


def _grouped(con: Any, groups: int, key: str, name: str, target: float) -> Row:
    make(con, 10 * MILLION, 5, f"{key.format(f'(hash(i * 4099 - 7 - 1) % {groups})::INT')} AS g")
    # polars-ds fails on a group with fewer rows than coefficients, so its side leaves those out.
    frame = _frame(con).filter(pl.len().over("g") > 6)
    theirs, report = best(lambda: frame.group_by("g").agg(_report(predictors(5))))
    ours = timed_sql(con, f"FROM lm('{formula(5)}', 't', group_by := 'g')")
    for value in report["g"].sort()[:3]:
        _agree_with_report(con, report.filter(g=value).explode("report").drop("g"), f"g = '{value}'")
    return versus(f"10M rows in {groups:,} shuffled groups, {name} keys", "polars-ds", ours, theirs, target)


def groups(con: Any) -> Iterator[Row]:
    yield _grouped(con, 10_000, "{}", "integer", 8)
    yield _grouped(con, 10_000, "'store ' || {}", "text", 8)


def million_groups(con: Any) -> Iterator[Row]:
    yield _grouped(con, MILLION, "{}", "integer", 30)


def factors(con: Any) -> Iterator[Row]:
    make(
        con,
        2 * MILLION,
        3,
        "'a' || (10 + hash(i * 4099 - 1 - 1) % 50) AS a, 'b' || (10 + hash(i * 4099 - 2 - 1) % 12) AS b",
    )

    def peer() -> pl.DataFrame:
        frame = con.sql("FROM t").pl().to_dummies(["a", "b"]).drop("a_a10", "b_b10")
        return frame.select(_report([name for name in frame.columns if name != "y"]))

    theirs, report = best(peer)
    ours = timed_sql(con, f"FROM lm('{formula(3, ' + a + b')}', 't')")
    _agree_with_report(con, report)
    yield versus("2M rows, 3 numbers, factors of 50 and 12 levels", "polars-ds", ours, theirs, 15)


def residuals(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 5)
    fit = _statsmodels(_frame(con))

    def peer() -> Any:
        # Its own externally studentized residuals refit the model for each row, so the last two are by formula.
        result = fit()
        influence = result.get_influence()
        df = result.df_resid
        leverage = influence.hat_matrix_diag
        standardised = influence.resid_studentized_internal
        student = standardised * np.sqrt((df - 1) / (df - standardised**2))
        return leverage, student, standardised**2 * leverage / (1 - leverage) / len(result.params)

    theirs, expected = best(peer)
    ours = timed_sql(con, f"FROM lm_residuals('{formula(5)}', 't')")
    for name, values in zip(("leverage", "student_residual", "cooks_distance"), expected, strict=True):
        agree(column(con, name), values)
    yield versus("`lm_residuals`, 10M rows", "statsmodels", ours, theirs, 5)


def small(con: Any) -> Iterator[Row]:
    make(con, 100, 5)
    frame = con.sql("FROM t").df()

    def peer() -> Any:
        result = smf.ols(formula(5), frame).fit()
        return result.pvalues, result.conf_int()

    theirs, (p, _) = best(peer, 50)
    ours, rows = best(lambda: con.execute(f"FROM lm('{formula(5)}', 't')").fetchall(), 50)
    agree([row[4] for row in rows], p)
    yield versus("100 rows, 5 predictors, fetched", "statsmodels", ours, theirs, 2)
    yield versus(
        "the same, stored as a table", "statsmodels", timed_sql(con, f"FROM lm('{formula(5)}', 't')", 50), theirs, 2
    )
    ours, _ = best(lambda: duckdb_lm.lm(formula(5), "t", con=con).coefficients().fetchall(), 50)
    yield versus("the same through `duckdb_lm.lm`", "statsmodels", ours, theirs, None)


def robust(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 5)
    frame = _frame(con)
    theirs, report = best(lambda: frame.select(_report(predictors(5), std_err="hc1")))
    ours = timed_sql(con, f"FROM lm('{formula(5)}', 't', se := 'HC1')")
    _agree_with_report(con, report)
    yield versus("HC1 errors, 10M rows", "polars-ds", ours, theirs, 3)


def one_predictor(con: Any) -> Iterator[Row]:
    make(con, 5 * MILLION, 1, f"{spread(5000)} AS g")
    peer = "SELECT g, regr_slope(y, x1) AS slope, regr_intercept(y, x1), regr_r2(y, x1) FROM t GROUP BY g ORDER BY g"
    theirs = timed_sql(con, peer)
    slopes = column(con, "slope")
    ours = timed_sql(con, "FROM lm('y ~ x1', 't', group_by := 'g')")
    agree(column(con, "estimate", "term = 'x1'"), slopes)
    yield versus("one predictor, 5M rows in 5,000 groups", "DuckDB's `regr_` aggregates", ours, theirs, 1)


def rolling(con: Any) -> Iterator[Row]:
    make(con, MILLION, 3, "i")
    frame = _frame(con)
    peer = pds.rolling_lin_reg(*predictors(3), target="y", window_size=250, add_bias=True).alias("fit")
    theirs, fits = best(lambda: frame.select(peer))
    call = f"FROM lm_rolling('{formula(3)}', 't', order_by := 'i', span := {{}})".format
    ours = timed_sql(con, call(250))
    agree(column(con, "estimate", "i = 5000"), np.roll(fits.unnest("fit")["coeffs"][5000], 1), 1e-5)
    yield versus("rolling, 1M rows, 3 predictors, window 250", "polars-ds", ours, theirs, 2)
    yield versus("the same with a window of 100,000", "window 250", timed_sql(con, call(100_000)), ours, None)


WORKLOADS = [one_model, joined, wide, groups, million_groups, one_predictor, factors, residuals, small, robust, rolling]
