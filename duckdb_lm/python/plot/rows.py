"""One group's fitted rows, with their residuals and some of the data's columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from ...catalog.kinds import Need, lacking
from ...state.spec import Factor, Spec
from ..backend import Backend
from ..data import Relation
from .tables import Group, renamed

_NUMBERS = {"float", "double", "decimal"} | {
    sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint", "hugeint")
}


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
class Rows:
    table: Relation
    numbered: Relation  # with `input_row`, the place in the input, which is slower to read
    columns: dict[str, Column]  # by name in lower case, the group keys first

    @staticmethod
    def of(model: Backend, group: Group, names: Sequence[str], data: Any) -> "Rows":
        wanted = list({name.lower(): name for name in (*model.group_by, *names)}.values())
        prefix = model.prefix(*wanted)
        found = model.input_rows(model.functions.residuals, data, wanted, prefix=prefix)
        columns = {name.lower(): Column(found.columns[i], f"c{i}", found.types[i].id) for i, name in enumerate(wanted)}
        table = renamed(found, prefix)
        # Rows are numbered before any is left out. Those with no leverage are incomplete or have weight zero.
        numbered = table.project("*, row_number() OVER () AS input_row")
        is_used = "leverage IS NOT NULL" if has_leverage(model) else "residual IS NOT NULL"
        return Rows(group.rows(table).filter(is_used), group.rows(numbered).filter(is_used), columns)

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
