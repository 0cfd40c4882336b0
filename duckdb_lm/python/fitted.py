"""Fitted models, and any call of a table function on them. `LinearModel` gives those calls their signatures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import pyarrow as pa

from ..binding.binder import Request
from ..binding.quoting import identifier, literal
from ..binding.schema import Schema
from ..binding.sqltypes import check_unitable
from ..calls.arguments import read_argument, read_arguments, request_of
from ..calls.call import Call, InputRows, ModelRows, Models
from ..calls.fitting import accumulation, fit_models, is_instant, load_models, with_errors, with_rows, with_stored_keys
from ..calls.work import Data, Input, Limits, Work
from ..catalog.functions import FUNCTIONS
from ..errors import LmError
from ..model.block import have_same_rows
from ..model.fit import Fit
from .data import Connection, Relation, as_data, columns_of, open_data
from .relations import result_relation
from .running import Runner, without_rows


@dataclass(frozen=True)
class Fitted:
    con: Connection  # where results go
    limits: Limits
    request: Request
    models: Models
    se: str = "classical"
    robust: dict[str, Fit] = field(default_factory=dict)  # by the kind of errors, as they are asked for

    @staticmethod
    def of(
        request: Request, data: Data, con: Connection, se: str = "classical", may_be_empty: bool = False
    ) -> "Fitted":
        """One part of a larger table `may_be_empty`."""
        runner = Runner.of(data.source)
        models = runner.answer(fit_models(replace(request, keeps_covariates=True), data, runner.limits))
        if not may_be_empty:
            models = replace(models, work=models.work.map(with_rows))
        fit = runner.run("lm", with_errors(models, se, request, runner.limits).work, is_instant(models))
        robust = {se: fit} if fit.sandwich else {}
        return Fitted(con, runner.limits, request, _done(models, replace(fit, sandwich=None)), se, robust)

    @staticmethod
    def loaded(request: Request, data: Data, con: Connection) -> "Fitted":
        runner = Runner.of(data.source)
        models = runner.answer(
            load_models(with_stored_keys(request, data.schema), data, runner.limits, may_merge=True, is_listing=False)
        )
        return Fitted(con, runner.limits, request, _done(models, runner.run("lm_merge", models.work)))

    @property
    def fit(self) -> Fit:
        assert self.models.fit
        return self.models.fit

    @property
    def group_by(self) -> list[str]:
        return [name for name, _ in self.models.keys]

    @property
    def formula(self) -> str:
        return " | ".join(dict.fromkeys(part.spec.models[0].text for part in self.fit.parts))

    @property
    def n_groups(self) -> int:
        return len(self.fit.order)

    @property
    def kind_of_errors(self) -> str:
        if self.request.time:
            return f"HAC by {self.request.time}"
        return f"clustered by {' and '.join(self.request.cluster)}" if self.request.cluster else self.se

    @property
    def errors(self) -> str:
        """With the counts of clusters, or of times and lags, if there is one group."""
        sandwich = self.robust.get(self.se, self.fit).sandwich
        if sandwich is None or not sandwich.counts or self.n_groups != 1:
            return self.kind_of_errors
        counts = [int(each[self.fit.order[0]]) for each in sandwich.counts]
        if self.request.time:
            times, lags = counts
            return f"{self.kind_of_errors} ({times:,} time{'s' * (times != 1)}, {lags:,} lag{'s' * (lags != 1)})"
        counted = (f"{name} ({count:,})" for name, count in zip(self.request.cluster, counts, strict=True))
        return f"clustered by {' and '.join(counted)}"

    def prefix(self, *names: str) -> str:
        """A prefix for computed columns that no group key, and none of `names`, starts with."""
        return "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in (*self.group_by, *names)), default=0))

    def rows(self, purpose: str) -> Input:
        if self.models.input is None:
            raise LmError(f"{purpose} needs the fitted rows, which a loaded, merged or updated model does not have.")
        return self.models.input

    def data(self, purpose: str) -> Data:
        return Data(self.rows(purpose).source, self.rows(purpose).schema)

    def request_for_rows(self, purpose: str) -> Request:
        if not self.request.formulas:
            raise LmError(
                f"{purpose} reads rows, and stored text is never run. Give load() the formula: '{self.formula}'."
            )
        return self.request

    def by_key_names(self) -> "Fitted":
        """For rows that have the value of each expression in group_by, under its name."""
        return replace(self, request=replace(self.request, group_by=tuple(map(identifier, self.group_by))))

    def at(self, position: int) -> "Fitted":
        """With only one group in its tables of models, so that showing it does not solve the others."""
        order = self.fit.order[position : position + 1]
        robust = {se: replace(fit, order=order) for se, fit in self.robust.items()}
        return replace(self, models=_done(self.models, replace(self.fit, order=order)), robust=robust)

    def table(self, name: str, **given: Any) -> Relation:
        """Of a function whose rows are computed from the models."""
        call = self._call(name, given)
        runner = Runner.of(self.models.input.source) if self.models.input else Runner(self.con)
        output = runner.answer(call.output())
        assert isinstance(output, ModelRows)
        work = output.work
        result = runner.run(name, work) if work.stages else without_rows(work, self.fit.is_small)
        return result_relation(self.con, call, result, output.leading)

    def input_rows(self, name: str, rows: Any, columns: Sequence[str] | None = None, **given: Any) -> Relation:
        """Of a function that gives results to other `rows`, or to the fitted ones. `columns` limits the input's."""
        purpose = name.removeprefix("lm_")
        role = "newdata" if "newdata" in FUNCTIONS[name].arguments else "data"
        if rows is not None:
            self.request_for_rows(purpose)
            given["newdata"] = open_data(_rereadable(rows), self.con, role)
        elif role == "data":
            self._check_unchanged(purpose)
        call = self._call(name, given)
        runner = Runner.of(
            given["newdata"].source if rows is not None else self.rows(f"Without {role}, {purpose}").source
        )
        output = runner.answer(call.output())
        assert isinstance(output, InputRows)
        if columns is not None:
            output = _keeping(output, columns)
        return runner.input_rows(call, output, without_rows(output.work, self.fit.is_small), self.con)

    def merged(self, others: Sequence["Fitted"], names: Sequence[str]) -> "Fitted":
        tables = [replace(each, con=self.con)._stored(names) for each in (self, *others)]
        for position, name in enumerate(names):
            check_unitable(name, [str(table.types[position]) for table in tables])
        data = as_data(reduce(Relation.union, tables), "models")
        written = dict(zip(map(str.lower, self.group_by), self.request.group_by, strict=True))
        return Fitted.loaded(
            replace(self.request, group_by=tuple(written.get(name.lower(), name) for name in names)), data, self.con
        )

    def _stored(self, names: Sequence[str]) -> Relation:
        stored = self.table("lm_fit")
        schema = Schema(columns_of(stored), "the models")
        return stored.project(", ".join(identifier(schema.column(name, "group_by")[0]) for name in (*names, "fit")))

    def _call(self, name: str, given: dict[str, Any]) -> Call:
        function = FUNCTIONS[name]
        if "data" in given:  # it is fitted afresh
            given.setdefault("formula", self.request.formulas[0])
        else:
            given["models"] = self.models
        se = self.se
        if given.get("se") is not None:
            se = read_argument("se", given["se"])
            if se == "HAC" and not self.request.time:
                raise LmError('HAC errors need the rows\' times. Fit the model with se="HAC" and order_by.')
            given["cluster"] = self.request.cluster or None
            given["order_by"] = self.request.time if se == "HAC" else given.get("order_by")
        arguments = read_arguments(function, given)
        asked = request_of(arguments)
        request = replace(self.request, formulas=asked.formulas or self.request.formulas, order_by=asked.order_by)
        models = (
            None
            if arguments["data"]
            else _done(
                self.models,
                self._with_errors(se if "se" in function.arguments and not function.uses_order else "classical"),
            )
        )
        return Call(function, arguments, request, self.limits, models)

    def _with_errors(self, se: str) -> Fit:
        if se != "classical" and se not in self.robust:
            runner = Runner.of(self.rows(f"se = {literal(se)}").source)
            self.robust[se] = runner.run("lm", with_errors(self.models, se, self.request, self.limits).work)
        return self.robust.get(se, self.fit)

    def _check_unchanged(self, purpose: str) -> None:
        rows = self.rows(f"Without data, {purpose}")
        again = Runner.of(rows.source).run("lm", accumulation(rows, self.limits), is_instant(self.models))
        if not have_same_rows(self.fit, again):
            raise LmError(
                f"{purpose} reads the data again, and it now gives other rows: it changed, is random, or can be "
                "read only once. Store it in a table and fit that."
            )


def _keeping(output: InputRows, columns: Sequence[str]) -> InputRows:
    """With only some of the input's columns and group keys."""
    schema = output.input.schema
    computed = {key.name.lower(): key.name for key in output.input.scan.computed_keys}
    for name in filter(schema.get, computed.values()):
        raise LmError(f"{name} is both a column and an expression in group_by. Give the expression another name.")
    kept = [computed.get(each.lower()) or schema.column(each, "columns")[0] for each in columns]
    return replace(output, kept=kept, shows_keys=True)


def _done(models: Models, fit: Fit) -> Models:
    return replace(models, work=Work.done(fit), fit=fit)


def _rereadable(rows: Any) -> Any:
    """A relation may be read any number of times, and a stream only once."""
    return rows.read_all() if isinstance(rows, pa.RecordBatchReader) else rows
