"""DuckDB's C API, which its Python wheel exports. Handles and addresses are plain integers."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import _duckdb

# Members of the enumerations in duckdb_v2.h.
INVALID_INPUT = 2001
OUT_OF_MEMORY = 3002
INTERRUPTED = 8003

_FUNCTIONS = """
    arena_allocate context_get_factory error_info_set_code error_info_set_text
    extension_register_macro_function extension_register_scalar_function
    factory_create_type_from_id factory_create_type_from_text function_bind_get_arg_value
    function_docs_add_example function_docs_set_description
    function_signature_add_parameter function_signature_set_return_type
    logical_type_destroy logical_type_get_id logical_type_get_param
    macro_function_create macro_function_destroy macro_function_get_docs macro_function_get_signature
    macro_function_set_body macro_function_set_name
    scalar_function_bind_set_bind_data scalar_function_create scalar_function_destroy
    scalar_function_exec_get_arg scalar_function_exec_get_init_data scalar_function_exec_get_result
    scalar_function_exec_get_row_count scalar_function_exec_get_user_data scalar_function_get_signature
    scalar_function_init_set_init_data scalar_function_set_bind_callback scalar_function_set_exec_callback
    scalar_function_set_init_callback scalar_function_set_name scalar_function_set_property
    scalar_function_set_user_data
    value_create_bigint value_create_null value_create_varchar value_destroy value_get_bigint value_get_child
    value_get_child_count value_get_interval value_get_logical_type value_get_varchar value_is_null value_to_string
    vector_flat_get_validity_mutable vector_flatten vector_get_arena vector_get_child vector_get_child_count
    vector_get_data_mutable vector_get_logical_type vector_get_value vector_get_view vector_set_size vector_set_value
"""


class Refusal(RuntimeError):
    """A function of the API returned an error code."""


class CText(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_uint64))


class Opaque(ctypes.Structure):
    """A value of ours that DuckDB keeps, and hands to `release` when it is done with it."""

    _fields_ = (("value", ctypes.c_void_p), ("release", ctypes.c_void_p), ("equals", ctypes.c_void_p))


@cache
def library() -> ctypes.PyDLL:
    """Its calls keep the GIL. They are brief, and handing it over would cost more."""
    return ctypes.PyDLL(_duckdb.__file__)


@cache
def functions() -> dict[str, Any]:
    """Raises AttributeError if this DuckDB lacks one."""
    return {name: getattr(library(), f"duckdb_v2_{name}") for name in _FUNCTIONS.split()}


def address_of(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _passed(argument: Any) -> Any:
    if type(argument) is int:
        return ctypes.c_void_p(argument)
    if type(argument) is str:
        encoded = argument.encode(errors="replace")
        return ctypes.byref(CText(encoded, len(encoded)))
    return argument


def call(name: str, *arguments: Any) -> None:
    """Integers go as machine words, and text as DuckDB's pair of a pointer and a size."""
    if code := functions()[name](*map(_passed, arguments), None):
        raise Refusal(f"duckdb_v2_{name} failed with the code {code}")


def get(name: str, *arguments: Any) -> int:
    """Calls a function whose last argument receives a handle, an address or an integer."""
    result = ctypes.c_int64()
    call(name, *arguments, ctypes.byref(result))
    return result.value


def destroy(kind: str, handle: int) -> None:
    functions()[f"{kind}_destroy"](ctypes.byref(ctypes.c_void_p(handle)))


@contextmanager
def owned(kind: str, handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        destroy(kind, handle)


def report(slot: int, code: int, message: str) -> None:
    """Makes the callback that was given this error slot fail."""
    error = ctypes.c_void_p.from_address(slot)
    functions()["error_info_set_code"](error, code)
    functions()["error_info_set_text"](error, _passed(message))
