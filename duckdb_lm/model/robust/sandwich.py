"""The estimate that robust errors are, and the triangles in which it is gathered."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...cancel import checkpoint
from ...catalog.kinds import Trait
from ...errors import counted
from ...kernels import update
from ...kernels.qr import packed_size
from ...kernels.simd import WIDTH, Array, tiled
from ...kernels.solve import triangulate, unpacked
from ...state.spec import Spec
from ..block import Block
from ..covariance import RobustCovariance
from ..fit import Estimate
from ..recoding import ANOTHER_MODEL, rotation

_EPSILON = 2.0**-52
_AT_ONCE = 1 << 17  # numbers


@dataclass(frozen=True)
class Errors:
    """Which robust errors."""

    se: str
    clusters: tuple[str, ...] = ()  # their names
    time: str | None = None  # of HAC errors
    lags: int | None = None

    def described(self, counts: Array | None = None) -> str:
        """In words, with any `counts` of one group."""
        first, second = (0, 0) if counts is None else map(int, counts)
        if self.time:
            name = f"HAC by {self.time}"
            return name if counts is None else f"{name} ({counted(first, 'time')}, {counted(second, 'lag')})"
        pairs = zip(self.clusters, (first, second), strict=False)
        names = [name if counts is None else f"{name} ({count:,})" for name, count in pairs]
        return f"clustered by {' and '.join(names)}" if names else self.se


@dataclass(frozen=True)
class Packed:
    """A packed triangle for each group."""

    numbers: Array  # end to end
    starts: Array
    widths: Array  # the same for groups that share a design, and at least their number of columns

    def of(self, groups: Array, columns: int) -> Array:
        """[group, row, column], for groups that share a design."""
        width = int(self.widths[groups[0]])
        packed = sliding_window_view(self.numbers, packed_size(width))[self.starts[groups]]
        return unpacked(packed, width)[:, :columns, :columns]

    def put(self, groups: Array, triangles: Array) -> None:
        width = self.widths[groups[0]]
        row, column = np.triu_indices(triangles.shape[1])
        entries = row * width - row * (row + 1) // 2 + column
        self.numbers[self.starts[groups, None] + entries] = triangles[:, row, column]


@dataclass(frozen=True)
class Sandwich(Estimate):
    """For each group."""

    trait = Trait.ROBUST

    spec: Spec  # whose contrasts give the basis
    errors: Errors
    triangles: Packed  # as in `RobustCovariance`
    df: Array
    max_rank: Array
    counts: Array  # [group, 2]: the clusters of each column, or the times and the lags

    @property
    def nbytes(self) -> int:
        return self.triangles.numbers.nbytes + 48 * len(self.df)

    def amend(self, block: Block) -> None:
        groups = block.groups
        if block.spec.variables == self.spec.variables:
            triangle = self.triangles.of(groups, block.solution.aliased.shape[1])
        else:
            triangle = self._turned(block)
        df = self.df[groups] if block.family.has_dispersion else block.covariance.df
        block.covariance = RobustCovariance(block.covariance.scale, df, triangle, self.max_rank[groups], _noise(block))

    def _turned(self, block: Block) -> Array:
        within = takewhile(lambda each: each is not self, block.part.estimates)
        inner = replace(block.part, spec=self.spec, estimates=tuple(within))
        fitted = Block(block.fit, inner, block.groups, block.design.counts)
        turn, is_same = rotation(block, fitted)
        block.refuse(~is_same, ANOTHER_MODEL)
        rows = self.triangles.of(block.groups, turn.shape[1]) @ turn
        is_known = is_same & np.isfinite(rows).all(axis=(1, 2))
        rows = np.pad(np.nan_to_num(rows), ((0, 0), (0, turn.shape[2]), (0, 0)))
        return np.where(is_known[:, None, None], triangulate(rows), np.nan)


def _noise(block: Block) -> Array:
    """For each group, the robust error that rounding alone can give an estimate whose classical error is sigma."""
    residual, coordinate = block.solution.rounded_sizes()
    size = residual + coordinate * block.residual()[1]
    # The bound keeps the errors of an exact fit, which are all as small as its sigma.
    return np.asarray(np.minimum(_EPSILON * (64 + np.sqrt(block.n)) * size, 1e-3 * block.sigma()))


class Bands:
    """A band is the groups whose columns take the same number of tiles, so that one wide group widens no other."""

    def __init__(self, columns: Array) -> None:
        columns = np.maximum(columns, 1)
        tiles = -(-columns // WIDTH)
        self.members = [np.flatnonzero(tiles == count) for count in np.flatnonzero(np.bincount(tiles))]
        self.widths = [int(columns[groups].max()) for groups in self.members]
        self.groups = len(columns)
        self.band_of = np.zeros(self.groups, np.int32)
        self.place = np.zeros(self.groups, np.int32)  # of each group in its band
        for band, groups in enumerate(self.members):
            self.band_of[groups] = band
            self.place[groups] = np.arange(len(groups))
        self._shapes = [
            (len(groups), packed_size(width)) for groups, width in zip(self.members, self.widths, strict=True)
        ]
        self._bounds = np.cumsum([0, *(count * size for count, size in self._shapes)])

    @property
    def triangle_bytes(self) -> int:
        return 8 * int(self._bounds[-1])

    def new_triangles(self) -> Array:
        """A packed triangle of zeros for each group, band after band."""
        return np.zeros(self._bounds[-1])

    def triangles_of(self, band: int, triangles: Array) -> Array:
        """A view of one band's, [place, entry]."""
        return triangles[self._bounds[band] : self._bounds[band + 1]].reshape(self._shapes[band])

    def split(self, group: Array, is_used: Array) -> Iterator[tuple[int, Array]]:
        """Each band that has used rows, with their positions."""
        used = np.flatnonzero(is_used)
        if len(self.members) == 1:
            yield 0, used
            return
        order, bounds = update.order_by(self.band_of[group[used]], len(self.members))
        for band in np.flatnonzero(np.diff(bounds)).tolist():
            yield band, used[order[bounds[band] : bounds[band + 1]]]

    def insert(self, band: int, rows: Array, places: Array, triangles: Array) -> None:
        """Puts each row, [row, column], into the triangle of its place in the band."""
        width = self.widths[band]
        spare = update.Workspace(width)
        step = max(_AT_ONCE // width, len(self.members[band]))
        for first in range(0, len(rows), step):
            checkpoint()
            some = rows[first : first + step]
            in_tiles = tiled(width, len(some))
            for tile, target in enumerate(in_tiles):
                columns = some[:, tile * WIDTH : (tile + 1) * WIDTH]
                target[:, : columns.shape[1]] = columns
            update.insert_rows(in_tiles, places[first : first + step], width, self.triangles_of(band, triangles), spare)

    def packed(self, triangles: Array, factor: Array) -> Packed:
        """Multiplies each group's covariance by its factor, in place."""
        starts = np.zeros(self.groups, np.int64)
        for band, groups in enumerate(self.members):
            own = self.triangles_of(band, triangles)
            own *= np.sqrt(factor[groups])[:, None]
            starts[groups] = self._bounds[band] + np.arange(len(groups)) * own.shape[1]
        return Packed(triangles, starts, np.array(self.widths, np.int64)[self.band_of])
