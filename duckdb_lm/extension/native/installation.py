"""Adds the extension to every database that this process opens from now on.

An entry point that fails makes `duckdb.connect` fail for the whole process. So ours never does: on any error
it registers no macro, and the database is left to the Python feed.
"""

import ctypes
import itertools
import os
import threading
from contextlib import ExitStack
from typing import Any

import _duckdb
import duckdb

from ...binding.builtins import opening_scratch
from ..callbacks import CALLBACKS, Callback, Style
from ..lasting import lasting, latest
from ..macros import Macro, macros
from . import capi, execution

# Members of the enumerations in duckdb_v2.h.
_ANY = 3
_SCALAR_MACRO, _TABLE_MACRO = range(2)
_POSITIONAL, _POSITIONAL_OR_NAMED = range(2)
_STABILITY = 65536
_VOLATILE = 65537
_NULL_HANDLING = 65792
_SPECIAL = 65793

_databases = lasting("databases", itertools.count(1))
_problems: list[str] = lasting("problems", [])
_probing: set[int] = set()  # threads that are finding out whether the default connection is open


def why_not_installed() -> str | None:
    if is_refused():
        return "DUCKDB_LM_FEED asks for it"
    return _problems[0] if _problems else None


def is_refused() -> bool:
    return os.environ.get("DUCKDB_LM_FEED") == "python"


def install() -> None:
    """Once in a process, however often the package is imported."""
    if is_refused() or execution.has_gates():
        return
    try:
        if not _duckdb.__version__.startswith("2.0."):
            raise RuntimeError(f"this is DuckDB {_duckdb.__version__}")
        describe = execution.compile_gates(latest(__name__, "_enter")).address("describe")
        if capi.library().duckdb_register_static_extension(ctypes.c_void_p(describe)):
            raise RuntimeError("it refused the extension")
    except Exception as error:
        _problems.append(f"DuckDB's C API is not as expected ({error})")


def earlier_default_connection() -> duckdb.DuckDBPyConnection | None:
    """DuckDB's default connection, if it is open.

    To ask for it is to open it. That shows in a call of our entry point, and it is then closed again.
    """
    thread = threading.get_ident()
    _probing.add(thread)
    try:
        con = duckdb.default_connection()
        if thread in _probing:
            return con
        con.close()
        return None
    finally:
        _probing.discard(thread)


def _enter(given: int) -> None:
    if threading.get_ident() in _probing:
        _probing.remove(threading.get_ident())
        return
    if is_refused() or opening_scratch():
        return
    try:
        _, extension, context, _ = (ctypes.c_int64 * 4).from_address(given)
        with ExitStack() as stack:
            registrar = _Registrar(extension, capi.get("context_get_factory", context), stack)
            for number, callback in enumerate(CALLBACKS):
                registrar.add_scalar(number, callback)
            for macro in _probed_last(macros(f"native {next(_databases)}")):
                registrar.add_macro(macro)
    except Exception as error:
        _problems.append(f"DuckDB's C API is not as expected ({error})")


def _probed_last(every: list[Macro]) -> list[Macro]:
    """`register` takes a database that has _lm_caller to have everything."""
    return sorted(every, key=lambda macro: macro.name == "_lm_caller")


class _Registrar:
    def __init__(self, extension: int, factory: int, stack: ExitStack) -> None:
        self._extension = extension
        self._factory = factory
        self._stack = stack
        self._types = {"ANY": self._own("logical_type", "factory_create_type_from_id", _ANY, None, None, 0)}
        self._null = self._own("value", "value_create_null", self._type('"NULL"'))

    def _own(self, kind: str, maker: str, *arguments: Any) -> int:
        """Makes something of DuckDB's, which is destroyed when everything is registered."""
        return self._stack.enter_context(capi.owned(kind, capi.get(maker, self._factory, *arguments)))

    def _type(self, text: str) -> int:
        if text not in self._types:
            self._types[text] = self._own("logical_type", "factory_create_type_from_text", text)
        return self._types[text]

    def add_scalar(self, number: int, callback: Callback) -> None:
        function = self._own("scalar_function", "scalar_function_create")
        capi.call("scalar_function_set_name", function, callback.name)
        signature = capi.get("scalar_function_get_signature", function)
        for k, kind in enumerate(callback.parameters):
            capi.call("function_signature_add_parameter", signature, f"a{k}", self._type(kind), None, _POSITIONAL)
        capi.call("function_signature_set_return_type", signature, self._type(callback.returns))
        capi.call("scalar_function_set_property", function, _NULL_HANDLING, _SPECIAL)
        if callback.style is not Style.TEXT:
            capi.call("scalar_function_set_property", function, _STABILITY, _VOLATILE)
        execution.attach(function, number)
        capi.call("extension_register_scalar_function", self._extension, function)

    def add_macro(self, macro: Macro) -> None:
        function = self._own(
            "macro_function", "macro_function_create", _TABLE_MACRO if macro.is_table else _SCALAR_MACRO
        )
        capi.call("macro_function_set_name", function, macro.name)
        signature = capi.get("macro_function_get_signature", function)
        for name in macro.parameters:
            capi.call(
                "function_signature_add_parameter", signature, name, self._type("ANY"), self._null, _POSITIONAL_OR_NAMED
            )
        capi.call("macro_function_set_body", function, macro.body)
        if macro.description:
            docs = capi.get("macro_function_get_docs", function)
            capi.call("function_docs_set_description", docs, macro.description)
            capi.call("function_docs_add_example", docs, "", macro.example)
        capi.call("extension_register_macro_function", self._extension, function)
