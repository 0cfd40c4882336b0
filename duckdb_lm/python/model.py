"""The Python interface: fit once, then ask for any table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import duckdb

from ..calls.arguments import read_argument, read_arguments, request_of
from ..calls.stored import model_keys
from ..catalog.functions import FUNCTIONS
from ..errors import LmError, listing
from ..inference.hypothesis import of_matrix
from ..model.block import have_same_rows
from . import scoring
from .data import Connection, Relation, as_data, open_data, relation_of
from .display import as_html, as_text
from .fitted import Fitted
from .frames import enum_columns, with_enums
from .relations import wide_matrix

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None


def lm(
    formula: str,
    data: Any,
    *,
    group_by: Names = None,
    weights: str | None = None,
    contrasts: str | Mapping[str, Any] | None = None,
    se: str | None = None,
    cluster: Names = None,
    order_by: str | None = None,
    lags: int | None = None,
    con: Connection | None = None,
) -> "LinearModel":
    """Fits a model, or one for each group. The arguments are those of the SQL function `lm`.

    `data` is a relation, a pandas or Polars data frame, an Arrow table, or text as in SQL: a name, a
    path or a query. Text is read on `con`, and results are relations on it. The default is DuckDB's own.
    """
    given = {
        "formula": formula,
        "group_by": group_by,
        "weights": weights,
        "contrasts": contrasts,
        "se": se,
        "cluster": cluster,
        "order_by": order_by,
        "lags": lags,
    }
    arguments = read_arguments(FUNCTIONS["lm"], given)
    con = con or duckdb.default_connection()
    return LinearModel(Fitted.of(request_of(arguments), open_data(data, con), con, arguments["se"]))


def load(
    models: Any, formula: str | None = None, *, weights: str | None = None, con: Connection | None = None
) -> "LinearModel":
    """Opens the rows of `lm_fit`, `lm_merge` or `LinearModel.save`: a path, name, query, relation or table.

    Stored text is never run, so reading rows needs `formula`, and any `weights`, again. Models with
    the same keys are merged.
    """
    con = con or duckdb.default_connection()
    data = open_data(models, con, "models")
    given = {"formula": formula, "weights": weights, "group_by": model_keys(data.schema), "models": data}
    return LinearModel(Fitted.loaded(request_of(read_arguments(FUNCTIONS["lm"], given)), data, con))


class LinearModel:
    """A fitted model, or one for each group. Methods return the columns of the SQL function that they name."""

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        rows = fitted.models.input
        self._enums = enum_columns(rows.schema, rows.scan) if rows else {}

    @property
    def formula(self) -> str:
        return self._fitted.formula

    @property
    def group_by(self) -> list[str]:
        return self._fitted.group_by

    @property
    def n_groups(self) -> int:
        """How many models there are: 1 without `group_by`."""
        return self._fitted.n_groups

    @property
    def weights(self) -> str | None:
        return self._fitted.request.weights

    @property
    def errors(self) -> str:
        """The kind of standard error that results have by default, in words."""
        return self._fitted.kind_of_errors

    def __repr__(self) -> str:
        return as_text(self._fitted)

    def _repr_html_(self) -> str:
        return as_html(self._fitted)

    def coefficients(self, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`lm`"""
        return self._fitted.table("lm", se=se, level=level, prefix=prefix)

    def summary(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_summary`"""
        return self._fitted.table("lm_summary", se=se, prefix=prefix)

    def anova(self, type: int | str = 1, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_anova`"""
        return self._fitted.table("lm_anova", se=se, type=type, prefix=prefix)

    def vcov(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_vcov`"""
        return self._fitted.table("lm_vcov", se=se, prefix=prefix)

    def vif(self, *, prefix: str = "") -> Relation:
        """`lm_vif`"""
        return self._fitted.table("lm_vif", prefix=prefix)

    def effects(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_effects`"""
        return self._fitted.table("lm_effects", se=se, prefix=prefix)

    def qr(self, *, prefix: str = "") -> Relation:
        """`lm_qr`"""
        return self._fitted.table("lm_qr", prefix=prefix)

    def hypothesis(
        self, hypothesis: Any, c: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = ""
    ) -> Relation:
        """`lm_hypothesis`, for equations or for the matrix L and the vector c of Lb = c."""
        is_text = isinstance(hypothesis, str) or all(isinstance(each, str) for each in hypothesis)
        if is_text and c is not None:
            raise LmError("c goes with a matrix L. In an equation, write the constant after the equals sign.")
        hypothesis = hypothesis if is_text else of_matrix(hypothesis, c)
        return self._fitted.table("lm_hypothesis", se=se, hypothesis=hypothesis, level=level, prefix=prefix)

    def means(
        self,
        factors: Names,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        se: str | None = None,
        prefix: str = "",
    ) -> Relation:
        """`lm_means`"""
        return self._fitted.table("lm_means", se=se, factors=factors, at=at, level=level, prefix=prefix)

    def pairs(
        self, factor: str, *, within: Names = None, adjust: str = "tukey", at: Mapping[str, Any] | None = None,
        level: float = 0.95, se: str | None = None, prefix: str = "",
    ) -> Relation:  # fmt: skip
        """`lm_pairs`"""
        given = {"factor": factor, "within": within, "adjust": adjust, "at": at, "level": level, "prefix": prefix}
        return self._fitted.table("lm_pairs", se=se, **given)

    def checks(
        self, order_by: str | None = None, lags: int | None = None, *, se: str | None = None, prefix: str = ""
    ) -> Relation:
        """`lm_checks`. It reads the data again. Only the tests of instruments use the model's robust errors."""
        fitted = self._fitted
        se = se or (fitted.se if fitted.fit.parts and fitted.fit.parts[0].spec.instrumented else None)
        return fitted.table("lm_checks", order_by=order_by, lags=lags, se=se, prefix=prefix)

    def compare(self, *others: "str | LinearModel | Sequence[str]", prefix: str = "") -> Relation:
        """`lm_compare`, of this model and then the others. It reads the data again, for the rows complete in all."""
        listed = [each for other in others for each in ([other] if isinstance(other, str | LinearModel) else other)]
        models = [self, *(each for each in listed if isinstance(each, LinearModel))]
        for model in models:
            model._require_classical("compare", "Test the added terms with hypothesis() or anova(type=2).")
        if len(models) > 1:
            for model in models:
                self._require_comparable(model, "compare")
        data = self._fitted.data("compare")
        formulas = [each if isinstance(each, str) else each._fitted.request.formulas[0] for each in (self, *listed)]
        return self._fitted.table("lm_compare", formulas=formulas, data=data, prefix=prefix)

    def cv(self, *others: "str | LinearModel | Sequence[str]", folds: str | None = None, prefix: str = "") -> Relation:
        """`lm_cv`, of this model and then the others. It reads the data again."""
        data = self._fitted.data("cv")
        listed = [each for other in others for each in ([other] if isinstance(other, str | LinearModel) else other)]
        for each in listed:
            if isinstance(each, LinearModel):
                self._require_comparable(each, "cv")
        formulas = [each if isinstance(each, str) else each._fitted.request.formulas[0] for each in (self, *listed)]
        return self._fitted.table("lm_cv", formula=formulas, data=data, folds=folds, prefix=prefix)

    def rolling(self, order_by: str, span: Any = None, *, min_obs: int | None = None, prefix: str = "") -> Relation:
        """`lm_rolling`. `span` is a number of rows, a timedelta, or an interval's text such as '1 month'."""
        self._require_classical("rolling", "For classical ones, fit it without se and cluster.")
        data = self._fitted.data("rolling")
        return self._fitted.table("lm_rolling", data=data, order_by=order_by, span=span, min_obs=min_obs, prefix=prefix)

    def residuals(self, data: Any = None, *, columns: Sequence[str] | None = None, prefix: str = "") -> Relation:
        """`lm_residuals`, for the fitted rows, which are read again, or for `data`. `columns` limits the input's."""
        return self._fitted.input_rows("lm_residuals", data, columns, prefix=prefix)

    def predict(self, newdata: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_predict`"""
        return self._fitted.input_rows("lm_predict", newdata, level=level, se=se, prefix=prefix)

    def sql(self, newdata: Any = None, *, prefix: str = "") -> Relation:
        """`lm_sql`. `newdata` shows the columns' types, which a stored model may not have recorded."""
        return scoring.expressions(self._fitted, newdata, prefix)

    def to_sql(self, table: str, dialect: str = "duckdb", *, newdata: Any = None) -> str:
        """A SELECT of a table's columns and `predicted`, in one of sqlglot's dialects. `newdata` is as in `sql`."""
        return scoring.select(self._fitted, table, dialect, newdata)

    def model_matrix(self, data: Any = None) -> Relation:
        """`lm_model_matrix`, but wide: any group keys, `row_number`, and a column for each coefficient."""
        fitted = self._fitted
        entries = fitted.input_rows("lm_model_matrix", data, prefix=fitted.prefix())
        return wide_matrix(fitted.con, entries, fitted.fit, fitted.models.keys)

    def models(self, *, prefix: str = "") -> Relation:
        """`lm_fit`: the keys, and each model as a BLOB."""
        self._require_classical("A stored model", "Store coefficients() and vcov(), or fit it without se and cluster.")
        return self._fitted.table("lm_fit", prefix=prefix)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes `models()` as a Parquet file, for `duckdb_lm.load` or `models :=`."""
        self.models().write_parquet(fspath(path))

    def merge(self, *others: "LinearModel", group_by: Names = None) -> "LinearModel":
        """A new model, as if fitted on the rows of all. `group_by` keeps only some keys, and `[]` none."""
        names = self.group_by if group_by is None else read_argument("group_by", group_by)
        if any(model._fitted.se != "classical" for model in (self, *others)):
            raise LmError("se and cluster need a second pass over the rows, so models that have them cannot be merged.")
        if group_by is None and not all(_are_same(other.group_by, names) for other in others):
            raise LmError(f"These models have different keys. Say which to keep, with group_by: {listing(names)}.")
        return LinearModel(self._fitted.merged([other._fitted for other in others], names))

    def update(self, more_rows: Any) -> "LinearModel":
        """Takes more rows into this model, and returns it."""
        fitted = self._fitted
        source = open_data(more_rows, fitted.con).source
        data = as_data(with_enums(relation_of(source), self._enums), "data", source.is_steady, source.csv_path)
        part = Fitted.of(fitted.request_for_rows("update"), data, fitted.con, may_be_empty=True)
        self._fitted = self.merge(LinearModel(part))._fitted
        return self

    def plot(self, *, group: Any = None, label: str | None = None, extremes: int = 3, data: Any = None) -> "Figure":
        """R's four diagnostic plots, of the fitted rows or of `data`.

        A grouped fit needs `group`: a key's value, or a tuple or dict for several keys or a NULL one. The
        `extremes` most extreme rows of each panel are named by the column `label`, or by their place in the input.
        """
        from .plot import plot_diagnostics

        return plot_diagnostics(self._fitted, group, label, extremes, data)

    def plot_coefficients(self, terms: Names = None, *, level: float = 0.95, se: str | None = None) -> "Figure":
        """Estimates and intervals, by default of all but the intercept. A grouped fit has a panel for each term.

        Without `terms`, a model with i() and up to 12 groups is drawn as an event study of each such term.
        """
        from .plot import plot_coefficients

        return plot_coefficients(self._fitted, terms, level, se)

    def plot_interaction(
        self, factor: str, by: str, *, group: Any = None, at: Mapping[str, Any] | None = None,
        level: float = 0.95, se: str | None = None,
    ) -> "Figure":  # fmt: skip
        """`means` across the levels of `factor`, with a line for each level of `by`. `group` is as in `plot`."""
        from .plot import plot_means

        return plot_means(self._fitted, factor, by, group, at, level, se)

    def plot_means(
        self, factor: str, *, group: Any = None, at: Mapping[str, Any] | None = None, level: float = 0.95,
        se: str | None = None,
    ) -> "Figure":  # fmt: skip
        """`means` of one factor, with their intervals."""
        from .plot import plot_means

        return plot_means(self._fitted, factor, None, group, at, level, se)

    def plot_fit(
        self, x: str, by: str | None = None, *, group: Any = None, level: float = 0.95, se: str | None = None,
        data: Any = None,
    ) -> "Figure":  # fmt: skip
        """The data along the column `x`, with the fitted curve and its band for each level of `by`.

        Other predictors are held at their median or commonest level. `by` may be a grouped fit's only key.
        """
        from .plot import plot_fit

        return plot_fit(self._fitted, x, by, group, level, se, data)

    def plot_residuals(self, against: str, *, group: Any = None, data: Any = None) -> "Figure":
        """Residuals against any column. For a number or a time, also their autocorrelation in its order."""
        from .plot import plot_residuals

        return plot_residuals(self._fitted, against, group, data)

    def plot_added(self, terms: Names = None, *, group: Any = None, data: Any = None) -> "Figure":
        """Added-variable plots of these coefficients, by default of all but the intercept."""
        from .plot import plot_added

        return plot_added(self._fitted, terms, group, data)

    def _require_classical(self, purpose: str, advice: str) -> None:
        if self._fitted.se != "classical":
            raise LmError(f"{purpose} cannot use this model's robust standard errors ({self.errors}). {advice}")

    def _require_comparable(self, other: "LinearModel", purpose: str) -> None:
        """Refuses a model that its formula would not give on this model's data, weights and groups."""
        ours = self._fitted
        theirs = other._fitted
        advice = f"Fit all the models alike, or give {purpose} the other formula as text."
        if any(part.spec.weights != ours.fit.parts[0].spec.weights for part in theirs.fit.parts):
            raise LmError(f"{purpose} needs models with the same weights, and these differ. {advice}")
        if not _are_same(other.group_by, self.group_by):
            raise LmError(f"{purpose} needs models with the same group_by, and these differ. {advice}")
        request = replace(theirs.request_for_rows(purpose), weights=self.weights)
        refitted = Fitted.of(request, ours.data(purpose), ours.con, may_be_empty=True)
        if not have_same_rows(theirs.fit, refitted.fit):
            raise LmError(
                f"{purpose} needs models of the same data, and {other.formula} was fitted on other rows than this "
                f"model's data now has. {advice}"
            )


def _are_same(names: Sequence[str], others: Sequence[str]) -> bool:
    return sorted(map(str.lower, names)) == sorted(map(str.lower, others))
