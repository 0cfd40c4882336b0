"""The triangle R of the weighted [X y]."""

import numpy as np
import pyarrow as pa

from ..model.block import Block
from ..model.names import Text, coefficient_names, text_array
from .table import Table


def triangle_table(block: Block) -> Table:
    """With absorbed factors, that of the columns less their effects. With instruments, that of the second stage."""
    size = block.design.width
    triangle = block.system.plain(range(size), block.solution.triangle)
    triangle *= np.where(np.diagonal(triangle, axis1=1, axis2=2) < 0, -1.0, 1.0)[:, :, None]
    triangle[:, -1, -1] = np.abs(block.residual()[1])
    first, second = (each + block.first_shown for each in np.triu_indices(size - block.first_shown))
    is_kept = np.pad(~block.solution.aliased, ((0, 0), (0, 1)), constant_values=True)
    keep = None if is_kept.all() else is_kept[:, first] & is_kept[:, second]
    names = _column_names(block)
    values = triangle[:, first, second] + 0.0  # -0 becomes 0
    return Table(len(first), [names.pick(first), names.pick(second), values], keep)


def _column_names(block: Block) -> Text:
    response = block.spec.model.response
    assert response is not None
    names = coefficient_names(block)
    last = np.full((*names.codes.shape[:-1], 1), len(names.values))
    values = pa.concat_arrays([names.values, text_array([block.spec.variables[response].label])])
    return Text(np.concatenate([names.codes, last], axis=-1), values)
