"""Whether some rows are those that a model was fitted on, for a model that outlives its query.

Within a query the driver compares its passes bit for bit. That is too strict between queries, where DuckDB's own sums
may differ in their last digits. So here each group's count of rows and deviance must be the model's, but for rounding.
Instruments have no part in the deviance. For them, one vector of the second stage's orthonormal basis, the probe, must
still have length 1 and be orthogonal to the residuals.
"""

from dataclasses import replace

import numpy as np

from ..catalog.kinds import Need
from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..kernels.update import NO_NUMBERS, add_at
from ..state.passes import Pass, Size
from ..state.rows import Rows, screen
from .block import Block
from .fit import NO_ROWS
from .generalised.working import response_of
from .projector import Projector, Reader, RowMap

_ROWS, _DEVIANCE, _SIZES, _PROBE_SQUARES, _PROBE_RESIDUALS = range(5)
_UNIT = 4  # among the notes
_PROBE_TOLERANCE = 1e-5
_RELATIVE = 1e-9
_ROUNDING = 1e-13


def _notes(block: Block) -> list[Array | float]:
    """The sizes are of the terms that sum to the residuals."""
    if not block.family.is_linear:
        return [block.n + block.n_separated, block.deviance, 0.0, 0.0, 1.0]
    unit = block.unit[:, 0]
    plain = block.whole.lengths(block.whole.plain(range(block.whole_design.width)))
    beta = block.row_map[:, :, -1]
    sizes = column_norms((plain[:, : beta.shape[1]] * beta)[:, :, None])[:, 0] + plain[:, -1]
    return [block.n, (block.residual()[1] / unit) ** 2, sizes / unit, (_probe(block) ** 2).sum(axis=1), unit]


def _probe(block: Block) -> Array:
    """In the basis of the scores. It is zero if there are no instruments."""
    is_used = ~block.solution.aliased & (not block.has(Need.ONE_STAGE))
    is_used[:, : block.first_shown] = False  # an absorbed intercept
    return np.asarray(is_used / np.sqrt(np.maximum(is_used.sum(axis=1), 1))[:, None])


def _row_map(block: Block) -> RowMap:
    """In a linear model, z is the probe."""
    whole = RowMap.of(block, _notes(block))
    if not block.family.is_linear:
        return whole
    probe = block.score_map[:, :, :-1] @ _probe(block)[:, :, None]
    return replace(whole, matrix=np.concatenate([probe, block.row_map[:, :, -1:]], axis=2), limits=-1.0)


class Rechecking(Pass[Array, bool]):
    """The state's last row is for rows of no known group."""

    def __init__(self, reader: Reader) -> None:
        self._projector = Projector(reader, map(_row_map, Block.each(reader.fit)), notes=5)
        self._has_probe = bool((self._projector.notes[:, _PROBE_SQUARES] > 0).any())
        self._reader = reader

    def start(self) -> Array:
        return np.zeros((len(self._projector.notes), 5))

    def add(self, state: Array, rows: Rows) -> None:
        found = self._projector.project(rows, with_z=self._has_probe)
        family = self._projector.family
        y = response_of(rows, self._reader.scanned)
        residuals = found.results[1] / self._projector.notes[found.group, _UNIT]
        deviance = residuals**2 if family.is_linear else family.deviance(y, family.link(found.results[0]))
        screened = screen(rows, self._reader.scanned)
        if screened.infinite is not None:
            add_at(state, _ROWS, found.group[screened.infinite > 0], NO_NUMBERS)
        chosen = slice(None) if screened.usable is None else screened.usable
        group = found.group[chosen]
        weights = 1.0 if rows.weights is None else rows.weights[chosen]
        add_at(state, _ROWS, group, NO_NUMBERS)
        add_at(state, _DEVIANCE, group, np.where(deviance == deviance, deviance, 0.0)[chosen] * weights)
        if not family.is_linear:
            add_at(state, _SIZES, group, (1 + np.abs(y[chosen])) * weights)
        if self._has_probe:
            probe = found.z[0, chosen, 0]
            add_at(state, _PROBE_SQUARES, group, weights * probe * probe)
            add_at(state, _PROBE_RESIDUALS, group, weights * probe * residuals[chosen])

    def merge(self, state: Array, other: Array) -> None:
        state += other

    def size(self, state: Array) -> Size:
        return Size(state.nbytes, f"{len(state) - 1:,} groups")

    def finish(self, state: Array) -> bool:
        n, deviance, sizes, probe_squares, _ = self._projector.notes.T
        noise = _ROUNDING * sizes
        allowed = _RELATIVE * deviance + noise * (2 * np.sqrt(deviance) + noise) + _ROUNDING * state[:, _SIZES]
        is_same = (state[:, _ROWS] == n) & (np.abs(state[:, _DEVIANCE] - deviance) <= allowed)
        is_same &= np.abs(state[:, _PROBE_SQUARES] - probe_squares) <= _PROBE_TOLERANCE
        is_same &= np.abs(state[:, _PROBE_RESIDUALS]) <= _PROBE_TOLERANCE * np.sqrt(deviance) + noise
        had_none = np.append(self._reader.fit.part.status == NO_ROWS, True)
        return bool(is_same[np.isfinite(deviance)].all() and not state[had_none, _ROWS].any())
