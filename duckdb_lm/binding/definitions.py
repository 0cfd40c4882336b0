"""Fingerprints of the macros that some expressions call, so that a model notices when one is redefined.

DuckDB shows no definition while it binds a query. But the plan of `celsius(x)` has the macro's body, with those of the
macros that it calls and the values of the variables that it reads. The fingerprint is of that plan's functions,
constants and tables. It leaves out casts, so that an INTEGER x and a DOUBLE x have the same one.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb

from ..formula.sqltext import depths, lexemes, subtrees, text_of_words
from ..state.settings import FUNCTION
from .builtins import builtins, type_of
from .sqltypes import NUMBERS, base

Columns = tuple[tuple[str, str], ...]  # name and type

_PLANNER = ".".join(duckdb.__version__.split(".")[:2])  # another version may plan the same macro otherwise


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
