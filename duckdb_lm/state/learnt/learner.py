"""Learns the constants of all of a model's terms, in passes that they share."""

import threading
from collections.abc import Generator, Sequence

from ...errors import LmError
from ...formula.transform import AddValues
from ...kernels.hashtable import grown
from ...kernels.simd import Array
from ..keys import Groups
from ..rows import Rows
from ..spec import KeyType, Spec


def count_passes(spec: Spec) -> int | None:
    """None if it depends on the values."""
    counts = [transform.passes for transform in spec.learnt.values()]
    return None if None in counts else max(filter(None, counts), default=0)


class Learner:
    """Each term learns from every value of its variable that is present, even in a row that the fit drops."""

    row_cost = 1

    def __init__(self, spec: Spec, key_types: Sequence[KeyType]) -> None:
        self.spec = spec
        self.key_types = key_types
        self.groups = Groups(key_types)
        self.records: dict[int, Array] = {}  # by variable
        self._adders: dict[int, AddValues] = {}  # of the terms that need the present pass
        self._lock = threading.Lock()

    def passes(self) -> Generator["Learner", None, None]:
        """Yields itself for each pass. Terms that need one pass and three share the first, so there are three."""
        learning = {i: transform.learn() for i, transform in self.spec.learnt.items()}
        while True:
            self._adders = {}
            for i in learning.keys() - self.records.keys():
                try:
                    self._adders[i] = next(learning[i])
                except StopIteration as finished:
                    self.records[i] = finished.value
            if not self._adders:
                break
            yield self
        self.records = {i: self.records[i] for i in learning}  # in the variables' order
        for i, transform in self.spec.learnt.items():
            if not self.key_types and (problem := transform.problem(self.records[i])):
                raise LmError(f"{self.spec.variables[i].label} {problem}")

    def add(self, rows: Rows) -> None:
        with self._lock:
            group = self.groups.add(rows.keys, rows.count)
            for i, add in self._adders.items():
                add(rows.numbers[i], group, len(self.groups))

    def for_rows(self, rows: Rows) -> dict[int, Array]:
        if not self.key_types:
            return self.records
        group = self.groups.find(rows.keys, self.key_types, rows.count)
        return {i: records.take(group, axis=0) for i, records in self.records.items()}

    def for_groups(self, groups: Groups) -> dict[int, Array]:
        own = self.groups.include(groups)
        return {i: grown(records, len(self.groups))[own] for i, records in self.records.items()}
