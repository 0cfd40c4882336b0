"""Binds the inputs that only some functions have: stored models, and rolling windows."""

from collections.abc import Sequence
from dataclasses import replace

from ..engine.binding import Request, bind, check_contrasts, chosen_contrast, parse_formulas
from ..engine.grid import Grid, assumed_schema, bind_grid
from ..engine.meaning import refuse_learnt_terms
from ..engine.quoting import identifier, literal
from ..engine.scan import Scan
from ..engine.schema import Asking, Schema
from ..engine.sqltypes import Key, as_key, base, ticks
from ..errors import LmError, brief
from ..formula.parser import parse, split_sides
from ..formula.tokens import named, tokenize
from ..inference.timeline import Window
from ..model.fit import Fit, recoded
from ..model.spec import Spec
from .options import Options


def named_keys(names: Sequence[str], schema: Schema, scan: Scan) -> list[tuple[str, Key]]:
    """The group keys, spelt as the source spells them."""
    return [(schema.column(name, "group_by")[0], key) for name, key in zip(names, scan.keys, strict=False)]


def model_keys(schema: Schema) -> tuple[str, ...]:
    return tuple(name for name in schema.names if name.lower() != "fit")


def bind_models(keys: Sequence[str], source: str, schema: Schema, each_row_apart: bool) -> Asking[Scan]:
    name, kind = schema.column("fit", "models must be rows of lm_fit or lm_merge")
    if kind != "BLOB":
        raise LmError(
            f"The fit column of models has type {brief(kind)}, and a stored model is a BLOB from lm_fit or lm_merge."
        )
    scan = replace((yield from bind(Request((), tuple(keys)), (), source, schema)), extra=(identifier(name),))
    if not each_row_apart:
        return scan
    return replace(
        scan, spec=replace(scan.spec, is_windowed=True), keys=(*scan.keys, as_key("row_number() OVER ()", "BIGINT"))
    )


def as_requested(fit: Fit, request: Request, needs_weights: bool) -> Fit:
    """Stored models with the call's contrasts. Any formula or weights that it gives must be theirs."""
    for part in fit.parts:
        model, weights = part.spec.models[0], part.spec.weights
        if request.formulas and tokenize(request.formulas[0]).key != model.key:
            raise LmError(
                f"The stored models' formula is '{brief(model.text, 300)}', not '{brief(request.formulas[0], 300)}'."
            )
        if (request.weights or needs_weights) and not _is_same(request.weights, weights):
            stored = f"weights := {literal(brief(weights))}" if weights else "no weights"
            raise LmError(f"The stored models were fitted with {stored}. Give the same here.")
        check_contrasts(request.contrasts, part.spec.variables)
    if not request.contrasts:
        return fit
    specs = (
        recoded(part.spec, lambda factor: chosen_contrast(request.contrasts, factor, factor.contrast))
        for part in fit.parts
    )
    return replace(fit, parts=[replace(part, spec=spec) for part, spec in zip(fit.parts, specs, strict=True)])


def _is_same(given: str | None, stored: str | None) -> bool:
    return (
        given == stored
        if given is None or stored is None
        else named(given).key == stored or tokenize(given).key == stored
    )


def check_new_rows(scan: Scan) -> None:
    if scan.anchored:
        raise scan.anchored.error(
            "This window depends on all the fitted rows or counts from the first, so over newdata it would mean "
            "something else. Write its value as a constant, use scale() to centre, or compute it as a column over the "
            "old and new rows together."
        )


def stored_grid(request: Request, options: Options, fitted: Spec | None) -> Grid | None:
    """The grid of stored models, if their formula is given. SQL is planned before `fitted` can be read."""
    if not request.formulas:
        return None
    [text] = request.formulas
    formula = parse(split_sides(text), ["_lm_column"])  # a dot stands for plain columns, which need no computing
    schema = assumed_schema(text, fitted.covariate_types if fitted else {})
    return bind_grid(formula, schema, [each.name for each in options.at], fitted)


def check_storable(scan: Scan) -> None:
    for i, key in scan.levels.items():
        if key.type.family == "ranked":
            label = brief(scan.spec.variables[i].label)
            raise LmError(
                f"The order of the levels of {label} cannot be stored. "
                'Use plain text for it: cast it, or COLLATE "binary".'
            )


def bind_window(request: Request, options: Options, schema: Schema, scan: Scan) -> tuple[Scan, Window, tuple[str, Key]]:
    """The scan with what a rolling fit also reads, its windows, and the column that orders them."""
    assert scan.order and request.order_by
    if scan.spec.absorbed is not None:
        raise LmError("A rolling fit cannot absorb a factor. Write factor(f) in place of | f, or use group_by.")
    refuse_learnt_terms(parse_formulas(request, schema)[0], request.weights, schema)
    name, kind = schema.column(request.order_by, "order_by")
    if isinstance(options.span, str):
        if base(kind) not in ("DATE", "TIMESTAMP"):
            raise LmError(
                f"span is an interval, so order_by must be a date or timestamp, but {brief(name)} is {brief(kind)}."
            )
        time, span = identifier(name), f"CAST({literal(options.span)} AS INTERVAL)"
        now, start = ticks(time, kind), ticks(f"{time} - {span}", kind)
        scan = replace(scan, extra=(now, start), written=(*scan.written, start))
    rows = options.span if isinstance(options.span, int) else None
    assert scan.order
    return scan, Window(name, scan.order.type, rows, options.min_obs), (name, scan.order)
