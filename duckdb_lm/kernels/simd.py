"""Eight doubles as one value, and raw pointers, for kernels.

A row of a small model fits in one SIMD register, so the kernels work across columns and have no
remainder loops however short a run of rows is. LLVM splits the vectors on narrower machines.

Rows are held in tiles of eight columns: an array `[tile, row, lane]` whose spare lanes are zero.
Kernels allocate nothing, so the Python caller keeps every array behind a pointer alive.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from .cache import cached

Array = NDArray[Any]
Pointer = Any  # to doubles, inside kernels
Lanes = Any

WIDTH = 8
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)
_DOUBLES = types.CPointer(types.float64)
# Without numba's runtime, passing an array costs no atomic reference count.
CFUNC_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_OPTIONS = CFUNC_OPTIONS | {"nogil": True, "no_cfunc_wrapper": True}
_njit: Any = numba.njit  # its declared signatures leave out the wrapper options

inlined: Callable[[Any], Any] = _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Any) -> Any:
    """A function for Python to call, compiled on first use and cached."""
    return cached(_njit(**_OPTIONS)(function))


def brief_kernel(function: Any) -> Any:
    """For work too brief to be worth handing the GIL to another thread and waiting to get it back."""
    return cached(_njit(**_OPTIONS | {"nogil": False})(function))


def routine(signature: str) -> Callable[[Any], Any]:
    """A function for kernels to call, compiled on first use for one signature only.

    Without the signature numba compiles a copy for each constant argument. It is one letter an
    argument: `p` for a pointer, `i` for an integer, `d` for a double.
    """
    kinds = {"p": _DOUBLES, "i": types.int64, "d": types.float64}

    def decorate(function: Any) -> Any:
        dispatcher = _njit(no_cpython_wrapper=True, **_OPTIONS)(function)
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda *_: template(tuple(kinds[kind] for kind in signature), {})
        return dispatcher

    return decorate


def for_kernel(array: Array, dtype: type = float) -> Array:
    """The array, contiguous and writable: numba would compile a kernel again for any other kind."""
    return np.require(array, dtype, ["C", "W"])


def tiles(columns: int) -> int:
    return max(1, -(-columns // WIDTH))


def tiled(columns: int, rows: int) -> Array:
    """Zeroed rows in tiles, aligned so that no vector straddles two cache lines."""
    size = tiles(columns) * rows * WIDTH
    memory = np.zeros(size + WIDTH)
    start = -memory.ctypes.data // 8 % WIDTH
    return memory[start : start + size].reshape(tiles(columns), rows, WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    def typed(*_: Any) -> Any:
        return signature, lambda context, builder, signature, args: emit(builder, *args)

    by_arity = (lambda c, a: typed(), lambda c, a, b: typed(), lambda c, a, b, d: typed())
    return intrinsic(by_arity[len(signature.args) - 1])


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _splat(builder: Any, value: Any) -> Any:
    kind = ir.VectorType(value.type, WIDTH)
    first = builder.insert_element(ir.Constant(kind, ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_I32, WIDTH), [0] * WIDTH))


def _between(builder: Any, low: Any, high: Any) -> Any:
    index = ir.Constant(ir.VectorType(_I32, WIDTH), list(range(WIDTH)))
    low, high = (_splat(builder, builder.trunc(bound, _I32)) for bound in (low, high))
    return builder.and_(builder.icmp_signed(">=", index, low), builder.icmp_signed("<", index, high))


def _wide(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _load_part(builder: Any, pointer: Any, low: Any, high: Any) -> Any:
    mask = _between(builder, low, high)
    zero = ir.Constant(_VECTOR, None)
    return _call(builder, "llvm.masked.load.v8f64.p0", _VECTOR, _wide(builder, pointer), _I32(8), mask, zero)


def _store_part(builder: Any, pointer: Any, value: Any, bounds: Any) -> None:
    mask = _between(builder, *cgutils.unpack_tuple(builder, bounds))
    _call(builder, "llvm.masked.store.v8f64.p0", ir.VoidType(), value, _wide(builder, pointer), _I32(8), mask)


def _nothing(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (emit(*args), cgutils.voidptr_t(None))[1]


def _prefetch(builder: Any, pointer: Any) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(1), _I32(3), _I32(1))


def _copy_bytes(builder: Any, target: Any, source: Any, size: Any) -> None:
    target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in (target, source))
    cgutils.raw_memcpy(builder, target, source, size, 1)


def _total(builder: Any, value: Any) -> Any:
    parts = [builder.extract_element(value, _I32(lane)) for lane in range(WIDTH)]
    while len(parts) > 1:
        parts = [builder.fadd(a, b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _transpose_eight(builder: Any, addresses: Any, target: Any, where: Any) -> None:
    row, width = cgutils.unpack_tuple(builder, where)
    table = builder.bitcast(addresses, _I64.as_pointer())
    vectors = []
    for j in map(_I64, range(WIDTH)):
        present = builder.icmp_signed("<", j, width)
        address = builder.load(builder.gep(table, [builder.select(present, j, _I64(0))]))
        column = builder.gep(builder.inttoptr(address, ir.DoubleType().as_pointer()), [row])
        vectors.append(
            builder.select(present, builder.load(_wide(builder, column), align=8), ir.Constant(_VECTOR, None))
        )
    halves = [ir.Constant(ir.VectorType(_I32, WIDTH), [k // 2 + k % 2 * 8 + h for k in range(WIDTH)]) for h in (0, 4)]
    for _ in range(3):  # three perfect shuffles transpose 8 x 8
        vectors = [builder.shuffle_vector(vectors[k], vectors[k + 4], half) for k in range(4) for half in halves]
    for i, vector in enumerate(vectors):
        builder.store(vector, _wide(builder, builder.gep(target, [_I64(i * WIDTH)])), align=8)


_BINARY = _LANES(_LANES, _LANES)
_INT = types.int64

load = _operation(_LANES(_DOUBLES), lambda b, p: b.load(_wide(b, p), align=8))
store = _operation(types.none(_DOUBLES, _LANES), _nothing(lambda b, p, v: b.store(v, _wide(b, p), align=8)))
# The `_part` forms touch only the lanes in [low, high); the others load as zero.
load_part = _operation(_LANES(_DOUBLES, _INT, _INT), _load_part)
store_part = _operation(types.none(_DOUBLES, _LANES, types.UniTuple(_INT, 2)), _nothing(_store_part))
keep = _operation(
    _LANES(_LANES, _INT, _INT), lambda b, v, low, high: b.select(_between(b, low, high), v, ir.Constant(_VECTOR, None))
)
times_plus = _operation(_LANES(_LANES, _LANES, _LANES), lambda b, *xyz: _call(b, "llvm.fmuladd.v8f64", _VECTOR, *xyz))
# transpose_eight(addresses, target, (row, width)) turns eight entries of `width` columns into eight rows.
transpose_eight = _operation(types.none(_DOUBLES, _DOUBLES, types.UniTuple(_INT, 2)), _nothing(_transpose_eight))
splat = _operation(_LANES(types.float64), _splat)
lane = _operation(types.float64(_LANES, _INT), lambda b, v, i: b.extract_element(v, i))
total = _operation(types.float64(_LANES), _total)
add = _operation(_BINARY, lambda b, x, y: b.fadd(x, y))
sub = _operation(_BINARY, lambda b, x, y: b.fsub(x, y))
mul = _operation(_BINARY, lambda b, x, y: b.fmul(x, y))
# plus(z, a, x) is z + a * x, with a scalar a.
plus = _operation(
    _LANES(_LANES, types.float64, _LANES),
    lambda b, z, a, x: _call(b, "llvm.fmuladd.v8f64", _VECTOR, _splat(b, a), x, z),
)
at = _operation(_DOUBLES(_DOUBLES, _INT), lambda b, p, i: b.gep(p, [i]))
doubles_at = _operation(_DOUBLES(_INT), lambda b, address: b.inttoptr(address, ir.DoubleType().as_pointer()))
word_at = _operation(types.uint64(_INT), lambda b, address: b.load(b.inttoptr(address, _I64.as_pointer()), align=1))
copy_bytes = _operation(types.none(_INT, _INT, _INT), _nothing(_copy_bytes))  # to an address, from an address
prefetch = _operation(types.none(_DOUBLES), _nothing(_prefetch))


def _start(typing: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(array)(context, builder, args[0]).data
        return builder.bitcast(data, ir.DoubleType().as_pointer())

    return _DOUBLES(array), emit


start: Any = intrinsic(_start)  # of a contiguous array


@brief_kernel
def address_of(array: Array) -> int:
    """Several times quicker than NumPy's own ways."""
    return int(array.ctypes.data)
