"""Writes results into DuckDB's vectors."""

import ctypes

import numpy as np
import pyarrow as pa

from ...kernels.pointers import int32s_at, stack, words_at
from ...kernels.simd import Array, brief_kernel, copy_bytes, kernel
from ...state.keys import strings_of, validity
from . import capi, compiled
from .gathering import INLINE, TEXT


@brief_kernel
def _write_matrix(struct: int, matrix: Array) -> bool:
    answer = stack()
    count = matrix.shape[1]
    if compiled.set_size(struct, count, 0):
        return False
    for k in range(len(matrix)):
        if compiled.get_child(struct, k, answer, 0):
            return False
        child = words_at(answer)[0]
        if compiled.get_data(child, answer, 0):
            return False
        values = matrix[k]
        copy_bytes(words_at(answer)[0], np.int64(values.ctypes.data), 8 * count)
        missing = 0
        for i in range(count):
            missing += values[i] != values[i]
        if missing and compiled.get_validity(child, answer, 0):
            return False
        for i in range(count if missing else 0):
            words_at(words_at(answer)[0])[i >> 6] &= ~(np.int64(values[i] != values[i]) << (i & 63))
    return True


def write_matrix(struct: int, matrix: Array) -> None:
    """A row for each of a struct's fields, which are doubles, with NaN for NULL."""
    if not _write_matrix(struct, matrix):
        raise MemoryError


@kernel
def _write_strings(strings: int, data: int, size: int, offsets: Array, heap: int) -> None:
    """`heap` has a copy of the data, if any string is too long to go inline. DuckDB needs zeros after a short one."""
    for i in range(len(offsets) - 1):
        target = strings + TEXT * i
        length = offsets[i + 1] - offsets[i]
        words_at(target)[0] = length
        words_at(target)[1] = 0
        if length > INLINE:
            int32s_at(target)[1] = int32s_at(data + offsets[i])[0]
            words_at(target)[1] = heap + offsets[i] - offsets[0]
        elif offsets[i] + 16 <= size:
            head = words_at(data + offsets[i])[0] & ((1 << 8 * min(length, 4)) - 1)
            tail = words_at(data + offsets[i] + 4)[0]
            words_at(target)[0] |= head << 32
            words_at(target)[1] = tail if length == INLINE else tail & ((1 << 8 * max(length - 4, 0)) - 1)
        else:
            copy_bytes(target + 4, data + offsets[i], length)


def write_array(vector: int, array: pa.Array) -> None:
    """Of 64-bit numbers, text or blobs, or of structs, lists or maps of them. The vector has the same type."""
    count = len(array)
    capi.call("vector_set_size", vector, count)
    if not count:
        return
    kind = array.type
    if pa.types.is_struct(kind):
        for k in range(kind.num_fields):
            write_array(capi.get("vector_get_child", vector, k), array.field(k))
        return
    target = capi.get("vector_get_data_mutable", vector)
    if pa.types.is_list(kind) or pa.types.is_map(kind):  # a map is a list of structs
        _write_entries(target, array)
        write_array(capi.get("vector_get_child", vector, 0), array.values)
    elif pa.types.is_primitive(kind):
        assert kind.byte_width == 8
        ctypes.memmove(target, array.buffers()[1].address + 8 * array.offset, 8 * count)
    else:
        _write_text(vector, target, array)
    if array.null_count:
        bits = np.packbits(validity(array), bitorder="little")
        ctypes.memmove(capi.get("vector_flat_get_validity_mutable", vector), bits.ctypes.data, len(bits))


def _write_entries(target: int, array: pa.Array) -> None:
    """Where each list or map begins, and its length."""
    offsets = np.frombuffer(array.buffers()[1], np.int32, len(array) + 1, 4 * array.offset)
    entries = np.column_stack([offsets[:-1], np.diff(offsets)]).astype(np.int64)
    ctypes.memmove(target, entries.ctypes.data, entries.nbytes)


def _write_text(vector: int, target: int, array: pa.Array) -> None:
    strings = strings_of(array)
    data = strings.data.ctypes.data
    first = int(strings.offsets[0])
    heap = 0
    if np.diff(strings.offsets).max() > INLINE:
        size = int(strings.offsets[-1]) - first
        heap = capi.get("arena_allocate", capi.get("vector_get_arena", vector), size)
        ctypes.memmove(heap, data + first, size)
    _write_strings(target, data, len(strings.data), strings.offsets, heap)
