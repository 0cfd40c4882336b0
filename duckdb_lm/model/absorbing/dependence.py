"""The dependence among three or more absorbed factors that no pair of them shows.

In `| age + year + cohort`, any two factors are free but for the constant. Yet year less age less cohort is zero in
every row. Such effects, which change no fitted value, are a *null vector*. The solver finds random ones. Where one
varies in more than two factors, the parameters are counted from the rank of the levels' system.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from ... import memory
from ...cancel import checkpoint
from ...kernels.simd import Array
from .pairs import Crossings, crossing_of

MOST_LEVELS = 5000  # of a group's factors but its largest, for which the rank is found
_SOLVER_ERROR = 1e-5  # in a null vector of entries near 1
_LEAST_PIVOT = 1e-10  # of the system scaled to a diagonal of 1


def is_entangled(null: list[Array], owners: list[Array], groups: int) -> Array:
    """For each group: whether a random null vector varies within more than two factors."""
    varying = np.zeros(groups, int)
    for values, owner in zip(null, owners, strict=True):
        some = np.zeros(groups)
        some[owner] = values
        varying += np.bincount(owner[np.abs(values - some[owner]) > _SOLVER_ERROR], minlength=groups) > 0
    return varying > 2


def ranks(weights: list[Array], owners: list[Array], crossings: Crossings, groups: Array) -> Array:
    """Of the dummies in some groups, in ascending order. `weights` are the levels'."""
    from scipy.linalg.lapack import dpstrf
    from scipy.sparse import diags_array

    found = []
    for factor, products in _products(weights, owners, crossings, groups):
        checkpoint()
        is_largest = factor == np.bincount(factor).argmax()
        scaling = diags_array(products.diagonal() ** -0.5)
        columns = (scaling @ products @ scaling)[:, ~is_largest]
        memory.require(32 * columns.shape[1] ** 2, "counting the absorbed parameters")
        reduced = (columns[~is_largest] - columns[is_largest].T @ columns[is_largest]).toarray()
        is_zero = reduced.diagonal().max() <= _LEAST_PIVOT  # LAPACK takes its first pivot untested
        found.append(is_largest.sum() + (0 if is_zero else dpstrf(reduced.T, _LEAST_PIVOT, overwrite_a=True)[2]))
    return np.array(found, float)


def _products(
    weights: list[Array], owners: list[Array], crossings: Crossings, groups: Array
) -> Iterator[tuple[Array, Any]]:
    """For each group: each level's factor, and the sparse matrix of its dummies' weighted products."""
    from scipy.sparse import block_array, diags_array

    entries = sum(2 * len(crossing.columns) for crossing in crossings.values())
    memory.require(48 * entries, "counting the absorbed parameters")
    factors = range(len(owners))
    blocks = [
        [diags_array(weights[f], format="csr") if f == g else crossing_of(crossings, f, g).matrix(f) for g in factors]
        for f in factors
    ]
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    order = order[np.isin(owner[order], groups)]
    products = block_array(blocks, format="csr")[order][:, order]
    del blocks
    factor = np.repeat(factors, list(map(len, owners)))[order]
    for first, last in pairwise([*np.searchsorted(owner[order], groups), len(order)]):
        yield factor[first:last], products[first:last, first:last]
