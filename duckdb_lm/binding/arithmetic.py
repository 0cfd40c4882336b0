"""Sums and products as SQL that gives what mathematics would: no overflow, true division, conditions as 0 and 1.

How far integers are widened depends on where they go, so each is written for every `Destination`.
"""

from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from .sqltypes import INTEGERS, NUMBERS, base, computed


class Destination(Enum):
    REAL = 0  # as a number in the model, where a DOUBLE will do
    EXACT = 1  # in a remainder, a cast or a function, where an integer must stay one
    NARROW = 2  # where DuckDB takes no wider integer than was written


class Value(NamedTuple):
    sql: str  # needs no brackets around it
    type: str | None  # None if only the calling query knows
    bits: int = 0  # a bound on an integer's size, where that is below its type's

    @property
    def is_integer(self) -> bool:
        return self.type in INTEGERS

    @property
    def is_number(self) -> bool:
        return self.type is not None and base(self.type) in NUMBERS

    @property
    def size(self) -> int:
        return self.bits or _BITS.get(self.type or "", 127)


_BITS = {"TINYINT": 8, "UTINYINT": 8, "SMALLINT": 16, "USMALLINT": 16, "INTEGER": 31, "UINTEGER": 32}
_BITS |= {"BIGINT": 63, "UBIGINT": 64}
_RUN = 50  # terms in one bracket of a long sum, since DuckDB limits an expression's depth


def cast(value: Value, sql_type: str) -> Value:
    return value if value.type == sql_type else Value(f"CAST({value.sql} AS {sql_type})", sql_type, value.size)


def counted(value: Value) -> Value:
    if value.type != "BOOLEAN":
        return value
    return cast(value._replace(sql=computed(value.sql)), "INTEGER")._replace(bits=1)


def negated(value: Value, use: Destination) -> Value:
    value = counted(value)
    if value.is_integer and use is not Destination.NARROW and not value.bits:
        value = cast(value, _sum_type(value, value))
    return value._replace(sql=f"(- {value.sql})")


def modulo(x: Value, operator: str, y: Value) -> Value:
    """R's %% and %/%, which round the quotient down. SQL's % and // round it towards zero, and stop at a zero."""
    if x.is_integer and y.is_integer:
        sql_type = _sum_type(x, y)
        dividend = cast(x, sql_type).sql
        divisor = y.sql if y.sql.isdigit() and int(y.sql) else f"nullif({cast(y, sql_type).sql}, 0)"
        remainder = f"(({dividend} % {divisor} + {divisor}) % {divisor})"
        return Value(remainder if operator == "%%" else f"(({dividend} - {remainder}) // {divisor})", sql_type)
    left = "(_lm_x % nullif(_lm_y, 0))"
    remainder = f"CASE WHEN sign({left}) = -sign(_lm_y) THEN ({left} + _lm_y) % _lm_y ELSE {left} END"
    quotient = f"round((_lm_x - {remainder}) / _lm_y)"
    quotient = f"CASE WHEN isfinite(_lm_x / _lm_y) THEN {quotient} ELSE _lm_x / _lm_y END"
    body = remainder if operator == "%%" else quotient
    return Value(let(body, _lm_x=cast(x, "DOUBLE").sql, _lm_y=cast(y, "DOUBLE").sql), "DOUBLE")


def let(body: str, **values: str) -> str:
    """Computes each value once, so that nesting does not multiply the SQL."""
    return f"system.main.invoke(lambda {', '.join(values)}: {body}, {', '.join(values.values())})"


def _sum_type(left: Value, right: Value) -> str:
    """BIGINTs are left alone: HUGEINT is slow, and their sums hardly overflow."""
    return "BIGINT" if max(left.size, right.size) <= 63 else "HUGEINT"


def _step(left: Value, operator: str, right: Value, use: Destination) -> tuple[Value, str | None, int]:
    """The right side, cast so as to widen the operation, and the result's type and bits, if they are plain."""
    if not (left.is_number and right.is_number):
        if "DATE" in (left.type, right.type) and right.is_integer:
            return cast(right, "INTEGER"), None, 0
        if None in (left.type, right.type) and (operator == "/" or (operator == "*" and use is Destination.REAL)):
            return Value(f"(1e0 * {right.sql})", None), None, 0
        return right, None, 0
    are_integers = left.is_integer and right.is_integer
    bits = left.size + right.size if operator == "*" else max(left.size, right.size)
    is_real = use is Destination.REAL and (bits > 63 or not are_integers if operator == "*" else False)
    is_real |= "FLOAT" in (left.type, right.type) and (
        use is Destination.REAL or (use is Destination.EXACT and operator == "*")
    )
    if is_real or operator == "/" or "DOUBLE" in (left.type, right.type):
        return (right if left.type == "DOUBLE" else cast(right, "DOUBLE")), "DOUBLE", 0
    if not are_integers or use is Destination.NARROW or operator in ("%", "//") or {left.type, right.type} & _UNBOUNDED:
        return right, None, 0
    if operator == "*":
        sql_type = "BIGINT" if bits <= 63 else "HUGEINT"
    else:
        sql_type = _sum_type(left, right)
        bits = min(bits + 1, _BITS.get(sql_type, 127))
    return cast(right, "HUGEINT" if left.type == "HUGEINT" else sql_type), sql_type, bits


_UNBOUNDED = {"UHUGEINT", "BIGNUM"}


def chain(
    operands: Sequence[Sequence[Value]],
    operators: Sequence[str],
    use: Destination,
    type_of: Callable[[str], str | None],
) -> Value:
    """Operands, each by its use, joined from the left by operators of one precedence."""
    last_exact = max((i + 1 for i, operator in enumerate(operators) if operator in ("%", "//")), default=-1)
    if any(each[0].type == "DATE" for each in operands):
        last_exact = len(operands)
    uses = [Destination.EXACT if use is Destination.REAL and i <= last_exact else use for i in range(len(operands))]
    left = counted(operands[0][uses[0].value])
    if left.is_integer and operands[1][0].type == "DATE":
        left = cast(left, "INTEGER")
    pieces = [left.sql]
    are_numbers = left.is_number
    for operator, operand, its_use in zip(operators, operands[1:], uses[1:], strict=True):
        right, sql_type, bits = _step(left, operator, counted(operand[its_use.value]), its_use)
        pieces.append(f"{operator} {right.sql}")
        if sql_type is None and left.type and right.type:
            sql_type = type_of(f"CAST(NULL AS {left.type}) {operator} CAST(NULL AS {right.type})")
        are_numbers &= right.is_number or right.type is None
        left = Value("", sql_type, bits)
    if len(pieces) > 2 * _RUN and operators[0] in "+-" and are_numbers:
        runs = [" ".join(pieces[i : i + _RUN]) for i in range(0, len(pieces), _RUN)]
        pieces = [runs[0], *(f"+ (0 {run})" for run in runs[1:])]
    return left._replace(sql=f"({' '.join(pieces)})")
