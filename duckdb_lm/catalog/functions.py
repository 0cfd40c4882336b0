"""Every table function. Its macro, its checks, `duckdb_functions()` and the manual's reference come from its entry."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..errors import LmError
from .kinds import ERROR_USES, Need, Trait, Use

_SQL_TYPES = {"": "DOUBLE", "int": "BIGINT", "text": "VARCHAR", "blob": "BLOB", "map": "MAP(VARCHAR, DOUBLE)"}


@dataclass(frozen=True)
class Function:
    """Code is named by its place in the package, and imported when it is first called.

    A `statistic` gets the call's arguments that its parameters name. By default the `recipe` fits the models or loads
    them, and calls the statistic on each block of groups.
    """

    name: str
    description: str
    row: str  # what the result has a row for
    signature: str  # the arguments in their order; those that must be given end with !
    computed: str  # the columns, each with a type from _SQL_TYPES unless it is DOUBLE
    example: str
    uses: tuple[Use, ...] = ()  # what it needs of a model
    statistic: str = ""
    recipe: str = "calls.recipes.models.tabulate"
    unfitted: str = ""  # the rows of groups that have no fit; by default one row of NULLs
    leading: str = ""  # what comes before the computed columns, in words, if not the group keys alone
    takes_list: bool = False  # whether `formula` may be a list, of which each is fitted as if alone
    uses_order: bool = False  # whether order_by and lags mean something to it without HAC errors
    is_per_row: bool = False  # whether it is computed for each row of an input
    lists_rows: bool = False  # whether such an input row gives many
    stores: bool = False  # whether it writes the models out

    @cached_property
    def arguments(self) -> tuple[str, ...]:
        return tuple(name.rstrip("!") for name in self.signature.split())

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(name[:-1] for name in self.signature.split() if name.endswith("!"))

    @cached_property
    def columns(self) -> dict[str, str]:
        """Each computed column's SQL type."""
        parts = (column.partition(":") for column in self.computed.split())
        return {name: _SQL_TYPES[kind] for name, _, kind in parts}

    def check(self, traits: Trait, arguments: Mapping[str, Any] | None = None) -> None:
        """Refuses a model that lacks what this function needs, with these arguments if they are given."""
        for use in (*ERROR_USES, *self.uses):
            if use.is_made_by(arguments or {}) and (refusal := use.refusal(self.name, traits)):
                raise LmError(refusal)

    @cached_property
    def row_type(self) -> str:
        return "STRUCT({})".format(", ".join(f'"{name}" {kind}' for name, kind in self.columns.items()))


_FITTING = "group_by weights contrasts"
_GENERALISED = f"family link {_FITTING}"
_HAC = "order_by lags"
_SQUARES = Use((Need.SUMS_OF_SQUARES,))
_COMPARABLE = Use(
    (Need.CLASSICAL_ERRORS,), advice="Test the added terms with lm_hypothesis, or leave out se and cluster."
)
_CODED = Use((Need.CODED_FACTORS,))
_UNABSORBED = Use((Need.COLUMNS,))
_ONE_STAGE = Use((Need.ONE_STAGE,), advice="Fit it without them, or as a linear model.")
_TEST = "t_value p_value conf_low conf_high"

FUNCTIONS = {
    function.name: function
    for function in (
        Function(
            "lm",
            "The coefficients of a linear model, with their errors, tests and intervals.",
            row="coefficient",
            signature=f"formula data {_FITTING} level se cluster models prefix {_HAC}",
            computed=f"term:text estimate std_error {_TEST}",
            example="lm('log(units) ~ log(price) + channel', 'sales', group_by := 'store')",
            statistic="inference.coefficients.coefficient_table",
            unfitted="inference.coefficients.unfitted_coefficients",
            takes_list=True,
        ),
        Function(
            "lm_summary",
            "The counts, R-squared, overall F test and information criteria of a linear model.",
            row="model",
            signature=f"formula data {_FITTING} models prefix se cluster {_HAC}",
            computed="n_obs:int n_dropped:int rank:int df_model:int df_residual:int sigma r_squared adj_r_squared "
            "f_value p_value rss log_lik aic bic within_r_squared fit_status:text",
            example="lm_summary('units ~ price', 'sales', group_by := 'store')",
            statistic="inference.summary.summary_table",
            unfitted="inference.summary.unfitted_summary",
            takes_list=True,
        ),
        Function(
            "lm_wide",
            "A linear model in one row, with its coefficients as maps by term.",
            row="model",
            signature=f"formula data {_FITTING} se cluster models prefix {_HAC}",
            computed="n_obs:int r_squared sigma fit_status:text estimate:map std_error:map p_value:map",
            example="lm_wide('log(units) ~ log(price)', 'sales', group_by := 'store')",
            recipe="calls.recipes.models.widen",
            takes_list=True,
        ),
        Function(
            "lm_anova",
            "The analysis of variance of a linear model, of Type I, II or III.",
            row="term, then `Residuals`",
            signature=f"formula data type {_FITTING} models prefix se cluster {_HAC}",
            computed="term:text df:int sum_sq mean_sq f_value p_value",
            example="lm_anova('units ~ price * channel', 'sales', type := 2)",
            statistic="inference.anova.anova_table",
            uses=(
                _SQUARES,
                Use((Need.CLASSICAL_ERRORS,), "Type I {}", "type", (1,), "Use type := 2 or type := 3, for Wald tests."),
            ),
        ),
        Function(
            "lm_vcov",
            "The covariances and correlations of a linear model's coefficients.",
            row="pair of coefficients",
            signature=f"formula data {_FITTING} se cluster models prefix {_HAC}",
            computed="term_1:text term_2:text covariance correlation",
            example="lm_vcov('units ~ price', 'sales', se := 'HC3')",
            statistic="inference.coefficients.covariance_table",
        ),
        Function(
            "lm_vif",
            "The generalised variance inflation factor of each term of a linear model.",
            row="term",
            signature=f"formula data {_FITTING} models prefix",
            computed="term:text df:int gvif adjusted_gvif",
            example="lm_vif('units ~ price + channel', 'sales')",
            statistic="inference.inflation.inflation_table",
        ),
        Function(
            "lm_effects",
            "The effect of every level of each term of a linear model, with omitted and absorbed levels.",
            row="level of each term",
            signature=f"formula data {_FITTING} se cluster models prefix {_HAC}",
            computed="term:text level:text estimate std_error",
            example="lm_effects('units ~ price + channel', 'sales', contrasts := 'sum')",
            recipe="calls.recipes.models.list_effects",
        ),
        Function(
            "lm_qr",
            "The triangle R in the QR decomposition of a linear model's weighted columns and response.",
            row="entry of the triangle",
            signature=f"formula data {_FITTING} models prefix",
            computed="term_1:text term_2:text value",
            example="lm_qr('units ~ price + channel', 'sales')",
            statistic="inference.coefficients.triangle_table",
        ),
        Function(
            "lm_compare",
            "F tests between linear models, each against the one before.",
            row="formula",
            signature=f"formulas data {_FITTING} prefix",
            computed="formula:text df_residual:int rss df:int sum_sq f_value p_value aic bic",
            example="lm_compare(['units ~ price', 'units ~ price + channel'], 'sales')",
            uses=(_SQUARES, _COMPARABLE),
            statistic="inference.comparison.comparison_table",
        ),
        Function(
            "lm_hypothesis",
            "A test of linear equations in a linear model's coefficients.",
            row="model",
            signature=f"formula data hypothesis! {_FITTING} level se cluster models prefix {_HAC}",
            computed="df:int df_residual:int sum_sq f_value p_value estimate std_error conf_low conf_high",
            example="lm_hypothesis('units ~ price + channel', 'sales', 'channelshop = channelweb')",
            statistic="inference.hypothesis.hypothesis_table",
            recipe="calls.recipes.models.test_hypothesis",
        ),
        Function(
            "lm_means",
            "The estimated marginal means of a linear model.",
            row="combination of levels",
            signature=f"formula data factors! at {_FITTING} level se cluster models prefix {_HAC}",
            computed="estimate std_error df:int conf_low conf_high",
            example="lm_means('units ~ log(price) + channel', 'sales', 'channel', at := {price: 8})",
            uses=(_CODED, Use((Need.LEVEL_ERRORS,))),
            statistic="inference.means.means_table",
            recipe="calls.recipes.means.estimate_means",
            leading="the factors, each list in `at`",
        ),
        Function(
            "lm_pairs",
            "The differences between a factor's marginal means, with adjusted p-values.",
            row="pair of levels",
            signature=f"formula data factor! within adjust at {_FITTING} level se cluster models prefix {_HAC}",
            computed=f"level_1:text level_2:text estimate std_error df:int {_TEST}",
            example="lm_pairs('units ~ channel * factor(store)', 'sales', 'channel', within := 'store')",
            uses=(_CODED,),
            statistic="inference.means.pairs_table",
            recipe="calls.recipes.means.compare_means",
            leading="the `within` factors, each list in `at`",
        ),
        Function(
            "lm_checks",
            "Tests of a linear model's residuals: constant variance, curvature, normality and serial correlation. "
            "Or tests of its instruments.",
            row="test",
            signature=f"formula data order_by lags {_FITTING} se cluster models prefix",
            computed="test:text term:text statistic df:int df_residual:int p_value",
            example="lm_checks('units ~ price', 'sales', order_by := 'day')",
            uses=(
                Use(
                    (Need.ROWS, Need.CLASSICAL_ERRORS, Need.EQUAL_WEIGHTS, Need.LEVERAGES),
                    "{} of residuals",
                    unless=Trait.INSTRUMENTED,
                ),
                Use((Need.ROWS,), "{} of instruments with robust errors", only=Trait.INSTRUMENTED | Trait.ROBUST),
            ),
            recipe="calls.recipes.checks.check",
            uses_order=True,
        ),
        Function(
            "lm_cv",
            "The errors of one linear model or several in rows that were held out: by folds, or one at a time.",
            row="formula",
            signature=f"formula data folds {_FITTING} prefix",
            computed="formula:text n_obs:int rmse mae r_squared",
            example="lm_cv(['units ~ price', 'units ~ price + channel'], 'sales', folds := 'store')",
            uses=(Use((Need.LEVERAGES,), "{} without folds", "folds", (None,), "Give folds."),),
            recipe="calls.recipes.validation.cross_validate",
            takes_list=True,
        ),
        Function(
            "lm_residuals",
            "Each row with its fitted value, residual and influence in a linear model.",
            row="input row",
            signature=f"formula data {_FITTING} models prefix",
            computed="fitted residual leverage std_residual student_residual cooks_distance",
            example="lm_residuals('units ~ price', 'sales')",
            statistic="inference.rowwise.Residuals",
            recipe="calls.recipes.rows.diagnose",
            leading="the input's",
            is_per_row=True,
        ),
        Function(
            "lm_predict",
            "Each new row with a linear model's prediction and its intervals.",
            row="row of `newdata`",
            signature=f"formula data newdata {_FITTING} level models prefix se cluster {_HAC}",
            computed="predicted std_error conf_low conf_high pred_low pred_high",
            example="lm_predict('units ~ price', 'sales', newdata := 'SELECT 12 AS price')",
            statistic="inference.rowwise.Prediction",
            recipe="calls.recipes.rows.predict",
            leading="its own",
            is_per_row=True,
        ),
        Function(
            "lm_model_matrix",
            "The model matrix of a formula, as one row for each of its entries.",
            row="entry of X",
            signature=f"formula data {_FITTING} models prefix",
            computed="row_number:int term:text value",
            example="lm_model_matrix('~ price + channel', 'sales')",
            uses=(_UNABSORBED,),
            statistic="inference.rowwise.MatrixEntries",
            recipe="calls.recipes.rows.expand",
            is_per_row=True,
            lists_rows=True,
        ),
        Function(
            "lm_rolling",
            "The coefficients of a linear model in each row's rolling or expanding window.",
            row="row and coefficient",
            signature=f"formula data order_by! span min_obs {_FITTING} prefix",
            computed="n_obs:int term:text estimate std_error t_value p_value r_squared",
            example="lm_rolling('units ~ price', 'sales', order_by := 'day', span := INTERVAL 30 DAY)",
            uses=(
                Use(
                    (Need.COLUMNS,),
                    advice="Use group_by for a fit in each level, or with few levels factor(f) for | f.",
                ),
                Use((Need.ONE_STAGE, Need.CLASSICAL_ERRORS)),
            ),
            recipe="calls.recipes.rolling.roll",
            leading="the `order_by` column",
        ),
        Function(
            "lm_sql",
            "A linear model's prediction as one expression of the source's columns, for plain DuckDB.",
            row="model",
            signature=f"formula data {_FITTING} newdata models prefix",
            computed="expression:text",
            example="lm_sql('units ~ log(price) + channel', 'sales')",
            recipe="calls.recipes.scoring.write_sql",
        ),
        Function(
            "lm_fit",
            "A linear model as a BLOB, with the errors that it was fitted with, to store or merge.",
            row="model",
            signature=f"formula data {_FITTING} prefix se cluster {_HAC}",
            computed="fit:blob",
            example="lm_fit('units ~ price', 'sales', group_by := ['store', 'channel'])",
            recipe="calls.recipes.models.store",
            stores=True,
        ),
        Function(
            "lm_merge",
            "Stored linear models merged, as if fitted on all their rows together.",
            row="model",
            signature="models! group_by prefix",
            computed="fit:blob",
            example="lm_merge('fits', group_by := 'store')",
            uses=(Use((Need.ONE_STATE,)),),
            recipe="calls.recipes.models.store",
            stores=True,
        ),
        Function(
            "glm",
            "The coefficients of a generalised linear model, with their errors, Wald tests and intervals.",
            row="coefficient",
            signature=f"formula data {_GENERALISED} level se cluster prefix",
            computed="term:text estimate std_error statistic p_value conf_low conf_high",
            example="glm('units > 70 ~ channel', 'sales', family := 'binomial', group_by := 'store')",
            uses=(_UNABSORBED, _ONE_STAGE),
            statistic="inference.coefficients.coefficient_table",
            unfitted="inference.coefficients.unfitted_coefficients",
        ),
        Function(
            "glm_summary",
            "The counts, deviances, dispersion and information criteria of a generalised linear model.",
            row="model",
            signature=f"formula data {_GENERALISED} prefix",
            computed="n_obs:int n_dropped:int rank:int df_residual:int deviance null_deviance dispersion log_lik aic "
            "bic iterations:int fit_status:text",
            example="glm_summary('units ~ price', 'sales', family := 'gamma', link := 'log')",
            uses=(_UNABSORBED, _ONE_STAGE),
            statistic="inference.summary.summary_table",
            recipe="calls.recipes.models.summarise_likelihood",
            unfitted="inference.summary.unfitted_summary",
        ),
        Function(
            "glm_compare",
            "Tests of the deviance between generalised linear models, each against the one before.",
            row="formula",
            signature=f"formulas data {_GENERALISED} prefix",
            computed="formula:text df_residual:int deviance df:int statistic p_value aic bic",
            example="glm_compare(['units ~ price', 'units ~ price + channel'], 'sales', family := 'quasipoisson')",
            uses=(
                _UNABSORBED,
                _ONE_STAGE,
                Use((Need.CLASSICAL_ERRORS,), advice="Read the Wald tests of glm, or leave out se and cluster."),
            ),
            recipe="calls.recipes.models.compare_deviances",
        ),
        Function(
            "glm_residuals",
            "Each row with its fitted mean, residuals and influence in a generalised linear model.",
            row="input row",
            signature=f"formula data {_GENERALISED} prefix",
            computed="fitted linear_predictor residual deviance_residual pearson_residual leverage cooks_distance",
            example="glm_residuals('units ~ price', 'sales', family := 'quasipoisson')",
            uses=(_UNABSORBED, _ONE_STAGE),
            statistic="inference.rowwise.DevianceResiduals",
            recipe="calls.recipes.rows.diagnose",
            leading="the input's",
            is_per_row=True,
        ),
        Function(
            "glm_predict",
            "Each new row with a generalised linear model's mean and its interval.",
            row="row of `newdata`",
            signature=f"formula data family newdata link {_FITTING} level se cluster prefix",
            computed="predicted linear_predictor std_error conf_low conf_high",
            example="glm_predict('units ~ price', 'sales', family := 'gamma', newdata := 'SELECT 12 AS price')",
            uses=(_UNABSORBED, _ONE_STAGE),
            statistic="inference.rowwise.MeanPrediction",
            recipe="calls.recipes.rows.predict",
            leading="its own",
            is_per_row=True,
        ),
    )
}
