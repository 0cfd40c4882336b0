"""Binds formulas to a source's columns: each variable gets its SQL and its type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from ..errors import LmError, listing, pointing_at, shorten
from ..formula.coding import with_dummies
from ..formula.parser import Formula, Sides, parse, split_sides
from ..formula.tokens import Span, lower_ascii, named, tokenize
from ..formula.variables import Variable, plain
from ..model.contrasts import contrast_name
from ..state.learnt.table import TRANSFORMS
from ..state.spec import FLOAT_ROUNDING, Contrast, Factor, Model, Numeric, Reads, Spec, Term, with_contrasts
from .categories import categorised
from .combinations import combine
from .contrasts import check_contrasts, chosen_contrast
from .covariates import Predictor, find_covariates
from .expressions import translate
from .keys import COMPUTE_FIRST, KeyExpression, read_key
from .quoting import identifier
from .scan import Scan
from .schema import Asking, Question, Schema
from .sqltypes import FACTORS, Key, Number, as_key, as_number, base, collation_question, presence
from .translation import NestedScale, Translation


@dataclass(frozen=True)
class Request:
    """The arguments that decide what is read and fitted."""

    formulas: tuple[str, ...]
    group_by: tuple[str, ...] = ()
    weights: str | None = None
    cluster: tuple[str, ...] = ()
    time: str | None = None  # the order_by of HAC errors. Unlike a window's, it drops the rows where it is NULL
    lags: int | None = None
    order_by: str | None = None
    family: str | None = None  # of a generalised linear model
    link: str | None = None
    summarises: bool = False  # whether such a model needs its likelihood and null deviance
    contrasts: tuple[tuple[str | None, Contrast], ...] = ()  # by factor, or with None for every factor
    needs_response: bool = True
    keeps_covariates: bool = False  # for marginal means
    is_applied: bool = False  # to other rows than the fit's own, which then learn nothing


@dataclass(frozen=True)
class _Expression:
    sql: str
    type: str | None  # known at once for a plain column
    columns: frozenset[str]
    is_windowed: bool = False
    translation: Translation | None = None

    @property
    def counted_units(self) -> tuple[str, ...]:
        return self.translation.counted_units if self.translation else ()


def expression(span: Span, schema: Schema, partition: tuple[str, ...] = ()) -> _Expression:
    if (name := span.column) is not None:
        if found := schema.get(name):
            return _Expression(identifier(found[0]), found[1], frozenset(found[:1]))
        if not schema.get(name.split(".")[0]):
            raise span.error(schema.missing(name))
    found_sql = translate(span, schema, partition)
    return _Expression(found_sql.sql, None, found_sql.columns, found_sql.is_windowed, found_sql)


def _check_comments(whole: Span, schema: Schema) -> None:
    """Refuses `a -- b` if b can be computed, since R would add it and SQL would ignore it."""
    for comment in whole.comments:
        try:
            translate(tokenize(comment.text.lstrip("-")), schema, ())
        except LmError:
            continue
        problem = "This -- could begin a comment or be two minus signs. Write /* a comment */, or a - (-b)."
        raise pointing_at(whole.source, comment.start, problem)


def _group_keys(request: Request, schema: Schema) -> list[KeyExpression]:
    return [read_key(text, schema, "group_by", request.is_applied) for text in request.group_by]


def _clusters(request: Request, schema: Schema) -> list[KeyExpression]:
    return [read_key(text, schema, "cluster") for text in request.cluster]


def _check_volatile(scan: Scan, draft: "_Draft") -> None:
    """A key such as random() < 0.5 must be computed just once for a row."""
    for key in (*_group_keys(draft.request, draft.schema), *_clusters(draft.request, draft.schema)):
        if key.is_volatile and (draft.request.is_applied or scan.select_list().count(key.sql) > 1):
            raise LmError(
                f"{shorten(key.name)} changes each time that it is computed, and is needed again. {COMPUTE_FIRST}"
            )


def _weights(request: Request, schema: Schema) -> Span | None:
    if request.weights is None:
        return None
    return named(request.weights) if schema.get(request.weights) else tokenize(request.weights)


@lru_cache(maxsize=64)
def parse_formulas(request: Request, schema: Schema, with_response: bool = True) -> tuple[Formula, ...]:
    """Without `with_response`, the schema need not have the response's columns."""
    formulas = tuple(
        _parse(split_sides(text, request.needs_response), request, schema, with_response) for text in request.formulas
    )
    if len(formulas) > 1:
        _check_comparable(formulas)
    return formulas


def _check_comparable(formulas: tuple[Formula, ...]) -> None:
    if any(formula.instrumented for formula in formulas):
        raise LmError("Models with instruments cannot be compared by their residuals. Test terms with lm_hypothesis.")
    for what, lists in (
        ("response", [[[each.response]] if each.response else [] for each in formulas]),
        ("absorbed factors", [each.absorbed for each in formulas]),
    ):
        if len({frozenset(frozenset(each.key for each in term) for term in terms) for terms in lists}) > 1:
            written = (" + ".join("^".join(each.label for each in term) for term in terms) or "none" for terms in lists)
            raise LmError(
                f"The formulas to compare must have the same {what}, and these have: {listing(dict.fromkeys(written))}."
            )
    offsets = {frozenset(each.key for each in formula.variables if each.is_offset) for formula in formulas}
    if len(formulas[0].absorbed) > 1 and len(offsets) > 1:
        raise LmError("With several absorbed factors, the formulas to compare must have the same offsets.")


def _parse(sides: Sides, request: Request, schema: Schema, with_response: bool) -> Formula:
    _check_comments(sides.whole, schema)
    if not sides.has_dot:
        return parse(sides, TRANSFORMS)
    in_keys = [name for key in (*_group_keys(request, schema), *_clusters(request, schema)) for name in key.columns]
    taken = {lower_ascii(name) for name in (*in_keys, request.time, request.order_by) if name}
    for span in (sides.left, _weights(request, schema), sides.absorbed, sides.instrumented, sides.instruments):
        if span and span.tokens and with_response and span is not sides.absorbed:
            taken |= {lower_ascii(name) for name in expression(span, schema).columns}
        elif span:
            taken |= {lower_ascii(token.value) for token in span.tokens if token.is_name}
    return parse(sides, TRANSFORMS, [name for name in schema.names if lower_ascii(name) not in taken])


@dataclass(frozen=True, eq=False)
class _Draft:
    """Variables with their SQL, before their types are known."""

    request: Request
    formulas: tuple[Formula, ...]
    schema: Schema
    variables: dict[tuple[str, str], Variable]  # by role and key
    expressions: list[_Expression]  # for the variables, the group keys, the cluster and the weights
    is_new: bool


def bind(
    request: Request, formulas: tuple[Formula, ...], source: str, schema: Schema, is_new: bool = False
) -> Asking[Scan]:
    """With `is_new` the rows are only predicted for, and need no response, weights or cluster."""
    draft = _draft(request, formulas, schema, is_new)
    unknown = [each.sql for each in draft.expressions if each.type is None]
    answers = iter((yield Question(source, tuple(f"typeof({sql})" for sql in unknown))) if unknown else ())
    types = tuple(each.type or next(answers) for each in draft.expressions)
    texts = [each.sql for each, sql_type in zip(draft.expressions, types, strict=True) if sql_type == "VARCHAR"]
    answers = iter((yield Question(source, tuple(map(collation_question, texts)))) if texts else ())
    return _finish(draft, types, tuple(next(answers) if sql_type == "VARCHAR" else "0000" for sql_type in types))


@lru_cache(maxsize=64)
def _draft(request: Request, formulas: tuple[Formula, ...], schema: Schema, is_new: bool) -> _Draft:
    variables: dict[tuple[str, str], Variable] = {}
    for formula in formulas:
        if formula.response and not is_new:
            variables.setdefault(("response", formula.response.key), formula.response)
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
    keys = _group_keys(request, schema)
    if len({lower_ascii(key.name) for key in keys}) < len(keys):
        raise LmError("group_by names a column twice.")
    partition = tuple(key.sql for key in keys)
    if not is_new:
        keys += _clusters(request, schema)
    spans = []
    if request.time and not is_new:
        spans.append(named(schema.column(request.time, "order_by")[0]))
    if request.order_by:
        spans.append(named(schema.column(request.order_by, "order_by")[0]))
    if (weights := _weights(request, schema)) and not is_new:
        _check_comments(weights, schema)
        spans.append(weights)
    expressions = [expression(variable.expression, schema, partition) for variable in variables.values()]
    expressions += [_Expression(key.sql, key.type, key.columns) for key in keys]
    expressions += [expression(span, schema, partition) for span in spans]
    return _Draft(request, formulas, schema, variables, expressions, is_new)


@lru_cache(maxsize=64)
def _finish(draft: _Draft, types: tuple[str, ...], collations: tuple[str, ...]) -> Scan:
    request = draft.request
    expressions = list(map(_with_learnt_scales, draft.expressions)) if request.is_applied else draft.expressions
    typed = iter(zip(expressions, types, collations, strict=True))
    variables: list[Numeric | Factor] = []
    numbers: dict[int, str] = {}
    levels: dict[int, Key] = {}
    factor_sql = [each.sql for each in expressions]
    for i, (((role, _), variable), (bound, sql_type, collation)) in enumerate(
        zip(draft.variables.items(), typed, strict=False)
    ):
        if variable.categories:
            factor_sql[i], sql_type = categorised(variable, bound.sql, sql_type)
            bound = replace(bound, sql=factor_sql[i])
            collation = "0000"
        is_factor = variable.is_factor or (
            base(sql_type) in FACTORS and not variable.transform and not variable.is_offset
        )
        if variable.indicators and not variable.is_factor and sql_type == "BOOLEAN":  # the x of i(f, x) is 0 or 1
            is_factor = False
        if is_factor and role in ("predictor", "absorbed"):
            levels[i] = as_key(bound.sql, sql_type, collation, is_factor=True)
            variables.append(replace(_factor(variable, levels[i], request), counted_units=bound.counted_units))
            continue
        is_ignored = role == "unused" or (draft.is_new and as_number(bound.sql, sql_type) is None)
        number = presence(bound.sql, sql_type) if is_ignored else _number(variable, role, bound, sql_type)
        has_float = bound.type is None and any(draft.schema.column(name, "")[1] == "FLOAT" for name in bound.columns)
        transform = None if is_ignored else variable.transform
        rounding = FLOAT_ROUNDING if has_float and sql_type == "DOUBLE" else number.rounding
        variables.append(
            Numeric(
                variable.label,
                variable.key,
                number.unit,
                rounding,
                transform,
                variable.expression.key * bool(transform),
                bound.counted_units,
            )
        )
        numbers[i] = number.sql
    keys = tuple(
        as_key(each.sql, sql_type, order) for _, (each, sql_type, order) in zip(request.group_by, typed, strict=False)
    )
    cluster: tuple[Key, ...] = ()
    order = None
    weights = None
    for _ in () if draft.is_new else request.cluster:
        bound, sql_type, collation = next(typed)
        cluster += (as_key(bound.sql, sql_type, collation, is_factor=True),)
    if request.time and not draft.is_new:
        bound, sql_type, collation = next(typed)
        cluster = (as_key(bound.sql, sql_type, collation, is_factor=sql_type in ("DOUBLE", "FLOAT")),)  # NaN is missing
    if request.order_by:
        bound, sql_type, collation = next(typed)
        order = as_key(bound.sql, sql_type, collation)
    if (span := _weights(request, draft.schema)) and not draft.is_new:
        weights = _number(plain(span), "weights", *next(typed)[:2]).sql
    place = {name: i for i, name in enumerate(draft.variables)}
    if not draft.is_new and draft.formulas:
        check_contrasts(request.contrasts, variables)
    first = draft.formulas[0] if draft.formulas else None
    absorbed = [tuple(place["absorbed", each.key] for each in factor) for factor in (first.absorbed if first else ())]
    if len(absorbed) == 1 and len(absorbed[0]) > 1:
        combine(absorbed[0], factor_sql, variables, levels, numbers)
    models = tuple(_model(formula, formula.terms, place, with_contrasts(variables)) for formula in draft.formulas)
    instrumented = first.instrumented if first and not draft.is_new else 0
    if first and instrumented:
        models += (_model(first, first.instruments, place, with_contrasts(variables)),)
    spec = Spec(
        tuple(variables),
        models,
        absorbed=absorbed[0][0] if len(absorbed) == 1 else None,
        weights=span.key if span and weights else None,
        is_windowed=any(each.is_windowed for each in draft.expressions),
        several=tuple(absorbed) if len(absorbed) > 1 else (),
        instrumented=instrumented,
    )
    if instrumented:
        _check_instruments(spec)
    written = tuple(each.sql for each in draft.expressions if each.type is None)
    translations = [each.translation for each in draft.expressions if each.translation]
    anchored = next((each.anchored for each in translations if each.anchored), None)
    if anchored and request.is_applied and not draft.is_new:
        raise anchored.error(
            "This window depends on all the fitted rows or counts from the first, so over other rows it would mean "
            "something else. Use the fit's own rows, with no stored model. Or compute it as a column, and fit that."
        )
    computed = tuple(key for key in _group_keys(request, draft.schema) if key.type is None)
    scan = Scan(
        spec, keys, numbers, levels, weights, cluster, order, written=written, anchored=anchored, computed_keys=computed
    )
    _check_volatile(scan, draft)
    scales = list({each.key: each for own in translations for each in own.scales if each.transform.is_learnt}.values())
    if request.is_applied:
        return replace(scan, constants=tuple(c for each in scales for c in (each.centre_column, each.spread_column)))
    return _with_covariates(scan, draft, types, scales) if request.keeps_covariates or scales else scan


def _with_learnt_scales(bound: _Expression) -> _Expression:
    return replace(bound, sql=bound.translation.learnt_sql) if bound.translation else bound


def _with_covariates(scan: Scan, draft: _Draft, types: tuple[str, ...], scales: list[NestedScale]) -> Scan:
    predictors = {}
    for i, ((role, _), variable) in enumerate(draft.variables.items()):
        if role in ("predictor", "absorbed"):
            bound = draft.expressions[i]
            predictors[i] = Predictor(
                variable.expression, bound.translation, bound.sql, types[i], i in scan.levels, role == "absorbed"
            )
    partition = [key.sql for key in _group_keys(draft.request, draft.schema)]
    covariates, reads = find_covariates(predictors, scales, draft.schema, partition)
    every = tuple(reads.get(i, Reads()) for i in range(len(draft.variables)))
    spec = replace(scan.spec, covariates=tuple(covariates), reads=every)
    return replace(scan, spec=spec, covariates=tuple(covariates.values()))


def _number(variable: Variable, role: str, bound: _Expression, sql_type: str) -> Number:
    if number := as_number(bound.sql, sql_type):
        return number
    name = shorten(variable.expression.column or variable.expression.text, 60)
    problem = f"{name} has type {shorten(sql_type, 60)}, which cannot be in a model. Cast it to a number or to text."
    if role != "predictor" or variable.transform or variable.is_offset:
        place = {"response": "the response", "weights": "a weight"}.get(role, "this")
        problem = f"{name} has type {shorten(sql_type, 60)}, but {place} must be a number."
        if base(sql_type) == "VARCHAR":
            problem += (
                f" If it holds numbers, write CAST({name} AS DOUBLE), which shows any value that it cannot read: mend "
                "those with replace() or nullif(). A CSV file's column is text if it is empty, or has one value such "
                "as 1,5, a unit or a second header."
            )
    raise variable.expression.error(problem)


def _factor(variable: Variable, key: Key, request: Request) -> Factor:
    is_implicit = not variable.is_factor
    is_column = is_implicit and variable.expression.column is not None
    factor = Factor(
        variable.label, variable.key, key.type, "", variable.reference, variable.expression.key, is_implicit, is_column
    )
    contrast = chosen_contrast(request.contrasts, factor, "poly" if variable.is_ordered else "treatment")
    if variable.contrast:
        contrast = contrast_name(variable.contrast)
    return replace(factor, contrast=contrast, indicators=variable.indicators)


def _check_instruments(spec: Spec) -> None:
    """Where the formula alone shows that they are too few. A factor has at least one column."""
    regressors, instruments = (model.terms for model in spec.models)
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
