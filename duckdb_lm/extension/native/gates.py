"""The C functions that DuckDB is given. Each is a few instructions of LLVM that call Python.

A ctypes callback would not do. It loses an exception that Ctrl-C raises before the first line has run, it cannot
be called while another exception is pending or Python is exiting, and it cannot later give way to a compiled
kernel. numba takes too long to import for a program that may never fit a model.

A gate does this:

    if Python is exiting: fail
    take the GIL, and set any pending exception aside
    if function(*arguments) raised: fail
    restore the exception, and release the GIL

To fail is to report an interrupt. A callback that cannot report one is called again, and the exception is raised later.
"""

import ctypes
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from . import capi

_WORD = ir.IntType(64)
_INT = ir.IntType(32)
_VOID = ir.VoidType()
_ATTEMPTS = 3


@dataclass(frozen=True)
class Gate:
    function: Callable[..., None]
    arity: int
    can_fail: bool  # whether its last argument is DuckDB's slot for an error


class _Descriptor(ctypes.Structure):
    """Layout 1 of duckdb_static_extension.h."""

    _fields_ = (
        ("version", ctypes.c_uint32),
        ("set_error", ctypes.c_void_p),
        ("internal", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("extension_version", ctypes.c_char_p),
        ("api_version", ctypes.c_char_p),
        ("entry_cpp", ctypes.c_void_p),
        ("entry_v1", ctypes.c_void_p),
        ("entry_v2", ctypes.c_void_p),
    )


class Gates:
    """Compiled once, and never freed: DuckDB may call them until the process ends."""

    def __init__(self, name: str, gates: Mapping[str, Gate]) -> None:
        """The gate `entry` is the extension's entry point."""
        self._gates = gates
        self._bypasses = {each: ctypes.c_int64() for each in gates}
        self._descriptor = _Descriptor(version=1, name=name.encode(), extension_version=b"", api_version=b"v2.0.0")
        self._formats = {arity: ctypes.create_string_buffer(b"L" * arity) for arity in range(1, 5)}
        self._module = ir.Module()
        for each, gate in gates.items():
            self._write_gate(each, gate)
            self._write_bypass(each, gate)
        self._write_describe()
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(str(self._module)), machine)
        self._engine.finalize_object()
        self._addresses = {each.name: self._engine.get_function_address(each.name) for each in self._module.functions}
        self._descriptor.entry_v2 = self.address("entry")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._engine.detach()

    def address(self, name: str) -> int:
        """Of a gate, or of `describe`, which tells DuckDB the extension's name and entry point."""
        return self._addresses[name]

    def python_address(self, name: str) -> int:
        """Of a gate's way into Python, which stays open when the gate is bypassed."""
        return self._addresses[f"python_{name}"]

    def bypass(self, name: str, address: int) -> None:
        """From now on the gate calls this C function in place of Python."""
        self._bypasses[name].value = address

    def _begin(self, name: str, result: ir.Type, arity: int) -> "tuple[_Builder, list[Any]]":
        function = ir.Function(self._module, ir.FunctionType(result, [_WORD] * arity), name)
        return _Builder(function.append_basic_block()), list(function.args)

    def _write_describe(self) -> None:
        code, (target,) = self._begin("describe", _INT, 1)
        source = _WORD(ctypes.addressof(self._descriptor))
        for offset in (0, *range(_Descriptor.name.offset, ctypes.sizeof(_Descriptor), 8)):
            code.store(code.load(code.word_at(source, offset)), code.word_at(target, offset))
        code.ret(_INT(0))

    def _write_bypass(self, name: str, gate: Gate) -> None:
        code, arguments = self._begin(name, _VOID, gate.arity)
        kernel = code.load(code.word_at(_WORD(ctypes.addressof(self._bypasses[name]))))
        python = code.ptrtoint(self._module.get_global(f"python_{name}"), _WORD)
        code.call_at(code.select(code.is_zero(kernel), python, kernel), _VOID, *arguments)
        code.ret_void()

    def _write_gate(self, name: str, gate: Gate) -> None:
        code, arguments = self._begin(f"python_{name}", _VOID, gate.arity)
        pending = code.exception_slots()
        raised = code.exception_slots()

        def fail() -> None:
            if gate.can_fail:
                error = code.load(code.word_at(arguments[-1]))
                code.call_c(capi.functions()["error_info_set_code"], _INT, error, _INT(capi.INTERRUPTED))

        def attempt(count: int) -> None:
            given = _WORD(id(gate.function)), _WORD(ctypes.addressof(self._formats[gate.arity]))
            result = code.call_python("PyObject_CallFunction", _WORD, *given, *arguments, fixed=2)
            code.call_python("Py_DecRef", _VOID, result)
            with code.if_then(code.is_zero(result)):
                code.call_python("PyErr_Fetch", _VOID, *raised)
                kind, value, traceback = (code.load(code.word_at(slot)) for slot in raised)
                fail()
                if not gate.can_fail and count > 1:
                    attempt(count - 1)
                    thread = code.call_python("PyThread_get_thread_ident", _WORD)
                    code.call_python("PyThreadState_SetAsyncExc", _INT, thread, kind)
                for each in (kind, value, traceback):
                    code.call_python("Py_DecRef", _VOID, each)

        is_exiting = code.call_python("Py_IsFinalizing" if sys.version_info >= (3, 13) else "_Py_IsFinalizing", _INT)
        with code.if_then(code.not_(code.is_zero(is_exiting))):
            fail()
            code.ret_void()
        lock = code.call_python("PyGILState_Ensure", _INT)
        code.call_python("PyErr_Fetch", _VOID, *pending)
        attempt(_ATTEMPTS)
        code.call_python("PyErr_Restore", _VOID, *(code.load(code.word_at(slot)) for slot in pending))
        code.call_python("PyGILState_Release", _VOID, lock)
        code.ret_void()


class _Builder(ir.IRBuilder):
    def word_at(self, address: Any, offset: int = 0) -> Any:
        return self.inttoptr(self.add(address, _WORD(offset)), _WORD.as_pointer())

    def is_zero(self, value: Any) -> Any:
        return self.icmp_signed("==", value, value.type(0))

    def exception_slots(self) -> list[Any]:
        """The addresses of three words on the stack, for an exception's type, value and traceback."""
        return [self.ptrtoint(self.alloca(_WORD), _WORD) for _ in range(3)]

    def call_at(self, address: Any, result: ir.Type, *arguments: Any, fixed: int | None = None) -> Any:
        """With `fixed`, the arguments after so many are variadic."""
        kind = ir.FunctionType(result, [each.type for each in arguments[:fixed]], var_arg=fixed is not None)
        return self.call(self.inttoptr(address, kind.as_pointer()), arguments)

    def call_c(self, function: Any, result: ir.Type, *arguments: Any, fixed: int | None = None) -> Any:
        return self.call_at(_WORD(capi.address_of(function)), result, *arguments, fixed=fixed)

    def call_python(self, name: str, result: ir.Type, *arguments: Any, fixed: int | None = None) -> Any:
        return self.call_c(getattr(ctypes.pythonapi, name), result, *arguments, fixed=fixed)
