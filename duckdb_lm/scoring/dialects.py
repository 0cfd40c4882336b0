"""Carries DuckDB's expressions to other databases. What is not known to give the same value there is an error.

An expression is first rewritten to SQL that means one thing everywhere, and sqlglot then spells that. A value is
*final* if the prediction is NULL whenever it is not finite. There NULL may stand for an infinity, as in log(0).
"""

import math
import re
from functools import reduce
from typing import Any, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from ..binding.quoting import identifier, literal
from ..binding.schema import Asking, Question, Schema
from ..binding.sqltypes import NARROW, base, collation_question
from ..errors import LmError, nearest, shorten
from ..formula.transform import double_sql
from .writer import LARGEST, joined

ALIAS = "source"  # of the table. SQLite would take a missing column's bare name for text
COLLATED = "collated text"  # in place of a column's type
PERHAPS_COLLATED = "text of unknown collation"
_NOT_SQL = ("", "dax", "prql", "solr", "tableau")
_WITHOUT_DOUBLES = {  # how each reads a number such as 1.7976931348623157e308
    "oracle": "as a NUMBER, which ends at 1e126",
    "teradata": "only if it has at most 15 digits",
    "materialize": "as a decimal, which ends at 1e39",
    "risingwave": "as a decimal, which ends at 1e29",
}
_WITH_VARIABLES = ("spark", "spark2", "databricks", "hive")  # they replace ${name} before they parse, in quotes too
_WITHOUT_RARE_ESCAPES = (*_WITH_VARIABLES, "snowflake")  # sqlglot writes \a, \f and \v, which they read as letters
_WITH_ESCAPES_IN_NAMES = ("bigquery", "clickhouse")
_NAN_IS_LARGEST = ("postgres", "redshift", "snowflake", "spark", "databricks")
_NAN_IS_UNORDERED = ("bigquery", "trino", "presto", "athena", "clickhouse")
_WITHOUT_NAN = ("sqlite", "mysql", "tsql")
_EXACT_TEXT = ("sqlite", "postgres", "snowflake", "spark", "databricks", "hive", *_NAN_IS_UNORDERED)

_KINDS = dict.fromkeys((*NARROW, "BIGINT"), "integer") | dict.fromkeys(("VARCHAR", "ENUM", "UUID"), "text")
_KINDS |= {"DOUBLE": "real", "DECIMAL": "decimal", "BOOLEAN": "boolean"}
_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")
_NUMBERS = ("integer", "decimal", "real")  # each holds the one before
_ARITHMETIC: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*"}
_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_LOGIC: dict[type, str] = {exp.And: "AND", exp.Or: "OR"}
_Type = exp.DataType.Type
_INTEGER_TYPES = (_Type.TINYINT, _Type.SMALLINT, _Type.INT, _Type.BIGINT)


class _Value(NamedTuple):
    sql: str  # needs no brackets
    kind: str


def collated_columns(source: str, schema: Schema) -> Asking[list[tuple[str, str]]]:
    """With a type that no dialect takes. A schema's own types do not show a collation."""
    names = [name for name, sql_type in schema.columns if sql_type == "VARCHAR"]
    answers = (yield Question(source, tuple(collation_question(identifier(name)) for name in names))) if names else []
    return [(name, COLLATED) for name, answer in zip(names, answers, strict=True) if "1" in answer]


class Foreign:
    """A `Dialect` other than DuckDB's."""

    def __init__(self, name: str, schema: Schema) -> None:
        known = [each.value for each in sqlglot.Dialects if each.value not in _NOT_SQL]
        if name not in known:
            raise LmError(f"There is no dialect {shorten(name)}. {nearest(name, known, 'dialects')}")
        if name in _WITHOUT_DOUBLES:
            raise LmError(
                f"to_sql cannot write valid numbers for {name}, which reads a constant {_WITHOUT_DOUBLES[name]}. "
                "Use predict() here, and copy its rows there."
            )
        self.name = name
        self._schema = schema
        self._carried: dict[tuple[str, bool], str] = {}
        self._loose_numbers: dict[str, None] = {}  # the columns read so far that may hold text in place of a number

    def number(self, sql: str) -> str:
        return self._carry(sql, is_final=True)

    def exact(self, sql: str) -> str:
        return self._carry(sql, is_final=False)

    def double(self, sql: str) -> str:
        return exp.Cast(this=exp.Var(this=sql), to=exp.DataType.build("DOUBLE")).sql(self.name)

    def identifier(self, name: str) -> str:
        self._check_name(name)
        return exp.Identifier(this=name, quoted=True).sql(self.name)

    def unless_text(self, sql: str) -> str:
        """NULL for a row with text such as 'NA' in a column of numbers, which SQLite would count as 0."""
        tests = [f"({x} IS NULL OR {x} = CAST({x} AS NUMERIC))" for x in self._loose_numbers]
        return f"CASE WHEN {joined(' AND ', tests)} THEN {sql} END" if tests else sql

    def _check_name(self, name: str) -> None:
        for dialects, text in ((_WITH_VARIABLES, "${"), (_WITH_ESCAPES_IN_NAMES, "\\")):
            if self.name in dialects and text in name:
                raise LmError(f"{self.name} does not read {text} as part of a name. Rename {shorten(name)}.")

    def _carry(self, sql: str, is_final: bool) -> str:
        if (sql, is_final) not in self._carried:
            try:
                value = self._value(sqlglot.parse_one(_without_catalog(sql), "duckdb"), is_final)
                tree = sqlglot.parse_one(value.sql, "duckdb")
                if self.name in _WITH_VARIABLES:
                    tree = tree.transform(_without_variables)
                self._carried[sql, is_final] = tree.sql(self.name, unsupported_level=ErrorLevel.RAISE)
            except (SqlglotError, RecursionError):
                raise self._refusal(sql) from None
        return self._carried[sql, is_final]

    def _refusal(self, what: Any, cause: str = "") -> LmError:
        text = what if isinstance(what, str) else what.sql("duckdb")
        return LmError(
            f"{self.name} may not compute {shorten(text)} as DuckDB does{': ' + cause if cause else ''}. "
            "Make it a column of numbers in both databases, and fit that."
        )

    def _value(self, node: Any, is_final: bool = False) -> _Value:
        if (number := _constant(node)) is not None:
            return self._constant(node, number)
        if type(node) in _ARITHMETIC:
            return self._arithmetic(node, is_final)
        if type(node) in _COMPARISONS:
            return self._comparison(node)
        if type(node) in _LOGIC:
            left, right = (self._of_kind(each, "boolean").sql for each in (node.this, node.expression))
            return _Value(f"({left} {_LOGIC[type(node)]} {right})", "boolean")
        method = getattr(self, f"_on_{node.key}", None)
        if method is None:
            raise self._refusal(node)
        return method(node, is_final)  # type: ignore[no-any-return]

    def _of_kind(self, node: Any, *kinds: str, is_final: bool = False) -> _Value:
        value = self._value(node, is_final)
        if value.kind not in (*kinds, "null"):
            raise self._refusal(node.parent or node)
        return value

    def _real(self, node: Any, is_final: bool = False) -> str:
        value = self._of_kind(node, *_NUMBERS, is_final=is_final)
        return value.sql if value.kind == "real" else f"CAST({value.sql} AS DOUBLE)"

    def _common_kind(self, node: Any, values: list[_Value]) -> str:
        kinds = {value.kind for value in values} - {"null"}
        if kinds and kinds <= set(_NUMBERS):
            return max(kinds, key=_NUMBERS.index)
        if len(kinds) > 1:
            raise self._refusal(node, "it mixes types")
        return next(iter(kinds), "null")

    def _constant(self, node: Any, number: float) -> _Value:
        if math.isfinite(number):
            if node.find(exp.Cast) or "e" in node.sql().lower():
                return _Value(f"CAST({double_sql(number)} AS DOUBLE)", "real")
            return _Value(
                f"({node.sql()})" if number < 0 else node.sql(), "decimal" if "." in node.sql() else "integer"
            )
        if self.name in _NAN_IS_LARGEST:
            return _Value(f"CAST('{str(number).replace('inf', 'Infinity').replace('nan', 'NaN')}' AS DOUBLE)", "real")
        if self.name == "sqlite" and math.isinf(number):
            return _Value("9e999" if number > 0 else "(-9e999)", "real")
        raise self._refusal(node, "it needs infinity or NaN")

    def _on_literal(self, node: Any, _: bool) -> _Value:
        if self.name not in _EXACT_TEXT:
            raise self._refusal(f"a comparison with {node.sql('duckdb')}", "it may ignore case or trailing spaces")
        if self.name in _WITHOUT_RARE_ESCAPES and set(node.this) & set("\a\f\v"):
            raise self._refusal(f"a comparison with {node.this!r}", "it has no escape for that character")
        return _Value(literal(node.this), "text")

    def _on_null(self, node: Any, _: bool) -> _Value:
        return _Value("NULL", "null")

    def _on_boolean(self, node: Any, _: bool) -> _Value:
        return _Value(node.sql(), "boolean")

    def _on_pi(self, node: Any, _: bool) -> _Value:
        return _Value(f"CAST({double_sql(math.pi)} AS DOUBLE)", "real")

    def _on_paren(self, node: Any, is_final: bool) -> _Value:
        return self._value(node.this, is_final)

    def _on_column(self, node: Any, _: bool) -> _Value:
        found = None if node.table else self._schema.get(node.name)
        if found is None:
            raise self._refusal(node)
        name, sql_type = found
        self._check_name(name)
        if sql_type == PERHAPS_COLLATED:
            raise LmError(
                f"Without its rows, the model does not know whether {shorten(name)} has a collation, which "
                f"{self.name} would not apply. Give newdata: a table with the fitted columns, which need have no rows."
            )
        sql = f"{ALIAS}.{identifier(name)}"
        if self.name == "sqlite" and (sql_type == "FLOAT" or _KINDS.get(base(sql_type)) in (*_NUMBERS, "boolean")):
            self._loose_numbers[sql] = None
            sql = f"({sql} + 0)"  # digits in a TEXT column would compare as text
        if sql_type in _TIMES and self.name == "postgres":
            return _Value(sql, sql_type)
        if sql_type == "FLOAT" and isinstance(node.parent, exp.Cast) and node.parent.to.is_type(_Type.DOUBLE):
            return _Value(f"CAST({sql} AS DOUBLE)", "real")
        kind = _KINDS.get(base(sql_type))
        if kind is None:
            raise self._refusal(node, f"it has type {shorten(sql_type, 40)}")
        return _Value(f"CAST({sql} AS DOUBLE)" if kind == "real" else sql, kind)  # it may hold integers there

    def _on_cast(self, node: Any, is_final: bool) -> _Value:
        to = node.to.this
        if node.this.is_string and self.name == "postgres" and to in (_Type.DATE, _Type.TIMESTAMPNTZ, _Type.TIMESTAMP):
            return _Value(node.sql("duckdb"), "DATE" if to == _Type.DATE else "TIMESTAMP")
        if node.this.is_string and self.name == "postgres" and to == _Type.TIMESTAMPTZ:
            if node.this.name.endswith(("infinity", "+00")):  # others depend on the session's time zone
                return _Value(node.sql("duckdb"), "TIMESTAMP WITH TIME ZONE")
            raise self._refusal(node)
        sql, kind = self._value(node.this, is_final and to == _Type.DOUBLE)
        if kind == "boolean" and to == _Type.BOOLEAN:
            return _Value(sql, kind)
        if kind == "boolean" and to in (_Type.DOUBLE, *_INTEGER_TYPES):
            sql = f"CASE WHEN {sql} THEN 1 WHEN NOT {sql} THEN 0 END"
            kind = "integer"
        if to == _Type.DOUBLE and kind in (*_NUMBERS, "null"):
            return _Value(sql if kind == "real" else f"CAST({sql} AS DOUBLE)", "real")
        if to in _INTEGER_TYPES and kind == "integer":
            return _Value(f"CAST({sql} AS BIGINT)", kind)
        if to == _Type.ENUM and kind == "text" and isinstance(node.this, exp.Case):  # of cut() or listed levels
            return _Value(sql, kind)
        if to in (_Type.TEXT, _Type.VARCHAR) and kind in ("text", "integer"):
            return _Value(f"CAST({sql} AS VARCHAR)", "text")
        raise self._refusal(node)

    def _arithmetic(self, node: Any, is_final: bool) -> _Value:
        left, right = (self._of_kind(each, *_NUMBERS, is_final=is_final) for each in (node.this, node.expression))
        kind = self._common_kind(node, [left, right])
        if kind == "decimal" and not is_final and self.name != "postgres":
            raise self._refusal(node, "it may round decimals")
        return _Value(f"({left.sql} {_ARITHMETIC[type(node)]} {right.sql})", kind)

    def _on_neg(self, node: Any, is_final: bool) -> _Value:
        sql, kind = self._of_kind(node.this, *_NUMBERS, is_final=is_final)
        return _Value(f"(- {sql})", kind)

    def _on_abs(self, node: Any, is_final: bool) -> _Value:
        sql, kind = self._of_kind(node.this, *_NUMBERS, is_final=is_final)
        return _Value(f"abs({sql})", kind)

    def _on_div(self, node: Any, is_final: bool) -> _Value:
        if not is_final and not _constant(node.expression):
            raise self._refusal(node, "a division by zero has no value there")
        return _Value(f"({self._real(node.this, is_final)} / nullif({self._real(node.expression)}, 0))", "real")

    def _on_mod(self, node: Any, _: bool) -> _Value:
        left, right = (self._of_kind(each, "integer").sql for each in (node.this, node.expression))
        if not _constant(node.expression):
            raise self._refusal(node, "a division by zero has no value there")
        return _Value(f"({left} % {right})", "integer")

    def _on_ln(self, node: Any, is_final: bool) -> _Value:
        x = self._real(node.this, is_final)
        if (_constant(node.this) or 0) > 0:
            return _Value(f"ln({x})", "real")
        at_zero = "" if is_final else f" WHEN {x} = 0 THEN {self._constant(node, -math.inf).sql}"
        return _Value(f"CASE WHEN {x} > 0 THEN ln({x}){at_zero} END", "real")

    def _on_log(self, node: Any, is_final: bool) -> _Value:
        """log2() and log10()."""
        radix = _constant(node.this) if node.expression else None
        if radix not in (2, 10):
            raise self._refusal(node)
        natural = self._on_ln(exp.Ln(this=node.expression.copy()), is_final)
        return _Value(f"({natural.sql} / {double_sql(math.log(radix))})", "real")

    def _on_sqrt(self, node: Any, is_final: bool) -> _Value:
        x = self._real(node.this, is_final)
        return _Value(f"CASE WHEN {x} >= 0 THEN sqrt({x}) END", "real")

    def _on_exp(self, node: Any, is_final: bool) -> _Value:
        """Some databases stop at an overflow or an underflow."""
        x = self._real(node.this)
        if not is_final:
            raise self._refusal(node, "an overflow has no value there")
        return _Value(f"CASE WHEN {x} < -745 THEN 0e0 WHEN {x} <= 709.782712893384 THEN exp({x}) END", "real")

    def _on_sin(self, node: Any, _: bool) -> _Value:
        x = self._real(node.this, is_final=True)  # an infinity gives NaN
        return _Value(f"CASE WHEN abs({x}) <= {LARGEST} THEN {node.key}({x}) END", "real")

    _on_cos = _on_sin

    def _on_pow(self, node: Any, is_final: bool) -> _Value:
        power = _constant(node.expression)
        is_polynomial = power is not None and power > 0 and power.is_integer()
        if not power or not math.isfinite(power) or not (is_polynomial or is_final):
            raise self._refusal(node, "powers differ at zero and below")
        x = self._real(node.this, is_final and power > 0)
        sql = f"power({x}, {double_sql(power)})"
        domain = "<> 0" if power.is_integer() else ">= 0" if power > 0 else "> 0"
        return _Value(sql if is_polynomial else f"CASE WHEN {x} {domain} THEN {sql} END", "real")

    def _on_greatest(self, node: Any, _: bool) -> _Value:
        """DuckDB's skips NULL and not NaN, so an argument must not have had its NaN turned into NULL here."""
        arguments = [node.this, *node.expressions]
        if any(each.find(exp.Func) and not isinstance(each.unnest(), exp.Nullif | exp.Cast) for each in arguments):
            raise self._refusal(node)
        values = [self._of_kind(each, *_NUMBERS) for each in arguments]
        operator = ">=" if isinstance(node, exp.Greatest) else "<="

        def better(a: str, b: str) -> str:
            return f"CASE WHEN {b} IS NULL OR {a} {operator} {b} THEN {a} ELSE {b} END"

        return _Value(reduce(better, (value.sql for value in values)), self._common_kind(node, values))

    _on_least = _on_greatest

    def _on_nullif(self, node: Any, is_final: bool) -> _Value:
        if not math.isnan(_constant(node.expression) or 0):
            values = [self._value(node.this), self._value(node.expression)]
            self._common_kind(node, values)
            return _Value(f"nullif({values[0].sql}, {values[1].sql})", values[0].kind)
        return self._without_nan(node, self._real(node.this, is_final))

    def _without_nan(self, node: Any, x: str) -> _Value:
        if self.name in _WITHOUT_NAN:
            return _Value(x, "real")
        if self.name in _NAN_IS_UNORDERED:
            return _Value(f"CASE WHEN {x} = {x} THEN {x} END", "real")
        return _Value(f"nullif({x}, {self._constant(node, math.nan).sql})", "real")

    def _comparison(self, node: Any) -> _Value:
        left = self._value(node.this)
        if isinstance(node, exp.GT) and node.expression == exp.false() and left.kind == "boolean":
            return left
        if isinstance(node, exp.NEQ) and left.kind == "real" and node.expression == exp.Literal.string("nan"):
            return _Value(f"({self._without_nan(node, left.sql).sql} IS NOT NULL)", "boolean")
        right = self._value(node.expression)
        if self._common_kind(node, [left, right]) == "text" and not isinstance(node, exp.EQ | exp.NEQ):
            raise self._refusal(node, "the order of text depends on a collation")
        if left.kind == "text" and self.name not in _EXACT_TEXT:
            raise self._refusal(node, "it may ignore case or trailing spaces")
        return _Value(f"({left.sql} {_COMPARISONS[type(node)]} {right.sql})", "boolean")

    def _on_in(self, node: Any, _: bool) -> _Value:
        if not node.expressions:
            raise self._refusal(node)
        values = [self._value(each) for each in (node.this, *node.expressions)]
        self._common_kind(node, values)
        return _Value(f"({values[0].sql} IN ({', '.join(value.sql for value in values[1:])}))", "boolean")

    def _on_between(self, node: Any, _: bool) -> _Value:
        x, low, high = (self._of_kind(node.args[name], *_NUMBERS).sql for name in ("this", "low", "high"))
        return _Value(f"({x} BETWEEN {low} AND {high})", "boolean")

    def _on_not(self, node: Any, _: bool) -> _Value:
        return _Value(f"(NOT {self._of_kind(node.this, 'boolean').sql})", "boolean")

    def _on_is(self, node: Any, _: bool) -> _Value:
        if not isinstance(node.expression, exp.Null):
            raise self._refusal(node)
        return _Value(f"({self._value(node.this).sql} IS {'NOT ' if node.args.get('negate') else ''}NULL)", "boolean")

    def _on_coalesce(self, node: Any, _: bool) -> _Value:
        values = [self._value(each) for each in (node.this, *node.expressions)]
        return _Value(f"coalesce({', '.join(value.sql for value in values)})", self._common_kind(node, values))

    def _on_if(self, node: Any, is_final: bool) -> _Value:
        return self._choice(node, [node.this], [node.args["true"]], node.args.get("false"), is_final)

    def _on_case(self, node: Any, is_final: bool) -> _Value:
        branches = node.args["ifs"]
        if branches[0].args["true"].name.lower() == "error":  # a call on which R and DuckDB may differ
            raise self._refusal(node.args.get("default") or node)
        tests = [each.this for each in branches]
        if node.this:
            tests = [exp.EQ(this=node.this.copy(), expression=test.copy()) for test in tests]
        return self._choice(node, tests, [each.args["true"] for each in branches], node.args.get("default"), is_final)

    def _choice(self, node: Any, tests: list[Any], results: list[Any], default: Any, is_final: bool) -> _Value:
        values = [self._value(each, is_final) for each in (*results, default or exp.Null())]
        pairs = zip(tests, values, strict=False)
        branches = " ".join(f"WHEN {self._of_kind(test, 'boolean').sql} THEN {value.sql}" for test, value in pairs)
        kind = self._common_kind(node, values)
        sql = f"CASE {branches} ELSE {values[-1].sql} END"
        return _Value(f"CAST({sql} AS DOUBLE)" if kind == "real" else sql, kind)

    def _on_timetounix(self, node: Any, _: bool) -> _Value:
        """epoch(). Only PostgreSQL has values of these kinds."""
        x = self._of_kind(node.this, *_TIMES).sql
        return _Value(f"CASE WHEN isfinite({x}) THEN CAST(EXTRACT(EPOCH FROM {x}) AS DOUBLE) END", "real")

    def _on_year(self, node: Any, _: bool) -> _Value:
        x = self._of_kind(node.this, "DATE", "TIMESTAMP").sql
        return _Value(f"CASE WHEN isfinite({x}) THEN CAST(EXTRACT({node.key} FROM {x}) AS BIGINT) END", "integer")

    _on_quarter = _on_month = _on_day = _on_year


def _without_catalog(sql: str) -> str:
    """Calls of `system.main.ln` become calls of `ln`, which sqlglot knows."""
    tokens = sqlglot.tokenize(sql, "duckdb")
    for token in reversed(tokens):
        if sql.startswith("system.main.", token.start):
            sql = sql[: token.start] + sql[token.start :].removeprefix("system.main.")
    return sql


def _without_variables(node: Any) -> Any:
    """'a${b}' becomes concat('a$', '{b}')."""
    if not (isinstance(node, exp.Literal) and "${" in node.this):
        return node
    pieces = re.split(r"(?<=\$)(?=\{)", node.this)
    return exp.Anonymous(this="concat", expressions=[exp.Literal.string(piece) for piece in pieces])


def _constant(node: Any) -> float | None:
    """The value of a number as it was written, perhaps with a sign, brackets or a cast to DOUBLE."""
    if isinstance(node, exp.Paren):
        return _constant(node.this)
    if isinstance(node, exp.Neg):
        number = _constant(node.this)
        return None if number is None else -number
    if type(node) is exp.Cast and node.to.is_type(_Type.DOUBLE, _Type.FLOAT) and node.this.is_string:
        try:
            number = float(node.this.name)
        except ValueError:
            return None
        return number if node.to.is_type(_Type.DOUBLE) or not math.isfinite(number) else None
    if type(node) is exp.Cast and node.to.is_type(_Type.DOUBLE):
        return _constant(node.this)
    return float(node.this) if isinstance(node, exp.Literal) and not node.is_string else None
