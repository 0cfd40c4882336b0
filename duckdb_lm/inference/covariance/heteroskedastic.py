"""HC0 to HC3: every row's score goes into its group's triangle."""

import numpy as np

from ...kernels import update
from ...kernels.simd import Array, tiles
from ...model.fit import Sandwich
from ...state.copies import Copies
from ...state.memory import check_state
from .bands import Bands
from .estimator import Sample, ScoredRows


class Heteroskedastic:
    def __init__(self, kind: str, bands: Bands, threads: int, memory_limit: float) -> None:
        check_state(bands.triangle_bytes, memory_limit, f"the robust errors of {bands.groups:,} models")
        self.leverage_power = {"HC2": 1, "HC3": 2}.get(kind, 0)
        self._kind = kind
        self._bands = bands
        self._copies = Copies(self._new_copy, bands.triangle_bytes, threads, memory_limit)

    def _new_copy(self) -> tuple[Array, list[update.Workspace]]:
        return self._bands.new_triangles(), [update.Workspace(width) for width in self._bands.widths]

    def add(self, batch: ScoredRows) -> None:
        bands = self._bands
        with self._copies.borrowed() as (triangles, spares):
            if len(bands.widths) == 1:  # the scores need no sorting, and so no copy
                own = bands.triangles_of(0, triangles)
                update.insert_rows(batch.scores, batch.group, bands.widths[0], own, spares[0])
                return
            for band, chosen in bands.split(batch.group, batch.is_used):
                width = bands.widths[band]
                scores = batch.scores[: tiles(width)].take(chosen, axis=1)
                places = bands.place[batch.group[chosen]]
                update.insert_rows(scores, places, width, bands.triangles_of(band, triangles), spares[band])

    def finish(self, sample: Sample) -> Sandwich:
        df = sample.n - sample.rank
        correction = sample.n / df if self._kind == "HC1" else 1.0
        factor = np.where(sample.has_leverage_one | (df <= 0), np.nan, correction)
        return self._bands.sandwich(self._merged(), factor, df, sample.n)

    def _merged(self) -> Array:
        (triangles, spares), *others = self._copies.all
        no_means = np.empty((0, 1))
        for other, _ in others:
            for band, (width, spare) in enumerate(zip(self._bands.widths, spares, strict=True)):
                source = self._bands.triangles_of(band, other)
                target = self._bands.triangles_of(band, triangles)
                places = np.arange(len(source), dtype=np.int32)
                update.merge_triangles(source, no_means, places, width, target, no_means, spare.panel, spare.scratch)
        return triangles
