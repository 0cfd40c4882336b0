"""Groups of about the same number of columns, so that one wide group does not widen the state of all the others."""

from collections.abc import Iterator

import numpy as np

from ...cancel import checkpoint
from ...kernels import update
from ...kernels.qr import packed_size
from ...kernels.simd import WIDTH, Array, tiled
from ...model.fit import Sandwich

_AT_ONCE = 1 << 17  # numbers


class Bands:
    """A band is the groups whose columns take the same number of tiles. Its width is that of its widest."""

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

    def sandwich(self, triangles: Array, factor: Array, df: Array, max_rank: Array, *counts: Array) -> Sandwich:
        """Multiplies each group's covariance by its factor, in place."""
        starts = np.zeros(self.groups, np.int64)
        for band, groups in enumerate(self.members):
            own = self.triangles_of(band, triangles)
            own *= np.sqrt(factor[groups])[:, None]
            starts[groups] = self._bounds[band] + np.arange(len(groups)) * own.shape[1]
        return Sandwich(triangles, starts, np.array(self.widths, np.int64)[self.band_of], df, max_rank, counts)
