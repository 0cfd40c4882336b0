"""Estimated marginal means, and their pairwise differences."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import LmError, brief, nearest
from ..linalg.lanes import Array
from ..linalg.student import two_sided
from ..linalg.tukey import range_critical, range_tail
from ..model.block import Block
from ..model.design import interact
from ..model.fit import Fit
from ..model.names import Text, level_labels
from ..model.spec import CONSTANT, Numeric, Spec, answers_to
from ..model.transforms import original, transformed
from .distributions import t_critical
from .estimates import Estimates, estimate, interval
from .table import Table

At = Sequence[tuple[str, Any]]
_MOST_NUMBERS = 1 << 27  # combinations of levels times columns


def check_means(fit: Fit, factors: Sequence[str], at: At) -> None:
    for part in fit.parts:
        chosen = _factors(part.spec, factors)
        if len(set(chosen)) < len(chosen):
            raise LmError("The same factor is named twice.")
        for name, value in at:
            _number(part.spec.numerics[_numeric(part.spec, name)], value)


def _factors(spec: Spec, names: Sequence[str]) -> list[int]:
    def position(name: str) -> int:
        found = [f for f in range(spec.coded) if answers_to(spec.factor(f), name)]
        if not found:
            advice = nearest(name, (spec.factor(f).label for f in range(spec.coded)), "factors")
            if any(answers_to(variable, name) for variable in spec.variables):
                advice = f"Write factor({brief(name)}) among the formula's terms if its values are categories."
            raise LmError(f"{brief(name)} is not a factor among the model's terms. {advice}")
        return found[0]

    return [position(name) for name in names]


def _numeric(spec: Spec, name: str) -> int:
    usable = {i: v for i, v in spec.numerics.items() if i != spec.models[0].response and v.unit != "unused"}
    found = sorted((v.label.lower() != name.lower(), i) for i, v in usable.items() if answers_to(v, name))
    if not found:
        advice = nearest(name, (v.label for v in usable.values()), "numeric variables")
        raise LmError(f"at: {brief(name)} is not a numeric variable of the model, as the formula writes it. {advice}")
    return found[0][1]


def _number(variable: Numeric, value: Any) -> float:
    seconds = None
    if isinstance(value, datetime.date):
        moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
        seconds = (moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)).timestamp()
    elif isinstance(value, datetime.time):
        seconds = value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    elif isinstance(value, datetime.timedelta):
        seconds = value.total_seconds()
    if seconds is not None and variable.unit != "number":
        return seconds / (86400 if variable.unit == "days" else 1)
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise LmError(f"at: {brief(variable.label)} needs one finite number, not {brief(repr(value))}.")
    return float(value)


def _product_values(block: Block, at: At) -> tuple[Array, Array]:
    """Each product at the reference point, [group, product], as a high and a low part."""
    spec = block.spec
    high, low = np.split(block.part.census.means[block.groups, 1:], 2, axis=1)
    given = {_numeric(spec, name): (name, value) for name, value in at}
    for i, variable in spec.numerics.items():
        if i not in given and (variable.width == 1 or i == spec.models[0].response):
            continue
        own, transform = [spec.product_of(((i, k),)) for k in range(variable.width)], variable.transform
        records = block.part.constants[i][block.groups] if i in block.part.constants else None
        if i in given:
            x = np.full(len(high), _number(variable, given[i][1]))
            if transform and transform.name == "scale" and "(" in given[i][0]:  # the value is the scaled column's
                transform = None
        else:
            assert transform
            x = original(high[:, own[0]] + low[:, own[0]], transform, records)
        high[:, own], low[:, own] = np.column_stack(transformed(x, transform, records) if transform else [x]), 0.0
    for product, number in spec.products.items():
        if len(product.parts) > 1:
            high[:, number], low[:, number] = (
                math.prod(high[:, spec.product_of((part,))] for part in product.parts),
                0.0,
            )
    return high, low


def _means(block: Block, factors: list[int], at: At) -> tuple[Estimates, Array, list[Text]]:
    """The means, their distances from being estimable, and their levels. The first factor varies fastest."""
    spec, design = block.spec, block.design
    sizes = [design.counts[f] for f in factors]
    count = math.prod(sizes)
    if count * design.width > _MOST_NUMBERS:
        raise LmError(f"These factors have {count:,} combinations of levels, too many for means. Name fewer.")
    codes = dict(zip(factors, np.indices(sizes[::-1]).reshape(len(sizes), count)[::-1], strict=True))
    pieces = [np.empty((count, 0))]
    for columns in design.models[0]:
        parts = []
        for i in columns.term.variables:
            if i in spec.numerics:
                parts.append(np.ones((1, spec.numerics[i].width)))
            else:
                matrix = columns.codings[i].matrix(design.counts[f := spec.factors.index(i)])
                parts.append(matrix[codes[f]] if f in codes else matrix.mean(axis=0, keepdims=True))
        pieces.append(interact(parts, count))
    high, low = _product_values(block, at)
    products = design.products[:-1]
    values = np.where(products == CONSTANT, 1.0, (high[:, products] - block.system.shift[:, :-1]) + low[:, products])
    rows = values[:, :, None] * np.hstack(pieces).T
    found, distance = _over_levels(block, rows) if block.first_shown else estimate(block, rows)
    for i in spec.models[0].offsets:
        found.value[:] += high[:, spec.product_of(((i, 0),)), None]
    labels = [Text(block.levels(f)[:, codes[f]], level_labels(block, f).cast(pa.string())) for f in factors]
    return found, distance, labels


def _over_levels(block: Block, rows: Array) -> tuple[Estimates, Array]:
    """Averages over the levels of an absorbed factor. Their own means are independent of the slopes."""
    (weight, mean), starts = block.level_means(), block.expansion.level_starts[:-1]
    levels = block.absorbed_df[:, None] + 1
    average = np.add.reduceat(mean, starts) / levels
    found, distance = estimate(block, rows - average[:, :-1, None])
    found.value[:] += average[:, -1:] + block.system.shift[:, -1:]
    found.root[:, 0] += (
        block.sigma()[:, None] * np.sqrt(np.add.reduceat(np.where(weight > 0, 1 / weight, 0), starts)) / levels
    )
    return found, distance


def means_table(block: Block, factors: Sequence[str], at: At, level: float) -> Table:
    if block.first_shown and block.fit.sandwich:
        raise LmError("Means over an absorbed factor have no robust errors. Use factor() for it, or lm_pairs.")
    found, distance, labels = _means(block, _factors(block.spec, factors), at)
    value = np.where((np.abs(distance) <= 1).all(axis=1), found.value, np.nan)
    error, df = replace(found, value=value).std_error, np.where(value == value, found.df[:, None], np.nan)
    return Table(value.shape[1], [*labels, value, error, df, *interval(value, error, found.df, level)])


def pairs_table(block: Block, factor: str, within: Sequence[str], at: At, adjust: str, level: float) -> Table:
    factors = _factors(block.spec, [factor, *within])
    found, distance, labels = _means(block, factors, at)
    k, groups = block.design.counts[factors[0]], len(block.groups)
    if k == 1:
        return Table(0, [label.pick(slice(0)) for label in (*labels[1:], labels[0], labels[0])] + [np.empty(0)] * 7)
    first, second = np.triu_indices(k, 1)
    first, second = (np.add.outer(np.arange(0, found.value.shape[1], k), each).ravel() for each in (first, second))
    is_estimable = np.ones((groups, len(first)), bool)
    for column in np.flatnonzero(distance.any(axis=(0, 2))):
        is_estimable &= np.abs(distance[:, column, second] - distance[:, column, first]) <= 2
    value = np.where(is_estimable, found.value[:, second] - found.value[:, first], np.nan)
    error = np.where(is_estimable, found.pair_errors(k), np.nan)
    t, df = value / error, np.where(is_estimable, found.df[:, None], np.nan)
    p, critical = _adjusted(t, found.df, is_estimable, k, adjust, 1 - level)
    names = [*(label.pick(first) for label in labels[1:]), labels[0].pick(first), labels[0].pick(second)]
    return Table(len(first), [*names, value, error, df, t, p, value - critical * error, value + critical * error])


def _adjusted(t: Array, df: Array, is_estimable: Array, k: int, adjust: str, tail: float) -> tuple[Array, Array]:
    """P-values and critical t. The pairs of k levels are a family, in which only the estimable ones count."""
    size = k * (k - 1) // 2
    families, df = t.reshape(-1, size), np.repeat(df, t.shape[1] // size)
    pairs = np.ones(len(df), int) if adjust == "none" else is_estimable.reshape(-1, size).sum(axis=1)
    p, critical = np.full((2, *families.shape), np.nan)
    for count in np.unique(pairs[pairs > 0]).tolist():
        chosen, method = pairs == count, _tukey if adjust == "tukey" and count > 1 else _bonferroni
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
