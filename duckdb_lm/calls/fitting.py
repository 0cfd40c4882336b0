"""Where a call's models come from: a fit of its data, stored models, or a Python model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..binding.binder import bind
from ..binding.factors import check_contrasts, chosen_contrast
from ..binding.keys import read_key, stored_key
from ..binding.quoting import identifier, literal
from ..binding.request import Request, parse_formulas
from ..binding.scan import Scan
from ..binding.schema import Asking, Schema
from ..binding.sources import Source
from ..binding.sqltypes import Key, as_key
from ..catalog.kinds import Trait
from ..errors import LmError, shorten
from ..formula.tokens import lower_ascii, named, tokenize
from ..model.estimators import estimator_for
from ..model.families import family_of
from ..model.fit import Fit, recoded, traits_of
from ..model.least_squares import Problem
from ..model.projector import Reader
from ..model.robust.sandwich import Errors
from ..model.robust.scores import ScoreSumming
from ..state.passes import Passes
from ..storage.loading import Loading
from .call import Call, Fitting, Keys, Work, stages_of


def model_keys(schema: Schema) -> tuple[str, ...]:
    return tuple(name for name in schema.names if lower_ascii(name) != "fit")


def bind_models(keys: Sequence[str], source: Source, each_row_apart: bool) -> Asking[Scan]:
    name, kind = source.schema.column("fit", "models must be rows of lm_fit or lm_merge")
    if kind != "BLOB":
        raise LmError(
            f"The fit column of models has type {shorten(kind)}, and a stored model is a BLOB from lm_fit or lm_merge."
        )
    scan = yield from bind(Request((), tuple(keys)), (), source)
    scan = replace(scan, extra=(identifier(name),))
    if not each_row_apart:
        return scan
    return replace(
        scan, spec=replace(scan.spec, is_windowed=True), keys=(*scan.keys, as_key("row_number() OVER ()", "BIGINT"))
    )


def as_requested(fit: Fit, request: Request) -> Fit:
    """Stored models with the call's contrasts. Any formula or weights that it gives must be theirs."""
    for part in fit.parts:
        model = part.spec.model
        if request.formulas and tokenize(request.formulas[0]).key != model.key:
            raise LmError(
                f"The stored models' formula is '{shorten(model.text, 300)}', not "
                f"'{shorten(request.formulas[0], 300)}'."
            )
        check_contrasts(request.contrasts, part.spec.variables)
    if request.weights:
        check_weights(fit, request.weights)
    if not request.contrasts:
        return fit
    specs = (
        recoded(part.spec, lambda factor: chosen_contrast(request.contrasts, factor, factor.contrast))
        for part in fit.parts
    )
    return replace(fit, parts=[replace(part, spec=spec) for part, spec in zip(fit.parts, specs, strict=True)])


def check_weights(fit: Fit, given: str | None) -> None:
    for stored in (part.spec.weights for part in fit.parts):
        if not _is_same(given, stored):
            shown = f"weights := {literal(shorten(stored))}" if stored else "no weights"
            raise LmError(f"The stored models were fitted with {shown}. Give the same here.")


def _is_same(given: str | None, stored: str | None) -> bool:
    if given is None or stored is None:
        return given == stored
    return named(given).key == stored or tokenize(given).key == stored


def check_storable(scan: Scan) -> None:
    for i, key in scan.levels.items():
        if key.type.family == "ranked":
            label = shorten(scan.spec.variables[i].label)
            raise LmError(
                f"The order of the levels of {label} cannot be stored. "
                'Use plain text for it: cast it, or COLLATE "binary".'
            )


def fitting_of(
    call: Call, keeps_covariates: bool = False, may_merge: bool = False, with_se: bool = True
) -> Asking[Fitting]:
    """`may_merge` lets stored models of one group be pooled. Without `with_se` no pass is made for robust errors."""
    if call.fitting:
        return call.fitting
    if call.arguments["models"] is not None:
        return (yield from _stored(call, may_merge))
    request = replace(call.request, keeps_covariates=keeps_covariates)
    fitting = yield from fit_source(request, (yield from call.open("data")))
    assert fitting.scan
    call.check(traits_of(fitting.scan.spec))
    work = fitting.work.map(Fit.with_rows)
    return replace(fitting, work=with_errors(work, fitting.scan, request) if with_se else work)


def bind_source(request: Request, source: Source) -> Asking[Scan]:
    return bind(request, parse_formulas(request, source.schema), source)


def fit_source(request: Request, source: Source) -> Asking[Fitting]:
    """With classical errors. The fit may have no usable rows, as one part of a larger table may."""
    scan = yield from bind_source(request, source)
    formulas = parse_formulas(request, source.schema)
    return Fitting(estimation(request, scan), named_keys(request.group_by, scan), scan, formulas, schema=source.schema)


def problem_of(scan: Scan) -> Problem:
    return Problem(scan.spec, scan.key_types, scan.source.reads_csv)


def estimation(request: Request, scan: Scan) -> Work[Fit]:
    family = family_of(request.family, request.link) if request.family else None
    estimator = estimator_for(scan.spec, family, request.summarises)
    return Work(stages_of(scan, estimator.count_passes(scan.spec)), partial(estimator.fit, problem_of(scan)))


def with_errors(work: Work[Fit], scan: Scan, request: Request) -> Work[Fit]:
    """Robust errors take one more pass."""
    return work if request.se == "classical" else work.then((scan,), partial(scoring, scan, request))


def scoring(scan: Scan, request: Request, fit: Fit) -> Passes[Fit]:
    if request.se == "HAC":
        assert scan.time
        errors = Errors(request.se, time=request.time, lags=request.lags)
        keys: tuple[Key, ...] = (scan.time,)
    else:
        errors = Errors(request.se, scan.cluster_names)
        keys = scan.clusters
    reader = Reader(fit, scan.spec, scan.key_types)
    return ScoreSumming(reader, errors, tuple(key.type for key in keys), scan.source.reads_csv).read()


def _stored(call: Call, may_merge: bool) -> Asking[Fitting]:
    arguments = call.arguments
    is_per_row = call.function.is_per_row
    if call.request.se != "classical":  # which is refused before any model is read
        call.check(Trait.STORED)
    if arguments["data"] is not None and (not is_per_row or arguments["newdata"] is not None):
        raise LmError("Stored models take the place of data. Give one or the other.")
    source = yield from call.open("models")
    schema = source.schema
    request = call.request
    is_listing = not is_per_row and not may_merge
    if may_merge:  # an expression pools the models by their keys, unless it is one of them already
        found = [read_key(text, schema, "group_by", may_be_named=True) for text in request.group_by]
        keys = tuple(text if key.type is None else key.name for text, key in zip(request.group_by, found, strict=True))
        request = replace(request, group_by=keys)
    else:
        request = with_stored_keys(request, schema)
    if is_listing and sorted(map(lower_ascii, request.group_by)) != sorted(map(lower_ascii, model_keys(schema))):
        if request.group_by:
            raise LmError(
                "Every column of models but fit is already a key. To pool models, use lm_merge with group_by first."
            )
        request = replace(request, group_by=model_keys(schema))
    fitting = yield from load_source(request, source, may_merge, is_listing)

    def checked(fit: Fit) -> Fit:
        if arguments["se"] == "classical":
            fit = fit.without(Trait.ROBUST)
        for part in fit.parts:
            call.check(part.traits | Trait.STORED)
        return fit

    return replace(fitting, work=fitting.work.map(checked))


def with_stored_keys(request: Request, schema: Schema) -> Request:
    """Stored models have the value of each expression in group_by, under its name."""
    return replace(request, group_by=tuple(stored_key(text, schema) for text in request.group_by))


def load_source(request: Request, source: Source, may_merge: bool, is_listing: bool) -> Asking[Fitting]:
    """In a listing each stored model has rows of its own, even if another has the same keys."""
    scan = yield from bind_models(request.group_by, source, is_listing)
    work = Work((scan,), Loading(scan.key_types, len(request.group_by), may_merge).read)
    return Fitting(work.map(partial(as_requested, request=request)), named_keys(request.group_by, scan))


def named_keys(names: Sequence[str], scan: Scan) -> Keys:
    """The group keys, spelt as the source spells them."""
    schema = scan.source.schema
    return [(read_key(name, schema, "group_by").name, key) for name, key in zip(names, scan.keys, strict=False)]
