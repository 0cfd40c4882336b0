"""What every kind of robust error takes and gives."""

from dataclasses import dataclass
from typing import Protocol

from ...kernels.simd import Array
from ...model.fit import Sandwich
from ...state.rows import Rows


@dataclass(frozen=True)
class ScoredRows:
    rows: Rows
    scores: Array  # in tiles; zero for a row that the fit did not use, and it may be overwritten
    group: Array  # 0 for such a row
    is_used: Array  # which singletons are not


@dataclass(frozen=True)
class Sample:
    """Each group's counts as if it had no singletons, the rows that are alone in an absorbed level."""

    n: Array
    rank: Array
    unnested_rank: Array  # without the absorbed factors that are nested in a cluster
    has_leverage_one: Array  # in some row; looked for only if the estimator has a leverage_power


class Estimator(Protocol):
    leverage_power: int  # of 1 - leverage, in the divisor of each squared residual

    def add(self, batch: ScoredRows) -> None:
        """May be called from several threads at once."""

    def finish(self, sample: Sample) -> Sandwich: ...
