"""Each file counts once, none is skipped in silence, and a writer's leftovers are."""

import os
import shutil
from pathlib import Path

import dask
import pytest

from duckdb_lm import LmError
from duckdb_lm.integrations.dask import lm


@pytest.fixture
def count(con, tmp_path, monkeypatch):
    """Of the rows fitted. The folder parts has two files of ten."""
    monkeypatch.chdir(tmp_path)
    os.mkdir("parts")
    for name in "ab":
        con.execute(f"COPY (SELECT i AS x, sin(i) AS y FROM range(10) AS r(i)) TO 'parts/{name}.parquet'")
    with dask.config.set(scheduler="synchronous"):
        yield lambda data: lm("y ~ x", data, con=con).summary().fetchall()[0][0]


def test_a_file_counts_once(count):
    os.symlink("a.parquet", "parts/soft.parquet")
    os.link("parts/b.parquet", "parts/hard.parquet")
    os.symlink(".", "parts/loop")
    assert count(["parts", "parts/*.parquet", "./parts/../parts/a.parquet", Path("parts/b.parquet").resolve()]) == 20


def test_every_file_in_a_folder_is_read(count):
    os.mkdir("elsewhere")
    os.symlink("../elsewhere", "parts/linked")
    for name in ("parts/c.parq", "parts/000000_0", "parts/_d.PARQUET", "parts/.e", "elsewhere/f.parquet"):
        shutil.copy("parts/a.parquet", name)
    assert count("parts") == 70


@pytest.mark.parametrize("name", ["c.csv", "c.csv.gz", "notes"])
def test_a_file_that_is_not_parquet_is_named(con, count, name):
    con.execute(f"COPY (FROM 'parts/a.parquet') TO 'parts/{name}' (FORMAT csv)")
    with pytest.raises(LmError, match=f"must be Parquet.*{name}"):
        count("parts")
    assert count("parts/*.parquet") == 20


def test_markers_and_unfinished_files_are_skipped(count):
    os.makedirs("parts/_temporary/0")
    shutil.copy("parts/a.parquet", "parts/_temporary/0")
    for name in ("_SUCCESS", "._SUCCESS.crc", ".a.parquet.crc", "_common_metadata", "_committed_123"):
        Path("parts", name).touch()
    assert [count(data) for data in ("parts", "parts/*", "parts/**/*.parquet", "parts/_temporary")] == [20, 20, 20, 10]


@pytest.mark.parametrize("name", [".ipynb_checkpoints/a-checkpoint.parquet", "_delta_log/0.parquet", ".a.inprogress"])
def test_a_tools_own_copy_is_neither_counted_nor_skipped(count, name):
    Path("parts", name).parent.mkdir(exist_ok=True)
    shutil.copy("parts/a.parquet", Path("parts", name))
    with pytest.raises(LmError, match=name):
        count("parts")
    assert count("parts/*.parquet") == 20
