"""A data frame's categorical is a factor in its own order, whatever its values are."""

from datetime import date

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest

import duckdb_lm

CODES = [0, 1, 2, 0, 1, 2]
Y = [1.0, 10, 100, 3, 12, 102]  # the levels' means are 2, 11 and 101
MEANS = [2, 11, 101] * 2
LEVELS = {
    "text": (["lo", "it's", "hi"], ["it's", "hi"]),
    "integers": ([8, 4, 6], ["4", "6"]),
    "reals": ([2.5, 1.0, 0.1], ["1", "0.1"]),
    "dates": ([date(2024, 3, 1), date(2024, 1, 1), date(2024, 2, 1)], ["2024-01-01", "2024-02-01"]),
    "durations": (list(pd.to_timedelta([3, 1, 2], "h")), ["01:00:00", "02:00:00"]),
    "times": (
        list(pd.to_datetime(["2024-03-01 00:00", "2024-01-01 00:00", "2024-01-01 06:30"])),
        ["2024-01-01", "2024-01-01 06:30:00"],
    ),
}


def of_pandas(levels):
    return pd.DataFrame({"y": Y, "f": pd.Categorical.from_codes(CODES, levels)})


def of_arrow(levels):
    return pa.table({"y": Y, "f": pa.DictionaryArray.from_arrays(CODES, levels, ordered=True)})


def column(relation, name):
    return [value for (value,) in relation.project(name).fetchall()]


def assert_factor(fit, names):
    assert column(fit.coefficients(), "term") == ["(Intercept)", *(f"f{name}" for name in names)]
    assert column(fit.coefficients(), "estimate") == pytest.approx([2, 9, 99])


@pytest.mark.parametrize("make", [of_pandas, of_arrow])
@pytest.mark.parametrize("kind", LEVELS)
def test_levels_keep_their_order_and_match_plain_values(con, make, kind):
    levels, names = LEVELS[kind]
    frame = make(levels)
    plain = pd.DataFrame({"y": Y, "f": levels * 2})
    fit = duckdb_lm.lm("y ~ f", frame, con=con)
    assert_factor(fit, names)
    loaded = duckdb_lm.load(fit.models(), "y ~ f", con=con)
    for rows in (frame, plain, plain.astype({"f": "category"})):
        assert column(fit.predict(rows), "predicted") == pytest.approx(MEANS)
        assert column(loaded.predict(rows), "predicted") == pytest.approx(MEANS)
        assert column(fit.residuals(rows), "residual") == pytest.approx([-1] * 3 + [1] * 3)
    fit.update(plain).update(frame).update(plain.astype({"f": "category"}))
    assert_factor(fit, names)
    assert column(fit.summary(), "n_obs") == [24]


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        lambda table: pl.from_arrow(table).lazy(),
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(),
        pyarrow.dataset.dataset,
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_each_kind_of_frame(con, convert):
    levels, names = LEVELS["text"]
    frame = convert(of_arrow(levels))
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        frame = frame.with_columns(pl.col("f").cast(pl.String).cast(pl.Enum(levels)))
    assert_factor(duckdb_lm.lm("y ~ f", frame, con=con), names)


def test_intervals_are_levels_and_the_frame_is_left_as_it_was(con):
    frame = pd.DataFrame({"y": Y, "f": pd.cut(Y, [0, 5, 50, 500])})
    before = frame.copy()
    fit = duckdb_lm.lm("y ~ f", frame, con=con)
    assert_factor(fit, ["(5, 50]", "(50, 500]"])
    assert column(fit.predict(frame), "predicted") == pytest.approx(MEANS)
    plain = pd.DataFrame({"f": pd.arrays.IntervalArray(frame.f.tolist()[1:3])})
    assert column(fit.predict(plain), "predicted") == pytest.approx([11, 101])
    pd.testing.assert_frame_equal(frame, before)


def test_a_missing_category_drops_its_row_and_an_unused_one_is_no_level(con):
    frame = pd.DataFrame({"y": [*Y, 5], "f": pd.Categorical([8, 4, 6, 8, 4, 6, None], [9, 8, 4, 6])})
    assert_factor(duckdb_lm.lm("y ~ f", frame, con=con), ["4", "6"])


def test_a_new_level_in_an_update_is_an_error(con):
    fit = duckdb_lm.lm("y ~ f", of_pandas([8, 4, 6]), con=con)
    with pytest.raises(duckdb.Error, match="5 is not a level of f"):
        fit.update(pd.DataFrame({"y": [1.0], "f": [5]}))


@pytest.mark.parametrize(
    "values",
    [
        np.arange(6) * 1j,
        pd.arrays.SparseArray(Y),
        pd.Categorical([1, "1", 2] * 2),
    ],
)
def test_a_column_that_duckdb_cannot_read_matters_only_if_used(con, values):
    frame = of_pandas([8, 4, 6]).assign(odd=values)
    fit = duckdb_lm.lm("y ~ f", frame, con=con)
    assert_factor(fit, ["4", "6"])
    assert column(fit.residuals(), "fitted") == pytest.approx(MEANS)
    with pytest.raises(duckdb_lm.LmError, match=r"odd has type .*unsupported"):
        duckdb_lm.lm("y ~ .", frame, con=con)


def test_unreadable_columns_of_polars_and_arrow_are_passed_over(con):
    objects = pl.DataFrame({"y": Y, "x": CODES, "odd": pl.Series([object()] * 6, dtype=pl.Object)})
    halves = pa.table({"y": Y, "x": CODES, "odd": np.ones(6, np.float16)})
    for frame in (objects, halves):
        assert column(duckdb_lm.lm("y ~ x", frame, con=con).coefficients(), "estimate") == pytest.approx([-11.5, 49.5])
