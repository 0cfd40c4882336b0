"""Whether some rows are those that a model was fitted on, for a model that outlives its query.

Within a query the driver compares its passes bit for bit. That is too strict between queries, where DuckDB's own sums
may differ in their last digits. So here each group's count of rows and deviance must be the model's, but for rounding.
"""

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..kernels.update import add_at
from ..state.passes import Pass, Size
from ..state.rows import Rows, screen
from .block import Block
from .fit import NO_ROWS
from .generalised.working import NONE, response_of
from .projector import Reader

_ROWS, _DEVIANCE, _SIZES, _UNIT = range(4)
_RELATIVE = 1e-9
_ROUNDING = 1e-13


def _notes(block: Block) -> list[Array | float]:
    """The sizes are of the terms that sum to the residuals."""
    if not block.family.is_linear:
        return [block.n + block.n_separated, block.deviance, 0.0, 1.0]
    unit = block.unit[:, 0]
    plain = block.whole.lengths(block.whole.plain(range(block.whole_design.width)))
    beta = block.row_map[:, :, -1]
    sizes = column_norms((plain[:, : beta.shape[1]] * beta)[:, :, None])[:, 0] + plain[:, -1]
    return [block.n, (block.residual()[1] / unit) ** 2, sizes / unit, unit]


class Rechecking(Pass[Array, bool]):
    """The state's last row is for rows of no known group."""

    def __init__(self, reader: Reader) -> None:
        self._projector = reader.projector(_notes, 4)
        self._reader = reader

    def start(self) -> Array:
        return np.zeros((len(self._projector.notes), 3))

    def add(self, state: Array, rows: Rows) -> None:
        found = self._projector.project(rows)
        family = self._projector.family
        y = response_of(rows, self._reader.scanned)
        if family.is_linear:
            deviance = (found.results[1] / self._projector.notes[found.group, _UNIT]) ** 2
        else:
            deviance = family.deviance(y, family.link(found.results[0]))
        usable = screen(rows, self._reader.scanned).usable
        chosen = slice(None) if usable is None else usable
        group = found.group[chosen]
        weights = 1.0 if rows.weights is None else rows.weights[chosen]
        add_at(state, _ROWS, group, NONE)
        add_at(state, _DEVIANCE, group, np.where(deviance == deviance, deviance, 0.0)[chosen] * weights)
        if not family.is_linear:
            add_at(state, _SIZES, group, (1 + np.abs(y[chosen])) * weights)

    def merge(self, state: Array, other: Array) -> None:
        state += other

    def size(self, state: Array) -> Size:
        return Size(state.nbytes, f"{len(state) - 1:,} groups")

    def finish(self, state: Array) -> bool:
        n, deviance, sizes, _ = self._projector.notes.T
        noise = _ROUNDING * sizes
        allowed = _RELATIVE * deviance + noise * (2 * np.sqrt(deviance) + noise) + _ROUNDING * state[:, _SIZES]
        is_same = (state[:, _ROWS] == n) & (np.abs(state[:, _DEVIANCE] - deviance) <= allowed)
        had_none = np.append(self._reader.fit.part.status == NO_ROWS, True)
        return bool(is_same[np.isfinite(deviance)].all() and not state[had_none, _ROWS].any())
