"""The rows of `lm_checks`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ...kernels.simd import Array
from ...model.names import Text
from ..distributions import f_tail
from ..table import Table


@dataclass(frozen=True)
class Check:
    """One test, with a value for each group. It is an F test with `df_residual`, χ² with only `df`, or else none."""

    name: str
    statistic: Array
    df: Array | None = None
    df_residual: Array | None = None
    term: Array | None = None  # as a code of the coefficients' names
    is_shown: Array | None = None

    def numbers(self) -> list[Array]:
        from scipy.special import chdtrc

        missing = np.full(len(self.statistic), np.nan)
        if self.df is None:
            return [self.statistic, missing, missing, missing]
        statistic = np.where((self.df > 0) & np.isfinite(self.statistic), self.statistic, np.nan)
        if self.df_residual is None:
            return [statistic, self.df, missing, chdtrc(self.df, statistic)]
        p = f_tail(statistic[:, None], self.df[:, None], self.df_residual)[:, 0]
        return [statistic, self.df, self.df_residual, p]


def checks_table(checks: Sequence[Check], names: pa.Array | None = None) -> Table:
    groups = len(checks[0].statistic)
    values = pa.concat_arrays([pa.nulls(1, pa.string()), *([] if names is None else [names])])
    terms = np.column_stack([np.zeros(groups, int) if each.term is None else each.term + 1 for each in checks])
    numbers = [np.column_stack(column) for column in zip(*(each.numbers() for each in checks), strict=True)]
    keep = np.column_stack([np.ones(groups, bool) if each.is_shown is None else each.is_shown for each in checks])
    tests = Text.each([each.name for each in checks])
    return Table(len(checks), [tests, Text(terms, values), *numbers], None if keep.all() else keep)
