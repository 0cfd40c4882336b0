"""Learns the constants of all of a model's terms, in passes that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import LmError
from ...formula.transform import Tally
from ...kernels.hashtable import grown
from ...kernels.simd import Array
from ..keys import Groups
from ..passes import Finished, Pass, Passes, Size, advance
from ..rows import Rows
from ..spec import KeyType, Spec


@dataclass(frozen=True)
class Learnt:
    """Each term learns from every value of its variable that is present, even in a row that the fit drops."""

    groups: Groups
    records: dict[int, Array]  # by variable

    def for_rows(self, rows: Rows) -> dict[int, Array]:
        if not self.groups.keys:
            return self.records
        group = self.groups.find(rows.keys, self.groups.types, rows.count)
        return {i: records.take(group, axis=0) for i, records in self.records.items()}

    def for_groups(self, groups: Groups) -> dict[int, Array]:
        own = self.groups.numbers_of(groups)
        return {i: grown(records, len(self.groups))[own] for i, records in self.records.items()}


def count_passes(spec: Spec) -> int | None:
    """None if it depends on the values."""
    counts = [transform.passes for transform in spec.learnt.values()]
    return None if None in counts else max(filter(None, counts), default=0)


def learn(spec: Spec, key_types: Sequence[KeyType]) -> Passes[Learnt | None]:
    """Terms that need one pass and three share the first, so there are three."""
    learning = {i: transform.learn() for i, transform in spec.learnt.items()}
    wanted = {i: next(each) for i, each in learning.items()}
    records = {}
    groups = None
    while wanted:
        found = yield from _Tallying(wanted, key_types, groups).read()
        groups = found.groups
        wanted = {}
        for i, tally in found.tallies.items():
            if isinstance(step := advance(learning[i], tally), Finished):
                records[i] = step.result
            else:
                wanted[i] = step
    for i, transform in spec.learnt.items():
        if not key_types and (problem := transform.problem(records[i])):
            raise LmError(f"{spec.variables[i].label} {problem}")
    return None if groups is None else Learnt(groups, {i: records[i] for i in learning})


@dataclass(frozen=True)
class _Tallies:
    groups: Groups
    tallies: dict[int, Tally]  # by variable


class _Tallying(Pass[_Tallies, _Tallies]):
    """The first such pass numbers the groups, and later ones know them."""

    def __init__(
        self, starts: Mapping[int, Callable[[], Tally]], key_types: Sequence[KeyType], known: Groups | None
    ) -> None:
        self._starts = starts
        self._key_types = key_types
        self._known = known

    def start(self) -> _Tallies:
        return _Tallies(Groups(self._key_types), {i: start() for i, start in self._starts.items()})

    def add(self, state: _Tallies, rows: Rows) -> None:
        if self._known is None:
            group = state.groups.add(rows.keys, rows.count)
        else:
            group = np.maximum(self._known.find(rows.keys, self._key_types, rows.count), 0)
        for i, tally in state.tallies.items():
            tally.add(rows.numbers[i], group, len(self._groups(state)))

    def merge(self, state: _Tallies, other: _Tallies) -> None:
        group_of = state.groups.include(other.groups) if self._known is None else np.arange(len(self._known))
        for i, tally in state.tallies.items():
            tally.merge(other.tallies[i], group_of, len(self._groups(state)))

    def finish(self, state: _Tallies) -> _Tallies:
        return _Tallies(self._groups(state), state.tallies)

    def size(self, state: _Tallies) -> Size:
        nbytes = state.groups.nbytes + sum(tally.nbytes for tally in state.tallies.values())
        return Size(nbytes, f"the learnt terms of {len(self._groups(state)):,} groups")

    def _groups(self, state: _Tallies) -> Groups:
        return state.groups if self._known is None else self._known
