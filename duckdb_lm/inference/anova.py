"""Analysis of variance. All three types are read off the triangle, with no second scan."""

import numpy as np

from ..linalg.lanes import Array
from ..model.block import Block
from ..model.design import Columns
from ..model.fit import recoded
from ..model.names import Text
from ..model.system import Solution
from .distributions import f_tail
from .estimates import wald
from .table import Table


def anova_table(block: Block, kind: int) -> Table:
    if kind == 3 and block.spec.coded:  # even the residuals can depend on the coding, as in y ~ a:x + a:b
        block = block.recoded(recoded(block.spec, lambda factor: "sum"))
    terms = block.design.terms
    df, squares = np.zeros((2, len(block.groups), len(terms) + 1))
    if kind == 1 and terms:
        firsts = [columns.first for columns in terms]
        df[:, :-1] = np.add.reduceat(~block.solution.aliased, firsts, axis=1, dtype=float)
        squares[:, :-1] = np.add.reduceat(_scaled(block, block.solution.effects()) ** 2, firsts, axis=1)
    elif kind == 2:
        _marginal(block, df, squares)
    elif kind == 3:
        _last(block, df, squares)
    df_residual, length = block.residual()
    df[:, -1], squares[:, -1] = df_residual, _scaled(block, length[:, None])[:, 0] ** 2
    keep = None
    if kind == 1:
        keep = df > 0
        keep[:, -1] = True
    else:
        squares[:, :-1][df[:, :-1] == 0] = np.nan
    mean = squares / np.where(df > 0, df, np.nan)
    f = mean / mean[:, -1:]
    f[:, -1] = np.nan
    unit = block.unit**2
    names = Text.each([*(block.spec.label(columns.term) for columns in terms), "Residuals"])
    return Table(len(terms) + 1, [names, df, squares * unit, mean * unit, f, f_tail(f, df, df_residual)], keep)


def _scaled(block: Block, lengths: Array) -> Array:
    return np.asarray(lengths / block.unit)


def _marginal(block: Block, df: Array, squares: Array) -> None:
    """Type II: each term after all those that do not contain it."""
    every, terms = block.design.models[0], block.design.terms
    containing: dict[int, set[int]] = {}
    for position, columns in enumerate(every):
        for variable in columns.term.variables:
            containing.setdefault(variable, set()).add(position)
    beta, root = block.solution.plain()
    deficient = np.flatnonzero(block.solution.is_deficient)
    for t, columns in enumerate(terms):
        relatives = set.intersection(*(containing[variable] for variable in columns.term.variables))
        groups: Array | slice = slice(None)
        if len(relatives) == 1:  # the term may as well come last, and at full rank that is its Wald test
            df[:, t], squares[:, t], groups = columns.width, _wald(block, beta, root, columns), deficient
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
        df[:, t], squares[:, t] = columns.width, _wald(block, beta, root, columns)
    df[is_aliased], squares[is_aliased] = np.nan, np.nan
