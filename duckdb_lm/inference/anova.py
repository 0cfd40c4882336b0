"""Analysis of variance. All three types are read off the triangle, with no second scan."""

import numpy as np

from ..catalog.kinds import Need
from ..kernels.simd import Array
from ..model.block import Block
from ..model.covariance import wald
from ..model.design import Columns
from ..model.fit import recoded
from ..model.names import Text
from ..model.system import Solution
from .table import Table, f_tail


def anova_table(block: Block, type: int) -> Table:
    if type == 3:  # even the residuals can depend on the coding, as in y ~ a:x + a:b
        block = block.recoded(recoded(block.spec, lambda factor: "sum"))
    if not block.has(Need.CLASSICAL_ERRORS):
        return _wald_table(block, type)
    terms = block.design.terms
    df, squares = np.zeros((2, len(block.groups), len(terms) + 1))
    if type == 1 and terms:
        firsts = [columns.first for columns in terms]
        df[:, :-1] = np.add.reduceat(~block.solution.aliased, firsts, axis=1, dtype=float)
        squares[:, :-1] = np.add.reduceat(_scaled(block, block.solution.effects()) ** 2, firsts, axis=1)
    elif type == 2:
        _marginal(block, df, squares)
    elif type == 3:
        _last(block, df, squares)
    df_residual, length = block.residual()
    df[:, -1] = df_residual
    squares[:, -1] = _scaled(block, length[:, None])[:, 0] ** 2
    keep = None
    if type == 1:
        keep = df > 0
        keep[:, -1] = True
    else:
        squares[:, :-1][df[:, :-1] == 0] = np.nan
    mean = squares / np.where(df > 0, df, np.nan)
    f = mean / mean[:, -1:]
    f[:, -1] = np.nan
    unit = block.unit**2
    return Table(len(terms) + 1, [_names(block), df, squares * unit, mean * unit, f, f_tail(f, df, df_residual)], keep)


def _names(block: Block) -> Text:
    return Text.each([*(block.spec.label(columns.term) for columns in block.design.terms), "Residuals"])


def _relatives(block: Block) -> list[set[int]]:
    """For each term, the positions in the model of the terms that contain it, itself among them."""
    containing: dict[int, set[int]] = {}
    for position, columns in enumerate(block.design.models[0]):
        for variable in columns.term.variables:
            containing.setdefault(variable, set()).add(position)
    return [set.intersection(*(containing[i] for i in columns.term.variables)) for columns in block.design.terms]


def _wald_table(block: Block, kind: int) -> Table:
    """As in car. Type II tests what a term adds to those that contain it, and omits a wholly aliased one.

    A term that is confounded with that one, and is no part of it, gets no test: it would depend on their order.
    """
    beta, unit_root = block.solution.plain()
    every = block.design.models[0]
    terms = block.design.terms
    df, f = np.full((2, len(beta), len(terms) + 1), np.nan)
    keep = np.ones(df.shape, bool)
    is_undefined = block.solution.is_deficient & (kind == 3)
    for t, (columns, relatives) in enumerate(zip(terms, _relatives(block), strict=True)):
        given = [j for k in sorted(relatives) if kind == 2 and every[k] is not columns for j in every[k].range]
        items = [*given, *columns.range]
        f[:, t], df[:, t] = block.covariance.test(beta[:, items], unit_root[:, :, items], len(given))
        others = block.solution.aliased.copy()
        others[:, items] = False
        is_unknown = block.solution.is_confounded(others)[:, columns.range].any(axis=1)
        f[is_unknown, t] = df[is_unknown, t] = np.nan
        aliased = block.solution.aliased[:, columns.range]
        keep[:, t] = ~aliased.all(axis=1)
        is_undefined |= keep[:, t] & aliased.any(axis=1)
    block.refuse(
        is_undefined,
        "Anova with robust or clustered errors is undefined here, since some coefficients are aliased. "
        "Drop the terms that lm gives no estimate, or test the other coefficients with lm_hypothesis.",
    )
    f[is_undefined] = df[is_undefined] = np.nan
    keep[is_undefined] = True
    df[:, -1] = block.covariance.df
    no_squares = np.array([np.nan])
    p = f_tail(f, df, block.covariance.df)
    return Table(len(terms) + 1, [_names(block), df, no_squares, no_squares, f, p], None if keep.all() else keep)


def _scaled(block: Block, lengths: Array) -> Array:
    return np.asarray(lengths / block.unit)


def _marginal(block: Block, df: Array, squares: Array) -> None:
    """Type II: each term after all those that do not contain it."""
    every = block.design.models[0]
    terms = block.design.terms
    beta, root = block.solution.plain()
    deficient = np.flatnonzero(block.solution.is_deficient)
    for t, (columns, relatives) in enumerate(zip(terms, _relatives(block), strict=True)):
        groups: Array | slice = slice(None)
        if len(relatives) == 1:  # the term may as well come last, and at full rank that is its Wald test
            df[:, t] = columns.width
            squares[:, t] = _wald(block, beta, root, columns)
            groups = deficient
            if not len(deficient):
                continue
        before = [j for position, other in enumerate(every) if position not in relatives for j in other.range]
        solution = block.system.among(groups).reduce([*before, *columns.range, block.design.width - 1]).solve()
        df[groups, t], squares[groups, t] = _added(solution, len(before), block.unit[groups])


def _added(solution: Solution, first: int, unit: Array) -> tuple[Array, Array]:
    return (~solution.aliased[:, first:]).sum(axis=1), ((solution.effects()[:, first:] / unit) ** 2).sum(axis=1)


def _wald(block: Block, beta: Array, root: Array, columns: Columns) -> Array:
    own = slice(columns.first, columns.first + columns.width)
    return wald(_scaled(block, beta[:, own]), root[:, :, own])


def _last(block: Block, df: Array, squares: Array) -> None:
    """Type III: each term after all the others."""
    is_aliased = block.solution.is_deficient
    block.refuse(is_aliased, "Type III tests are undefined here, since some coefficients are aliased. Use type := 2.")
    beta, root = block.solution.plain()
    for t, columns in enumerate(block.design.terms):
        df[:, t] = columns.width
        squares[:, t] = _wald(block, beta, root, columns)
    df[is_aliased] = np.nan
    squares[is_aliased] = np.nan
