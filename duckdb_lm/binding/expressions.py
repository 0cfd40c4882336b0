"""A formula's variable as DuckDB SQL that computes what R would.

`exp(-x^2) + log(Sepal.Length, 2)` becomes `exp(- pow(x, 2)) + ln("Sepal.Length") / ln(2)`. Only names,
arithmetic and R's functions are rewritten. The rest reaches DuckDB as it was written.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import shorten
from ..formula.lookalikes import check_slopes
from ..formula.syntax import LAG_EXAMPLE, OVER, PANEL_ADVICE, Node, Part, read_expression
from ..formula.tokens import Span
from ..formula.variables import Transform, read_transform
from . import rfunctions
from .arithmetic import Use, Value, cast, chain, counted, negated
from .builtins import is_valid_syntax, type_of
from .misuse import RANKS, SHIFTS, check_call
from .quoting import identifier
from .schema import Schema, enum_labels
from .sqltypes import FACTORS, INTEGERS, NUMBERS, TIMES, as_number, base

_LONGEST_SQL = 200_000  # for functions that repeat their arguments, which nesting multiplies
_CONSTANTS = {"pi": Value("pi()", "DOUBLE"), "na": Value("NULL", None), "inf": Value("('inf'::DOUBLE)", "DOUBLE")}
_KEYWORDS = re.compile(r"null|true|false|current_\w+|localtime(stamp)?", re.IGNORECASE)
_COMPARISONS = ("<", ">", "<=", ">=", "=", "==", "<>", "!=")
_INEQUALITIES = _COMPARISONS[:4]
_FLOATS = ("FLOAT", "DOUBLE")
_SEE_NAN = ("isnan", "isinf", "isfinite")
_CHOOSERS = ("if", "coalesce", "ifnull", "nullif")
_EPOCHS = ("epoch", "epoch_ms", "epoch_us", "epoch_ns")
_TOO_DEEP = "This expression is too deeply nested. Compute it in the data's query."
Values = tuple[Value, ...]  # one for each Use


def _placeholder(role: str, key: str) -> str:
    """A digest, since keys can differ in letter case alone and column names cannot."""
    return f"_lm_{role}_{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:16]}"


@dataclass(frozen=True)
class Scale:
    """A scale() inside an expression."""

    key: str
    label: str
    sql: str  # of its argument, a DOUBLE
    transform: Transform

    @property
    def centre_column(self) -> str:
        return _placeholder("centre", self.key)

    @property
    def spread_column(self) -> str:
        return _placeholder("spread", self.key)


@dataclass(frozen=True)
class Window:
    """A window call that the user wrote."""

    key: str
    label: str
    sql: str
    type: str | None  # None if only the calling query knows

    @property
    def column(self) -> str:
        """A DOUBLE if the call gives a number, and otherwise of the call's type."""
        return _placeholder("window", self.key)


@dataclass(frozen=True)
class Translation:
    sql: str
    columns: frozenset[str]
    is_windowed: bool
    scales: tuple[Scale, ...]  # inner ones first
    windows: tuple[Window, ...]  # the outermost
    anchored: Span | None  # the first window that depends on its whole partition, or counts from the first row
    learnt_sql: str  # with each learnt scale() as (x - centre_column) / spread_column
    grid_sql: str  # likewise, and with each window as its column
    grid_columns: frozenset[str]  # the source's columns in grid_sql
    counted_units: tuple[str, ...]  # of the argument of each as.numeric() and epoch()


def translate(span: Span, schema: Schema, partition: tuple[str, ...]) -> Translation:
    """`partition` has the group keys, which every window is also partitioned by."""
    try:
        nodes = read_expression(span)
    except RecursionError:
        raise span.error(_TOO_DEEP) from None
    local_names = _local_names(span)
    for node in reversed(nodes):  # before the arguments' names are looked up
        if node.kind == "call":
            check_call(node, span, schema, local_names)
    translator = _Translator(span, schema, partition)
    value = translator.run(nodes)
    if value.type is None and not is_valid_syntax(value.sql):
        raise span.error("This is not a valid expression. Check its operators and commas.")
    calls = translator.windows
    outermost = [call for call in calls if not any(_is_inside(call.span, other.span) for other in calls - {call})]
    outermost.sort(key=_start)
    windows = {call.span.key: translator.window(call) for call in outermost}
    learnt = value
    if any(scale.transform.is_learnt for scale in translator.scales.values()):
        learnt = _Translator(span, schema, partition, holds_scales=True).run(nodes)
    grid = learnt
    if windows:
        grid = _Translator(span, schema, partition, holds_scales=True, held_windows=windows).run(nodes)
    outside = (name for name, place in translator.reads if not any(_is_inside(place, call.span) for call in outermost))
    return Translation(
        sql=f"({value.sql})",
        columns=frozenset(name for name, _ in translator.reads),
        is_windowed=translator.is_windowed,
        scales=tuple(translator.scales.values()),
        windows=tuple(windows.values()),
        anchored=next((call.span for call in sorted(calls, key=_start) if _is_anchored(call)), None),
        learnt_sql=f"({learnt.sql})",
        grid_sql=f"({grid.sql})",
        grid_columns=frozenset(outside),
        counted_units=tuple(translator.counted_units),
    )


def _unit(value: Value) -> str:
    number = as_number(value.sql, value.type or "")
    return number.unit if number else "number"


def _start(node: Node) -> int:
    return node.span.tokens[0].start


def _is_inside(inner: Span, outer: Span) -> bool:
    return outer.tokens[0].start <= inner.tokens[0].start <= outer.tokens[-1].start


def _is_subquery(node: Node) -> bool:
    return node.kind == "sql" and len(node.parts) == 1 and str(node.parts[0]).startswith("(")


def _is_literal(node: Node) -> bool:
    kinds = [token.kind for token in node.span.tokens if token.text != "-"]
    return kinds in (["number"], ["string"])


def _is_constant(part: Part) -> bool:
    return isinstance(part, Node) and not any(token.is_name for token in part.span.tokens)


def _has_mask(parts: Sequence[Part], at: int) -> bool:
    """Whether a & or | has a constant of its own, as in `flags & 4 > 0` and unlike `x > 4 & b` or `b & 4 < x`."""
    for step in (-1, 1):
        operand, operator, beyond = (
            parts[place] if 0 <= place < len(parts) else "" for place in (at + step, at + 2 * step, at + 3 * step)
        )
        if _is_constant(operand) and (operator not in _COMPARISONS or _is_constant(beyond)):
            return True
    return False


def _is_anchored(call: Node) -> bool:
    name = call.span.tokens[0].value.lower().rpartition(".")[2]
    if name in (*SHIFTS, *RANKS):
        return name in RANKS
    words = {word for part in call.suffix if isinstance(part, str) for word in part.lower().split()[:1]}
    return "unbounded" in words or not words & {"rows", "range", "groups"}


def _local_names(span: Span) -> set[str]:
    """The parameters of lambdas and list comprehensions."""
    words = " ".join(token.text.lower() if token.kind != "string" else "'" for token in span.tokens)
    found = re.findall(r"\b(?:lambda|for) (\w+(?: , \w+)?) (?::|in )|\b(\w+(?: , \w+ \))?) -> [^']", words)
    return set(re.findall(r"\w+", " ".join(map(" ".join, found))))


class _Translator:
    def __init__(
        self,
        span: Span,
        schema: Schema,
        partition: tuple[str, ...],
        holds_scales: bool = False,
        held_windows: dict[str, Window] | None = None,
    ) -> None:
        """What is held is read from placeholder columns instead of being computed."""
        self._span = span
        self._schema = schema
        self._partition = partition
        self._holds_scales = holds_scales
        self._held_windows = held_windows or {}
        self._placeholders: dict[str, tuple[str, str]] = {}
        self._locals = _local_names(span)
        self.values: dict[Node, Values] = {}
        self.reads: list[tuple[str, Span]] = []  # each column, and where it is named
        self.scales: dict[str, Scale] = {}
        self.windows: set[Node] = set()
        self.counted_units: list[str] = []
        self.is_windowed = False

    def run(self, nodes: Sequence[Node]) -> Value:
        for node in nodes:
            found = getattr(self, f"_{node.kind}")(node)
            self.values[node] = (found,) * len(Use) if isinstance(found, Value) else found
        return self.values[nodes[-1]][Use.REAL.value]

    def window(self, call: Node) -> Window:
        value = self.values[call][Use.REAL.value]
        return Window(call.span.key, call.span.text, f"({value.sql})", value.type)

    def _held(self, column: str, kind: str | None) -> Value:
        if kind:
            self._placeholders[column] = column, kind
        return Value(identifier(column), kind)

    def _type_of(self, sql: str) -> str | None:
        names = (name.replace('""', '"') for name in re.findall(r'"((?:[^"]|"")+)"', sql))
        columns = (self._placeholders.get(name) or self._schema.get(name) for name in names)
        return type_of(sql, tuple(dict.fromkeys(filter(None, columns))))

    def _name(self, node: Node) -> Value:
        return self._column(node.span, node.span.tokens[0].value)

    def _column(self, span: Span, name: str) -> Value:
        token = span.tokens[0]
        first, *fields = [name] if self._schema.get(name) or token.kind == "quoted" else name.split(".")
        path = "".join(f".{identifier(field)}" for field in fields)
        if first.lower() in self._locals:
            return Value(identifier(first) + path, None)
        found = self._schema.get(first)
        if found and (not fields or (all(fields) and base(found[1]) not in (*NUMBERS, *TIMES, *FACTORS))):
            self.reads.append((found[0], span))
            sql = identifier(found[0]) + path
            return Value(sql, self._type_of(sql) if fields else found[1])
        if token.kind == "name" and _KEYWORDS.fullmatch(name):
            return Value(name, self._type_of(name))
        if token.kind == "name" and name in ("T", "F"):
            return Value(str(name == "T"), "BOOLEAN")
        if token.kind == "name" and name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        is_text = token.kind == "quoted" and len(self._span.tokens) > 1
        hint = " Text goes in single quotes, doubled inside the formula's own." * is_text
        raise span.error(self._schema.missing(name) + hint)

    def _number(self, node: Node) -> Value:
        text = node.span.text.replace("_", "")
        if text.isdigit() and len(text) < 19:
            bits = max(1, int(text).bit_length())
            return Value(text, "INTEGER" if bits < 32 else "BIGINT", bits)
        return Value(text, "DOUBLE" if "e" in text.lower() else self._type_of(text))

    def _operand(self, part: Part, allows_times: bool = False) -> Values:
        """The values of something that arithmetic is done on."""
        assert isinstance(part, Node)
        kind = self.values[part][0].type
        name = shorten(part.span.text, 40)
        if kind and base(kind) in ("VARCHAR", "ENUM", "UUID") and part.span.tokens[0].kind != "string":
            raise part.span.error(
                f"{name} is text, and this needs a number. If it holds numbers, use CAST({name} AS DOUBLE), "
                "which stops at any value that is not one."
            )
        if kind and base(kind) in TIMES and not allows_times:
            raise part.span.error(
                f"{name} has type {kind}, and this needs a number. For days or seconds, use as.numeric({name})."
            )
        return self.values[part]

    def _real(self, part: Part) -> str:
        return counted(self._operand(part)[Use.REAL.value]).sql

    def _sum(self, node: Node) -> Values:
        operands = [self._operand(part, allows_times=True) for part in node.parts[::2]]
        return tuple(chain(operands, list(map(str, node.parts[1::2])), use, self._type_of) for use in Use)

    _product = _sum

    def _power(self, node: Node) -> Value:
        return Value(rfunctions.OF_NUMBERS["pow"](*map(self._real, node.parts)), "DOUBLE")

    def _sign(self, node: Node) -> Values:
        values = self._operand(node.parts[1], allows_times=True)
        return tuple(negated(values[use.value], use) if node.parts[0] == "-" else values[use.value] for use in Use)

    def _group(self, node: Node) -> Value | Values:
        return self._whole(node.span, node.parts)

    def _whole(self, span: Span, parts: Sequence[Part]) -> Values:
        if len(parts) == 1 and isinstance(parts[0], Node):
            return self.values[parts[0]]
        return (self._as_written(span, ["(", *parts, ")"]),) * len(Use)

    def _sql(self, node: Node) -> Value:
        first = node.parts[0]
        is_indexed = isinstance(first, Node) and node.parts[1] == "["
        if is_indexed and base(self.values[first][0].type or "") in (*NUMBERS, *TIMES, "BOOLEAN"):  # type: ignore[index]
            problem = f"Rows have no positions in SQL. For the previous row, write {LAG_EXAMPLE}. {PANEL_ADVICE}"
            raise node.span.error(problem, node.span.find("[")[0])
        if is_indexed and base(self.values[first][0].type or "") in FACTORS:  # type: ignore[index]
            check_slopes(node.span)
        if _is_subquery(node):  # it may name columns
            named = (self._schema.get(token.value) for token in node.span.tokens if token.is_name)
            self.reads += [(name, node.span) for name, _ in filter(None, named)]
        return self._as_written(node.span, node.parts)

    def _membership(self, node: Node) -> Value:
        [sought] = self._arguments(node.span, node.parts)
        x = self._without_nan(sought, Use.EXACT)
        items = self._arguments(node.span, node.suffix)
        values = [self._without_nan(item, Use.EXACT) for item in items]
        if len(items) == 1 and _is_subquery(items[0]):
            return Value(rfunctions.is_in_query(x, self.values[items[0]][0].sql), "BOOLEAN")
        if len(items) == 1 and base(self.values[items[0]][0].type or "") == "LIST":
            return Value(rfunctions.is_in_list(x, values[0]), "BOOLEAN")
        nullable = [value for item, value in zip(items, values, strict=True) if not _is_literal(item)]
        sql = rfunctions.is_among(x, values, nullable)
        if len(sql) > _LONGEST_SQL and len(x) > _LONGEST_SQL // 2:
            raise node.span.error(_TOO_DEEP)
        return Value(sql, "BOOLEAN")

    def _without_nan(self, node: Node, use: Use) -> str:
        sql, kind, _ = self.values[node][use.value]
        while node.kind == "group" and len(node.parts) == 1 and isinstance(node.parts[0], Node):
            node = node.parts[0]
        may_be_float = kind in _FLOATS or (kind is None and node.kind in ("call", "sum", "product", "sign"))
        return rfunctions.without_nan(sql, kind) if may_be_float and not _is_literal(node) else sql

    def _as_written(self, span: Span, parts: Sequence[Part], function: str = "") -> Value:
        """With NULL for each NaN that would otherwise be compared, chosen, counted or converted."""
        self._check_conditions(span, parts)
        plain = self._widened(parts, keeps_nan=True)
        chooses = function in _CHOOSERS or OVER in parts or str(parts[0]).lower().startswith("case")
        if function in _SEE_NAN or (plain.type in _FLOATS and not chooses):  # a NaN goes in and comes out
            return plain
        return self._widened(parts, keeps_nan=False)

    def _joined(self, parts: Sequence[Part], use: Use, keeps_nan: bool) -> str:
        pieces = [""]
        for part in parts:
            if isinstance(part, str):
                pieces.append(part)
                continue
            sql = self.values[part][use.value].sql if keeps_nan else self._without_nan(part, use)
            # Without its brackets, IN ('ab') would look for a substring.
            is_list = part.kind == "group" and pieces[-1].lower() in ("in", "not in")
            pieces.append(f"({sql})" if is_list else sql)
        return " ".join(pieces[1:])

    def _widened(self, parts: Sequence[Part], keeps_nan: bool) -> Value:
        """With its integers widened, unless DuckDB then has no function for them."""
        exact = self._joined(parts, Use.EXACT, keeps_nan)
        narrow = self._joined(parts, Use.NARROW, keeps_nan)
        kind = self._type_of(exact)
        return Value(exact, kind) if kind or exact == narrow else Value(narrow, self._type_of(narrow))

    def _check_conditions(self, span: Span, parts: Sequence[Part]) -> None:
        for i, symbol in enumerate(parts):
            if symbol in _INEQUALITIES and i + 2 < len(parts) and parts[i + 2] in _INEQUALITIES:
                raise span.error("Comparisons do not chain. Write a < x AND x < b.")
            if symbol in _INEQUALITIES or (isinstance(symbol, str) and symbol.lower().endswith("between")):
                self._check_order(span, parts[max(i - 1, 0) : i + 2])
            if symbol not in ("&", "|", "||"):
                continue
            sides = [self.values[side][0].type for side in parts[i - 1 : i + 2] if isinstance(side, Node)]
            if symbol == "||" and any(
                isinstance(side, Node) and side.kind == "membership" for side in parts[i - 1 : i + 2]
            ):
                raise span.error(
                    "In SQL, conditions are joined by AND and OR. To join text, write (a || b) %in% c(...)."
                )
            is_chained = all(side in _COMPARISONS for side in (parts[i - 2], parts[min(i + 2, len(parts) - 1)]))
            place = next(at for at, token in enumerate(span.tokens) if token.text == symbol)
            if is_chained or (set(sides) == {"BOOLEAN"} if symbol == "||" else "BOOLEAN" in sides):
                raise span.error("In SQL, conditions are joined by AND and OR.", place)
            if symbol != "||" and any(side in INTEGERS for side in sides) and not _has_mask(parts, i):
                raise span.error(
                    f"In SQL, {symbol} works on bits, and conditions are joined by AND and OR. For bits, write "
                    f"(flags {symbol} 4) with a constant, or compute it in the data's query.",
                    place,
                )

    def _check_order(self, span: Span, sides: Sequence[Part]) -> None:
        """DuckDB compares an ENUM with text alphabetically, and not in the order of its levels."""
        nodes = [side for side in sides if isinstance(side, Node)]
        if not any(self.values[node][0].type == "VARCHAR" for node in nodes):
            return
        for node in nodes:
            kind = self.values[node][0].type or ""
            if base(kind) == "ENUM" and (labels := list(enum_labels(kind))) != sorted(labels):
                name = shorten(node.span.text, 40)
                raise span.error(
                    f"This would compare {name} alphabetically, and not in the order of its levels. List the levels, "
                    f"as in {name} IN ('high', 'top'), or for alphabetical order write as.character({name})."
                )

    def _call(self, node: Node) -> Value | Values:
        span = node.span
        token = node.span.tokens[0]
        name = token.value.lower()
        parts = node.parts
        written = identifier(token.value) if token.kind == "quoted" else token.text
        owner, _, method = token.value.rpartition(".")
        if owner and not name.startswith(("as.", "is.")) and self._schema.get(owner):  # x.log()
            receiver = Node("name", span[:1])
            self.values[receiver] = (self._column(span, owner),) * len(Use)
            name = method.lower()
            written = method
            parts = [receiver, *([",", *parts] if parts else [])]
        if window := self._held_windows.get(span.key) if node.suffix else None:
            return self._held(window.column, "DOUBLE" if base(window.type or "") in NUMBERS else window.type)
        if OVER in node.suffix:
            self.windows.add(node)
            return self._as_written(span, [f"{written}(", *parts, ")", *self._partitioned(node.suffix)])
        if name in ("i", "scale", "as.numeric", "as.double", *rfunctions.OF_NUMBERS, *rfunctions.OF_ANYTHING):
            return self._r_call(node, name, parts)
        if name in _EPOCHS and len(parts) == 1 and isinstance(parts[0], Node):
            unit = _unit(self.values[parts[0]][0])
            self.counted_units.append("seconds" if unit == "days" else unit)  # a date counts as its midnight
        return self._as_written(span, [f"{written}(", *parts, ")", *node.suffix], name)

    def _partitioned(self, suffix: list[Part]) -> list[Part]:
        self.is_windowed = True
        if not self._partition:
            return suffix
        keys = ", ".join(map(identifier, self._partition))
        at = suffix.index(OVER) + 1
        has_own = str(suffix[at]).lower() == "partition by"
        return [*suffix[:at], f"PARTITION BY {keys}" + "," * has_own, *suffix[at + has_own :]]

    def _arguments(self, span: Span, parts: Sequence[Part]) -> list[Node]:
        cuts = [i for i, part in enumerate(parts) if part == ","]
        arguments = []
        for start, end in zip([-1, *cuts], [*cuts, len(parts)], strict=True) if parts else ():
            own = parts[start + 1 : end]
            if "*" in own:
                raise span.error("Use . for all columns.")
            arguments.append(own[0] if len(own) == 1 and isinstance(own[0], Node) else Node("group", span, list(own)))
            self.values[arguments[-1]] = self._whole(span, own)
        return arguments

    def _r_call(self, node: Node, name: str, parts: Sequence[Part]) -> Value | Values:
        span = node.span
        arguments = self._arguments(span, parts)
        wrong = f"{span.tokens[0].text}() has the wrong number of arguments."
        if name in ("i", "as.numeric", "as.double"):
            if len(arguments) != 1:
                raise span.error(wrong)
            values = self.values[arguments[0]]
            return values if name == "i" else self._as_numeric(span, arguments[0])
        try:
            sql = self._r_sql(span, name, arguments)
        except TypeError:
            raise span.error(wrong) from None
        if len(sql) > _LONGEST_SQL and len(sql) > 2 * sum(len(self.values[each][0].sql) for each in arguments):
            raise span.error(_TOO_DEEP)
        return Value(sql, self._type_of(sql) if name in rfunctions.OF_ANYTHING else "DOUBLE")

    def _as_numeric(self, span: Span, argument: Node) -> Value:
        value = self.values[argument][0]
        if base(value.type or "") == "ENUM":
            name = shorten(argument.span.text, 40)
            raise span.error(
                f"{name} is a factor, whose number could be its level's position, as in R, or its label. For positions "
                f"write I(enum_code({name}) + 1), and for labels as.numeric(as.character({name}))."
            )
        self.counted_units.append(_unit(value))
        number = as_number(value.sql, value.type or "")
        return Value(f"({number.sql})", "DOUBLE") if number else cast(value, "DOUBLE")

    def _r_sql(self, span: Span, name: str, arguments: list[Node]) -> str:
        if name == "scale":
            return self._scale(span, arguments[0])
        if name in rfunctions.OF_NUMBERS:
            return rfunctions.OF_NUMBERS[name](*map(self._real, arguments))
        use = Use.EXACT if name == "as.character" else Use.REAL
        if name == "ifelse" and arguments:  # a NaN that is chosen stays one
            branches = (self.values[each][use.value].sql for each in arguments[1:])
            return rfunctions.OF_ANYTHING[name](self._without_nan(arguments[0], use), *branches)
        return rfunctions.OF_ANYTHING[name](*(self._without_nan(each, use) for each in arguments))

    def _scale(self, span: Span, argument: Node) -> str:
        transform = read_transform(span)[1]
        x = rfunctions.without_nan(f"CAST({self._real(argument)} AS DOUBLE)", "DOUBLE")
        scale = self.scales.setdefault(span.key, Scale(span.key, span.text, x, transform))
        if transform.is_learnt and self._holds_scales:
            centre = self._held(scale.centre_column, "DOUBLE")
            spread = self._held(scale.spread_column, "DOUBLE")
            return f"(({x} - {centre.sql}) / {spread.sql})"
        over = " ".join(map(str, self._partitioned([OVER, ")"]))) if transform.is_learnt else ""
        return rfunctions.scaled(x, transform.center, transform.scale, over)
