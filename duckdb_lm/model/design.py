"""The columns of a model, once the number of levels of each factor is known.

Columns are a sparse linear map of the features (see `spec`). Which levels those are does not matter
here, so all groups with the same counts of levels share one design.

A numeric column is *shifted*, by its product's mean, if earlier columns without a product span its
coding: in `t * f`, the column t:fb less mean(t) times the column fb. That changes no span, and keeps
timestamps' digits. `Spans` records how to undo it.

In `y ~ t` with t = 1001, 1002, 1003 and y = 1, 2, 6, the shifted columns are -1, 0, 1 and -2, -1, 3.
They give the slope 2.5 and the intercept 0. Undoing the shifts makes that 0 + 3 - 2.5 * 1002 = -2502.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..errors import LmError
from ..formula.parser import MOST_COLUMNS
from ..kernels.simd import Array
from ..state.spec import CONSTANT, Contrast, Model, Slot, Spec, Term
from .contrasts import Coding, coding, indicator_coding
from .rounding import FloatProducts, float_products, roundings

INTERCEPT = Term((), frozenset())


class Spans(NamedTuple):
    """The coding of column shifted[k] has amount[k] of column spanning[k]."""

    spanning: Array
    shifted: Array
    amount: Array


NO_SPANS = Spans(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class Entries(NamedTuple):
    """The map from features to columns, as compressed sparse rows."""

    bounds: Array
    columns: Array
    values: Array

    @property
    def features(self) -> Array:
        return np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))


@dataclass(frozen=True)
class Columns:
    """The columns of one term."""

    term: Term
    first: int
    width: int
    codings: dict[int, Coding]  # by variable
    skips_first: bool = False  # whether the first combination of the codings has no column, as in i(f, g)

    @property
    def range(self) -> range:
        return range(self.first, self.first + self.width)


@dataclass(frozen=True, eq=False)
class Design:
    spec: Spec
    counts: tuple[int, ...]
    slots: Array  # for each: first feature, product, and the stride of each factor
    entries: Entries
    products: Array  # of each column; each model's response comes after all the predictors
    is_shifted: Array
    spans: Spans
    models: list[list[Columns]] = field(default_factory=list)  # with the intercept, if any, as a term

    @property
    def width(self) -> int:
        return len(self.products)

    @property
    def predictors(self) -> int:
        return self.width - len(self.models)

    @property
    def terms(self) -> list[Columns]:
        """Of the only model, without its intercept."""
        return [columns for columns in self.models[0] if columns.term.variables]

    @property
    def has_constant(self) -> bool:
        """Whether an intercept or a full set of dummies spans the constant, by which the response is then shifted."""
        return bool(self.is_shifted[-1])

    def constant(self) -> Array:
        """The coefficients that give every row 1, or zeros if there are none."""
        is_own = self.spans.shifted == self.width - 1
        return np.bincount(self.spans.spanning[is_own], self.spans.amount[is_own], self.width - 1)

    def shifts(self, means: Array) -> Array:
        """Each column's shift, from mean records."""
        return np.where(self.is_shifted, means.take(self.products + 1, axis=1), 0.0)

    def shifted_slots(self) -> Array:
        """Whether each slot's product is shifted, in the rows that a model is applied to."""
        is_shifted = np.zeros(len(self.entries.bounds) - 1, bool)
        is_shifted[self.entries.features[self.is_shifted[self.entries.columns]]] = True
        return np.logical_or.reduceat(is_shifted, self.slots[:, 0])

    def rounding(self) -> Array:
        return roundings(self.spec)[self.products]

    def floats(self) -> FloatProducts:
        """Each column's product; or nothing, if the model reads no FLOAT."""
        found = float_products(self.spec)
        return tuple(map(found.get, self.products.tolist())) if found else ()


def check_size(spec: Spec, counts: Sequence[int]) -> int:
    """Counts the columns, and refuses too many. `counts` has the number of levels of each coded factor."""
    totals = [m.intercept + sum(math.prod(_widths(spec, term, counts)) for term in m.terms) for m in spec.all_models]
    if max(totals, default=0) > MOST_COLUMNS:
        advice = "Use fewer terms."
        if counts:
            largest = spec.factor(int(np.argmax(counts)))
            advice = (
                f"{largest.label} has at least {max(counts):,} levels. Merge the rare ones, or cast it if it is a "
                "number. A linear model can also absorb it, except in rolling fits and model matrices: end the formula "
                f"with | {largest.argument if largest.argument.isidentifier() else 'f'}."
            )
        raise LmError(f"The model would have more than {MOST_COLUMNS:,} columns. {advice}")
    return sum(totals)


def _contrast(spec: Spec, term: Term, variable: int) -> Contrast:
    return "none" if variable in term.dummies else spec.factor(spec.factors.index(variable)).contrast


def _omitted(spec: Spec, term: Term, variable: int) -> int:
    indicators = spec.factor(spec.factors.index(variable)).indicators
    return indicators.omitted if indicators else int(_contrast(spec, term, variable) != "none")


def _coding(spec: Spec, term: Term, variable: int, counts: Sequence[int]) -> Coding:
    levels = counts[spec.factors.index(variable)]
    if spec.indicators(term):
        return indicator_coding(_omitted(spec, term, variable), levels)
    return coding(_contrast(spec, term, variable), levels, spec.variables[variable].label)


def _widths(spec: Spec, term: Term, counts: Sequence[int]) -> list[int]:
    return [
        spec.numerics[i].width
        if i in spec.numerics
        else max(1, int(counts[spec.factors.index(i)]) - _omitted(spec, term, i))
        for i in term.variables
    ]


def feature_count(spec: Spec, counts: Sequence[int]) -> int:
    return sum(math.prod(int(counts[f]) for f in slot.factors) for slot in spec.slots)


def _slot_table(spec: Spec, counts: tuple[int, ...]) -> Array:
    table = np.zeros((len(spec.slots), 2 + len(counts)), np.int64)
    first = 0
    for row, slot in zip(table, spec.slots, strict=True):
        row[:2] = (first, slot.product)
        size = 1
        for f in slot.factors:
            row[2 + f] = size
            size = size * counts[f]
        first += size
    return table


def feature_design(spec: Spec, counts: tuple[int, ...]) -> Design:
    """Every feature as a column of its own."""
    slots = _slot_table(spec, counts)
    total = feature_count(spec, counts)
    products = np.repeat(slots[:, 1], np.diff(slots[:, 0], append=total))
    entries = Entries(np.arange(total + 1), np.arange(total), np.ones(total))
    return Design(spec, counts, slots, entries, products, products != CONSTANT, NO_SPANS)


@lru_cache(maxsize=64)
def model_design(spec: Spec, counts: tuple[int, ...]) -> Design:
    check_size(spec, counts)
    slots = _slot_table(spec, counts)
    models = []
    first = 0
    for model in spec.all_models:
        models.append(_place_terms(spec, model, counts, first))
        first += sum(columns.width for columns in models[-1])
    products = np.full(first + len(models), CONSTANT)
    entries = []
    spans = []
    for response, (model, terms) in enumerate(zip(spec.all_models, models, strict=True), first):
        constants: list[Columns] = []
        for columns in terms:
            placements = _place_products(spec, columns)
            for product, offset, strides in placements:
                slot = slots[spec.slots[Slot(spec.factors_of(columns.term), product)]]
                feature, column, value = _kronecker(spec, columns, slot[2:], strides)
                if columns.skips_first:
                    is_kept = column > 0
                    entries.append((slot[0] + feature[is_kept], offset + column[is_kept] - 1, value[is_kept]))
                    continue
                entries.append((slot[0] + feature, offset + column, value))
                products[offset + _all_columns(columns, strides)] = product
            if placements[0][0] == CONSTANT:
                constants.append(columns)
            elif span := _span(spec, counts, constants, columns):
                spans += [
                    (span[0], offset + _all_columns(columns, strides)[span[1]], span[2])
                    for _, offset, strides in placements
                ]
        products[response] = spec.products[spec.response_of(model)]
        entries.append((slots[spec.slots[Slot((), products[response])], :1], np.array([response]), np.ones(1)))
        if span := _span(spec, counts, constants, Columns(INTERCEPT, response, 1, {})):
            spans.append((span[0], response + span[1], span[2]))
    feature, column, value = (np.concatenate(part) for part in zip(*entries, strict=True))
    order = np.argsort(feature, kind="stable")
    bounds = np.searchsorted(feature[order], np.arange(feature_count(spec, counts) + 1))
    joined = _join_spans(spans)
    if len(models) > 1 and (
        spec.first_stage or len(spec.absorbed) > 1
    ):  # rows are then projected, with one shift for a slot
        slot = np.searchsorted(slots[:, 0], feature, side="right") - 1
        unshifted_slots = slot[~np.isin(column, joined.shifted)]
        is_kept = ~np.isin(joined.shifted, column[np.isin(slot, unshifted_slots)])
        joined = Spans(*(part[is_kept] for part in joined))
    is_shifted = np.bincount(joined.shifted, minlength=len(products)) > 0
    return Design(
        spec, counts, slots, Entries(bounds, column[order], value[order]), products, is_shifted, joined, models
    )


@lru_cache(maxsize=64)
def first_model(design: Design) -> Design:
    """The design of the first model alone, over the same features."""
    kept = np.array([*(j for columns in design.models[0] for j in columns.range), design.predictors])
    place = np.full(design.width, -1)
    place[kept] = np.arange(len(kept))
    entries = design.entries
    is_own = place[entries.columns] >= 0
    bounds = np.searchsorted(entries.features[is_own], np.arange(len(entries.bounds)))
    has_span = place[design.spans.shifted] >= 0
    spanning, shifted, amount = (part[has_span] for part in design.spans)
    return replace(
        design,
        entries=Entries(bounds, place[entries.columns[is_own]], entries.values[is_own]),
        products=design.products[kept],
        is_shifted=design.is_shifted[kept],
        spans=Spans(place[spanning], place[shifted], amount),
        models=design.models[:1],
    )


def _place_terms(spec: Spec, model: Model, counts: tuple[int, ...], first: int) -> list[Columns]:
    placed = []
    for term in ((INTERCEPT,) if model.intercept else ()) + model.terms:
        factors = [i for i in term.variables if i not in spec.numerics]
        codings = {i: _coding(spec, term, i, counts) for i in factors}
        width = math.prod(_widths(spec, term, counts))
        second = spec.factor(spec.factors.index(factors[0])).indicators if len(factors) == 2 else None
        skips_first = bool(second and second.omits_first and width > 1)
        placed.append(Columns(term, first, width - skips_first, codings, skips_first))
        first += placed[-1].width
    return placed


def _place_products(spec: Spec, columns: Columns) -> list[tuple[int, int, dict[int, int]]]:
    """For each product of a term: its number, its first column, and each variable's stride in columns."""
    strides = {}
    size = 1
    for i in columns.term.variables:  # the first varies fastest
        strides[i] = size
        size = size * (columns.codings[i].width if i in columns.codings else spec.numerics[i].width)
    return [
        (spec.product_of(parts), columns.first + sum(strides[i] * k for i, k in parts), strides)
        for parts in spec.parts(columns.term)
    ]


def _outer(total: Array, more: Array) -> Array:
    return np.add.outer(more, total).ravel()


def _all_columns(columns: Columns, strides: dict[int, int]) -> Array:
    """Where the combinations of a term's contrast columns lie, from the first column of a product."""
    found = np.zeros(1, np.int64)
    for i, each in columns.codings.items():
        found = _outer(found, np.arange(each.width) * strides[i])
    return found


def _kronecker(
    spec: Spec, columns: Columns, feature_strides: Array, strides: dict[int, int]
) -> tuple[Array, Array, Array]:
    feature = np.zeros(1, np.int64)
    column = np.zeros(1, np.int64)
    value = np.ones(1)
    for i, each in columns.codings.items():
        feature = _outer(feature, each.level * feature_strides[spec.factors.index(i)])
        column = _outer(column, each.column * strides[i])
        value = np.outer(each.value, value).ravel()
    return feature, column, value


def _span(
    spec: Spec, counts: tuple[int, ...], constants: list[Columns], target: Columns
) -> tuple[Array, Array, Array] | None:
    """The target's coding as combinations of earlier constant columns: (their column, its column, amount)."""
    for earlier in constants:
        if [(i, c.width) for i, c in earlier.codings.items()] == [(i, c.width) for i, c in target.codings.items()]:
            return np.array(earlier.range), np.arange(earlier.width), np.ones(earlier.width)
    # Without an intercept the constant is the sum of the first term that has dummies throughout.
    factors = list(target.codings) or next((list(c.codings) for c in constants if c.term.dummies == set(c.codings)), [])
    useful = [earlier for earlier in constants if set(earlier.codings) <= set(factors)]
    sizes = [counts[spec.factors.index(i)] for i in factors]
    if not any(set(earlier.codings) == set(factors) for earlier in useful) or math.prod(sizes) > MOST_COLUMNS:
        return None
    grid = dict(zip(factors, np.indices(sizes).reshape(len(sizes), -1), strict=True))
    basis = np.hstack([_on_grid(earlier, grid) for earlier in useful])
    wanted = _on_grid(target, grid)
    amounts = np.linalg.lstsq(basis, wanted)[0]
    if np.abs(basis @ amounts - wanted).max() > 1e-9:
        return None
    amounts = np.where(np.abs(amounts - amounts.round()) < 1e-12, amounts.round(), amounts)
    source, column = np.nonzero(amounts)
    return np.concatenate([earlier.range for earlier in useful])[source], column, amounts[source, column]


def _on_grid(columns: Columns, grid: dict[int, Array]) -> Array:
    parts = [each.matrix(grid[i].max() + 1)[grid[i]] for i, each in columns.codings.items()]
    return interact(parts, len(next(iter(grid.values()))))


def interact(parts: Sequence[Array], rows: int) -> Array:
    """Row by row, every product of one column from each part, the first varying fastest."""
    result = np.ones((rows, 1))
    for part in parts:
        result = (part[:, :, None] * result[:, None, :]).reshape(rows, -1)
    return result


def _join_spans(spans: list[tuple[Array, Array, Array]]) -> Spans:
    return Spans(*(np.concatenate(part) for part in zip(NO_SPANS, *spans, strict=True)))
