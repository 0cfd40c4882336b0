"""Where a call's models come from: a fit of its data, stored models, or a Python model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ..binding.binder import bind
from ..binding.keys import read_key, stored_key
from ..binding.request import Request, parse_formulas
from ..binding.scan import Scan
from ..binding.schema import Asking, Schema
from ..errors import LmError
from ..inference.covariance.autocorrelated import Autocorrelated
from ..inference.covariance.bands import Bands
from ..inference.covariance.clusters import Clustered
from ..inference.covariance.estimator import Estimator
from ..inference.covariance.heteroskedastic import Heteroskedastic
from ..inference.covariance.scores import Scores
from ..inference.covariance.twoway import TwoWay
from ..inference.distributions import NORMAL_DF
from ..model.absorbing.passes import PASSES, absorb
from ..model.absorbing.projector import projector_of
from ..model.fit import Fit
from ..model.generalised.families import family_of
from ..model.generalised.fitted import Reweighted
from ..model.projector import Basis
from ..state.keys import Levels
from ..state.learnt.learner import count_passes
from ..state.textcheck import check_keys
from . import generalised
from .call import Call, Keys, Models
from .linear import accumulating, learning
from .stored import as_requested, bind_models, loading, model_keys
from .work import Data, Input, Limits, Loop, Passes, Work


def models_of(
    call: Call, keeps_covariates: bool = False, may_merge: bool = False, with_se: bool = True
) -> Asking[Models]:
    """`may_merge` lets stored models of one group be pooled. Without `with_se` their errors are classical."""
    if call.models:
        return call.models
    if call.arguments["models"] is not None:
        return (yield from _stored_models(call, may_merge))
    request = replace(call.request, keeps_covariates=keeps_covariates)
    models = yield from fit_models(request, (yield from call.open("data")), call.limits)
    se = call.arguments["se"] if with_se else "classical"
    return with_errors(replace(models, work=models.work.map(with_rows)), se, request, call.limits)


def bind_input(request: Request, data: Data) -> Asking[Input]:
    scan = yield from bind(request, parse_formulas(request, data.schema), data.source.sql, data.schema)
    return Input(data.source, data.schema, replace(scan, is_csv=True) if data.source.reads_csv else scan)


def fit_models(request: Request, data: Data, limits: Limits) -> Asking[Models]:
    """The fit may have no usable rows, as one part of a larger table may."""
    fitted = yield from bind_input(request, data)
    keys = named_keys(request.group_by, data.schema, fitted.scan)
    formulas = parse_formulas(request, data.schema)
    return Models(fitting_work(request, fitted, limits), keys, fitted, formulas, schema=data.schema)


def fitting_work(request: Request, fitted: Input, limits: Limits) -> Work[Fit]:
    if request.family is None:
        return accumulation(fitted, limits)
    generalised.check_generalised(fitted.scan.spec)
    family = family_of(request.family, request.link)
    return Work((Loop(fitted),), partial(generalised.fitting, fitted.scan, family, request.summarises, limits))


def accumulation(fitted: Input, limits: Limits) -> Work[Fit]:
    learning = count_passes(fitted.scan.spec)
    stages = (Loop(fitted),) if learning is None else (fitted,) * (learning + 1)
    work = Work(stages, partial(_accumulating, fitted.scan, limits))
    scan = fitted.scan
    if not scan.spec.several:
        return work

    def absorbing(fit: Fit) -> Passes[Fit]:
        return absorb(fit, scan.spec, scan.kinds, limits.threads, limits.memory, scan.is_csv)

    return work.then((fitted,) * PASSES, absorbing)


def _accumulating(scan: Scan, limits: Limits) -> Passes[Fit]:
    learner = yield from learning(scan)
    return (yield from accumulating(scan, learner, limits))


def with_rows(fit: Fit) -> Fit:
    fit.require_rows()
    return fit


def with_errors(models: Models, se: str, request: Request, limits: Limits) -> Models:
    """Robust errors take one more pass."""
    if se == "classical":
        return models
    assert models.input
    scored = partial(scoring, scan=models.input.scan, se=se, request=request, limits=limits)
    return replace(models, work=models.work.then((models.input,), scored), fit=None)


def scoring(fit: Fit, scan: Scan, se: str, request: Request, limits: Limits) -> Passes[Fit]:
    if se in ("HC2", "HC3") and (scan.spec.several or scan.spec.instrumented):
        cause = "several absorbed factors" if scan.spec.several else "instruments"
        raise LmError(f"{se} needs each row's leverage, which a model with {cause} lacks. Use HC1, or cluster.")
    projector = projector_of(fit, scan.spec, scan.kinds, limits.memory, Basis.SCORES)
    bands = Bands(projector.columns[:-1])
    values = [Levels(key.type) for key in scan.cluster]
    estimator: Estimator
    if se == "HAC":
        assert request.time
        estimator = Autocorrelated(request.time, values[0], request.lags, bands, limits.memory)
    elif len(scan.cluster_names) == 2:
        estimator = TwoWay(values, fit, bands, limits.memory)
    elif request.cluster:
        estimator = Clustered(values[0], bands, limits.memory)
    else:
        estimator = Heteroskedastic(se, bands, limits.threads, limits.memory)
    scores = Scores(projector, estimator, len(scan.cluster_names), limits.threads, limits.memory)
    estimate = fit.parts[0].estimate
    yield Reweighted(scores, projector) if estimate else scores
    for levels in values if scan.is_csv else ():
        check_keys("order_by" if request.time else "cluster", levels)
    sandwich = scores.finish()
    if estimate and not estimate.family.has_dispersion:
        sandwich = replace(sandwich, df=np.full(len(sandwich.df), NORMAL_DF))
    return replace(fit, sandwich=sandwich)


def _stored_models(call: Call, may_merge: bool) -> Asking[Models]:
    arguments = call.arguments
    is_per_row = call.function.is_per_row
    if arguments["se"] != "classical":
        raise LmError("se and cluster need a second pass over the rows, so they cannot be used with stored models.")
    if arguments["data"] is not None and (not is_per_row or arguments["newdata"] is not None):
        raise LmError("Stored models take the place of data. Give one or the other.")
    data = yield from call.open("models")
    request = call.request
    is_listing = not is_per_row and not may_merge
    if may_merge:  # an expression pools the models by their keys, unless it is one of them already
        found = [read_key(text, data.schema, "group_by", may_be_named=True) for text in request.group_by]
        keys = tuple(text if key.type is None else key.name for text, key in zip(request.group_by, found, strict=True))
        request = replace(request, group_by=keys)
    else:
        request = with_stored_keys(request, data.schema)
    if is_listing and sorted(map(str.lower, request.group_by)) != sorted(map(str.lower, model_keys(data.schema))):
        if request.group_by:
            raise LmError(
                "Every column of models but fit is already a key. To pool models, use lm_merge with group_by first."
            )
        request = replace(request, group_by=model_keys(data.schema))
    return (yield from load_models(request, data, call.limits, may_merge, is_listing))


def with_stored_keys(request: Request, schema: Schema) -> Request:
    """Stored models have the value of each expression in group_by, under its name."""
    return replace(request, group_by=tuple(stored_key(text, schema) for text in request.group_by))


def load_models(request: Request, data: Data, limits: Limits, may_merge: bool, is_listing: bool) -> Asking[Models]:
    """In a listing each stored model has rows of its own, even if another has the same keys."""
    scan = yield from bind_models(request.group_by, data, is_listing)
    work = Work((Input(data.source, data.schema, scan),), partial(loading, scan, request, may_merge, limits))
    return Models(work.map(partial(as_requested, request=request)), named_keys(request.group_by, data.schema, scan))


def named_keys(names: Sequence[str], schema: Schema, scan: Scan) -> Keys:
    """The group keys, spelt as the source spells them."""
    return [(read_key(name, schema, "group_by").name, key) for name, key in zip(names, scan.keys, strict=False)]


def is_instant(models: Models) -> bool:
    """Whether there is one model of a few columns, whatever the rows hold."""
    if not models.input or models.keys:
        return False
    spec = models.input.scan.spec
    return spec.is_slight and not spec.factors
