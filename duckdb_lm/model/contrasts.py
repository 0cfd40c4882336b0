"""Contrast matrices, as their non-zero entries, and the suffixes that name their columns."""

from typing import Any, NamedTuple

import numpy as np

from ..errors import LmError, shorten
from ..kernels.simd import Array
from ..state.spec import Contrast

NAMES = ("treatment", "sum", "helmert", "poly", "sas", "none")
MOST_POLY_LEVELS = 95  # as in R


class Coding(NamedTuple):
    width: int
    level: Array
    column: Array
    value: Array
    named_by: Array | None  # the level that names each column
    suffixes: tuple[str, ...] = ()  # otherwise

    def matrix(self, levels: int) -> Array:
        dense = np.zeros((levels, self.width))
        dense[self.level, self.column] = self.value
        return dense


def contrast_name(given: object) -> str:
    name = str(given).lower().removeprefix("contr.")
    if name not in NAMES:
        raise LmError(f"Unknown contrasts '{shorten(given)}'. Use one of: {', '.join(NAMES)}.")
    return name


def read_contrast(given: Any) -> Contrast:
    """A name, or a coding matrix as nested lists or an array."""
    if not isinstance(given, list | tuple | np.ndarray):
        return contrast_name(given)
    try:
        matrix = np.array(given, np.float64)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise LmError("A coding matrix has a row of numbers for each level, as in [[2, 0], [-1, 1], [-1, -1]].")
    levels, width = matrix.shape
    if width != levels - 1:
        raise LmError(
            f"A coding matrix has a row for each level and one column fewer, and this one is {levels} by {width}. "
            "To test only some contrasts, add any others that complete it, or use lm_hypothesis."
        )
    lengths = np.abs(matrix).max(axis=0)
    if not lengths.all() or np.linalg.matrix_rank(np.column_stack([np.ones(levels), matrix / lengths])) < levels:
        raise LmError("This coding matrix is singular: a column is a combination of the others and a constant.")
    return tuple(map(tuple, matrix.tolist()))


def coding(name: Contrast, levels: int, label: str = "the factor") -> Coding:
    if not isinstance(name, str):
        if len(name) != levels:
            raise LmError(
                f"contrasts: the coding matrix has {len(name)} rows, but {shorten(label)} has {levels} levels in the "
                "rows of a model. Give a row for each level. Groups that differ in their levels need separate calls."
            )
        return _from_matrix(np.array(name), tuple(map(str, range(1, levels))))
    if levels == 1:
        return _from_matrix(np.ones((1, 1)), ("",))
    if name in ("none", "treatment", "sas"):
        kept = np.arange(name == "treatment", levels - (name == "sas"))
        return Coding(len(kept), kept, np.arange(len(kept)), np.ones(len(kept)), kept)
    numbers = tuple(map(str, range(1, levels)))
    if name == "sum":
        return _from_matrix(np.vstack([np.eye(levels - 1), -np.ones(levels - 1)]), numbers)
    if name == "helmert":
        return _from_matrix(
            np.diag(np.arange(1.0, levels), -1)[:, :-1] - np.triu(np.ones((levels, levels - 1))), numbers
        )
    if levels > MOST_POLY_LEVELS:
        raise LmError(f"Polynomial contrasts take at most {MOST_POLY_LEVELS} levels, not {levels:,}. Use others.")
    return _from_matrix(_polynomials(levels), (".L", ".Q", ".C", *(f"^{k}" for k in range(4, levels)))[: levels - 1])


def indicator_coding(omitted: int, levels: int) -> Coding:
    """A dummy for each level after the first few. If none is left, one column of zeros, which gets no estimate."""
    if levels <= omitted:
        return _from_matrix(np.zeros((levels, 1)), ("",))
    kept = np.arange(omitted, levels)
    return Coding(len(kept), kept, np.arange(len(kept)), np.ones(len(kept)), kept)


def _from_matrix(matrix: Array, suffixes: tuple[str, ...]) -> Coding:
    level, column = np.nonzero(matrix)
    return Coding(len(suffixes), level, column, matrix[level, column], None, suffixes)


def _polynomials(levels: int) -> Array:
    """Orthonormal polynomials on equally spaced scores: each is the last one times the scores, less the rest."""
    scores = np.arange(levels) - (levels - 1) / 2
    basis = np.full((levels, levels), levels**-0.5)
    for k in range(1, levels):
        column = scores * basis[:, k - 1]
        for _ in range(2):
            column -= basis[:, :k] @ (basis[:, :k].T @ column)
        basis[:, k] = column / np.linalg.norm(column)
    basis[np.abs(basis) < 1e-15] = 0.0
    return basis[:, 1:]
