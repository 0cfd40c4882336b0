"""What stands behind a Python model: its fit, its connections, and any call of a table function on them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from os import PathLike
from typing import Any, NamedTuple

import pyarrow as pa

from ..binding.quoting import identifier, literal
from ..binding.request import Request
from ..binding.scan import Scan
from ..binding.schema import Schema
from ..binding.settings import check_unchanged
from ..binding.sources import NO_ROWS, Source
from ..binding.sqltypes import check_unitable
from ..calls.arguments import read_argument, read_arguments, request_of
from ..calls.call import Call, Fitting, InputRows, ModelRows, Work
from ..calls.fitting import bind_source, check_storable, fit_source, load_source, scoring, with_errors, with_stored_keys
from ..catalog.functions import FUNCTIONS
from ..catalog.kinds import Trait
from ..errors import LmError
from ..formula.tokens import lower_ascii
from ..memory import Limits
from ..model.families import Family, family_of
from ..model.fit import Fit, Part, traits_of
from ..model.projector import Reader
from ..model.rechecking import Rechecking
from ..model.robust.sandwich import Sandwich
from ..state.passes import Passes, together
from .connections import default_connection, for_result, is_open, turn
from .data import Connection, Relation, as_source, columns_of, connection_of, index_of, source_of
from .detachment import Detachment, is_restricted
from .relations import result_relation, with_index
from .running import Runner, without_rows


class Functions(NamedTuple):
    """The table functions that a model takes its numbers from, for `coef`, tables and plots."""

    coefficients: str = "lm"
    summary: str = "lm_summary"
    residuals: str = "lm_residuals"
    predict: str = "lm_predict"
    means: str = "lm_means"
    vcov: str = "lm_vcov"
    model_matrix: str = "lm_model_matrix"


_LINEAR = Functions()
_GENERALISED = Functions("glm", "glm_summary", "glm_residuals", "glm_predict", means="", vcov="", model_matrix="")


@contextmanager
def opened(given: Any, con: Connection | None, role: str = "data") -> Iterator[Source]:
    """The data of a new model, with a turn on its connection."""
    con = con or (connection_of(given) if isinstance(given, Relation) else default_connection())
    with turn(con, given):
        yield source_of(given, con, role)


@dataclass(frozen=True)
class Backend:
    given_con: Connection | None  # if the caller named one
    data_con: Connection | None  # where the data or the stored models were read
    limits: Limits
    request: Request
    fitting: Fitting  # which is done
    with_other_errors: dict[str, Fit] = field(default_factory=dict)  # by `se`, as they are asked for
    bound: Scan | None = None  # how its rows were read, without their source
    was_restricted: bool = False  # its own connection, at the time of the fit
    detachment: Detachment | None = None  # once it no longer has that connection

    @staticmethod
    def of(request: Request, source: Source, con: Connection | None, may_be_empty: bool = False) -> "Backend":
        """One part of a larger table `may_be_empty`."""
        runner = Runner.of(source)
        function = _functions(request).coefficients
        fitting = runner.answer(fit_source(replace(request, keeps_covariates=True), source))
        assert fitting.scan
        FUNCTIONS[function].check(traits_of(fitting.scan.spec), {"se": request.se})
        work = with_errors(fitting.work if may_be_empty else fitting.work.map(Fit.with_rows), fitting.scan, request)
        done = fitting.done(runner.run(function, work, fitting.is_instant))
        backend = Backend(con, runner.con, runner.limits, request, done, bound=replace(fitting.scan, source=NO_ROWS))
        return replace(backend, was_restricted=is_restricted(backend.con))

    @staticmethod
    def loaded(request: Request, source: Source, con: Connection | None) -> "Backend":
        runner = Runner.of(source)
        stored = with_stored_keys(request, source.schema)
        fitting = runner.answer(load_source(stored, source, may_merge=True, is_listing=False))
        done = fitting.done(runner.run("lm_merge", fitting.work))
        return Backend(con, runner.con, runner.limits, request, done, was_restricted=is_restricted(con or runner.con))

    @property
    def con(self) -> Connection:
        """Its own connection, which reads text and takes results. Or else one that stands in for it."""
        own = self.detachment.con if self.detachment else self.given_con or self.data_con
        assert own
        return own

    def detached(self) -> "Backend":
        """Without connections or rows, as a pickle holds it."""
        detachment = self._less_closed().detachment
        detachment = detachment or Detachment(is_restricted(self.con), was_default=self.con is default_connection())
        return replace(
            self._without_rows(),
            detachment=replace(detachment, is_closed=False),
            with_other_errors=dict(self.with_other_errors),
        )

    def _without_rows(self) -> "Backend":
        return replace(self, given_con=None, data_con=None, fitting=replace(self.fitting, scan=None), detachment=None)

    @contextmanager
    def turn(self, rows: Any = None) -> Iterator["Backend"]:
        """Keeps other threads off the connections that a call with `rows` uses. Gives the model less any closed."""
        with turn(self.given_con, self.data_con):
            backend = self._less_closed()
        reader = backend.detachment.reader if backend.detachment and isinstance(rows, str | PathLike) else None
        with turn(backend.con, backend.data_con, rows, reader):
            yield backend

    def _less_closed(self) -> "Backend":
        given_con, data_con = (con if con and is_open(con) else None for con in (self.given_con, self.data_con))
        detachment = self.detachment
        if not detachment and not (given_con if self.given_con else data_con):
            detachment = Detachment(self.was_restricted, is_closed=True)
        fitting = self.fitting if data_con else replace(self.fitting, scan=None)
        return replace(self, given_con=given_con, data_con=data_con, fitting=fitting, detachment=detachment)

    def open(self, rows: Any, role: str = "data") -> Source:
        if self.detachment and isinstance(rows, str | PathLike):
            return self.detachment.open(rows, role)
        return source_of(rows, self.con, role)

    @property
    def fit(self) -> Fit:
        assert self.fitting.fit
        return self.fitting.fit

    @property
    def family(self) -> Family | None:
        """With its link, of a generalised linear model."""
        return family_of(self.request.family, self.request.link) if self.request.family else None

    @property
    def group_by(self) -> list[str]:
        return [name for name, _ in self.fitting.keys]

    @property
    def formula(self) -> str:
        return " | ".join(dict.fromkeys(part.spec.model.text for part in self.fit.parts))

    @property
    def n_groups(self) -> int:
        return len(self.fit.order)

    @property
    def functions(self) -> Functions:
        return _functions(self.request)

    @property
    def traits(self) -> Trait:
        """Those of any of its parts."""
        traits = Trait.PLAIN if self.fitting.scan else Trait.STORED
        for part in self.fit.parts:
            traits |= part.traits
        return traits

    @property
    def first_part(self) -> Part:
        """That of the first group."""
        fit = self.fit
        return fit.parts[0 if fit.part_of is None else fit.part_of[fit.order[0]]]

    @property
    def se(self) -> str:
        """Loaded models may differ in theirs, and no `se` then names them all."""
        sandwiches = (part.estimate(Sandwich) for part in self.fit.parts)
        kinds = {each.errors.se if each else "classical" for each in sandwiches} or {"classical"}
        return kinds.pop() if len(kinds) == 1 else "various"

    def errors(self, with_counts: bool = True) -> str:
        """In words. The counts are of clusters, or of times and lags, if there is one group."""
        if not self.fit.parts or not (sandwich := self.first_part.estimate(Sandwich)):
            return "classical"
        is_counted = with_counts and self.n_groups == 1
        return sandwich.errors.described(sandwich.counts[self.fit.order[0]] if is_counted else None)

    def prefix(self, *names: str) -> str:
        """A prefix for computed columns that no group key, and none of `names`, starts with."""
        return "_" * (1 + max((len(name) - len(name.lstrip("_")) for name in (*self.group_by, *names)), default=0))

    def rows(self, purpose: str) -> Scan:
        with self.turn() as backend:
            if scan := backend.fitting.scan:
                Runner.of(scan.source).answer(check_unchanged(scan.spec.settings))
                return scan
        if self.fitting.scan:
            raise LmError(f"{purpose} needs the fitted rows, and their connection is closed.")
        raise LmError(
            f"{purpose} needs the fitted rows, which a loaded, merged or updated model does not have, "
            "nor one that was pickled or whose connection is closed."
        )

    def data(self, purpose: str) -> Source:
        return self.rows(purpose).source

    def request_for_rows(self, purpose: str) -> Request:
        if not self.request.formulas:
            raise LmError(
                f"{purpose} reads rows, and stored text is never run. Give load() the formula: '{self.formula}'."
            )
        return self.request

    def by_key_names(self) -> "Backend":
        """For rows that have the value of each expression in group_by, under its name."""
        return replace(self, request=replace(self.request, group_by=tuple(map(identifier, self.group_by))))

    def at(self, position: int) -> "Backend":
        """With only one group in its tables of models, so that showing it does not solve the others."""
        fit = replace(self.fit, order=self.fit.order[position : position + 1])
        others = {se: replace(each, order=fit.order) for se, each in self.with_other_errors.items()}
        return replace(self, fitting=self.fitting.done(fit), with_other_errors=others)

    def classical(self) -> "Backend":
        return replace(self, fitting=self.fitting.done(self.fit.without(Trait.ROBUST)))

    def table(self, name: str, **given: Any) -> Relation:
        """Of a function whose rows are computed from the models."""
        with self.turn() as backend:
            return backend._table(name, given)

    def records(self, name: str) -> list[dict[str, Any]]:
        """The rows of `table` by column, with the group keys as a list of text under "keys"."""
        prefix = self.prefix()
        with self.turn() as backend:
            relation = backend.table(name, prefix=prefix)
            names = relation.columns[len(self.group_by) :]
            keys = "".join(f"coalesce({identifier(key)}::VARCHAR, 'NULL'), " for key in self.group_by)
            found = relation.project(f"[{keys}], {', '.join(map(identifier, names))}").fetchall()
        return [dict(zip(["keys", *(name.removeprefix(prefix) for name in names)], row, strict=True)) for row in found]

    def _table(self, name: str, given: dict[str, Any]) -> Relation:
        if FUNCTIONS[name].stores and self.bound:
            check_storable(self.bound)
        call = self._call(name, given)
        source = given.get("newdata") or (self.fitting.scan and self.fitting.scan.source)
        runner = Runner.of(source) if source else Runner(self.con)
        output = runner.answer(call.output())
        assert isinstance(output, ModelRows)
        work = output.work
        result = runner.run(name, work) if work.stages else without_rows(work, self.limits, self.fit.is_small)
        return result_relation(for_result(self.con), call, result, output.leading, self.limits)

    def input_rows(self, name: str, rows: Any, columns: Sequence[str] | None = None, **given: Any) -> Relation:
        """Of a function that gives results to other `rows`, or to the fitted ones. `columns` limits the input's."""
        with self.turn(rows) as backend:
            return backend._input_rows(name, rows, columns, given)

    def _input_rows(self, name: str, rows: Any, columns: Sequence[str] | None, given: dict[str, Any]) -> Relation:
        purpose = name.partition("_")[2]
        role = "newdata" if "newdata" in FUNCTIONS[name].arguments else "data"
        if rows is not None:
            self.request_for_rows(purpose)
            if self.detachment and self.bound and not isinstance(rows, Relation):
                self.detachment.check_terms(self.bound.written)
            given["newdata"] = self.open(_rereadable(rows), role)
        elif role == "data":
            self.recheck(purpose)
        call = self._call(name, given)
        source = given["newdata"] if rows is not None else self.rows(f"Without {role}, {purpose}").source
        runner = Runner.of(source)
        output = runner.answer(call.output())
        assert isinstance(output, InputRows)
        if columns is not None:
            output = _keeping(output, columns)
        function = without_rows(output.work, self.limits, self.fit.is_small)
        stays = not self.given_con and not isinstance(rows, str | PathLike)  # on the connection that has the rows
        relation = runner.input_rows(call, output, function, for_result(runner.con if stays else self.con))
        return relation if call.function.lists_rows else with_index(relation, index_of(source))

    def merged(self, others: Sequence["Backend"], names: Sequence[str]) -> "Backend":
        with self.turn() as backend:
            homed = (replace(each._without_rows(), given_con=backend.con) for each in (self, *others))
            tables = [each._stored(names) for each in homed]
            for position, name in enumerate(names):
                check_unitable(name, [str(table.types[position]) for table in tables])
            data = as_source(reduce(Relation.union, tables), "models")
            written = dict(zip(map(lower_ascii, self.group_by), self.request.group_by, strict=True))
            keys = tuple(written.get(lower_ascii(name), name) for name in names)
            merged = Backend.loaded(replace(self.request, group_by=keys), data, backend.given_con)
            return replace(merged._without_rows(), detachment=backend.detachment) if backend.detachment else merged

    def _stored(self, names: Sequence[str]) -> Relation:
        stored = self.table("lm_fit")
        schema = Schema(columns_of(stored), "the models")
        return stored.project(", ".join(identifier(schema.column(name, "group_by")[0]) for name in (*names, "fit")))

    def _call(self, name: str, given: dict[str, Any]) -> Call:
        function = FUNCTIONS[name]
        is_refitted = "data" in given
        if is_refitted:
            given.setdefault("formula", self.request.formulas[0])
        else:
            given["models"] = self.fitting
        se = read_argument("se", given.pop("se", None)) or self.se
        if se != self.se:
            if se == "HAC" and not self.request.time and "order_by" in function.arguments:
                raise LmError('HAC errors need the rows\' times. Fit the model with se="HAC" and order_by.')
            given["se"] = se
            given["cluster"] = None if se == "classical" else self.request.cluster or None
            given["order_by"] = self.request.time if se == "HAC" else given.get("order_by")
        arguments = read_arguments(function, given)
        asked = request_of(arguments)
        formulas = asked.formulas or self.request.formulas
        request = replace(self.request, formulas=formulas, order_by=asked.order_by, se=se)
        call = Call(function, arguments, request)
        call.check(self.traits & ~Trait.ROBUST)
        if is_refitted:
            return call
        if function.uses_order and self.fitting.scan:  # it makes any pass for robust errors itself
            self.recheck(name.partition("_")[2])
            return replace(call, fitting=self.fitting)
        return replace(call, fitting=self.fitting.done(self._with_errors(request)))

    def _with_errors(self, request: Request) -> Fit:
        if request.se == self.se:
            return self.fit
        classical = self.fit.without(Trait.ROBUST)
        if request.se == "classical":
            return classical
        if request.se not in self.with_other_errors:
            scan = self.rows(f"se = {literal(request.se)}")

            def passes() -> Passes[list[Any]]:
                return together([_rechecking(classical, scan, "A new se"), scoring(scan, request, classical)])

            _, fit = Runner.of(scan.source).run(self.functions.coefficients, Work((scan,), passes))
            self.with_other_errors[request.se] = fit
        return self.with_other_errors[request.se]

    def recheck(self, purpose: str) -> None:
        scan = self.rows(f"Without data, {purpose}")
        work = Work((scan,), lambda: _rechecking(self.fit, scan, purpose))
        Runner.of(scan.source).run(self.functions.coefficients, work, self.fitting.is_instant)

    def was_fitted_on(self, source: Source, request: Request) -> bool:
        """The `request` reads the source as its own rows were read."""
        runner = Runner.of(source)
        scan = runner.answer(bind_source(request, source))
        work = Work((scan,), lambda: Rechecking(Reader(self.fit, scan.spec, scan.key_types)).read())
        return runner.run(self.functions.coefficients, work)


def _functions(request: Request) -> Functions:
    return _GENERALISED if request.family else _LINEAR


def _rechecking(fit: Fit, scan: Scan, purpose: str) -> Passes[None]:
    if not (yield from Rechecking(Reader(fit, scan.spec, scan.key_types)).read()):
        raise LmError(
            f"{purpose} reads the data again, and it now gives other rows: it changed, is random, or can be "
            "read only once. Store it in a table and fit that."
        )


def _keeping(output: InputRows, columns: Sequence[str]) -> InputRows:
    """With only some of the input's columns and group keys."""
    schema = output.scan.source.schema
    computed = {lower_ascii(key.name): key.name for key in output.scan.computed_keys}
    for name in filter(schema.get, computed.values()):
        raise LmError(f"{name} is both a column and an expression in group_by. Give the expression another name.")
    kept = [computed.get(lower_ascii(each)) or schema.column(each, "columns")[0] for each in columns]
    return replace(output, kept=kept, shows_keys=True)


def _rereadable(rows: Any) -> Any:
    """A relation may be read any number of times, and a stream only once."""
    return rows.read_all() if isinstance(rows, pa.RecordBatchReader) else rows
