"""The general linear hypothesis Lb = c."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import LmError, shorten
from ..formula.equations import Equations
from ..kernels.simd import Array
from ..model.block import Block, Bucket
from ..model.fit import Fit
from ..model.names import name_patterns
from .table import Table, f_tail, interval, with_errors


@dataclass(frozen=True)
class Hypothesis:
    names: list[str] | None  # of the matrix's columns; None for all coefficients in order
    matrix: Array
    constants: Array


def read_hypothesis(fit: Fit, given: Any) -> Hypothesis | None:
    """From equations, or from a pair of L and c. None if no group was fitted."""
    if isinstance(given, Hypothesis):
        found = given
    else:
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
            raise LmError(f"hypothesis must be an equation or a list of them, such as 'x = z', not {shorten(given)}.")
        if (known := _known_names(fit)) is None:
            return None
        forms = list(map(Equations(known).read, texts))
        names = list(dict.fromkeys(name for form in forms for name in form if name is not None))
        if shared := [name for name in names if known[name]]:
            raise LmError(f"More than one coefficient is named {shorten(shared[0])}. Rename a column or a level.")
        matrix = np.array([[form.get(name, 0.0) for name in names] for form in forms])
        found = Hypothesis(names, matrix, np.array([-form.get(None, 0.0) for form in forms]))
    scaled = found.matrix / np.maximum(np.abs(found.matrix).max(axis=0), 1e-300)
    if np.linalg.matrix_rank(scaled) < len(scaled):
        raise LmError(
            "The hypothesis's equations repeat or contradict one another. Leave out those that follow from the rest."
        )
    return found


def of_matrix(matrix: Any, constants: Any) -> Hypothesis:
    matrix = np.atleast_2d(np.asarray(matrix, float))
    constants = np.asarray(0.0 if constants is None else constants, float).ravel()
    if (
        matrix.ndim != 2
        or not matrix.size
        or len(constants) not in (1, len(matrix))
        or not np.isfinite(matrix.sum() + constants.sum())
    ):
        raise LmError(
            "L must be a finite matrix with a column for each coefficient, and c must have a number for each row of L."
        )
    return Hypothesis(None, matrix, np.broadcast_to(constants, len(matrix)))


def _known_names(fit: Fit) -> dict[str, bool] | None:
    """Every group's coefficient names, with whether some group has one twice."""
    known: dict[str, bool] | None = None
    for bucket in Bucket.each(fit):
        names = np.sort(name_patterns(bucket)[0][:, bucket.first_shown :], axis=1)
        known = (
            dict.fromkeys(names.ravel(), False)
            | (known or {})
            | dict.fromkeys(names[:, 1:][names[:, 1:] == names[:, :-1]], True)
        )
        if len(fit.parts) == 1 and not bucket.spec.coded:
            break
    return known


def hypothesis_table(block: Block, hypothesis: Hypothesis, level: float) -> Table:
    beta, unit_root = block.solution.plain()
    k = len(hypothesis.matrix)
    p = beta.shape[1]
    if hypothesis.names is None:
        width = hypothesis.matrix.shape[1]
        is_testable = np.full(len(beta), width == p - block.first_shown)
        block.refuse(~is_testable, f"L has {width} columns, and the model has {p - block.first_shown} coefficients.")
        weights = np.eye(p, width, -block.first_shown)[None] @ hypothesis.matrix.T
    else:
        names, pattern = name_patterns(block)
        chosen = names[:, :, None] == np.array(hypothesis.names, object)
        is_testable = chosen.any(axis=1).all(axis=1)[pattern]
        weights = chosen @ hypothesis.matrix.T
        weights = weights[pattern] if len(weights) > 1 else weights
    uses_aliased = np.asarray((block.undetermined() & weights.any(axis=2)).any(axis=1))
    block.refuse(uses_aliased, "The hypothesis names an aliased coefficient, which has no estimate.")
    value = np.where(
        (is_testable & ~uses_aliased)[:, None], (beta[:, None] @ weights)[:, 0] - hypothesis.constants, np.nan
    )
    unit_root = unit_root @ weights
    found = with_errors(block, value, unit_root)
    squares = block.covariance.sum_of_squares(value, unit_root)
    f = block.covariance.test(value, unit_root)[0][:, None]
    df = np.where(value[:, :1] == value[:, :1], float(k), np.nan)
    single = (
        [value, found.std_error, *interval(value, found.std_error, found.df, level)]
        if k == 1
        else [np.array([np.nan])] * 4
    )
    return Table(1, [df, found.df[:, None], squares[:, None], f, f_tail(f, df, found.df), *single])
