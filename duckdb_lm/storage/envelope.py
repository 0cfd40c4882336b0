"""The outside of stored models, many at a time: magic, version, sections and checksum. And tables as sections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import LmError
from ..kernels.hashtable import Strings
from ..kernels.simd import Array, copy_bytes, kernel, word_at
from ..state.keys import KeyColumn, strings_of, text_array
from ..state.spec import KeyType

VERSION = 3
_MAGIC = int.from_bytes(b"DKLM", "little")
_HEAD = 12  # bytes of magic, version and count of sections
_TAIL = 8  # bytes of checksum
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LARGEST = 2**31 - 1

_MOST_ROWS = 2**53  # doubles count exactly up to here


class Section(NamedTuple):
    """One section of many blobs: their bytes end to end, and how many each has."""

    data: Array
    sizes: Array


def damaged(why: str) -> LmError:
    return LmError(f"A stored model is damaged: {why}. Fit it again with lm_fit.")


@kernel
def _copy(source: Array, starts: Array, sizes: Array, target: Array, places: Array) -> None:
    for i in range(len(sizes)):
        copy_bytes(np.int64(target.ctypes.data) + places[i], np.int64(source.ctypes.data) + starts[i], sizes[i])


@kernel
def _checksums(data: Array, starts: Array, sizes: Array, sums: Array) -> None:
    for i in range(len(starts)):
        total = np.uint64(sizes[i])
        for k in range(0, sizes[i], 8):
            total = (total ^ word_at(np.int64(data.ctypes.data) + starts[i] + k)) * _ODD
            total ^= total >> np.uint64(32)
        sums[i] = total


def _frozen(data: Array) -> Array:
    """One kind of array for the kernels, whoever owns the memory."""
    view = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    view.flags.writeable = False
    return view


def _checksum(data: Array, starts: Array, sizes: Array) -> Array:
    sums = np.empty(len(starts), "<u8")
    _checksums(_frozen(data), starts, sizes, sums)
    return sums


def gather(data: Array, starts: Array, sizes: Array) -> Array:
    """Ranges of `data`, end to end. The caller has checked that they lie inside it."""
    sizes = np.array(np.broadcast_to(sizes, len(starts)), np.int64)
    result = np.empty(sizes.sum(), np.uint8)
    _copy(_frozen(data), starts.astype(np.int64), sizes, result, np.cumsum(sizes) - sizes)
    return result


def pack(sections: Sequence[Section]) -> pa.Array:
    sizes = np.column_stack([section.sizes for section in sections]).astype(np.int64)
    count = len(sizes)
    bodies = (_HEAD + 4 * len(sections) + sizes.sum(axis=1) + 7) // 8 * 8
    offsets = np.concatenate([[0], np.cumsum(bodies + _TAIL)])
    if offsets[-1] > _LARGEST:
        raise LmError("These models take more than 2 GB to store. Store fewer levels in each, by grouping.")
    heads = np.column_stack([np.tile([_MAGIC, VERSION, len(sections)], (count, 1)), sizes]).astype("<u4")
    data = np.zeros(offsets[-1], np.uint8)
    places = offsets[:-1].copy()
    for values, own in [
        (heads, np.full(count, heads.shape[1] * 4)),
        *((each.data, sizes[:, k].copy()) for k, each in enumerate(sections)),
    ]:
        _copy(_frozen(values), np.cumsum(own) - own, own, data, places)
        places += own
    data.view("<u8")[offsets[1:] // 8 - 1] = _checksum(data, offsets[:-1], bodies)
    return pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)])


class Opened:
    """Blobs whose version and checksum are right."""

    def __init__(self, blobs: Strings) -> None:
        self._data = blobs.data
        self._starts = blobs.offsets[:-1]
        self._sizes = np.diff(blobs.offsets)
        if not blobs.valid.all():
            raise LmError("A stored model is NULL. Leave out the rows whose fit is NULL.")
        is_short = (self._sizes < _HEAD).any()
        heads = (
            np.zeros((1, 3))
            if is_short
            else gather(self._data, self._starts, np.array(_HEAD)).view("<u4").reshape(-1, 3)
        )
        if (heads[:, 0] != _MAGIC).any():
            raise LmError("A value in the fit column is not a stored model. It must come from lm_fit or lm_merge.")
        if (newest := heads[:, 1].max(initial=0)) > VERSION:
            raise LmError(
                f"A stored model has format version {newest}, and this release reads up to {VERSION}. "
                "Upgrade duckdb_lm."
            )
        self._counts = heads[:, 2].astype(np.int64)
        self._sizes = self._sizes - _TAIL
        if (self._sizes % 8).any() or (self._sizes < _HEAD + 4 * self._counts).any():
            raise damaged("it is cut short")
        stored = gather(self._data, self._starts + self._sizes, np.array(_TAIL)).view("<u8")
        if (stored != _checksum(self._data, self._starts, self._sizes)).any() or not heads[:, 1:].all():
            raise damaged("its checksum is wrong, as when it is changed or cut short")

    def first_sections(self) -> Section:
        sizes = gather(self._data, self._starts + _HEAD, np.array(4)).view("<u4").astype(np.int64)
        skipped = _HEAD + 4 * self._counts
        if (skipped + sizes > self._sizes).any():
            raise damaged("a section is longer than the whole")
        return Section(gather(self._data, self._starts + skipped, sizes), sizes)

    def later_sections(self, chosen: Array, count: int) -> list[Section]:
        """All but the first, of blobs that must have `count` in all."""
        if (self._counts[chosen] != count).any():
            raise damaged("it has the wrong number of sections")
        starts = self._starts[chosen]
        skipped = _HEAD + 4 * count
        sizes = (
            gather(self._data, starts + _HEAD, np.array(4 * count))
            .view("<u4")
            .reshape(-1, count)
            .T.astype(np.int64, order="C")
        )
        ends = skipped + np.cumsum(sizes, axis=0)
        if ((ends[-1] + 7) // 8 * 8 != self._sizes[chosen]).any():
            raise damaged("its sections do not add up to its size")
        return [Section(gather(self._data, starts + ends[k - 1], sizes[k]), sizes[k]) for k in range(1, count)]


def are_counts(values: Array, most: int = _MOST_ROWS) -> bool:
    return bool(((values >= 0) & (values <= most)).all() and (values == np.floor(values)).all())


def write_rows(values: Array, counts: Array) -> Section:
    """`counts` has how many of the rows each blob takes."""
    return Section(values, counts * values.itemsize * (values.shape[1] if values.ndim == 2 else 1))


def read_rows(
    section: Section, width: int, dtype: str = "<f8", counts: Array | int | None = None
) -> tuple[Array, Array]:
    """The rows, and how many each blob has."""
    size = width * np.dtype(dtype).itemsize
    found = section.sizes // size if counts is None else np.broadcast_to(counts, len(section.sizes))
    if (section.sizes != found * size).any():
        raise damaged("a section has the wrong size")
    return section.data.view(dtype).reshape(found.sum(), width), found


def count_sections(key_type: KeyType) -> int:
    """Of some levels."""
    return 4 if key_type.is_labelled else 2


def write_levels(column: KeyColumn, ids: Array, counts: Array) -> list[Section]:
    sections = []
    ids = ids.astype(np.int64)
    for strings in [column.identity] + ([] if column.labels is None else [strings_of(column.labels)]):
        starts = ids * strings.width if strings.width else strings.offsets[ids]
        sizes = np.full(len(ids), strings.width) if strings.width else strings.offsets[ids + 1] - starts
        sections.append(write_rows(sizes.astype("<u4"), counts))
        sections.append(Section(gather(strings.data, starts, sizes), _per_blob(sizes, counts)))
    return sections


def read_levels(sections: list[Section], counts: Array, key_type: KeyType) -> KeyColumn:
    """Takes its own sections off the list."""
    identity = _read_strings(sections, counts)
    if key_type.is_word:
        if (np.diff(identity.offsets) != 8).any():
            raise damaged("its levels have the wrong size")
        identity = Strings(identity.data, identity.count, 8)
        if key_type.family == "boolean" and (identity.data.view("<u8") > 1).any():
            raise damaged("a level is neither true nor false")
    elif key_type.family == "text":
        _text(identity)
    return KeyColumn(identity, _text(_read_strings(sections, counts)) if key_type.is_labelled else None)


def _per_blob(values: Array, counts: Array) -> Array:
    totals = np.concatenate([[0], np.cumsum(values)])
    return np.diff(totals[np.concatenate([[0], np.cumsum(counts)])])


def _read_strings(sections: list[Section], counts: Array) -> Strings:
    sizes = read_rows(sections.pop(0), 1, "<u4", counts)[0][:, 0].astype(np.int64)
    data = sections.pop(0)
    if (_per_blob(sizes, counts) != data.sizes).any():
        raise damaged("its levels have the wrong size")
    return Strings(data.data, len(sizes), 0, np.concatenate([[0], np.cumsum(sizes)]))


def _text(strings: Strings) -> pa.Array:
    text = text_array(strings.data, strings.offsets)
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        raise damaged("a level is not valid text") from None
    return text
