"""The inverse links in standard SQL. Some databases stop at an overflow or an underflow, so none can happen."""

from collections.abc import Callable

from ..errors import LmError

_HAVE_ERFC = ("postgres", "clickhouse")
_MEANS = {
    "identity": "{eta}",
    "inverse": "1e0 / nullif({eta}, 0)",
    "log": "CASE WHEN {eta} < -745 THEN 0e0 WHEN {eta} <= 709.782712893384 THEN exp({eta}) END",
    "logit": "CASE WHEN {eta} < -708 THEN 0e0 WHEN {eta} > 40 THEN 1e0 ELSE 1e0 / (1e0 + exp(-{eta})) END",
    "probit": "CASE WHEN {eta} < -37.5 THEN 0e0 ELSE erfc(-{eta} / 1.4142135623730951e0) / 2e0 END",
    # A small mean would lose its digits in the subtraction, so it has the start of a series.
    "cloglog": "CASE WHEN {eta} < -708 THEN 0e0 WHEN {eta} < -11 THEN exp({eta} - exp({eta}) / 2e0) "
    "WHEN {eta} > 4 THEN 1e0 ELSE 1e0 - exp(-exp({eta})) END",
}


def inverse_link(link: str, dialect: str) -> Callable[[str], str]:
    """From the SQL of the linear predictor to that of the mean."""
    if link == "probit" and dialect not in _HAVE_ERFC:
        raise LmError(
            f"The probit link needs the error function, which to_sql writes only for {' and '.join(_HAVE_ERFC)}. "
            "Use predict(), or fit the logit link."
        )
    return lambda eta: _MEANS[link].format(eta=eta if link == "identity" else f"({eta})")
