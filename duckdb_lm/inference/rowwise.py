"""Statistics for single rows: residuals and their diagnostics, predictions, and the model matrix.

SQL asks for 2,048 rows at a time from several threads. Each NumPy operation would hand over the GIL,
so the arithmetic is in kernels.
"""

import math

import numpy as np
import pyarrow as pa

from .. import memory
from ..catalog.kinds import Need
from ..kernels.simd import WIDTH, Array, brief_kernel, inlined, kernel
from ..model.block import Block
from ..model.generalised.working import response_of
from ..model.names import all_names
from ..model.projector import NEARLY_ONE, Reader
from ..state.rows import Rows
from .table import t_critical

_SCALE, _DF, _RANK, _HAS_LEVERAGE = range(4)  # a group's notes for residuals
_CRITICAL, _NOISE, _START, _SIZE = range(1, 5)  # and after its scale, for predictions
_ERROR, _NEW_ERROR = 2, 3  # the rows of a result that first hold the errors of the mean, and of a new response


def _known_if(is_known: bool) -> float:
    """A factor that makes unknown values NaN."""
    return 1.0 if is_known else np.nan


def _residual_notes(block: Block) -> list[Array | float]:
    df = block.residual()[0]
    return [block.covariance.scale, df, block.n - df, _known_if(block.has(Need.LEVERAGES))]


@inlined
def _spread(notes: Array, count: int, group: Array, out: Array) -> None:
    """Each row's first notes. The arithmetic on them can then take several rows at a time."""
    for k in range(count):
        for i in range(len(group)):
            out[k, i] = notes[group[i], k]


@brief_kernel
def _diagnose(results: Array, group: Array, notes: Array, out: Array) -> None:
    """Each row's weight comes in the last row of `out`."""
    _spread(notes, 4, group, out)
    for i in range(out.shape[1]):
        df = out[_DF, i]
        rank = out[_RANK, i]
        weight = out[5, i] if out[5, i] > 0.0 else math.nan
        leverage = results[2, i] * weight * out[_HAS_LEVERAGE, i]
        rest = math.nan if leverage > NEARLY_ONE else 1.0 - leverage
        standardised = results[1, i] / out[_SCALE, i] * math.sqrt(weight / rest)
        square = standardised * standardised
        out[0, i] = results[0, i]
        out[1, i] = results[1, i]
        out[2, i] = 1.0 if abs(leverage - 1.0) < 1.0 - NEARLY_ONE else leverage
        out[3, i] = standardised
        out[4, i] = standardised * math.sqrt((df - 1.0 if df > 1.0 else math.nan) / max(df - square, 0.0))
        out[5, i] = square * leverage / (rest * rank)


class Residuals:
    def __init__(self, reader: Reader) -> None:
        self._projector = reader.projector(_residual_notes, 4)

    def __call__(self, rows: Rows) -> Array:
        found = self._projector.project(rows)
        out = np.empty((6, rows.count))
        out[5] = 1.0 if rows.weights is None else rows.weights
        _diagnose(found.results, found.group, self._projector.notes, out)
        return out


class DevianceResiduals(Residuals):
    """On the scale of the mean, and as the family measures them."""

    def __call__(self, rows: Rows) -> Array:
        family = self._projector.family
        found = self._projector.project(rows)
        y = response_of(rows, self._projector.spec)
        link = family.link(found.results[0])
        scale, _, rank, has_leverage = self._projector.notes[found.group].T
        weight = np.ones(rows.count) if rows.weights is None else np.where(rows.weights > 0, rows.weights, np.nan)
        residual = np.where(y == 1, link.rest(), y - link.mean)  # the same, with more digits
        deviance = np.where(residual < 0, -1, 1) * np.sqrt(weight * np.maximum(family.deviance(y, link), 0))
        pearson = np.where(residual == 0, 0.0, residual / np.sqrt(family.variance(link))) * np.sqrt(weight)
        leverage = np.minimum(weight * family.score(y, link)[1] * found.results[2] * has_leverage, 1.0)
        rest = np.where(leverage > NEARLY_ONE, np.nan, 1 - leverage)
        distance = (pearson / rest) ** 2 * leverage / (rank * scale**2)
        return np.array([link.mean, link.eta, residual, deviance, pearson, leverage, distance])


@inlined
def _length_through(triangles: Array, entry: int, size: int, z: Array, i: int, unit: float) -> float:
    """Of a packed triangle times row i of z. The `unit` keeps the squares in range."""
    squares = 0.0
    for j in range(size):
        total = 0.0
        for k in range(j, size):
            total += triangles[entry + k - j] * z[k // WIDTH, i, k % WIDTH]
        entry += size - j
        squares += (total / unit) ** 2
    return unit * math.sqrt(squares)


@kernel
def _errors_through(results: Array, group: Array, notes: Array, z: Array, triangles: Array, out: Array) -> None:
    """For covariances that have a triangle."""
    for i in range(out.shape[1]):
        g = group[i]
        scale = notes[g, _SCALE]
        error = math.nan
        if results[3, i] == 0.0 and notes[g, _SIZE] > 0.0:
            unit = scale if scale > 0.0 else 1.0
            error = _length_through(triangles, int(notes[g, _START]), int(notes[g, _SIZE]), z, i, unit)
        out[_ERROR, i] = error if error >= notes[g, _NOISE] * math.sqrt(results[2, i]) else math.nan
        out[_NEW_ERROR, i] = math.hypot(scale, out[_ERROR, i])


@brief_kernel
def _intervals(results: Array, group: Array, notes: Array, has_errors: bool, out: Array) -> None:
    """Unless `out` has them, the errors come from the scale and the leverage."""
    _spread(notes, 2, group, out)
    for i in range(0 if has_errors else out.shape[1]):
        out[_ERROR, i] = out[_SCALE, i] * math.sqrt(results[2, i]) + results[3, i]
        out[_NEW_ERROR, i] = out[_SCALE, i] * math.sqrt(1.0 + results[2, i])
    for i in range(out.shape[1]):
        predicted = results[0, i] + results[3, i]
        error = out[_ERROR, i]
        narrow = out[_CRITICAL, i] * error
        wide = out[_CRITICAL, i] * out[_NEW_ERROR, i]
        out[0, i] = predicted
        out[1, i] = error
        out[2, i] = predicted - narrow
        out[3, i] = predicted + narrow
        out[4, i] = predicted - wide
        out[5, i] = predicted + wide


class Prediction:
    """With the model's own errors. Those of absorbed levels may be unknown, and it then has only `predicted`."""

    def __init__(self, reader: Reader, level: float) -> None:
        packed: list[Array] = [np.empty(0)]
        size = 0

        def notes(block: Block) -> list[Array | float]:
            nonlocal size
            if not block.has(Need.LEVEL_ERRORS):
                return []
            triangles, noise = block.covariance.for_rows()
            packed.append(triangles[:, *np.triu_indices(triangles.shape[1])])
            starts = size + packed[-1].shape[1] * np.arange(len(triangles))
            size += packed[-1].size
            memory.hold(self, 8 * size, "the predictions' errors")
            critical = t_critical(block.covariance.df, 1 - level)
            return [block.covariance.scale, critical, noise, starts, triangles.shape[1]]

        self._projector = reader.projector(notes, 5)
        self._triangles = np.concatenate([each.ravel() for each in packed])

    def __call__(self, rows: Rows) -> Array:
        needs_z = bool(len(self._triangles))
        found = self._projector.project(rows, with_z=needs_z)
        out = np.empty((6, rows.count))
        if needs_z:
            _errors_through(found.results, found.group, self._projector.notes, found.z, self._triangles, out)
        _intervals(found.results, found.group, self._projector.notes, needs_z, out)
        return out


class MeanPrediction(Prediction):
    """The interval is that of the linear predictor, taken through the link."""

    def __call__(self, rows: Rows) -> Array:
        eta, error, low, high = super().__call__(rows)[:4]
        mean, *ends = (self._projector.family.link(each).mean for each in (eta, low, high))
        low, high = np.sort(ends, axis=0)
        has_pole = (mean < low) | (mean > high)  # as the inverse link has at zero. The far end is then infinite
        if has_pole.any():
            near = np.where(mean > 0, high, low)
            low = np.where(has_pole, np.where(mean > 0, near, np.nan), low)
            high = np.where(has_pole, np.where(mean > 0, np.nan, near), high)
        return np.array([mean, eta, error, low, high])


class MatrixEntries:
    def __init__(self, reader: Reader) -> None:
        self._projector = reader.model_matrix()
        self._names, self._firsts = all_names(reader.fit)

    def __call__(self, rows: Rows) -> pa.Array:
        """Incomplete rows have no entries. The caller numbers the rows."""
        found = self._projector.project(rows, with_z=True)
        counts = np.where(found.results[0] == found.results[0], self._projector.columns[found.group], 0)
        matrix = found.z.transpose(1, 0, 2).reshape(rows.count, -1)
        is_cell = np.arange(matrix.shape[1]) < counts[:, None]
        names = self._names.take((self._firsts[found.group, None] + np.arange(matrix.shape[1]))[is_cell])
        entries = pa.StructArray.from_arrays(
            [pa.nulls(len(names), pa.int64()), names, matrix[is_cell]], ["row_number", "term", "value"]
        )
        return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32), entries)
