"""A hash table that numbers byte strings in order of first appearance.

Adding "b", "a", "b" gives 0, 1, 0. The top bits of a string's hash pick an entry, and if another
string has it the next ones are tried (linear probing). The entry of "a" is three words: 0x61 and 0,
its bytes, then 1 << 5 | 2, its number and its length plus one. An empty entry ends in zero. So a
string of up to 16 bytes is recognised from its entry alone, and only longer ones are read from the store.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from .simd import Array, at, inlined, kernel, prefetch, start, word_at

# In place of a length, which is kept for strings that fit in two words.
_LONG = 17
_NULL = 18
_ODD = np.uint64(0x9E3779B97F4A7C15)
_NONE = np.empty(0, np.int64)
_ALL_VALID = np.empty(0, np.uint8)
_CHUNK = 128
_LINE = 64  # bytes
_SMALL = 1 << 22  # integers below this are also looked up in a plain array
_MASKS = np.array([(1 << 8 * max(0, size)) - 1 for size in range(-8, 9)], np.uint64)  # of size + 8
_MARK_BITS = np.uint64(5)
_MARK = np.uint64(31)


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

    def __getitem__(self, rows: slice) -> "Strings":
        first, last, _ = rows.indices(self.count)
        if self.width:
            data = self.data[first * self.width : last * self.width]
            return Strings(data, last - first, self.width, valid=self.valid[rows])
        return Strings(self.data, last - first, 0, self.offsets[first : last + 1], self.valid[rows])

    def words(self, null: int) -> Array:
        """Strings of eight bytes as integers."""
        words = self.data.view(np.int64)
        return np.where(self.valid, words, null) if len(self.valid) else words


@inlined
def word_within(address: int, size: int, end: int) -> np.uint64:
    """Up to eight bytes, without reading past `end`. Buffers are at least eight bytes long."""
    over = max(0, address + 8 - end)
    return (word_at(address - over) >> np.uint64(8 * over & 63)) & _MASKS[min(size, 8) + 8]


@inlined
def mix(word: np.uint64, other: np.uint64) -> np.uint64:
    word *= _ODD
    return (word ^ (word >> np.uint64(32)) ^ other) * _ODD


@inlined
def _same(a: int, b: int, size: int) -> bool:
    for k in range(0, size - 8, 8):
        if word_at(a + k) != word_at(b + k):
            return False
    return word_at(a + size - 8) == word_at(b + size - 8)


@inlined
def _holds(entries: Array, entry: np.uint64, head: np.uint64, tail: np.uint64, mark: np.uint64) -> bool:
    return bool((entries[entry, 0] ^ head) | (entries[entry, 1] ^ tail) | (entries[entry, 2] & _MARK ^ mark) == 0)


@kernel
def _number(
    address: int, end: int, width: int, offsets: Array, valid: Array, first: int, grow: bool,
    entries: Array, store: Array, bounds: Array, firsts: Array, size: int, ids: Array, words: Array,
) -> tuple[int, int]:  # fmt: skip
    """Numbers the strings from `first` until the table is full. Returns the next string and the table's size.

    An entry holds a string itself if it fits in two words and else its hash, then its number and length.
    """
    mask = np.uint64(len(entries) - 1)
    drop = np.uint64(64 - int(np.log2(len(entries))))
    stored = np.int64(store.ctypes.data)
    fixed = len(offsets) == 0
    large = len(entries) > 1 << 12
    for chunk in range(first, len(ids), _CHUNK):
        stop = min(len(ids), chunk + _CHUNK)
        for i in range(chunk, stop):
            begin = address + (i * width if fixed else offsets[i])
            length = width if fixed else offsets[i + 1] - offsets[i]
            if width == 8:
                head = word_at(begin)
                tail = np.uint64(0)
                length_code = 8
            elif length <= 16 and begin + 16 <= end:
                masks = _MASKS[np.uint64(min(length, 8) + 8)], _MASKS[np.uint64(length)]
                head = word_at(begin) & masks[0]
                tail = word_at(begin + 8) & masks[1]
                length_code = length
            else:
                head = word_within(begin, length, end)
                tail = word_within(begin + 8, length - 8, end)
                length_code = min(length, _LONG)
                for byte in range(16, length, 8):
                    tail = mix(tail, word_within(begin + byte, length - byte, end))
            if len(valid) and not valid[i]:
                head = np.uint64(0)
                tail = np.uint64(0)
                length_code = _NULL
            entry = mix(head, tail) >> drop
            k = np.uint64(i - chunk)
            words[k, 0] = head
            words[k, 1] = tail
            words[k, 2] = length_code + 1
            words[k, 3] = entry
            if large:
                prefetch(at(start(entries), 3 * np.int64(entry)))
        for i in range(chunk, stop):
            k = np.uint64(i - chunk)
            head = words[k, 0]
            tail = words[k, 1]
            mark = words[k, 2]
            entry = words[k, 3]
            if _holds(entries, entry, head, tail, mark) and mark != _LONG + 1:
                ids[np.uint64(i)] = entries[entry, 2] >> _MARK_BITS
                continue
            length_code = int(np.int64(mark)) - 1
            begin = address + (i * width if fixed else offsets[i])
            length = 0 if length_code == _NULL and not fixed else width if fixed else offsets[i + 1] - offsets[i]
            found = np.int64(-1)
            while entries[entry, 2]:
                if _holds(entries, entry, head, tail, mark):
                    n = np.int64(entries[entry, 2] >> _MARK_BITS)
                    if length_code != _LONG or (
                        bounds[n + 1] - bounds[n] == length and _same(begin, stored + bounds[n], length)
                    ):
                        found = n
                        break
                entry = (entry + np.uint64(1)) & mask
            if found < 0 and grow:
                if size == len(firsts) or bounds[size] + length > len(store):
                    return i, size
                for byte in range(length):
                    store[bounds[size] + byte] = word_within(begin + byte, 1, end)
                found = np.int64(size)
                firsts[size] = i
                bounds[size + 1] = bounds[size] + length
                entries[entry, 0] = head
                entries[entry, 1] = tail
                entries[entry, 2] = np.uint64(size) << _MARK_BITS | mark
                size += 1
            ids[i] = found
    return len(ids), size


@kernel
def _rehash(old: Array, entries: Array) -> None:
    mask = np.uint64(len(entries) - 1)
    drop = np.uint64(64 - int(np.log2(len(entries))))
    for i in range(len(old)):
        if old[i, 2]:
            entry = mix(old[i, 0], old[i, 1]) >> drop
            while entries[entry, 2]:
                entry = (entry + np.uint64(1)) & mask
            entries[entry, 0] = old[i, 0]
            entries[entry, 1] = old[i, 1]
            entries[entry, 2] = old[i, 2]


@kernel
def _look_up(address: int, known: Array, ids: Array) -> bool:
    """Numbers small integers seen before, from an array of their numbers plus one. Returns whether all were."""
    missed = False
    for i in range(len(ids)):
        value = word_at(address + 8 * i)
        ids[i] = known[value] - 1 if value < np.uint64(len(known)) else -1
        missed |= ids[i] < 0
    return not missed


def grown(array: Array, rows: int) -> Array:
    """The array with room for at least `rows` rows; new ones are zero."""
    if rows <= len(array):
        return array
    shape = (max(rows, 2 * len(array)), *array.shape[1:])
    memory = np.zeros(math.prod(shape) * array.itemsize + _LINE, np.uint8)
    first = -memory.ctypes.data % _LINE  # so that a record of one vector is in one cache line
    larger = memory[first : first + len(memory) - _LINE].view(array.dtype).reshape(shape)
    larger[: len(array)] = array
    return larger


class Numbering:
    """Gives equal strings equal numbers, from 0. NULL is a string like any other."""

    def __init__(self) -> None:
        self.size = 0
        self.null = -1  # the number of NULL, once seen
        self.introduced: Array = _NONE  # where the last call to `add` first met each new string
        self._entries = np.zeros((256, 3), np.uint64)
        self._store = np.zeros(512, np.uint8)
        self._bounds = np.zeros(33, np.int64)
        self._firsts = np.zeros(32, np.int32)
        self._remembered = 0
        self._small: Array | None = np.zeros(0, np.int32)  # None once some value is not small

    @property
    def nbytes(self) -> int:
        return self._entries.nbytes + int(self._bounds[self.size]) + 12 * self.size

    def add(self, strings: Strings) -> Array:
        before = self.size
        ids, missed = self._recall(strings)
        if missed is None:
            ids = self._run(strings, True)
        elif len(missed):
            ids[missed] = self._run(Strings.of_rows(strings.data.view(np.int64)[missed]), True)
        self.introduced = (
            self._firsts[before : self.size] if missed is None else missed[self._firsts[before : self.size]]
        )
        if len(strings.valid) and self.null < 0 and not strings.valid.all():
            self.null = int(ids[strings.valid.argmin()])
        if strings.width == 8 and strings.count >= _CHUNK:
            self._remember()
        return ids

    def find(self, strings: Strings) -> Array:
        """The numbers of known strings, and -1 for the rest. Threads may call this together."""
        ids, missed = self._recall(strings)
        return ids if missed is not None and not len(missed) else self._run(strings, False)

    def _recall(self, strings: Strings) -> tuple[Array, Array | None]:
        """The numbers found in the array of small integers, and where the rest are; or None if it cannot serve."""
        if self._small is None or strings.width != 8 or len(strings.valid) or strings.count < _CHUNK:
            return _NONE, None
        ids = np.empty(strings.count, np.int32)
        return ids, _NONE if _look_up(strings.data.ctypes.data, self._small, ids) else np.flatnonzero(ids < 0)

    def _remember(self) -> None:
        if self._small is not None and self.size > self._remembered:
            ids = np.arange(self._remembered, self.size, dtype=np.int32)
            self._remembered = self.size
            ids = ids[ids != self.null]
            values = self.contents()[0].view(np.uint64)[ids]
            if (largest := int(values.max(initial=0))) >= _SMALL:
                self._small = None
                return
            self._small = grown(self._small, largest + 1)
            self._small[values] = ids + 1

    def contents(self) -> tuple[Array, Array]:
        """The strings in order: their bytes and their offsets."""
        return self._store[: self._bounds[self.size]], self._bounds[: self.size + 1]

    def _run(self, strings: Strings, grow: bool) -> Array:
        ids = np.empty(strings.count, np.int32)
        words = np.empty((_CHUNK, 4), np.uint64)
        data = strings.data if len(strings.data) >= 8 else np.concatenate([strings.data, np.zeros(8, np.uint8)])
        address = data.ctypes.data
        done = 0
        while True:
            done, self.size = _number(
                address, address + len(data), strings.width, strings.offsets, strings.valid, done, grow,
                self._entries, self._store, self._bounds, self._firsts, self.size, ids, words,
            )  # fmt: skip
            if done == strings.count:
                return ids
            self._enlarge()

    def _enlarge(self) -> None:
        if self.size < len(self._firsts):
            self._store = grown(self._store, len(self._store) + 1)
            return
        capacity = self.size * (4 if self.size < 1 << 14 else 2)
        # Small tables stay sparse, since a collision costs a mispredicted branch; large ones stay compact.
        entries = np.zeros((min(8 * capacity, max(1 << 17, 2 * capacity)), 3), np.uint64)
        _rehash(self._entries, entries)
        self._entries = entries
        self._firsts = grown(self._firsts, capacity)
        self._bounds = np.concatenate([self._bounds, np.zeros(capacity + 1 - len(self._bounds), np.int64)])
