"""Binds a formula when there are no rows to look at, from the types that a stored model recorded."""

from ..binding.binder import bind
from ..binding.quoting import row_of_nulls
from ..binding.request import Request, parse_formulas
from ..binding.scan import Scan
from ..binding.schema import Question, Schema
from ..binding.sources import Source
from ..errors import LmError, shorten
from ..formula.parser import Formula, split_sides
from ..formula.sqltext import scratch
from ..state.passes import driven
from ..state.spec import Factor, Numeric, Spec

_OF_UNITS = {
    "number": "DOUBLE",
    "days": "DATE",
    "seconds": "TIMESTAMP",
    "zoned seconds": "TIMESTAMP WITH TIME ZONE",
    "time of day": "TIME",
    "duration": "INTERVAL",
}
_OF_FAMILIES = {"integer": "BIGINT", "boolean": "BOOLEAN", "date": "DATE", "enum": "VARCHAR"}


def _unknown(what: str) -> LmError:
    return LmError(
        f"A stored model does not record the columns' types for {shorten(what)}. "
        "Give newdata: a table with those columns, which need have no rows."
    )


def _type_of(variable: Numeric | Factor) -> str | None:
    """Only names from the lists here, since stored text is never run."""
    if isinstance(variable, Numeric):
        return _OF_UNITS.get(variable.unit)
    if variable.type.detail in ("VARCHAR", "UUID", "DOUBLE", "FLOAT"):
        return variable.type.detail
    return "DOUBLE" if variable.type.detail == "DECIMAL" else _OF_FAMILIES.get(variable.type.family)


def recorded_schema(request: Request, spec: Spec) -> Schema:
    if split_sides(request.formulas[0], True).has_dot:
        raise _unknown("the . in its formula")
    [formula] = parse_formulas(request, Schema(()), with_response=False)
    stored = {variable.key: (i, variable) for i, variable in enumerate(spec.variables)}
    used = {i for term in formula.terms for i in term}
    variables = [each for i, each in enumerate(formula.variables) if i in used or each.is_offset]
    columns: dict[str, str] = {}
    for variable in (*variables, *formula.absorbed_variables):
        if variable.key not in stored:
            raise _unknown(variable.label)
        i, fitted = stored[variable.key]
        span = variable.expression
        if span.column is not None and not variable.categories and (sql_type := _type_of(fitted)):
            columns[span.column] = sql_type
            continue
        # A number's text and // depend on its type, and the record does not tell an integer from a DOUBLE.
        is_arithmetic = isinstance(fitted, Numeric) or fitted.type.family == "boolean"
        is_arithmetic &= not any(token.kind == "string" or token.text == "//" for token in span.tokens)
        read = spec.reads[i].keys if spec.reads else ()
        names = {span[k : k + 1].key: token.value for k, token in enumerate(span.tokens) if token.is_name}
        if not (is_arithmetic and read and all(key in names and key in spec.covariate_types for key in read)):
            raise _unknown(variable.label)
        for key in read:
            if spec.covariate_types[key] not in _OF_UNITS.values():
                raise _unknown(variable.label)
            columns.setdefault(names[key], spec.covariate_types[key])
    return Schema(tuple(columns.items()), "the stored model")


def bind_without_rows(request: Request, formulas: tuple[Formula, ...], schema: Schema) -> Scan:
    return driven(bind(request, formulas, Source(row_of_nulls(schema.columns), schema=schema), is_new=True), _answer)


def _answer(question: Question) -> list[str]:
    with scratch() as con:
        [answers] = con.execute(f"SELECT {', '.join(question.expressions)} FROM {question.source}").fetchall()
    return list(answers)
