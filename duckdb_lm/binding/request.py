"""Reads a request's formulas, keys and weights against a source's columns, before DuckDB is asked for any type."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from ..errors import LmError, listing, pointing_at
from ..formula.parser import Formula, Sides, parse, split_sides
from ..formula.tokens import Span, lower_ascii, named, tokenize
from ..state.learnt.table import TRANSFORMS
from ..state.spec import Contrast
from .expressions import translate
from .keys import KeyExpression, read_clusters, read_key
from .quoting import identifier
from .schema import Schema
from .translation import Translation


@dataclass(frozen=True)
class Request:
    """The arguments that decide what is read and fitted."""

    formulas: tuple[str, ...]
    group_by: tuple[str, ...] = ()
    weights: str | None = None
    se: str = "classical"
    cluster: tuple[str, ...] = ()  # as given: one text may be two clusters, which only the columns' names can tell
    time: str | None = None  # the order_by of HAC errors. Unlike a window's, it drops the rows where it is NULL
    lags: int | None = None
    order_by: str | None = None
    folds: str | None = None
    family: str | None = None  # of a generalised linear model
    link: str | None = None
    summarises: bool = False  # whether such a model needs its likelihood and null deviance
    contrasts: tuple[tuple[str | None, Contrast], ...] = ()  # by factor, or with None for every factor
    needs_response: bool = True
    keeps_covariates: bool = False  # for marginal means. Only such a model may outlive its query
    is_applied: bool = False  # to other rows than the fit's own, which then learn nothing

    @property
    def is_binomial(self) -> bool:
        return self.family in ("binomial", "quasibinomial")


@dataclass(frozen=True)
class Expression:
    sql: str
    type: str | None  # known at once for a plain column
    columns: frozenset[str]
    is_windowed: bool = False
    translation: Translation | None = None

    @property
    def counted_units(self) -> tuple[str, ...]:
        return self.translation.counted_units if self.translation else ()


def expression(span: Span, schema: Schema, partition: tuple[str, ...] = ()) -> Expression:
    if (name := span.column) is not None:
        if found := schema.get(name):
            return Expression(identifier(found[0]), found[1], frozenset(found[:1]))
        if not schema.get(name.split(".")[0]):
            raise span.error(schema.missing(name))
    found_sql = translate(span, schema, partition)
    return Expression(found_sql.sql, None, found_sql.columns, found_sql.is_windowed, found_sql)


def check_comments(whole: Span, schema: Schema) -> None:
    """Refuses `a -- b` if b can be computed, since R would add it and SQL would ignore it."""
    for comment in whole.comments:
        try:
            translate(tokenize(comment.text.lstrip("-")), schema, ())
        except LmError:
            continue
        problem = "This -- could begin a comment or be two minus signs. Write /* a comment */, or a - (-b)."
        raise pointing_at(whole.source, comment.start, problem)


class RequestKeys(NamedTuple):
    groups: tuple[KeyExpression, ...]
    clusters: tuple[tuple[KeyExpression, ...], ...]  # each is the combinations of its members
    time: KeyExpression | None
    folds: KeyExpression | None
    order: KeyExpression | None

    @property
    def all(self) -> list[KeyExpression]:
        members = (key for cluster in self.clusters for key in cluster)
        return [*self.groups, *members, *filter(None, [self.time, self.folds, self.order])]


def keys_of(request: Request, schema: Schema) -> RequestKeys:
    return RequestKeys(
        tuple(read_key(text, schema, "group_by", request.is_applied) for text in request.group_by),
        read_clusters(request.cluster, schema) if request.cluster else (),
        read_key(request.time, schema, "order_by") if request.time else None,
        read_key(request.folds, schema, "folds") if request.folds else None,
        read_key(request.order_by, schema, "order_by") if request.order_by else None,
    )


def weights_of(request: Request, schema: Schema) -> Span | None:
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
    check_comments(sides.whole, schema)
    if not sides.has_dot:
        return parse(sides, TRANSFORMS)
    taken = {lower_ascii(name) for key in keys_of(request, schema).all for name in key.columns}
    for span in (sides.left, weights_of(request, schema), sides.absorbed, sides.instrumented, sides.instruments):
        if span and span.tokens and with_response and span is not sides.absorbed:
            taken |= {lower_ascii(name) for name in expression(span, schema).columns}
        elif span:
            taken |= {lower_ascii(token.value) for token in span.tokens if token.is_name}
    return parse(sides, TRANSFORMS, [name for name in schema.names if lower_ascii(name) not in taken])
