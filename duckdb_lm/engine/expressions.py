"""A formula's variable as DuckDB SQL that computes what R would. The only user of sqlglot's parser.

`exp(-x^2) + log(Sepal.Length, 2)` becomes `exp(-(pow(x, 2))) + ln("Sepal.Length") / ln(2)`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import sqlglot
from sqlglot import exp

from ..errors import LmError
from ..formula.tokens import Span
from ..formula.variables import called, read_transform
from .builtins import builtins
from .quoting import identifier
from .schema import Schema
from .sqltypes import NARROW, NUMBERS, base

Node = Any
_BREAKS = {"(", ")", ",", "+", "-", "*", "/", "^", "<", ">", "<=", ">=", "=", "==", "<>", "!=", "::", "%", ""}
_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Pow, exp.Neg, exp.Mod)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_NEEDS_INTEGERS = (exp.IntDiv, exp.Bracket, exp.Interval, exp.WindowSpec, exp.Subquery, exp.Order, exp.DPipe)
_BITWISE = (exp.BitwiseAnd, exp.BitwiseOr, exp.BitwiseLeftShift, exp.BitwiseRightShift)
_TAKES_DOUBLES = (
    exp.Sqrt,
    exp.Abs,
    exp.Exp,
    exp.Ln,
    exp.Sign,
    exp.Floor,
    exp.Ceil,
    exp.Case,
    exp.If,
    exp.Cast,
    exp.Coalesce,
)
_R_AGGREGATES = ("sd", "var", "iqr", "rank", "cumsum", "diff")


def _extreme(function: str) -> Callable[..., str]:
    """DuckDB's least and greatest skip missing values, and R's do not."""

    def write(*values: str) -> str:
        missing = " OR ".join(f"{x} IS NULL OR TRY_CAST({x} AS DOUBLE) = 'nan'" for x in values)
        return f"CASE WHEN {missing} THEN NULL ELSE {function}({', '.join(values)}) END"

    return write


def _log(x: str, base: str | None = None) -> str:
    return f"system.main.ln({x})" + (f" / system.main.ln({base})" if base else "")


def _log1p(x: str) -> str:
    rounded = f"(1e0 + {x})"  # the ratio corrects for that rounding
    return f"CASE WHEN {rounded} IN (1, 'inf'::DOUBLE) THEN {x} ELSE {_log(rounded)} * ({x} / ({rounded} - 1)) END"


def _scale(x: str, center: bool | float, scale: bool | float) -> str:
    """Inside another expression R does not keep scale()'s constants, so a window does the same."""
    centred = f"({x} - {f'avg({x}) OVER ()' if center is True else float(center)})"
    if scale is not True:
        return f"{centred} / {float(scale) or 1.0}"
    if center is True:
        return f"{centred} / stddev_samp({x}) OVER ()"
    return f"{centred} / sqrt(sum({centred} * 1e0 * {centred}) OVER () / (count({x}) OVER () - 1))"


_R_FUNCTIONS: dict[str, Callable[..., str]] = {
    "i": lambda x: x,
    "log": _log,
    "log1p": _log1p,
    "log2": lambda x: f"system.main.log2({x})",
    "log10": lambda x: f"system.main.log10({x})",
    "pow": lambda x, y: f"system.main.pow({x}, {y})",
    "power": lambda x, y: f"system.main.pow({x}, {y})",
    "ifelse": lambda test, yes, no: f"CASE WHEN {test} THEN {yes} WHEN NOT {test} THEN {no} END",
    "pmin": _extreme("least"),
    "pmax": _extreme("greatest"),
    "is.na": lambda x: f"{x} IS NULL OR coalesce(TRY_CAST({x} AS DOUBLE) = 'nan', false)",
    "as.numeric": lambda x: f"CAST({x} AS DOUBLE)",
}
_MARK = "r:"
_OUTERMOST = ("factor", "as.factor", "ordered", "relevel", "poly", "offset")


@dataclass(frozen=True)
class Translation:
    sql: str
    columns: frozenset[str]
    is_windowed: bool


def translate(span: Span, schema: Schema, partition: tuple[str, ...]) -> Translation:
    """`partition` has the group keys, which every window is also partitioned by."""
    try:
        tree = sqlglot.parse_one(f"SELECT {_respell(span, schema)} AS v", read="duckdb")
        if (
            not isinstance(tree, exp.Select)
            or len(tree.expressions) != 1
            or tree.args.get("from")
            or tree.args.get("from_")
        ):
            raise sqlglot.errors.ParseError("not one expression")
        translator = _Translator(span, schema, partition)
        sql = translator.write(tree.expressions[0].this)
    except sqlglot.errors.SqlglotError:
        raise span.error("This is not a valid expression. Check its operators and commas.") from None
    except RecursionError:
        raise span.error("This expression is too deeply nested, or too long. Compute it in the data's query.") from None
    return Translation(f"({sql})", frozenset(translator.columns), translator.is_windowed)


def _respell(span: Span, schema: Schema) -> str:
    """Writes R's names and operators as SQL's. R's functions get marked names, which sqlglot leaves alone."""
    tokens, words, i = span.tokens, [], 0
    while i < len(tokens):
        token, lower = tokens[i], tokens[i].text.lower()
        before, after = tokens[i - 1].text if i else "", tokens[i + 1].text if i + 1 < len(tokens) else ""
        word = token.text
        if token.kind == "name" and after == "(" and before != ".":
            call = span[i : i + 1 + tokens[i + 1].length]
            if lower in _OUTERMOST:
                raise call.error(
                    f"{word}() must stand alone as a predictor, not inside an expression or as the response."
                )
            if called(call) == "scale":
                argument, transform = read_transform(call)
                word, i = (
                    f"({_scale(f'({_respell(argument, schema)})', transform.center, transform.scale)})",
                    i + len(call.tokens) - 1,
                )
            elif lower == "c" and before == "%in%":
                word = ""
            elif lower in _R_FUNCTIONS:
                word = identifier(_MARK + lower)
        elif token.kind == "quoted" or (
            token.kind == "name" and before != "::" and schema.get(word) and ("." in word or {before, after} <= _BREAKS)
        ):
            word = identifier(token.value)
        elif lower == "pi" and not schema.get(word):
            word = "pi()"
        elif lower == "base" and after == "=" and before == ",":
            word, i = "", i + 1
        elif word in ("%%", "%/%"):
            raise span.error("In SQL the remainder is x % y, and whole-number division is x // y.", i)
        words.append({"%in%": "IN", "!": "NOT", "**": "^"}.get(word, word))
        i += 1
    return " ".join(words)


class _Translator:
    def __init__(self, span: Span, schema: Schema, partition: tuple[str, ...]) -> None:
        self._span, self._schema, self._partition = span, schema, partition
        self.columns: set[str] = set()
        self.is_windowed = False

    def write(self, root: Node) -> str:
        holder = exp.Paren(this=root)
        nodes = list(holder.walk(bfs=False, prune=lambda node: isinstance(node, exp.Query)))
        for node in nodes:
            self._check(node)
        for node in reversed(nodes):  # children first
            if isinstance(node, exp.Pow) and not isinstance(node.parent, exp.Pow):
                _reassociate(node)
        for node in reversed(list(holder.walk(bfs=False, prune=lambda node: isinstance(node, exp.Query)))):
            self._rewrite(node)
        return str(holder.this.sql("duckdb"))

    def _error(self, problem: str, word: str = "") -> LmError:
        places = (i for i, token in enumerate(self._span.tokens) if token.value.lower() == word.lower())
        return self._span.error(problem, next(places, 0))

    def _type(self, node: Node) -> str:
        node = node.unnest()
        found = self._schema.get(node.name) if isinstance(node, exp.Column) and not node.table else None
        return base(found[1]) if found else ""

    def _check(self, node: Node) -> None:
        if isinstance(node, exp.Column):
            first = node.parts[0]
            if found := self._schema.get(first.name):
                self.columns.add(found[0])
            elif not node.find_ancestor(exp.Lambda, exp.Comprehension):
                name = ".".join(part.name for part in node.parts)
                hint = " Text goes in single quotes, doubled inside the formula's own." * bool(first.args.get("quoted"))
                raise self._error(self._schema.missing(name) + hint, name)
        elif isinstance(node, exp.Bracket) and self._type(node.this) in (*NUMBERS, "DATE", "TIMESTAMP", "BOOLEAN"):
            raise self._error(
                "Rows have no positions in SQL. For the previous row, write lag(x) OVER (ORDER BY time).", "["
            )
        elif isinstance(node, exp.BitwiseAnd | exp.BitwiseOr) and (
            any(self._is_condition(side) for side in (node.left, node.right))
            or (isinstance(node.parent, _COMPARISONS) and isinstance(node.parent.parent, _COMPARISONS))
        ):
            raise self._error(
                "In SQL, conditions are joined by AND and OR.", "&" if isinstance(node, exp.BitwiseAnd) else "|"
            )
        elif isinstance(node, exp.Placeholder | exp.Parameter | exp.Columns):
            raise self._error("A formula cannot hold parameters or COLUMNS(). Use . for all columns.")
        elif isinstance(node, exp.Func) and not self._is_window_function(node):
            name = (node.name if isinstance(node, exp.Anonymous) else node.sql("duckdb").split("(")[0]).lower()
            if name in ("lag", "lead"):
                raise self._error(f"{name}() needs an order, as in {name}(x) OVER (ORDER BY time).", name)
            maybe = isinstance(node, exp.Anonymous | exp.AggFunc) and not _r_function(node)
            if maybe and (name in _R_AGGREGATES or name in builtins().aggregates):
                raise self._error(
                    f"{name}() is an aggregate, and a variable needs a value for each row. To centre or "
                    "standardise, use scale(x). Otherwise use a window, as in avg(x) OVER ().",
                    name,
                )

    def _is_window_function(self, node: Node) -> bool:
        while isinstance(node.parent, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
            node = node.parent
        return isinstance(node.parent, exp.Window) and node.arg_key == "this"

    def _is_condition(self, node: Node) -> bool:
        return isinstance(node.unnest(), exp.Predicate | exp.Not | exp.And | exp.Or) or self._type(node) == "BOOLEAN"

    def _rewrite(self, node: Node) -> None:
        if isinstance(node, exp.Window):
            self.is_windowed = True
            keys = [exp.column(name, quoted=True) for name in self._partition]
            node.set("partition_by", keys + (node.args.get("partition_by") or []))
        elif name := _r_function(node):
            try:
                sql = _R_FUNCTIONS[name](*(f"({each.sql('duckdb')})" for each in node.expressions))
            except TypeError:
                raise self._error(f"{name}() has the wrong number of arguments.", name) from None
            if len(sql) > 1_000_000:
                raise RecursionError
            node.replace(exp.Paren(this=exp.Var(this=sql)))
        elif isinstance(node, _ARITHMETIC):
            self._widen(node)

    def _widen(self, node: Node) -> None:
        """Counts conditions as 0 and 1, and keeps integers from overflowing."""
        sides = [side for side in (node.this, node.args.get("expression")) if side is not None]
        may_widen = self._may_widen(node)
        for side in sides:
            wider = "INTEGER" if self._is_condition(side) else None
            if may_widen and isinstance(node, exp.Add | exp.Sub | exp.Neg):
                wider = (
                    "BIGINT" if self._type(side) in NARROW else "HUGEINT" if self._type(side) == "UBIGINT" else wider
                )
            if wider:
                side.replace(exp.cast(side.copy(), wider))
        if may_widen and isinstance(node, exp.Mul | exp.Div) and "DOUBLE" not in map(self._type, sides):
            node.set("this", exp.Mul(this=exp.Literal.number("1e0"), expression=node.this))

    def _may_widen(self, node: Node) -> bool:
        """Not where DuckDB needs the integer: in a subscript, a bit operation, a function's argument, or added to a date."""
        while node is not None:
            if isinstance(node, (*_NEEDS_INTEGERS, *_BITWISE)):
                return False
            if isinstance(node, exp.Add | exp.Sub) and any(map(self._is_date, (node.left, node.right))):
                return False
            if (
                isinstance(node, exp.Func)
                and not isinstance(node, (*_TAKES_DOUBLES, exp.Binary))
                and not _r_function(node)
            ):
                return False
            node = node.parent
        return True

    def _is_date(self, node: Node) -> bool:
        node = node.unnest()
        if isinstance(node, exp.Add | exp.Sub):
            return self._is_date(node.left) != self._is_date(node.right)
        if isinstance(node, exp.Cast):
            return bool(node.to.is_type("date"))
        return self._type(node) == "DATE" or isinstance(node, exp.CurrentDate | exp.DateFromParts | exp.LastDay)


def _r_function(node: Node) -> str | None:
    name = node.name.removeprefix(_MARK) if isinstance(node, exp.Anonymous) and node.name.startswith(_MARK) else None
    return name if name in _R_FUNCTIONS else None


def _reassociate(node: Node) -> None:
    """SQL reads -a^b^c as ((-a)^b)^c, and mathematics as -(a^(b^c))."""
    operands, left = [], node
    while isinstance(left, exp.Pow):
        operands.append(left.expression)
        left = left.this
    result = None
    for operand in [*operands, left]:
        signs = 0
        while isinstance(operand, exp.Neg):
            operand, signs = operand.this, signs + 1
        result = operand if result is None else exp.Pow(this=operand, expression=result)
        result = exp.Neg(this=result) if signs % 2 else result
    node.replace(result)
