"""A fitted model as SQL that scores a table without this package."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..binding.quoting import identifier
from ..binding.schema import Schema
from ..binding.settings import guarded
from ..calls.call import Call
from ..calls.recipes.scoring import scored_scan
from ..errors import LmError, shorten
from ..formula.tokens import named
from ..model.fit import Part
from ..scoring.writer import Dialect, DuckDB, Writer, for_all_groups
from ..state.spec import Factor
from .backend import Backend
from .data import Relation
from .running import Runner

_NAME = r'"(?:[^"]|"")+"|[^.]+'


def expressions(fitted: Backend, newdata: Any, prefix: str) -> Relation:
    fitted.request_for_rows("sql")
    with fitted.turn(newdata) as fitted:
        return fitted.table(
            "lm_sql", newdata=None if newdata is None else fitted.open(newdata, "newdata"), prefix=prefix
        )


def select(fitted: Backend, table: str, dialect: str, newdata: Any) -> str:
    if not isinstance(table, str) or not re.fullmatch(rf"({_NAME})(\.({_NAME}))*", table):
        raise LmError(f"to_sql takes the name of a table, such as 'shop.sales', and not {shorten(repr(table))}.")
    with fitted.turn(newdata) as fitted:
        return _select(fitted, table, dialect, newdata)


def _select(fitted: Backend, table: str, dialect: str, newdata: Any) -> str:
    request = fitted.request_for_rows("to_sql")
    fitting = fitted.fitting
    data = None if newdata is None else fitted.open(newdata, "newdata")
    call = Call.of("lm_sql", {"models": fitting, "newdata": data})
    rows = data or (fitting.scan.source if fitting.scan else None)
    runner = Runner.of(rows) if rows else Runner(fitted.con)
    scan_for = runner.answer(scored_scan(replace(call, request=request), fitting))

    columns = [(name, key.sql_type) for name, key in fitting.keys]
    columns += fitting.schema.columns if fitting.schema else ()
    columns += [column for part in fitted.fit.parts for column in scan_for(part.spec).source.schema.columns]
    known = rows.schema if rows else fitting.schema
    has_old = bool(known and known.get("predicted"))

    def prediction(written: Dialect) -> str:
        @cache
        def writer(position: int) -> Writer:
            part = fitted.fit.parts[position]
            return Writer(part, scan_for(part.spec), written)

        def writer_of(part: Part) -> Writer:
            return writer(next(i for i, each in enumerate(fitted.fit.parts) if each is part))

        with np.errstate(all="ignore"):
            return for_all_groups(fitted.fit, fitting.keys, writer_of, written)

    if dialect == "duckdb":
        path = _path(table, identifier)
        sql = prediction(DuckDB())
        if fitted.bound and fitted.bound.computed_keys:  # each group's own expression knows only its terms' settings
            sql = guarded(sql, fitted.bound.spec.settings)
        return f"SELECT source.* NOT ILIKE 'predicted', {sql} AS predicted\nFROM {path} source"

    from ..scoring.dialects import ALIAS, PERHAPS_COLLATED, Foreign, collated_columns

    if rows:
        columns += runner.answer(collated_columns(rows.sql, rows.schema))
    else:
        columns += [(name, PERHAPS_COLLATED) for name in _of_unknown_collation(fitted, Schema(tuple(columns)))]
    foreign = Foreign(dialect, Schema(tuple(columns)))
    kept = f"{ALIAS}.*"
    path = _path(table, foreign.identifier)
    if has_old and data:
        names = (name for name in data.schema.names if name.lower() != "predicted")
        kept = ", ".join(f"{ALIAS}.{foreign.identifier(name)}" for name in names)
    elif has_old:
        raise LmError(
            f"The fitted rows have a column called predicted, and {dialect} must list a table's other columns to "
            "replace it. Give newdata: a table with the columns of the one to score, which need have no rows."
        )
    elif dialect == "sqlite":  # Others refuse a name that two columns have. SQLite takes the first, so here it stops.
        path = f"(SELECT {ALIAS}.* FROM {path} {ALIAS} JOIN (SELECT 1 AS predicted) ON predicted = 1)"
    return f"SELECT {kept}, {foreign.unless_text(prediction(foreign))} AS predicted\nFROM {path} {ALIAS}"


def _of_unknown_collation(fitted: Backend, schema: Schema) -> list[str]:
    """A model records only the collations of its keys, and of the columns that are factors as they stand."""
    plain = {named(name).key for name, key in fitted.fitting.keys if key.type.family == "text"}
    for part in fitted.fit.parts:
        factors = (each for each in part.spec.variables if isinstance(each, Factor))
        plain |= {each.argument for each in factors if each.type.family == "text"}
    return [name for name, sql_type in schema.columns if sql_type == "VARCHAR" and named(name).key not in plain]


def _path(table: str, quoted: Callable[[str], str]) -> str:
    return ".".join(quoted(_unquoted(name)) for name in re.findall(_NAME, table))


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', name) else name
