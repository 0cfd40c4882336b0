"""SQL that tells which level or group a row has."""

import math

from ..binding.quoting import literal
from ..binding.sqltypes import Key, as_key
from ..errors import LmError, shorten
from ..formula.transform import double_sql
from ..state.matching import have_same_bytes, is_text, type_name
from ..state.spec import KeyType


def compared_sql(key: Key) -> str:
    """The side of a comparison that reads the row."""
    if key.type.family == "enum":  # by its label, since another table may have other codes, or plain text
        value = key.columns[0].removeprefix("CAST(system.main.enum_code(").removesuffix(") AS INTEGER)")
        return f"CAST({value} AS VARCHAR)"
    return key.columns[0]


def check_comparable(name: str, fitted: KeyType, key: Key) -> None:
    if key.type.family == "ranked":
        raise LmError(
            f"{shorten(name)} has a locale's collation or a nested type, whose values SQL text cannot list. "
            'Use plain text for it: cast it, or COLLATE "binary".'
        )
    are_plain_text = all(is_text(each) and each.family != "sorted" for each in (fitted, key.type))
    are_numbers = (fitted.family, key.type.family) == ("integer", "real")
    if not (have_same_bytes(fitted, key.type) or are_plain_text or are_numbers):
        raise LmError(
            f"{shorten(name)} was {shorten(type_name(fitted))} in the fit, but here it is "
            f"{shorten(type_name(key.type))}. Cast it to the type that it had."
        )


def level_sql(key: Key, label: str) -> str:
    """The constant that `compared_sql` equals in the rows of one level."""
    family = key.type.family
    if family == "integer":
        return str(int(label))
    if family == "boolean":
        return str(int(label == "TRUE"))
    if family == "real":
        return double_sql(float(label)) if math.isfinite(float(label)) else f"CAST({literal(label)} AS DOUBLE)"
    if key.sql_type == "TIMESTAMP WITH TIME ZONE" and family == "timestamp" and not label.endswith("infinity"):
        label += "+00"
    text = " || chr(0) || ".join(map(literal, label.split("\0")))
    if family in ("text", "enum"):
        return text
    if key.sql_type == "VARCHAR":
        return as_key(text, "VARCHAR", key.type.detail).columns[0]
    value = f"CAST({text} AS {key.sql_type})"
    return as_key(value, key.sql_type, is_factor=True).columns[0] if family == "sorted" else value
