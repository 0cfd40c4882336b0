"""The estimates that later passes find, as sections after the state's: several factors' effects, and robust errors.

They do not merge, so the blobs' sections are kept as they are until all have been read.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import memory
from ..errors import LmError
from ..kernels.qr import packed_size
from ..kernels.simd import Array
from ..kernels.solve import unpacked
from ..model.absorbing.several import FixedEffects, NumberedFactor
from ..model.design import Design, first_model, model_design
from ..model.estimators import estimator_for
from ..model.fit import Part
from ..model.index import ranges
from ..model.robust.sandwich import Errors, Packed, Sandwich
from ..state.spec import Spec
from .envelope import Section, are_counts, count_sections, damaged, read_levels, read_rows, write_levels, write_rows

_MOST_VECTORS = 1 << 12


class Unread(NamedTuple):
    """Some blobs' sections, and each blob's group."""

    groups: Array
    sections: list[Section]


def count_estimate_sections(spec: Spec, errors: Errors | None) -> int:
    count = 2 if errors else 0
    if len(spec.absorbed) > 1:
        factors = (NumberedFactor(spec, members, 0) for members in spec.absorbed)
        count += 2 + sum(1 + sum(count_sections(each.type) for each in factor.variables) for factor in factors)
    return count


def write_estimates(part: Part, groups: Array, counts: tuple[int, ...] | None) -> list[Section]:
    """Of groups that have the same counts of levels, or no fit."""
    restored = estimator_for(part.spec).from_state(replace(part, estimates=()), part.estimate(FixedEffects))
    if set(map(type, part.estimates)) - {Sandwich} != set(map(type, restored.estimates)):
        raise LmError("This kind of model cannot be stored.")
    design = None if counts is None else model_design(part.spec, counts)
    sections = []
    if effects := part.estimate(FixedEffects):
        sections += _write_effects(effects, groups, design.predictors + 1 if design else 0)
    if sandwich := part.estimate(Sandwich):
        width = _sandwich_width(design) if design else 0
        numbers = [sandwich.df[groups], sandwich.max_rank[groups], *sandwich.counts[groups].T]
        triangles = sandwich.triangles.of(groups, width) if width else np.empty((len(groups), 0, 0))
        sections += _write_triangles(triangles, numbers)
    return sections


def _sandwich_width(design: Design) -> int:
    return max(1, (first_model(design) if design.spec.first_stage else design).width - 1)


def _write_triangles(triangles: Array, numbers: Sequence[Array]) -> list[Section]:
    """Each group's width and other numbers, and then its triangle."""
    count, width, _ = triangles.shape
    ones = np.ones(count, np.int64)
    head = np.column_stack([np.full(count, float(width)), *numbers])
    return [write_rows(head, ones), write_rows(triangles[:, *np.triu_indices(width)], ones)]


def _write_effects(found: FixedEffects, groups: Array, width: int) -> list[Section]:
    vectors = found.null_vectors[0].shape[1] if found.null_vectors else 0
    triangles = unpacked(found.triangles[groups], found.width)[:, :width, :width]
    numbers = [found.df[groups], found.is_converged[groups], np.full(len(groups), vectors)]
    sections = _write_triangles(triangles, numbers)
    for f, factor in enumerate(found.factors):
        level = factor.of(groups)[0] if width else np.empty(0, np.int64)
        counts = factor.count(groups).astype(np.int64) if width else np.zeros(len(groups), np.int64)
        null = found.null_vectors[f][level] if vectors else np.empty((len(level), 0))
        sections.append(write_rows(np.hstack([found.effects[f][level, :width], null]), counts))
        for values, members in zip(factor.values, factor.members()[level].T, strict=True):
            sections += write_levels(values.column(), members, counts)
    return sections


def read_estimates(
    part: Part, errors: Errors | None, batches: Sequence[Unread]
) -> tuple[FixedEffects | None, Sandwich | None]:
    """For a part that has only its state so far."""
    if not count_estimate_sections(part.spec, errors):
        return None, None
    groups = np.concatenate([each.groups for each in batches])
    joined = zip(*(each.sections for each in batches), strict=True)
    sections = [Section(*map(np.concatenate, zip(*pieces, strict=True))) for pieces in joined]
    effects = _read_effects(part, groups, sections) if len(part.spec.absorbed) > 1 else None
    if errors is None:
        return effects, None
    triangles, numbers = _read_triangles(part, groups, sections, 4)
    is_fitted = part.is_fitted if effects is None else part.is_fitted & effects.is_converged
    _check_widths(part, is_fitted, triangles.widths, _sandwich_width)
    df, max_rank = numbers[:, :2].T.copy()
    if not are_counts(numbers[is_fitted, 2:], 2**62):
        raise damaged("its counts are impossible")
    return effects, Sandwich(
        part.spec, errors, triangles, df, max_rank, np.nan_to_num(numbers[:, 2:], posinf=0, neginf=0)
    )


def _read_triangles(part: Part, groups: Array, sections: list[Section], count: int) -> tuple[Packed, Array]:
    """By the part's groups, with their `count` of other numbers."""
    head = read_rows(sections.pop(0), 1 + count, counts=1)[0]
    if not are_counts(head[:, 0], 1 << 15):
        raise damaged("a triangle has an impossible size")
    numbers = np.zeros((len(part.is_fitted), count))
    widths, starts = np.zeros((2, len(numbers)), np.int64)
    numbers[groups] = head[:, 1:]
    widths[groups] = head[:, 0]
    sizes = widths[groups] * (widths[groups] + 1) // 2
    starts[groups] = np.cumsum(sizes) - sizes
    return Packed(read_rows(sections.pop(0), 1, counts=sizes)[0][:, 0], starts, widths), numbers


def _check_widths(part: Part, is_fitted: Array, widths: Array, width_of: Callable[[Design], int]) -> None:
    fitted = np.flatnonzero(is_fitted)
    for counts, positions in part.index.buckets(fitted):
        if (widths[fitted[positions]] != width_of(model_design(part.spec, counts))).any():
            raise damaged("a triangle does not match its model")
    if widths[~is_fitted].any():
        raise damaged("a triangle does not match its model")


def _read_effects(part: Part, groups: Array, sections: list[Section]) -> FixedEffects:
    packed, numbers = _read_triangles(part, groups, sections, 3)
    df, is_converged, vectors = numbers.T
    is_fitted = part.is_fitted & (is_converged == 1)
    _check_widths(part, is_fitted, packed.widths, lambda design: design.predictors + 1)
    if not are_counts(vectors, _MOST_VECTORS) or not are_counts(df[is_fitted]):
        raise damaged("its counts are impossible")
    width = max(1, int(packed.widths.max()))
    memory.require(8 * len(df) * packed_size(width), f"{len(df):,} stored models")
    triangles = Packed(
        np.zeros(len(df) * packed_size(width)), np.arange(len(df)) * packed_size(width), np.full(len(df), width)
    )
    for own in np.unique(packed.widths[is_fitted]):
        alike = np.flatnonzero(packed.widths == own)
        triangles.put(alike, packed.of(alike, own))
    widths = packed.widths[groups]
    sizes = np.where(widths > 0, widths + vectors[groups].astype(np.int64), 1)  # of a level's record in each blob
    factors, effects, null = [], [], []
    for members in part.spec.absorbed:
        factor = NumberedFactor(part.spec, members, len(df))
        counts = sections[0].sizes // (8 * sizes)
        values = read_rows(sections.pop(0), 1, counts=counts * sizes)[0][:, 0]
        blob = np.repeat(np.arange(len(groups)), counts)
        factor.add([read_levels(sections, counts, each.type) for each in factor.variables], groups[blob])
        if len(factor) != len(blob) or ((counts > 0) != (widths > 0)).any():
            raise damaged("its absorbed levels are malformed")
        memory.require(8 * len(blob) * (width + vectors.max()), f"{len(blob):,} absorbed levels")
        starts = np.cumsum(sizes[blob]) - sizes[blob]
        factors.append(factor)
        effects.append(_padded(values, starts, widths[blob], width))
        null.append(_padded(values, starts + widths[blob], (sizes - widths)[blob], int(vectors.max())))
    return FixedEffects(
        spec=part.spec,
        factors=factors,
        null_vectors=null if vectors.any() and is_fitted.any() else [],
        effects=effects,
        df=df,
        is_converged=is_converged == 1,
        width=width,
        triangles=triangles.numbers.reshape(len(df), -1),
    )


def _padded(values: Array, starts: Array, lengths: Array, width: int) -> Array:
    """A row for each run of the values, with zeros after it."""
    rows = np.zeros((len(starts), width))
    rows[np.arange(width) < lengths[:, None]] = values[ranges(starts, lengths)]
    return rows
