"""Covariates' averages as they are stored: a mean for each, and details only where the mean does not say it all."""

from collections.abc import Sequence

import numpy as np

from ..kernels.averages import COUNT, DISTINCT, FIRST, MANY, RECORD_SIZE
from ..kernels.simd import Array
from ..state.averages import Averages
from .envelope import damaged

DETAIL_SIZE = 1 + RECORD_SIZE  # the covariate's index, and its record


def write_averages(averages: Averages, groups: Array, n_obs: Array) -> tuple[Array, Array, Array]:
    """The means [group, covariate], the details of one group after another, and how many each has."""
    means = np.empty((len(groups), len(averages.records)))
    records = np.empty((*means.shape, RECORD_SIZE))
    for k, key in enumerate(averages.records):
        means[:, k] = averages.mean(key, groups)
        records[:, k] = averages.records[key][groups]
    is_detailed = (records[:, :, DISTINCT] < MANY) | (records[:, :, COUNT] != n_obs[:, None])
    details = np.column_stack([np.nonzero(is_detailed)[1], records[is_detailed]])
    return means, details, is_detailed.sum(axis=1)


def read_averages(keys: Sequence[str], means: Array, details: Array, detail_counts: Array, n_obs: Array) -> Averages:
    index = details[:, 0]
    given = details[:, 1:]
    are_counts = np.isin(given[:, DISTINCT], range(MANY + 1)).all() and not (given[:, COUNT] < 0).any()
    if not are_counts or not np.isin(index, range(len(keys))).all():
        raise damaged("its covariates are malformed")
    records = np.zeros((len(keys), len(means), RECORD_SIZE))
    records[:, :, COUNT] = n_obs
    records[:, :, FIRST] = means.T
    records[:, :, DISTINCT] = MANY
    records[index.astype(np.int64), np.repeat(np.arange(len(means)), detail_counts)] = given
    return Averages(dict(zip(keys, records, strict=True)))
