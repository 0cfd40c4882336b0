"""Writes a model's prediction as one expression.

For `y ~ x + f` that is

    CASE WHEN abs(x) <= 1.8e308 AND f IN ('a', 'b')
    THEN 3 + CASE f WHEN 'b' THEN 0.5 ELSE 0 END + 2.5 * (x - 2) END

This frame is the same in every dialect. Only the variables and the levels go through a `Dialect`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from .. import memory
from ..binding.quoting import identifier, literal
from ..binding.scan import Scan
from ..binding.settings import guarded
from ..binding.sqltypes import Key, as_key
from ..errors import LmError, shorten
from ..formula.sqltext import lexemes
from ..formula.transform import double_sql
from ..kernels.simd import Array
from ..model.absorption import AbsorbedFactor
from ..model.block import Block
from ..model.fit import Fit, Part
from ..model.projector import NULL_TOLERANCE
from ..model.variables import match_variables
from ..state.matching import have_same_bytes, is_text, type_name
from ..state.spec import CONSTANT, Factor, KeyType
from .linear import LinearPredictor, Summand, linear_predictors

_LEVEL_BYTES = 600  # of the strings that one absorbed level takes on its way into the text
_HAVE_ERFC = ("postgres", "clickhouse")
_MEANS = {
    "identity": "{eta}",
    "inverse": "1e0 / nullif({eta}, 0)",
    "log": "CASE WHEN {eta} < -745 THEN 0e0 WHEN {eta} <= 709.782712893384 THEN exp({eta}) END",
    "logit": "CASE WHEN {eta} < -708 THEN 0e0 WHEN {eta} > 40 THEN 1e0 ELSE 1e0 / (1e0 + exp(-{eta})) END",
    "probit": "CASE WHEN {eta} < -37.5 THEN 0e0 ELSE erfc(-{eta} / 1.4142135623730951e0) / 2e0 END",
    # A small mean would lose its digits in the subtraction, so it has the start of a series.
    "cloglog": "CASE WHEN {eta} < -708 THEN 0e0 WHEN {eta} < -11 THEN exp({eta} - exp({eta}) / 2e0) "
    "WHEN {eta} > 4 THEN 1e0 ELSE 1e0 - exp(-exp({eta})) END",
}

LARGEST = "1.7976931348623157e308"  # NaN is not below it, whether a database takes NaN for largest or for unordered
_RUN = 30  # operands in one bracket, since databases limit an expression's depth


def compared_sql(key: Key) -> str:
    """The side of a comparison that reads the row."""
    if key.type.family == "enum":  # by its label, since another table may have other codes, or plain text
        value = key.columns[0].removeprefix("CAST(system.main.enum_code(").removesuffix(") AS INTEGER)")
        return f"CAST({value} AS VARCHAR)"
    return key.columns[0]


def check_comparable(name: str, fitted: KeyType, key: Key) -> None:
    if key.type.family == "ranked":
        raise LmError(
            f"{shorten(name)} has a locale's collation or a nested type, whose values SQL text cannot list. "
            'Use plain text for it: cast it, or COLLATE "binary".'
        )
    are_plain_text = all(is_text(each) and each.family != "sorted" for each in (fitted, key.type))
    are_numbers = (fitted.family, key.type.family) == ("integer", "real")
    if not (have_same_bytes(fitted, key.type) or are_plain_text or are_numbers):
        raise LmError(
            f"{shorten(name)} was {shorten(type_name(fitted))} in the fit, but here it is "
            f"{shorten(type_name(key.type))}. Cast it to the type that it had."
        )


def level_sql(key: Key, label: str) -> str:
    """The constant that `compared_sql` equals in the rows of one level."""
    family = key.type.family
    if family == "integer":
        return str(int(label))
    if family == "boolean":
        return str(int(label == "TRUE"))
    if family == "real":
        return double_sql(float(label)) if math.isfinite(float(label)) else f"CAST({literal(label)} AS DOUBLE)"
    if key.sql_type == "TIMESTAMP WITH TIME ZONE" and family == "timestamp" and not label.endswith("infinity"):
        label += "+00"
    text = " || chr(0) || ".join(map(literal, label.split("\0")))
    if family in ("text", "enum"):
        return text
    if key.sql_type == "VARCHAR":
        return as_key(text, "VARCHAR", key.type.detail).columns[0]
    value = f"CAST({text} AS {key.sql_type})"
    return as_key(value, key.sql_type, is_factor=True).columns[0] if family == "sorted" else value


def inverse_link(link: str, dialect: str) -> Callable[[str], str]:
    """From the SQL of the linear predictor to that of the mean."""
    if link == "probit" and dialect not in _HAVE_ERFC:
        raise LmError(
            f"The probit link needs the error function, which to_sql writes only for {' and '.join(_HAVE_ERFC)}. "
            "Use predict(), or fit the logit link."
        )
    return lambda eta: _MEANS[link].format(eta=eta if link == "identity" else f"({eta})")


class Dialect(Protocol):
    """Each method takes DuckDB's SQL."""

    name: str

    def number(self, sql: str, /) -> str:
        """A variable, which may become NULL where it is not finite."""

    def exact(self, sql: str, /) -> str:
        """One side of an equality."""

    def double(self, sql: str, /) -> str:
        """Casts what is already in the dialect."""


class DuckDB:
    name = "duckdb"

    def number(self, sql: str) -> str:
        return sql

    def exact(self, sql: str) -> str:
        return sql

    def double(self, sql: str) -> str:
        return sql


def check_writable(scan: Scan) -> None:
    # The spec also counts a nested scale() as a window, and here that has become constants.
    read = [*scan.numbers.values(), *(key.columns[-1] for key in scan.levels.values())]
    if scan.spec.is_windowed and any(each.text.lower() == "over" for sql in read for each in lexemes(sql)):
        raise LmError(
            "A window function reads other rows, so this prediction is no expression of one row's columns. "
            "Compute the window as a column and fit that, or use lm_predict."
        )


class _Choice(NamedTuple):
    """`CASE value WHEN level` chooses a factor's level. For combinations there is no value, and each is a condition."""

    value: str
    levels: list[str]


class Writer:
    """For the groups of one part. `scan` reads the rows that are predicted for."""

    def __init__(self, part: Part, scan: Scan, dialect: Dialect) -> None:
        self._part = part
        self._dialect = dialect
        self._constants = scan.constants
        spec = part.spec
        places = match_variables(spec, scan.spec)
        is_duckdb = isinstance(dialect, DuckDB)  # other dialects refuse the functions that read settings
        self._settings = tuple(each for each in spec.settings if is_duckdb and each[0] in dict(scan.spec.settings))
        self._numbers = {i: scan.numbers[places[i]] for i in spec.numerics if i in places}
        self._keys = {i: scan.levels[places[i]] for i in (*spec.factors, *spec.absorbed_variables) if i in places}
        for i, key in self._keys.items():
            variable = spec.variables[i]
            assert isinstance(variable, Factor)
            check_comparable(variable.label, variable.type, key)

    def expressions(self, block: Block) -> list[str]:
        """For each of the block's groups."""
        levels = sum(len(factor.owners()) for factor in block.absorption.levels.factors)
        memory.require(_LEVEL_BYTES * levels, f"the SQL for {levels:,} absorbed levels")
        inverse = inverse_link(block.family.link_name, self._dialect.name)
        pairs = zip(linear_predictors(block), block.groups.tolist(), strict=True)
        return [self._expression(block, predictor, group, inverse) for predictor, group in pairs]

    def _expression(self, block: Block, predictor: LinearPredictor, group: int, inverse: Callable[[str], str]) -> str:
        spec = self._part.spec
        numbers = {i: self._dialect.number(self._with_constants(sql, group)) for i, sql in self._numbers.items()}
        columns = {i: self._columns(i, sql, group) for i, sql in numbers.items()}
        products = {
            number: " * ".join(columns[i][k] for i, k in product.parts)
            for product, number in spec.products.items()
            if all(i in columns for i, _ in product.parts)
        }
        coded = {f: self._coded(f, group) for f in range(spec.coded) if spec.factors[f] in self._keys}
        absorbed = zip(block.absorption.levels.factors, spec.absorbed, predictor.levels, strict=True)
        factors = coded | {f: self._absorbed(*each, group) for f, each in enumerate(absorbed, spec.coded)}
        row = _Row(products, factors)
        conditions = [f"abs({sql}) <= {LARGEST}" for sql in dict.fromkeys(numbers.values())]
        conditions += [f"{each.value} IN ({', '.join(each.levels)})" for each in coded.values()]
        terms = [double_sql(predictor.constant), *(row.term(each, each.fitted) for each in predictor.summands)]
        terms += map(row.absorbed, predictor.absorbed)
        terms += [columns[i][0] for i in spec.model.offsets]
        sql = inverse(joined(" + ", terms))
        if is_estimable := row.is_estimable(predictor):
            sql = f"CASE WHEN {is_estimable} THEN {sql} END"
        sql = f"CASE WHEN {joined(' AND ', conditions)} THEN {sql} END" if conditions else f"({sql})"
        return guarded(self._dialect.double(sql), self._settings)

    def _with_constants(self, sql: str, group: int) -> str:
        """With the values that each scale() inside it learnt."""
        averages = self._part.averages
        groups = np.array([group])
        for name in self._constants:
            if name not in averages.records or not averages.is_known(groups).all():
                raise LmError(
                    "A model in format 1 lacks the constants of a scale() inside an expression. "
                    "Fit it again with lm_fit."
                )
            value = float(averages.mean(name, groups)[0])
            sql = sql.replace(identifier(name), double_sql(value) if math.isfinite(value) else "CAST(NULL AS DOUBLE)")
        return sql

    def _columns(self, variable: int, sql: str, group: int) -> list[str]:
        transform = self._part.spec.numerics[variable].transform
        if transform is None:
            return [f"({sql})"]
        records = self._part.constants.get(variable)
        return transform.sql(sql, None if records is None else records[group if len(records) > 1 else 0])

    def _choice(self, variable: int, labels: pa.Array, group: int) -> _Choice:
        key = self._keys[variable]
        value = self._dialect.exact(self._with_constants(compared_sql(key), group))
        return _Choice(f"({value})", [self._dialect.exact(level_sql(key, label)) for label in labels.to_pylist()])

    def _coded(self, position: int, group: int) -> _Choice:
        factor = self._part.index.factors[position]
        assert factor.labels is not None
        labels = factor.labels.take(factor.members[factor.bounds[group] : factor.bounds[group + 1]])
        return self._choice(self._part.spec.factors[position], labels, group)

    def _absorbed(self, factor: AbsorbedFactor, variables: Sequence[int], level: Array, group: int) -> _Choice:
        members = zip(variables, factor.labels, factor.members()[level].T, strict=True)
        choices = [self._choice(i, labels.take(ids), group) for i, labels, ids in members]
        if len(choices) == 1:
            return choices[0]
        tests = ([f"{value} = {each}" for each in levels] for value, levels in choices)
        return _Choice("", list(map(" AND ".join, zip(*tests, strict=True))))


class _Row:
    """The SQL of a row's products, and of each factor's value and levels."""

    def __init__(self, products: dict[int, str], factors: dict[int, _Choice]) -> None:
        self._products = products
        self._factors = factors

    def term(self, summand: Summand, values: Array, is_absolute: bool = False) -> str:
        """Empty if it is zero."""
        values = np.nan_to_num(values)
        if not values.any():
            return ""
        coefficient = self._lookup(summand.slot.factors, values)
        if summand.slot.product == CONSTANT:
            return coefficient
        product = self._products[summand.slot.product]
        shifted = f"{product} - {double_sql(summand.shift)}" if summand.shift else product
        return f"{coefficient} * {'abs' if is_absolute else ''}({shifted})"

    def absorbed(self, summand: Summand) -> str:
        """NULL for a level that was not fitted."""
        value, levels = self._factors[summand.slot.factors[0]]
        pairs = zip(levels, summand.fitted, strict=True)
        branches = (f"WHEN {level} THEN {double_sql(effect)}" for level, effect in pairs if not math.isnan(effect))
        return f"CASE {value} {' '.join(branches)} END"

    def is_estimable(self, predictor: LinearPredictor) -> str:
        """Empty if every row is. It has a bound on the leverage, which itself would be far longer to write."""
        summands = [*predictor.summands, *predictor.absorbed]
        aliased = range(summands[0].departures.shape[-1] if summands else 0)
        departures = (joined(" + ", [self.term(each, each.departures[..., k]) for each in summands]) for k in aliased)
        total = joined(" + ", [f"abs({each})" for each in departures if each])
        conditions = list(self._are_linked(predictor))
        if total:
            lengths = [self.term(each, each.length, is_absolute=True) for each in summands]
            conditions.append(f"{total} <= {joined(' + ', [double_sql(predictor.slack), *lengths])}")
        return joined(" AND ", conditions)

    def _are_linked(self, predictor: LinearPredictor) -> Iterator[str]:
        """A condition for each null vector of the absorbed levels that this group's rows can fail."""
        for vector in zip(*(each.T for each in predictor.null_vectors), strict=True):
            if any(np.ptp(own) > 0 for own in vector):
                change = joined(" + ", list(map(self.term, predictor.absorbed, vector)))
                yield f"abs({change}) <= {double_sql(NULL_TOLERANCE)}"

    def _lookup(self, factors: Sequence[int], values: Array) -> str:
        if not factors:
            return double_sql(float(values))
        value, levels = self._factors[factors[0]]
        pairs = zip(levels, values, strict=True)
        branches = (f"WHEN {level} THEN {self._lookup(factors[1:], own)}" for level, own in pairs if own.any())
        return f"CASE {value} {' '.join(branches)} ELSE 0e0 END"


def joined(operator: str, operands: Sequence[str]) -> str:
    operands = list(filter(None, operands))
    while len(operands) > _RUN:
        operands = [f"({operator.join(operands[i : i + _RUN])})" for i in range(0, len(operands), _RUN)]
    return operator.join(operands)


def for_all_groups(
    fit: Fit, keys: Sequence[tuple[str, Key]], writer_of: Callable[[Part], Writer], dialect: Dialect
) -> str:
    """One expression that chooses each row's model by its keys."""
    for name, key in keys:
        check_comparable(name, key.type, key)
    values = [f"({dialect.exact(compared_sql(key))})" for _, key in keys]
    labels = [key.labels().to_pylist() for key in fit.groups.keys]
    ids = fit.groups.table()
    expressions: dict[int, str] = {}
    for block in Block.each(fit):
        expressions.update(zip(block.groups.tolist(), writer_of(block.part).expressions(block), strict=True))
    if not expressions:
        return dialect.double("NULL + 0e0")
    if not keys:
        return expressions[0]

    def has_key(k: int, group: int) -> str:
        label = labels[k][ids[group, k]]
        test = "IS NULL" if label is None else f"= {dialect.exact(level_sql(keys[k][1], label))}"
        return f"{values[k]} {test}"

    branches = (
        f"\n  WHEN {' AND '.join(has_key(k, group) for k in range(len(keys)))} THEN {expressions[group]}"
        for group in fit.order.tolist()
        if group in expressions
    )
    return f"CASE{''.join(branches)}\nEND"
