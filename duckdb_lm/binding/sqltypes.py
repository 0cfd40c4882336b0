"""How each SQL type enters a model as a number or as a key, and how keys come back out."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import LmError, shorten
from ..formula.sqltext import lexemes
from ..state.spec import DOUBLE_ROUNDING, FLOAT_ROUNDING, INTEGER_ROUNDING, KeyType
from .schema import enum_labels

SIGNED = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")
NARROW = ("TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER")
INTEGERS = (*NARROW, "BIGINT", "UBIGINT", "HUGEINT", "UHUGEINT", "BIGNUM")
NUMBERS = (*INTEGERS, "FLOAT", "DOUBLE", "DECIMAL", '"NULL"')
TIMES = ("DATE", "TIMESTAMP", "TIME", "INTERVAL")
FACTORS = ("VARCHAR", "ENUM", "UUID", "BOOLEAN")
_ZONED = ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS")
_UNITS = {"DATE": "days", "TIMESTAMP": "seconds", "TIME": "time of day", "INTERVAL": "duration"}

# What a collation does shows only in how constants of the column's type compare.
_COLLATIONS = (
    ("'a'", "= 'A'", "lower"),
    ("chr(233)", "= 'e'", "strip_accents"),
    ("chr(233)", "= 'e' || chr(769)", "nfc_normalize"),
)
_IN_A_LOCALE = ("'_'", "< '1'")


def base(sql_type: str) -> str:
    """The type's name without its details: DECIMAL, TIMESTAMP, ENUM, STRUCT, LIST."""
    if sql_type == "TIMESTAMPTZ_NS":
        return "TIMESTAMP"
    return "LIST" if sql_type.endswith("]") else re.split(r"[ (_]", sql_type, maxsplit=1)[0]


def has_zone(sql_type: str) -> bool:
    """Whether it is a time with a zone, or holds one."""
    return "WITH TIME ZONE" in sql_type or "TIMESTAMPTZ" in sql_type


@dataclass(frozen=True)
class Number:
    sql: str
    unit: str
    rounding: float


def computed(boolean: str) -> str:
    """The same value, but no bare column: DuckDB pushes a column's cast into the CSV reader, where 'TRUE' fails it."""
    return f"(({boolean}) > false)"


def as_number(sql: str, sql_type: str) -> Number | None:
    name = base(sql_type)
    if name in NUMBERS or name == "BOOLEAN":
        rounding = {"FLOAT": FLOAT_ROUNDING, "DOUBLE": DOUBLE_ROUNDING, "DECIMAL": DOUBLE_ROUNDING}.get(
            name, INTEGER_ROUNDING
        )
        sql = computed(sql) if name == "BOOLEAN" else sql
        return Number(sql if name == "DOUBLE" else f"CAST({sql} AS DOUBLE)", "number", rounding)
    if name not in TIMES:
        return None
    value = f"system.main.epoch({sql})" + (" / 86400" if name == "DATE" else "")
    if sql_type.endswith("_NS"):
        value = f"system.main.epoch_ns({sql}) // 1000000000 + system.main.epoch_ns({sql}) % 1000000000 / 1e9"
    if name in ("DATE", "TIMESTAMP"):
        ends = f"CAST('infinity' AS {sql_type}), CAST('-infinity' AS {sql_type})"  # isinf() lacks TIMESTAMPTZ_NS
        value = f"CASE WHEN {sql} IN ({ends}) THEN 'inf'::DOUBLE ELSE {value} END"
    return Number(value, "zoned seconds" if sql_type in _ZONED else _UNITS[name], INTEGER_ROUNDING)


def ticks(sql: str, sql_type: str) -> str:
    """A date or timestamp as an integer that keeps all its digits, or NULL if it is infinite."""
    return f"system.main.epoch_{'ns' if sql_type.endswith('_NS') else 'us'}({sql})"


def presence(sql: str, sql_type: str) -> Number:
    """Zero, or NULL where the value is missing."""
    missing = f"{sql} IS NULL" + (f" OR {sql} = 'nan'" if sql_type in ("FLOAT", "DOUBLE") else "")
    return Number(f"CASE WHEN {missing} THEN NULL ELSE 0e0 END", "unused", 0.0)


def collation_question(sql: str) -> str:
    tests = [collation[:2] for collation in _COLLATIONS] + [_IN_A_LOCALE]
    return " || ".join(f"(cast_to_type({value}, {sql}) {test})::INT::VARCHAR" for value, test in tests)


@dataclass(frozen=True)
class Key:
    """A group key, factor or cluster: the columns to read, and what they mean."""

    columns: tuple[str, ...]
    type: KeyType
    sql_type: str

    @property
    def comes_back_as(self) -> str:
        return "bigint" if self.type.is_integral else "text"

    def cast(self, sql: str) -> str:
        """Arrow forgets the collation that made 'a' and 'A' one group."""
        flags = self.type.detail if self.sql_type == "VARCHAR" and self.type.is_labelled else ""
        names = [name for flag, name in zip(flags, ("nocase", "noaccent", "nfc"), strict=False) if flag == "1"]
        return f"CAST({sql} AS {self.sql_type})" + (f" COLLATE {'.'.join(names)}" if names else "")

    def restore(self, sql: str) -> str:
        """The key in its own type, from what `Levels.values` gives."""
        if base(self.sql_type) == "UNION":  # a cast would make a member that is NULL
            return f"CASE WHEN {sql} IS NOT NULL THEN CAST({sql} AS {self.sql_type}) END"
        if self.type.family not in ("date", "timestamp"):
            return self.cast(sql)
        if self.type.family == "date":
            largest = 2**31 - 1
            finite = f"DATE '1970-01-01' + CAST({sql} AS INTEGER)"
        else:
            largest = 2**63 - 1
            finite = f"make_timestamp{'' if self.sql_type == 'TIMESTAMP' else 'tz'}({sql})"
        ends = f"WHEN {largest} THEN 'infinity'::{self.sql_type} WHEN -{largest} THEN '-infinity'::{self.sql_type}"
        return f"CASE {sql} {ends} ELSE {finite} END"


def check_unitable(name: str, sql_types: Sequence[str]) -> None:
    """Refuses keys that a UNION would not match as `=` does: it casts to text, where `=` casts from it."""
    texts = [sql_type for sql_type in sql_types if base(sql_type) in ("VARCHAR", "ENUM")]
    others = [sql_type for sql_type in sql_types if sql_type not in (*texts, '"NULL"')]
    if texts and others:
        raise LmError(
            f"These models cannot be merged: the key {shorten(name)} is {shorten(texts[0])} in one "
            f"and {shorten(others[0])} "
            "in another. Cast it to one type, and fit again."
        )


def as_key(sql: str, sql_type: str, collation: str = "0000", is_factor: bool = False) -> Key:
    """Equal and ordered as GROUP BY and ORDER BY have it. `collation` answers `collation_question`."""
    name = base(sql_type)
    text = f"CAST({sql} AS VARCHAR)"

    def key(family: str, *columns: str, detail: str = "") -> Key:
        return Key(columns, KeyType(family, detail, enum_labels(sql_type) if family == "enum" else ()), sql_type)

    if name in (*NARROW, "BIGINT", '"NULL"'):
        return key("integer", sql if name in SIGNED else f"CAST({sql} AS BIGINT)")
    if name == "BOOLEAN":
        return key("boolean", f"CAST({computed(sql)} AS TINYINT)")
    if name in ("DOUBLE", "FLOAT") or (name == "DECIMAL" and int(lexemes(sql_type)[2].text) <= 15):
        # Through text, the FLOAT 0.1 is named 0.1.
        real = f"CAST({text if name == 'FLOAT' and is_factor else sql} AS DOUBLE)"
        return key("real", f"CASE WHEN {real} <> 'nan' THEN {real} END" if is_factor else real, detail=name)
    if name == "DATE":
        return key("date", sql)
    if sql_type in ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE") and not is_factor:  # as levels, DuckDB spells them
        return key("timestamp", sql, detail=sql_type)
    if name == "ENUM":
        return key(
            "enum",
            f"CAST(system.main.enum_code({sql}) AS INTEGER)",
            detail=hashlib.sha256(sql_type.encode()).hexdigest()[:16],
        )
    if name == "UUID" or (name == "VARCHAR" and collation == "0000"):
        return key("text", text if name == "UUID" else sql, detail=name)
    detail = collation if name == "VARCHAR" else sql_type
    # SQL cannot name a locale's collation or one inside a nested type, so there only a window can apply it.
    if collation[-1] == "1" or (name in ("LIST", "STRUCT", "TUPLE", "MAP") and re.search("VARCHAR|INTERVAL", sql_type)):
        rank = f"create_sort_key(dense_rank() OVER (ORDER BY {sql} ASC NULLS LAST), 'ASC NULLS LAST')"
        return key("ranked", f"CASE WHEN {sql} IS NOT NULL THEN {rank} END", text, detail=detail)
    comparable = f"system.main.normalized_interval({sql})" if name == "INTERVAL" else sql
    for applies, (_, _, function) in zip(collation, _COLLATIONS, strict=False):
        comparable = f"system.main.{function}({comparable})" if applies == "1" else comparable
    if name != "VARCHAR":
        comparable = f"CASE WHEN {sql} IS NOT NULL THEN system.main.create_sort_key({comparable}, 'ASC NULLS LAST') END"
    return key("sorted", comparable, text, detail=detail)
