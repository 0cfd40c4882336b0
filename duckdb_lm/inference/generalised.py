"""The tables of generalised linear models. A block is the weighted linear fit at the estimate."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..kernels.simd import Array
from ..model.block import Block
from ..model.fit import Part
from ..model.generalised.estimate import OK, Estimate
from ..model.generalised.families import Totals
from ..model.generalised.fitted import linear_predictor
from ..model.generalised.working import response_of
from ..model.names import Text, coefficient_names
from ..model.projector import Projector
from ..state.rows import Rows
from ..state.state import N_DROPPED, N_OBS
from .comparison import nested_pairs
from .distributions import NORMAL_DF, f_tail
from .estimates import Estimates, coefficients, interval, t_test
from .rowwise import NEARLY_ONE, prediction
from .table import Table

_FAILURES = ["no_rows", "bad_response", "separated", "not_converged", "non_finite"]  # by an estimate's status
_STATUSES = ["ok", "rank_deficient", "saturated", "levels_separated"]


def _estimate(part: Part) -> Estimate:
    assert part.estimate
    return part.estimate


def dispersion(block: Block) -> Array:
    """Pearson's, which is the weighted fit's error variance."""
    return block.sigma() ** 2 if _estimate(block.part).family.has_dispersion else np.ones(len(block.groups))


def coefficient_table(block: Block, level: float) -> Table:
    found = coefficients(block)
    if not block.fit.sandwich and not _estimate(block.part).family.has_dispersion:
        found = Estimates(found.value, block.solution.plain()[1], np.full(len(block.groups), NORMAL_DF))
    value = found.value
    error = found.std_error
    tests = [*t_test(value, error, found.df), *interval(value, error, found.df, level)]
    return Table(value.shape[1], [coefficient_names(block), value, error, *tests])


def _information(block: Block, n: Array, rank: Array) -> list[Array]:
    """The log-likelihood, AIC and BIC. A dispersion of zero gives none."""
    estimate = _estimate(block.part)
    totals = Totals(*(values[block.groups] for values in vars(estimate.totals).values()))
    log_lik = estimate.family.log_likelihood(totals)
    log_lik = np.where(np.isfinite(log_lik) & (dispersion(block) > 0), log_lik, np.nan)
    parameters = rank + estimate.family.has_dispersion
    return [log_lik, 2 * parameters - 2 * log_lik, np.log(n) * parameters - 2 * log_lik]


def summary_table(block: Block) -> Table:
    estimate = _estimate(block.part)
    groups = block.groups
    df = block.residual()[0]
    numbers = [block.n, block.totals[:, N_DROPPED], block.solution.rank, df]
    null_deviance = np.where(np.isfinite(estimate.null_deviance[groups]), estimate.null_deviance[groups], np.nan)
    numbers += [estimate.totals.deviance[groups], null_deviance, dispersion(block)]
    numbers += [*_information(block, block.n, block.solution.rank), estimate.iterations[groups]]
    status = np.select([estimate.n_separated[groups] > 0, df == 0], [3, 2], block.solution.is_deficient.astype(int))
    return Table(1, [*(each[:, None] for each in numbers), Text(status[:, None], pa.array(_STATUSES))])


def unfitted_summary(part: Part, groups: Array) -> Table:
    totals = part.index.totals[groups]
    status = _estimate(part).status[groups]
    is_infinite = part.is_infinite[groups] & (status == OK)
    n = np.where(is_infinite, np.nan, totals[:, N_OBS])
    text = Text(np.where(is_infinite, len(_FAILURES) - 1, status)[:, None], pa.array(_FAILURES))
    return Table(1, [n[:, None], totals[:, [N_DROPPED]], *[np.array([np.nan])] * 9, text])


COMPARED = 6  # numbers


def compared_numbers(block: Block) -> Array:
    """[group, number], for `comparison_table`.

    The models must count the same rows. So, as in R, separated levels count here: their parameters, and their rows with
    the deviance 0 that they tend to. They say nothing of the dispersion, which comes with its own degrees of freedom.
    """
    estimate = _estimate(block.part)
    n = block.n + estimate.n_separated[block.groups]
    rank = (~estimate.aliased_in_all_rows[block.groups]).sum(axis=1)
    numbers = [n - rank, estimate.totals.deviance[block.groups], dispersion(block), block.residual()[0]]
    return np.column_stack([*numbers, *_information(block, n, rank)[1:]])


def comparison_table(block: Block, numbers: Sequence[Array], has_dispersion: bool) -> Table:
    """The block is the linear fit of all the formulas, which shows which are nested. `numbers` are each one's."""
    from scipy.special import chdtrc

    stacked = np.stack([each[block.groups] for each in numbers], axis=2)
    df, deviance, scale, scale_df, aic, bic = stacked.transpose(1, 0, 2)
    change_df, change = (-np.diff(each, prepend=np.nan) for each in (df, deviance))
    statistic = np.where(nested_pairs(block), np.maximum(change * np.sign(change_df), 0), np.nan)
    if has_dispersion:
        largest = np.arange(len(df)), np.nan_to_num(df, nan=np.inf).argmin(axis=1)
        statistic = statistic / np.abs(change_df) / scale[largest][:, None]
        p = f_tail(statistic, np.abs(change_df), scale_df[largest])
    else:
        p = chdtrc(np.abs(change_df), statistic)
    formulas = Text.each([model.text for model in block.spec.models])
    return Table(len(numbers), [formulas, df, deviance, change_df, statistic, p, aic, bic])


def residuals(projector: Projector) -> Callable[[Rows], Array]:
    return partial(_residual_columns, projector)


@np.errstate(all="ignore")
def _residual_columns(projector: Projector, rows: Rows) -> Array:
    family = _estimate(projector.part).family
    found = projector.project(rows)
    y = response_of(rows, projector.part.spec)
    link = family.link(linear_predictor(projector, found))
    sigma, _, rank = projector.scales[found.group].T
    weight = np.ones(rows.count) if rows.weights is None else np.where(rows.weights > 0, rows.weights, np.nan)
    residual = np.where(y == 1, link.rest(), y - link.mean)  # the same, with more digits
    deviance = np.where(residual < 0, -1, 1) * np.sqrt(weight * np.maximum(family.deviance(y, link), 0))
    pearson = np.where(residual == 0, 0.0, residual / np.sqrt(family.variance(link))) * np.sqrt(weight)
    leverage = np.minimum(weight * family.score(y, link)[1] * found.results[2], 1.0)
    rest = np.where(leverage > NEARLY_ONE, np.nan, 1 - leverage)
    distance = (pearson / rest) ** 2 * leverage / (rank * (sigma**2 if family.has_dispersion else 1.0))
    return np.array([link.mean, link.eta, residual, deviance, pearson, leverage, distance])


def predictions(projector: Projector, level: float, se: str) -> Callable[[Rows], Array]:
    """The interval is that of the linear predictor, taken through the link."""
    family = _estimate(projector.part).family
    if not family.has_dispersion:
        projector.scales[:, :2] = 1.0, NORMAL_DF
    linear = prediction(projector, level, se)

    @np.errstate(all="ignore")
    def columns(rows: Rows) -> Array:
        eta, error, low, high = linear(rows)[:4]
        mean, *ends = (family.link(each).mean for each in (eta, low, high))
        low, high = np.sort(ends, axis=0)
        has_pole = (mean < low) | (mean > high)  # as the inverse link has at zero. The far end is then infinite
        if has_pole.any():
            near = np.where(mean > 0, high, low)
            low = np.where(has_pole, np.where(mean > 0, near, np.nan), low)
            high = np.where(has_pole, np.where(mean > 0, np.nan, near), high)
        return np.array([mean, eta, error, low, high])

    return columns
