"""What the iterations find, beside the weighted linear fit of their last pass."""

from dataclasses import dataclass

from ...kernels.simd import Array
from .families import Family, Totals

OK, BAD_RESPONSE, SEPARATED, NOT_CONVERGED = range(4)


@dataclass(frozen=True)
class Estimate:
    """For each group."""

    family: Family
    coefficients: Array  # of the shifted columns, padded with zeros
    status: Array
    iterations: Array
    totals: Totals
    null_deviance: Array  # NaN, like the totals' terms, unless a summary was asked for
