"""Tables of numbers and of levels as sections of many blobs, and back."""

import numpy as np
import pyarrow as pa

from ..kernels.hashtable import Strings
from ..kernels.simd import Array
from ..state.keys import KeyColumn, strings_of, text_array
from ..state.spec import KeyType
from .envelope import Section, damaged, gather

_MOST_ROWS = 2**53  # doubles count exactly up to here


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
