"""One row of statistics for each model."""

from collections.abc import Callable, Iterable

import numpy as np

from ..kernels.simd import Array
from ..model.block import Block
from ..model.fit import NON_FINITE, STATUSES, Part
from ..model.names import Text, text_array
from ..state.state import N_DROPPED, N_OBS
from .table import Table, f_tail

_FITTED = ("ok", "rank_deficient", "saturated", "levels_separated")


def information(log_lik: Array, n: Array, parameters: Array) -> tuple[Array, Array]:
    """AIC and BIC."""
    return 2 * parameters - 2 * log_lik, np.log(n) * parameters - 2 * log_lik


def summary_table(block: Block, columns: Iterable[str]) -> Table:
    """Any of the columns of `lm_summary` and `glm_summary`."""
    n = block.n
    df, length = block.residual()
    rank = n - df
    intercept = block.spec.model.intercept
    overall: list[Array] = []

    def overall_test() -> list[Array]:
        if not overall:
            f, restrictions = block.overall_test()
            overall.extend([f, f_tail(f[:, None], restrictions[:, None], block.covariance.df)[:, 0]])
        return overall

    def criteria() -> tuple[Array, Array]:
        return information(block.log_lik, n, rank + block.family.has_dispersion)

    statistics: dict[str, Callable[[], Array | float]] = {
        "n_obs": lambda: n,
        "n_dropped": lambda: block.totals[:, N_DROPPED],
        "rank": lambda: rank,
        "df_model": lambda: rank - intercept,
        "df_residual": lambda: df,
        "sigma": lambda: block.covariance.scale,
        "dispersion": lambda: block.covariance.scale**2,
        "r_squared": lambda: block.r_squared[1],
        "adj_r_squared": lambda: 1 - (1 - block.r_squared[1]) * (n - intercept) / np.where(df > 0, df, np.nan),
        "within_r_squared": lambda: block.r_squared[0] if block.first_shown else np.nan,
        "f_value": lambda: overall_test()[0],
        "p_value": lambda: overall_test()[1],
        "rss": lambda: length**2,
        "deviance": lambda: block.deviance,
        "null_deviance": lambda: block.null_deviance,
        "log_lik": lambda: block.log_lik,
        "aic": lambda: criteria()[0],
        "bic": lambda: criteria()[1],
        "iterations": lambda: block.iterations,
    }
    status = np.where(block.n_separated > 0, 3, np.where(df == 0, 2, block.solution.is_deficient))
    text = Text(status[:, None], text_array(_FITTED))
    return Table(1, [text if name == "fit_status" else np.reshape(statistics[name](), (-1, 1)) for name in columns])


def unfitted_summary(part: Part, groups: Array, columns: Iterable[str]) -> Table:
    totals = part.index.totals[groups]
    status = part.status[groups, None]
    known: dict[str, Array | Text] = {
        "n_obs": np.where(status == NON_FINITE, np.nan, totals[:, [N_OBS]]),
        "n_dropped": totals[:, [N_DROPPED]],
        "fit_status": Text(status, text_array(STATUSES)),
    }
    return Table(1, [known.get(name, np.array([np.nan])) for name in columns])
