"""The SQL that computes a formula's variables from covariates, on the reference grid of marginal means."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import LmError
from ..formula.parser import Formula
from ..formula.sqltext import lexemes
from ..formula.tokens import lower_ascii, tokenize
from ..formula.variables import Variable
from ..state.spec import Covariate, Factor, Numeric, Spec
from .builtins import builtins, type_of
from .covariates import held_type
from .expressions import translate
from .factors import categorised
from .quoting import identifier
from .scan import Scan
from .schema import Schema
from .sqltypes import FACTORS, Key, as_key, as_number, base
from .translation import Translation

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
# The spellings of a constant date, with ' for its string.
_DATE_CONSTANTS = (["date", "'"], ["'", "::", "date"], ["cast", "(", "'", "as", "date", ")"])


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
    names = {lower_ascii(token.value): token.value for token in tokenize(formula).tokens if token.is_name}
    columns = (
        (name, types.get(key, "DOUBLE"))
        for key, name in names.items()
        if key in types or not (name in ("T", "F") or key in _CONSTANTS)
    )
    return Schema(tuple(columns))


def bind_grid(formula: Formula, schema: Schema, set_names: Sequence[str], fitted: Spec | None) -> Grid:
    """`set_names` are those in `at`. Only `fitted` can say what a user's macro returns."""
    held = Schema(
        tuple((name, "DOUBLE" if held_type(sql_type) == "DOUBLE" else sql_type) for name, sql_type in schema.columns)
    )
    is_set = set(map(lower_ascii, set_names))
    used = {i for term in formula.terms for i in term}
    found = _Found()
    for i, variable in enumerate(formula.variables):
        span = variable.expression
        is_needed = span.column is None
        if variable.is_factor:
            is_needed = any(token.is_name and lower_ascii(token.value) in is_set for token in span.tokens)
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
    if any(token.text.lower() in _OF_WHOLE_NUMBERS for token in variable.expression.tokens):
        return
    sql = translation.grid_sql
    types = tuple((name, covariate.type) for name, covariate in columns.items())
    # A type may be wrongly assumed, and the variable then goes unused. TRY cannot hold a call of error().
    if fitted is None and type_of(f"TRY({sql})", types):
        sql = f"TRY({sql})"
    sql_type = type_of(sql, types)
    if sql_type is None:
        sql_type = _type_of_macro(variable, fitted)
    elif any(covariate.type == "DATE" for covariate in columns.values()):
        sql, sql_type = _with_fractional_dates(sql, sql_type, columns, variable)
    if sql_type is None:
        return
    sql, sql_type = categorised(variable, sql, sql_type)
    place = len(found.variables)
    if variable.is_factor or (base(sql_type) in FACTORS and not variable.transform and not variable.is_offset):
        found.levels[place] = key = as_key(sql, sql_type, is_factor=True)
        found.variables.append(Factor(variable.label, variable.key, key.type))
    elif number := as_number(sql, sql_type):
        found.numbers[place] = f"CAST({number.sql} AS DOUBLE)"
        found.variables.append(Numeric(variable.label, variable.key))
    else:
        return
    found.columns |= columns
    found.needs.append(frozenset(columns.values()))


def _columns(translation: Translation, schema: Schema) -> dict[str, Covariate]:
    """The covariates in a variable's SQL, by the names that it gives them."""
    columns = {
        name: Covariate(lower_ascii(name), held_type(schema.column(name, "")[1]) or "")
        for name in sorted(translation.grid_columns)
    }
    columns |= {each.column: Covariate(each.key, held_type(each.type) or "") for each in translation.windows}
    for scale in translation.scales:
        if scale.transform.is_learnt:
            columns |= {name: Covariate(name) for name in (scale.centre_column, scale.spread_column)}
    return columns


def _type_of_macro(variable: Variable, fitted: Spec | None) -> str | None:
    tokens = variable.expression.tokens
    called = {token.value.lower() for token, after in itertools.pairwise(tokens) if token.is_name and after.text == "("}
    if fitted is None or called <= builtins().steady | {"i"}:
        return None
    known = next((each for each in fitted.variables if each.key == variable.key), None)
    if isinstance(known, Factor):
        return {"boolean": "BOOLEAN", "text": "VARCHAR"}.get(known.type.family)
    return "DOUBLE" if known and known.unit == "number" else None


def _in_days(name: str) -> str:
    return f"_lm_days_{name}"


def _with_fractional_dates(
    sql: str, sql_type: str, columns: dict[str, Covariate], variable: Variable
) -> tuple[str, str | None]:
    """Arithmetic on dates is done on numbers of days, as in R. Functions of dates take timestamps."""
    dates = [name for name, covariate in columns.items() if covariate.type == "DATE"]
    types = {name: covariate.type for name, covariate in columns.items()}
    if not variable.is_factor and (arithmetic := _on_days(sql, dates)):
        own = type_of(arithmetic, (*types.items(), *((_in_days(name), "DOUBLE") for name in dates)))
        if own and (
            own == sql_type or ((sql_type == "DATE" or held_type(sql_type) == "DOUBLE") and held_type(own) == "DOUBLE")
        ):
            return arithmetic, own
    own = type_of(sql, tuple((types | dict.fromkeys(dates, "TIMESTAMP")).items()))
    if variable.is_factor and sql_type == "DATE" and own:
        return f"CAST({sql} AS DATE)", sql_type
    return sql, sql_type if own == sql_type else None


def _on_days(sql: str, dates: Sequence[str]) -> str | None:
    """The SQL with each date as a number of days, or None if it has other text or times.

    `"d" - DATE '2020-01-01'` becomes `"_lm_days_d" - CAST(DATE '2020-01-01' - DATE '1970-01-01' AS DOUBLE)`.
    """
    found = lexemes(sql)
    words = ["'" if each.kind == "string" else each.text.lower() for each in found]
    pieces = []
    copied = 0  # characters
    at = 0
    while at < len(found):
        first = found[at]
        length = next((len(each) for each in _DATE_CONSTANTS if words[at : at + len(each)] == each), 0)
        end = found[at + max(length, 1) - 1].end
        text = sql[first.start : end]
        if length:
            text = f"CAST({text} - DATE '1970-01-01' AS DOUBLE)"
        elif first.kind == "quoted" and first.value in dates:
            text = identifier(_in_days(first.value))
        elif words[at] in ("'", "date") or words[at].startswith("timestamp"):
            return None
        pieces += [sql[copied : first.start], text]
        copied = end
        at += max(length, 1)
    return "".join(pieces)
