"""Fits across a Dask cluster: DuckDB reduces each partition to stored models, which merge in a tree."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask
import duckdb
import pyarrow as pa

from ..binding.quoting import identifier
from ..binding.request import Request
from ..binding.scan import Scan
from ..binding.sources import Source
from ..calls.arguments import one_model, read_arguments, request_of
from ..calls.fitting import bind_source, check_storable
from ..catalog.functions import FUNCTIONS
from ..errors import LmError, shorten
from ..model.fit import traits_of
from ..python.backend import Backend
from ..python.data import Connection, Relation, as_source, relation_of
from ..python.model import LinearModel, Names, load
from ..python.running import Runner
from .environment import Environment, environment_of, refusal
from .partitions import (
    Columns,
    columns_of_files,
    columns_of_frame,
    find_files,
    mentioned,
    read_partition,
    with_categories,
)

FAN_IN = 8  # states that one task merges


def lm(
    formula: str,
    data: Any,
    *,
    client: Any = None,
    group_by: Names = None,
    weights: str | None = None,
    contrasts: str | Mapping[str, str] | None = None,
    con: Connection | None = None,
    config: Mapping[str, Any] | None = None,
) -> LinearModel:
    """`duckdb_lm.lm` for a Dask data frame, or for Parquet files: a path, a glob, a folder or a list of them.

    Without a `client`, Dask's current scheduler runs the tasks. Results are relations on `con`.
    `config` has DuckDB's settings for each task's connection, which by default uses one thread.
    """
    given = {"formula": formula, "group_by": group_by, "weights": weights, "contrasts": contrasts}
    request = request_of(one_model(read_arguments(FUNCTIONS["lm"], given)))
    con = con or duckdb.default_connection()
    is_frame = dask.is_dask_collection(data) and hasattr(data, "columns")
    files = [] if is_frame else find_files(data, con)
    columns = columns_of_frame(data, con) if is_frame else columns_of_files(files, con)
    scan = _checked(request, columns, con)
    used = mentioned(columns, scan.select_list()) or [0]
    columns = tuple(columns[i] for i in used)
    environment = environment_of(con, scan.written, [name for name, _ in columns])
    partitions = files
    if is_frame:
        frame = data[[data.columns[i] for i in used]]
        columns = with_categories(columns, frame, client, con)
        partitions = frame.to_delayed()
    key_types = tuple(key.sql_type for key in _bound(request, _no_rows(columns, con)).keys)  # with the categories
    task = _Task(request, columns, key_types, {"threads": 1, **(config or {})}, environment)
    task.check(scan.written)

    states = [dask.delayed(task.fit, pure=False)(partition) for partition in partitions]
    while len(states) > 1:
        states = [dask.delayed(task.merge, pure=False)(states[i : i + FAN_IN]) for i in range(0, len(states), FAN_IN)]
    [state] = dask.compute(states[0], scheduler=client)

    if not state.num_rows:  # no groups at all
        return LinearModel(Backend.of(request, _no_rows(columns, con), con, may_be_empty=True))
    fitted = Backend.loaded(request, as_source(task.restored(state, con), "models"), con)
    fitted.fit.with_rows()
    return LinearModel(fitted)


def _no_rows(columns: Columns, con: Connection) -> Source:
    nulls = ", ".join(f"CAST(NULL AS {kind}) AS {identifier(name)}" for name, kind in columns)
    return as_source(con.sql(f"SELECT {nulls} LIMIT 0"))


def _bound(request: Request, data: Source) -> Scan:
    return Runner.of(data).answer(bind_source(request, data))


def _checked(request: Request, columns: Columns, con: Connection) -> Scan:
    """Raises here all that the columns' types alone can show."""
    data = _no_rows(columns, con)
    scan = _bound(request, data)
    if scan.spec.is_windowed:
        raise LmError(
            "This fit cannot be merged across partitions: a window function would see each partition alone. "
            "Compute it as a column first."
        )
    for i in scan.spec.learnt:
        raise LmError(
            "This fit cannot be merged across partitions: "
            f"{shorten(scan.spec.variables[i].label)} would learn different "
            "constants in each. Use poly(x, k, raw = TRUE), give scale() its center and scale, "
            "or give a spline its knots and Boundary.knots."
        )
    FUNCTIONS["lm_merge"].check(traits_of(scan.spec))
    check_storable(scan)
    return scan


@dataclass(frozen=True)
class _Task:
    """The work of workers. Each call has its own connection and no side effects, so Dask may run it again."""

    request: Request
    columns: Columns
    key_types: tuple[str, ...]
    config: dict[str, Any]
    environment: Environment

    def check(self, expressions: tuple[str, ...]) -> None:
        """A worker lacks the caller's types, functions and extensions, as does a new connection here."""
        with self._connect() as con:
            rows = relation_of(_no_rows(self.columns, con))
            for sql in expressions:
                try:
                    rows.project(sql).fetchall()
                except duckdb.CatalogException as error:
                    raise refusal(
                        f"lack something that yours has ({shorten(str(error).splitlines()[0], 200)})"
                    ) from None

    def fit(self, partition: Any) -> pa.Table:
        with self._connect() as con:
            data = as_source(read_partition(partition, self.columns, con), is_external=True)
            return Backend.of(self.request, data, con, may_be_empty=True).table("lm_fit").to_arrow_table()

    def merge(self, states: list[pa.Table]) -> pa.Table:
        if len(filled := [state for state in states if state.num_rows]) < 2:
            return (filled or states)[0]
        with self._connect() as con:
            return load(self.restored(pa.concat_tables(filled), con), con=con).models().to_arrow_table()

    def restored(self, state: pa.Table, con: Connection) -> Relation:
        """With its keys in their SQL types, which Arrow does not all keep."""
        kinds = dict(zip(state.column_names[:-1], self.key_types, strict=True))
        keys = [f"CAST({identifier(name)} AS {kinds[name]}) AS {identifier(name)}" for name in state.column_names[:-1]]
        return con.from_arrow(state).project(", ".join([*keys, "fit"]))

    def _connect(self) -> Connection:
        return self.environment.connect(self.config)
