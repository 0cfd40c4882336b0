"""The model matrix, as a list of entries for each row."""

import numpy as np
import pyarrow as pa

from ..errors import LmError
from ..model.names import all_names
from ..model.projector import Projector
from ..state.rows import Rows


class Cells:
    def __init__(self, projector: Projector) -> None:
        if projector.part.spec.absorbed_variables:
            raise LmError(
                "An absorbed factor has no columns. Leave it out for the other terms' matrix, or with few levels write "
                "factor(f) in place of | f."
            )
        self._projector = projector
        self._names, self._firsts = all_names(projector.fit)

    def __call__(self, rows: Rows) -> pa.Array:
        """Incomplete rows have no entries. The caller numbers the rows."""
        found = self._projector.project(rows, with_z=True)
        counts = np.where(found.results[0] == found.results[0], self._projector.columns[found.group], 0)
        matrix = found.z.transpose(1, 0, 2).reshape(rows.count, -1)
        is_cell = np.arange(matrix.shape[1]) < counts[:, None]
        names = self._names.take((self._firsts[found.group, None] + np.arange(matrix.shape[1]))[is_cell])
        entries = pa.StructArray.from_arrays(
            [pa.nulls(len(names), pa.int64()), names, matrix[is_cell]], ["row_number", "term", "value"]
        )
        return pa.ListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]).astype(np.int32), entries)
