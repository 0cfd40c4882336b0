"""Gathers stored models into one fit, merging those of a group."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .. import memory
from ..catalog.functions import FUNCTIONS
from ..catalog.kinds import Trait
from ..errors import LmError, shorten
from ..kernels.hashtable import Numbering, Strings, grown
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..model.compaction import bounded
from ..model.design import feature_design
from ..model.estimators import estimator_for
from ..model.fit import Fit, Part, traits_of
from ..model.index import GroupIndex
from ..state.averages import Averages
from ..state.keys import Groups
from ..state.matching import merged_variable, variable_difference
from ..state.passes import Pass, Size
from ..state.rows import Rows
from ..state.settings import difference_between_parts, united
from ..state.spec import CONSTANT, KeyType, Spec
from ..state.state import Piece, State
from .body import Contents, read_blobs
from .envelope import Opened
from .estimates import Unread, read_estimates
from .header import Header, read_header


@dataclass
class _Alike:
    """The models that can be one part of a fit."""

    header: Header
    state: State
    constants: dict[int, Array]
    averages: Averages
    estimates: list[Unread] = field(default_factory=list)
    estimate_bytes: int = 0

    def nbytes(self, groups: int) -> int:
        """Every part makes room for all the groups, even those of others."""
        room = 8 * (groups - self.state.groups) * packed_size(self.state.width)
        return self.state.nbytes + room + self.averages.nbytes + self.estimate_bytes


class _Loaded:
    def __init__(self, key_types: Sequence[KeyType]) -> None:
        self.groups = Groups(key_types)
        self.parts: list[_Alike] = []
        self.part_of = np.zeros(0, np.int32)  # plus one
        self.times = np.zeros(0, np.int64)  # how many models each group has

    def size(self) -> Size:
        count = len(self.groups)
        return Size(self.groups.nbytes + sum(part.nbytes(count) for part in self.parts), f"{count:,} stored models")


class Loading(Pass[_Loaded, Fit]):
    """Takes rows of group keys, with the blobs as their one extra column."""

    def __init__(self, key_types: Sequence[KeyType], shown_keys: int, may_merge: bool) -> None:
        self._key_types = key_types
        self._shown_keys = shown_keys
        self._may_merge = may_merge

    def start(self) -> _Loaded:
        return _Loaded(self._key_types)

    def add(self, state: _Loaded, rows: Rows) -> None:
        opened = Opened(rows.extra[0])
        headers = Numbering()
        first = opened.first_sections()
        header_of = headers.add(Strings(first.data, rows.count, 0, np.concatenate([[0], np.cumsum(first.sizes)])))
        data, offsets = headers.contents()
        group = state.groups.add(rows.keys, rows.count)
        for number in range(headers.size):
            header = read_header(data[offsets[number] : offsets[number + 1]].tobytes())
            chosen = np.flatnonzero(header_of == number)
            contents = read_blobs(opened, chosen, header)
            part = self._take(state, header, group[chosen], contents, 1)
            if contents.estimates:
                part.estimates.append(Unread(group[chosen], contents.estimates))
                part.estimate_bytes += sum(section.data.nbytes for section in contents.estimates)

    def merge(self, state: _Loaded, other: _Loaded) -> None:
        group_of = state.groups.include(other.groups)
        count = len(group_of)
        for number, theirs in enumerate(other.parts, 1):
            is_own = grown(other.part_of, count)[:count] == number
            theirs.state.groups = count
            theirs.averages.reserve(count)
            constants = {i: grown(records, count)[:count][is_own] for i, records in theirs.constants.items()}
            averages = Averages({key: records[:count][is_own] for key, records in theirs.averages.records.items()})
            contents = Contents(theirs.state.piece().among(is_own), constants, averages, [])
            part = self._take(state, theirs.header, group_of[is_own], contents, other.times[:count][is_own])
            part.estimates += [Unread(group_of[groups], sections) for groups, sections in theirs.estimates]
            part.estimate_bytes += theirs.estimate_bytes

    def size(self, state: _Loaded) -> Size:
        return state.size()

    def _take(self, state: _Loaded, header: Header, group: Array, contents: Contents, times: Array | int) -> _Alike:
        """Merges in the states of some groups, each of which stands for so many models."""
        count = len(state.groups)
        state.part_of = grown(state.part_of, count)
        state.times = grown(state.times, count)
        number = _part_number(state, header)
        part = state.parts[number]
        is_first = state.part_of[group] == 0
        state.part_of[group[is_first]] = number + 1
        np.add.at(state.times, group, times)
        if (state.times[group] > 1).any():
            others = state.part_of[group][state.part_of[group] != number + 1]
            self._check_merge(header, state.parts[others[0] - 1].header if len(others) else None)
        for i, records in contents.constants.items():
            kept = part.constants[i] = grown(part.constants[i], count)
            kept[group[is_first]] = records[is_first]
            _check_constants(header.spec, i, kept[group], records)
        memory.require(*state.size())  # a small blob may stand for a large state
        part.state.merge(contents.piece, group, count)
        part.state = bounded(part.state)
        part.averages.merge(contents.averages, group, count)
        return part

    def _check_merge(self, header: Header, unlike: Header | None) -> None:
        """Of a model whose group has another."""
        if not self._may_merge:
            raise LmError(
                "Some rows would have more than one stored model. Name all the keys in group_by, or use lm_merge first."
            )
        for each in filter(None, [header, unlike]):
            FUNCTIONS["lm_merge"].check(traits_of(each.spec) | (Trait.ROBUST if each.errors else Trait.PLAIN))
        if unlike:
            raise LmError(f"These models cannot be merged: {_difference(unlike.spec, header.spec)}.")
        if header.spec.is_windowed:
            raise LmError(
                "These models cannot be merged: a window function in their formula saw each part's rows alone."
            )

    def finish(self, state: _Loaded) -> Fit:
        count = len(state.groups) if state.parts else 0
        if not count and not self._shown_keys:
            raise LmError("There are no stored models: the table has no rows.")
        parts = [_finished(part, grown(state.times, count)[:count]) for part in state.parts]
        part_of = state.part_of[:count] - 1 if len(parts) > 1 else None
        is_single = count == 1 and not self._shown_keys
        fit = Fit(state.groups, state.groups.order(), parts, part_of, is_single, self._shown_keys)
        fit.check_size()
        return fit


def _part_number(state: _Loaded, header: Header) -> int:
    """Of the part that a model belongs to, which is new if none is alike."""
    spec = header.spec
    for number, part in enumerate(state.parts):
        own = part.header.spec
        if part.header.errors != header.errors or (own is not spec and _difference(own, spec)):
            continue
        if own is not spec:
            merged = map(merged_variable, own.variables, spec.variables)
            variables = tuple(each for each in merged if each)
            own = replace(own, variables=variables, settings=united(own.settings, spec.settings))
        if own.covariates is None and spec.covariates is not None:  # the groups so far had models in format 1
            own = replace(own, covariates=spec.covariates, reads=spec.reads)
            part.averages = Averages.empty(list(spec.covariate_types))
            part.averages.merge(Averages(), np.flatnonzero(state.part_of == number + 1), len(state.groups))
        part.header = Header(own, header.errors)
        return number
    constants = {i: np.zeros((0, transform.record_size)) for i, transform in spec.learnt.items()}
    state.parts.append(_Alike(header, State(spec), constants, Averages.empty(list(spec.covariate_types))))
    return len(state.parts) - 1


def _finished(alike: _Alike, times: Array) -> Part:
    spec, errors = alike.header
    count = alike.state.groups = len(times)
    constants = {i: grown(records, count)[:count] for i, records in alike.constants.items()}
    if constants and (times > 1).any():
        constants = _pool_constants(spec, alike.state.piece(), constants, times)
    alike.averages.reserve(count)
    part = Part(GroupIndex(alike.state, count), spec, constants, alike.averages)
    effects, sandwich = read_estimates(part, errors, alike.estimates)
    part = estimator_for(spec).from_state(part, effects)
    return part.with_estimate(sandwich) if sandwich else part


def _difference(a: Spec, b: Spec) -> str | None:
    if a.model.key != b.model.key:
        return f"their formulas differ ('{shorten(a.model.text)}' and '{shorten(b.model.text)}')"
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
        if (a.all_models, a.absorbed, a.instrumented, a.is_windowed)
        == (b.all_models, b.absorbed, b.instrumented, b.is_windowed)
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
