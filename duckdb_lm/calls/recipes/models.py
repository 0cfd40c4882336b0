"""Functions whose rows are read off the models, with no further pass."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from ...binding.schema import Asking
from ...binding.sqltypes import Key
from ...errors import LmError, shorten
from ...inference.comparison import compared_numbers, deviance_table
from ...inference.hypothesis import read_hypothesis
from ...inference.summary import summary_table, unfitted_summary
from ...inference.table import Table, coefficients, t_test
from ...kernels.simd import Array
from ...model.block import Block
from ...model.estimators import estimator_for
from ...model.families import family_of
from ...model.fit import Fit, Part, traits_of
from ...model.names import Text, coefficient_names
from ...state.learnt.learner import learn
from ...state.passes import Passes, together
from ...state.spec import KeyType
from ...storage.body import write_blobs
from ..call import Call, Loop, ModelRows, Work, resolve
from ..fitting import bind_source, check_storable, fitting_of, named_keys, problem_of
from ..lists import fit_each
from ..results import (
    Chunk,
    Result,
    RowsOf,
    arrow_types,
    block_rows,
    flatten,
    in_order,
    listed_result,
    model_result,
    null_rows,
    to_arrow,
)

_MAPS = 3  # the last columns of a wide table


def tabulate(call: Call) -> Asking[ModelRows]:
    return _of_each_formula(call, lambda fit: _table_rows(call, fit, call.statistic()))


def summarise_likelihood(call: Call) -> Asking[ModelRows]:
    return tabulate(replace(call, request=replace(call.request, summarises=True)))


def _of_each_formula(call: Call, rows_of: Callable[[Fit], RowsOf]) -> Asking[ModelRows]:
    if not (call.function.takes_list and call.arguments["formulas"]):
        return (yield from _of_models(call, lambda fit: model_result(fit, rows_of(fit))))
    work, keys = yield from fit_each(call)
    label = call.computed_name("formula", [name for name, _ in keys])
    leading = [*keys, (label, Key((), KeyType("text"), "VARCHAR"))]
    return ModelRows(work.map(lambda fits: listed_result(fits, list(map(rows_of, fits)))), leading)


def _of_models(call: Call, result: Callable[[Fit], Result]) -> Asking[ModelRows]:
    fitting = yield from fitting_of(call)
    return ModelRows(fitting.work.map(result), fitting.keys, fitting.is_instant)


def table_of(call: Call, fit: Fit, statistic: Callable[[Block], Table], labels: int = 0, numbers: int = 0) -> Result:
    """The statistic's first columns may be `labels`, which are text. It may take some `numbers` for each group."""
    return model_result(fit, _table_rows(call, fit, statistic, labels), numbers)


def _table_rows(call: Call, fit: Fit, statistic: Callable[[Block], Table], labels: int = 0) -> RowsOf:
    kinds = [pa.string()] * labels + arrow_types(call.function)

    def unfitted(part: Part, groups: Array) -> tuple[Array, Chunk]:
        return flatten(resolve(call.function.unfitted)(part, groups, call.function.columns), len(groups), kinds)

    def solved(block: Block) -> tuple[Array, Chunk]:
        return flatten(statistic(block), len(block.groups), kinds)

    return block_rows(fit, solved, unfitted if call.function.unfitted else null_rows(kinds))


def test_hypothesis(call: Call) -> Asking[ModelRows]:
    def result(fit: Fit) -> Result:
        return table_of(call, fit, call.statistic(hypothesis=read_hypothesis(fit, call.arguments["hypothesis"])))

    return _of_models(call, result)


def widen(call: Call) -> Asking[ModelRows]:
    """Some of the summary, and then the coefficients as maps by term."""
    names = list(call.function.columns)[:-_MAPS]
    kinds = arrow_types(call.function)

    def unfitted(part: Part, groups: Array) -> tuple[Array, Chunk]:
        owner, columns = flatten(unfitted_summary(part, groups, names), len(groups), kinds[:-_MAPS])
        return owner, columns + [pa.nulls(len(groups), kind) for kind in kinds[-_MAPS:]]

    def solved(block: Block) -> tuple[Array, Chunk]:
        owner, columns = flatten(summary_table(block, names), len(block.groups), kinds[:-_MAPS])
        return owner, columns + _maps(block)

    return _of_each_formula(call, lambda fit: block_rows(fit, solved, unfitted))


def _maps(block: Block) -> Chunk:
    shown = slice(block.first_shown, None)
    found = coefficients(block).pick(shown)
    names = coefficient_names(block).pick(shown)
    _check_distinct(names)
    _, p_value = t_test(found.value, found.std_error, found.df)
    groups, width = found.value.shape
    table = Table(width, [names, found.value, found.std_error, p_value])
    _, (terms, *numbers) = flatten(table, groups, [pa.string(), *[pa.float64()] * 3])
    offsets = to_arrow(np.arange(groups + 1) * width, pa.int64()).cast(pa.int32())
    return [pa.MapArray.from_arrays(offsets, terms, values) for values in numbers]


def _check_distinct(names: Text) -> None:
    codes = np.atleast_2d(names.codes)
    if not codes.size:
        return
    texts = names.values.to_pylist()
    _, firsts = np.unique(codes[:, 0], return_index=True)  # groups that agree in one code agree in all
    for own in codes[firsts].tolist():
        seen = set()
        for name in (texts[code] for code in own):
            if name in seen:
                raise LmError(
                    f"Two coefficients of one model are named {shorten(name)}, and a map holds each name once. "
                    "Rename a column, write a factor as factor(f), or use lm, which has a row for each."
                )
            seen.add(name)


def list_effects(call: Call) -> Asking[ModelRows]:
    """Groups that share a design may differ in their absorbed levels, so those rows follow its table."""
    from ...inference.effects import absorbed_effects, effects_table  # which imports much

    kinds = arrow_types(call.function)

    def solved(block: Block) -> tuple[Array, Chunk]:
        pieces = [flatten(effects_table(block), len(block.groups), kinds)]
        for name, owner, labels, estimate in absorbed_effects(block):
            numbers = [to_arrow(estimate, pa.float64()), pa.nulls(len(owner), pa.float64())]
            pieces.append((owner, [pa.repeat(name, len(owner)), labels, *numbers]))
        return in_order(pieces)

    fitting = yield from fitting_of(call)
    return ModelRows(
        fitting.work.map(lambda fit: model_result(fit, block_rows(fit, solved, null_rows(kinds)))), fitting.keys
    )


def compare_deviances(call: Call) -> Asking[ModelRows]:
    """Each formula is fitted by itself, on the rows that are complete for all."""
    scan = yield from bind_source(call.request, (yield from call.open("data")))
    spec = scan.spec
    call.check(traits_of(spec))
    assert call.request.family
    family = family_of(call.request.family, call.request.link)
    estimator = estimator_for(spec, family, summarises=True)

    def passes() -> Passes[Result]:
        problem = replace(problem_of(scan), learnt=(yield from learn(spec, scan.key_types)))
        each = (estimator.fit(replace(problem, spec=replace(spec, models=(model,)))) for model in spec.models)
        linear, *fits = yield from together([estimator_for(spec).fit(problem), *each])
        numbers = [fit.renumbered(compared_numbers(fit), linear) for fit in fits]
        return table_of(call, linear, partial(deviance_table, numbers=numbers, has_dispersion=family.has_dispersion))

    return ModelRows(Work((Loop(scan),), passes), named_keys(call.request.group_by, scan))


def store(call: Call) -> Asking[ModelRows]:
    fitting = yield from fitting_of(call, keeps_covariates=True, may_merge=True)
    if fitting.scan:
        check_storable(fitting.scan)
    return ModelRows(fitting.work.map(partial(model_result, rows_of=_blobs)), fitting.keys, fitting.is_instant)


def _blobs(part: Part, groups: Array, counts: tuple[int, ...] | None) -> tuple[Array, Chunk]:
    return np.arange(len(groups)), [write_blobs(part, groups, counts)]
