"""The table of pairs of absorbed levels, which grows in place."""

import pickle

import numpy as np
import pytest

from duckdb_lm.model.absorbing.pairs import Pairs, crossing_of


@pytest.mark.parametrize("is_weighted", [False, True])
def test_pairs_summed_in_steps_are_the_cross_table(is_weighted):
    rng = np.random.default_rng(1)
    expected = np.zeros((60, 12))
    pairs = Pairs()
    for step in range(1, 7):
        sizes = [10 * step, 2 * step]
        levels = np.array([rng.integers(size, size=40) for size in sizes], np.int32)
        weights = rng.random(40 * is_weighted)
        np.add.at(expected, tuple(levels), weights if is_weighted else 1.0)
        pairs.add(levels, weights, sizes)
        pairs.summed(sizes)
        if step % 2:
            pairs = pickle.loads(pickle.dumps(pairs, protocol=5))
    np.testing.assert_allclose(crossing_of(pairs.summed(sizes), 0, 1).matrix(0).toarray(), expected)
