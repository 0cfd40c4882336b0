"""Parts of one table that are read apart, each in the column types of the whole.

A part's own types cannot be trusted: a column of NULLs has none, and categories differ from part to part.
"""

from collections.abc import Iterable
from os import PathLike, fspath
from os.path import isdir, join
from typing import Any

from ..engine.quoting import identifier, literal
from ..engine.sqltypes import base
from ..errors import LmError, brief
from ..functions.relations import Connection, Relation, columns_of

Columns = tuple[tuple[str, str], ...]  # names and SQL types


def find_files(data: Any, con: Connection) -> list[str]:
    given = list(data) if isinstance(data, list | tuple) else [data]
    if not given or not all(isinstance(each, str | PathLike) for each in given):
        raise LmError("data must be a Dask data frame, or Parquet files: a path, a glob, a folder or a list of them.")
    files = []
    for path in map(fspath, given):
        pattern = join(path, "**", "*.parquet") if isdir(path) else path
        found = con.execute("SELECT file FROM glob(?) ORDER BY file", [pattern]).fetchall()
        if not found:
            raise LmError(f"No Parquet files match {brief(path, 200)}.")
        files += [file for (file,) in found]
    return files


def columns_of_files(files: list[str], con: Connection) -> Columns:
    return columns_of(con.sql(f"FROM read_parquet([{', '.join(map(literal, files))}], union_by_name = true)"))


def columns_of_frame(frame: Any, client: Any, con: Connection) -> Columns:
    """As a Dask data frame declares them. Python objects are text."""
    import pandas as pd
    from dask.dataframe.utils import has_known_categories

    def declared(column: Any) -> Any:
        if isinstance(column.dtype, pd.CategoricalDtype) and not has_known_categories(column):
            first = frame[column.name].to_delayed()[0]  # Dask declares all unknown categories as text
            return first.cat.categories.dtype.compute(scheduler=client)
        return column.dtype

    dtypes = {name: declared(frame._meta[name]) for name in frame.columns}
    columns = columns_of(con.from_df(frame._meta.astype(dtypes)))
    return tuple(
        (name, "VARCHAR" if dtype.kind == "O" and kind in ('"NULL"', "INTEGER") and dtype != "category" else kind)
        for (name, kind), dtype in zip(columns, dtypes.values(), strict=True)
    )


def read_partition(partition: Any, columns: Columns, con: Connection) -> Relation:
    """A Parquet file or a pandas data frame. A column that it lacks is NULL."""
    is_file = isinstance(partition, str)
    if is_file:  # as text, the keys in a Hive path lose nothing before they are cast
        relation = con.sql(f"FROM read_parquet({literal(partition)}, hive_types_autocast = false)")
    else:
        relation = con.from_df(partition)
    own = {name.lower(): kind for name, kind in columns_of(relation)}
    return relation.project(
        ", ".join(
            f"{_cast(name, own.get(name.lower()), kind, is_file)} AS {identifier(name)}" for name, kind in columns
        )
    )


def _cast(name: str, own: str | None, kind: str, is_widening: bool) -> str:
    column = identifier(name)
    cast = f"CAST({column if own else 'NULL'} AS {kind})"
    if own in (None, kind, '"NULL"') or is_widening or (own and base(own) == "ENUM"):
        return cast
    # Dask does not check what it declares, and a cast would round numbers or turn dates into levels.
    is_kept = "false" if kind == "VARCHAR" else f"TRY_CAST(TRY_CAST({column} AS {kind}) AS {own}) = {column}"
    problem = f"{name} is {own} in one partition, but the data frame declares {kind}. Set its type with astype()."
    return f"CASE WHEN {column} IS NULL OR {is_kept} THEN {cast} ELSE error({literal(problem)}) END"


def mentioned(columns: Iterable[tuple[str, str]], sql: str) -> list[int]:
    """The positions of the columns that some SQL may read."""
    text = sql.lower()
    return [i for i, (name, _) in enumerate(columns) if identifier(name).lower()[1:-1] in text]
