"""What the iterations find, beside the weighted linear fit of their last pass."""

from dataclasses import dataclass

from ...kernels.simd import Array
from .families import Family, Totals

OK, BAD_RESPONSE, SEPARATED, NOT_CONVERGED = range(4)


@dataclass(frozen=True)
class Estimate:
    """For each group."""

    family: Family
    status: Array
    iterations: Array
    totals: Totals
    null_deviance: Array  # NaN, like the totals' terms, unless a summary was asked for
    n_separated: Array  # the rows of separated levels, which the fit leaves out
    separated_cells: dict[int, tuple[Array, Array]]  # by term's position: the groups, and their cells' numbers
    aliased_in_all_rows: Array  # [group, column], padded with true: what is aliased even with those rows
