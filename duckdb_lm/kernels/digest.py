"""A digest of rows that does not depend on their order: the sum of a hash of each.

A row's hash mixes each column with the next, so that values that change places between rows are noticed.
"""

from collections.abc import Sequence

import numpy as np

from .hashtable import Strings, mix, word_within
from .pointers import words_at
from .simd import Array, Pointer, inlined, kernel

_HALF = np.uint64(32)
_LOW = np.uint64(0xFFFFFFFF)
_SALT = np.uint64(0x9E3779B97F4A7C15)


@inlined
def digest(columns: Pointer, width: int, count: int) -> int:
    """Of columns of 64-bit words, by their addresses. Every processor has SIMD products of 32 bits."""
    total = np.uint64(0)
    for j in range(width):
        left = words_at(columns[j])
        right = words_at(columns[j + 1 if j + 1 < width else 0])
        salt = _SALT * np.uint64(j + 1)
        for i in range(count):
            a = np.uint64(left[i]) + salt
            b = np.uint64(right[i])
            word = a ^ (b >> np.uint64(21) | b << np.uint64(43))
            total += (word & _LOW) * (word >> _HALF) + a
    return int(np.int64(total))


@kernel
def _digest(addresses: Array, count: int) -> int:
    return digest(words_at(np.int64(addresses.ctypes.data)), len(addresses), count)  # type: ignore[no-any-return]


@kernel
def _hash_text(address: int, end: int, offsets: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        length = offsets[i + 1] - offsets[i]
        word = np.uint64(length)
        for byte in range(0, length, 8):
            word = mix(word, word_within(address + offsets[i] + byte, length - byte, end))
        hashes[i] = word


def words_of(column: Array | Strings) -> Array:
    if not isinstance(column, Strings):
        return column
    if column.width:
        return column.words(null=0)
    data = column.data if len(column.data) >= 8 else np.concatenate([column.data, np.zeros(8, np.uint8)])
    hashes = np.empty(column.count, np.uint64)
    _hash_text(data.ctypes.data, data.ctypes.data + len(data), column.offsets, hashes)
    return np.where(column.valid, hashes, 0) if len(column.valid) else hashes


def digest_of(columns: Sequence[Array | Strings], count: int) -> int:
    words = [words_of(column) for column in columns]
    return int(_digest(np.array([each.ctypes.data for each in words], np.int64), count))
