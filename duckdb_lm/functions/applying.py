"""The Python methods that give a row for each input row. Their results are held as Arrow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..engine.scan import Scan
from ..engine.sqltypes import Key
from ..model.fit import Fit
from ..model.names import all_names
from ..tasks import interruptibly
from .arrays import to_arrow
from .catalog import FUNCTIONS, Function
from .inputs import named_keys
from .options import Options
from .outputs import as_relation
from .passes import Limits
from .relations import Connection, Data, Relation
from .results import row_function
from .tables import as_subquery, constants_table, with_constants


@dataclass(frozen=True)
class AppliedFit:
    """A fit, and the rows to apply it to."""

    con: Connection
    limits: Limits
    fit: Fit
    keys: list[tuple[str, Key]]
    data: Data
    scan: Scan

    @property
    def group_by(self) -> list[str]:
        return [name for name, _ in self.keys]

    def rows(self, function: Function, options: Options, kept: Sequence[str]) -> Relation:
        """The `kept` columns of each row, and the computed ones."""
        names = function.names(kept, options)
        chunks = [[*batch[:-1], *batch[-1].flatten()] for batch in self._batches(function, options, kept)]
        return as_relation(self.con, chunks, self._restoring(kept), names, function.arrow_types)

    def matrix(self) -> Relation:
        """The model matrix with a column for each coefficient, NULL for groups that do not have it."""
        batches = self._batches(FUNCTIONS["lm_model_matrix"], Options(), self.group_by)
        known = all_names(self.fit)[0][1:]
        known = known.unique() if self.group_by else known
        chunks, done = [], 0
        for *keys, cells in batches:
            counts, (_, terms, values) = np.diff(cells.offsets), cells.values.flatten()
            complete = np.flatnonzero(counts)
            columns = pc.index_in(terms, known) if keys else np.tile(np.arange(len(known)), len(complete))
            matrix = np.full((len(known), len(complete)), np.nan)
            matrix[np.asarray(columns), np.repeat(np.arange(len(complete)), counts[complete])] = values
            numbers = [to_arrow(column, pa.float64()) for column in matrix]
            chunks.append([*(key.take(complete) for key in keys), pa.array(done + complete + 1), *numbers])
            done += len(counts)
        names, kinds = ["row_number", *known.to_pylist()], [pa.int64()] + [pa.float64()] * len(known)
        return as_relation(self.con, chunks, self._restoring(self.group_by), names, kinds)

    def _batches(self, function: Function, options: Options, kept: Sequence[str]) -> list[list[pa.Array]]:
        compute = interruptibly(
            partial(row_function, self.fit, function, options, self.scan, self.limits), self.fit.is_small
        )
        added = []
        if names := self.scan.constants:
            added = with_constants(as_subquery(constants_table(self.fit, names)), self.keys, names)
        return self.data.map(self.scan, kept, compute, self.limits, added)

    def _restoring(self, names: Sequence[str]) -> list[tuple[str, Callable[[str], str]]]:
        """Arrow does not keep every SQL type."""
        keys = dict(named_keys(self.group_by, self.data.schema, self.scan))
        columns = (self.data.schema.column(name, "") for name in names)
        return [
            (name, keys[name].cast if name in keys else partial("CAST({1} AS {0})".format, kind))
            for name, kind in columns
        ]
