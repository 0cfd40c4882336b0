"""Gathers stored models into one fit, merging those of a group."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..errors import LmError, shorten
from ..kernels.hashtable import Numbering, Strings, grown
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..model.compaction import bounded
from ..model.design import feature_design
from ..model.fit import Fit, Part
from ..model.index import GroupIndex
from ..state.averages import Averages
from ..state.keys import Groups
from ..state.matching import merged_variable, variable_difference
from ..state.memory import check_state
from ..state.rows import Rows
from ..state.settings import difference_between_parts, united
from ..state.spec import CONSTANT, KeyType, Spec
from ..state.state import Piece, State
from .body import read_blobs
from .envelope import Opened
from .header import read_header


@dataclass
class _Kind:
    """The models that can merge with one another."""

    spec: Spec
    state: State
    constants: dict[int, Array] = field(default_factory=dict)
    averages: Averages = field(default_factory=Averages)


class Merger:
    """Takes rows of group keys, with the blobs as their one extra column."""

    row_cost = 1

    def __init__(self, kinds: Sequence[KeyType], memory_limit: float) -> None:
        self._groups = Groups(kinds)
        self._memory_limit = memory_limit
        self._lock = threading.Lock()
        self._kinds: list[_Kind] = []
        self._kind_of = np.zeros(0, np.int32)  # plus one
        self._merged = np.zeros(0, np.int64)  # how many models each group has

    def add(self, rows: Rows) -> None:
        opened = Opened(rows.extra[0])
        headers = Numbering()
        first = opened.first_sections()
        header_of = headers.add(Strings(first.data, rows.count, 0, np.concatenate([[0], np.cumsum(first.sizes)])))
        data, offsets = headers.contents()
        read = []
        for number in range(headers.size):
            spec = read_header(data[offsets[number] : offsets[number + 1]].tobytes())
            chosen = np.flatnonzero(header_of == number)
            read.append((spec, chosen, *read_blobs(opened, chosen, spec)))
        with self._lock:
            group = self._groups.add(rows.keys, rows.count)
            self._kind_of = grown(self._kind_of, len(self._groups))
            self._merged = grown(self._merged, len(self._groups))
            for spec, chosen, piece, constants, averages in read:
                self._merge(spec, group[chosen], piece, constants, averages)

    def _merge(self, spec: Spec, group: Array, piece: Piece, constants: dict[int, Array], averages: Averages) -> None:
        number = self._kind_number(spec)
        self._adopt_covariates(number, spec)
        kind = self._kinds[number]
        count = len(self._groups)
        is_first = self._kind_of[group] == 0
        self._kind_of[group[is_first]] = number + 1
        if len(others := np.flatnonzero(self._kind_of[group] != number + 1)):
            earlier = self._kinds[self._kind_of[group[others[0]]] - 1]
            raise LmError(f"These models cannot be merged: {_difference(earlier.spec, spec)}.")
        np.add.at(self._merged, group, 1)
        if spec.is_windowed and (self._merged[group] > 1).any():
            raise LmError(
                "These models cannot be merged: a window function in their formula saw each part's rows alone."
            )
        for i, records in constants.items():
            kept = kind.constants[i] = grown(kind.constants[i], count)
            kept[group[is_first]] = records[is_first]
            _check_constants(spec, i, kept[group], records)
        self._check_memory([kind], count)
        kind.state.merge(piece, group, count)
        kind.state = bounded(kind.state)
        kind.averages.merge(averages, group, count)

    def _adopt_covariates(self, number: int, spec: Spec) -> None:
        """From the first model that has them. The groups before it had models in format 1."""
        kind = self._kinds[number]
        if kind.spec.covariates is None and spec.covariates is not None:
            kind.spec = replace(kind.spec, covariates=spec.covariates, reads=spec.reads)
            kind.averages = Averages.empty(list(spec.covariate_types))
            kind.averages.merge(Averages(), np.flatnonzero(self._kind_of == number + 1), len(self._groups))

    def _check_memory(self, kinds: Sequence[_Kind], count: int) -> None:
        """Every kind of model makes room for all the groups, even those of other kinds."""
        states = [kind.state for kind in kinds]
        size = sum(state.nbytes + 8 * (count - state.groups) * packed_size(state.width) for state in states)
        check_state(size, self._memory_limit, f"{count:,} stored models")

    def _kind_number(self, spec: Spec) -> int:
        for number, kind in enumerate(self._kinds):
            if kind.spec is spec:
                return number
            if _difference(kind.spec, spec) is None:
                merged = map(merged_variable, kind.spec.variables, spec.variables)
                settings = united(kind.spec.settings, spec.settings)
                kind.spec = replace(kind.spec, variables=tuple(filter(None, merged)), settings=settings)
                return number
        constants = {i: np.zeros((0, transform.record_size)) for i, transform in spec.learnt.items()}
        self._kinds.append(_Kind(spec, State(spec), constants, Averages.empty(list(spec.covariate_types))))
        return len(self._kinds) - 1

    @property
    def has_merged(self) -> bool:
        return bool((self._merged > 1).any())

    def finish(self, shown_keys: int) -> Fit:
        count = len(self._groups) if self._kinds else 0
        if not count and not shown_keys:
            raise LmError("There are no stored models: the table has no rows.")
        self._check_memory(self._kinds, count)
        parts = []
        for kind in self._kinds:
            kind.state.groups = count
            constants = {i: grown(records, count)[:count] for i, records in kind.constants.items()}
            if constants and self.has_merged:
                constants = _pool_constants(kind.spec, kind.state.piece(), constants, self._merged[:count])
            kind.averages.reserve(count)
            parts.append(Part(GroupIndex(kind.state, count), kind.spec, constants, kind.averages))
        part_of = self._kind_of[:count] - 1 if len(parts) > 1 else None
        fit = Fit(
            self._groups, self._groups.order(), parts, part_of, count == 1 and not shown_keys, shown_keys=shown_keys
        )
        fit.check_size(self._memory_limit)
        return fit


def _difference(a: Spec, b: Spec) -> str | None:
    if a.models[0].key != b.models[0].key:
        return f"their formulas differ ('{shorten(a.models[0].text)}' and '{shorten(b.models[0].text)}')"
    if a.weights != b.weights:
        return f"their weights differ ({shorten(a.weights or 'none')} and {shorten(b.weights or 'none')})"
    if [variable.key for variable in a.variables] != [variable.key for variable in b.variables]:
        return "the . in their formula stood for different columns"
    if difference := difference_between_parts(a.settings, b.settings):
        return difference
    for one, other in zip(a.variables, b.variables, strict=True):
        if merged_variable(one, other) is None:
            return variable_difference(one, other)
    if a.covariates is not None and b.covariates is not None:
        for covariate in sorted(set(a.covariates) ^ set(b.covariates)):
            return f"they differ in the type of the column {shorten(covariate.key)}"
    return (
        None
        if (a.models, a.absorbed, a.instrumented, a.is_windowed)
        == (b.models, b.absorbed, b.instrumented, b.is_windowed)
        else "their formulas differ"
    )


def _check_constants(spec: Spec, variable: int, kept: Array, records: Array) -> None:
    if not spec.learnt[variable].agree(kept, records):
        raise LmError(
            f"These models cannot be merged: {shorten(spec.variables[variable].label)} learnt different constants in "
            "each. Use poly(x, k, raw = TRUE), give scale() its center and scale, or give a spline its knots "
            "and Boundary.knots."
        )


def _pool_constants(spec: Spec, piece: Piece, constants: dict[int, Array], times: Array) -> dict[int, Array]:
    """Parts with equal constants have more rows together, which rescales poly() and scale(). Changes the piece."""
    pooled, factors = {}, np.ones((len(times), len(spec.products) + 1))  # the last is for CONSTANT
    for i, records in constants.items():
        pooled[i], factor = spec.learnt[i].repeated(records, np.maximum(times, 1))
        for product, number in spec.products.items():
            if any(variable == i for variable, _ in product.parts):
                if product.less:
                    raise LmError("These models cannot be merged: they have both a scaled response and an offset.")
                factors[:, number] *= factor
    own = factors[:, :CONSTANT]
    piece.means[:, 1:] *= np.tile(own, 2)[piece.cells[:, 0]]
    piece.triangles[:] *= own[:, np.triu_indices(own.shape[1])[1]][piece.cells[piece.triangle_cells, 0]]
    for dense in piece.dense:
        dense.mean[1:] *= np.tile(own[dense.group], 2)
        scales = factors[dense.group, feature_design(spec, tuple(map(len, dense.levels[: spec.coded]))).products]
        dense.triangle[:] *= scales
        if dense.level_means is not None:
            dense.level_means[:, 1:] *= np.tile(scales, 2)
    return pooled
