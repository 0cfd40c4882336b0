"""Tests of instruments, as in AER's ivreg. The first two are tests of the last columns of other regressions."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ...kernels.simd import Array
from ...kernels.solve import column_norms
from ...model.block import Block, Bucket
from ...model.fit import Fit
from ...model.instruments import AUGMENTED, instrumented_columns
from ...model.names import coefficient_names
from ..estimates import error_df, robust_wald
from ..table import Table
from .table import Check, checks_table


def auxiliary_fits(fit: Fit) -> dict[int, Fit]:
    """The augmented regression, and the first stage of each instrumented column."""
    most = max((len(instrumented_columns(bucket.whole_design)) for bucket in Bucket.each(fit)), default=0)
    return {
        number: replace(fit, parts=[replace(part, auxiliary=number) for part in fit.parts], sandwich=None)
        for number in (AUGMENTED, *range(most))
    }


def instrument_checks(block: Block, fits: Mapping[int, Fit]) -> Table:
    """`fits` are the auxiliary ones, with any robust errors."""
    names = coefficient_names(block)
    codes = np.broadcast_to(names.codes, (len(block.groups), block.design.width - 1))
    checks = [
        Check("weak_instruments", *_test(block, fits[k]), term=codes[:, column])
        for k, column in enumerate(instrumented_columns(block.whole_design))
    ]
    stages = block.two_stage
    statistic, df, df_residual = _test(block, fits[AUGMENTED])
    checks.append(Check("wu_hausman", np.where(stages.is_identified, statistic, np.nan), df, df_residual))
    spare = (~stages.first_stage.aliased[:, : len(stages.instruments)]).sum(axis=1) - block.solution.rank
    sargan = block.n * (stages.overidentification / block.residual()[1]) ** 2
    checks.append(Check("sargan", sargan, spare, is_shown=spare > 0))
    return checks_table(checks, names.values)


def _test(original: Block, fit: Fit) -> tuple[Array, Array, Array]:
    part = replace(original.part, auxiliary=fit.parts[0].auxiliary)
    block = Block(fit, part, original.groups, original.design.counts)
    tested = slice(-block.auxiliary.tested, None)
    is_kept = ~block.solution.aliased
    effects = block.solution.effects()[:, tested]
    df = is_kept[:, tested].sum(axis=1)
    if fit.sandwich:
        unit_root = np.eye(is_kept.shape[1]) * is_kept[:, None, :]
        return robust_wald(block, effects, unit_root[:, :, tested])[0], df, error_df(block)
    return (column_norms(effects[:, :, None])[:, 0] / block.sigma()) ** 2 / df, df, error_df(block)
