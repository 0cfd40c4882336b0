"""Records that hold the recurrence of the polynomials orthogonal on each group's values: see `kernels.jacobi`.

For the values 1, 2, 3 and degree 1, the count is 3 and the origin 1. The first centre is 1, which is the mean
less the origin. The steps are sqrt(3), the root of the count, and sqrt(2/3), the deviation about the mean.
"""

from functools import partial

import numpy as np

from ...formula.transform import Learning
from ...kernels.hashtable import grown
from ...kernels.jacobi import add_points, merge_recurrences
from ...kernels.simd import Array


def record_size(degree: int) -> int:
    return 2 + 2 * (degree + 1)


class _Recurrences:
    def __init__(self, degree: int) -> None:
        self.records: Array = np.zeros((1, record_size(degree)))
        self._degree = degree

    @property
    def nbytes(self) -> int:
        return self.records.nbytes

    def add(self, x: Array, group: Array, groups: int) -> None:
        self.records = grown(self.records, groups)
        add_points(np.array(x), group, self.records)

    def merge(self, other: "_Recurrences", group_of: Array, groups: int) -> None:
        self.records = grown(self.records, groups)
        spare = np.empty((self._degree + 4, 2 * (self._degree + 1)))
        merge_recurrences(other.records[: len(group_of)], group_of.astype(np.int32), self.records, spare)


def learn(degree: int) -> Learning:
    return (yield partial(_Recurrences, degree)).records  # type: ignore[no-any-return]


def agree(degree: int, ours: Array, theirs: Array) -> bool:
    a = _without_origin(ours)
    b = _without_origin(theirs)
    spread = a[:, degree + 1, None]
    return not ((ours[:, 0] != theirs[:, 0]).any() or (np.abs(a - b) > 1e-12 * spread + 4e-16 * np.abs(a)).any())


def _without_origin(records: Array) -> Array:
    """The constants in a form that does not depend on which value came first."""
    centres, steps = np.split(records[:, 2:], 2, axis=1)
    return np.hstack([records[:, 1:2] + centres[:, :-1], steps])


def repeated(degree: int, records: Array, times: Array) -> Array:
    result = records.copy()
    result[:, 0] *= times
    result[:, 3 + degree] *= np.sqrt(times)
    return result
