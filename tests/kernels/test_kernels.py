"""The kernels, against NumPy and SciPy."""

import numpy as np
import pyarrow as pa
import pytest
from reference import close
from scipy import stats

from duckdb_lm.kernels.distributions import range_critical, range_tail, two_sided
from duckdb_lm.kernels.hashtable import Numbering, Strings
from duckdb_lm.kernels.solve import column_norms, stacked_triangles, triangulate
from duckdb_lm.kernels.update import order_by
from duckdb_lm.state.keys import strings_of


def triangle(matrix):
    r = np.linalg.qr(np.vstack([matrix, np.zeros((matrix.shape[1],) * 2)]), "r")
    return r * np.where(np.diag(r) < 0, -1, 1)[:, None]


@pytest.mark.parametrize("columns", [1, 7, 8, 9, 16, 17, 130])
@pytest.mark.parametrize("rows", [1, 2, 3, 128, 129, 300])
def test_triangles(rows, columns):
    matrices = np.random.default_rng(rows).normal(size=(2, rows, columns))
    for found, matrix in zip(triangulate(matrices), matrices, strict=True):
        close(found, triangle(matrix))


@pytest.mark.parametrize("rows", [2, 200])
def test_columns_whose_squares_are_out_of_range(rows):
    matrix, scales = np.random.default_rng(0).normal(size=(rows, 10)), np.resize([1e200, 1e-200, 1], 10)
    close(triangulate(matrix[None] * scales) / scales, triangle(matrix))
    close(column_norms(matrix[None] * scales) / scales, np.linalg.norm(matrix, axis=0))


def test_triangles_of_scattered_rows():
    rng = np.random.default_rng(0)
    rows, owner = rng.normal(size=(900, 11)), rng.choice([0, 2, 3], 900, p=[0.7, 0.29, 0.01])
    close(stacked_triangles(rows, owner, 5), [triangle(rows[owner == g]) for g in range(5)])


def test_counting_sort_is_stable():
    ids = np.random.default_rng(0).integers(0, 50, 300) * 2
    order, bounds = order_by(ids, 101)
    assert order.tolist() == np.argsort(ids, kind="stable").tolist()
    assert bounds.tolist() == np.searchsorted(np.sort(ids), np.arange(102)).tolist()


def check_numbering(batches, kind):
    numbering, known = Numbering(), {}
    for batch in batches:
        strings, before = strings_of(pa.array(batch, kind)), len(known)
        assert numbering.find(strings).tolist() == [known.get(value, -1) for value in batch]
        assert numbering.add(strings).tolist() == [known.setdefault(value, len(known)) for value in batch]
        assert [batch[row] for row in numbering.introduced] == list(known)[before:]
        assert numbering.null == known.get(None, -1)


@pytest.mark.parametrize("intruder", [5, None, -1, 1 << 40])
def test_numbering_of_integers(intruder):
    rng = np.random.default_rng(0)
    batches = [rng.integers(0, 300 * 2**k, 50 if k % 3 == 2 else 4000).tolist() for k in range(9)]
    batches[4][7] = batches[7][0] = intruder
    check_numbering(batches, pa.int64())


def test_numbering_of_text_that_differs_in_one_byte():
    values = [None, *("\0" * size for size in range(20))]
    values += ["x" * before + "y" + "x" * after for before in range(40) for after in range(40)]
    rng = np.random.default_rng(0)
    check_numbering([[values[k] for k in rng.integers(0, len(values), n)] for n in (1, 3, 900, 9000)], pa.string())


def test_numbering_of_rows():
    rows = np.random.default_rng(0).integers(0, 4, (3000, 5)).astype(np.int32)
    known = {}
    expected = [known.setdefault(tuple(row), len(known)) for row in rows]
    assert Numbering().add(Strings.of_rows(rows)).tolist() == expected


def test_student_tails():
    df = np.array([1, 2, 3, 7, 15, 16, 17, 40, 99, 100, 101, 1e3, 1e6, 1e9])
    t = np.tile(np.concatenate([[0, np.inf], np.geomspace(1e-6, 1e6, 300)]), (len(df), 1))
    close(two_sided(-t, df), 2 * stats.t.sf(t, df[:, None]), 1e-10, 1e-290)
    assert np.isnan(two_sided(np.array([[1.0], [np.nan]]), np.array([0.0, 5.0]))).all()


@pytest.mark.parametrize("k", [3, 3.5, 10, 100])
def test_studentized_range(k):
    df, q = np.array([1.0, 2, 9, 150, 20_000]), np.array([0.5, 3, 5, 7])
    close(range_tail(np.tile(q, (len(df), 1)), k, df), stats.studentized_range.sf(q, k, df[:, None]), 1e-6, 1e-9)
    guesses = (2**0.5 * stats.t.isf(0.025 / pairs, df) for pairs in (1, k * (k - 1) / 2))
    close(stats.studentized_range.sf(range_critical(0.05, k, df, *guesses), k, df), np.full(len(df), 0.05), 1e-6)


def test_range_of_two_is_students_t_far_into_the_tail():
    df, t = np.array([1.0, 5, 60, 1e7]), np.tile([0.1, 2, 10, 30], (4, 1))
    close(range_tail(t * 2**0.5, 2, df), 2 * stats.t.sf(t, df[:, None]), 1e-7, 0)
