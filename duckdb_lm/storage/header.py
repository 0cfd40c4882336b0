"""A model's specification as compressed JSON. Its text is only ever shown or compared, never run."""

import json
import zlib
from dataclasses import astuple, replace
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import LmError
from ..formula.parser import MOST_COLUMNS, with_dummies
from ..formula.variables import MOST_REFERENCES, Indicators
from ..model.contrasts import NAMES, read_contrast
from ..model.design import check_size
from ..model.robust.sandwich import Errors
from ..state.learnt.table import restored
from ..state.matching import ANY_SECONDS
from ..state.spec import FAMILIES, Covariate, Factor, KeyType, Model, Numeric, Reads, Spec, Term, with_contrasts
from .envelope import damaged

_LONGEST = 1 << 23  # bytes of JSON
_MOST_PAIRS = 1 << 22  # of variables within terms, which is what choosing their coding costs
_ROUNDINGS = (0, 52, 47, 23)  # as negative powers of two, with 0 for none
_UNITS = ("number", "days", "seconds", "zoned seconds", "time of day", "duration", ANY_SECONDS, "unused")
_FIELDS = {
    "model",
    "covariates",
    "reads",
    "counted_units",
    "instruments",
    "indicators",
    "settings",
    "absorbed",
    "errors",
}
_COVARIATE_TYPES = ("DOUBLE", "DATE", "TIMESTAMP", "TIMESTAMPTZ", "TIME", "TIMETZ", "INTERVAL")


class Header(NamedTuple):
    spec: Spec
    errors: Errors | None = None


def write_header(given: Header) -> bytes:
    spec, errors = given
    model = spec.model
    fields: list[Any] = [
        model.text,
        model.key,
        model.response,
        model.offsets,
        model.intercept,
        [term.variables for term in model.terms],
    ]
    fields += [
        spec.stratum,
        spec.weights,
        spec.is_windowed,
        [_variable_fields(variable) for variable in spec.variables],
    ]
    header: dict[str, Any] = {"model": fields}
    if spec.first_stage:
        header["instruments"] = [spec.instrumented, [term.variables for term in spec.first_stage.terms]]
    if len(spec.absorbed) > 1:
        header["absorbed"] = spec.absorbed
    if errors:
        header["errors"] = astuple(errors)
    if inside := [[i, *v.indicators] for i, v in enumerate(spec.variables) if isinstance(v, Factor) and v.indicators]:
        header["indicators"] = inside
    if spec.covariates is not None:
        header["covariates"] = [each.key if each.type == "DOUBLE" else each for each in spec.covariates]
        if reads := [[i, *own] for i, own in enumerate(spec.reads) if own != _usual_reads(spec, i)]:
            header["reads"] = reads
    if counted := [[i, each.counted_units] for i, each in enumerate(spec.variables) if each.counted_units]:
        header["counted_units"] = counted
    if spec.settings:
        header["settings"] = dict(spec.settings)
    return zlib.compress(json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode(), 9, wbits=-15)


def _usual_reads(spec: Spec, i: int) -> Reads:
    """A predictor is most often a column, which the header need not say."""
    variable = spec.variables[i]
    if i == spec.model.response or (isinstance(variable, Numeric) and variable.unit == "unused"):
        return Reads()
    return Reads((variable.argument or variable.key,), True)


def _variable_fields(v: Numeric | Factor) -> list[Any]:
    names = [v.label, "" if v.key == v.label else v.key, "" if v.argument == v.key else v.argument]
    if isinstance(v, Factor):
        return ["factor", *names, v.type.family, v.type.detail, v.contrast, v.reference, v.is_implicit]
    bits = next(bits for bits in _ROUNDINGS if v.rounding == (bits and 2.0**-bits))
    return [
        v.unit,
        *names,
        bits,
        *(v.transform.store() if v.transform else []),
    ]


@lru_cache(maxsize=64)
def read_header(header: bytes) -> Header:
    try:
        stream = zlib.decompressobj(-15)
        text = stream.decompress(header, _LONGEST)
        _require(stream.eof and not stream.unused_data)
        fields = json.loads(text.decode())
        if isinstance(fields, list):
            return Header(_from_format_1(_spec(fields, [], [])))
        _require(isinstance(fields, dict) and "model" in fields)
        if set(fields) <= _FIELDS:
            spec = _with_counted_units(
                _spec(
                    fields["model"],
                    fields.get("indicators", []),
                    fields.get("absorbed", []),
                    *fields.get("instruments", ()),
                ),
                fields.get("counted_units", []),
            )
            if "covariates" in fields:
                spec = _with_covariates(spec, fields["covariates"], fields.get("reads", []))
            errors = _errors(*fields["errors"]) if "errors" in fields else None
            return Header(_with_settings(spec, fields.get("settings", {})), errors)
    except (zlib.error, ValueError, TypeError, RecursionError, OverflowError):
        raise damaged("its specification cannot be read") from None
    raise LmError("A stored model uses a feature that this release does not have. Upgrade duckdb_lm.")


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _are(kind: Any, *values: Any) -> bool:
    """Text must also be valid Unicode, which JSON does not ensure."""
    return all(
        isinstance(value, kind) and (not isinstance(value, str) or value.encode() is not None) for value in values
    )


def _errors(se: Any, clusters: Any, time: Any, lags: Any) -> Errors:
    _require(se in ("HC0", "HC1", "HC2", "HC3", "HAC") and _are(list, clusters) and len(clusters) <= 2)
    _require(_are(str, *clusters) and _are(str | None, time) and _are(int | None, lags))
    return Errors(se, tuple(clusters), time, lags)


def _spec(fields: Any, indicators: Any, several: Any, instrumented: Any = 0, instruments: Any = None) -> Spec:
    text, key, response, offsets, intercept, terms, stratum, weights, is_windowed, listed = fields
    _require(_are(list, several) and _are(list, *several) and all(several) and len(several) != 1)
    _require(len(several) <= MOST_COLUMNS and (stratum is None or not several))
    absorbed = tuple(map(tuple, several)) if stratum is None else ((stratum,),)
    members = [i for own in absorbed for i in own]
    _require(_are(str, text, key) and _are(bool, intercept, is_windowed) and _are(str | None, weights))
    _require(type(instrumented) is int and _are(list, terms) and 0 <= instrumented <= len(terms))
    term_lists = [terms, instruments] if instrumented else [terms]
    _require(_are(list, offsets, listed, *term_lists) and len(listed) <= 3 * MOST_COLUMNS and _are(list, *listed))
    for own in term_lists:
        _require(_are(list, *own) and len(own) <= MOST_COLUMNS and sum(len(term) ** 2 for term in own) <= _MOST_PAIRS)
    variables = _with_indicators([_variable(*each) for each in listed], indicators)
    factors = {i for i, variable in enumerate(variables) if isinstance(variable, Factor)}
    numerics = {
        i for i, variable in enumerate(variables) if isinstance(variable, Numeric) and variable.unit != "unused"
    }
    used = [i for own in term_lists for term in own for i in term]
    _require(all(type(i) is int for i in (response, *offsets, *used, *members)))
    _require(
        {response, *offsets} <= numerics and all(getattr(variables[i], "width", 0) == 1 for i in (response, *offsets))
    )
    _require(not absorbed or (set(members) <= factors and intercept))
    _require(set(used) == (factors | numerics) - {response, *members, *offsets})
    models = []
    for own in term_lists:
        _require(all(0 < len(term) == len(set(term)) for term in own) and len(set(map(frozenset, own))) == len(own))
        plain = list(map(tuple, own))
        _require(all(_is_whole_call([variables[i] for i in term]) for term in plain))
        coded = tuple(map(Term, plain, with_dummies(plain, with_contrasts(variables), intercept)))
        models.append(Model(text, key, response, tuple(offsets), intercept, coded))
    first_stage = models.pop() if instrumented else None
    spec = Spec(
        variables, tuple(models), absorbed, weights, is_windowed, first_stage=first_stage, instrumented=instrumented
    )
    check_size(spec, [1] * spec.coded)
    return spec


def _with_indicators(variables: list[Numeric | Factor], listed: Any) -> tuple[Numeric | Factor, ...]:
    _require(_are(list, listed))
    for i, call, references, omits_first, is_second in listed:
        _require(type(i) is int and 0 <= i < len(variables) and _are(bool, omits_first, is_second))
        _require(_are(list, references) and len(references) <= MOST_REFERENCES and _are(str, call, *references))
        factor = variables[i]
        if not isinstance(factor, Factor):
            raise ValueError
        variables[i] = replace(factor, indicators=Indicators(call, tuple(references), omits_first, is_second))
    return tuple(variables)


def _is_whole_call(term: list[Numeric | Factor]) -> bool:
    """Whether a term has no part of an i(), or is just one."""
    inside = [each.indicators if isinstance(each, Factor) else None for each in term]
    if not any(inside):
        return True
    if len(term) > 2 or not inside[-1] or inside[-1].is_second:
        return False
    return all(
        each.width == 1 if isinstance(each, Numeric) else each.indicators and each.indicators.is_second
        for each in term[:-1]
    )


def _from_format_1(spec: Spec) -> Spec:
    """It had one unit for all kinds of time."""
    variables = (
        replace(each, unit=ANY_SECONDS) if isinstance(each, Numeric) and each.unit == "seconds" else each
        for each in spec.variables
    )
    return replace(spec, variables=tuple(variables))


def _with_counted_units(spec: Spec, listed: Any) -> Spec:
    _require(_are(list, listed))
    variables = list(spec.variables)
    for i, units in listed:
        _require(type(i) is int and 0 <= i < len(variables))
        _require(_are(list, units) and all(unit in _UNITS for unit in units))
        variables[i] = replace(variables[i], counted_units=tuple(units))
    return replace(spec, variables=tuple(variables))


def _with_settings(spec: Spec, settings: Any) -> Spec:
    _require(_are(dict, settings) and _are(str, *settings, *settings.values()))
    return replace(spec, settings=tuple(settings.items()))


def _with_covariates(spec: Spec, listed: Any, unusual: Any) -> Spec:
    _require(_are(list, listed, unusual) and len(listed) <= 3 * MOST_COLUMNS)
    covariates = tuple(Covariate(each) if isinstance(each, str) else Covariate(*each) for each in listed)
    _require(all(_are(str, key) and kind in _COVARIATE_TYPES for key, kind in covariates))
    _require(len(dict(covariates)) == len(covariates))
    reads = [_usual_reads(spec, i) for i in range(len(spec.variables))]
    for i, keys, is_plain in unusual:
        _require(type(i) is int and 0 <= i < len(reads))
        _require(_are(list, keys) and _are(str, *keys) and _are(bool, is_plain) and (keys or not is_plain))
        reads[i] = Reads(tuple(keys), is_plain)
    return replace(spec, covariates=covariates, reads=tuple(reads))


def _variable(kind: str, label: str, key: str, argument: str, *rest: Any) -> Numeric | Factor:
    _require(_are(str, kind, label, key, argument))
    key = key or label
    if kind == "factor":
        family, detail, contrast, reference, is_implicit = rest
        _require(family in FAMILIES and _are(str, detail) and _are(str | int | None, reference))
        _require(contrast in NAMES or _are(list, contrast))
        try:
            contrast = read_contrast(contrast)
        except LmError:
            raise ValueError from None
        return Factor(label, key, KeyType(family, detail), contrast, reference, argument or key, is_implicit is True)
    bits, *how = rest
    _require(kind in _UNITS and bits in _ROUNDINGS)
    transform = restored(how)
    _require(transform is not None or not how)
    return Numeric(label, key, kind, bits and 2.0**-bits, transform, argument)
