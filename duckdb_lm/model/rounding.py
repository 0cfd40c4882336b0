"""How much rounding each product of a model may carry, which decides what is aliased.

A FLOAT total differs from the sum of its parts in the eighth digit, and is aliased all the same. But for a
FLOAT year, `I(year^2)` is about that close to a line in `year`, and is a real term: both columns come from the
same stored values, so the rounding of those values cannot be what parts them. Such *powers*, which include
products and other functions of the same columns, are tested as if their values were DOUBLE.
"""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..formula.tokens import lower_ascii, tokenize
from ..kernels.simd import Array
from ..state.learnt.table import TRANSFORMS
from ..state.spec import FLOAT_ROUNDING, Numeric, Spec

_TRANSFORM_WORDS = {"true", "false", *(name for each in TRANSFORMS.values() for name in each.arguments[1:])}


class FloatProduct(NamedTuple):
    number: int
    names: frozenset[str]  # of the data's columns that it reads


FloatProducts = tuple[FloatProduct | None, ...]  # None stands for a product with no FLOAT in it


@lru_cache(maxsize=64)
def roundings(spec: Spec) -> Array:
    """For each product, and last for the constant."""
    return np.array([*map(spec.rounding, spec.products), 0.0])


@lru_cache(maxsize=64)
def float_products(spec: Spec) -> dict[int, FloatProduct]:
    return {
        number: FloatProduct(number, frozenset(name for i, _ in product.parts for name in _names(spec.numerics[i])))
        for product, number in spec.products.items()
        if spec.rounding(product) >= FLOAT_ROUNDING
    }


@lru_cache(maxsize=64)
def powers(columns: FloatProducts) -> Array:
    """Which columns follow another FLOAT product that reads only names of theirs, or all of their names."""
    is_power: dict[FloatProduct | None, bool] = {None: False}
    readers: dict[str, set[frozenset[str]]] = defaultdict(set)
    for product in filter(None, dict.fromkeys(columns)):
        names = product.names
        is_power[product] = any(other <= names or names <= other for name in names for other in readers[name])
        for name in names:
            readers[name].add(names)
    return np.array([is_power[product] for product in columns], bool)


def powers_of(columns: FloatProducts, chosen: Array) -> Array:
    """For each group, the powers that read all the names of a column that `chosen` [group, column] marks."""
    found = np.zeros((len(chosen), len(columns)), bool)
    for k in np.flatnonzero(chosen.any(axis=0)):
        if base := columns[k]:
            reads_it = np.array([each is not None and base.names <= each.names for each in columns])
            found |= chosen[:, k, None] & reads_it & powers(columns)
    return found


def _names(variable: Numeric) -> set[str]:
    """The columns that it reads. They come from its text, which is all that a stored model has."""
    if variable.key == lower_ascii(variable.label):  # a bare column, whose name may be any text
        return {variable.key}
    tokens = [*tokenize(variable.key).tokens, None]
    names = {
        token.value
        for token, following in pairwise(tokens)
        if token and token.is_name and not (following and following.text == "(")
    }
    return names - _TRANSFORM_WORDS if variable.transform else names
