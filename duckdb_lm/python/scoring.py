"""A fitted model as SQL that scores a table without this package."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ..binding.quoting import identifier
from ..binding.schema import Schema
from ..calls.call import Call
from ..calls.recipes.scoring import reading_of
from ..errors import LmError, shorten
from ..model.fit import Part
from ..scoring.writer import Dialect, DuckDB, InverseLink, Writer, for_all_groups
from .data import Relation
from .fitted import Fitted
from .running import Runner

_NAME = r'"(?:[^"]|"")+"|[^.]+'


def expressions(fitted: Fitted, newdata: Any, prefix: str) -> Relation:
    fitted.request_for_rows("sql")
    with fitted.turn(newdata) as fitted:
        return fitted.table(
            "lm_sql", newdata=None if newdata is None else fitted.open(newdata, "newdata"), prefix=prefix
        )


def select(fitted: Fitted, table: str, dialect: str, newdata: Any, inverse_link: InverseLink | None = None) -> str:
    if not isinstance(table, str) or not re.fullmatch(rf"({_NAME})(\.({_NAME}))*", table):
        raise LmError(f"to_sql takes the name of a table, such as 'shop.sales', and not {shorten(repr(table))}.")
    with fitted.turn(newdata) as fitted:
        return _select(fitted, table, dialect, newdata, inverse_link)


def _select(fitted: Fitted, table: str, dialect: str, newdata: Any, inverse_link: InverseLink | None) -> str:
    request = fitted.request_for_rows("to_sql")
    models = fitted.models
    data = None if newdata is None else fitted.open(newdata, "newdata")
    call = Call.of("lm_sql", {"models": models, "newdata": data}, fitted.limits)
    rows = data or models.input
    runner = Runner.of(rows.source) if rows else Runner(fitted.con)
    reading = runner.answer(reading_of(replace(call, request=request), models))

    columns = [(name, key.sql_type) for name, key in models.keys]
    columns += models.schema.columns if models.schema else ()
    columns += [column for part in fitted.fit.parts for column in reading(part.spec)[1].columns]
    written: Dialect = DuckDB()
    quoted = identifier
    alias = "source"
    if dialect != "duckdb":
        from ..scoring.dialects import ALIAS, Foreign, collated_columns

        columns += runner.answer(collated_columns(rows.source.sql, rows.schema)) if rows else ()
        written = Foreign(dialect, Schema(tuple(columns)))
        quoted = written.identifier  # type: ignore[assignment]
        alias = ALIAS

    @cache
    def writer(position: int) -> Writer:
        part = fitted.fit.parts[position]
        return Writer(part, reading(part.spec)[0], written, inverse_link)

    def writer_of(part: Part) -> Writer:
        return writer(next(i for i, each in enumerate(fitted.fit.parts) if each is part))

    with np.errstate(all="ignore"):
        predicted = for_all_groups(fitted.fit, models.keys, writer_of, written)
    path = ".".join(quoted(_unquoted(name)) for name in re.findall(_NAME, table))
    return f"SELECT {alias}.*, {predicted} AS predicted\nFROM {path} {alias}"


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', name) else name
