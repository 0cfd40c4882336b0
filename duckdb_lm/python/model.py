"""The Python interface: fit once, then ask for any table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

from ..calls.arguments import one_model, read_argument, read_arguments, request_of
from ..calls.fitting import model_keys
from ..catalog.functions import FUNCTIONS
from ..catalog.kinds import Trait
from ..errors import LmError, listing
from ..inference.hypothesis import of_matrix
from . import scoring
from .backend import Backend, opened
from .base import FittedModel, are_same
from .connections import for_result
from .data import Connection, Relation, as_source, relation_of
from .frames import with_enums
from .plotting import LinearPlotting, Names
from .relations import wide_matrix
from .terms import require_distinct_names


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
    path or a query. Text is read on `con`, and results are relations on it. The default is DuckDB's own,
    but the results of a relation stay on its connection.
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
    arguments = one_model(read_arguments(FUNCTIONS["lm"], given))
    with opened(data, con) as rows:
        return LinearModel(Backend.of(request_of(arguments), rows, con))


def load(
    models: Any, formula: str | None = None, *, weights: str | None = None, con: Connection | None = None
) -> "LinearModel":
    """Opens the rows of `lm_fit`, `lm_merge` or `LinearModel.save`: a path, name, query, relation or table.

    Stored text is never run, so reading rows needs `formula`, and any `weights`, again. Models with
    the same keys are merged.
    """
    with opened(models, con, "models") as data:
        given = {"formula": formula, "weights": weights, "group_by": model_keys(data.schema), "models": data}
        fitted = Backend.loaded(request_of(one_model(read_arguments(FUNCTIONS["lm"], given))), data, con)
    return LinearModel(fitted.by_key_names())  # a stored key's name must never be run as an expression


class LinearModel(FittedModel, LinearPlotting):
    """A fitted model, or one for each group. Methods return the columns of the SQL function that they name."""

    def coefficients(self, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`lm`"""
        return self._backend.table("lm", se=se, level=level, prefix=prefix)

    def summary(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_summary`"""
        return self._backend.table("lm_summary", se=se, prefix=prefix)

    def wide(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_wide`"""
        return self._backend.table("lm_wide", se=se, prefix=prefix)

    def anova(self, type: int | str = 1, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_anova`"""
        return self._backend.table("lm_anova", se=se, type=type, prefix=prefix)

    def vcov(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_vcov`"""
        return self._backend.table("lm_vcov", se=se, prefix=prefix)

    def vif(self, *, prefix: str = "") -> Relation:
        """`lm_vif`"""
        return self._backend.table("lm_vif", prefix=prefix)

    def effects(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_effects`"""
        return self._backend.table("lm_effects", se=se, prefix=prefix)

    def qr(self, *, prefix: str = "") -> Relation:
        """`lm_qr`"""
        return self._backend.table("lm_qr", prefix=prefix)

    def hypothesis(
        self, hypothesis: Any, c: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = ""
    ) -> Relation:
        """`lm_hypothesis`, for equations or for the matrix L and the vector c of Lb = c."""
        is_text = isinstance(hypothesis, str) or all(isinstance(each, str) for each in hypothesis)
        if is_text and c is not None:
            raise LmError("c goes with a matrix L. In an equation, write the constant after the equals sign.")
        hypothesis = hypothesis if is_text else of_matrix(hypothesis, c)
        return self._backend.table("lm_hypothesis", se=se, hypothesis=hypothesis, level=level, prefix=prefix)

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
        return self._backend.table("lm_means", se=se, factors=factors, at=at, level=level, prefix=prefix)

    def pairs(
        self, factor: str, *, within: Names = None, adjust: str = "tukey", at: Mapping[str, Any] | None = None,
        level: float = 0.95, se: str | None = None, prefix: str = "",
    ) -> Relation:  # fmt: skip
        """`lm_pairs`"""
        given = {"factor": factor, "within": within, "adjust": adjust, "at": at, "level": level, "prefix": prefix}
        return self._backend.table("lm_pairs", se=se, **given)

    def checks(
        self, order_by: str | None = None, lags: int | None = None, *, se: str | None = None, prefix: str = ""
    ) -> Relation:
        """`lm_checks`. It reads the data again. Only the tests of instruments take robust errors."""
        backend = self._backend
        if Trait.INSTRUMENTED in backend.traits and (order_by is not None or lags is not None):
            raise LmError("With instruments there is no test of serial correlation. Leave out order_by and lags.")
        return backend.table("lm_checks", order_by=order_by, lags=lags, se=se, prefix=prefix)

    def compare(self, *others: "str | LinearModel | Sequence[str]", prefix: str = "") -> Relation:
        """`lm_compare`, of this model and then the others. It reads the data again, for the rows complete in all."""
        formulas = self._formulas(others, "lm_compare")
        return self._backend.table("lm_compare", formulas=formulas, data=self._backend.data("compare"), prefix=prefix)

    def cv(self, *others: "str | LinearModel | Sequence[str]", folds: str | None = None, prefix: str = "") -> Relation:
        """`lm_cv`, of this model and then the others. It reads the data again."""
        formulas = self._formulas(others, "lm_cv")
        return self._backend.table("lm_cv", formula=formulas, data=self._backend.data("cv"), folds=folds, prefix=prefix)

    def rolling(self, order_by: str, span: Any = None, *, min_obs: int | None = None, prefix: str = "") -> Relation:
        """`lm_rolling`. `span` is a number of rows, a timedelta, or an interval's text such as '1 month'."""
        data = self._backend.data("rolling")
        return self._backend.table(
            "lm_rolling", data=data, order_by=order_by, span=span, min_obs=min_obs, prefix=prefix
        )

    def residuals(self, data: Any = None, *, columns: Sequence[str] | None = None, prefix: str = "") -> Relation:
        """`lm_residuals`, for the fitted rows, which are read again, or for `data`. `columns` limits the input's."""
        return self._backend.input_rows("lm_residuals", data, columns, prefix=prefix)

    def predict(self, newdata: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_predict`"""
        return self._backend.input_rows("lm_predict", newdata, level=level, se=se, prefix=prefix)

    def sql(self, newdata: Any = None, *, prefix: str = "") -> Relation:
        """`lm_sql`. `newdata` shows the columns' types, which a stored model may not have recorded."""
        return scoring.expressions(self._backend, newdata, prefix)

    def to_sql(self, table: str, dialect: str = "duckdb", *, newdata: Any = None) -> str:
        """A SELECT of a table's columns and `predicted`, in one of sqlglot's dialects. `newdata` is as in `sql`."""
        return scoring.select(self._backend, table, dialect, newdata)

    def model_matrix(self, data: Any = None) -> Relation:
        """`lm_model_matrix`, but wide: any group keys, `row_number`, and a column for each coefficient."""
        if self.group_by:  # the groups' columns are matched by name
            require_distinct_names(self._backend.fit, "a grouped model_matrix")
        with self._backend.turn(data) as fitted:
            entries = fitted.input_rows("lm_model_matrix", data, prefix=fitted.prefix())
            return wide_matrix(for_result(fitted.con), entries, fitted.fit, fitted.fitting.keys)

    def models(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_fit`: the keys, and each model as a BLOB."""
        return self._backend.table("lm_fit", se=se, prefix=prefix)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes `models()` as a Parquet file, for `duckdb_lm.load` or `models :=`."""
        with self._backend.turn():
            self.models().write_parquet(fspath(path))

    def merge(self, *others: "LinearModel", group_by: Names = None) -> "LinearModel":
        """A new model, as if fitted on the rows of all. `group_by` keeps only some keys, and `[]` none."""
        names = self.group_by if group_by is None else read_argument("group_by", group_by)
        for model in (self, *others):
            FUNCTIONS["lm_merge"].check(model._backend.traits)
        if group_by is None and not all(are_same(other.group_by, names) for other in others):
            raise LmError(f"These models have different keys. Say which to keep, with group_by: {listing(names)}.")
        return LinearModel(self._backend.merged([other._backend for other in others], names))

    def update(self, more_rows: Any) -> "LinearModel":
        """Takes more rows into this model, and returns it."""
        FUNCTIONS["lm_merge"].check(self._backend.traits)
        with self._backend.turn(more_rows) as fitted:
            source = fitted.open(more_rows)
            data = as_source(with_enums(relation_of(source), self._enums), "data", source.is_external, source.csv_path)
            part = Backend.of(fitted.request_for_rows("update"), data, fitted.given_con, may_be_empty=True)
            self._backend = self.merge(LinearModel(part))._backend
        return self


def glm(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    group_by: Names = None,
    weights: str | None = None,
    contrasts: str | Mapping[str, Any] | None = None,
    se: str | None = None,
    cluster: Names = None,
    con: Connection | None = None,
) -> "GeneralisedLinearModel":
    """Fits a model, or one for each group. The arguments are those of the SQL function `glm`.

    `data` and `con` are as in `duckdb_lm.lm`.
    """
    given = {
        "formula": formula,
        "family": family,
        "link": link,
        "group_by": group_by,
        "weights": weights,
        "contrasts": contrasts,
        "se": se,
        "cluster": cluster,
    }
    arguments = read_arguments(FUNCTIONS["glm"], given)
    request = replace(request_of(arguments), summarises=True)  # so that a summary needs no rows
    with opened(data, con) as rows:
        return GeneralisedLinearModel(Backend.of(request, rows, con))


class GeneralisedLinearModel(FittedModel):
    """A fitted model, or one for each group. Methods return the columns of the SQL function that they name."""

    @property
    def family(self) -> str:
        assert self._backend.family
        return self._backend.family.name

    @property
    def link(self) -> str:
        assert self._backend.family
        return self._backend.family.link_name

    def coefficients(self, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`glm`"""
        return self._backend.table("glm", se=se, level=level, prefix=prefix)

    def summary(self, *, prefix: str = "") -> Relation:
        """`glm_summary`"""
        return self._backend.table("glm_summary", prefix=prefix)

    def compare(self, *others: "str | GeneralisedLinearModel | Sequence[str]", prefix: str = "") -> Relation:
        """`glm_compare`, of this model and then the others. It reads the data again, for the rows complete in all."""
        formulas = self._formulas(others, "glm_compare")
        return self._backend.table("glm_compare", formulas=formulas, data=self._backend.data("compare"), prefix=prefix)

    def residuals(self, data: Any = None, *, columns: Sequence[str] | None = None, prefix: str = "") -> Relation:
        """`glm_residuals`, for the fitted rows, which are read again, or for `data`. `columns` limits the input's."""
        return self._backend.input_rows("glm_residuals", data, columns, prefix=prefix)

    def predict(self, newdata: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`glm_predict`"""
        return self._backend.input_rows("glm_predict", newdata, level=level, se=se, prefix=prefix)

    def to_sql(self, table: str, dialect: str = "duckdb", *, newdata: Any = None) -> str:
        """A SELECT of a table's columns and the mean, `predicted`. The arguments are as in `LinearModel.to_sql`."""
        return scoring.select(self._backend, table, dialect, newdata)
