"""The Python interface: fit once, then ask for any table."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import duckdb

from .engine.binding import Request, parse_formulas
from .engine.grid import Grid, bind_grid
from .engine.meaning import check_counted_times
from .engine.quoting import identifier, literal
from .engine.scan import Scan
from .engine.sqltypes import Key, check_unitable
from .errors import LmError, listing
from .formula.parser import Formula
from .functions import passes
from .functions.applying import AppliedFit
from .functions.catalog import FUNCTIONS
from .functions.frames import bind_as_fitted, enum_columns, with_enums
from .functions.holding import hold_on
from .functions.inputs import (
    as_requested,
    bind_models,
    bind_window,
    check_new_rows,
    check_storable,
    model_keys,
    named_keys,
    stored_grid,
)
from .functions.options import Options, read_options, read_request
from .functions.outputs import result_relation
from .functions.relations import Connection, Data, Relation, limits_of
from .functions.results import model_result, rolling_result
from .inference.hypothesis import of_matrix
from .model.block import have_same_rows
from .model.fit import Fit

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None


def lm(
    formula: str,
    data: Any,
    *,
    group_by: Names = None,
    weights: str | None = None,
    contrasts: str | Mapping[str, str] | None = None,
    se: str | None = None,
    cluster: str | None = None,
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
    }
    request, se, con = read_request("lm", given), read_options("lm", given).se, con or duckdb.default_connection()
    model = fit_part(request, Data.of(data, con), con)
    model._fit.require_rows()
    model._se = se
    model._with_errors(None)
    return model


def fit_part(request: Request, data: Data, con: Connection) -> "LinearModel":
    """A fit that may have no usable rows, as one part of a larger table may."""
    formulas, limits = parse_formulas(request, data.schema), limits_of(con)
    scan = data.bind(replace(request, keeps_covariates=True), formulas)
    fit = data.run(passes.accumulating(scan, limits), scan, limits)
    return LinearModel(
        con, limits, request, fit, named_keys(request.group_by, data.schema, scan), _Origin(data, scan, formulas)
    )


def load(
    models: Any, formula: str | None = None, *, weights: str | None = None, con: Connection | None = None
) -> "LinearModel":
    """Opens the rows of `lm_fit`, `lm_merge` or `LinearModel.save`: a path, name, query, relation or table.

    Stored text is never run, so reading rows needs `formula`, and any `weights`, again. Models with
    the same keys are merged.
    """
    con = con or duckdb.default_connection()
    data = Data.of(models, con, "models")
    given = {"formula": formula, "weights": weights, "group_by": model_keys(data.schema), "models": models}
    return _loaded(read_request("lm", given), data, con)


def _loaded(request: Request, data: Data, con: Connection) -> "LinearModel":
    scan, limits = data.answer(bind_models(request.group_by, "", data.schema, each_row_apart=False)), limits_of(con)
    fit = as_requested(
        data.run(passes.loading(scan, len(scan.keys), True, limits), scan, limits), request, needs_weights=False
    )
    return LinearModel(con, limits, request, fit, named_keys(request.group_by, data.schema, scan), None)


@dataclass(frozen=True)
class _Origin:
    """The rows that a model was fitted on."""

    data: Data
    scan: Scan
    formulas: tuple[Formula, ...]


class LinearModel:
    """A fitted model, or one for each group. Methods return the columns of the SQL function that they name."""

    def __init__(
        self,
        con: Connection,
        limits: passes.Limits,
        request: Request,
        fit: Fit,
        keys: list[tuple[str, Key]],
        origin: _Origin | None,
    ) -> None:
        self._con, self._limits, self._request = con, limits, request
        self._fit, self._keys, self._origin = fit, keys, origin
        self._enums = enum_columns(origin.data.schema, origin.scan) if origin else {}
        self._se = "classical"
        self._robust: dict[str, Fit] = {}

    @property
    def formula(self) -> str:
        return " | ".join(dict.fromkeys(part.spec.models[0].text for part in self._fit.parts))

    @property
    def group_by(self) -> list[str]:
        return [name for name, _ in self._keys]

    @property
    def n_groups(self) -> int:
        """How many models there are: 1 without `group_by`."""
        return len(self._fit.order)

    @property
    def weights(self) -> str | None:
        return self._request.weights

    @property
    def errors(self) -> str:
        """The kind of standard error that results have by default, in words."""
        return f"clustered by {self._request.cluster}" if self._request.cluster else self._se

    def __repr__(self) -> str:
        from .display import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from .display import as_html

        return as_html(self)

    def coefficients(self, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`lm`"""
        return self._table("lm", self._with_errors(se), level=level, prefix=prefix)

    def summary(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_summary`"""
        return self._table("lm_summary", self._with_errors(se), prefix=prefix)

    def anova(self, type: int | str = 1, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_anova`"""
        return self._table("lm_anova", self._with_errors(se), type=type, prefix=prefix)

    def vcov(self, *, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_vcov`"""
        return self._table("lm_vcov", self._with_errors(se), prefix=prefix)

    def vif(self, *, prefix: str = "") -> Relation:
        """`lm_vif`"""
        return self._table("lm_vif", self._fit, prefix=prefix)

    def hypothesis(
        self, hypothesis: Any, c: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = ""
    ) -> Relation:
        """`lm_hypothesis`, for equations or for the matrix L and the vector c of Lb = c."""
        is_text = isinstance(hypothesis, str) or all(isinstance(each, str) for each in hypothesis)
        if is_text and c is not None:
            raise LmError("c goes with a matrix L. In an equation, write the constant after the equals sign.")
        hypothesis = hypothesis if is_text else of_matrix(hypothesis, c)
        return self._table("lm_hypothesis", self._with_errors(se), hypothesis=hypothesis, level=level, prefix=prefix)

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
        return self._table("lm_means", self._with_errors(se), factors=factors, at=at, level=level, prefix=prefix)

    def pairs(
        self, factor: str, *, within: Names = None, adjust: str = "tukey", at: Mapping[str, Any] | None = None,
        level: float = 0.95, se: str | None = None, prefix: str = "",
    ) -> Relation:  # fmt: skip
        """`lm_pairs`"""
        given = {"factors": factor, "within": within, "adjust": adjust, "at": at, "level": level, "prefix": prefix}
        return self._table("lm_pairs", self._with_errors(se), **given)

    def compare(self, *others: "str | LinearModel | Sequence[str]", prefix: str = "") -> Relation:
        """`lm_compare`, of this model and then the others. It reads the data again, for the rows complete in all."""
        listed = [each for other in others for each in ([other] if isinstance(other, str | LinearModel) else other)]
        models = [self, *(each for each in listed if isinstance(each, LinearModel))]
        for model in models:
            model._require_classical("compare", "Test the added terms with hypothesis() or anova(type=2).")
        if len(models) > 1:
            for model in models:
                self._require_comparable(model)
        data = self._rows("compare").data
        formulas = [each if isinstance(each, str) else each._request.formulas[0] for each in (self, *listed)]
        request = replace(self._request, formulas=read_request("lm_compare", {"formula": formulas}).formulas)
        fit = fit_part(request, data, self._con)._fit
        fit.require_rows()
        return self._table("lm_compare", fit, prefix=prefix)

    def rolling(self, order_by: str, span: Any = None, *, min_obs: int | None = None, prefix: str = "") -> Relation:
        """`lm_rolling`. `span` is a number of rows, a timedelta, or an interval's text such as '1 month'."""
        self._require_classical("rolling", "For classical ones, fit it without se and cluster.")
        options = read_options("lm_rolling", {"order_by": order_by, "span": span, "min_obs": min_obs, "prefix": prefix})
        data, function = self._rows("rolling").data, FUNCTIONS["lm_rolling"]
        request = replace(self._request, order_by=order_by)
        scan, window, order = bind_window(
            request, options, data.schema, data.bind(request, parse_formulas(request, data.schema))
        )
        result = rolling_result(*data.run(passes.rolling(scan, window, self._limits), scan, self._limits), function)
        return result_relation(self._con, result, [*self._keys, order], function, options, self._limits)

    def residuals(self, data: Any = None, *, columns: Sequence[str] | None = None, prefix: str = "") -> Relation:
        """`lm_residuals`, for the fitted rows, which are read again, or for `data`. `columns` limits the input's."""
        return self._rowwise("lm_residuals", data, columns, prefix=prefix)

    def predict(self, newdata: Any = None, *, level: float = 0.95, se: str | None = None, prefix: str = "") -> Relation:
        """`lm_predict`"""
        return self._rowwise("lm_predict", newdata, None, level=level, se=se, prefix=prefix)

    def model_matrix(self, data: Any = None) -> Relation:
        """`lm_model_matrix`, but wide: any group keys, `row_number`, and a column for each coefficient."""
        return self._applied("model_matrix", data).matrix()

    def plot(self, *, group: Any = None, label: str | None = None, extremes: int = 3, data: Any = None) -> "Figure":
        """R's four diagnostic plots, of the fitted rows or of `data`.

        A grouped fit needs `group`: a key's value, or a tuple or dict for several keys or a NULL one. The
        `extremes` most extreme rows of each panel are named by the column `label`, or by their place in the input.
        """
        from .plot import plot_diagnostics

        return plot_diagnostics(self, group, label, extremes, data)

    def plot_coefficients(self, terms: Names = None, *, level: float = 0.95, se: str | None = None) -> "Figure":
        """Estimates and intervals, by default of all but the intercept. A grouped fit has a panel for each term."""
        from .plot import plot_coefficients

        return plot_coefficients(self, terms, level, se)

    def plot_interaction(
        self, factor: str, by: str, *, group: Any = None, at: Mapping[str, Any] | None = None,
        level: float = 0.95, se: str | None = None,
    ) -> "Figure":  # fmt: skip
        """`means` across the levels of `factor`, with a line for each level of `by`. `group` is as in `plot`."""
        from .plot import plot_interaction

        return plot_interaction(self, factor, by, group, at, level, se)

    def models(self, *, prefix: str = "") -> Relation:
        """`lm_fit`: the keys, and each model as a BLOB."""
        self._require_classical("A stored model", "Store coefficients() and vcov(), or fit it without se and cluster.")
        if self._origin:
            check_storable(self._origin.scan)
        return self._table("lm_fit", self._fit, prefix=prefix)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes `models()` as a Parquet file, for `duckdb_lm.load` or `models :=`."""
        self.models().write_parquet(fspath(path))

    def merge(self, *others: "LinearModel", group_by: Names = None) -> "LinearModel":
        """A new model, as if fitted on the rows of all. `group_by` keeps only some keys, and `[]` none."""
        names = self.group_by if group_by is None else read_request("lm_merge", {"group_by": group_by}).group_by
        if self._se != "classical" or any(other._se != "classical" for other in others):
            raise LmError("se and cluster need a second pass over the rows, so models that have them cannot be merged.")
        if group_by is None and any(
            sorted(map(str.lower, other.group_by)) != sorted(map(str.lower, names)) for other in others
        ):
            raise LmError(f"These models have different keys. Say which to keep, with group_by: {listing(names)}.")
        tables = [model._stored_on(self._con, names) for model in (self, *others)]
        for position, name in enumerate(names):
            check_unitable(name, [str(table.types[position]) for table in tables])
        return _loaded(
            replace(self._request, group_by=tuple(names)), Data(reduce(Relation.union, tables), "models"), self._con
        )

    def update(self, more_rows: Any) -> "LinearModel":
        """Takes more rows into this model, and returns it."""
        data = Data.of(more_rows, self._con)
        data = replace(data, relation=with_enums(data.relation, self._enums))
        merged = self.merge(fit_part(self._request_for_rows("update"), data, self._con))
        self._fit, self._keys, self._origin = merged._fit, merged._keys, None
        return self

    def _group_at(self, position: int) -> "LinearModel":
        """A view whose tables of models have one group, so that showing it does not solve the others."""
        view, order = copy(self), self._fit.order[position : position + 1]
        view._fit = replace(self._fit, order=order)
        view._robust = {se: replace(fit, order=order) for se, fit in self._robust.items()}
        return view

    def _prefix(self, *names: str) -> str:
        """A prefix for computed columns that no group key, and none of `names`, starts with."""
        return "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in (*self.group_by, *names)), default=0))

    def _stored_on(self, con: Connection, names: Sequence[str]) -> Relation:
        view = copy(self)
        view._con = con
        stored = Data(view.models(), "the models")
        kept = (stored.schema.column(name, "group_by")[0] for name in (*names, "fit"))
        return stored.relation.project(", ".join(map(identifier, kept)))

    def _table(self, name: str, fit: Fit, **given: Any) -> Relation:
        function, options = FUNCTIONS[name], read_options(name, given)
        if function.holds_covariates:
            options = self._held(fit, options)
        return result_relation(
            self._con, model_result(fit, function, options), self._keys, function, options, self._limits
        )

    def _held(self, fit: Fit, options: Options) -> Options:
        """The options with the reference grids of means."""
        grid: Grid | None
        if origin := self._origin:
            names = [each.name for each in options.at]
            grid = bind_grid(origin.formulas[0], origin.data.schema, names, origin.scan.spec)
        else:
            grid = stored_grid(self._request, options, fit.parts[0].spec if fit.parts else None)
        return hold_on(self._con, fit, options, grid)

    def _with_errors(self, se: str | None) -> Fit:
        se = read_options("lm", {"se": se or self._se, "cluster": self._request.cluster}).se
        if se != "classical" and se not in self._robust:
            origin = self._rows(f"se = {literal(se)}")
            self._robust[se] = origin.data.run(
                passes.scoring(self._fit, origin.scan, se, self._limits), origin.scan, self._limits
            )
        return self._robust.get(se, self._fit) if self._origin else self._fit

    def _require_classical(self, purpose: str, advice: str) -> None:
        if self._se != "classical":
            raise LmError(f"{purpose} cannot use this model's robust standard errors ({self.errors}). {advice}")

    def _require_comparable(self, other: "LinearModel") -> None:
        """Refuses a model that its formula would not give on this model's data, weights and groups."""
        advice = "Fit all the models alike, or give compare the other formula as text."
        if any(part.spec.weights != self._fit.parts[0].spec.weights for part in other._fit.parts):
            raise LmError(f"compare needs models with the same weights, and these differ. {advice}")
        if sorted(map(str.lower, other.group_by)) != sorted(map(str.lower, self.group_by)):
            raise LmError(f"compare needs models with the same group_by, and these differ. {advice}")
        request = replace(other._request_for_rows("compare"), weights=self.weights)
        refitted = fit_part(request, self._rows("compare").data, self._con)
        if not have_same_rows(other._fit, refitted._fit):
            raise LmError(
                f"compare needs models of the same data, and {other.formula} was fitted on other rows than this "
                f"model's data now has. {advice}"
            )

    def _rows(self, purpose: str) -> _Origin:
        if self._origin is None:
            raise LmError(f"{purpose} needs the fitted rows, which a loaded, merged or updated model does not have.")
        return self._origin

    def _request_for_rows(self, purpose: str) -> Request:
        if not self._request.formulas:
            raise LmError(
                f"{purpose} reads rows, and stored text is never run. Give load() the formula: '{self.formula}'."
            )
        return self._request

    def _applied(self, purpose: str, given: Any) -> AppliedFit:
        is_new = purpose == "predict"
        if given is None and not is_new:
            origin = self._rows(f"Without data, {purpose}")
            data, scan = origin.data, origin.scan
            if not have_same_rows(self._fit, data.run(passes.accumulating(scan, self._limits), scan, self._limits)):
                raise LmError(
                    f"{purpose} reads the data again, and it now gives other rows: it changed, is random, or can be "
                    "read only once. Store it in a table and fit that."
                )
        else:
            role = "newdata" if is_new else "data"
            data = self._rows("Without newdata, predict").data if given is None else Data.of(given, self._con, role)
            request = replace(self._request_for_rows(purpose), cluster=None, is_applied=True)
            as_requested(self._fit, request, needs_weights=purpose == "residuals")
            formulas = self._origin.formulas if self._origin else parse_formulas(request, data.schema, not is_new)
            if self._origin:
                check_counted_times(formulas[0], self._origin.data.schema, data.schema)
            scan = bind_as_fitted(lambda marked: data.bind(request, marked, is_new), formulas, self._fit)
            if is_new and given is not None:
                check_new_rows(scan)
        return AppliedFit(self._con, self._limits, self._fit, self._keys, data, scan)

    def _rowwise(self, name: str, given: Any, columns: Sequence[str] | None, **options: Any) -> Relation:
        applied = self._applied(name.removeprefix("lm_"), given)
        schema = applied.data.schema
        kept = schema.names if columns is None else [schema.column(each, "columns")[0] for each in columns]
        if name == "lm_predict":
            applied = replace(applied, fit=self._with_errors(options["se"]))
        return applied.rows(FUNCTIONS[name], read_options(name, options), kept)
