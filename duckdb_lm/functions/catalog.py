"""One entry for each table function: its columns, and the statistic that fills them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import pyarrow as pa

from ..errors import LmError, brief
from ..inference import anova, coefficients, rowwise, summary
from ..inference.table import Table
from ..linalg.lanes import Array
from ..model.fit import Block, Fit, Part
from ..model.projector import Projector
from ..model.rows import Rows
from .options import Options

_TYPES = {"": ("DOUBLE", pa.float64()), "int": ("BIGINT", pa.int64()), "text": ("VARCHAR", pa.string()), "blob": ("BLOB", pa.binary())}


@dataclass(frozen=True)
class Function:
    name: str
    signature: str  # the computed columns, with a type from _TYPES unless they are DOUBLE
    # For functions with rows for each model:
    table: Callable[[Block, Options], Table] | None = None
    unfitted: Callable[[Part, Array], Table] | None = None  # by default, one row of NULLs
    check: Callable[[Fit, Options], None] | None = None  # raises what is wrong for every group
    labels: Callable[[Options], tuple[str, ...]] = lambda _: ()  # columns of text that come before the rest
    # For functions with rows for each row:
    rowwise: Callable[[Projector, Options], Callable[[Rows], list[Array]]] | None = None

    @cached_property
    def columns(self) -> dict[str, tuple[str, pa.DataType]]:
        parts = (column.partition(":") for column in self.signature.split())
        return {name: _TYPES[kind] for name, _, kind in parts}

    @cached_property
    def sql_type(self) -> str:
        return f"STRUCT({', '.join(f'{name} {kind}' for name, (kind, _) in self.columns.items())})"

    def names(self, taken: Iterable[str], options: Options) -> list[str]:
        """The computed columns' names, which must differ from those of the columns before them."""
        names = [options.prefix + name for name in self.columns]
        lowered = [name.lower() for name in taken]
        for name in names:
            if name.lower() in lowered:
                raise LmError(
                    f"{self.name} adds a column {brief(name)}, and there already is one of that name. "
                    f"Tell them apart with prefix := '{'new_' if options.prefix == 'lm_' else 'lm_'}'."
                )
        for position, name in enumerate(lowered):
            if name in lowered[:position]:
                raise LmError(f"The result would have two columns named {brief(name)}. Name it only once.")
        return names


_TEST = "t_value p_value conf_low conf_high"

FUNCTIONS = {
    function.name: function
    for function in (
        Function(
            "lm",
            f"term:text estimate std_error {_TEST}",
            lambda block, options: coefficients.coefficient_table(block, options.level),
        ),
        Function(
            "lm_summary",
            "n_obs:int n_dropped:int rank:int df_model:int df_residual:int sigma r_squared adj_r_squared "
            "f_value p_value rss log_lik aic bic within_r_squared fit_status:text",
            lambda block, _: summary.summary_table(block),
            unfitted=summary.unfitted_summary,
        ),
        Function(
            "lm_anova",
            "term:text df:int sum_sq mean_sq f_value p_value",
            lambda block, options: anova.anova_table(block, options.type),
        ),
        Function(
            "lm_residuals",
            "fitted residual leverage std_residual student_residual cooks_distance",
            rowwise=lambda projector, _: partial(rowwise.residual_columns, projector),
        ),
    )
}
