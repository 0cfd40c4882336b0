"""`poly()` and `scale()`: columns that depend on constants learnt from each group's values."""

import numpy as np

from ..formula.variables import Transform
from ..kernels.simd import Array

_EXHAUSTED = 1e-10  # a step this much smaller than the first means that the distinct values have run out


def record_size(transform: Transform) -> int:
    """Of the constants: see `kernels.jacobi`."""
    return 2 + 2 * (transform.degree + 1)


def is_degenerate(transform: Transform, records: Array) -> Array:
    """For each record, whether it saw too few distinct values for the last column."""
    steps = records[:, 3 + transform.degree :]
    return ~np.all(steps[:, 1:] > _EXHAUSTED * steps[:, 1:2], axis=1)


def transformed(x: Array, transform: Transform, records: Array | None) -> list[Array]:
    with np.errstate(all="ignore"):
        if transform.name == "scale":
            centre, rest, spread = _standardisation(transform, records)
            return [((x - centre) - rest) * np.where(spread != 0, 1 / spread, 0.0)]
        if records is None:
            return [x**power for power in range(1, transform.degree + 1)]
        centres, steps = np.split(records[:, 2:].T, 2)
        x = x - records[:, 1]
        columns = [np.zeros(1), 1 / steps[0]]
        for k in range(transform.degree):
            inverse = np.where(steps[k + 1] > _EXHAUSTED * steps[1], 1 / steps[k + 1], 0.0)
            columns.append(((x - centres[k]) * columns[-1] - steps[k] * columns[-2]) * inverse)
        return columns[2:]


def original(first_column: Array, transform: Transform, records: Array | None) -> Array:
    """The x that gives a value of poly()'s first column, which is linear in x."""
    if records is None:
        return first_column
    centres, steps = np.split(records[:, 2:].T, 2)
    return np.asarray(records[:, 1] + (centres[0] + first_column * steps[0] * steps[1]))


def describe(records: Array) -> Array:
    """The constants in a form that does not depend on which value came first."""
    centres, steps = np.split(records[:, 2:], 2, axis=1)
    return np.hstack([records[:, 1:2] + centres[:, :-1], steps])


def repeated(transform: Transform, records: Array, times: Array) -> tuple[Array, Array]:
    """The constants for the same values seen several times over, and the factor by which that changes the columns."""
    result = records.copy()
    result[:, 0] *= times
    result[:, 3 + transform.degree] *= np.sqrt(times)
    if transform.name == "poly":
        return result, 1 / np.sqrt(times)
    before, after = (_standardisation(transform, each)[2] for each in (records, result))
    return result, np.divide(before, after, out=np.ones(len(records)), where=after != 0)


def _standardisation(transform: Transform, records: Array | None) -> tuple[Array, Array, Array]:
    """The centre, in two parts, and the spread. As in R, that is the root mean square about the centre."""
    count, origin, mean, _, _, deviation = np.zeros((6, 1)) if records is None else records.T
    centre, rest = (origin, mean) if transform.center is True else (np.array([float(transform.center)]), np.zeros(1))
    if transform.scale is not True:
        return centre, rest, np.array([float(transform.scale) or 1.0])
    off_centre = (origin - centre) + (mean - rest)
    return centre, rest, np.hypot(deviation, off_centre) * np.sqrt(count / np.maximum(count - 1, 1))
