"""Reads what `group_by` and `cluster` are given: a column, or plain SQL with an optional `AS name`."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

from ..errors import LmError, shorten
from ..formula.sqltext import Tree, is_valid_syntax, lexemes, parse_tree, subtrees
from .builtins import USER_KEYWORDS, builtins, is_value_keyword
from .quoting import identifier
from .schema import Schema

COMPUTE_FIRST = "Store it as a column of the data, and name that column."
_VOLATILE = frozenset(("random", "uuid", "gen_random_uuid", "uuidv4", "uuidv7", "nextval"))
_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


@dataclass(frozen=True)
class KeyExpression:
    name: str  # in results
    sql: str
    type: str | None  # known at once for a plain column
    columns: frozenset[str]
    is_volatile: bool = False


@lru_cache(maxsize=256)
def key_name(text: str) -> str:
    """The name that results give to a key that is not simply a column's name."""
    return _split(text)[1]


def stored_key(text: str, schema: Schema) -> str:
    """The column in which stored models have a key's values, or else the key as it is."""
    return key_name(text) if not schema.get(text) and schema.get(key_name(text)) else text


@lru_cache(maxsize=256)
def read_key(text: str, schema: Schema, argument: str, may_be_named: bool = False) -> KeyExpression:
    """If it `may_be_named`, rows that lack an expression's columns can have its value, under its name."""
    if schema.get(text):
        return _column(text, schema, argument)
    body, name = _split(text)
    tree = parse_tree(f"({body})") if _is_one_expression(body) else None
    if tree is None or tree["class"] == "CONSTANT":
        raise LmError(f"{argument}: {schema.missing(text)} Nor is it one SQL expression. Several keys go in a list.")
    nodes = [node for node in subtrees(tree) if "class" in node]
    paths = [node["column_names"] for node in nodes if node["class"] == "COLUMN_REF"]
    has_own_names = any(node["class"] in ("LAMBDA", "SUBQUERY") for node in nodes)
    for path in paths:
        is_keyword = is_value_keyword(path[0]) or (path[0].lower() in USER_KEYWORDS and tree["class"] != "COLUMN_REF")
        if not (schema.get(path[0]) or has_own_names or is_keyword):
            if may_be_named and schema.get(name):
                return _column(name, schema, argument)
            raise LmError(f"{argument}: {schema.missing('.'.join(path))}")
    if tree["class"] == "COLUMN_REF" and paths == [[name]] and schema.get(name):
        return _column(name, schema, argument)
    if not any(node["class"] == "SUBQUERY" for node in nodes) and any(map(_spans_rows, nodes)):
        raise LmError(f"{argument}: {shorten(body)} is not computed from one row alone. {COMPUTE_FIRST}")
    receivers = [node["schema"] for node in nodes if node["class"] == "FUNCTION"]  # the zip of zip.left(3)
    found = map(schema.get, [*(path[0] for path in paths), *receivers])
    is_volatile = any(node.get("function_name", "").lower() in _VOLATILE for node in nodes)
    return KeyExpression(name, f"({body})", None, frozenset(each[0] for each in found if each), is_volatile)


def _column(name: str, schema: Schema, argument: str) -> KeyExpression:
    spelt, sql_type = schema.column(name, argument)
    return KeyExpression(spelt, identifier(spelt), sql_type, frozenset([spelt]))


def _split(text: str) -> tuple[str, str]:
    """The expression, less any comments round it, and its name."""
    words = lexemes(text)
    if not words:
        return "", text
    if len(words) > 2 and words[-2].text.lower() == "as" and words[-1].kind in ("name", "quoted"):
        return text[words[0].start : words[-3].end], words[-1].value
    body = text[words[0].start : words[-1].end]
    return body, words[0].value if len(words) == 1 and words[0].kind == "quoted" else body


def _is_one_expression(body: str) -> bool:
    words = lexemes(body)
    depths = accumulate(_DEPTHS.get(word.text, 0) for word in words)
    if any(depth < 0 or (depth == 0 and word.text in (",", ";")) for word, depth in zip(words, depths, strict=True)):
        return False
    return bool(words) and is_valid_syntax(f"({body})")


def _spans_rows(node: Tree) -> bool:
    function = node.get("function_name", "").lower()
    return node["class"] in ("WINDOW", "STAR") or function == "unnest" or function in builtins().aggregates
