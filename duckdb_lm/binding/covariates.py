"""Finds a model's covariates: the columns and windows that marginal means hold, and nested scale()'s constants."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..formula.tokens import Span, named
from ..state.spec import Covariate, Reads
from .quoting import identifier
from .schema import Schema
from .sqltypes import NUMBERS, TIMES, as_number, base
from .translation import NestedScale, Translation

# The key of an expression that only converts a column or picks a field of it, and so stands for a numeric column.
_NAME = r'(?:[\w.]+|"[^"]+")'
_TYPE = r"\w+(?: \( [\d ,]+ \))?"
_CONVERSION = re.compile(
    rf"(?:try_)?cast \( {_NAME} as {_TYPE} \)|{_NAME} :: {_TYPE}|as\.(?:numeric|double) \( {_NAME} \)|{_NAME}"
)


@dataclass(frozen=True)
class Predictor:
    span: Span
    translation: Translation | None  # None for a plain column
    sql: str
    type: str
    is_factor: bool
    is_absorbed: bool


def held_type(sql_type: str | None) -> str | None:
    """The type of a covariate, or None for a column that has no mean."""
    name = base(sql_type or "")
    if name in NUMBERS:
        return "DOUBLE"
    if name not in TIMES:
        return None
    is_zoned = name == "TIMESTAMPTZ" or "ZONE" in (sql_type or "")
    return name + ("TZ" if is_zoned and name != "TIMESTAMPTZ" else "")


def find_covariates(
    predictors: Mapping[int, Predictor], scales: Iterable[NestedScale], schema: Schema, partition: Sequence[str]
) -> tuple[dict[Covariate, str], dict[int, Reads]]:
    """Each covariate with the SQL of its values, and what each predictor reads."""
    sources = {i: _sources(predictor, schema) for i, predictor in predictors.items()}
    readers = Counter(key for own in sources.values() for key in own)
    covariates = {}
    reads = {}
    for i, predictor in predictors.items():
        is_plain = predictor.span.key in sources[i]
        reads[i] = Reads(tuple(sources[i]), is_plain)
        for key, (sql, sql_type) in sources[i].items():
            is_only_a_factor = predictor.is_absorbed or (predictor.is_factor and is_plain and readers[key] == 1)
            is_number = not predictor.is_factor and key == predictor.span.key  # as a BOOLEAN is inside scale()
            held = held_type(sql_type) or ("DOUBLE" if is_number else None)
            number = as_number(sql, sql_type)
            if held and number and not is_only_a_factor:
                covariates[Covariate(key, held)] = number.sql
    for scale in scales:
        covariates |= {Covariate(key): sql for key, sql in _constants(scale, partition).items()}
    return covariates, reads


def _sources(predictor: Predictor, schema: Schema) -> dict[str, tuple[str, str]]:
    """The SQL and the type of each column and window, by key. A variable that is one of them has it first."""
    itself = {predictor.span.key: (predictor.sql, predictor.type)}
    translation = predictor.translation
    if translation is None or any(window.key == predictor.span.key for window in translation.windows):
        return itself
    columns = (schema.column(name, "") for name in translation.grid_columns)
    found = {named(name).key: (identifier(name), sql_type) for name, sql_type in columns}
    found = dict(sorted(found.items()))
    has_means = all(held_type(sql_type) for _, sql_type in found.values())
    if not has_means and not predictor.is_factor and _CONVERSION.fullmatch(predictor.span.key):
        return itself | found
    return found | {window.key: (window.sql, window.type or "") for window in translation.windows}


def _constants(scale: NestedScale, partition: Sequence[str]) -> dict[str, str]:
    """The windows that the fit computes scale() with. They have one value in a group, which is thus their mean."""
    over = f"OVER (PARTITION BY {', '.join(partition)})" if partition else "OVER ()"
    x = scale.sql
    transform = scale.transform
    centre = f"avg({x}) {over}" if transform.center is True else f"({float(transform.center)!r}::DOUBLE)"
    if transform.scale is not True:
        spread = f"{float(transform.scale) or 1.0!r}::DOUBLE"
    elif transform.center is True:
        spread = f"stddev_samp({x}) {over}"
    else:
        spread = f"sqrt(sum(({x} - {centre}) * ({x} - {centre})) {over} / (count({x}) {over} - 1))"
    return {scale.centre_column: centre, scale.spread_column: spread}
