"""Every argument of the table functions."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Argument:
    name: str
    meaning: str
    reader: str  # the function of `calls.arguments` that checks a value
    default: Any = None
    choices: tuple[str, ...] = ()
    is_passed_as_text: bool = False  # by SQL, which has values that Python cannot hold


_SOURCE = (
    "A table, view, CTE or data frame by name; a path or glob; or a query's text. It is read as the calling query sees "
    "it, uncommitted changes included."
)

_FAMILIES = ("gaussian", "binomial", "poisson", "gamma", "quasibinomial", "quasipoisson")
_LINKS = ("identity", "log", "logit", "probit", "cloglog", "inverse")

ARGUMENTS = {
    argument.name: argument
    for argument in (
        Argument(
            "formula",
            "The model, in R's notation. `lm`, `lm_summary`, `lm_wide` and `lm_cv` also take a list.",
            "formula",
        ),
        Argument("formulas", "A list of two or more formulas.", "formulas"),
        Argument("data", _SOURCE, "as_given"),
        Argument("newdata", "The rows to predict for, given like `data`. By default, the fitted rows.", "as_given"),
        Argument("models", "Rows of `lm_fit` or `lm_merge`, given like `data`, in place of fitting.", "as_given"),
        Argument(
            "group_by",
            "A column, an SQL expression as a string with an optional `AS name`, or a list of them. "
            "One model for each group, NULL keys too.",
            "names",
            (),
        ),
        Argument("weights", "Precision weights: a column, or an expression as a string.", "expression"),
        Argument(
            "contrasts",
            "`'treatment'`, `'sum'`, `'helmert'`, `'poly'`, `'sas'` or `'none'`; or by factor, `{channel: 'sum'}`, "
            "where a list of lists is a coding matrix with a row for each level.",
            "contrasts",
            (),
        ),
        Argument("family", "The response's distribution, by default gaussian.", "choice", None, _FAMILIES),
        Argument("link", "By default the family's canonical one.", "choice", None, _LINKS),
        Argument("level", "The confidence level.", "probability", 0.95),
        Argument(
            "se",
            "The kind of standard error: by default classical, or a stored model's own.",
            "choice",
            None,
            ("classical", "HC0", "HC1", "HC2", "HC3", "HAC"),
        ),
        Argument(
            "cluster",
            "A column or SQL expression to cluster the errors by, or a list of two. `'a + b'` is two, and `'a^b'` one, "
            "of the combinations.",
            "clusters",
            (),
        ),
        Argument("prefix", "Put before each computed column's name, where the input has one of them.", "text", ""),
        Argument("type", "Of the sums of squares.", "anova_type", 1, ("1", "2", "3", "I", "II", "III")),
        Argument("hypothesis", "A linear equation in the coefficients' names, or a list of them.", "as_given"),
        Argument("factors", "The factors to give means for, or `[]`.", "names", ()),
        Argument("factor", "The factor whose levels are compared.", "column"),
        Argument("within", "Factors within whose levels the comparisons are made.", "names", ()),
        Argument("adjust", "For the number of comparisons.", "choice", "tukey", ("tukey", "bonferroni", "none")),
        Argument("at", "Where numeric columns are held, as in `{price: 9}` or `{price: [8, 9]}`.", "settings", ()),
        Argument("order_by", "The column or SQL expression that puts the rows in order.", "expression"),
        Argument("lags", "How many earlier values of `order_by` an error may be correlated with.", "count"),
        Argument(
            "folds",
            "The column or SQL expression whose values are held out in turn. By default, each row is.",
            "expression",
        ),
        Argument("span", "A window's length: a number of rows, or an interval.", "span", is_passed_as_text=True),
        Argument("min_obs", "The fewest usable rows that give a window a fit.", "row_count"),
    )
}
