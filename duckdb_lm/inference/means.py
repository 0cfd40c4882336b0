"""Estimated marginal means, and their pairwise differences."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..catalog.kinds import Need
from ..errors import LmError, nearest, shorten
from ..kernels.distributions import range_critical, range_tail, two_sided
from ..kernels.simd import Array
from ..model.block import Block
from ..model.design import Columns, interact
from ..model.fit import Fit
from ..model.names import Text, level_labels
from ..state.spec import CONSTANT, Spec, answers_to
from .at import At, list_labels
from .nests import Coded, Nest, find_nests
from .reference import MOST_NUMBERS, ReferenceGrid
from .table import Quantities, Table, estimate, interval, t_critical

_SAME_SHARE = 1e-12  # but for rounding


def reference_grids(fit: Fit, factors: Sequence[str], at: At) -> list[ReferenceGrid]:
    """One for each part. Raises what is wrong for every group."""
    grids = []
    for number, part in enumerate(fit.parts):
        chosen = _factors(part.spec, factors)
        if len(set(chosen)) < len(chosen):
            raise LmError("The same factor is named twice.")
        groups = fit.order if fit.part_of is None else fit.order[fit.part_of[fit.order] == number]
        grids.append(ReferenceGrid(part, groups[part.is_fitted[groups]], [part.spec.factors[f] for f in chosen], at))
    return grids


def grid_numbers(reference: ReferenceGrid, factors: Sequence[str], are_paired: bool) -> int:
    """About how many numbers any one group's table takes."""
    part = reference.part
    counts = [int(part.index.counts[:, f].max(initial=1)) for f in _factors(part.spec, factors)]
    means = reference.combinations * math.prod(counts)
    rows = means * counts[0] if are_paired else means
    return (means + reference.combinations * reference.points) * part.width + 4 * rows


def _factors(spec: Spec, names: Sequence[str]) -> list[int]:
    def position(name: str) -> int:
        found = [f for f in range(spec.coded) if answers_to(spec.factor(f), name)]
        if not found:
            advice = nearest(name, (spec.factor(f).label for f in range(spec.coded)), "factors")
            if any(answers_to(spec.variables[i], name) for i in spec.absorbed_variables):
                advice = f"It is absorbed. For its levels' means, write factor({shorten(name)}) before the |."
            elif any(answers_to(variable, name) for variable in spec.variables):
                advice = (
                    f"Give a list of its values in at, or write factor({shorten(name)}) among the formula's terms if "
                    "they are categories."
                )
            raise LmError(f"{shorten(name)} is not a factor among the model's terms. {advice}")
        if not any(spec.factors[found[0]] in term.variables for term in spec.model.terms):
            raise LmError(f"{shorten(name)} is only an instrument, so the model's means do not depend on it.")
        return found[0]

    return [position(name) for name in names]


def _held_columns(block: Block, reference: ReferenceGrid) -> tuple[Array, Array]:
    """What the held variables put into each shifted column [group, column, combination], and the offsets' sum."""
    spec = block.spec
    groups = block.groups
    shape = reference.shape(block.groups)
    terms = block.design.models[0]
    offsets = spec.model.offsets
    used = {*(i for columns in terms for i in columns.term.variables), *offsets}
    numerics = {i: reference.numeric(i, groups) for i in spec.numerics if i in used}
    products = list(spec.products)
    values = np.empty((len(groups), block.design.width - 1, reference.combinations))
    for columns in terms:
        codings = _held_codings(block, reference, columns)
        own_products = block.design.products[columns.range]
        for product in np.unique(own_products):
            own = np.flatnonzero(own_products == product)
            value = np.ones((*shape, 1))
            if product != CONSTANT:
                value = value * math.prod(numerics[i][k][..., None] for i, k in products[product].parts)
                value = value - block.system.shift[:, columns.first + own]
            if codings is not None:
                value = value * codings[..., own]
            values[:, columns.first + own] = value.mean(axis=1).transpose(1, 2, 0)
    return values, sum((numerics[i][0] for i in offsets), np.zeros(shape)).mean(axis=1).T


def _held_codings(block: Block, reference: ReferenceGrid, columns: Columns) -> Array | None:
    """What a term's computed factors, if it has any, put into each of its columns at each point."""
    if reference.values.keys().isdisjoint(columns.codings):
        return None
    shape = reference.shape(block.groups)
    parts = []
    for i in columns.term.variables:
        if i in block.spec.numerics:
            parts.append(np.ones((1, block.spec.numerics[i].width)))
        elif i in reference.values:
            matrix = columns.codings[i].matrix(block.design.counts[block.spec.factors.index(i)])
            parts.append(reference.coding(i, matrix, block.groups).reshape(-1, matrix.shape[1]))
        else:
            parts.append(np.ones((1, columns.codings[i].width)))
    return interact(parts, math.prod(shape)).reshape(*shape, -1)


def _free_codings(block: Block, reference: ReferenceGrid, columns: Columns) -> list[Coded]:
    """For each of a term's variables. One that is held has a row of ones, since `_held_columns` has its values."""
    spec = block.spec
    found = []
    for i in columns.term.variables:
        if i in spec.numerics:
            found.append(Coded(None, np.ones((1, spec.numerics[i].width))))
        elif i in reference.values:
            found.append(Coded(None, np.ones((1, columns.codings[i].width))))
        else:
            found.append(Coded(f := spec.factors.index(i), columns.codings[i].matrix(block.design.counts[f])))
    return found


def _averaged(codings: list[Coded], codes: dict[int, Array], count: int) -> Array:
    """[mean, column]: a term's columns at the levels in `codes`, and averaged over all those of other factors."""
    parts = [matrix[codes[f]] if f in codes else matrix.mean(axis=0, keepdims=True) for f, matrix in codings]
    return interact(parts, count)


def _means(block: Block, factors: list[int], at: At, reference: ReferenceGrid) -> tuple[Quantities, Array, list[Text]]:
    """The means, their distances from being estimable, and their labels. The first factor varies fastest."""
    spec = block.spec
    design = block.design
    sizes = [design.counts[f] for f in factors]
    count = math.prod(sizes)
    if (total := count * reference.combinations) * design.width > MOST_NUMBERS:
        raise LmError(f"These factors have {total:,} combinations of levels, too many for means. Name fewer.")
    codes = dict(zip(factors, np.indices(sizes[::-1]).reshape(len(sizes), count)[::-1], strict=True))
    codings = [_free_codings(block, reference, columns) for columns in design.models[0]]
    nests = find_nests(block, factors, {spec.factors.index(i) for i in reference.values if i in spec.factors})
    averages = np.hstack([np.empty((count, 0)), *(_averaged(each, codes, count) for each in codings)]).T[None]
    exists = np.ones((len(block.groups), count), bool)
    if nests:
        averages = averages.repeat(len(block.groups), axis=0)
    for position, nest in nests.items():
        exists[position] = nest.exists
        averages[position] = np.hstack([nest.averaged(each) for each in codings]).T
    values, offsets = _held_columns(block, reference)
    is_defined = np.isfinite(values).all(axis=1) & np.isfinite(offsets)  # log(0) must spoil only its own rows
    values = np.where(is_defined[:, None], values, 0.0)
    rows = (values[:, :, :, None] * averages[:, :, None]).reshape(*values.shape[:2], total)
    found, distance = _over_levels(block, rows, nests) if block.first_shown else estimate(block, rows)
    found.value[:] += np.repeat(np.where(is_defined, offsets, np.nan), count, axis=1)
    found.value[~np.tile(exists, reference.combinations)] = np.nan
    labels = [
        Text(block.levels(f)[:, np.tile(codes[f], reference.combinations)], level_labels(block, f).cast(pa.string()))
        for f in factors
    ]
    return found, distance, labels + list_labels(at, count)


def _over_levels(block: Block, rows: Array, nests: dict[int, Nest]) -> tuple[Quantities, Array]:
    """Averages over any absorbed levels. Their own means are independent of the slopes."""
    groups, p, items = rows.shape
    # The levels of a *class* have equal weights in a mean. Without nesting a group has one class.
    nests = {position: nest for position, nest in nests.items() if len(nest.class_of)}
    classes = max((nest.class_shares.shape[1] for nest in nests.values()), default=1)
    shares = np.zeros((groups, classes, items))
    shares[:, 0] = 1.0
    for position, nest in nests.items():
        own = nest.class_shares.T
        shares[position, : len(own)] = np.tile(own, items // own.shape[1])
    means, errors = block.absorption.averaged(block.whole, {k: nest.class_of for k, nest in nests.items()}, classes)
    average = means @ shares
    found, distance = estimate(block, rows - average[:, :p])
    found.value[:] += average[:, -1] + block.first_shown * block.whole.shift[:, -1:]
    if not block.has(Need.LEVEL_ERRORS):  # only differences that cancel the classes' means count
        return found, np.concatenate([distance, shares / _SAME_SHARE], axis=1)
    root = (block.covariance.scale[:, None] * errors)[:, :, None] * shares
    return replace(found, root=np.concatenate([found.root, root], axis=1)), distance


def means_table(block: Block, factors: Sequence[str], at: At, reference: ReferenceGrid, level: float) -> Table:
    found, distance, labels = _means(block, _factors(block.spec, factors), at, reference)
    value = np.where((np.abs(distance) <= 1).all(axis=1), found.value, np.nan)
    error = replace(found, value=value).std_error
    df = np.where(value == value, found.df[:, None], np.nan)
    return Table(value.shape[1], [*labels, value, error, df, *interval(value, error, found.df, level)])


def pairs_table(
    block: Block, factor: str, within: Sequence[str], at: At, reference: ReferenceGrid, adjust: str, level: float
) -> Table:
    factors = _factors(block.spec, [factor, *within])
    found, distance, labels = _means(block, factors, at, reference)
    k = block.design.counts[factors[0]]
    if k == 1:
        return Table(0, [label.pick(slice(0)) for label in (*labels[1:], labels[0], labels[0])] + [np.empty(0)] * 7)
    first, second = np.triu_indices(k, 1)
    first, second = (np.add.outer(np.arange(0, found.value.shape[1], k), each).ravel() for each in (first, second))
    is_estimable = ~np.isnan(found.value[:, first] + found.value[:, second])
    for column in np.flatnonzero(distance.any(axis=(0, 2))):
        is_estimable &= np.abs(distance[:, column, second] - distance[:, column, first]) <= 2
    value = np.where(is_estimable, found.value[:, second] - found.value[:, first], np.nan)
    error = np.where(is_estimable, found.pair_errors(k), np.nan)
    t = value / error
    df = np.where(is_estimable, found.df[:, None], np.nan)
    p, critical = _adjusted(t, found.df, is_estimable, k, adjust, 1 - level)
    names = [*(label.pick(first) for label in labels[1:]), labels[0].pick(first), labels[0].pick(second)]
    return Table(len(first), [*names, value, error, df, t, p, value - critical * error, value + critical * error])


def _adjusted(t: Array, df: Array, is_estimable: Array, k: int, adjust: str, tail: float) -> tuple[Array, Array]:
    """P-values and critical t. The pairs of k levels are a family, in which only the estimable ones count."""
    size = k * (k - 1) // 2
    families = t.reshape(-1, size)
    df = np.repeat(df, t.shape[1] // size)
    pairs = np.ones(len(df), int) if adjust == "none" else is_estimable.reshape(-1, size).sum(axis=1)
    p, critical = np.full((2, *families.shape), np.nan)
    for count in np.unique(pairs[pairs > 0]).tolist():
        chosen = pairs == count
        method = _tukey if adjust == "tukey" and count > 1 else _bonferroni
        p[chosen], critical[chosen] = method(families[chosen], df[chosen], count, tail)
    return p.reshape(t.shape), critical.reshape(t.shape)


def _bonferroni(t: Array, df: Array, pairs: int, tail: float) -> tuple[Array, Array]:
    return np.minimum(1.0, pairs * two_sided(t, df)), t_critical(df, tail / pairs)[:, None]


def _tukey(t: Array, df: Array, pairs: int, tail: float) -> tuple[Array, Array]:
    k = (1 + math.sqrt(1 + 8 * pairs)) / 2  # the number of means that has so many pairs, which need not be whole
    distinct, place = np.unique(df, return_inverse=True)
    bounds = (math.sqrt(2) * t_critical(distinct, tail / each) for each in (1, pairs))
    critical = range_critical(tail, k, distinct, *bounds) / math.sqrt(2)
    return range_tail(np.abs(t) * math.sqrt(2), k, df), critical[place, None]
