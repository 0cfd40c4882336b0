"""A formula's variable as DuckDB SQL that computes what R would.

`exp(-x^2) + log(Sepal.Length, 2)` becomes `exp(- pow(x, 2)) + ln("Sepal.Length") / ln(2)`. Only names,
arithmetic and R's functions are rewritten. The rest reaches DuckDB as it was written.

Nodes are translated from the inside out, each to its SQL and type: first x, then x^2, then -x^2, then the call.
"""

from collections.abc import Sequence

from ..errors import LmError, shorten
from ..formula.lookalikes import check_slopes
from ..formula.sqltext import is_valid_syntax, lexemes
from ..formula.syntax import LAG_EXAMPLE, OVER, PANEL_ADVICE, Node, Part, read_expression
from ..formula.tokens import DUCKDB, Span
from ..state.learnt.polynomials import Scale
from . import rfunctions
from .arithmetic import Destination, Value, cast, chain, counted, modulo, negated
from .builtins import is_value_keyword, type_of
from .misuse import (
    check_branches,
    check_call,
    check_conditions,
    check_equality,
    is_anchored,
    is_inside,
    is_literal,
    is_subquery,
    local_names,
    start_of,
)
from .namesakes import ALWAYS, NAMESAKES, stopping
from .quoting import identifier
from .schema import Schema
from .sqltypes import FACTORS, NUMBERS, TIMES, as_number, base
from .translation import NestedScale, Translation, Window

_LONGEST_SQL = 200_000  # for functions that repeat their arguments, which nesting multiplies
_CONSTANTS = {"pi": Value("pi()", "DOUBLE"), "na": Value("NULL", None), "inf": Value("('inf'::DOUBLE)", "DOUBLE")}
_KEYWORDS = ("null", "true", "false")
_FLOATS = ("FLOAT", "DOUBLE")
_SEE_NAN = ("isnan", "isinf", "isfinite")
_CHOOSERS = ("if", "coalesce", "ifnull", "nullif")
_EPOCHS = ("epoch", "epoch_ms", "epoch_us", "epoch_ns")
_R_FUNCTIONS = (*rfunctions.OF_NUMBERS, *rfunctions.OF_ANYTHING)
_TOO_DEEP = "This expression is too deeply nested. Compute it in the data's query."
Values = tuple[Value, ...]  # one for each Destination


def translate(span: Span, schema: Schema, partition: tuple[str, ...]) -> Translation:
    """`partition` has the SQL of the group keys, which every window is also partitioned by."""
    try:
        nodes = read_expression(span, rfunctions.NAMED_ARGUMENTS)
    except RecursionError:
        raise span.error(_TOO_DEEP) from None
    parameters = local_names(span)
    for node in reversed(nodes):  # before the arguments' names are looked up
        if node.kind == "call":
            check_call(node, span, schema, parameters)
    translator = _Translator(span, schema, partition)
    value = translator.run(nodes)
    if value.type is None and not is_valid_syntax(value.sql):
        raise span.error("This is not a valid expression. Check its operators and commas.")
    calls = translator.windows
    outermost = [call for call in calls if not any(is_inside(call.span, other.span) for other in calls - {call})]
    outermost.sort(key=start_of)
    windows = {call.span.key: translator.window(call) for call in outermost}
    learnt = value
    if any(scale.transform.is_learnt for scale in translator.scales.values()):
        learnt = _Translator(span, schema, partition, holds_scales=True).run(nodes)
    grid = learnt
    if windows:
        grid = _Translator(span, schema, partition, holds_scales=True, held_windows=windows).run(nodes)
    outside = (name for name, place in translator.reads if not any(is_inside(place, call.span) for call in outermost))
    return Translation(
        sql=f"({value.sql})",
        columns=frozenset(name for name, _ in translator.reads),
        is_windowed=translator.is_windowed,
        scales=tuple(translator.scales.values()),
        windows=tuple(windows.values()),
        anchored=next((call.span for call in sorted(calls, key=start_of) if is_anchored(call)), None),
        learnt_sql=f"({learnt.sql})",
        grid_sql=f"({grid.sql})",
        grid_columns=frozenset(outside),
        counted_units=tuple(translator.counted_units),
    )


def _miscounted(call: Span) -> LmError:
    return call.error(f"{call.tokens[0].text}() has the wrong number of arguments.")


def _unit(value: Value) -> str:
    number = as_number(value.sql, value.type or "")
    return number.unit if number else "number"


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
        self._locals = local_names(span)
        self.values: dict[Node, Values] = {}
        self.reads: list[tuple[str, Span]] = []  # each column, and where it is named
        self.scales: dict[str, NestedScale] = {}
        self._learnt_scales: list[Span] = []
        self.windows: set[Node] = set()
        self.counted_units: list[str] = []
        self.is_windowed = False
        self._unchecked: dict[Node, Value] = {}  # DuckDB's value of each call that stops where R's is another
        self._tries: list[Span] = []
        self._of_duckdb: list[Span] = []  # the calls that have its prefix

    def run(self, nodes: Sequence[Node]) -> Value:
        self._tries = [node.span for node in nodes if node.kind == "call" and node.span.tokens[0].key == "try"]
        self._of_duckdb = [node.span for node in nodes if node.kind == "call" and node.span.tokens[0].package == DUCKDB]
        for node in nodes:
            found = getattr(self, f"_{node.kind}")(node)
            self.values[node] = (found,) * len(Destination) if isinstance(found, Value) else found
        return self.values[nodes[-1]][Destination.REAL.value]

    def window(self, call: Node) -> Window:
        value = self.values[call][Destination.REAL.value]
        return Window(call.span.key, call.span.text, f"({value.sql})", value.type)

    def _held(self, column: str, sql_type: str | None) -> Value:
        if sql_type:
            self._placeholders[column] = column, sql_type
        return Value(identifier(column), sql_type)

    def _type_of(self, sql: str) -> str | None:
        names = (each.value for each in lexemes(sql) if each.kind == "quoted")
        columns = (self._placeholders.get(name) or self._schema.get(name) for name in names)
        return type_of(sql, tuple(dict.fromkeys(filter(None, columns))))

    def _type(self, node: Node) -> str | None:
        return self.values[node][0].type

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
        if token.kind == "name" and (name.lower() in _KEYWORDS or is_value_keyword(name)):
            return Value(name, self._type_of(name))
        if token.kind == "name" and name in ("T", "F"):
            return Value(str(name == "T"), "BOOLEAN")
        if token.kind == "name" and name.lower() in _CONSTANTS:
            return _CONSTANTS[name.lower()]
        is_text = token.kind == "quoted" and len(self._span.tokens) > 1
        hint = " Text goes in single quotes, doubled inside the formula's own." if is_text else ""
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
        sql_type = self.values[part][0].type
        name = shorten(part.span.text, 40)
        if sql_type and base(sql_type) in ("VARCHAR", "ENUM", "UUID") and part.span.tokens[0].kind != "string":
            raise part.span.error(
                f"{name} is text, and this needs a number. If it holds numbers, use CAST({name} AS DOUBLE), "
                "which stops at any value that is not one."
            )
        if sql_type and base(sql_type) in TIMES and not allows_times:
            raise part.span.error(
                f"{name} has type {sql_type}, and this needs a number. For days or seconds, use as.numeric({name})."
            )
        return self.values[part]

    def _real(self, part: Part) -> str:
        return counted(self._operand(part)[Destination.REAL.value]).sql

    def _sum(self, node: Node) -> Values:
        operands = [self._operand(part, allows_times=True) for part in node.parts[::2]]
        return tuple(chain(operands, list(map(str, node.parts[1::2])), use, self._type_of) for use in Destination)

    def _product(self, node: Node) -> Values:
        values = self._sum(node)
        if "//" not in node.parts or any(is_inside(node.span, each) for each in self._of_duckdb):
            return values
        parts = node.parts[: len(node.parts) + 1 - node.parts[::-1].index("//")]  # up to the last quotient
        quotient = self._sum(Node("product", node.span, parts))[Destination.EXACT.value]
        problem = (
            f"In {shorten(node.span.text, 60)}, // does not round, since that takes two integers. "
            f"To round down write %/%, as in R, and to divide write /. For a stored model, put {DUCKDB}:: before the "
            f"call that holds it, as in {DUCKDB}::I(x // 2)."
        )
        if quotient.type is None:
            return tuple(stopping(f"typeof({quotient.sql}) IN {_FLOATS}", problem, each) for each in values)
        if quotient.is_number and not quotient.is_integer:
            raise node.span.error(problem)
        return values

    def _modulo(self, node: Node) -> Value:
        x, y = (counted(self._operand(part)[Destination.EXACT.value]) for part in node.parts[::2])
        value = modulo(x, str(node.parts[1]), y)
        if len(value.sql) > _LONGEST_SQL:
            raise node.span.error(_TOO_DEEP)
        return value

    def _power(self, node: Node) -> Value:
        return Value(rfunctions.OF_NUMBERS["pow"](*map(self._real, node.parts)), "DOUBLE")

    def _sign(self, node: Node) -> Values:
        values = self._operand(node.parts[1], allows_times=True)
        return tuple(
            negated(values[use.value], use) if node.parts[0] == "-" else values[use.value] for use in Destination
        )

    def _group(self, node: Node) -> Value | Values:
        return self._whole(node.span, node.parts)

    def _whole(self, span: Span, parts: Sequence[Part]) -> Values:
        if len(parts) == 1 and isinstance(parts[0], Node):
            return self.values[parts[0]]
        return (self._as_written(span, ["(", *parts, ")"]),) * len(Destination)

    def _sql(self, node: Node) -> Value:
        first = node.parts[0]
        is_indexed = isinstance(first, Node) and node.parts[1] == "["
        if is_indexed and base(self.values[first][0].type or "") in (*NUMBERS, *TIMES, "BOOLEAN"):  # type: ignore[index]
            problem = f"Rows have no positions in SQL. For the previous row, write {LAG_EXAMPLE}. {PANEL_ADVICE}"
            raise node.span.error(problem, node.span.find("[")[0])
        if is_indexed and base(self.values[first][0].type or "") in FACTORS:  # type: ignore[index]
            check_slopes(node.span)
        if is_subquery(node):  # it may name columns
            named = (self._schema.get(token.value) for token in node.span.tokens if token.is_name)
            self.reads += [(name, node.span) for name, _ in filter(None, named)]
        return self._as_written(node.span, node.parts)

    def _membership(self, node: Node) -> Value:
        [sought] = self._arguments(node.span, node.parts)
        x = self._without_nan(sought, Destination.EXACT)
        items = self._arguments(node.span, node.suffix)
        for item in items:
            check_equality(sought, "%in%", item, self._type)
        values = [self._without_nan(item, Destination.EXACT) for item in items]
        if len(items) == 1 and is_subquery(items[0]):
            return Value(rfunctions.is_in_query(x, self.values[items[0]][0].sql), "BOOLEAN")
        if len(items) == 1 and base(self.values[items[0]][0].type or "") == "LIST":
            return Value(rfunctions.is_in_list(x, values[0]), "BOOLEAN")
        nullable = [value for item, value in zip(items, values, strict=True) if not is_literal(item)]
        sql = rfunctions.is_among(x, values, nullable)
        if len(sql) > _LONGEST_SQL and len(x) > _LONGEST_SQL // 2:
            raise node.span.error(_TOO_DEEP)
        return Value(sql, "BOOLEAN")

    def _without_nan(self, node: Node, use: Destination) -> str:
        sql, sql_type, _ = self.values[node][use.value]
        while node.kind == "group" and len(node.parts) == 1 and isinstance(node.parts[0], Node):
            node = node.parts[0]
        may_be_float = sql_type in _FLOATS or (sql_type is None and node.kind in ("call", "sum", "product", "sign"))
        return rfunctions.without_nan(sql, sql_type) if may_be_float and not is_literal(node) else sql

    def _as_written(self, span: Span, parts: Sequence[Part], function: str = "") -> Value:
        """With NULL for each NaN that would otherwise be compared, chosen, counted or converted."""
        check_conditions(span, parts, self._type)
        plain = self._widened(parts, keeps_nan=True)
        chooses = function in _CHOOSERS or OVER in parts or str(parts[0]).lower().startswith("case")
        if function in _SEE_NAN or (plain.type in _FLOATS and not chooses):  # a NaN goes in and comes out
            return plain
        return self._widened(parts, keeps_nan=False)

    def _joined(self, parts: Sequence[Part], use: Destination, keeps_nan: bool) -> str:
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
        exact = self._joined(parts, Destination.EXACT, keeps_nan)
        narrow = self._joined(parts, Destination.NARROW, keeps_nan)
        sql_type = self._type_of(exact)
        return Value(exact, sql_type) if sql_type or exact == narrow else Value(narrow, self._type_of(narrow))

    def _call(self, node: Node) -> Value | Values:
        span = node.span
        token = node.span.tokens[0]
        name = token.value.lower()
        parts = node.parts
        written = identifier(token.value) if token.kind == "quoted" else token.text
        owner, _, method = token.value.rpartition(".")
        if owner and not name.startswith(("as.", "is.")) and self._schema.get(owner):  # x.log()
            receiver = Node("name", span[:1])
            self.values[receiver] = (self._column(span, owner),) * len(Destination)
            name = method.lower()
            written = method
            parts = [receiver, *([",", *parts] if parts else [])]
        if window := self._held_windows.get(span.key) if node.suffix else None:
            return self._held(window.column, "DOUBLE" if base(window.type or "") in NUMBERS else window.type)
        if OVER in node.suffix:
            self.windows.add(node)
            return self._as_written(span, [f"{written}(", *parts, ")", *self._partitioned(node.suffix)])
        # Only SQL has x.round() and substring(x FROM 2 FOR 3).
        words = {part.lower() for part in parts if isinstance(part, str)}
        is_sql = parts is not node.parts or words & {"from", "for"}
        if name in NAMESAKES and token.package != DUCKDB and not is_sql:
            return self._namesake(node, name)
        if name in ("i", Scale.function, "as.numeric", "as.double", *_R_FUNCTIONS):
            return self._r_call(node, name, parts)
        if name in _EPOCHS and len(parts) == 1 and isinstance(parts[0], Node):
            unit = _unit(self.values[parts[0]][0])
            self.counted_units.append("seconds" if unit == "days" else unit)  # a date counts as its midnight
        return self._duckdb_call(node, name, [f"{written}(", *parts, ")", *node.suffix])

    def _duckdb_call(self, node: Node, name: str, parts: Sequence[Part]) -> Value:
        value = self._as_written(node.span, parts, name)
        are_known = all(self._type(part) for part in parts if isinstance(part, Node))
        is_bare = node.span.tokens[0].package != DUCKDB
        if value.type is None and are_known and is_bare and name in rfunctions.OTHER_ARGUMENTS:
            raise node.span.error(
                f"DuckDB's {name}() does not take these arguments. {rfunctions.OTHER_ARGUMENTS[name]} "
                f"For a macro of your own, write {DUCKDB}::{name}()."
            )
        return value

    def _namesake(self, node: Node, name: str) -> Value | Values:
        span = node.span
        namesake = NAMESAKES[name]
        given = self._arguments(span, node.parts)
        if len(given) not in namesake.counts:
            raise _miscounted(span)
        arguments = [
            Value(self._without_nan(each, Destination.EXACT), self.values[each][Destination.EXACT.value].type)
            for each in given
        ]
        if span.tokens[0].package == namesake.package:
            sql = namesake.in_r(*arguments)
            value = Value(sql, self._type_of(sql))
        else:
            value = self._where_alike(node, name, namesake.differs(*arguments))
        if len(value.sql) > _LONGEST_SQL and len(value.sql) > 2 * sum(len(each.sql) for each in arguments):
            raise span.error(_TOO_DEEP)
        return value

    def _where_alike(self, node: Node, name: str, differs: str | None) -> Value:
        if name in _R_FUNCTIONS:
            value = self._r_value(node.span, name, self._arguments(node.span, node.parts))
        else:
            value = self._duckdb_call(node, name, [f"{name}(", *node.parts, ")", *node.suffix])
        if differs is None or any(is_inside(node.span, each) for each in self._tries):  # which is only SQL's
            return value
        problem = NAMESAKES[name].problem(node.span)
        if differs == ALWAYS:
            raise node.span.error(problem)
        self._unchecked[node] = value
        return stopping(differs, problem, value)

    def _partitioned(self, suffix: list[Part]) -> list[Part]:
        self.is_windowed = True
        if not self._partition:
            return suffix
        keys = ", ".join(self._partition)
        at = suffix.index(OVER) + 1
        has_own = str(suffix[at]).lower() == "partition by"
        return [*suffix[:at], f"PARTITION BY {keys}" + ("," if has_own else ""), *suffix[at + has_own :]]

    def _arguments(self, span: Span, parts: Sequence[Part]) -> list[Node]:
        cuts = [i for i, part in enumerate(parts) if part == ","]
        arguments = []
        if parts:
            for start, end in zip([-1, *cuts], [*cuts, len(parts)], strict=True):
                own = parts[start + 1 : end]
                if "*" in own:
                    raise span.error("Use . for all columns.")
                arguments.append(
                    own[0] if len(own) == 1 and isinstance(own[0], Node) else Node("group", span, list(own))
                )
                self.values[arguments[-1]] = self._whole(span, own)
        return arguments

    def _r_call(self, node: Node, name: str, parts: Sequence[Part]) -> Value | Values:
        span = node.span
        arguments = self._arguments(span, parts)
        if name in ("i", "as.numeric", "as.double"):
            if len(arguments) != 1:
                raise _miscounted(span)
            values = self.values[arguments[0]]
            return values if name == "i" else self._as_numeric(span, arguments[0])
        return self._r_value(span, name, arguments)

    def _r_value(self, span: Span, name: str, arguments: list[Node]) -> Value:
        try:
            sql = self._r_sql(span, name, arguments)
        except TypeError:
            raise _miscounted(span) from None
        if len(sql) > _LONGEST_SQL and len(sql) > 2 * sum(len(self.values[each][0].sql) for each in arguments):
            raise span.error(_TOO_DEEP)
        return Value(sql, self._type_of(sql) if name in rfunctions.OF_ANYTHING else "DOUBLE")

    def _as_numeric(self, span: Span, argument: Node) -> Value:
        value = self.values[argument][0]
        if argument.span.tokens[0].key == "as.character":  # 25 and 25.0 are one number
            value = self._unchecked.get(argument, value)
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
        if name == Scale.function:
            return self._scale(span, arguments[0])
        if name in rfunctions.OF_NUMBERS:
            return rfunctions.OF_NUMBERS[name](*map(self._real, arguments))
        use = Destination.EXACT if name == "as.character" else Destination.REAL
        if name == "ifelse" and arguments:  # a NaN that is chosen stays one
            check_branches(arguments[0], arguments[1:])
            branches = (self.values[each][use.value].sql for each in arguments[1:])
            return rfunctions.OF_ANYTHING[name](self._without_nan(arguments[0], use), *branches)
        return rfunctions.OF_ANYTHING[name](*(self._without_nan(each, use) for each in arguments))

    def _scale(self, span: Span, argument: Node) -> str:
        transform = Scale.read(span)[1]
        windows = [*self._learnt_scales, *(call.span for call in self.windows)]
        if transform.is_learnt and any(is_inside(each, span) for each in windows):  # SQL cannot nest windows
            raise span.error(
                "Inside an expression, scale() cannot hold another scale() or a window. "
                "Compute the inner one as a column in the data's query."
            )
        if transform.is_learnt:
            self._learnt_scales.append(span)
        x = rfunctions.without_nan(f"CAST({self._real(argument)} AS DOUBLE)", "DOUBLE")
        scale = self.scales.setdefault(span.key, NestedScale(span.key, span.text, x, transform))
        if transform.is_learnt and self._holds_scales:
            centre = self._held(scale.centre_column, "DOUBLE")
            spread = self._held(scale.spread_column, "DOUBLE")
            return f"(({x} - {centre.sql}) / {spread.sql})"
        over = " ".join(map(str, self._partitioned([OVER, ")"]))) if transform.is_learnt else ""
        return rfunctions.scaled(x, transform.center, transform.scale, over)
