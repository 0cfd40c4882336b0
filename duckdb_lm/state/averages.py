"""What a fit keeps of its covariates: for each of them and each group, a record of `kernels.averages`."""

from collections.abc import Sequence

import numpy as np

from ..kernels.averages import COUNT, DISTINCT, FIRST, RECORD_SIZE, SECOND, TOTAL, add_values, merge_records
from ..kernels.hashtable import grown
from ..kernels.simd import Array


class Averages:
    """A group with rows from a model in format 1, which has no such records, has NaN for its counts."""

    def __init__(self, records: dict[str, Array] | None = None) -> None:
        self.records = records or {}  # by the covariate's key

    @staticmethod
    def empty(keys: Sequence[str], groups: int = 0) -> "Averages":
        return Averages({key: np.zeros((groups, RECORD_SIZE)) for key in keys})

    @property
    def nbytes(self) -> int:
        return sum(records.nbytes for records in self.records.values())

    def reserve(self, groups: int) -> None:
        self.records = {key: grown(records, groups) for key, records in self.records.items()}

    def add(self, columns: Sequence[Array], group: Array, groups: int, complete: Array | None) -> None:
        """Rows of weight zero count, as in emmeans."""
        if not self.records:
            return
        self.reserve(groups)
        if complete is not None:
            group = group[complete]
        for records, column in zip(self.records.values(), columns, strict=True):
            values = column.view() if complete is None else column[complete]
            values.flags.writeable = False  # one kind of array for the kernel, whoever owns the memory
            add_values(values, group, groups == 1, records)

    def merge(self, other: "Averages", group_of: Array, groups: int) -> None:
        """Takes in another's records, whose group g is group_of[g] here."""
        self.reserve(groups)
        for key, records in self.records.items():
            if key in other.records:
                merge_records(other.records[key][: len(group_of)], group_of, records)
            else:
                records[group_of, COUNT] = np.nan

    def is_known(self, groups: Array) -> Array:
        first = next(iter(self.records.values()), None)
        return np.ones(len(groups), bool) if first is None else ~np.isnan(first[groups, COUNT])

    def mean(self, key: str, groups: Array) -> Array:
        records = self.records[key][groups]
        with np.errstate(all="ignore"):
            return np.asarray(records[:, FIRST] + records[:, TOTAL] / records[:, COUNT])

    def has_two_values(self, key: str, groups: Array) -> Array:
        return np.asarray(self.records[key][groups, DISTINCT] == 2)

    def held(self, key: str, groups: Array) -> Array:
        """[group, 2]: the two values of a covariate that has only those, and otherwise its mean twice."""
        values = self.records[key][groups][:, [FIRST, SECOND]]
        return np.where(self.has_two_values(key, groups)[:, None], values, self.mean(key, groups)[:, None])
