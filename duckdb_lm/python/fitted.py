"""Fitted models, and any call of a table function on them. A `Model` gives those calls their signatures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from os import PathLike
from typing import Any

import pyarrow as pa

from ..binding.quoting import identifier, literal
from ..binding.request import Request
from ..binding.scan import Scan
from ..binding.schema import Schema
from ..binding.settings import check_unchanged
from ..binding.sqltypes import check_unitable
from ..calls.arguments import read_argument, read_arguments, request_of
from ..calls.call import Call, InputRows, ModelRows, Models
from ..calls.fitting import (
    accumulation,
    fit_models,
    is_instant,
    load_models,
    with_errors,
    with_rows,
    with_stored_keys,
)
from ..calls.generalised import has_same_rows
from ..calls.stored import check_storable
from ..calls.work import Data, Input, Limits, Passes, Work
from ..catalog.functions import FUNCTIONS
from ..errors import LmError
from ..model.block import have_same_rows
from ..model.fit import Fit
from ..model.generalised.families import Family, family_of
from .connections import default_connection, for_result, is_open, turn
from .data import Connection, Relation, as_data, columns_of, connection_of, index_of, open_data
from .detachment import Detachment, is_restricted
from .functions import GENERALISED, LINEAR, Functions
from .indexed import with_index
from .relations import result_relation
from .running import Runner, without_rows


@contextmanager
def opened(given: Any, con: Connection | None, role: str = "data") -> Iterator[Data]:
    """The data of a new model, with a turn on its connection."""
    con = con or (connection_of(given) if isinstance(given, Relation) else default_connection())
    with turn(con, given):
        yield open_data(given, con, role)


@dataclass(frozen=True)
class Fitted:
    given_con: Connection | None  # if the caller named one
    data_con: Connection | None  # where the data or the stored models were read
    limits: Limits
    request: Request
    models: Models
    se: str = "classical"
    robust: dict[str, Fit] = field(default_factory=dict)  # by the kind of errors, as they are asked for
    functions: Functions = LINEAR
    scan: Scan | None = None  # of the fitted rows, kept even when they are gone
    was_restricted: bool = False  # its own connection, at the time of the fit
    detachment: Detachment | None = None  # once it no longer has that connection

    @staticmethod
    def of(
        request: Request, data: Data, con: Connection | None, se: str = "classical", may_be_empty: bool = False
    ) -> "Fitted":
        """One part of a larger table `may_be_empty`."""
        runner = Runner.of(data.source)
        functions = GENERALISED if request.family else LINEAR
        models = runner.answer(fit_models(replace(request, keeps_covariates=True), data, runner.limits))
        if not may_be_empty:
            models = replace(models, work=models.work.map(with_rows))
        work = with_errors(models, se, request, runner.limits).work
        fit = runner.run(functions.coefficients, work, is_instant(models))
        robust = {se: fit} if fit.sandwich else {}
        models = _done(models, replace(fit, sandwich=None))
        assert models.input
        fitted = Fitted(con, runner.con, runner.limits, request, models, se, robust, functions, models.input.scan)
        return replace(fitted, was_restricted=is_restricted(fitted.con))

    @staticmethod
    def loaded(request: Request, data: Data, con: Connection | None) -> "Fitted":
        runner = Runner.of(data.source)
        models = runner.answer(
            load_models(with_stored_keys(request, data.schema), data, runner.limits, may_merge=True, is_listing=False)
        )
        models = _done(models, runner.run("lm_merge", models.work))
        return Fitted(con, runner.con, runner.limits, request, models, was_restricted=is_restricted(con or runner.con))

    @property
    def con(self) -> Connection:
        """Its own connection, which reads text and takes results. Or else one that stands in for it."""
        own = self.detachment.con if self.detachment else self.given_con or self.data_con
        assert own
        return own

    def detached(self) -> "Fitted":
        """Without connections or rows, as a pickle holds it."""
        detachment = self._less_closed().detachment
        detachment = detachment or Detachment(is_restricted(self.con), was_default=self.con is default_connection())
        return replace(self._without_rows(), detachment=replace(detachment, is_closed=False), robust=dict(self.robust))

    def _without_rows(self) -> "Fitted":
        return replace(self, given_con=None, data_con=None, models=replace(self.models, input=None), detachment=None)

    @contextmanager
    def turn(self, rows: Any = None) -> Iterator["Fitted"]:
        """Keeps other threads off the connections that a call with `rows` uses. Gives the model less any closed."""
        with turn(self.given_con, self.data_con):
            fitted = self._less_closed()
        reader = fitted.detachment.reader if fitted.detachment and isinstance(rows, str | PathLike) else None
        with turn(fitted.con, fitted.data_con, rows, reader):
            yield fitted

    def _less_closed(self) -> "Fitted":
        given_con, data_con = (con if con and is_open(con) else None for con in (self.given_con, self.data_con))
        detachment = self.detachment
        if not detachment and not (given_con if self.given_con else data_con):
            detachment = Detachment(self.was_restricted, is_closed=True)
        models = self.models if data_con else replace(self.models, input=None)
        return replace(self, given_con=given_con, data_con=data_con, models=models, detachment=detachment)

    def open(self, rows: Any, role: str = "data") -> Data:
        if self.detachment and isinstance(rows, str | PathLike):
            return self.detachment.open(rows, role)
        return open_data(rows, self.con, role)

    @property
    def fit(self) -> Fit:
        assert self.models.fit
        return self.models.fit

    @property
    def family(self) -> Family | None:
        """With its link, of a generalised linear model."""
        return family_of(self.request.family, self.request.link) if self.request.family else None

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
        return f"clustered by {' and '.join(self._clusters)}" if self._clusters else self.se

    @property
    def _clusters(self) -> tuple[str, ...]:
        return self.scan.cluster_names if self.scan else ()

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
        counted = (f"{name} ({count:,})" for name, count in zip(self._clusters, counts, strict=True))
        return f"clustered by {' and '.join(counted)}"

    def prefix(self, *names: str) -> str:
        """A prefix for computed columns that no group key, and none of `names`, starts with."""
        return "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in (*self.group_by, *names)), default=0))

    def rows(self, purpose: str) -> Input:
        with self.turn() as fitted:
            if rows := fitted.models.input:
                Runner.of(rows.source).answer(check_unchanged(rows.scan.spec.settings))
                return rows
        if self.models.input:
            raise LmError(f"{purpose} needs the fitted rows, and their connection is closed.")
        raise LmError(
            f"{purpose} needs the fitted rows, which a loaded, merged or updated model does not have, "
            "nor one that was pickled or whose connection is closed."
        )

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
        with self.turn() as fitted:
            return fitted._table(name, given)

    def records(self, name: str) -> list[dict[str, Any]]:
        """The rows of `table` by column, with the group keys as a list of text under "keys"."""
        prefix = self.prefix()
        with self.turn() as fitted:
            relation = fitted.table(name, prefix=prefix)
            names = relation.columns[len(self.group_by) :]
            keys = "".join(f"coalesce({identifier(key)}::VARCHAR, 'NULL'), " for key in self.group_by)
            found = relation.project(f"[{keys}], {', '.join(map(identifier, names))}").fetchall()
        return [dict(zip(["keys", *(name.removeprefix(prefix) for name in names)], row, strict=True)) for row in found]

    def _table(self, name: str, given: dict[str, Any]) -> Relation:
        if FUNCTIONS[name].stores and self.scan:
            check_storable(self.scan)
        call = self._call(name, given)
        rows = given.get("newdata") or self.models.input
        runner = Runner.of(rows.source) if rows else Runner(self.con)
        output = runner.answer(call.output())
        assert isinstance(output, ModelRows)
        work = output.work
        result = runner.run(name, work) if work.stages else without_rows(work, self.fit.is_small)
        return result_relation(for_result(self.con), call, result, output.leading)

    def input_rows(self, name: str, rows: Any, columns: Sequence[str] | None = None, **given: Any) -> Relation:
        """Of a function that gives results to other `rows`, or to the fitted ones. `columns` limits the input's."""
        with self.turn(rows) as fitted:
            return fitted._input_rows(name, rows, columns, given)

    def _input_rows(self, name: str, rows: Any, columns: Sequence[str] | None, given: dict[str, Any]) -> Relation:
        purpose = name.partition("_")[2]
        role = "newdata" if "newdata" in FUNCTIONS[name].arguments else "data"
        if rows is not None:
            self.request_for_rows(purpose)
            if self.detachment and self.scan and not isinstance(rows, Relation):
                self.detachment.check_terms(self.scan.written)
            given["newdata"] = self.open(_rereadable(rows), role)
        elif role == "data":
            self._check_unchanged(purpose)
        call = self._call(name, given)
        source = given["newdata"].source if rows is not None else self.rows(f"Without {role}, {purpose}").source
        runner = Runner.of(source)
        output = runner.answer(call.output())
        assert isinstance(output, InputRows)
        if columns is not None:
            output = _keeping(output, columns)
        function = without_rows(output.work, self.fit.is_small)
        stays = not self.given_con and not isinstance(rows, str | PathLike)  # on the connection that has the rows
        relation = runner.input_rows(call, output, function, for_result(runner.con if stays else self.con))
        return relation if call.function.lists_rows else with_index(relation, index_of(source))

    def merged(self, others: Sequence["Fitted"], names: Sequence[str]) -> "Fitted":
        with self.turn() as fitted:
            homed = (replace(each._without_rows(), given_con=fitted.con) for each in (self, *others))
            tables = [each._stored(names) for each in homed]
            for position, name in enumerate(names):
                check_unitable(name, [str(table.types[position]) for table in tables])
            data = as_data(reduce(Relation.union, tables), "models")
            written = dict(zip(map(str.lower, self.group_by), self.request.group_by, strict=True))
            keys = tuple(written.get(name.lower(), name) for name in names)
            merged = Fitted.loaded(replace(self.request, group_by=keys), data, fitted.given_con)
            return replace(merged._without_rows(), detachment=fitted.detachment) if fitted.detachment else merged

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
            if se == "HAC" and not self.request.time and "order_by" in function.arguments:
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
            work = with_errors(self.models, se, self.request, self.limits).work
            self.robust[se] = runner.run(self.functions.coefficients, work)
        return self.robust.get(se, self.fit)

    def _check_unchanged(self, purpose: str) -> None:
        rows = self.rows(f"Without data, {purpose}")
        if self.request.family:  # one pass, where fitting again would take several
            work = Work((rows,), lambda: has_same_rows(self.fit, rows.scan, self.limits))
        else:
            work = accumulation(rows, self.limits).map(lambda again: have_same_rows(self.fit, again))
        if not Runner.of(rows.source).run(self.functions.coefficients, work, is_instant(self.models)):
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
    return replace(models, work=Work((), partial(_finished, fit)), fit=fit)


def _finished(fit: Fit) -> Passes[Fit]:
    """Unlike `Work.done`, a partial of this can be pickled."""
    yield from ()
    return fit


def _rereadable(rows: Any) -> Any:
    """A relation may be read any number of times, and a stream only once."""
    return rows.read_all() if isinstance(rows, pa.RecordBatchReader) else rows
