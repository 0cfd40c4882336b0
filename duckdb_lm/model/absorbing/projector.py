"""Applies models with several absorbed factors to rows: each row loses its levels' effects, and is then projected."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...kernels import effects
from ...kernels.simd import WIDTH, Array, tiled, tiles
from ...kernels.solve import column_norms
from ...state.rows import Rows
from ...state.spec import Factor, KeyType, Spec
from ..block import Block
from ..fit import Fit
from ..projector import Basis, Projection, Projector


class ColumnProjector(Projector):
    """z is the row's shifted columns, with room for the response in lane `lanes - 1`. That is its residual."""

    def __init__(
        self, fit: Fit, scanned: Spec, kinds: Sequence[KeyType], memory_limit: float, basis: Basis = Basis.PLAIN
    ) -> None:
        self._lengths: list[tuple[Array, Array]] = []
        super().__init__(fit, scanned, kinds, memory_limit, basis)
        self.lanes = self._z_width = self._z_width + 1

    @property
    def _is_shifted(self) -> bool:
        return True

    def _row_map(self, block: Block) -> tuple[Array, Array]:
        p = block.whole_design.width - len(block.spec.models)
        self._lengths.append((block.groups, column_norms(block.whole.triangle)[:, [*range(p), -1]]))
        identity = np.eye(block.whole_design.width - 1, p + 1)
        identity[:, p] = 0.0
        return identity[None], np.full((1, p), -1.0)

    def lengths(self) -> Array:
        """[group, lane]"""
        found = np.zeros((len(self.fit.groups), WIDTH * tiles(self.lanes)))
        for groups, lengths in self._lengths:
            found[groups, : lengths.shape[1] - 1] = lengths[:, :-1]
            found[groups, self.lanes - 1] = lengths[:, -1]
        return found


class WithinProjector(ColumnProjector):
    """Leverages leave out the absorbed factors' part, which would take a solution of their system for each row."""

    def __init__(self, fit: Fit, scanned: Spec, kinds: Sequence[KeyType], memory_limit: float, basis: Basis) -> None:
        self._maps: list[tuple[Array, Array, Array]] = []
        super().__init__(fit, scanned, kinds, memory_limit, basis)
        assert self.part.effects
        self.absorbed_levels = self._effects = self.part.effects
        self.lanes = self._z_width = self._effects.width
        # The last lane goes from the response's effects, negated, to the fitted value less the response's shift.
        last = self.lanes - 1
        self._matrices = np.zeros((max(1, len(fit.groups)), self.lanes, WIDTH * tiles(self.lanes)))
        self._matrices[:, last, last] = -1.0 * self._has_response
        self._limits = np.full((len(self._matrices), self.width), -1.0)
        while self._maps:
            groups, matrix, limits = self._maps.pop()
            self._matrices[groups, : matrix.shape[1], : limits.shape[1]] = matrix[:, :, :-1]
            self._matrices[groups, : matrix.shape[1], last] = matrix[:, :, -1]
            self._limits[groups, : limits.shape[1]] = limits
        self._aliased_lanes = np.flatnonzero((self._limits >= 0).any(axis=0))

    def _row_map(self, block: Block) -> tuple[Array, Array]:
        matrix, limits = Projector._row_map(self, block)
        self._maps.append((block.groups, matrix[:, : block.whole_design.width - len(block.spec.models)], limits))
        return super()._row_map(block)

    def project(self, rows: Rows, with_z: bool = False) -> Projection:
        found = super().project(rows, with_z=True)
        levels = [self._levels(f, rows, found.group) for f in range(len(self._effects.factors))]
        for level, own in zip(levels, self._effects.effects, strict=True):
            if len(own):
                effects.subtract_levels(found.z, level, own)
        found.z[0, :, 0] = 0.0
        z = tiled(self.lanes, rows.count)
        effects.transform(found.z, found.group, self._matrices, z)
        fitted = z[(self.lanes - 1) // WIDTH, :, (self.lanes - 1) % WIDTH]
        results = found.results
        results[0] += fitted
        results[1] -= fitted
        results[2] = 0.0
        fitted[:] = 0.0
        results[3, ~self._effects.are_estimable(levels)] = np.nan
        self._clear_aliased(z, found.group, results)
        results[:, np.minimum.reduce(levels) < 0] = np.nan
        return replace(found, z=z[: tiles(self.width)], levels=levels)

    def _levels(self, f: int, rows: Rows, group: Array) -> Array:
        places = [self._source[i] for i in self.part.spec.several[f]]
        scanned = [variable for i in places if isinstance(variable := self._scanned.variables[i], Factor)]
        return self._effects.factors[f].find([rows.levels[i] for i in places], scanned, group)

    def _clear_aliased(self, z: Array, group: Array, results: Array) -> None:
        """There z is how far the row is from the span of the data."""
        for lane in self._aliased_lanes:
            distance = z[lane // WIDTH, :, lane % WIDTH]
            limit = self._limits[group, lane]
            results[3, (limit >= 0) & (np.abs(distance) > limit)] = np.nan
            distance[limit >= 0] = 0.0


def projector_of(
    fit: Fit, scanned: Spec, kinds: Sequence[KeyType], memory_limit: float, basis: Basis = Basis.ORTHONORMAL
) -> Projector:
    """The kind that the fit needs."""
    kind = WithinProjector if any(part.effects for part in fit.parts) else Projector
    with np.errstate(all="ignore"):
        return kind(fit, scanned, kinds, memory_limit, basis)
