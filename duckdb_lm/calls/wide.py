"""The rows of `lm_wide`: a model's summary, and its coefficients as maps by term."""

import numpy as np
import pyarrow as pa

from ..catalog.functions import FUNCTIONS
from ..errors import LmError, shorten
from ..inference.estimates import coefficients, t_test
from ..inference.summary import summary_table, unfitted_summary
from ..inference.table import Table
from ..kernels.simd import Array
from ..model.block import Block
from ..model.fit import Fit, Part
from ..model.names import Text, coefficient_names
from .arrays import Chunk, flatten, to_arrow
from .results import arrow_types

_SUMMARY = FUNCTIONS["lm_summary"]
_PLACES = [list(_SUMMARY.columns).index(name) for name in ("n_obs", "r_squared", "sigma", "fit_status")]


def wide_rows(fit: Fit, part: Part, groups: Array, counts: tuple[int, ...] | None) -> tuple[Array, Chunk]:
    kinds = arrow_types(FUNCTIONS["lm_wide"])
    if counts is None:
        summary = unfitted_summary(part, groups)
        maps = [pa.nulls(len(groups), kind) for kind in kinds[len(_PLACES) :]]
    else:
        block = Block(fit, part, groups, counts)
        summary = summary_table(block)
        maps = _maps(block)
    owner, columns = flatten(Table(1, [summary.columns[k] for k in _PLACES]), len(groups), kinds[: len(_PLACES)])
    return owner, columns + maps


def _maps(block: Block) -> Chunk:
    shown = slice(block.first_shown, None)
    found = coefficients(block).pick(shown)
    names = coefficient_names(block).pick(shown)
    _check_distinct(names)
    _, p_value = t_test(found.value, found.std_error, found.df)
    groups, width = found.value.shape
    table = Table(width, [names, found.value, found.std_error, p_value])
    _, (terms, *numbers) = flatten(table, groups, [pa.string(), *[pa.float64()] * 3])
    offsets = to_arrow(np.arange(groups + 1) * width, pa.int64()).cast(pa.int32())
    return [pa.MapArray.from_arrays(offsets, terms, values) for values in numbers]


def _check_distinct(names: Text) -> None:
    codes = np.atleast_2d(names.codes)
    if not codes.size:
        return
    texts = names.values.to_pylist()
    _, firsts = np.unique(codes[:, 0], return_index=True)  # groups that agree in one code agree in all
    for own in codes[firsts].tolist():
        seen = set()
        for name in (texts[code] for code in own):
            if name in seen:
                raise LmError(
                    f"Two coefficients of one model are named {shorten(name)}, and a map holds each name once. "
                    "Rename a column, write a factor as factor(f), or use lm, which has a row for each."
                )
            seen.add(name)
