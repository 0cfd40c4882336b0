"""A model's tables and fitted rows for one group, under names that cannot clash with the data's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from duckdb import ColumnExpression, ConstantExpression, Expression
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ...binding.quoting import identifier
from ...catalog.kinds import Need, lacking
from ...errors import LmError, listing, nearest, shorten
from ...kernels.simd import Array
from ...state.spec import Factor, Spec
from ..backend import Backend
from ..data import Relation

_NUMBERS = {"float", "double", "decimal"} | {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}


def renamed(table: Relation, prefix: str) -> Relation:
    """Computed columns lose their prefix, and those before them become c0, c1 and so on."""
    return table.project(
        ", ".join(
            f"{identifier(name)} AS {name.removeprefix(prefix) if name.startswith(prefix) else f'c{i}'}"
            for i, name in enumerate(table.columns)
        )
    )


def chosen_terms(table: Relation, terms: str | Sequence[str] | None, most: int) -> list[str]:
    in_order = table.project("term, row_number() OVER () AS place").aggregate("term, min(place) AS first")
    known = [name for name, _ in in_order.order("first ASC").fetchall()]
    if terms is None:
        terms = [name for name in known if name != "(Intercept)"] or known
    names = [terms] if isinstance(terms, str) else list(terms)
    for name in names:
        if name not in known:
            raise LmError(f"There is no coefficient named {shorten(name)}. {nearest(name, known, 'coefficients')}")
    if not names:
        raise LmError("There are no coefficients to plot.")
    if len(names) > most:
        raise LmError(f"{len(names):,} coefficients do not fit in one figure. Choose up to {most} with terms=.")
    return names


def key_text(count: int) -> str:
    """SQL for the name of a row's group, in a renamed table."""
    return " || ', ' || ".join(f"coalesce(c{i}::VARCHAR, 'NULL')" for i in range(count))


def numbers(table: Relation) -> list[Array]:
    """The columns, with NaN for NULL."""
    return [np.ma.filled(column.astype(float), np.nan) for column in table.fetchnumpy().values()]


@dataclass(frozen=True)
class Group:
    """One fitted model among a fit's groups, or the only one."""

    title: str
    rank: int
    conditions: list[Expression]
    dispersion: float | None = None  # of a generalised linear model

    @staticmethod
    def of(model: Backend, group: Any) -> "Group":
        keys = model.group_by
        prefix = model.prefix()
        summary = renamed(model.table(model.functions.summary, prefix=prefix), prefix)
        values = _values(keys, group)
        if keys and group is None:
            raise LmError(f"This fit has a model for each group. Say which to plot with group=. {_some(summary, keys)}")
        name = ", ".join(f"{key} = {'NULL' if v is None else v}" for key, v in zip(keys, values, strict=True))
        columns = f"rank, fit_status, {'dispersion' if model.family else 'NULL'}"
        try:
            conditions = [_equals(ColumnExpression(f"c{i}"), value) for i, value in enumerate(values)]
            found = _filtered(summary, conditions).project(columns).fetchall()
        except (duckdb.ConversionException, duckdb.BinderException, duckdb.InvalidInputException):
            found = []  # a value that the key's type cannot hold
        if not found:
            raise LmError(f"There is no group with {shorten(name)}. {_some(summary, keys)}")
        rank, status, dispersion = found[0]
        if rank is None:
            raise LmError(f"There is no fit to plot for {shorten(name or model.formula)}: its fit_status is {status}.")
        return Group(f"{model.formula}  ({name})" if keys else model.formula, rank, conditions, dispersion)

    def rows(self, table: Relation) -> Relation:
        """This group's part of a renamed table."""
        return _filtered(table, self.conditions)


def _values(keys: list[str], group: Any) -> Sequence[Any]:
    if group is None:
        return []
    if not keys:
        raise LmError("This fit has no groups, so leave group= out.")
    if isinstance(group, Mapping):
        by_name = {str(name).lower(): value for name, value in group.items()}
        if set(by_name) == {key.lower() for key in keys}:
            return [by_name[key.lower()] for key in keys]
    elif len(values := group if isinstance(group, tuple | list) else [group]) == len(keys):
        return values
    raise LmError(f"group= needs one value for each of {listing(keys)}: a tuple in that order, or a dict by name.")


def _equals(key: Expression, value: Any) -> Expression:
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return key.isnull() if value is None else key == ConstantExpression(value)


def _filtered(table: Relation, conditions: list[Expression]) -> Relation:
    for condition in conditions:
        table = table.filter(condition)
    return table


def _some(summary: Relation, keys: list[str]) -> str:
    names = [name for (name,) in summary.limit(9).project(key_text(len(keys))).fetchall()]
    return f"The groups of {listing(keys)} are: {listing(f'({n})' if len(keys) > 1 else n for n in names) or 'none'}."


@dataclass(frozen=True)
class Column:
    name: str
    sql: str  # its name in the renamed table
    type: str

    @property
    def is_time(self) -> bool:
        return self.type.startswith(("date", "timestamp"))

    @property
    def is_continuous(self) -> bool:
        return self.is_time or self.type in _NUMBERS

    @property
    def position(self) -> str:
        """SQL for its place on an axis. matplotlib counts time in days from 1970."""
        return f"epoch({self.sql}) / 86400" if self.is_time else f"{self.sql}::DOUBLE"

    def format_axis(self, axes: Axes) -> None:
        if self.is_time:
            locator = AutoDateLocator(maxticks=8)
            axes.xaxis.set_major_locator(locator)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


@dataclass(frozen=True)
class FittedRows:
    table: Relation
    numbered: Relation  # with `input_row`, the place in the input, which is slower to read
    columns: dict[str, Column]  # by name in lower case, the group keys first

    @staticmethod
    def of(model: Backend, group: Group, names: Sequence[str], data: Any) -> "FittedRows":
        wanted = list({name.lower(): name for name in (*model.group_by, *names)}.values())
        prefix = model.prefix(*wanted)
        found = model.input_rows(model.functions.residuals, data, wanted, prefix=prefix)
        columns = {name.lower(): Column(found.columns[i], f"c{i}", found.types[i].id) for i, name in enumerate(wanted)}
        table = renamed(found, prefix)
        # Rows are numbered before any is left out. Those with no leverage are incomplete or have weight zero.
        numbered = table.project("*, row_number() OVER () AS input_row")
        is_used = "leverage IS NOT NULL" if has_leverage(model) else "residual IS NOT NULL"
        return FittedRows(group.rows(table).filter(is_used), group.rows(numbered).filter(is_used), columns)

    def column(self, name: str) -> Column:
        return self.columns[name.lower()]


def has_leverage(model: Backend) -> bool:
    return lacking(model.traits, Need.LEVERAGES) is None


def predictors(spec: Spec) -> list[int]:
    """The variables that a prediction needs, which leaves out the response and any instruments."""
    model = spec.model
    in_terms = (i for term in model.terms for i in term.variables)
    return sorted({*in_terms, *model.offsets, *absorbed_variables(spec)}) if spec.reads else []


def absorbed_variables(spec: Spec) -> set[int]:
    """With the b of a lone a^b, which the specification calls unused, but which is read."""
    combined = (i for i, variable in spec.numerics.items() if variable.unit == "unused" and spec.reads[i].keys)
    return {*spec.absorbed_variables, *combined}


def columns_read(spec: Spec, variable: int) -> tuple[str, ...]:
    """With any windows. A number cast from text has its own key before its column's."""
    keys, is_plain = spec.reads[variable]
    return keys[1:] if is_plain and len(keys) > 1 else keys


def interacting(spec: Spec, key: str) -> set[str]:
    """The columns that share a term with this one."""
    terms = [*(term.variables for term in spec.model.terms), *((i,) for i in predictors(spec))]
    read = [{each for i in variables for each in columns_read(spec, i)} for variables in terms]
    return {each for keys in read if key in keys for each in keys}


def is_window(key: str) -> bool:
    return " over (" in key


def factor_columns(spec: Spec) -> list[str]:
    """The columns whose values are the levels of a factor."""
    factors = [spec.reads[i] for i in predictors(spec) if isinstance(spec.variables[i], Factor)]
    return list(dict.fromkeys(each.keys[0] for each in factors if each.is_plain and not is_window(each.keys[0])))
