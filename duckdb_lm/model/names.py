"""R's names for coefficients, for all the groups of a block at once."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..kernels.hashtable import Numbering, Strings
from ..kernels.simd import Array
from ..state.spec import Spec, Term
from .block import Bucket
from .design import Columns
from .fit import Fit


def text_array(texts: Iterable[str]) -> pa.Array:
    """As `pa.array`, which would make a first fit wait for pandas to be imported."""
    encoded = list(map(str.encode, texts))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


class Text(NamedTuple):
    """A column of text, as indices into its values."""

    codes: Array
    values: pa.Array

    @staticmethod
    def each(values: list[str]) -> "Text":
        return Text(np.arange(len(values)), text_array(values))

    def pick(self, items: Array | slice) -> "Text":
        return Text(self.codes[..., items], self.values)


def name_patterns(block: Bucket) -> tuple[Array, Array]:
    """The names [pattern, column] for each distinct set of levels, and each group's pattern."""
    levels = [block.levels(f) for f in range(block.spec.coded)]
    pattern: Array = np.zeros(len(block.groups), np.int32)
    firsts: Array = np.zeros(1, np.int32)
    if levels and len(block.groups) > 1:
        distinct = Numbering()
        pattern = distinct.add(Strings.of_rows(np.hstack(levels)))
        firsts = distinct.introduced
    labels = {
        block.spec.factors[f]: level_labels(block, f).take(ids[firsts].ravel()).to_numpy(False).reshape(len(firsts), -1)
        for f, ids in enumerate(levels)
    }
    names = np.empty((len(firsts), block.design.width - 1), object)
    for columns in block.design.models[0]:
        names[:, columns.first : columns.first + columns.width] = _term_names(block, columns, labels)
    return names, pattern


def coefficient_names(block: Bucket) -> Text:
    names, pattern = name_patterns(block)
    codes = np.arange(names.shape[1]) + (pattern[:, None] * names.shape[1] if len(names) > 1 else 0)
    return Text(codes, text_array(names.ravel()))


def all_names(fit: Fit) -> tuple[pa.Array, Array]:
    """Every group's coefficient names, and where each group's begin. A group with no fit has one NULL."""
    values = [pa.nulls(1, pa.string())]
    firsts = np.zeros(len(fit.groups) + 1, np.int64)
    size = 1
    for bucket in Bucket.each(fit):
        names, pattern = name_patterns(bucket)
        firsts[bucket.groups] = size + pattern * names.shape[1]
        values.append(text_array(names.ravel()))
        size += names.size
    return pa.concat_arrays(values), firsts


def level_labels(block: Bucket, factor: int) -> pa.Array:
    return block.part.index.factors[factor].labels


def indicator_name(spec: Spec, term: Term, level: Any) -> Any:
    """fixest's `f::level` or `f::level:x`, for one level or an array of them."""
    *second, factor = (spec.variables[i].label for i in term.variables)
    return f"{factor}::" + level + "".join(f":{label}" for label in second)


def _indicator_names(spec: Spec, columns: Columns, labels: dict[int, Array]) -> Array:
    *second, factor = columns.term.variables
    kept = columns.codings[factor].named_by
    levels = np.array([[""]], object) if kept is None else labels[factor][:, kept]
    names = indicator_name(spec, columns.term, levels)
    if second and second[0] in columns.codings:
        joined = names[:, :, None] + "::" + labels[second[0]][:, None, :]
        names = joined.reshape(len(joined), -1)
    return np.asarray(names[:, int(columns.skips_first) :])


def _term_names(block: Bucket, columns: Columns, labels: dict[int, Array]) -> Array | str:
    if block.spec.indicators(columns.term):
        return _indicator_names(block.spec, columns, labels)
    if columns.width == 1 and not columns.codings:
        return block.spec.label(columns.term) or "(Intercept)"
    names = np.array([[""]], object)
    for position, i in enumerate(columns.term.variables):
        if (coding := columns.codings.get(i)) is None:
            transform = block.spec.numerics[i].transform
            suffixes = np.array([transform.names() if transform else [""]], object)
        else:
            suffixes = np.array([coding.suffixes], object) if coding.named_by is None else labels[i][:, coding.named_by]
        own = np.array((":" if position > 0 else "") + block.spec.variables[i].label, object) + suffixes
        joined = names[:, None, :] + own[:, :, None]
        names = joined.reshape(len(joined), -1)
    return names
