"""Binds formulas to a source's columns: each variable gets its SQL and its type."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ..errors import LmError, shorten
from ..formula.parser import Formula, with_dummies
from ..formula.tokens import Span, lower_ascii
from ..formula.variables import Variable, plain
from ..model.contrasts import contrast_name
from ..state.spec import FLOAT_ROUNDING, Factor, Model, Numeric, Reads, Spec, Term, with_contrasts
from .covariates import Predictor, find_covariates
from .factors import categorised, check_contrasts, chosen_contrast, combine, combined_cluster
from .keys import COMPUTE_FIRST, KeyExpression
from .request import Expression, Request, RequestKeys, check_comments, expression, keys_of, weights_of
from .responses import TextResponse, counts_of, share_and_trials
from .scan import Scan
from .schema import Asking, Question, Schema, enum_labels
from .settings import ask_settings
from .sources import Source
from .sqltypes import FACTORS, Key, Number, as_key, as_number, base, collation_question, has_zone, presence
from .translation import NestedScale, Translation


@dataclass(frozen=True, eq=False)
class _Draft:
    """Variables with their SQL, before their types are known."""

    request: Request
    formulas: tuple[Formula, ...]
    schema: Schema
    variables: dict[tuple[str, str], Variable]  # by role and key
    keys: RequestKeys
    weights: Span | None
    expressions: list[Expression]  # for the variables, then all the keys, then the weights
    is_new: bool

    @property
    def translations(self) -> list[Translation]:
        return [each.translation for each in self.expressions if each.translation]


class _Typed(NamedTuple):
    """An expression, with what DuckDB said of it."""

    bound: Expression
    type: str
    collation: str

    def as_key(self, is_factor: bool = False) -> Key:
        return as_key(self.bound.sql, self.type, self.collation, is_factor)


def bind(request: Request, formulas: tuple[Formula, ...], source: Source, is_new: bool = False) -> Asking[Scan]:
    """With `is_new` the rows are only predicted for, and need no response, weights or cluster."""
    draft = _draft(request, formulas, source.schema, is_new)
    unknown = [each.sql for each in draft.expressions if each.type is None]
    answers = iter((yield Question(source.sql, tuple(f"typeof({sql})" for sql in unknown))) if unknown else ())
    types = tuple(each.type or next(answers) for each in draft.expressions)
    texts = [each.sql for each, sql_type in zip(draft.expressions, types, strict=True) if sql_type == "VARCHAR"]
    answers = iter((yield Question(source.sql, tuple(map(collation_question, texts)))) if texts else ())
    scan = _finish(draft, types, tuple(next(answers) if sql_type == "VARCHAR" else "0000" for sql_type in types))
    if request.keeps_covariates or request.is_applied:
        scan = yield from _with_settings(scan, draft, types)
    return replace(scan, source=source)


@lru_cache(maxsize=64)
def _draft(request: Request, formulas: tuple[Formula, ...], schema: Schema, is_new: bool) -> _Draft:
    variables = _by_role(formulas, is_new, request.is_binomial)
    if is_new:
        request = replace(request, weights=None, cluster=(), time=None)
    keys = keys_of(request, schema)
    if len({lower_ascii(key.name) for key in keys.groups}) < len(keys.groups):
        raise LmError("group_by names a column twice.")
    partition = tuple(key.sql for key in keys.groups)
    expressions = [expression(variable.expression, schema, partition) for variable in variables.values()]
    expressions += [Expression(key.sql, key.type, key.columns) for key in keys.all]
    if weights := weights_of(request, schema):
        check_comments(weights, schema)
        expressions.append(expression(weights, schema, partition))
    return _Draft(request, formulas, schema, variables, keys, weights, expressions, is_new)


def _by_role(formulas: tuple[Formula, ...], is_new: bool, is_binomial: bool) -> dict[tuple[str, str], Variable]:
    variables: dict[tuple[str, str], Variable] = {}
    for formula in formulas:
        if formula.response and not is_new:
            counts = counts_of(formula.response.expression, is_binomial) or [formula.response.expression]
            for role, span in zip(("response", "failures"), counts, strict=False):
                variables.setdefault((role, formula.response.key), replace(formula.response, expression=span))
        for variable in formula.absorbed_variables:
            variables["absorbed", variable.key] = variable
    used = {
        formula.variables[i].key
        for formula in formulas
        for term in (*formula.terms, *(() if is_new else formula.instruments))
        for i in term
    }
    for variable in (variable for formula in formulas for variable in formula.variables):
        if variable.key in used or variable.is_offset:
            variables.setdefault(("predictor", variable.key), variable)
        elif not is_new:  # R drops the rows where even a subtracted variable is missing
            variables.setdefault(("unused", variable.key), variable)
    return variables


@lru_cache(maxsize=64)
def _finish(draft: _Draft, types: tuple[str, ...], collations: tuple[str, ...]) -> Scan:
    """Once DuckDB has given the types, each variable becomes a number or a factor, and that decides the terms' coding.

    In `y ~ x * f | a^b`, y and x are read as doubles, f as levels, and a and b as one factor of their combinations.
    """
    request = draft.request
    expressions = map(_with_learnt_scales, draft.expressions) if request.is_applied else draft.expressions
    typed = list(map(_Typed, expressions, types, collations))
    variables = _read_variables(draft, typed)
    keys = dict(zip(draft.keys.all, typed[len(draft.variables) :], strict=False))
    weights = _number(plain(draft.weights), "weights", typed[-1].bound, typed[-1].type).sql if draft.weights else None
    if variables.trials is not None:
        weights = f"({weights or 1}) * {variables.numbers[variables.trials]}"
    scan = Scan(
        _spec(draft, variables),
        tuple(keys[key].as_key() for key in draft.keys.groups),
        variables.numbers,
        variables.levels,
        weights,
        *_required_keys(draft.keys, keys),
        keys[draft.keys.order].as_key() if draft.keys.order else None,
        written=tuple(each.sql for each in draft.expressions if each.type is None),
        anchored=_anchored_window(draft),
        computed_keys=tuple(key for key in draft.keys.groups if key.type is None),
        cluster_names=tuple("^".join(key.name for key in members) for members in draft.keys.clusters),
        text_response=variables.text_response,
    )
    _check_volatile(scan, draft)
    scales = {each.key: each for own in draft.translations for each in own.scales if each.transform.is_learnt}.values()
    if request.is_applied:
        return replace(scan, constants=tuple(c for each in scales for c in (each.centre_column, each.spread_column)))
    return _with_covariates(scan, draft, types, list(scales)) if request.keeps_covariates or scales else scan


@dataclass
class _Variables:
    """The variables, and how each is read. The dicts are by position."""

    listed: list[Numeric | Factor] = field(default_factory=list)
    sql: list[str] = field(default_factory=list)
    numbers: dict[int, str] = field(default_factory=dict)
    levels: dict[int, Key] = field(default_factory=dict)
    absorbed: list[tuple[int, ...]] = field(default_factory=list)  # the variables of each absorbed factor
    text_response: TextResponse | None = None
    trials: int | None = None  # the variable that has those of cbind()


def _read_variables(draft: _Draft, typed: Sequence[_Typed]) -> _Variables:
    found = _Variables()
    for i, ((role, _), variable) in enumerate(draft.variables.items()):
        own = typed[i]
        if variable.categories:
            sql, sql_type = categorised(variable, own.bound.sql, own.type)
            own = _Typed(replace(own.bound, sql=sql), sql_type, "0000")
        found.sql.append(own.bound.sql)
        if role in ("predictor", "absorbed") and _is_factor(variable, own.type):
            found.levels[i] = own.as_key(is_factor=True)
            found.listed.append(_factor(variable, found.levels[i], own.bound, draft.request))
            continue
        is_outcome = role == "response" and ("failures", variable.key) not in draft.variables
        if is_outcome and base(own.type) in ("VARCHAR", "ENUM"):
            _read_outcomes(variable, own, draft, found)
            continue
        numeric, found.numbers[i] = _numeric(variable, role, own, draft)
        found.listed.append(numeric)
        if role == "failures":  # which follow the successes
            found.numbers[i - 1], found.numbers[i] = share_and_trials(found.numbers[i - 1], found.numbers[i])
            found.listed[i] = replace(numeric, unit="unused")
            found.trials = i
    if draft.formulas:
        if not draft.is_new:
            check_contrasts(draft.request.contrasts, found.listed)
        place = {name: i for i, name in enumerate(draft.variables)}
        found.absorbed = [tuple(place["absorbed", each.key] for each in own) for own in draft.formulas[0].absorbed]
    if len(found.absorbed) == 1 and len(found.absorbed[0]) > 1:
        combine(found.absorbed[0], found.sql, found.listed, found.levels, found.numbers)
        found.absorbed = [found.absorbed[0][:1]]
    return found


def _read_outcomes(variable: Variable, typed: _Typed, draft: _Draft, found: _Variables) -> None:
    """Of an ENUM's two levels, the first is failure."""
    refusal = TextResponse(variable.expression, typed.bound.sql, draft.request.is_binomial)
    labels = enum_labels(typed.type)
    if typed.type == "VARCHAR":
        found.text_response = refusal
    elif len(labels) != 2 or not draft.request.is_binomial:
        raise refusal.enum_error(labels)
    code = f"system.main.enum_code({typed.bound.sql})" if labels else "NULL"
    found.numbers[len(found.listed)] = f"CAST({code} AS DOUBLE)"
    found.listed.append(Numeric(variable.label, variable.key, outcomes=labels))


def _is_factor(variable: Variable, sql_type: str) -> bool:
    if variable.is_factor:
        return True
    if variable.indicators and sql_type == "BOOLEAN":  # the x of i(f, x) is 0 or 1
        return False
    return base(sql_type) in FACTORS and not variable.transform and not variable.is_offset


def _numeric(variable: Variable, role: str, typed: _Typed, draft: _Draft) -> tuple[Numeric, str]:
    """With the SQL of its values."""
    bound, sql_type, _ = typed
    is_ignored = role == "unused" or (draft.is_new and as_number(bound.sql, sql_type) is None)
    number = presence(bound.sql, sql_type) if is_ignored else _number(variable, role, bound, sql_type)
    has_float = bound.type is None and any(draft.schema.column(name, "")[1] == "FLOAT" for name in bound.columns)
    rounding = FLOAT_ROUNDING if has_float and sql_type == "DOUBLE" else number.rounding
    transform = None if is_ignored else variable.transform
    argument = variable.expression.key if transform else ""
    numeric = Numeric(variable.label, variable.key, number.unit, rounding, transform, argument, bound.counted_units)
    return numeric, number.sql


def _required_keys(
    keys: RequestKeys, typed: dict[KeyExpression, _Typed]
) -> tuple[tuple[Key, ...], Key | None, Key | None]:
    """The clusters, the time and the fold, which drop a row where they are missing. As for a factor, NaN is missing."""
    clusters = []
    for cluster in keys.clusters:
        members = [(key.sql, typed[key].as_key(is_factor=True)) for key in cluster]
        clusters.append(combined_cluster(members) if len(members) > 1 else members[0][1])
    time = typed[keys.time].as_key(is_factor=typed[keys.time].type in ("DOUBLE", "FLOAT")) if keys.time else None
    return tuple(clusters), time, typed[keys.folds].as_key(is_factor=True) if keys.folds else None


def _spec(draft: _Draft, variables: _Variables) -> Spec:
    place = {name: i for i, name in enumerate(draft.variables)}
    coded = with_contrasts(variables.listed)
    models = tuple(_model(formula, formula.terms, place, coded) for formula in draft.formulas)
    staged = next((each for each in draft.formulas if each.instrumented and not draft.is_new), None)
    weights = draft.weights.key if draft.weights else None
    if variables.trials is not None:
        weights = f"{weights or 1} * trials of {variables.listed[variables.trials].key}"
    spec = Spec(
        tuple(variables.listed),
        models,
        absorbed=tuple(variables.absorbed),
        weights=weights,
        is_windowed=any(each.is_windowed for each in draft.expressions),
        first_stage=_model(staged, staged.instruments, place, coded) if staged else None,
        instrumented=staged.instrumented if staged else 0,
        trials=variables.trials,
    )
    if staged and len(models) == 1:
        _check_instruments(spec)
    return spec


def _anchored_window(draft: _Draft) -> Span | None:
    anchored = next((each.anchored for each in draft.translations if each.anchored), None)
    if anchored and draft.request.is_applied and not draft.is_new:
        raise anchored.error(
            "This window depends on all the fitted rows or counts from the first, so over other rows it would mean "
            "something else. Use the fit's own rows, with no stored model. Or compute it as a column, and fit that."
        )
    return anchored


def _check_volatile(scan: Scan, draft: _Draft) -> None:
    """A key such as random() < 0.5 must be computed just once for a row. An order is also needed for its windows."""
    for key in (key for key in draft.keys.all if key.is_volatile):
        if draft.request.is_applied or key == draft.keys.order or scan.select_list().count(key.sql) > 1:
            raise LmError(
                f"{shorten(key.name)} changes each time that it is computed, and is needed again. {COMPUTE_FIRST}"
            )


def _with_settings(scan: Scan, draft: _Draft, types: tuple[str, ...]) -> Asking[Scan]:
    """A plain column depends on no setting, unless its levels are known by their text."""
    computed = list(scan.written)
    for i, variable in enumerate(draft.variables.values()):
        key = scan.levels.get(i)
        if key and (variable.categories or (has_zone(types[i]) and (variable.reference or variable.indicators))):
            computed.append(key.columns[-1])
    if scan.spec.stratum is not None and any(map(has_zone, types)):  # a^b is text
        computed.append(scan.levels[scan.spec.stratum].columns[0])
    if not computed:
        return scan
    names = sorted({name for each in draft.expressions for name in each.columns})
    columns = (*(draft.schema.column(name, "") for name in names), *((name, "DOUBLE") for name in scan.constants))
    settings = yield from ask_settings(computed, columns)
    return replace(scan, spec=replace(scan.spec, settings=settings)) if settings else scan


def _with_learnt_scales(bound: Expression) -> Expression:
    return replace(bound, sql=bound.translation.learnt_sql) if bound.translation else bound


def _with_covariates(scan: Scan, draft: _Draft, types: tuple[str, ...], scales: list[NestedScale]) -> Scan:
    predictors = {}
    for i, ((role, _), variable) in enumerate(draft.variables.items()):
        if role in ("predictor", "absorbed"):
            bound = draft.expressions[i]
            predictors[i] = Predictor(
                variable.expression, bound.translation, bound.sql, types[i], i in scan.levels, role == "absorbed"
            )
    partition = [key.sql for key in draft.keys.groups]
    covariates, reads = find_covariates(predictors, scales, draft.schema, partition)
    every = tuple(reads.get(i, Reads()) for i in range(len(draft.variables)))
    spec = replace(scan.spec, covariates=tuple(covariates), reads=every)
    return replace(scan, spec=spec, covariates=tuple(covariates.values()))


def _number(variable: Variable, role: str, bound: Expression, sql_type: str) -> Number:
    if number := as_number(bound.sql, sql_type):
        return number
    name = shorten(variable.expression.column or variable.expression.text, 60)
    problem = f"{name} has type {shorten(sql_type, 60)}, which cannot be in a model. Cast it to a number or to text."
    if role != "predictor" or variable.transform or variable.is_offset:
        place = {"response": "the response", "failures": "a count", "weights": "a weight"}.get(role, "this")
        problem = f"{name} has type {shorten(sql_type, 60)}, but {place} must be a number."
        if base(sql_type) == "VARCHAR":
            written = shorten(variable.expression.text, 60)
            problem += (
                f" If it holds numbers, write CAST({written} AS DOUBLE), which shows any value that it cannot read: "
                f"mend those with nullif() or replace(), as replace({written}, ',', '') does for '1,234.5'. A CSV "
                "file's column is text if it is empty, or has one value such as 1,5, a unit or a second header."
            )
    raise variable.expression.error(problem)


def _factor(variable: Variable, key: Key, bound: Expression, request: Request) -> Factor:
    is_implicit = not variable.is_factor
    is_column = is_implicit and variable.expression.column is not None
    factor = Factor(
        variable.label, variable.key, key.type, "", variable.reference, variable.expression.key, is_implicit, is_column
    )
    contrast = chosen_contrast(request.contrasts, factor, "poly" if variable.is_ordered else "treatment")
    if variable.contrast:
        contrast = contrast_name(variable.contrast)
    return replace(factor, contrast=contrast, indicators=variable.indicators, counted_units=bound.counted_units)


def _check_instruments(spec: Spec) -> None:
    """Where the formula alone shows that they are too few. A factor has at least one column."""
    regressors, instruments = (model.terms for model in spec.all_models)
    for own, term in product(regressors[: spec.instrumented], instruments):
        others = set(term.variables) - set(own.variables)
        if set(own.variables) < set(term.variables) and others <= set(spec.factors):
            part, whole = (shorten(":".join(spec.variables[i].label for i in each.variables)) for each in (own, term))
            raise LmError(
                f"The columns of {whole} add up to {part}, which would be its own instrument. Instrument both, as in "
                "y ~ f | x + x:f ~ z + z:f."
            )
    further = [term for term in instruments if term.variables not in [each.variables for each in regressors]]
    needed, given = (
        sum(len(spec.parts(term)) for term in terms) for terms in (regressors[: spec.instrumented], further)
    )
    if given < needed and not any(map(spec.factors_of, further)):
        raise LmError(
            f"There are too few instruments: {given} for {needed} instrumented. Each needs one of its own, which is no "
            "regressor."
        )


def _model(
    formula: Formula, own: Sequence[tuple[int, ...]], place: dict[tuple[str, str], int], factors: set[int]
) -> Model:
    terms = [tuple(place["predictor", formula.variables[i].key] for i in term) for term in own]
    coded = tuple(map(Term, terms, with_dummies(terms, factors, formula.intercept)))
    offsets = tuple(place["predictor", variable.key] for variable in formula.variables if variable.is_offset)
    response = place.get(("response", formula.response.key)) if formula.response else None
    return Model(formula.text, formula.key, response, offsets, formula.intercept, coded)
