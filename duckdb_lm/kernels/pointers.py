"""Raw memory and C functions by their addresses, and short runs of doubles a vector at a time."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .simd import WIDTH, Array, Pointer, add, at, inlined, load_part, start, store_part

_WORD = ir.IntType(64)


def _pointer_to(kind: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return intrinsic(lambda _, address: (types.CPointer(kind)(types.int64), emit))


words_at = _pointer_to(types.int64)
int32s_at = _pointer_to(types.int32)
int16s_at = _pointer_to(types.int16)
int8s_at = _pointer_to(types.int8)


def _stack(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, _WORD, 4), _WORD)

    return types.int64(), emit


def _call_address(_: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_WORD, [_WORD] * 3)
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.int64(*[types.int64] * 4), emit


def _array_at(_: Any, pointer: Any, shape: Any) -> Any:
    kind = types.Array(pointer.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sizes = cgutils.unpack_tuple(builder, arguments[1])
        item = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        strides = [reduce(builder.mul, sizes[k + 1 :], item) for k in range(len(sizes))]
        array = context.make_array(kind)(context, builder)
        context.populate_array(array, data=arguments[0], shape=sizes, strides=strides, itemsize=item, meminfo=None)
        return array._getvalue()

    return kind(pointer, types.UniTuple(types.int64, len(shape))), emit


array_at: Any = intrinsic(_array_at)  # numba's carray, which needs its runtime, for a pointer and a tuple of sizes
stack: Any = intrinsic(_stack)  # the address of four words that last as long as the calling kernel
call_address: Any = intrinsic(_call_address)  # calls a C function of three words, which may return one


@inlined
def record_of(records: Array, index: int) -> Pointer:
    return at(start(records), index * records.shape[1])


@inlined
def tiled_row(rows: Array, i: int) -> Pointer:
    """Its tiles are `rows.shape[1] * WIDTH` apart."""
    return at(start(rows), i * WIDTH)


@inlined
def copy_record(target: Pointer, source: Pointer, size: int, stride: int) -> None:
    """`stride` is between the source's tiles: WIDTH, if it has none."""
    for base in range(0, size, WIDTH):
        store_part(at(target, base), load_part(at(source, (base >> 3) * stride), 0, size - base), (0, size - base))


@inlined
def add_record(target: Pointer, source: Pointer, size: int, stride: int) -> None:
    for base in range(0, size, WIDTH):
        more = load_part(at(source, (base >> 3) * stride), 0, size - base)
        store_part(at(target, base), add(load_part(at(target, base), 0, size - base), more), (0, size - base))
