"""What the gates call when DuckDB binds, starts, runs or lets go of a native function.

NumPy, Arrow and numba are imported by the first call that needs them.
"""

import ctypes
import itertools
import traceback
from collections.abc import Callable
from functools import cache, wraps
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ...cancel import Stopped
from ...errors import LmError
from ..callbacks import CALLBACKS, Style
from ..lasting import lasting, latest
from . import capi, values

if TYPE_CHECKING:
    from .gates import Gates

_gates: "dict[str, Gates]" = lasting("gates", {})  # by the extension's name, once they are compiled
_kept: dict[int, Any] = lasting("kept", {})  # what DuckDB holds, by the word that it was given. Each has `release`
_holds = lasting("holds", itertools.count(1, 2))  # odd, so that none is an address
_NAME = "duckdb_lm"


def has_gates() -> bool:
    return _NAME in _gates


def compile_gates(entry: Callable[[int], None]) -> "Gates":
    from .gates import Gate, Gates

    _gates[_NAME] = Gates(
        _NAME,
        {
            "entry": Gate(entry, 1, can_fail=False),
            "bind": Gate(latest(__name__, "_bind"), 4, can_fail=True),
            "start": Gate(latest(__name__, "_start"), 3, can_fail=True),
            "execute": Gate(latest(__name__, "_execute"), 3, can_fail=True),
            "gather": Gate(latest(__name__, "_take_batch"), 3, can_fail=True),
            "release": Gate(latest(__name__, "_release"), 1, can_fail=False),
        },
    )
    return _gates[_NAME]


def attach(function: int, number: int) -> None:
    """Gives a scalar function the code of the callback of this number."""
    style = CALLBACKS[number].style
    if CALLBACKS[number].takes_rows:
        capi.call("scalar_function_set_init_callback", function, _gates[_NAME].address("start"))
        capi.call("scalar_function_set_exec_callback", function, _gates[_NAME].address("gather"))
    else:
        capi.call("scalar_function_set_exec_callback", function, _gates[_NAME].address("execute"))
    if style is Style.STEP:
        capi.call("scalar_function_set_bind_callback", function, _gates[_NAME].address("bind"))
    capi.call("scalar_function_set_user_data", function, ctypes.byref(capi.Opaque(1 + number)))


@cache
def _module(name: str) -> Any:
    return import_module(name, __package__)


def _reporting(callback: Callable[..., None]) -> Callable[..., None]:
    """Turns an exception into DuckDB's error. The gate itself takes any other for an interrupt."""

    @wraps(callback)
    def reporting(*arguments: int) -> None:
        error = arguments[-1]
        try:
            callback(*arguments)
        except LmError as mistake:
            capi.report(error, capi.INVALID_INPUT, str(mistake))
        except (Stopped, KeyboardInterrupt):
            capi.report(error, capi.INTERRUPTED, "Interrupted!")
        except MemoryError:
            capi.report(error, capi.OUT_OF_MEMORY, "There is not enough memory for this model.")
        except Exception:
            capi.report(error, capi.INVALID_INPUT, f"duckdb_lm has a fault:\n{traceback.format_exc()}")

    return reporting


def _keep(setter: str, info: int, word: int, kept: Any) -> None:
    _kept[word] = kept
    capi.call(setter, info, ctypes.byref(capi.Opaque(word, _gates[_NAME].address("release"))))


def _release(word: int) -> None:
    if kept := _kept.pop(word, None):
        kept.release()


@_reporting
def _bind(info: int, result: int, _: int, __: int) -> None:
    """A plan holds the job whose handle is written in it. DuckDB frees the plan however its query ends."""
    try:
        handle = values.taken(capi.get("function_bind_get_arg_value", info, 0))
    except capi.Refusal:  # the handle is computed
        return
    if handle is not None:
        job = _module("..jobs").Job.of(handle)
        job.hold()
        _keep("scalar_function_bind_set_bind_data", result, next(_holds), job)


@_reporting
def _start(info: int, _: int, __: int) -> None:
    """A thread is about to run a function that takes rows."""
    _gates[_NAME].bypass("gather", _module(".gathering").gather_address())
    batch = _module(".batches").Batch(_gates[_NAME].python_address("gather"))
    _keep("scalar_function_init_set_init_data", info, batch.address, batch)


@_reporting
def _take_batch(info: int, _: int, __: int) -> None:
    """The kernel needs Python."""
    batch = _kept[capi.get("scalar_function_exec_get_init_data", info)]
    batch.serve(info, lambda: _callback_of(info).style is Style.APPLY)


def _callback_of(info: int) -> Any:
    return CALLBACKS[capi.get("scalar_function_exec_get_user_data", info) - 1]


@_reporting
def _execute(info: int, context: int, _: int) -> None:
    callback = _callback_of(info)
    rows = range(capi.get("scalar_function_exec_get_row_count", info))
    vectors = [capi.get("scalar_function_exec_get_arg", info, k) for k in range(len(callback.parameters))]
    columns = [[values.taken(capi.get("vector_get_value", vector, row)) for row in rows] for vector in vectors]
    result = capi.get("scalar_function_exec_get_result", info)
    if callback.style is Style.LISTS and rows:
        _module(".scattering").write_array(result, callback.function(*columns))
        return
    capi.call("vector_set_size", result, len(rows))
    factory = capi.get("context_get_factory", context)
    for row, arguments in enumerate(zip(*columns, strict=True)):
        values.write(result, row, callback.function(*arguments), factory)
