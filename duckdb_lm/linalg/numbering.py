"""A hash table that numbers byte strings in order of first appearance."""

from dataclasses import dataclass, field

import numpy as np

from .lanes import Array, at, inlined, kernel, prefetch, start, word_at

_NULL, _LONG = 10, 9  # in place of a length, which is kept for strings that fit in one word
_ODD = np.uint64(0x9E3779B97F4A7C15)
_NONE = np.empty(0, np.int64)
_ALL_VALID = np.empty(0, np.uint8)
_CHUNK = 256


@dataclass(frozen=True)
class Strings:
    """Byte strings in one buffer: `width` bytes each, or between `offsets`. `valid` is 0 for NULL."""

    data: Array
    count: int
    width: int = 0
    offsets: Array = field(default_factory=lambda: _NONE)
    valid: Array = field(default_factory=lambda: _ALL_VALID)

    @staticmethod
    def of_rows(values: Array) -> "Strings":
        """One string for each number, or for each row of a matrix."""
        values = np.ascontiguousarray(values)
        width = values.itemsize * (values.shape[1] if values.ndim == 2 else 1)
        return Strings(values.reshape(-1).view(np.uint8), len(values), width)


@inlined
def _word(address: int, size: int, end: int) -> np.uint64:
    """Up to eight bytes, without reading past `end`. Buffers are at least eight bytes long."""
    if size >= 8:
        return word_at(address)
    over = max(0, address + 8 - end)
    mask = (np.uint64(1) << np.uint64(8 * size)) - np.uint64(1)
    return (word_at(address - over) >> np.uint64(8 * over & 63)) & mask


@inlined
def _mix(word: np.uint64) -> np.uint64:
    word *= _ODD
    return (word ^ (word >> np.uint64(32))) * _ODD


@inlined
def _same(a: int, b: int, size: int) -> bool:
    for k in range(0, size - 8, 8):
        if word_at(a + k) != word_at(b + k):
            return False
    return word_at(a + size - 8) == word_at(b + size - 8)


@kernel
def _number(
    address: int, end: int, width: int, offsets: Array, valid: Array, first: int, grow: bool,
    slots: Array, store: Array, bounds: Array, firsts: Array, size: int, ids: Array, words: Array,
) -> tuple[int, int]:  # fmt: skip
    """Numbers the strings from `first` until the table is full. Returns the next string and the table's size.

    A slot holds a string itself if it fits in a word and else its hash, then its number and length.
    """
    mask, drop = len(slots) - 1, np.uint64(64 - int(np.log2(len(slots))))
    stored, fixed, large = np.int64(store.ctypes.data), len(offsets) == 0, len(slots) > 1 << 16
    for chunk in range(first, len(ids), _CHUNK):
        stop = min(len(ids), chunk + _CHUNK)
        for i in range(chunk, stop):
            begin = address + (i * width if fixed else offsets[i])
            length = width if fixed else offsets[i + 1] - offsets[i]
            word, kind = _word(begin, length, end), min(length, _LONG)
            if length > 8:
                for k in range(8, length - 8, 8):
                    word = _mix(word) ^ word_at(begin + k)
                word = _mix(word) ^ word_at(begin + length - 8)
            if len(valid) and not valid[i]:
                word, kind = np.uint64(0), _NULL
            slot = np.int64(_mix(word) >> drop)
            words[i - chunk, 0], words[i - chunk, 1], words[i - chunk, 2] = np.int64(word), kind, slot
            if large:
                prefetch(at(start(slots), 2 * slot))
        for i in range(chunk, stop):
            key, kind, slot = words[i - chunk, 0], words[i - chunk, 1], words[i - chunk, 2]
            if slots[slot, 0] == key and slots[slot, 1] & 15 == kind + 1 and kind != _LONG:
                ids[i] = slots[slot, 1] >> 4
                continue
            begin = address + (i * width if fixed else offsets[i])
            length = 0 if kind == _NULL and not fixed else width if fixed else offsets[i + 1] - offsets[i]
            found = -1
            while slots[slot, 1]:
                if slots[slot, 0] == key and slots[slot, 1] & 15 == kind + 1:
                    n = slots[slot, 1] >> 4
                    if kind != _LONG or (bounds[n + 1] - bounds[n] == length and _same(begin, stored + bounds[n], length)):
                        found = n
                        break
                slot = (slot + 1) & mask
            if found < 0 and grow:
                if size == len(firsts) or bounds[size] + length > len(store):
                    return i, size
                for k in range(length):
                    store[bounds[size] + k] = _word(begin + k, 1, end)
                found, firsts[size], bounds[size + 1] = size, i, bounds[size] + length
                slots[slot, 0], slots[slot, 1] = key, size << 4 | kind + 1
                size += 1
            ids[i] = found
    return len(ids), size


@kernel
def _rehash(old: Array, slots: Array) -> None:
    mask, drop = len(slots) - 1, np.uint64(64 - int(np.log2(len(slots))))
    for i in range(len(old)):
        if old[i, 1]:
            slot = np.int64(_mix(np.uint64(old[i, 0])) >> drop)
            while slots[slot, 1]:
                slot = (slot + 1) & mask
            slots[slot, 0], slots[slot, 1] = old[i, 0], old[i, 1]


def grown(array: Array, rows: int) -> Array:
    """The array with room for at least `rows` rows; new ones are zero."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


class Numbering:
    """Gives equal strings equal numbers, from 0. NULL is a string like any other."""

    def __init__(self) -> None:
        self.size = 0
        self.null = -1  # the number of NULL, once seen
        self.introduced = _NONE  # where the last call to `add` first met each new string
        self._slots = np.zeros((256, 2), np.int64)
        self._store = np.zeros(512, np.uint8)
        self._bounds = np.zeros(33, np.int64)
        self._firsts = np.zeros(32, np.int32)

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + int(self._bounds[self.size]) + 12 * self.size

    def add(self, strings: Strings) -> Array:
        before = self.size
        ids = self._run(strings, True)
        self.introduced = self._firsts[before : self.size]
        if len(strings.valid) and self.null < 0 and not strings.valid.all():
            self.null = int(ids[strings.valid.argmin()])
        return ids

    def find(self, strings: Strings) -> Array:
        """The numbers of known strings, and -1 for the rest. Threads may call this together."""
        return self._run(strings, False)

    def contents(self) -> tuple[Array, Array]:
        """The strings in order: their bytes and their offsets."""
        return self._store[: self._bounds[self.size]], self._bounds[: self.size + 1]

    def _run(self, strings: Strings, grow: bool) -> Array:
        ids, words = np.empty(strings.count, np.int32), np.empty((_CHUNK, 3), np.int64)
        data = strings.data if len(strings.data) >= 8 else np.concatenate([strings.data, np.zeros(8, np.uint8)])
        address, done = data.ctypes.data, 0
        while True:
            done, self.size = _number(
                address, address + len(data), strings.width, strings.offsets, strings.valid, done, grow,
                self._slots, self._store, self._bounds, self._firsts, self.size, ids, words,
            )  # fmt: skip
            if done == strings.count:
                return ids
            self._enlarge()

    def _enlarge(self) -> None:
        if self.size < len(self._firsts):
            self._store = grown(self._store, len(self._store) + 1)
            return
        # Small tables stay sparse, since a collision costs a mispredicted branch; large ones stay compact.
        capacity = self.size * (4 if self.size < 1 << 14 else 2)
        slots = np.zeros((min(8 * capacity, max(1 << 17, 2 * capacity)), 2), np.int64)
        _rehash(self._slots, slots)
        self._slots, self._firsts = slots, grown(self._firsts, capacity)
        self._bounds = np.concatenate([self._bounds, np.zeros(capacity - self.size, np.int64)])
