"""A batch of rows, and the numbers that a model takes from it."""

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from ..errors import LmError
from ..kernels.hashtable import Strings
from ..kernels.simd import Array, address_of
from ..kernels.update import all_finite
from .keys import KeyColumn
from .spec import Spec


@dataclass
class Rows:
    count: int
    keys: list[KeyColumn]
    numbers: dict[int, Array]  # by variable, with NaN for NULL
    levels: dict[int, KeyColumn]
    weights: Array | None = None
    clusters: tuple[KeyColumn, ...] = ()
    time: KeyColumn | None = None  # of HAC errors
    fold: KeyColumn | None = None
    order: KeyColumn | None = None
    extra: list[Strings] = field(default_factory=list)  # columns that one function needs for itself
    covariates: list[Array] = field(default_factory=list)
    group: Array | None = None  # each row's number among the groups of an earlier pass, if that has been looked up
    views: list["Rows"] = field(default_factory=list)  # the same rows as each of several models reads them

    @property
    def required(self) -> list[KeyColumn]:
        """The columns besides the variables that drop a row where they are missing."""
        return [*self.clusters, *filter(None, [self.time, self.fold])]


@dataclass(frozen=True)
class Screen:
    """Which rows can be fitted. Each mask is None if it would be the same for every row."""

    complete: Array | None = None  # no value is missing
    usable: Array | None = None  # complete and finite, with a weight above zero
    infinite: Array | None = None  # for rows that would count: 1 + an infinite variable (the weights come last), or 0
    among: Array | None = None  # the rows that are this state's. The others do not even count as dropped

    def only(self, among: Array) -> "Screen":
        complete = among if self.complete is None else self.complete & among
        usable = among if self.usable is None else self.usable & among
        return Screen(complete, usable, None if self.infinite is None else self.infinite * among, among)


def addresses(columns: list[Array]) -> Array:
    return np.array(list(map(address_of, columns)), np.int64)


def screen(rows: Rows, spec: Spec) -> Screen:
    numbers = rows.numbers if rows.weights is None else {**rows.numbers, len(spec.variables): rows.weights}
    keyed = [*rows.levels.values(), *rows.required]
    present = [column.identity.valid.view(bool) for column in keyed if len(column.identity.valid)]
    doubtful = {}
    if not all_finite(addresses(list(numbers.values())), rows.count):
        doubtful = {i: x for i, x in numbers.items() if not all_finite(addresses([x]), rows.count)}
    if not present and not doubtful and (rows.weights is None or rows.weights.min(initial=1.0) > 0):
        return Screen()
    complete = reduce(np.logical_and, present + [x == x for x in doubtful.values()], np.ones(rows.count, bool))
    usable = complete
    if rows.weights is not None:
        if (negative := complete & (rows.weights < 0)).any():
            raise LmError(f"A weight is negative ({rows.weights[negative][0]:g}). Weights must be zero or more.")
        usable = complete & (rows.weights > 0)
    infinite = None
    for i, x in doubtful.items():
        if (found := usable & np.isinf(x)).any():
            infinite = np.where(found, i + 1, 0 if infinite is None else infinite)
    return Screen(complete, usable if infinite is None else usable & (infinite == 0), infinite)


def products(spec: Spec, numbers: dict[int, Array], constants: dict[int, Array], count: int) -> list[Array]:
    """Each product's values. An absent response is zero. `constants` has a row, or one for each value."""
    base = {
        i: transform.apply(x, constants.get(i)) if (transform := spec.numerics[i].transform) else [x]
        for i, x in numbers.items()
    }
    columns = []
    for product in spec.products:
        if len(product.parts) == 1 and not product.less and product.parts[0][0] in base:
            columns.append(base[product.parts[0][0]][product.parts[0][1]])
            continue
        with np.errstate(all="ignore"):
            parts = [base[i][k] for i, k in product.parts if i in base]
            value = reduce(np.multiply, parts) if parts else np.zeros(count)
            columns.append(reduce(np.subtract, [base[i][0] for i in product.less], value))
    return columns
