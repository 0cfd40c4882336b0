"""Refuses an argument that computes something from bare names.

DuckDB turns each bare name in a table function's argument into a string, so `cluster := left(zip, 3)`
arrives as 'zip', and `weights := coalesce(own, usual)` as 'own'. Building a list from names, or a
formula or a query from a name that the user's macro was given, does mean what it says.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from ..binding.builtins import USER_KEYWORDS, builtins, is_value_keyword
from ..binding.quoting import identifier, literal
from ..binding.schema import Asking, ask_schema
from ..catalog.arguments import ARGUMENTS
from ..errors import LmError, shorten
from ..formula.sqltext import Tree, lexemes, parse_tree, tree_text

_KEYS = ("group_by", "cluster", "order_by", "folds")
_RESERVED = ("at", "within")
_FACTORS = ("factor", "factors", "within")
_LISTS = (
    "list_value", "row", "struct_pack", "array_value", "array_constructor", "list_concat", "list_cat", "array_concat",
    "list_append", "list_prepend", "list_filter", "list_distinct", "flatten", "string_split", "str_split",
)  # fmt: skip
_JOINS = ("||", "concat", "concat_ws")
_TEMPLATES = ("format", "printf", "replace")
_CHOICES = ("operator_coalesce", "ifnull", "nullif", "if", "case_expr", "operator_is_null", "operator_is_not_null")
_IN_CONSTANTS = ("struct_pack", "list_value", "NULL", "CAST", "AS")


def check_bare_names(bound: str, given: Mapping[str, Any]) -> Asking[None]:
    """`bound` is the arguments' SQL once DuckDB has made strings of the names. It omits the COLLATE of a key."""
    if not _is_constant(bound) or any(map(given.get, _KEYS)):
        [written] = (yield from ask_schema("_lm_written", "the arguments")).names
        # Parsing opens a private database, and while two are open DuckDB returns less of the memory that it frees.
        if not _is_constant(bound) or any(word.text == "COLLATE" for word in lexemes(written)):
            _check(written, bound)


@lru_cache(maxsize=64)
def _is_constant(bound: str) -> bool:
    """Whether it only lists values. A cast of a string does not count, since that may have been a name."""
    before = None
    for lexeme in lexemes(bound):
        if lexeme.text == "AS" and before and before.kind == "string":
            return False
        is_type = before is not None and before.text == "AS" and lexeme.kind == "name" and lexeme.text.isupper()
        is_punctuation = not lexeme.text.strip("-.,()[]")
        if not (lexeme.kind in ("string", "number") or lexeme.text in _IN_CONSTANTS or is_type or is_punctuation):
            return False
        before = lexeme
    return True


@lru_cache(maxsize=64)
def _check(written: str, bound: str) -> None:
    if (call := parse_tree(written)) is None:
        raise LmError("An argument is too deeply nested. Compute it first, with SET VARIABLE.")
    for field in call["arguments"][0]["expression"]["arguments"]:
        _check_equals_sign(field["expression"])
        if culprit := _computed_from_names(field["expression"], field["name"], bound):
            raise LmError(_advice(field["name"], tree_text(culprit)))


def _check_equals_sign(tree: Tree) -> None:
    """`se = 'HC1'` is a comparison, which takes the place of the next argument."""
    if tree["type"] == "COMPARE_EQUAL" and tree["left"]["class"] == "COLUMN_REF":
        name = ".".join(tree["left"]["column_names"]).lower()
        if name in ARGUMENTS:
            value = tree["right"]
            shown = literal(".".join(value["column_names"])) if value["class"] == "COLUMN_REF" else tree_text(value)
            written = identifier(name) if name in _RESERVED else name
            raise LmError(f"SQL names an argument with := and not with =. Write {written} := {shorten(shown)}.")


def _operation(tree: Tree) -> str:
    return str(tree.get("function_name") or tree["type"]).lower()


def _children(value: Any) -> Iterator[Tree]:
    for each in value.values() if isinstance(value, dict) else value:
        if isinstance(each, dict) and "class" in each:
            yield each
        elif isinstance(each, dict | list):
            yield from _children(each)


def _has_names(tree: Tree, bound: str, parameters: frozenset[str] = frozenset()) -> bool:
    """`parameters` are those of the lambdas around it."""
    if tree["class"] == "COLUMN_REF":
        name = tree["column_names"][0]
        return name.lower() not in (*parameters, *USER_KEYWORDS) and not is_value_keyword(name)
    if tree["class"] == "LAMBDA" and tree["syntax_type"] == "LAMBDA_KEYWORD":
        names = [tree["lhs"], *_children(tree["lhs"])]
        parameters |= {each["column_names"][0].lower() for each in names if each["class"] == "COLUMN_REF"}
    if tree["class"] == "FUNCTION" and tree["schema"] and literal(tree["schema"]) in bound:  # zip.left(3)
        return True
    return any(_has_names(child, bound, parameters) for child in _children(tree))


def _has_constant(tree: Tree) -> bool:
    return tree["class"] in ("CONSTANT", "PARAMETER") or any(map(_has_constant, _children(tree)))


def _is_list(tree: Tree) -> bool:
    operation = _operation(tree)
    return operation in _LISTS or (operation == "||" and any(map(_is_list, _children(tree))))


def _computed_from_names(tree: Tree, argument: str, bound: str) -> Tree | None:
    """The outermost part that takes names for the columns' values."""
    if tree["class"] == "COLUMN_REF" or not _has_names(tree, bound):
        return None
    if _is_list(tree):
        return next(filter(None, (_computed_from_names(child, argument, bound) for child in _children(tree))), None)
    return None if _builds_text(tree, argument, bound) else tree


def _builds_text(tree: Tree, argument: str, bound: str) -> bool:
    """Whether it can only have been meant to work on the names themselves."""
    if argument in (*_KEYS, *_FACTORS):  # these may be text, so even a || b can mean the values
        return False
    operation = _operation(tree)
    if operation in _JOINS:
        return _has_constant(tree) or argument != "weights"
    if operation in _TEMPLATES:
        return not any(_has_names(template, bound) for template in list(_children(tree))[:1])
    is_users_macro = tree["class"] == "FUNCTION" and operation not in builtins().scalars
    return argument != "weights" and (is_users_macro or operation in (*_CHOICES, "operator_cast"))


def _advice(argument: str, expression: str) -> str:
    shown = shorten(expression, 60)
    problem = f"{argument}: DuckDB computes the bare expression {shown} on the names as text, not on their values."
    if argument in ("weights", *_KEYS):
        return f"{problem} Give it as a string: {argument} := {literal(shown)}."
    if argument in _FACTORS:
        return f"{problem} Give the factor as a string, as the formula has it."
    return f"{problem} Give it as a string, in single quotes."
