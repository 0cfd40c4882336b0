"""One row of statistics for each model."""

import numpy as np

from ..kernels.simd import Array
from ..kernels.solve import column_norms
from ..model.block import Block
from ..model.fit import Part
from ..model.names import Text, text_array
from ..state.state import LOG_WEIGHTS, N_DROPPED, N_OBS
from .distributions import f_tail
from .estimates import error_df, robust_wald
from .table import Table

_STATUSES = ["ok", "rank_deficient", "saturated", "no_rows", "non_finite", "not_converged"]


def explained(block: Block) -> tuple[Array, Array]:
    """The lengths of what the columns explain beyond the intercept, and of that with any absorbed factor."""
    effects = block.solution.effects()[:, int(block.spec.models[0].intercept) :]
    within = column_norms(effects[:, :, None])[:, 0]
    return within, within if block.whole.hidden is None else np.hypot(within, block.whole.hidden[:, -1])


def _instrumented_r_squared(block: Block, length: Array) -> tuple[Array, Array]:
    """Within any absorbed factors, and in all. The residuals are not orthogonal to the fit, so it can be negative."""
    observed = block.two_stage.observed
    within = column_norms(observed.plain([block.design.width - 1])[:, int(block.spec.models[0].intercept) :])[:, 0]
    whole = within if observed.hidden is None else np.hypot(within, observed.hidden[:, -1])
    return 1 - (length / within) ** 2, 1 - (length / whole) ** 2


def explained_fraction(explained: Array, residual: Array) -> Array:
    return np.asarray((explained / np.hypot(explained, residual)) ** 2)


def information(block: Block, df: Array, length: Array) -> list[Array]:
    """The log-likelihood, AIC and BIC, from the residuals' degrees of freedom and length."""
    n = block.n
    log_length = np.log(np.where(length > 0, length, np.nan))
    log_lik = (block.totals[:, LOG_WEIGHTS] - n * (np.log(2 * np.pi / n) + 1 + 2 * log_length)) / 2
    parameters = n - df + 1
    return [log_lik, 2 * parameters - 2 * log_lik, np.log(n) * parameters - 2 * log_lik]


def summary_table(block: Block) -> Table:
    n = block.n
    intercept = block.spec.models[0].intercept
    sigma = block.sigma()
    df, length = block.residual()
    rank = n - df
    df_model = rank - intercept
    within, whole = explained(block)
    r_squared = np.where(df_model > 0, explained_fraction(whole, length), 0.0)
    within_r_squared = explained_fraction(within, length)
    likelihoods = information(block, df, length)
    if block.spec.instrumented:
        within_r_squared, r_squared = _instrumented_r_squared(block, length)
        likelihoods = [np.full(len(n), np.nan)] * 3
    adjusted = 1 - (1 - r_squared) * (n - intercept) / np.where(df > 0, df, np.nan)
    if block.fit.sandwich:
        f, df_tested = _slopes_wald(block)
    elif block.spec.instrumented:  # the Wald test
        df_tested = block.solution.rank - intercept
        f = (within / sigma) ** 2 / df_tested
    else:
        f = np.where(df_model > 0, (whole / sigma) ** 2 / df_model, np.nan)
        df_tested = df_model
    p = f_tail(f[:, None], df_tested[:, None], error_df(block))[:, 0]
    within_r_squared = within_r_squared if block.first_shown else np.full(len(n), np.nan)
    status = np.where(df == 0, 2, block.solution.aliased.any(axis=1))
    numbers = [n, block.totals[:, N_DROPPED], rank, df_model, df, sigma, r_squared, adjusted, f, p, length**2]
    numbers += [*likelihoods, within_r_squared]
    return Table(1, [*(each[:, None] for each in numbers), _status(status)])


def _slopes_wald(block: Block) -> tuple[Array, Array]:
    """The robust test of all coefficients but the intercept. As in fixest, absorbed levels are not tested."""
    first = int(block.spec.models[0].intercept)
    is_kept = ~block.solution.aliased
    if is_kept.shape[1] == first:
        return np.full(len(is_kept), np.nan), np.zeros(len(is_kept))
    # Those coefficients are zero just if their effects are, which are coordinates in the orthonormal basis.
    unit_root = np.eye(is_kept.shape[1]) * is_kept[:, None, :]
    return robust_wald(block, block.solution.effects()[:, first:], unit_root[:, :, first:])


def unfitted_summary(part: Part, groups: Array) -> Table:
    totals = part.index.totals[groups]
    is_infinite = part.is_infinite[groups]
    n = np.where(is_infinite, np.nan, totals[:, N_OBS])
    status = np.where(is_infinite, 4, np.where(part.is_converged[groups], 3, 5))
    return Table(1, [n[:, None], totals[:, [N_DROPPED]], *[np.array([np.nan])] * 13, _status(status)])


def _status(codes: Array) -> Text:
    return Text(codes[:, None], text_array(_STATUSES))
