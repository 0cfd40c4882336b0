"""The SQL that computes a formula's variables from covariates, on the reference grid of marginal means."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import LmError
from ..formula.parser import Formula
from ..formula.tokens import folded, tokenize
from ..formula.variables import Variable
from ..state.spec import Covariate, Factor, Numeric, Spec
from .builtins import builtins, type_of
from .covariates import held_type
from .expressions import Translation, translate
from .quoting import identifier
from .scan import Scan
from .schema import Schema
from .sqltypes import FACTORS, Key, as_key, as_number, base

_MICROSECONDS = "CAST({} * 1e6 AS BIGINT)"
# A covariate in its own type, from its number. A mean date is not a whole day, so it is a timestamp.
_RESTORED = {
    "DOUBLE": "{}",
    "DATE": f"system.main.make_timestamp({_MICROSECONDS.format('{} * 86400')})",
    "TIMESTAMP": f"system.main.make_timestamp({_MICROSECONDS})",
    "TIMESTAMPTZ": f"system.main.make_timestamptz({_MICROSECONDS})",
    "TIME": f"TIME '00:00' + system.main.to_microseconds({_MICROSECONDS})",
    "INTERVAL": f"system.main.to_microseconds({_MICROSECONDS})",
}
_CONSTANTS = {"pi", "na", "inf", "true", "false", "null"}
# These give something else for 5.0 than for 5, and a mean is a DOUBLE.
_OF_WHOLE_NUMBERS = {"//", "divide", "||", "concat", "concat_ws", "varchar", "text", "string", "as.character"}
_TEXT = r"'(?:[^']|'')*'"
_DATE_OR_NAME = re.compile(
    rf"""(?P<date>\bDATE\s*{_TEXT}|{_TEXT}\s*::\s*DATE\b|CAST\(\s*{_TEXT} AS DATE\s*\))|{_TEXT}|"(?:[^"]|"")*\"""",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Grid:
    """The variables that can be computed. The scan's one extra column is the number of the row."""

    scan: Scan
    columns: dict[str, Covariate]  # by name
    needs: tuple[frozenset[Covariate], ...]  # for each variable
    is_assumed: bool  # whether the columns' types are, as for a stored model

    def select_list(self) -> str:
        """The columns, from a table whose `_lm_numbers` has the row's number, and then a number for each column."""
        selected = ["_lm_numbers[1] AS _lm_row"]
        for k, (name, covariate) in enumerate(self.columns.items(), 2):
            number = f"_lm_numbers[{k}]"
            selected.append(f"{_RESTORED[covariate.type].format(number)} AS {identifier(name)}")
            if covariate.type == "DATE":
                selected.append(f"{number} AS {identifier(_in_days(name))}")
        return ", ".join(selected)


@dataclass
class _Found:
    variables: list[Numeric | Factor] = field(default_factory=list)
    numbers: dict[int, str] = field(default_factory=dict)
    levels: dict[int, Key] = field(default_factory=dict)
    columns: dict[str, Covariate] = field(default_factory=dict)
    needs: list[frozenset[Covariate]] = field(default_factory=list)


def assumed_schema(formula: str, types: dict[str, str]) -> Schema:
    """For a stored model: any name in its formula may be a column, and is a number unless `types` has it."""
    names = {folded(token.value): token.value for token in tokenize(formula).tokens if token.is_name}
    columns = (
        (name, types.get(key, "DOUBLE"))
        for key, name in names.items()
        if key in types or not (name in ("T", "F") or key in _CONSTANTS)
    )
    return Schema(tuple(columns))


def bind_grid(formula: Formula, schema: Schema, set_names: Sequence[str], fitted: Spec | None) -> Grid:
    """`set_names` are those in `at`. Only `fitted` can say what a user's macro returns."""
    held = Schema(tuple((name, "DOUBLE" if held_type(kind) == "DOUBLE" else kind) for name, kind in schema.columns))
    is_set = set(map(folded, set_names))
    used = {i for term in formula.terms for i in term}
    found = _Found()
    for i, variable in enumerate(formula.variables):
        span = variable.expression
        is_needed = span.column is None
        if variable.is_factor:
            is_needed = any(token.is_name and folded(token.value) in is_set for token in span.tokens)
        if is_needed and (i in used or variable.is_offset):
            try:
                translation = translate(span, held, ())
            except LmError:  # with these types. Whoever needs the variable is told.
                continue
            if variable.is_factor or all(window.key != span.key for window in translation.windows):
                _add(found, variable, translation, held, fitted)
    scan = Scan(Spec(tuple(found.variables), ()), (), found.numbers, found.levels, extra=("_lm_row",))
    return Grid(scan, found.columns, tuple(found.needs), fitted is None)


def _add(found: _Found, variable: Variable, translation: Translation, schema: Schema, fitted: Spec | None) -> None:
    """Adds a variable, unless it cannot be computed from its covariates."""
    columns = _columns(translation, schema)
    if any(covariate.type not in _RESTORED for covariate in columns.values()):
        return
    if any(token.key in _OF_WHOLE_NUMBERS for token in variable.expression.tokens):
        return
    sql = translation.grid_sql
    if fitted is None:  # a type may be wrongly assumed, and the variable then goes unused
        sql = f"TRY({sql})"
    kind = type_of(sql, tuple((name, covariate.type) for name, covariate in columns.items()))
    if kind is None:
        kind = _type_of_macro(variable, fitted)
    elif any(covariate.type == "DATE" for covariate in columns.values()):
        sql, kind = _with_fractional_dates(sql, kind, columns, variable)
    if kind is None:
        return
    place = len(found.variables)
    if variable.is_factor or (base(kind) in FACTORS and not variable.transform and not variable.is_offset):
        found.levels[place] = key = as_key(sql, kind, is_factor=True)
        found.variables.append(Factor(variable.label, variable.key, key.type))
    elif number := as_number(sql, kind):
        found.numbers[place] = f"CAST({number.sql} AS DOUBLE)"
        found.variables.append(Numeric(variable.label, variable.key))
    else:
        return
    found.columns |= columns
    found.needs.append(frozenset(columns.values()))


def _columns(translation: Translation, schema: Schema) -> dict[str, Covariate]:
    """The covariates in a variable's SQL, by the names that it gives them."""
    columns = {
        name: Covariate(folded(name), held_type(schema.column(name, "")[1]) or "")
        for name in sorted(translation.grid_columns)
    }
    columns |= {each.column: Covariate(each.key, held_type(each.type) or "") for each in translation.windows}
    for scale in translation.scales:
        if scale.transform.is_learnt:
            columns |= {name: Covariate(name) for name in (scale.centre_column, scale.spread_column)}
    return columns


def _type_of_macro(variable: Variable, fitted: Spec | None) -> str | None:
    tokens = variable.expression.tokens
    called = {token.key for token, after in itertools.pairwise(tokens) if token.is_name and after.text == "("}
    if fitted is None or called <= builtins().steady | {"i"}:
        return None
    known = next((each for each in fitted.variables if each.key == variable.key), None)
    if isinstance(known, Factor):
        return {"boolean": "BOOLEAN", "text": "VARCHAR"}.get(known.type.family)
    return "DOUBLE" if known and known.unit == "number" else None


def _in_days(name: str) -> str:
    return f"_lm_days_{name}"


def _with_fractional_dates(
    sql: str, kind: str, columns: dict[str, Covariate], variable: Variable
) -> tuple[str, str | None]:
    """Arithmetic on dates is done on numbers of days, as in R. Functions of dates take timestamps."""
    dates = [name for name, covariate in columns.items() if covariate.type == "DATE"]
    renamed = {identifier(name): identifier(_in_days(name)) for name in dates}
    types = {name: covariate.type for name, covariate in columns.items()}

    def in_days(piece: re.Match[str]) -> str:
        return f"CAST({piece[0]} - DATE '1970-01-01' AS DOUBLE)" if piece["date"] else renamed.get(piece[0], piece[0])

    rest = _DATE_OR_NAME.sub(lambda piece: "" if piece["date"] or piece[0][0] == '"' else piece[0], sql)
    if not re.search(r"'|\b(date|timestamp\w*)\b", rest, re.IGNORECASE) and not variable.is_factor:
        arithmetic = _DATE_OR_NAME.sub(in_days, sql)
        own = type_of(arithmetic, (*types.items(), *((_in_days(name), "DOUBLE") for name in dates)))
        if own and (own == kind or ((kind == "DATE" or held_type(kind) == "DOUBLE") and held_type(own) == "DOUBLE")):
            return arithmetic, own
    own = type_of(sql, tuple((types | dict.fromkeys(dates, "TIMESTAMP")).items()))
    if variable.is_factor and kind == "DATE" and own:
        return f"CAST({sql} AS DATE)", kind
    return sql, kind if own == kind else None
