"""The coefficient table and the covariance matrix."""

from itertools import product

import numpy as np
import pyarrow as pa

from ..model.block import Block
from ..model.fit import Part
from ..model.names import Text, coefficient_names
from ..state.spec import Numeric
from .estimates import coefficients, interval, t_test
from .table import Table


def coefficient_table(block: Block, level: float) -> Table:
    shown = slice(block.first_shown, None)
    found = coefficients(block).pick(shown)
    value = found.value
    error = found.std_error
    names = coefficient_names(block).pick(shown)
    return Table(
        value.shape[1], [names, value, error, *t_test(value, error, found.df), *interval(value, error, found.df, level)]
    )


def unfitted_coefficients(part: Part, *_: object) -> Table:
    """NULLs under each name that depends on no levels, so that a filter on `term` does not hide a failed group."""
    spec = part.spec
    model = spec.model
    names = ["(Intercept)"] if model.intercept and not spec.absorbed else []
    for term in model.terms:
        if not spec.factors_of(term):
            # The first variable's columns vary fastest.
            choices = product(*(_column_names(spec.numerics[i]) for i in reversed(term.variables)))
            names += [":".join(reversed(choice)) for choice in choices]
    terms = Text.each(names) if names else Text(np.arange(1), pa.nulls(1, pa.string()))
    return Table(len(terms.codes), [terms, *[np.array([np.nan])] * 6])


def _column_names(variable: Numeric) -> list[str]:
    if variable.width == 1:
        return [variable.label]
    return [f"{variable.label}{k + 1}" for k in range(variable.width)]


def covariance_table(block: Block) -> Table:
    shown = slice(block.first_shown, None)
    found = coefficients(block).pick(shown)
    names = coefficient_names(block).pick(shown)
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
