"""Marginal means, which may need a pass in which DuckDB computes the formula's variables on the reference grid."""

from collections.abc import Sequence

import numpy as np

from ... import memory
from ...binding.grid import Grid, assumed_schema, bind_grid
from ...binding.quoting import literal
from ...binding.schema import Asking
from ...binding.settings import ask_settings
from ...binding.sqltypes import Key
from ...errors import LmError, shorten
from ...formula.parser import parse, split_sides
from ...inference.means import grid_numbers, reference_grids
from ...inference.reference import ReferenceGrid
from ...inference.table import Table
from ...kernels.simd import Array
from ...model.block import Block
from ...model.fit import Fit
from ...state.learnt.table import TRANSFORMS
from ...state.passes import Pass, Passes, Size
from ...state.rows import Rows
from ...state.settings import Settings, check_settings
from ...state.spec import Factor, KeyType
from ..call import Call, Fitting, ModelRows
from ..fitting import fitting_of
from ..lookups import as_lookup
from ..results import Result
from .models import table_of


def estimate_means(call: Call) -> Asking[ModelRows]:
    return _on_grid(call, call.arguments["factors"], call.arguments["factors"])


def compare_means(call: Call) -> Asking[ModelRows]:
    return _on_grid(call, (call.arguments["factor"], *call.arguments["within"]), call.arguments["within"])


def _on_grid(call: Call, factors: Sequence[str], shown: Sequence[str]) -> Asking[ModelRows]:
    """The `shown` factors have columns in the result."""
    at = call.arguments["at"]
    fitting = yield from fitting_of(call, keeps_covariates=True)
    grid = _grid(call, fitting)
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
            computing = [each for each in references.values() if each.computed]
            for reference, values in zip(computing, (yield from _Computing(stage, computing).read()), strict=True):
                reference.values = values

        def statistic(block: Block) -> Table:
            return call.statistic(reference=references[block.part.index])(block)  # type: ignore[no-any-return]

        sizes = (grid_numbers(each, factors, len(shown) < len(factors)) for each in references.values())
        return table_of(call, fit, statistic, len(labels), max(sizes, default=0))

    leading = [*fitting.keys, *((name, Key((), KeyType("text"), kind)) for name, kind in labels)]
    return ModelRows(fitting.work.then(stages, passes), leading)


def _grid(call: Call, fitting: Fitting) -> Grid | None:
    """There is none for stored models without their formula. SQL is planned before their types can be read."""
    set_names = [each.name for each in call.arguments["at"]]
    if fitting.scan:
        return bind_grid(fitting.formulas[0], fitting.scan.source.schema, set_names, fitting.scan.spec)
    if not call.request.formulas:
        return None
    [text] = call.request.formulas
    spec = fitting.fit.parts[0].spec if fitting.fit and fitting.fit.parts else None
    formula = parse(split_sides(text), TRANSFORMS, ["_lm_column"])  # a dot is plain columns, which need no computing
    return bind_grid(formula, assumed_schema(text, spec.covariate_types if spec else {}), set_names, spec)


_Computed = list[tuple[int, int, Array, Array]]  # a reference grid, a variable, some of its points and their values


class _Computing(Pass[_Computed, list[dict[int, Array]]]):
    """Reads the grids' points as its own rows. Gives the values of each grid's computed variables."""

    def __init__(self, grid: Grid, references: Sequence[ReferenceGrid]) -> None:
        self._spec = grid.scan.spec
        self._references = references
        self._starts = np.cumsum([0, *(np.prod(each.shape(each.groups)) for each in references)])
        # DuckDB takes the lookup whole, as lists.
        memory.hold(self, 64 * int(self._starts[-1]) * (1 + len(grid.columns)), "the grid of these means")
        numbers = np.empty((self._starts[-1], 1 + len(grid.columns)))
        numbers[:, 0] = np.arange(len(numbers))
        for reference, own in zip(references, np.split(numbers, self._starts[1:]), strict=False):
            for k, covariate in enumerate(grid.columns.values(), 1):
                own[:, k] = reference.covariate(covariate.key, reference.groups).ravel()
        self.own_rows = as_lookup(numbers)
        self._places = {variable.key: place for place, variable in enumerate(self._spec.variables)}

    def start(self) -> _Computed:
        return []

    def add(self, state: _Computed, rows: Rows) -> None:
        numbers = rows.extra[0].data.view(np.float64).astype(np.int64)
        for k, reference in enumerate(self._references):
            points = numbers - self._starts[k]
            is_own = (points >= 0) & (numbers < self._starts[k + 1])
            group = reference.groups[points % len(reference.groups)]
            state += [
                (k, i, points[is_own], self._values(reference, i, rows, group)[is_own]) for i in reference.computed
            ]

    def merge(self, state: _Computed, other: _Computed) -> None:
        state += other

    def size(self, state: _Computed) -> Size:
        return Size(sum(16 * len(points) for _, _, points, _ in state), "the grid of these means")

    def finish(self, state: _Computed) -> list[dict[int, Array]]:
        found = [{i: np.full(each.shape(each.groups), np.nan) for i in each.computed} for each in self._references]
        for k, i, points, values in state:
            found[k][i].ravel()[points] = values
        return found

    def _values(self, reference: ReferenceGrid, i: int, rows: Rows, group: Array) -> Array:
        spec = reference.part.spec
        place = self._places[spec.variables[i].key]
        scanned = self._spec.variables[place]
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
            f"argument or to load(): '{shorten(spec.model.text, 300)}'."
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
