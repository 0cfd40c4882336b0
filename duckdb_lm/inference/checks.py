"""The rows of `lm_checks`, and its tests of instruments, as in AER's ivreg."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..kernels.simd import Array
from ..model.block import Block, Bucket
from ..model.fit import Fit, Part
from ..model.instruments import Augmented, Auxiliary, FirstStage, TwoStageFit, TwoStages, instrumented_columns
from ..model.names import Text, coefficient_names
from .table import Table, f_tail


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


def auxiliary_fits(fit: Fit) -> list[Fit]:
    """The augmented regression, and the first stage of each instrumented column. Their errors are classical."""
    most = max((len(instrumented_columns(bucket.whole_design)) for bucket in Bucket.each(fit)), default=0)
    regressions = [Augmented(), *map(FirstStage, range(most))]
    return [replace(fit, parts=[_in_place_of_stages(part, each) for part in fit.parts]) for each in regressions]


def _in_place_of_stages(part: Part, regression: Auxiliary) -> Part:
    inner = part.estimates[: [type(each) for each in part.estimates].index(TwoStages)]
    return replace(part, estimates=(*inner, regression))


def instrument_checks(block: Block, fits: Sequence[Fit]) -> Table:
    """`fits` are the auxiliary ones, with any robust errors."""
    names = coefficient_names(block)
    codes = np.broadcast_to(names.codes, (len(block.groups), block.design.width - 1))
    checks = [
        Check("weak_instruments", *_test(block, fit), term=codes[:, column])
        for fit, column in zip(fits[1:], instrumented_columns(block.whole_design), strict=False)
    ]
    stages = TwoStageFit(block)
    statistic, df, df_residual = _test(block, fits[0])
    checks.append(Check("wu_hausman", np.where(stages.is_identified, statistic, np.nan), df, df_residual))
    spare = (~stages.first.aliased[:, : len(stages.instruments)]).sum(axis=1) - block.solution.rank
    sargan = block.n * (stages.overidentification / block.residual()[1]) ** 2
    checks.append(Check("sargan", sargan, spare, is_shown=spare > 0))
    return checks_table(checks, names.values)


def _test(original: Block, fit: Fit) -> tuple[Array, Array, Array]:
    part = next(own for own, other in zip(fit.parts, original.fit.parts, strict=True) if other is original.part)
    regression = next(each for each in part.estimates if isinstance(each, Auxiliary))
    block = Block(fit, part, original.groups, original.design.counts)
    return *block.test_columns(regression.tested(block.whole_design)), block.covariance.df
