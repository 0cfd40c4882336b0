"""What every statistic for models returns: the same number of rows for each group of a block."""

from dataclasses import dataclass

from ..kernels.simd import Array
from ..model.names import Text


@dataclass(frozen=True)
class Table:
    """Each column broadcasts to [group, row]. NaN stands for NULL."""

    rows: int
    columns: list[Array | Text]
    keep: Array | None = None  # [group, row], where groups differ in the rows that they have
