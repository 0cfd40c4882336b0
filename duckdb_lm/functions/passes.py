"""The passes over the data that a call needs. Any feed drives them, by handing over batches of rows."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

from ..engine.scan import Scan
from ..model.accumulator import Accumulator, Learner
from ..model.fit import Fit
from ..model.rows import Rows

T = TypeVar("T")


class Consumer(Protocol):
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


def count_passes(scan: Scan, se: str) -> int:
    return bool(scan.spec.learnt) + 1 + (se != "classical")


def fitting(scan: Scan, se: str, limits: Limits, from_csv: bool) -> Passes[Fit]:
    learner = None
    if scan.spec.learnt:
        learner = yield partial(Learner, scan.spec, scan.kinds)
        learner.check()
    fit: Fit = (yield partial(Accumulator, scan.spec, scan.kinds, limits.memory, learner, from_csv)).finish()
    fit.require_rows()
    return fit
