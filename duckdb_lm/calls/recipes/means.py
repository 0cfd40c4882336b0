"""Marginal means, which may need a pass in which DuckDB computes the formula's variables on the reference grid."""

from collections.abc import Sequence

import numpy as np

from ...binding.grid import Grid, assumed_schema, bind_grid
from ...binding.quoting import literal
from ...binding.schema import Asking
from ...binding.settings import ask_settings
from ...binding.sqltypes import Key
from ...errors import LmError, shorten
from ...formula.parser import parse, split_sides
from ...inference.means import reference_grids
from ...inference.reference import ReferenceGrid
from ...inference.table import Table
from ...kernels.simd import Array
from ...model.block import Block
from ...model.fit import Fit
from ...state.learnt.table import TRANSFORMS
from ...state.rows import Rows
from ...state.settings import Settings, check_settings
from ...state.spec import Factor, KeyType
from ..call import Call, ModelRows, Models
from ..fitting import models_of
from ..lookups import as_lookup
from ..results import Result
from ..work import Passes
from .models import table_of


def estimate_means(call: Call) -> Asking[ModelRows]:
    return _on_grid(call, call.arguments["factors"], call.arguments["factors"])


def compare_means(call: Call) -> Asking[ModelRows]:
    return _on_grid(call, (call.arguments["factor"], *call.arguments["within"]), call.arguments["within"])


def _on_grid(call: Call, factors: Sequence[str], shown: Sequence[str]) -> Asking[ModelRows]:
    """The `shown` factors have columns in the result."""
    at = call.arguments["at"]
    models = yield from models_of(call, keeps_covariates=True)
    grid = _grid(call, models)
    stages = (grid,) if grid and grid.needs else ()
    settings: Settings = ()
    if grid and grid.needs:
        columns = tuple((name, covariate.type) for name, covariate in grid.columns.items())
        settings = yield from ask_settings(grid.scan.columns[:-1], columns)
    labels = [*((name, "VARCHAR") for name in shown), *((each.name, each.sql_type) for each in at if each.is_list)]

    def passes(fit: Fit) -> Passes[Result]:
        references = {each.part.index: each for each in reference_grids(fit, factors, at)}
        for reference in references.values():
            for i in reference.computed:
                _check_computable(reference, i, grid)
                check_settings(reference.part.spec.settings, settings)
        for stage in stages:
            yield GridReader(stage, list(references.values()))

        def statistic(block: Block) -> Table:
            return call.statistic(reference=references[block.part.index])(block)  # type: ignore[no-any-return]

        return table_of(call, fit, statistic, len(labels))

    leading = [*models.keys, *((name, Key((), KeyType("text"), kind)) for name, kind in labels)]
    return ModelRows(models.work.then(stages, passes), leading)


def _grid(call: Call, models: Models) -> Grid | None:
    """There is none for stored models without their formula. SQL is planned before their types can be read."""
    set_names = [each.name for each in call.arguments["at"]]
    if models.input:
        return bind_grid(models.formulas[0], models.input.schema, set_names, models.input.scan.spec)
    if not call.request.formulas:
        return None
    [text] = call.request.formulas
    spec = models.fit.parts[0].spec if models.fit and models.fit.parts else None
    formula = parse(split_sides(text), TRANSFORMS, ["_lm_column"])  # a dot is plain columns, which need no computing
    return bind_grid(formula, assumed_schema(text, spec.covariate_types if spec else {}), set_names, spec)


class GridReader:
    """A consumer that brings its own rows, as its `lookup`."""

    row_cost = 1

    def __init__(self, grid: Grid, references: Sequence[ReferenceGrid]) -> None:
        self.scan = grid.scan
        self._references = [each for each in references if each.computed]
        self._starts = np.cumsum([0, *(np.prod(each.shape(each.groups)) for each in self._references)])
        numbers = np.empty((self._starts[-1], 1 + len(grid.columns)))
        numbers[:, 0] = np.arange(len(numbers))
        for reference, own in zip(self._references, np.split(numbers, self._starts[1:]), strict=False):
            for k, covariate in enumerate(grid.columns.values(), 1):
                own[:, k] = reference.covariate(covariate.key, reference.groups).ravel()
            reference.values = {i: np.full(reference.shape(reference.groups), np.nan) for i in reference.computed}
        self.lookup = as_lookup(numbers)
        self._places = {variable.key: place for place, variable in enumerate(grid.scan.spec.variables)}

    def add(self, rows: Rows) -> None:
        numbers = rows.extra[0].data.view(np.float64).astype(np.int64)
        for reference, start, end in zip(self._references, self._starts, self._starts[1:], strict=False):
            is_own = (start <= numbers) & (numbers < end)
            group = reference.groups[(numbers - start) % len(reference.groups)]
            for i, values in reference.values.items():
                values.ravel()[numbers[is_own] - start] = self._values(reference, i, rows, group)[is_own]

    def _values(self, reference: ReferenceGrid, i: int, rows: Rows, group: Array) -> Array:
        spec = reference.part.spec
        place = self._places[spec.variables[i].key]
        scanned = self.scan.spec.variables[place]
        if not isinstance(scanned, Factor):
            return rows.numbers[place]
        factor = reference.part.index.factors[spec.factors.index(i)]
        return factor.codes(group, factor.levels.find(rows.levels[place], scanned.type))


def _check_computable(reference: ReferenceGrid, i: int, grid: Grid | None) -> None:
    spec = reference.part.spec
    variable = spec.variables[i]
    label = shorten(variable.label)
    if grid is None:
        raise LmError(
            f"Means must compute {label}, and stored text is never run. Give the models' formula again, as the first "
            f"argument or to load(): '{shorten(spec.models[0].text, 300)}'."
        )
    for scanned, needs in zip(grid.scan.spec.variables, grid.needs, strict=True):
        is_alike = scanned.key == variable.key and type(scanned) is type(variable)
        if is_alike and needs <= set(spec.covariates or ()) and set(spec.reads[i].keys) <= {key for key, _ in needs}:
            return
    problem = f"{label} cannot be computed from its columns' means, which need not be whole numbers or days."
    if grid.is_assumed:
        problem += " For stored models, terms of times, macros or subqueries need duckdb_lm.load()."
    advice = f"Set it as written, as in at := {{{literal(label)}: 1}}, or use lm_predict on rows of your choice."
    if isinstance(variable, Factor):
        advice = "To average over its levels, put it in factor(). Or use lm_predict on rows of your choice."
    raise LmError(f"{problem} {advice}")
