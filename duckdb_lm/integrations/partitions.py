"""The parts of one table that are read apart: the files that paths name, or a frame's partitions.

A part's own types cannot be trusted: a column of NULLs has none, and categories differ from part to part.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, NoReturn

import dask
import duckdb

from ..binding.factors import label_of
from ..binding.quoting import identifier, literal
from ..binding.sqltypes import base
from ..errors import LmError, shorten
from ..python.data import Connection, Relation, columns_of
from ..python.frames import category_labels, enum_of, read_frame

_MARKER = re.compile(r"_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|.*\.crc|.*_\$folder\$|\.DS_Store")
_UNFINISHED = re.compile(r"_temporary|\.(spark|hive)-staging.*")
_LEFTOVER = re.compile(r"\.ipynb_checkpoints|\.Trash.*|\.snapshots?|_delta_log|.*\.(inprogress.*|tmp|_COPYING_)")

Columns = tuple[tuple[str, str], ...]  # names and SQL types


def find_files(data: Any, con: Connection) -> list[str]:
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(each, str | os.PathLike) for each in given):
        raise LmError("data must be a Dask data frame, or Parquet files: a path, a glob, a folder or a list of them.")
    files: dict[object, str] = {}
    for path in map(os.path.expanduser, given):
        found = [file for file in _named_by(path, con) if _holds_rows(file, path)]
        if not found:
            raise LmError(f"No Parquet files match {shorten(path, 200)}.")
        for file in found:
            _check_not_left_over(file, path)
            files.setdefault(_identity(file), file)
    return list(files.values())


def pattern_of(file: str) -> str:
    """The glob that matches this file alone. DuckDB takes every path for a glob, except a web address."""
    if file.startswith(("http://", "https://")):
        return file
    path, mark, query = file.partition("?") if "://" in file else (file, "", "")
    return glob.escape(path) + mark + query


def _named_by(path: str, con: Connection) -> Iterator[str]:
    if os.path.isdir(path):
        patterns = [os.path.join(pattern_of(folder), "*") for folder in _folders(path)]
    else:
        patterns = [pattern_of(path) if os.path.isfile(path) else path]
    for (file,) in con.execute("SELECT file FROM glob(?) ORDER BY file", [patterns]).fetchall():
        yield file


def _folders(top: str) -> Iterator[str]:
    """With those behind links, which DuckDB's ** would skip."""
    seen = set()
    for folder, inner, _ in os.walk(top, onerror=_unlisted, followlinks=True):
        if _identity(folder) in seen:
            inner.clear()
            continue
        seen.add(_identity(folder))
        inner[:] = sorted(name for name in inner if not _UNFINISHED.fullmatch(name))
        yield folder


def _unlisted(error: OSError) -> NoReturn:
    raise LmError(f"The folder {shorten(error.filename, 200)} cannot be read: {error.strerror}.")


def _holds_rows(file: str, given: str) -> bool:
    """What the caller names is read, whatever it is called."""
    *folders, name = PurePath(file).parts
    named = PurePath(given).parts
    if _MARKER.fullmatch(name) and name not in named:
        return False
    return not any(_UNFINISHED.fullmatch(folder) and folder not in named for folder in folders)


def _check_not_left_over(file: str, given: str) -> None:
    """Such a file may repeat the others' rows. Only the caller knows, and a glob says so."""
    if os.path.isdir(given) and any(map(_LEFTOVER.fullmatch, PurePath(os.path.relpath(file, given)).parts)):
        raise LmError(
            f"{shorten(file, 200)} looks like a tool's own copy or log. Move it, or give a glob or a list of the files."
        )


def _identity(path: str) -> object:
    """Equal for all spellings of a local file, and all links to it. Some file systems number no files."""
    if not os.path.exists(path):
        return path
    status = os.stat(path)
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


def columns_of_files(files: list[str], con: Connection) -> Columns:
    patterns = ", ".join(literal(pattern_of(file)) for file in files)
    try:
        return columns_of(con.sql(f"FROM read_parquet([{patterns}], union_by_name = true)"))
    except duckdb.InvalidInputException as error:  # which names the file
        raise LmError(
            f"Every file must be Parquet, and one is not. {shorten(str(error).splitlines()[0], 300)}\n"
            "If it holds rows, convert it, or read the files as a Dask data frame. If not, give a glob of the others."
        ) from None


def columns_of_frame(frame: Any, con: Connection) -> Columns:
    """As a Dask data frame declares them. Python objects are text, and so are categories that it does not know."""
    unknown = dict.fromkeys(_with_unknown_categories(frame), object)
    empty = frame._meta.astype(unknown)
    return tuple(
        (name, "VARCHAR" if dtype.kind == "O" and sql_type in ('"NULL"', "INTEGER") else sql_type)
        for (name, sql_type), dtype in zip(columns_of(read_frame(empty, con)), empty.dtypes, strict=True)
    )


def _with_unknown_categories(frame: Any) -> list[Any]:
    return [name for name, dtype in frame.dtypes.items() if dtype == "category" and not frame[name].cat.known]


def with_categories(columns: Columns, frame: Any, client: Any, con: Connection) -> Columns:
    """With the levels of the categoricals that only the partitions know. Finding them takes a pass over the frame."""
    names = _with_unknown_categories(frame)
    if not names:
        return columns
    found = dask.compute(*(part.dtypes for part in frame[names].to_delayed()), scheduler=client)
    sql_types = []
    for (name, sql_type), own_name in zip(columns, frame.columns, strict=True):
        if own_name in names:
            categories = _pooled([dtypes[own_name] for dtypes in found], name)
            sql_type = enum_of(category_labels(categories, con))
        sql_types.append((name, sql_type))
    return tuple(sql_types)


def _pooled(dtypes: list[Any], name: str) -> Any:
    """The partitions' categories: in their order if all have the same ones, and otherwise sorted, as astype() does."""
    first, *others = [dtype.categories for dtype in dtypes if len(dtype.categories)] or [dtypes[0].categories]
    if all(first.equals(other) for other in others):
        return first
    if not all(each.is_monotonic_increasing for each in (first, *others)):
        raise LmError(
            f"The partitions have different categories for {shorten(name)}, so their order is not known. "
            "Give it with astype(pandas.CategoricalDtype([...]))."
        )
    return first.append(others).unique().sort_values()


def read_partition(partition: Any, columns: Columns, con: Connection) -> Relation:
    """A Parquet file or a pandas data frame. A column that it lacks is NULL."""
    is_file = isinstance(partition, str)
    if is_file:  # as text, the keys in a Hive path lose nothing before they are cast
        relation = con.sql(f"FROM read_parquet({literal(pattern_of(partition))}, hive_types_autocast = false)")
    else:
        relation = read_frame(partition, con)
    own = {name.lower(): sql_type for name, sql_type in columns_of(relation)}
    return relation.project(
        ", ".join(
            f"{_cast(name, own.get(name.lower()), sql_type, is_file)} AS {identifier(name)}"
            for name, sql_type in columns
        )
    )


def _cast(name: str, own: str | None, sql_type: str, is_widening: bool) -> str:
    column = identifier(name)
    cast = f"CAST({column if own else 'NULL'} AS {sql_type})"
    if own and own != sql_type and base(sql_type) == "ENUM":
        return f"CAST({label_of(column, own)} AS {sql_type})"
    if own in (None, sql_type, '"NULL"') or is_widening or (own and base(own) == "ENUM"):
        return cast
    # Dask does not check what it declares, and a cast would round numbers or turn dates into levels.
    is_kept = "false" if sql_type == "VARCHAR" else f"TRY_CAST(TRY_CAST({column} AS {sql_type}) AS {own}) = {column}"
    problem = f"{name} is {own} in one partition, but the data frame declares {sql_type}. Set its type with astype()."
    return f"CASE WHEN {column} IS NULL OR {is_kept} THEN {cast} ELSE error({literal(problem)}) END"


def mentioned(columns: Iterable[tuple[str, str]], sql: str) -> list[int]:
    """The positions of the columns that some SQL may read."""
    text = sql.lower()
    return [i for i, (name, _) in enumerate(columns) if identifier(name).lower()[1:-1] in text]
