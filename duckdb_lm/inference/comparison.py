"""Incremental tests between models that were fitted in one scan."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ..kernels.simd import Array
from ..model.block import Block
from ..model.fit import Fit
from ..model.names import Text
from .summary import information
from .table import Table, f_tail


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
    criteria = [information(block.normal_log_lik(own), block.n, block.n - left + 1) for left, own in residuals]
    aic, bic = np.stack(criteria, axis=2)
    formulas = Text.each([model.text for model in models])
    p = f_tail(f, np.abs(change_df), df[largest])
    return Table(len(models), [formulas, df, length**2, change_df, change * unit * unit, f, p, aic, bic])


def compared_numbers(fit: Fit) -> Array:
    """[group, number], for `deviance_table`.

    The models must count the same rows. So, as in R, separated levels count here: their parameters, and their rows with
    the deviance 0 that they tend to. They say nothing of the dispersion, which comes with its own degrees of freedom.
    """
    numbers = np.full((len(fit.groups), 6), np.nan)
    for block in Block.each(fit):
        n = block.n + block.n_separated
        rank = (~block.aliased_in_all_rows).sum(axis=1) + block.absorption.df
        criteria = information(block.log_lik, n, rank + block.family.has_dispersion)
        dispersion = block.covariance.scale**2
        numbers[block.groups] = np.column_stack([n - rank, block.deviance, dispersion, block.residual()[0], *criteria])
    return numbers


def deviance_table(block: Block, numbers: Sequence[Array], has_dispersion: bool) -> Table:
    """The block is the linear fit of all the formulas, which shows which are nested. `numbers` are each one's."""
    from scipy.special import chdtrc

    stacked = np.stack([each[block.groups] for each in numbers], axis=2)
    df, deviance, scale, scale_df, aic, bic = stacked.transpose(1, 0, 2)
    change_df, change = (-np.diff(each, prepend=np.nan) for each in (df, deviance))
    statistic = np.where(nested_pairs(block), np.maximum(change * np.sign(change_df), 0), np.nan)
    if has_dispersion:
        largest = np.arange(len(df)), np.nan_to_num(df, nan=np.inf).argmin(axis=1)
        statistic = statistic / np.abs(change_df) / scale[largest][:, None]
        p = f_tail(statistic, np.abs(change_df), scale_df[largest])
    else:
        p = chdtrc(np.abs(change_df), statistic)
    formulas = Text.each([model.text for model in block.spec.models])
    return Table(len(numbers), [formulas, df, deviance, change_df, statistic, p, aic, bic])
