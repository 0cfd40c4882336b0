"""Reads stored models, and checks them against what a call says of them."""

from collections.abc import Sequence
from dataclasses import replace

from ..binding.binder import bind
from ..binding.contrasts import check_contrasts, chosen_contrast
from ..binding.quoting import identifier, literal
from ..binding.request import Request
from ..binding.scan import Scan
from ..binding.schema import Asking, Schema
from ..binding.sources import Source
from ..binding.sqltypes import as_key
from ..errors import LmError, shorten
from ..formula.tokens import named, tokenize
from ..model.fit import Fit, recoded


def model_keys(schema: Schema) -> tuple[str, ...]:
    return tuple(name for name in schema.names if name.lower() != "fit")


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
