"""Robust and clustered errors: a second pass over the rows.

Each row's score is its weight times its residual times z, its coordinates in the fit's orthonormal
basis. The scores, or each cluster's sum of them, go into a triangle like any other rows. In that
basis timestamps lose no digits.
"""

import queue
import threading

import numpy as np

from ..errors import LmError
from ..linalg import update
from ..linalg.lanes import WIDTH, Array, at, kernel, load, mul, splat, start, store, tiles
from ..linalg.numbering import grown
from ..linalg.triangle import packed_size
from ..model.fit import Fit, Sandwich
from ..model.keys import Combinations, Levels
from ..model.memory import check_state
from ..model.projector import Projection, Projector
from ..model.rows import Rows
from ..model.spec import KeyType
from ..model.state import N_OBS
from .rowwise import NEARLY_ONE

_ROWS, _UNDEFINED, _SQUARES = range(3)  # what is counted for each group
_COPIES_BUDGET = 1 << 26  # bytes of triangles, over all threads


@kernel
def _score(
    results: Array, weights: Array, group: Array, power: int, sigma: Array, z: Array, used: Array, totals: Array
) -> None:
    """Turns z into scores. `power` is that of 1 - leverage in the squared residual's divisor."""
    residuals, leverages, g, rows, squares, inverse = start(results[1]), start(results[2]), -1, 0.0, 0.0, 0.0
    for i in range(len(group)):
        weight = weights[i] if len(weights) else 1.0
        used[i] = is_used = weight > 0.0 and residuals[i] == residuals[i]
        factor = 0.0
        if is_used:
            if group[i] != g:
                g = group[i]
                rows, squares, inverse = totals[g, _ROWS], totals[g, _SQUARES], 1.0 / sigma[g]
            factor, leverage = weight * residuals[i], weight * leverages[i]
            rows, squares = rows + 1.0, squares + weight * (residuals[i] * inverse) ** 2
            totals[g, _ROWS], totals[g, _SQUARES] = rows, squares
            if power and leverage > NEARLY_ONE:
                factor, totals[group[i], _UNDEFINED] = 0.0, 1.0
            elif power:
                factor /= 1.0 - leverage if power == 2 else np.sqrt(1.0 - leverage)
        else:
            group[i] = 0
        for tile in range(len(z)):
            row = at(start(z), (tile * z.shape[1] + i) * WIDTH)
            store(row, mul(splat(factor), load(row)) if is_used else splat(0.0))


@kernel
def _sum_by(z: Array, chosen: Array, cluster: Array, sums: Array) -> None:
    for k in range(len(chosen)):
        for tile in range(len(z)):
            for lane in range(WIDTH):
                sums[cluster[k], tile, lane] += z[tile, chosen[k], lane]


class Scores:
    def __init__(
        self, fit: Fit, projector: Projector, se: str, cluster: KeyType | None, threads: int, memory_limit: float
    ) -> None:
        self._fit, self._projector, self._se = fit, projector, se
        groups, width = len(fit.groups), projector.width
        self.row_cost = width**2
        self._clusters = cluster and _Clusters(fit, cluster, width, memory_limit)
        self._sigma = np.ascontiguousarray(projector.scales[:, 0])
        self._idle: queue.LifoQueue[tuple[Array, Array, update.Workspace]] = queue.LifoQueue()
        for _ in range(max(1, min(threads, _COPIES_BUDGET // (8 * packed_size(width) * (groups or 1))))):
            self._idle.put((np.zeros((groups, packed_size(width))), np.zeros((groups, 3)), update.Workspace(width)))

    def add(self, rows: Rows) -> None:
        found = self._projector.project(rows, with_z=True)
        used, power = np.empty(rows.count, bool), {"HC2": 1, "HC3": 2}.get(self._se, 0)
        weights = np.array(() if rows.weights is None else rows.weights, float)
        triangles, totals, spare = share = self._idle.get()
        try:
            _score(found.results, weights, found.group, power, self._sigma, found.z, used, totals)
            if self._clusters:
                self._clusters.add(rows, found, np.flatnonzero(used))
            else:
                update.fold_rows(found.z, found.group, self._projector.width, triangles, spare)
        finally:
            self._idle.put(share)

    def finish(self) -> Sandwich:
        (triangles, totals, spare), width = self._idle.get(), self._projector.width
        for other, more, _ in self._idle.queue:
            each, no_means = np.arange(len(other), dtype=np.int32), np.empty((0, 1))
            update.merge_triangles(other, no_means, each, width, triangles, no_means, spare.panel, spare.scratch)
            totals += more
        (sigma, df, rank), n = self._projector.scales[:-1].T, self._projector.part.census.tally[:, N_OBS]
        is_exact = ~(sigma > 1e-9 * self._projector.response_size[:-1])  # residuals that are only rounding differ
        if ((totals[:, _ROWS] != n) | (~is_exact & (np.abs(totals[:, _SQUARES] - df) > 1e-3 * df)))[rank == rank].any():
            raise LmError(
                "The data gave other rows when it was read again for robust errors. Store it in a table first."
            )
        with np.errstate(all="ignore"):
            factor = np.where(totals[:, _UNDEFINED] + (df <= 0), np.nan, n / df if self._se == "HC1" else 1.0)
            if self._clusters:
                count, is_nested = self._clusters.finish(triangles, spare)
                parameters = np.where(is_nested, self._projector.own_rank[:-1], rank)
                factor = np.where((count > 1) & (df > 0), count / (count - 1) * (n - 1) / (n - parameters), np.nan)
                df = count - 1.0
        triangles *= np.sqrt(factor)[:, None]
        return Sandwich(width, triangles, df)


class _Clusters:
    def __init__(self, fit: Fit, kind: KeyType, width: int, memory_limit: float) -> None:
        self._levels, self._pairs = Levels(kind), Combinations(2 if len(fit.groups) > 1 else 1)
        self._width, self._memory_limit, self._lock = width, memory_limit, threading.Lock()
        self._sums = np.zeros((0, tiles(width), WIDTH))
        self._is_used = np.zeros(0, bool)
        part = fit.parts[0]
        self._absorbed = None if part.spec.absorbed is None else part.census.factors[-1]
        self._cluster_of_level = np.full(len(self._absorbed.members) if self._absorbed else 0, -1, np.int32)
        self._is_nested = np.full(len(fit.groups), self._absorbed is not None)

    def add(self, rows: Rows, found: Projection, chosen: Array) -> None:
        assert rows.cluster
        group = found.group[chosen]
        with self._lock:
            cluster = self._pairs.add([self._levels.add(rows.cluster)[chosen], group][: self._pairs.width])
            count = self._pairs.size(len(self._levels))
            tables = self._levels.numbering.nbytes + self._pairs.numbering.nbytes
            check_state(count * 8 * WIDTH * tiles(self._width) + tables, self._memory_limit, f"{count:,} clusters")
            self._sums, self._is_used = grown(self._sums, count), grown(self._is_used, count)
            _sum_by(found.z, chosen, cluster, self._sums)
            self._is_used[cluster] = True
            if self._absorbed:
                level = self._absorbed.bounds[group] + found.codes[chosen, -1]
                is_new = self._cluster_of_level[level] < 0
                self._cluster_of_level[level[is_new]] = cluster[is_new]
                self._is_nested[group[self._cluster_of_level[level] != cluster]] = False

    def finish(self, triangles: Array, spare: update.Workspace) -> tuple[Array, Array]:
        """Folds the sums in. Returns each group's number of clusters, and whether its absorbed levels nest in them."""
        used = np.flatnonzero(self._is_used)
        owner = self._pairs.table(0)[used, 1] if self._pairs.width > 1 else np.zeros(len(used), np.int32)
        update.fold_rows(
            np.ascontiguousarray(self._sums[used].transpose(1, 0, 2)), owner, self._width, triangles, spare
        )
        return np.bincount(owner, minlength=len(triangles)), self._is_nested
