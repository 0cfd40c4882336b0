"""The incremental F test between models that were fitted in one scan."""

from itertools import pairwise

import numpy as np

from ..kernels.simd import Array
from ..model.block import Block
from ..model.names import Text
from .distributions import f_tail
from .summary import information
from .table import Table


def _columns(block: Block) -> tuple[list[list[int]], range]:
    """Each model's predictors, and its response."""
    design = block.design
    columns = [[j for term in terms for j in term.range] for terms in design.models]
    return columns, range(design.width - len(columns), design.width)


def _residuals(block: Block) -> list[tuple[Array, Array]]:
    return [block.residual(block.system.reduce([*own, y]).solve()) for own, y in zip(*_columns(block), strict=True)]


def nested_pairs(block: Block, residuals: list[tuple[Array, Array]] | None = None) -> Array:
    """[group, model]: whether it is within the one before, or contains it."""
    models = block.spec.models
    columns, responses = _columns(block)
    df, length = (np.column_stack(each) for each in zip(*(residuals or _residuals(block)), strict=True))

    def is_within(small: int, large: int) -> Array:
        a = models[small]
        b = models[large]
        if set(a.terms) <= set(b.terms) and a.intercept <= b.intercept and a.offsets == b.offsets:
            return np.ones(len(df), bool)
        both_df, both_length = block.residual(
            block.system.reduce([*columns[large], *columns[small], responses[small]]).solve()
        )
        # A difference in offsets must be in the larger model's span too, and then it leaves the residuals alone.
        is_same = (
            np.abs(both_length - length[:, large]) <= 1e-9 * length.max(axis=1) if a.offsets != b.offsets else True
        )
        return np.asarray((both_df == df[:, large]) & is_same)

    nested = np.zeros(df.shape, bool)
    for before, after in pairwise(range(len(models))):
        for small, large in ((before, after), (after, before)):
            if (is_larger := df[:, large] < df[:, small]).any():
                nested[:, after] |= is_larger & is_within(small, large)
    return nested


def comparison_table(block: Block) -> Table:
    models = block.spec.models
    residuals = _residuals(block)
    df, length = (np.column_stack(each) for each in zip(*residuals, strict=True))
    nested = nested_pairs(block, residuals)
    largest = np.arange(len(df)), df.argmin(axis=1)
    unit = block.unit
    squares = (length / unit) ** 2
    change_df, change = (-np.diff(each, prepend=np.nan) for each in (df, squares))
    variance = squares[largest] / np.where(df[largest] > 0, df[largest], np.nan)
    f = np.where(nested, np.maximum(change / change_df, 0.0) / variance[:, None], np.nan)
    aic, bic = np.stack([information(block, *each)[1:] for each in residuals], axis=2)
    formulas = Text.each([model.text for model in models])
    p = f_tail(f, np.abs(change_df), df[largest])
    return Table(len(models), [formulas, df, length**2, change_df, change * unit * unit, f, p, aic, bic])
