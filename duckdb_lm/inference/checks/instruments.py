"""Tests of instruments, as in AER's ivreg. The first two are tests of the last columns of other regressions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...kernels.simd import Array
from ...model.block import Block, Bucket
from ...model.fit import Fit, Part
from ...model.instruments import Augmented, Auxiliary, FirstStage, Stages, TwoStages, instrumented_columns
from ...model.names import coefficient_names
from ..table import Table
from .table import Check, checks_table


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
    stages = Stages(block)
    statistic, df, df_residual = _test(block, fits[0])
    checks.append(Check("wu_hausman", np.where(stages.is_identified, statistic, np.nan), df, df_residual))
    spare = (~stages.first.aliased[:, : len(stages.instruments)]).sum(axis=1) - block.solution.rank
    sargan = block.n * (stages.overidentification / block.residual()[1]) ** 2
    checks.append(Check("sargan", sargan, spare, is_shown=spare > 0))
    return checks_table(checks, names.values)


def _test(original: Block, fit: Fit) -> tuple[Array, Array, Array]:
    part = next(part for part in fit.parts if part.index is original.part.index)
    regression = next(each for each in part.estimates if isinstance(each, Auxiliary))
    block = Block(fit, part, original.groups, original.design.counts)
    return *block.test_columns(regression.tested(block.whole_design)), block.covariance.df
