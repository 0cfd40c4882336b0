"""Reduces any number of rows, in SQL, to the few thousand points that a panel can show."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from ...kernels.simd import Array
from ..data import Relation
from .tables import numbers

MOST_POINTS = 3000  # drawn one for each row
_GRID = (120, 90)


class Cloud(NamedTuple):
    """Points, each at the mean of the rows that it stands for."""

    x: Array
    y: Array
    rows: Array


def cloud(table: Relation, x: str, y: str) -> Cloud:
    """Every occupied cell of a grid keeps a point, so unlike a sample it loses no outlier."""
    points = table.project(f"{x} AS x, {y} AS y").filter("isfinite(x) AND isfinite(y)")
    count, *ends = points.aggregate("count(*), min(x), max(x), min(y), max(y)").fetchall()[0]
    if count <= MOST_POINTS:
        return Cloud(*numbers(points.project("x, y, 1 AS n")))
    cells = [
        f"floor(({axis} - '{low!r}'::DOUBLE) / '{high - low or 1.0!r}'::DOUBLE * {size})::INTEGER"
        for axis, low, high, size in zip("xy", ends[::2], ends[1::2], _GRID, strict=True)
    ]
    return Cloud(*numbers(points.aggregate("avg(x), avg(y), count(*) AS n", ", ".join(cells)).order("n ASC")))


def normal_scores(ranks: Array, count: int) -> Array:
    """R's qnorm(ppoints(count))[ranks]."""
    offset = 3 / 8 if count <= 10 else 1 / 2
    return np.asarray(ndtri((ranks - offset) / (count + 1 - 2 * offset)))


def spread_ranks(count: int) -> Array:
    """Ranks from 1 that are evenly spaced in normal scores, which keeps every row of the far tails."""
    if count <= MOST_POINTS:
        return np.arange(1, count + 1)
    end = -normal_scores(np.array(1), count)
    return np.unique(np.rint(ndtr(np.linspace(-end, end, 1000)) * count + 0.5).astype(np.int64))


def at_ranks(table: Relation, columns: str, order: str, ranks: Array) -> list[Array]:
    """The place, and then `columns`, of the rows that have these places when sorted."""
    ranked = table.project(f"row_number() OVER (ORDER BY {order} ASC) AS place, {columns}")
    return numbers(ranked.filter(f"place IN (SELECT unnest({ranks.tolist()}::BIGINT[]))").order("place ASC"))


def trend(points: Cloud, span: float = 2 / 3) -> tuple[Array, Array]:
    """Local linear regression with tricube weights, as in lowess but with no robustness steps."""
    grid = np.unique(np.quantile(points.x, np.linspace(0, 1, 50), method="nearest"))
    fitted = []
    for at in grid:
        gap = points.x - at
        nearest = np.argsort(np.abs(gap))
        reach = abs(gap[nearest[np.searchsorted(np.cumsum(points.rows[nearest]), span * points.rows.sum())]])
        gap = gap / reach if reach else np.sign(gap)
        weight = points.rows * np.clip(1 - np.abs(gap) ** 3, 0, None) ** 3
        centre = np.average(gap, weights=weight)
        level = np.average(points.y, weights=weight)
        spread = np.average((gap - centre) ** 2, weights=weight)
        slope = np.average((gap - centre) * points.y, weights=weight) / spread if spread > 1e-6 else 0.0
        fitted.append(level - slope * centre)
    return grid, np.array(fitted)
