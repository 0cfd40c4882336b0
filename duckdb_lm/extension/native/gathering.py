"""The compiled function that DuckDB's threads call with each vector of rows, without the GIL.

A thread copies its vectors into a `Batch` of its own, and calls Python only when that is full. Python and the
kernel share the batch through its *header*, an array of words: the fields below, then those of each column.
"""

from functools import cache

import numpy as np
from numba import types

from ...kernels.cache import cached_cfunc
from ...kernels.digest import digest
from ...kernels.pointers import call_address, int8s_at, int16s_at, int32s_at, stack, words_at
from ...kernels.simd import CFUNC_OPTIONS, Pointer, copy_bytes, doubles_at, inlined
from . import compiled
from .compiled import DATA, SELECTION, VALIDITY, flat_view, is_valid

(
    PYTHON,  # the address to call Python at
    IS_READY,  # whether that call went well
    WANTED_HANDLE,  # of the job that the current vector is for
    HANDLE,  # of the job that the batch is ready for. Any other sends the thread to Python
    ROWS,
    CAPACITY,
    IS_APPLYING,  # whether Python gives each vector a result
    IS_GATHERED,  # which tells Python that such a vector is in the batch
    SHORTCUT,  # the address of a kernel that may take a vector where it lies, or 0
    SHORTCUT_STATE,
    SHORTCUT_ROWS,  # how many it has taken since Python was last called
    SHORTCUT_DIGEST,  # of those rows
    IS_DIGESTED,
    COLUMNS,
    COLUMN_TABLE,  # the address of each column's fields
    SOURCES,  # the address of each column's data in the current vector
    FIELDS,
) = range(17)
(
    SIZE,  # of a value in DuckDB's vector: bytes, or TEXT
    IS_NUMBER,  # whether NULL becomes NaN
    VALUES,  # the address of the batch's doubles, of its 64-bit integers, or of the offsets of its text
    VALID,  # of a byte for each row
    HAS_NULLS,
    BYTES,  # of the text
    BYTES_CAPACITY,
    BYTES_WANTED,
    MASK,  # the current vector's validity
    COLUMN_FIELDS,
) = range(10)

TEXT = 16  # DuckDB's string: a length of 4 bytes, then up to 12 bytes of text, or 4 of them and a pointer to all
INLINE = 12
_MOST_SHORTCUT_ROWS = 1 << 19  # between calls of Python, which is where Ctrl-C is seen


@inlined
def _column(header: Pointer, j: int) -> Pointer:
    return words_at(header[COLUMN_TABLE] + 8 * COLUMN_FIELDS * j)


@inlined
def _length(strings: int, row: int) -> int:
    return int(words_at(strings)[2 * row] & 0xFFFFFFFF)


@inlined
def _has_room_for_text(column: Pointer, strings: int, rows: int, count: int) -> bool:
    size = 0
    for i in range(count):
        size += _length(strings, i) if is_valid(column[MASK], i) else 0
    column[BYTES_WANTED] = size + TEXT
    return bool(words_at(column[VALUES])[rows] + column[BYTES_WANTED] <= column[BYTES_CAPACITY])


@inlined
def _copy_text(column: Pointer, strings: int, rows: int, count: int) -> None:
    offsets = words_at(column[VALUES] + 8 * rows)
    target = column[BYTES]
    validity = column[MASK]
    end = offsets[0]
    for i in range(count):
        length = _length(strings, i) if is_valid(validity, i) else 0
        if length <= INLINE:
            copy_bytes(target + end, strings + TEXT * i + 4, INLINE)  # a fixed size needs no call
        else:
            copy_bytes(target + end, words_at(strings)[2 * i + 1], length)
        end += length
        offsets[i + 1] = end


@inlined
def _copy_values(column: Pointer, source: int, rows: int, count: int) -> None:
    target = words_at(column[VALUES] + 8 * rows)
    if column[SIZE] == 8:
        copy_bytes(column[VALUES] + 8 * rows, source, 8 * count)
    elif column[SIZE] == 4:
        for i in range(count):
            target[i] = int32s_at(source)[i]
    elif column[SIZE] == 2:
        for i in range(count):
            target[i] = int16s_at(source)[i]
    else:
        for i in range(count):
            target[i] = int8s_at(source)[i]


@inlined
def _mark_nulls(column: Pointer, rows: int, count: int) -> None:
    for first in range(0, count if column[MASK] else 0, 64):
        if words_at(column[MASK])[first >> 6] == -1:
            continue
        for i in range(first, min(count, first + 64)):
            if is_valid(column[MASK], i):
                continue
            if column[IS_NUMBER]:
                doubles_at(column[VALUES])[rows + i] = np.nan
            else:
                int8s_at(column[VALID])[rows + i] = 0
                column[HAS_NULLS] = 1


@inlined
def _has_nulls(validity: int, count: int) -> bool:
    missing = 0
    for word in range((count + 63) >> 6 if validity else 0):
        missing |= ~words_at(validity)[word] << max(0, 64 * (word + 1) - count)
    return missing != 0


@inlined
def _is_uniform(view: Pointer, count: int) -> bool:
    """Of a vector of 64-bit integers. A constant one selects its first value for every row."""
    values = words_at(view[DATA])
    selection = int32s_at(view[SELECTION])
    selected = 0
    for i in range(count if view[SELECTION] else 0):
        selected |= selection[i]
    if view[SELECTION] and not selected:
        return True
    differences = 0
    for i in range(1, count):
        differences |= values[selection[i]] ^ values[selection[0]] if view[SELECTION] else values[i] ^ values[0]
    return differences == 0


@inlined
def _handle(info: int, count: int, answer: int, error: int) -> int:
    """The one that all rows have, or -1."""
    compiled.get_argument(info, 0, answer, error)
    vector = words_at(answer)[0]
    view = words_at(answer)
    if compiled.get_view(vector, answer, 0):
        view = flat_view(vector, answer, error)
    if view[DATA] == 0 or not _is_uniform(view, count):
        return -1
    row = int32s_at(view[SELECTION])[0] if view[SELECTION] else 0
    return int(words_at(view[DATA])[row]) if is_valid(view[VALIDITY], row) else -1


@inlined
def _locate(header: Pointer, info: int, count: int, answer: int, error: int) -> bool:
    """Finds each column's data and any NULLs."""
    compiled.get_argument(info, 1, answer, error)
    row = words_at(answer)[0]
    if compiled.flatten(row, error):
        return False
    for j in range(header[COLUMNS]):
        if compiled.get_child(row, j, answer, error):
            return False
        view = flat_view(words_at(answer)[0], answer, error)
        if view[DATA] == 0:
            return False
        words_at(header[SOURCES])[j] = view[DATA]
        _column(header, j)[MASK] = view[VALIDITY] if _has_nulls(view[VALIDITY], count) else 0
    return True


@inlined
def _takes_shortcut(header: Pointer, count: int) -> bool:
    is_open = header[SHORTCUT] != 0
    for j in range(header[COLUMNS]):
        is_open &= _column(header, j)[MASK] == 0
    if not (is_open and call_address(header[SHORTCUT], header[SHORTCUT_STATE], header[SOURCES], count)):
        return False
    header[SHORTCUT_ROWS] += count
    if header[IS_DIGESTED]:
        header[SHORTCUT_DIGEST] += digest(words_at(header[SOURCES]), header[COLUMNS], count)
    return True


@inlined
def _has_room(header: Pointer, count: int) -> bool:
    has_room = header[ROWS] + count <= header[CAPACITY]
    for j in range(header[COLUMNS]):
        if _column(header, j)[SIZE] == TEXT:
            has_room &= _has_room_for_text(_column(header, j), words_at(header[SOURCES])[j], header[ROWS], count)
    return bool(has_room)


@inlined
def _copy(header: Pointer, count: int) -> None:
    rows = header[ROWS]
    for j in range(header[COLUMNS]):
        column = _column(header, j)
        if column[SIZE] == TEXT:
            _copy_text(column, words_at(header[SOURCES])[j], rows, count)
        else:
            _copy_values(column, words_at(header[SOURCES])[j], rows, count)
        _mark_nulls(column, rows, count)
    header[ROWS] = rows + count


@inlined
def _call_python(header: Pointer, info: int, context: int, error: int) -> bool:
    """If it fails, it has told DuckDB why."""
    header[IS_READY] = 0
    call_address(header[PYTHON], info, context, error)
    return bool(header[IS_READY])


def _gather(info: int, context: int, error: int) -> None:
    """`_lm_feed(handle, row(...))`, and the functions that give each row a result."""
    answer = stack()
    compiled.get_thread_state(info, answer, error)
    header = words_at(words_at(answer)[0])
    compiled.get_row_count(info, answer, error)
    count = words_at(answer)[0]
    if count == 0:
        return
    header[WANTED_HANDLE] = _handle(info, count, answer, error)
    is_due = header[HANDLE] != header[WANTED_HANDLE] or header[SHORTCUT_ROWS] > _MOST_SHORTCUT_ROWS
    if (is_due and not _call_python(header, info, context, error)) or not _locate(header, info, count, answer, error):
        return
    if not _takes_shortcut(header, count):
        while not _has_room(header, count):
            if not _call_python(header, info, context, error):
                return
        _copy(header, count)
    if header[IS_APPLYING]:
        header[IS_GATHERED] = 1
        _call_python(header, info, context, error)
        return
    compiled.get_result(info, answer, error)
    result = words_at(answer)[0]
    if not (compiled.set_size(result, count, error) or compiled.get_data(result, answer, error)):
        flags = int8s_at(words_at(answer)[0])
        for i in range(count):
            flags[i] = 1


@cache
def gather_address() -> int:
    callback = cached_cfunc(types.void(types.int64, types.int64, types.int64), **CFUNC_OPTIONS)(_gather)
    return callback.address or 0
