"""Data frames as relations that keep what the frames' types say.

A pandas categorical, a Polars enum and an ordered Arrow dictionary each become an ENUM of their levels, in
order. DuckDB alone does that only for a pandas categorical of text.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from ..binding.factors import label_of
from ..binding.quoting import identifier, literal
from ..binding.scan import Scan

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation


def read_frame(frame: Any, con: Connection) -> Relation:
    if _is_from(frame, "pandas", "DataFrame"):
        return _read_pandas(frame, con)
    if _is_from(frame, "polars", "DataFrame", "LazyFrame"):
        return _read_polars(frame, con)
    if isinstance(frame, pa.Table | pa.RecordBatch | pa.RecordBatchReader) or _is_from(
        frame, "pyarrow.dataset", "Dataset"
    ):
        return _read_arrow(frame, con)
    return _scan(con, frame)


def pandas_index(frame: Any) -> Any:
    return frame.index if _is_from(frame, "pandas", "DataFrame") else None


def enum_of(labels: Sequence[str]) -> str:
    return f"ENUM({', '.join(map(literal, labels))})" if labels else "VARCHAR"


def category_labels(categories: Any, con: Connection) -> list[str]:
    """The names of the levels in a pandas index."""
    values = categories.to_frame(index=False, name="level")
    if categories.dtype.kind == "O" or not _is_readable(values, con):  # text, intervals, periods, other objects
        return [str(category) for category in categories]
    return _labels(_scan(con, values))


def enum_columns(scan: Scan) -> dict[str, str]:
    """The ENUM columns that are factors of a fit, with their types."""
    factors = [key for key in scan.levels.values() if key.type.family == "enum"]
    return {
        name: kind
        for name, kind in scan.source.schema.columns
        if any(key.sql_type == kind and identifier(name) in key.columns[0] for key in factors)
    }


def with_enums(relation: Relation, enums: Mapping[str, str]) -> Relation:
    """With those columns in the given ENUM types. A value that is not a level is an error."""
    wanted = {name.lower(): kind for name, kind in enums.items()}
    replacements = {}
    for name, own in zip(relation.columns, map(str, relation.types), strict=True):
        if (kind := wanted.get(name.lower(), own)) != own:
            label = label_of(identifier(name), own)
            problem = literal(f" is not a level of {name}. Add it to the levels, and fit all the rows again.")
            known = f"TRY_CAST({label} AS {kind})"
            replacements[name] = (
                f"coalesce({known}, CASE WHEN {label} IS NOT NULL THEN error({label} || {problem}) END)"
            )
    return _replaced(relation, replacements)


def _is_from(frame: Any, module: str, *classes: str) -> bool:
    """Without importing the module, which may not be installed."""
    return module in sys.modules and any(isinstance(frame, getattr(sys.modules[module], name)) for name in classes)


def _read_pandas(frame: Any, con: Connection) -> Relation:
    import pandas as pd

    frame = frame.copy(deep=False)
    dictionaries = {}
    unreadable = []
    is_readable = _is_readable(frame, con)
    for i, dtype in enumerate(frame.dtypes):
        if isinstance(
            dtype, pd.CategoricalDtype | pd.IntervalDtype | pd.PeriodDtype
        ):  # SQL has neither of the last two
            categorical = frame.iloc[:, i].astype("category").cat
            labels = category_labels(categorical.categories, con)
            if len(set(labels)) == len(labels):
                frame.isetitem(i, categorical.rename_categories(labels))
                continue
        elif isinstance(dtype, pd.ArrowDtype) and _is_ordered(dtype.pyarrow_dtype):
            dictionaries[i] = _dictionary_labels(pa.table({"level": frame.iloc[:, i]}).column(0).chunks, con)
            continue
        elif is_readable or _is_readable(frame.iloc[:, [i]], con):
            continue
        frame.isetitem(i, frame.iloc[:, i].astype("string"))
        unreadable.append(i)
    return _opaque(_with_levels(_scan(con, frame), dictionaries), unreadable)


def _read_polars(frame: Any, con: Connection) -> Relation:
    import polars as pl

    dtypes = list(frame.collect_schema().values())
    levels = {i: dtype.categories.to_list() for i, dtype in enumerate(dtypes) if isinstance(dtype, pl.Enum)}
    objects = [i for i, dtype in enumerate(dtypes) if dtype == pl.Object]
    if objects:
        frame = frame.with_columns(pl.nth(objects).map_elements(str, return_dtype=pl.String))
    return _opaque(_with_levels(_scan(con, frame), levels), objects)


def _read_arrow(frame: Any, con: Connection) -> Relation:
    ordered = [i for i, field in enumerate(frame.schema) if _is_ordered(field.type)]
    if ordered and isinstance(frame, pa.RecordBatchReader):  # any batch may bring more levels
        frame = frame.read_all()
    levels = {}
    for i in ordered:
        if isinstance(frame, pa.Table | pa.RecordBatch):
            batches = pa.table(frame).select([i]).to_batches()
        else:
            batches = frame.to_batches(columns=[frame.schema.names[i]])
        levels[i] = _dictionary_labels((batch.column(0) for batch in batches), con)
    unreadable = []
    if isinstance(frame, pa.Table | pa.RecordBatch) and not _is_readable(frame, con):
        unreadable = [i for i in range(frame.num_columns) if not _is_readable(frame.select([i]), con)]
    for i in unreadable:
        frame = frame.set_column(i, frame.schema.names[i], frame.column(i).cast(pa.string()))
    return _opaque(_with_levels(_scan(con, frame), levels), unreadable)


def _is_ordered(kind: pa.DataType) -> bool:
    return bool(pa.types.is_dictionary(kind) and kind.ordered)


def _dictionary_labels(chunks: Any, con: Connection) -> list[str]:
    """In the order of the first chunk's dictionary, and then of any values that later ones add."""
    labels: list[str] = []
    previous = None
    for chunk in chunks:
        if previous is None or not chunk.dictionary.equals(previous):
            previous = chunk.dictionary
            labels = list(dict.fromkeys(labels + _labels(_scan(con, pa.table({"level": previous})))))
    return [label for label in labels if label is not None]


def _labels(values: Relation) -> list[str]:
    """In the relation's order, whatever `preserve_insertion_order` is."""
    label = label_of("level", str(values.types[0]))
    return [text for _, text in sorted(values.project(f"row_number() OVER (), {label}").fetchall())]


def _with_levels(relation: Relation, levels: Mapping[int, Sequence[str]]) -> Relation:
    replacements = {}
    for i, labels in levels.items():
        name = relation.columns[i]
        replacements[name] = f"CAST({label_of(identifier(name), str(relation.types[i]))} AS {enum_of(labels)})"
    return _replaced(relation, replacements)


def _opaque(relation: Relation, positions: Sequence[int]) -> Relation:
    """Text that stands for values that DuckDB cannot read goes in a struct, so that no model takes it for a factor."""
    names = [relation.columns[i] for i in positions]
    return _replaced(relation, {name: f"struct_pack(unsupported := {identifier(name)})" for name in names})


def _replaced(relation: Relation, columns: Mapping[str, str]) -> Relation:
    if not columns:
        return relation
    return relation.project(
        ", ".join(f"{columns.get(name, identifier(name))} AS {identifier(name)}" for name in relation.columns)
    )


def _is_readable(frame: Any, con: Connection) -> bool:
    """Whether DuckDB has a type for each column of a pandas frame or an Arrow table."""
    try:
        return bool(_scan(con, getattr(frame, "iloc", frame)[:0]).types)
    except (duckdb.NotImplementedException, duckdb.InvalidInputException):
        return False


def _scan(_lm_con: Connection, _lm_frame: Any) -> Relation:
    """DuckDB looks for unknown tables among the calling function's variables, so these have odd names."""
    # A locked-down database does not look there, but takes what it is handed.
    if _is_from(_lm_frame, "pandas", "DataFrame"):
        return _lm_con.from_df(_lm_frame)
    if isinstance(_lm_frame, pa.Table):
        return _lm_con.from_arrow(_lm_frame)
    return _lm_con.sql("FROM _lm_frame")
