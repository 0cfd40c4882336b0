"""The coefficient table and the covariance matrix."""

import numpy as np

from ..model.block import Block
from ..model.names import coefficient_names
from .estimates import coefficients, interval, t_test
from .table import Table


def coefficient_table(block: Block, level: float) -> Table:
    shown = slice(block.first_shown, None)
    found = coefficients(block).pick(shown)
    value, error = found.value, found.std_error
    names = coefficient_names(block).pick(shown)
    return Table(
        value.shape[1], [names, value, error, *t_test(value, error, found.df), *interval(value, error, found.df, level)]
    )


def covariance_table(block: Block) -> Table:
    shown = slice(block.first_shown, None)
    found, names = coefficients(block).pick(shown), coefficient_names(block).pick(shown)
    groups, p = found.value.shape
    error = found.std_error
    unit = found.root / np.where(error == 0, 1.0, error)[:, None, :]
    correlation = np.ascontiguousarray(unit.transpose(0, 2, 1)) @ unit
    covariance = correlation * error[:, :, None] * error[:, None, :]
    correlation[:, np.arange(p), np.arange(p)] = error / error
    if (is_exact := error == 0).any():
        correlation[is_exact[:, :, None] | is_exact[:, None, :]] = np.nan
    kept = ~block.solution.aliased[:, shown]
    first, second = np.divmod(np.arange(p * p), max(p, 1))
    numbers = [each.reshape(groups, -1) for each in (covariance, correlation)]
    keep = None if kept.all() else kept[:, first] & kept[:, second]
    return Table(p * p, [names.pick(first), names.pick(second), *numbers], keep)
