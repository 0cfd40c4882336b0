"""Numbers the values of group keys and factors as they arrive, and orders and names them afterwards."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..errors import LmError, shorten
from ..kernels.hashtable import Numbering, Strings, grown
from ..kernels.simd import Array
from .matching import Form, common_form, have_same_bytes, type_name
from .spec import KeyType

_AMBIGUOUS = -2  # in place of the number of a value that equals several


class KeyColumn(NamedTuple):
    """Values as the bytes that identify them, with labels where those bytes do not spell the value."""

    identity: Strings
    labels: pa.Array | None = None

    def take(self, rows: Array) -> "KeyColumn":
        """Of rows that are not NULL."""
        strings = self.identity
        if strings.width:
            taken = Strings.of_rows(strings.data.reshape(-1, strings.width)[rows])
        else:
            taken = strings_of(text_array(strings.data, strings.offsets, pa.large_binary()).take(rows))
        return KeyColumn(taken, None if self.labels is None else self.labels.take(rows))


def validity(array: pa.Array) -> Array:
    """A byte for each value, 0 for NULL; or nothing, if there are no NULLs."""
    if not array.null_count:
        return np.empty(0, np.uint8)
    bits = np.frombuffer(array.buffers()[0], np.uint8)
    return np.unpackbits(bits, count=array.offset + len(array), bitorder="little")[array.offset :]


def strings_of(array: pa.Array) -> Strings:
    """The bytes of an Arrow array of text, blobs or fixed-width values. Integers widen to 64 bits."""
    kind = array.type
    count = len(array)
    if pa.types.is_primitive(kind):
        values = np.frombuffer(array.buffers()[1] or b"", f"i{kind.byte_width}", count, array.offset * kind.byte_width)
        return Strings(values.astype(np.int64, copy=False).view(np.uint8), count, 8, valid=validity(array))
    if kind not in (pa.string(), pa.binary()):
        array = array.cast(pa.large_binary())
    size = 8 if array.type == pa.large_binary() else 4
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, f"i{size}", count + 1, array.offset * size).astype(np.int64)
    return Strings(np.frombuffer(data or b"", np.uint8), count, 0, bounds, validity(array))


def text_array(data: Array, offsets: Array, kind: pa.DataType | None = None) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind or pa.large_string(), len(offsets) - 1, buffers)


def text_of(strings: Strings) -> pa.Array:
    """With its NULLs."""
    bits = pa.py_buffer(np.packbits(strings.valid, bitorder="little")) if len(strings.valid) else None
    buffers = [bits, pa.py_buffer(strings.offsets), pa.py_buffer(strings.data)]
    return pa.Array.from_buffers(pa.large_string(), strings.count, buffers)


class Levels:
    """The distinct values of one key or factor."""

    def __init__(self, kind: KeyType) -> None:
        self.type = kind
        self.numbering = Numbering()
        self._labels: list[pa.Array] = []
        self._by_form: dict[tuple[KeyType, int], dict[str | None, int]] = {}

    def __len__(self) -> int:
        return self.numbering.size

    def add(self, column: KeyColumn) -> Array:
        ids = self.numbering.add(column.identity)
        if self.type.is_labelled and len(new := self.numbering.introduced):
            self._labels.append(self._labels_at(column, new))
        return ids

    def _labels_at(self, column: KeyColumn, rows: Array) -> pa.Array:
        if column.labels is not None:
            return column.labels.take(rows).cast(pa.large_string())
        codes = column.identity.data.view(np.int64)
        valid = column.identity.valid
        names = [self.type.labels[codes[row]] if not len(valid) or valid[row] else None for row in rows]
        return pa.array(names, pa.large_string())

    def find(self, column: KeyColumn, kind: KeyType, name: str = "A group_by column") -> Array:
        """The numbers of known values, and -1 for the rest. Values of another type match as `=` matches them."""
        if have_same_bytes(self.type, kind):
            return self.numbering.find(column.identity)
        theirs = Levels(kind)
        ids = theirs.add(column)
        if theirs._is_null().all() or self._is_null().all():  # NULL has every type
            return np.where(theirs._is_null(), self.numbering.null, -1).astype(np.int32)[ids]
        problem = f"{name} was {shorten(type_name(self.type))} in the fit, but here it is {shorten(type_name(kind))}"
        advice = "Cast it to the type that it had."
        if (form := common_form(self.type, kind)) is None:
            raise LmError(f"{problem}. {advice}")
        try:
            known = self._numbers_by_form(kind, form)
            found = np.array([known.get(each, -1) for each in theirs._forms(form)], np.int32)
        except ValueError as text:
            raise LmError(f"{problem}, and the text '{shorten(text, 40)}' cannot be matched. {advice}") from None
        if (is_ambiguous := found == _AMBIGUOUS).any():
            value = shorten(theirs.labels()[is_ambiguous.argmax()], 40)
            raise LmError(f"{problem}, so that '{value}' equals several of the fit's values. {advice}")
        return np.asarray(found[ids])

    def _forms(self, form: Form) -> list[str | None]:
        return [None if label is None else form(label, self.type) for label in self.labels().to_pylist()]

    def _numbers_by_form(self, kind: KeyType, form: Form) -> dict[str | None, int]:
        """Kept, since every batch of rows asks again."""
        if (kind, len(self)) not in self._by_form:
            numbers: dict[str | None, int] = {}
            for number, each in enumerate(self._forms(form)):
                numbers[each] = _AMBIGUOUS if each in numbers else number
            self._by_form[kind, len(self)] = numbers
        return self._by_form[kind, len(self)]

    def column(self) -> KeyColumn:
        """The values in the order of their numbers, as `add` takes them."""
        data, offsets = self.numbering.contents()
        valid = (~self._is_null()).view(np.uint8)
        identity = (
            Strings(data, len(self), 8, valid=valid)
            if self.type.is_word
            else Strings(data, len(self), 0, offsets, valid)
        )
        return KeyColumn(identity, self.labels() if self.type.is_labelled else None)

    def _is_null(self) -> Array:
        return np.arange(len(self)) == self.numbering.null

    def words(self) -> Array:
        return self.numbering.contents()[0].view(np.float64 if self.type.family == "real" else np.int64)

    def values(self) -> pa.Array:
        """For SQL to cast back to the key's own type: integers where that is exact, and otherwise text."""
        if self.type.is_integral:
            return pa.array(self.words(), mask=self._is_null())
        return self.labels()

    def labels(self) -> pa.Array:
        if self.type.is_labelled:
            self._labels = [pa.concat_arrays(self._labels) if self._labels else pa.array([], pa.large_string())]
            return self._labels[0]
        null = self._is_null()
        if self.type.family == "text":
            text = text_array(*self.numbering.contents())
            return text.take(pa.array(np.arange(len(self)), mask=null)) if self.numbering.null >= 0 else text
        words = self.words()
        if self.type.family == "boolean":
            words = np.where(words, "TRUE", "FALSE")
        elif self.type.family in ("date", "timestamp"):
            is_date = self.type.family == "date"
            unit = "M8[D]" if is_date else "M8[us]"
            largest = 2**31 - 1 if is_date else 2**63 - 1
            spelt = np.where(null, 0, words).astype(unit).astype(str)
            words = np.select([words == largest, words == -largest], ["infinity", "-infinity"], spelt)
        return pa.array(words, mask=null).cast(pa.large_string())

    def ranks(self) -> Array:
        """Each value's place in ascending order, NULL last."""
        if self.type.is_word:
            order = np.argsort(self.words())
        else:
            import pyarrow.compute as pc

            order = pc.sort_indices(text_array(*self.numbering.contents(), pa.large_binary())).to_numpy()
        ranks = np.empty(len(self), np.int64)
        ranks[order] = np.arange(len(self))
        if (null := self.numbering.null) >= 0:
            ranks -= ranks > ranks[null]
            ranks[null] = len(self) - 1
        return ranks


class Combinations:
    """Numbers tuples of numbers. One number alone is its own."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.numbering = Numbering()

    def add(self, parts: Sequence[Array]) -> Array:
        return parts[0] if self.width == 1 else self.numbering.add(self._strings(parts))

    def find(self, parts: Sequence[Array]) -> Array:
        return parts[0] if self.width == 1 else self.numbering.find(self._strings(parts))

    def _strings(self, parts: Sequence[Array]) -> Strings:
        rows = np.empty((len(parts[0]), self.width), np.int32)
        for j, part in enumerate(parts):
            rows[:, -1 - j] = part  # the group goes last, so that with one group a pair is a small integer
        return Strings.of_rows(rows)

    def size(self, firsts: int) -> int:
        """How many there are, given how many values the first part has."""
        return firsts if self.width == 1 else self.numbering.size

    def table(self, firsts: int) -> Array:
        """The tuples in the order of their numbers."""
        if self.width == 1:
            return np.arange(firsts, dtype=np.int32)[:, None]
        return self.numbering.contents()[0].view(np.int32).reshape(-1, self.width)[:, ::-1]


class Groups:
    """The distinct combinations of the group keys. With no keys there is one group."""

    def __init__(self, types: Sequence[KeyType]) -> None:
        self.types = types
        self.keys = [Levels(each) for each in types]
        self._combinations = Combinations(len(types))
        self._zeros = np.zeros(0, np.int32)

    def __len__(self) -> int:
        return self._combinations.size(len(self.keys[0])) if self.keys else 1

    @property
    def nbytes(self) -> int:
        return self._combinations.numbering.nbytes + sum(key.numbering.nbytes for key in self.keys)

    def add(self, columns: Sequence[KeyColumn], count: int) -> Array:
        if not self.keys:
            self._zeros = grown(self._zeros, count)
            return self._zeros[:count]
        return self._combinations.add([key.add(column) for key, column in zip(self.keys, columns, strict=True)])

    def find(self, columns: Sequence[KeyColumn], kinds: Sequence[KeyType], count: int) -> Array:
        if not self.keys:
            return np.zeros(count, np.int32)
        given = zip(self.keys, columns, kinds, strict=False)
        return self._combinations.find([key.find(column, kind) for key, column, kind in given])

    def table(self) -> Array:
        """For each group, the number of its value in each key."""
        return self._combinations.table(len(self.keys[0])) if self.keys else np.empty((1, 0), np.int32)

    def include(self, other: "Groups") -> Array:
        """Adds another's groups, and returns their numbers here. Any further keys that it has are ignored."""
        if not self.keys:
            return np.zeros(1, np.int32)
        pairs = zip(self.keys, other.keys, other.table().T, strict=False)
        return self._combinations.add([mine.add(theirs.column())[ids] for mine, theirs, ids in pairs])

    def numbers_of(self, other: "Groups") -> Array:
        """As `include`, of groups that are all known."""
        if not self.keys:
            return np.zeros(len(other), np.int32)
        pairs = zip(self.keys, other.keys, other.table().T, strict=False)
        return self._combinations.find([mine.find(theirs.column(), theirs.type)[ids] for mine, theirs, ids in pairs])

    def order(self) -> Array:
        """The groups' numbers, by ascending keys."""
        ranks = [key.ranks()[ids] for key, ids in zip(self.keys, self.table().T, strict=True)]
        if len(ranks) > 1:
            return np.lexsort(ranks[::-1])
        order = np.zeros(len(self), np.int64)
        if ranks:
            order[ranks[0]] = np.arange(len(self))
        return order
