"""The pass of marginal means, in which DuckDB computes the formula's variables on the reference grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..engine.grid import Grid
from ..engine.quoting import literal
from ..errors import LmError, brief
from ..inference.means import reference_grids
from ..inference.reference import ReferenceGrid
from ..linalg.lanes import Array
from ..model.fit import Fit
from ..model.rows import Rows
from ..model.spec import Factor
from .options import Options
from .passes import Passes, consume
from .relations import Connection
from .tables import as_table


class GridReader:
    """A consumer that brings its own rows, `table`, and says what to read from them."""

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
            reference.values = {i: np.empty(reference.shape(reference.groups)) for i in reference.computed}
        self.table = as_table(numbers)
        self._places = {variable.key: place for place, variable in enumerate(grid.scan.spec.variables)}

    def add(self, rows: Rows) -> None:
        numbers = np.asarray(rows.extra[0]).astype(np.int64)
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
        factor = reference.part.census.factors[spec.factors.index(i)]
        return factor.codes(group, factor.levels.find(rows.levels[place], scanned.type))


def has_pass(grid: Grid | None) -> bool:
    return grid is not None and bool(grid.needs)


def holding(fit: Fit, options: Options, grid: Grid | None) -> Passes[Options]:
    """The options with the fit's reference grids. There is no `grid` for stored models without their formula."""
    references = reference_grids(fit, [*options.factors, *options.within], options.at)
    for reference in references:
        for i in reference.computed:
            _check_computable(reference, i, grid)
    if grid and has_pass(grid):
        yield partial(GridReader, grid, references)
    return replace(options, references={each.part.census: each for each in references})


def hold_on(con: Connection, fit: Fit, options: Options, grid: Grid | None) -> Options:
    """`holding`, for Python's callers."""
    steps = holding(fit, options, grid)
    try:
        reader = next(steps)()
        assert grid
        assert isinstance(reader, GridReader)
        rows = con.from_arrow(pa.Table.from_struct_array(reader.table)).project(grid.select_list())
        for batch in rows.project(grid.scan.select_list()).to_arrow_table().to_batches():
            consume(reader, grid.scan, batch.columns)
        steps.send(reader)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise AssertionError("means have one pass")


def _check_computable(reference: ReferenceGrid, i: int, grid: Grid | None) -> None:
    spec = reference.part.spec
    variable = spec.variables[i]
    label = brief(variable.label)
    if grid is None:
        raise LmError(
            f"Means must compute {label}, and stored text is never run. Give the models' formula again, as the first "
            f"argument or to load(): '{brief(spec.models[0].text, 300)}'."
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
