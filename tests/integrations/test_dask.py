"""Fits on a cluster of separate processes equal the fit on one machine."""

import os

import duckdb
import numpy as np
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm import LmError

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")
lm = pytest.importorskip("duckdb_lm.integrations.dask").lm

PARTS = 11  # more than one task merges, so that the tree has two levels


@pytest.fixture(scope="module")
def client():
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(scope="module")
def frame():
    """Sorted by kind, so that partitions see different levels."""
    rng, n = np.random.default_rng(5), 2200
    x, seconds = rng.normal(size=n), rng.integers(0, 5000, n)
    return pd.DataFrame(
        {
            "y": 2 * x + seconds / 1000 + rng.normal(size=n),
            "x": np.where(rng.random(n) < 0.03, np.nan, x),
            "t": pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s"),
            "kind": np.sort(rng.choice(list("abcd"), n)),
            "flag": rng.random(n) < 0.5,
            "store": rng.integers(0, 3, n),
            "w": rng.integers(0, 4, n) / 2,
        }
    )


@pytest.fixture(scope="module")
def folder(frame, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    for i, rows in enumerate(np.array_split(np.arange(len(frame)), PARTS)):
        frame.iloc[rows].to_parquet(folder / f"{i:02}.parquet", index=False)
    return folder


def assert_same(found, expected):
    for method in ("coefficients", "summary", "anova"):
        ours, theirs = getattr(found, method)(), getattr(expected, method)()
        assert list(map(str, ours.types)) == list(map(str, theirs.types))
        pd.testing.assert_frame_equal(ours.df(), theirs.df(), rtol=1e-10, atol=1e-13)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x * kind + t", {}),
        ("y ~ .", {"group_by": "store", "weights": "w"}),
        ("y ~ x + kind + flag", {"contrasts": {"kind": "sum"}, "weights": "w + 1"}),
        ("y ~ poly(x, 2, raw = TRUE) | kind", {"group_by": ["flag", "store"]}),
        ("y ~ x + relevel(kind, ref = 'c')", {}),
    ],
)
def test_equals_one_machine(client, con, frame, folder, formula, options):
    expected = duckdb_lm.lm(formula, frame, con=con, **options)
    for data in (str(folder / "*.parquet"), dd.from_pandas(frame, npartitions=PARTS)):
        found = lm(formula, data, client=client, con=con, **options)
        assert_same(found, expected)
    pd.testing.assert_frame_equal(found.predict(frame[:9]).df(), expected.predict(frame[:9]).df(), rtol=1e-10)


def test_ways_to_name_files(client, con, frame, folder):
    expected = duckdb_lm.lm("y ~ x", frame, con=con)
    assert_same(lm("y ~ x", folder, client=client, con=con), expected)
    assert_same(lm("y ~ x", sorted(folder.iterdir()), con=con), expected)
    with pytest.raises(LmError, match="No Parquet files match"):
        lm("y ~ x", folder / "none*.parquet", client=client)
    with pytest.raises(LmError, match="must be a Dask data frame"):
        lm("y ~ x", frame, client=client)


def test_hive_keys(client, con, frame, tmp_path):
    con.execute(f"COPY frame TO '{tmp_path}/t' (FORMAT parquet, PARTITION_BY (store, kind))")
    expected = duckdb_lm.lm("y ~ x + kind", frame, group_by="store", con=con)
    assert_same(lm("y ~ x + kind", tmp_path / "t", group_by="store", client=client, con=con), expected)


def test_files_that_are_empty_null_or_differently_typed(client, con, frame, tmp_path):
    rows = frame[["y", "x", "kind", "flag", "store"]]
    pd.DataFrame({name: [None] * 3 for name in rows}).to_parquet(tmp_path / "0.parquet")
    rows[:0].to_parquet(tmp_path / "1.parquet")
    rows[:900].assign(x=lambda f: f.x.round().astype("Int32"), store=1).to_parquet(tmp_path / "2.parquet")
    rows[900:].astype({"store": "int8"}).to_parquet(tmp_path / "3.parquet")
    rows[:5].drop(columns="kind").to_parquet(tmp_path / "4.parquet")
    whole = f"read_parquet('{tmp_path}/*.parquet', union_by_name = true)"
    for formula, keys in (("y ~ x + kind + flag + factor(store)", None), ("y ~ x + kind", "store")):
        found = lm(formula, tmp_path, group_by=keys, client=client, con=con)
        assert_same(found, duckdb_lm.lm(formula, whole, group_by=keys, con=con))


def test_categories(client, con, frame):
    known = frame.astype({"kind": pd.CategoricalDtype(list("dbca"))})
    unknown = dd.from_pandas(frame, npartitions=4).astype({"kind": "category", "store": "category"})
    for data, whole in (
        (dd.from_pandas(known, npartitions=4), known),
        (unknown, frame.astype({"kind": "category", "store": "category"})),
    ):
        for formula, keys in (("y ~ x + kind + factor(store)", None), ("y ~ x", "kind")):
            found = lm(formula, data, group_by=keys, client=client, con=con)
            assert_same(found, duckdb_lm.lm(formula, whole, group_by=keys, con=con))


def test_partitions_unlike_what_the_frame_declares(client, con, frame):
    def parts(*frames):
        return dd.from_map(lambda part: part, frames, meta=frame[:0], enforce_metadata=False)

    nulls = pd.DataFrame({name: [None] * 2 for name in frame})
    found = lm("y ~ kind + factor(store)", parts(nulls, frame.astype({"store": float})), client=client, con=con)
    assert found.summary().project("n_obs, n_dropped, rank").fetchall() == [(len(frame), 2, 6)]
    with pytest.raises(duckdb.Error, match="store is DOUBLE in one partition"):
        lm("y ~ store", parts(frame, frame.assign(store=0.5)), client=client, con=con)


def test_no_usable_rows(client, con, frame):
    empty = dd.from_pandas(frame, npartitions=3).query("y > 1e9")
    with pytest.raises(LmError, match="no usable rows"):
        lm("y ~ x", empty, client=client, con=con)
    assert lm("y ~ x", empty, group_by="store", client=client, con=con).summary().fetchall() == []


def test_workers_use_the_callers_time_zone(client, con, frame):
    con.execute("SET TimeZone = 'Asia/Kolkata'")
    zoned = frame.assign(t=frame.t.dt.tz_localize("UTC"))
    found = lm("y ~ factor(hour(t))", dd.from_pandas(zoned, npartitions=3), client=client, con=con)
    assert_same(found, duckdb_lm.lm("y ~ factor(hour(t))", zoned, con=con))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ lag(x) OVER (ORDER BY t)", "window function"),
        ("y ~ poly(x, 2)", "different constants"),
        ("y ~ scale(x)", "different constants"),
        ("y ~ kinds", "Did you mean kind"),
    ],
)
def test_refused_before_any_work(client, frame, formula, message):
    def unreadable(_):
        raise AssertionError("a partition was read")

    with pytest.raises(LmError, match=message):
        lm(formula, dd.from_map(unreadable, [0, 1], meta=frame[:0]), client=client)


def test_worker_lost_mid_run(client, con, frame, tmp_path):
    def read(part):
        """The worker that reads the sixth partition dies, once, with the states that it holds."""
        with open(tmp_path / "reads", "a") as log:
            log.write(f"{os.getpid()}\n")
        if len((tmp_path / "reads").read_text().split()) >= 6 and not (tmp_path / "died").exists():
            (tmp_path / "died").write_text(str(os.getpid()))
            os._exit(1)
        return frame[part::PARTS]

    found = lm("y ~ x * kind", dd.from_map(read, range(PARTS), meta=frame[:0]), client=client, con=con)
    assert int((tmp_path / "died").read_text()) != os.getpid()
    assert len((tmp_path / "reads").read_text().split()) > PARTS
    assert_same(found, duckdb_lm.lm("y ~ x * kind", frame, con=con))


@pytest.mark.parametrize("folder_name", ["plain", "run[2]"])
def test_a_files_name_is_not_a_glob(client, con, frame, tmp_path, folder_name):
    folder = tmp_path / folder_name
    folder.mkdir()
    names = ["a[1]", "a1", "a*", "a?"]
    for i, name in enumerate(names):
        frame[i :: len(names)].to_parquet(folder / f"{name}.parquet", index=False)
    for data in (folder, list(folder.iterdir())):
        assert_same(lm("y ~ x", data, client=client, con=con), duckdb_lm.lm("y ~ x", frame, con=con))


@pytest.mark.parametrize(
    ("statement", "term"),
    [
        ("SET Calendar = 'buddhist'", "I(x * year(t::TIMESTAMPTZ))"),
        ("SET default_order = 'DESC'", "I(list_sort([x, w])[1])"),
        ("SET default_null_order = 'NULLS_FIRST'", "I(list_sort([x, w])[1])"),
        ("SET VARIABLE rate = 0.1::DOUBLE / 3; SET VARIABLE nothing = NULL", "I(x * coalesce(getvariable('rate'), 1))"),
        ("SET VARIABLE \"it's\" = ['a', 'x'', y', NULL]", "list_contains(getvariable('it''s'), kind)"),
    ],
)
def test_workers_follow_the_callers_connection(client, con, frame, folder, statement, term):
    con.execute(statement)
    whole = str(folder / "*.parquet")
    assert_same(lm(f"y ~ {term}", folder, client=client, con=con), duckdb_lm.lm(f"y ~ {term}", whole, con=con))


@pytest.mark.parametrize(
    ("statement", "term", "message"),
    [
        ("CREATE MACRO twice(a) AS 2 * a", "twice(x)", "macro or function twice"),
        ("CREATE MACRO cbrt(a) AS 2 * a", "cbrt(x)", "macro or function cbrt"),
        ("CREATE TYPE letter AS ENUM ('d', 'c', 'b', 'a')", "CAST(kind AS letter)", "letter"),
        ("SELECT 1", "I(x * current_setting('threads'))", "own value of current_setting"),
        ("SELECT 1", "I(epoch(now()) - epoch(t))", "own value of now"),
        ("SELECT 1", "epoch(age(t))", "own value of age"),
        ("SELECT 1", "I(current_date - t::DATE)", "own value of current_date"),
    ],
)
def test_what_workers_cannot_follow_is_refused(client, con, folder, statement, term, message):
    con.execute(statement)
    with pytest.raises(LmError, match=message):
        lm(f"y ~ {term}", folder, client=client, con=con)


def test_a_categorical_of_any_values_is_a_factor_in_its_order(client, con, frame):
    whole = frame.astype({"store": pd.CategoricalDtype([2, 0, 1])}).assign(band=pd.cut(frame.w, 2), z=1j)
    known = dd.from_pandas(whole, npartitions=3)
    unknown = known.assign(store=known.store.cat.as_unknown(), band=known.band.cat.as_unknown())
    for data in (known, unknown):
        found = lm("y ~ store + band", data, client=client, con=con)
        assert found.coefficients().df().term.tolist() == ["(Intercept)", "store0", "store1", "band(0.75, 1.5]"]
        assert_same(found, duckdb_lm.lm("y ~ store + band", whole, con=con))
