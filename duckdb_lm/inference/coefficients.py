"""The coefficient table, the covariance matrix, and the triangle R of the weighted [X y]."""

from itertools import product

import numpy as np
import pyarrow as pa

from ..model.block import Block
from ..model.fit import Part
from ..model.names import Text, coefficient_names, text_array
from ..state.spec import Numeric
from .table import Table, coefficients, interval, t_test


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


def triangle_table(block: Block) -> Table:
    """With absorbed factors, that of the columns less their effects. With instruments, that of the second stage."""
    size = block.design.width
    triangle = block.system.plain(range(size), block.solution.triangle)
    triangle *= np.where(np.diagonal(triangle, axis1=1, axis2=2) < 0, -1.0, 1.0)[:, :, None]
    triangle[:, -1, -1] = np.abs(block.residual()[1])
    first, second = (each + block.first_shown for each in np.triu_indices(size - block.first_shown))
    is_kept = np.pad(~block.solution.aliased, ((0, 0), (0, 1)), constant_values=True)
    keep = None if is_kept.all() else is_kept[:, first] & is_kept[:, second]
    names = _triangle_names(block)
    values = triangle[:, first, second] + 0.0  # -0 becomes 0
    return Table(len(first), [names.pick(first), names.pick(second), values], keep)


def _triangle_names(block: Block) -> Text:
    response = block.spec.model.response
    assert response is not None
    names = coefficient_names(block)
    last = np.full((*names.codes.shape[:-1], 1), len(names.values))
    values = pa.concat_arrays([names.values, text_array([block.spec.variables[response].label])])
    return Text(np.concatenate([names.codes, last], axis=-1), values)
