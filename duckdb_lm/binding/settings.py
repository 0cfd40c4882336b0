"""Finds which of DuckDB's settings some expressions depend on, from the plan that DuckDB binds for them.

DuckDB shows no definition while it binds a query. But the plan of `celsius(x)` has the macro's body, with those of the
macros that it calls and the values of the variables that it reads. The fingerprint is of that plan's functions,
constants and tables. It leaves out casts, so that an INTEGER x and a DOUBLE x have the same one.

The time zone is read as a query runs, so it shows in the plan as a function or cast of a TIMESTAMPTZ. The other
settings change the plan itself, which is bound under two values of each and compared.

`ieee_floating_point_ops` and its like only choose between a value and an error, so they move no meaning.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb

from ..formula.sqltext import Tree, depths, lexemes, scratch, subtrees, text_of_words
from ..state.settings import FUNCTION, VARIABLE, Settings, changed_since_fit, check_settings
from .builtins import builtins, type_of
from .quoting import identifier, literal, row_of_nulls
from .schema import NO_SOURCE, Asking, Question
from .sqltypes import NUMBERS, base, has_zone

Columns = tuple[tuple[str, str], ...]  # name and type

_PLANNER = ".".join(duckdb.__version__.split(".")[:2])  # another version may plan the same macro otherwise

_OF_TIMES = ("TimeZone", "Calendar")
# Each with a value that is not its default.
_OF_PLANS = {
    "default_collation": "nocase",
    "default_null_order": "NULLS_FIRST",
    "default_order": "DESC",
    "integer_division": "true",
}
_SYNONYMS = {"TimeZone": ("Etc/UTC", "UTC"), "default_order": ("ENDING", "")}  # DuckDB's defaults, as users write them
_OF_INSTANTS = (
    *("epoch", "epoch_ms", "epoch_us", "epoch_ns", "to_timestamp", "isfinite", "isinf", "uuid_extract_timestamp"),
    *("now", "get_current_timestamp", "transaction_timestamp"),
)
_GIVEN_A_ZONE = {("timezone", 2), ("time_bucket", 3), ("make_timestamptz", 7)}  # with so many arguments, one as text
_WRITING_TEXT = ("concat", "concat_ws", "format", "printf", "to_json", "json_object", "json_array")


class Probe(NamedTuple):
    """A call whose arguments are columns of their own."""

    name: str  # as a setting
    sql: str
    columns: Columns


def probes(expressions: Sequence[str], columns: Columns) -> list[Probe]:
    """One for each call of a function that is not DuckDB's own."""
    found = (
        _probe(callee, arguments, columns)
        for sql in expressions
        for callee, arguments in _calls(sql)
        if callee.rpartition(".")[2] not in builtins().names
    )
    return list({probe.name: probe for probe in found}.values())


def fingerprint(plan: str) -> str:
    facts = [fact for node in subtrees(json.loads(plan)) if (fact := _fact(node)) is not None]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def _calls(sql: str) -> Iterator[tuple[str, list[str]]]:
    """Each function with all that is joined to it by dots, and its arguments."""
    words = lexemes(sql)
    depth = depths(words)
    for i, word in enumerate(words[:-1]):
        if word.kind not in ("name", "quoted") or words[i + 1].text != "(":
            continue
        first = i
        while first >= 2 and words[first - 1].text == "." and words[first - 2].kind in ("name", "quoted"):
            first -= 2
        end = depth.index(depth[i], i + 1)
        cuts = [i + 1, *(k for k in range(i + 2, end) if words[k].text == "," and depth[k] == depth[i + 1]), end]
        arguments = [text_of_words(sql, words[start + 1 : stop]) for start, stop in pairwise(cuts)]
        yield "".join(each.text for each in words[first : i + 1]).lower(), list(filter(None, arguments))


def _probe(callee: str, arguments: list[str], columns: Columns) -> Probe:
    written, shown, own = [], [], []
    for k, argument in enumerate(arguments):
        words = lexemes(argument)
        is_named = len(words) > 2 and words[1].text in (":=", "=>")
        name = f"{words[0].text} := " if is_named else ""
        value = text_of_words(argument, words[2:]) if is_named else argument
        if type_of(value, ()):  # a constant, which the macro may need to be one
            written.append(name + value)
            shown.append(name + value)
            continue
        sql_type = type_of(value, columns) or "DOUBLE"
        own.append((f"_lm_argument_{k}", sql_type))
        written.append(name + own[-1][0])
        shown.append(name + ("number" if base(sql_type) in NUMBERS else base(sql_type)))
    setting = f"{FUNCTION}{callee}({', '.join(shown)}) IN {_PLANNER}"
    return Probe(setting, f"{callee}({', '.join(written)})", tuple(own))


def _fact(node: dict[str, Any]) -> object:
    kind = node.get("type")
    if "qualified_name" in node:
        return node["qualified_name"]
    if "expression_class" not in node or kind == "OPERATOR_CAST":
        return None
    if kind == "VALUE_CONSTANT":  # a NULL is the value of an argument's column
        return None if node["value"]["is_null"] else node["value"]
    if kind == "BOUND_REF":
        return node["alias"]
    return kind, node.get("qname", {}).get("path", [])[-1:]


def ask_settings(expressions: Sequence[str], columns: Columns) -> Asking[Settings]:
    """The settings that the expressions depend on, as they are now. Where there are none, it seldom asks a question."""
    if not expressions:
        return ()
    variables = _variables(tuple(expressions))
    query = _over_nulls([*expressions, *map(_value_of, variables)], columns)
    plan, names = _bound_in_private(query)
    definitions = () if plan else (yield from _definitions(expressions, columns))
    if variables or plan is None:  # only the caller knows its macros, tables and variables
        [text] = yield Question(NO_SOURCE, (_plan_of(query),))
        plan = _unless_failed(text)
    of_times = _of_times(plan) if plan else None
    if of_times is None:
        of_times = _OF_TIMES if any(has_zone(sql_type) for _, sql_type in columns) else ()
    return (yield from _current([*of_times, *names, *variables])) + definitions


def _over_nulls(expressions: Sequence[str], columns: Columns) -> str:
    return f"SELECT {', '.join(expressions)} FROM {row_of_nulls(columns)}"


def _definitions(expressions: Sequence[str], columns: Columns) -> Asking[Settings]:
    found = probes(expressions, columns)
    questions = tuple(_plan_of(_over_nulls([probe.sql], (*columns, *probe.columns))) for probe in found)
    plans = (yield Question(NO_SOURCE, questions)) if found else []
    return tuple(
        (probe.name, fingerprint(plan)) for probe, plan in zip(found, plans, strict=True) if _unless_failed(plan)
    )


def _readable(settings: Settings) -> Settings:
    """Those whose value SQL can give. A macro's fingerprint needs the formula to be bound again."""
    return tuple(each for each in settings if not each[0].startswith(FUNCTION))


def check_unchanged(settings: Settings) -> Asking[None]:
    check_settings(settings, (yield from _current([name for name, _ in _readable(settings)])))


def _current(names: Sequence[str]) -> Asking[Settings]:
    values = (yield Question(NO_SOURCE, tuple(map(_value_of, names)))) if names else []
    return tuple(zip(names, values, strict=True))


def guarded(sql: str, settings: Settings) -> str:
    """The same value, or an error if it is computed under other settings. DuckDB decides which while it plans."""
    settings = _readable(settings)
    if not settings:
        return sql
    refusals = (
        f"WHEN {_value_of(name)} <> {literal(value)} THEN system.main.error({literal(changed_since_fit(name, value))})"
        for name, value in settings
    )
    return f"CASE {' '.join(refusals)} ELSE {sql} END"


def _value_of(name: str) -> str:
    """SQL for a setting's value as text, which is never NULL."""
    if name.startswith(VARIABLE):
        variable = f"getvariable({literal(lexemes(name)[1].value)})"
        quoted = f"'''' || replace(CAST({variable} AS VARCHAR), '''', '''''') || '''::' || typeof({variable})"
        return f"coalesce({quoted}, 'NULL')"
    value = f"CAST(current_setting({literal(name)}) AS VARCHAR)"
    if name in _SYNONYMS:
        return f"replace({value}, {', '.join(map(literal, _SYNONYMS[name]))})"
    return f"lower({value})" if name == "default_collation" else value


@lru_cache(maxsize=64)
def _variables(expressions: tuple[str, ...]) -> tuple[str, ...]:
    """The name of each that getvariable() reads."""
    words = [word for sql in expressions for word in lexemes(sql)]
    names = (
        VARIABLE + identifier(argument.value.lower())
        for function, argument in zip(words, words[2:], strict=False)
        if function.value.lower() == "getvariable" and argument.kind == "string"
    )
    return tuple(dict.fromkeys(names))


def _plan_of(query: str) -> str:
    return f"system.main.json_serialize_plan({literal(query)})::VARCHAR"


def _unless_failed(plan: str) -> str | None:
    return None if plan.startswith('{"error":true') else plan


@contextmanager
def _set(con: duckdb.DuckDBPyConnection, name: str, value: str) -> Iterator[None]:
    con.execute(f"SET {name} = {literal(value)}")
    try:
        yield
    finally:
        con.execute(f"RESET {name}")


@lru_cache(maxsize=256)
def _bound_in_private(query: str) -> tuple[str | None, tuple[str, ...]]:
    """The plan, and the settings that change it. If it needs something of the caller's, any of them may."""
    with scratch() as con:

        def bound() -> str:
            [(plan,)] = con.execute(f"SELECT {_plan_of(query)}").fetchall()
            return str(plan).replace('"//"', '"/"')  # they differ only on integers, and then the types differ too

        usual = bound()
        if _unless_failed(usual) is None:
            return None, tuple(_OF_PLANS)
        names = []
        for name, value in _OF_PLANS.items():
            with _set(con, name, value):
                if bound() != usual:
                    names.append(name)
    return usual, tuple(names)


@lru_cache(maxsize=256)
def _of_times(plan: str) -> tuple[str, ...] | None:
    """None if the plan is too deep to read."""
    try:
        calls = [node for node in subtrees(json.loads(plan)) if node.get("expression_class") == "BOUND_FUNCTION"]
    except RecursionError:
        return None
    return max(map(_read_by, calls), key=len, default=())


def _read_by(call: Tree) -> tuple[str, ...]:
    name = call["qname"]["path"][-1].lower()
    arguments = call["children"]
    zoned = [has_zone(json.dumps(each.get("return_type"))) for each in (call, *arguments)]
    if not any(zoned) or name in _OF_INSTANTS:
        return ()
    first = _string(arguments[0]) if arguments else None
    if call["type"] == "OPERATOR_CAST":
        is_relabelling = all(zoned) and all("TIMESTAMP" in each["return_type"]["id"] for each in (call, *arguments))
        is_null = arguments[0].get("value", {}).get("is_null")
        return () if is_relabelling or is_null or (first is not None and _is_an_instant(first)) else _OF_TIMES
    if (name, len(arguments)) in _GIVEN_A_ZONE and any(each["id"] == "VARCHAR" for each in call["arguments"]):
        return ("Calendar",)
    if (name, len(arguments)) == ("make_timestamptz", 1) or (first or "").lower() == "epoch":
        return ()
    return _OF_TIMES if name in builtins().of_zoned_times or name in _WRITING_TEXT else ()


def _string(node: Tree) -> str | None:
    """The text of a string, and None for anything else."""
    is_string = node["expression_class"] == "BOUND_CONSTANT" and node["value"]["type"]["id"] == "VARCHAR"
    return node["value"].get("value") if is_string else None


def _is_an_instant(text: str) -> bool:
    """Whether it means the same in every zone, as '2024-01-01 12:00+01' and 'infinity' do."""
    instants = set()
    with scratch() as con:
        for zone in ("Asia/Tokyo", "America/Lima"):
            with _set(con, "TimeZone", zone):
                instants.update(con.execute(f"SELECT epoch_us(TRY_CAST({literal(text)} AS TIMESTAMPTZ))").fetchall())
    return len(instants) == 1
