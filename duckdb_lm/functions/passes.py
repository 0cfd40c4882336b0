"""The passes over the data that a call needs. Any feed drives them, by handing over batches of rows."""

import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from ..engine.scan import Scan
from ..errors import LmError
from ..inference.covariance.scores import Scores
from ..inference.rolling import Recorder, Rolling
from ..inference.timeline import Window
from ..linalg.triangle import PANEL
from ..model.accumulator import Accumulator, Learner
from ..model.fit import Fit
from ..model.projector import Projector
from ..model.rows import Rows
from ..model.textcheck import check_keys
from ..storage.merger import Merger
from ..tasks import slices

T = TypeVar("T")
_FEW_ROWS = 40_000


class Consumer(Protocol):
    row_cost: int  # multiply-adds, where they may be many

    def add(self, rows: Rows) -> None:
        """May be called from several threads at once."""


# Yields a maker of consumers for each pass, and is sent the consumer that saw every row.
# A feed that fails part of the way through starts again with a new one.
Passes = Generator[Callable[[], Consumer], Any, T]


@dataclass(frozen=True)
class Limits:
    threads: int
    memory: float

    @staticmethod
    def of_settings(threads: int, memory_limit: str) -> "Limits":
        size = re.fullmatch(r"([\d.]+) (?:bytes?|([KMGTP])iB)", memory_limit)
        return Limits(threads, float(size[1]) * 1024 ** " KMGTP".index(size[2] or " ") if size else float("inf"))


def consume(consumer: Consumer, scan: Scan, arrays: Sequence[pa.Array]) -> None:
    count = len(arrays[0])
    for first, last in slices(count, consumer.row_cost, PANEL):
        consumer.add(scan.rows(arrays if last - first == count else [each[first:last] for each in arrays]))


def ends_briefly(scan: Scan, rows: int) -> bool:
    """Whether little is left to do after a pass over so many rows. A stored model can be of any size."""
    return rows <= _FEW_ROWS and bool(scan.spec.models) and scan.spec.is_slight


def count_passes(scan: Scan, se: str) -> int:
    return bool(scan.spec.learnt) + 1 + (se != "classical")


def _learning(scan: Scan) -> Passes[Learner | None]:
    if not scan.spec.learnt:
        return None
    learner: Learner = yield partial(Learner, scan.spec, scan.kinds)
    learner.check()
    return learner


def accumulating(scan: Scan, limits: Limits) -> Passes[Fit]:
    """A fit that may have no usable rows."""
    learner = yield from _learning(scan)
    accumulator: Accumulator = yield partial(Accumulator, scan.spec, scan.kinds, limits.memory, learner, scan.is_csv)
    return accumulator.finish()


def fitting(scan: Scan, se: str, limits: Limits) -> Passes[Fit]:
    fit = yield from accumulating(scan, limits)
    fit.require_rows()
    return (yield from scoring(fit, scan, se, limits))


def scoring(fit: Fit, scan: Scan, se: str, limits: Limits) -> Passes[Fit]:
    """The fit with robust errors, if they are asked for."""
    if se == "classical":
        return fit
    with np.errstate(all="ignore"):
        projector = Projector(fit, scan.spec, scan.kinds, limits.memory)
    cluster = scan.cluster.type if scan.cluster else None
    scores: Scores = yield partial(Scores, projector, se, cluster, limits.threads, limits.memory)
    if scan.is_csv and scores.cluster_levels is not None:
        check_keys("cluster", scores.cluster_levels)
    return replace(fit, sandwich=scores.finish())


def rolling(scan: Scan, window: Window, limits: Limits) -> Passes[tuple[Fit, Rolling]]:
    learner = yield from _learning(scan)
    recorder: Recorder = yield lambda: Recorder(
        Accumulator(scan.spec, scan.kinds, limits.memory, learner, scan.is_csv), limits.memory
    )
    fit = recorder.finish()
    fit.require_rows()
    with np.errstate(all="ignore"):
        projector = Projector(fit, scan.spec, scan.kinds, limits.memory, plain=True)
        return fit, Rolling(projector, recorder.batches, window, limits.memory)


def loading(scan: Scan, shown_keys: int, may_merge: bool, limits: Limits) -> Passes[Fit]:
    merger: Merger = yield partial(Merger, scan.kinds, limits.memory)
    if merger.has_merged and not may_merge:
        raise LmError(
            "Some rows would have more than one stored model. Name all the keys in group_by, or use lm_merge first."
        )
    return merger.finish(shown_keys)
