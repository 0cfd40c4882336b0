"""One entry for each table function: its columns, and the statistic that fills them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pyarrow as pa

from ..errors import LmError, brief
from ..inference import anova, coefficients, comparison, hypothesis, inflation, matrix, means, rowwise, summary
from ..inference.table import Table
from ..linalg.lanes import Array
from ..model.block import Block
from ..model.fit import Fit, Part
from ..model.projector import Projector
from ..model.rows import Rows
from .options import Options

_TYPES = {
    "": ("DOUBLE", pa.float64()),
    "int": ("BIGINT", pa.int64()),
    "text": ("VARCHAR", pa.string()),
    "blob": ("BLOB", pa.binary()),
}


@dataclass(frozen=True)
class Function:
    name: str
    signature: str  # the computed columns, with a type from _TYPES unless they are DOUBLE
    # For functions with rows for each model:
    table: Callable[[Block, Options], Table] | None = None
    unfitted: Callable[[Part, Array], Table] | None = None  # by default, one row of NULLs
    prepare: Callable[[Fit, Options], Options] = lambda _, options: options  # raises what is wrong for every group
    stores: bool = False  # whether its one column is the model itself
    labels: Callable[[Options], list[tuple[str, str]]] = lambda _: []  # the names and types of leading columns
    holds_covariates: bool = False  # on a reference grid
    # For functions with rows for each row:
    rowwise: Callable[[Projector, Options], Callable[[Rows], Array | pa.Array]] | None = None
    lists_cells: bool = False  # of the model matrix, in place of one value a column

    @cached_property
    def columns(self) -> dict[str, tuple[str, pa.DataType]]:
        parts = (column.partition(":") for column in self.signature.split())
        return {name: _TYPES[kind] for name, _, kind in parts}

    @cached_property
    def sql_type(self) -> str:
        return f"STRUCT({', '.join(f'{name} {kind}' for name, (kind, _) in self.columns.items())})"

    @cached_property
    def arrow_type(self) -> pa.DataType:
        return pa.struct([(name, kind) for name, (_, kind) in self.columns.items()])

    @property
    def arrow_types(self) -> list[pa.DataType]:
        return [kind for _, kind in self.columns.values()]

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


def _checked_anova(fit: Fit, options: Options) -> Options:
    anova.check_type(fit, options.type)
    return options


def _grid_labels(factors: Iterable[str], options: Options) -> list[tuple[str, str]]:
    lists = [(setting.name, setting.sql_type) for setting in options.at if setting.is_list]
    return [*((name, "VARCHAR") for name in factors), *lists]


_TEST = "t_value p_value conf_low conf_high"

FUNCTIONS = {
    function.name: function
    for function in (
        Function(
            "lm",
            f"term:text estimate std_error {_TEST}",
            lambda block, options: coefficients.coefficient_table(block, options.level),
            unfitted=coefficients.unfitted_coefficients,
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
            prepare=_checked_anova,
        ),
        Function(
            "lm_vcov",
            "term_1:text term_2:text covariance correlation",
            lambda block, _: coefficients.covariance_table(block),
        ),
        Function("lm_vif", "term:text df:int gvif adjusted_gvif", lambda block, _: inflation.inflation_table(block)),
        Function(
            "lm_compare",
            "formula:text df_residual:int rss df:int sum_sq f_value p_value aic bic",
            lambda block, _: comparison.comparison_table(block),
        ),
        Function(
            "lm_hypothesis",
            "df:int df_residual:int sum_sq f_value p_value estimate std_error conf_low conf_high",
            lambda block, options: hypothesis.hypothesis_table(block, options.hypothesis, options.level),
            prepare=lambda fit, options: replace(
                options, hypothesis=hypothesis.read_hypothesis(fit, options.hypothesis)
            ),
        ),
        Function(
            "lm_means",
            "estimate std_error df:int conf_low conf_high",
            lambda block, o: means.means_table(block, o.factors, o.at, o.references[block.part.census], o.level),
            labels=lambda options: _grid_labels(options.factors, options),
            holds_covariates=True,
        ),
        Function(
            "lm_pairs",
            f"level_1:text level_2:text estimate std_error df:int {_TEST}",
            lambda block, o: means.pairs_table(
                block, o.factors[0], o.within, o.at, o.references[block.part.census], o.adjust, o.level
            ),
            labels=lambda options: _grid_labels(options.within, options),
            holds_covariates=True,
        ),
        Function(
            "lm_residuals",
            "fitted residual leverage std_residual student_residual cooks_distance",
            rowwise=lambda projector, _: partial(rowwise.residual_columns, projector),
        ),
        Function(
            "lm_predict",
            "predicted std_error conf_low conf_high pred_low pred_high",
            rowwise=lambda projector, options: rowwise.prediction(projector, options.level, options.se),
        ),
        Function(
            "lm_model_matrix",
            "row_number:int term:text value",
            rowwise=lambda projector, _: matrix.Cells(projector),
            lists_cells=True,
        ),
        Function("lm_rolling", "n_obs:int term:text estimate std_error t_value p_value r_squared"),
        Function("lm_fit", "fit:blob", stores=True),
        Function("lm_merge", "fit:blob", stores=True),
    )
}
