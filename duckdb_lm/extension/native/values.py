"""Single values of DuckDB's as Python's, the way that its client gives them to a Python function."""

import ctypes
import datetime
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from . import capi

# Type ids, from duckdb_v2.h.
BIGINT = 14
VARCHAR = 25
_INTERVAL = 27
_STRUCT = 100
_MAP = 102
_SEQUENCES = (101, 108, 110)  # LIST, ARRAY and TUPLE
_FROM_TEXT: dict[int, Callable[[str], Any]] = {
    10: "true".__eq__,
    **dict.fromkeys((11, 12, 13, BIGINT, 28, 29, 30, 31, 49, 50), int),
    15: datetime.date.fromisoformat,
    **dict.fromkeys((16, 34, 35), datetime.time.fromisoformat),
    **dict.fromkeys((17, 18, 19, 20, 32, 33), datetime.datetime.fromisoformat),
    21: Decimal,
    **dict.fromkeys((22, 23), float),
}


class _Interval(ctypes.Structure):
    _fields_ = (("months", ctypes.c_int32), ("days", ctypes.c_int32), ("microseconds", ctypes.c_int64))


class _Bytes(ctypes.Structure):
    """As `capi.CText`, for text of DuckDB's, which has no terminator."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_uint64))

    def decoded(self) -> str:
        return ctypes.string_at(self.data, self.size).decode() if self.size else ""


def taken(value: int) -> Any:
    """Reads a value, and destroys it."""
    try:
        if capi.get("value_is_null", value):
            return None
        kind = capi.get("value_get_logical_type", value)
        try:
            return _read(value, kind)
        finally:
            capi.destroy("logical_type", kind)
    finally:
        capi.destroy("value", value)


def _read(value: int, kind: int) -> Any:
    type_id = capi.get("logical_type_get_id", kind)
    if type_id == BIGINT:
        return capi.get("value_get_bigint", value)
    if type_id == VARCHAR:
        text = _Bytes()
        capi.call("value_get_varchar", value, ctypes.byref(text))
        return text.decoded()
    if type_id in (_STRUCT, _MAP, *_SEQUENCES):
        count = capi.get("value_get_child_count", value)
        children = [taken(capi.get("value_get_child", value, k)) for k in range(count)]
        if type_id == _STRUCT:
            return {_field_name(kind, k): child for k, child in enumerate(children)}
        return dict(zip(map(str, children[::2]), children[1::2], strict=True)) if type_id == _MAP else children
    if type_id == _INTERVAL:
        parts = _Interval()
        capi.call("value_get_interval", value, ctypes.byref(parts))
        return datetime.timedelta(days=30 * parts.months + parts.days, microseconds=parts.microseconds)
    spelt = _spelt(value)
    try:
        return _FROM_TEXT.get(type_id, str)(spelt)
    except ValueError:  # a date that Python cannot hold
        return spelt


def _field_name(kind: int, position: int) -> str:
    name = _Bytes()
    capi.destroy("value", capi.get("logical_type_get_param", kind, position, ctypes.byref(name)))
    return name.decoded()


def _spelt(value: int) -> str:
    buffer = ctypes.create_string_buffer(1 + capi.get("value_to_string", value, None, 0))
    size = capi.get("value_to_string", value, buffer, len(buffer))
    return buffer.raw[:size].decode(errors="replace")


def write(vector: int, row: int, result: int | str, factory: int) -> None:
    value = capi.get("value_create_varchar" if isinstance(result, str) else "value_create_bigint", factory, result)
    with capi.owned("value", value):
        capi.call("vector_set_value", vector, row, value)
