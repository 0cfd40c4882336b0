"""Reads a key of `group_by`, `cluster`, `order_by` or `folds`: a column, or plain SQL with an optional `AS name`.

`cluster` also takes fixest's notation, in which `a^b + c` is two clusters: the combinations of a and b, and c. As SQL
that would be arithmetic, so the other arguments refuse it.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from ..errors import LmError, shorten
from ..formula.sqltext import Lexeme, Tree, depths, is_valid_syntax, lexemes, parse_tree, subtrees, text_of_words
from .builtins import USER_KEYWORDS, builtins, is_value_keyword
from .quoting import identifier, literal
from .schema import Schema

COMPUTE_FIRST = "Store it as a column of the data, and name that column."
_VOLATILE = frozenset(("random", "uuid", "gen_random_uuid", "uuidv4", "uuidv7", "nextval"))
_COMBINING = ("^", ":")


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
    _check_joined_columns(text, schema, argument)
    body, name = _split(text)
    tree = _tree_of(body)
    if tree is None or tree["class"] == "CONSTANT":
        advice = " Several keys go in a list." if argument in ("group_by", "cluster") else ""
        raise LmError(f"{argument}: {schema.missing(text)} Nor is it one SQL expression.{advice}")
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


@lru_cache(maxsize=256)
def read_clusters(texts: tuple[str, ...], schema: Schema) -> tuple[tuple[KeyExpression, ...], ...]:
    """Each cluster as the keys whose combinations it is. Most have just one."""
    clusters = [members for text in texts for members in _clusters(text, schema)]
    if len(clusters) > 2:
        raise LmError(
            f"cluster takes one or two, and {shorten(' + '.join(texts))} is {len(clusters)}. Leave out any that lies "
            "within another. For one cluster of the combinations write a^b, and for arithmetic (a + b)."
        )
    return tuple(tuple(read_key(text, schema, "cluster") for text in members) for members in clusters)


def _clusters(text: str, schema: Schema) -> list[list[str]]:
    if schema.get(text):
        return [[text]]
    has_tilde, terms = _as_formula(text)
    if has_tilde:
        terms = [inner for term in terms for inner in _ungrouped(term, schema)]
    operands = [operand for term in terms for operand in term]
    if all(_is_variable(each, schema) or (has_tilde and each.startswith("(")) for each in operands):
        return [list(map(_without_r_call, term)) for term in terms]
    if not has_tilde and not _may_be_several(operands):
        return [[text]]
    enclosed = ([each if _is_variable(each, schema) else f"({_split(each)[0]})" for each in term] for term in terms)
    several = literal("~" + " + ".join(map("^".join, enclosed)))
    one = literal(f"({_split(text)[0].removeprefix('~').strip()})")
    raise LmError(
        f"cluster: {shorten(text)} mixes arithmetic with fixest's + and ^. For its notation write "
        f"cluster := {shorten(several, 200)}, and for one computed key {shorten(one, 200)}."
    )


def _ungrouped(term: list[str], schema: Schema) -> list[list[str]]:
    """After a ~, `(a + b)` is `a + b`."""
    if len(term) == 1 and term[0].startswith("(") and _is_one_expression(inner := term[0][1:-1]):
        terms = _as_formula(inner)[1]
        if all(_is_variable(operand, schema) for each in terms for operand in each):
            return terms
    return [term]


def _without_r_call(operand: str) -> str:
    """A cluster is a factor already, and plain SQL needs no I()."""
    return re.sub(r"^(I|factor|as\.factor)\s*(?=\()", "", operand)


def _may_be_several(operands: list[str]) -> bool:
    """Not if one is a multiple, as in `year * 12 + month`: nobody scales a key but to pack another beside it."""
    trees = [_tree_of(_split(each)[0]) for each in operands]
    keys = [tree for tree in trees if tree and _reads_a_column(tree)]
    return all(trees) and len(keys) > 1 and not any(tree.get("function_name") == "*" for tree in keys)


def _as_formula(text: str) -> tuple[bool, list[list[str]]]:
    """Whether it begins with ~, and the rest cut at each + and then at each ^ or : that is outside brackets."""
    words = lexemes(text)
    has_tilde = bool(words) and words[0].text == "~"
    words = words[1:] if has_tilde else words
    terms: list[list[list[Lexeme]]] = [[[]]]
    for word, depth in zip(words, depths(words), strict=True):
        if depth == 0 and word.text == "+":
            terms.append([[]])
        elif depth == 0 and word.text in _COMBINING:
            terms[-1].append([])
        else:
            terms[-1][-1].append(word)
    return has_tilde, [[text_of_words(text, own) for own in term] for term in terms]


def _is_variable(text: str, schema: Schema) -> bool:
    """Whether it is a column, or a call or cast of columns."""
    if schema.get(text):
        return True
    text = text.removeprefix("as.")
    tree = _tree_of(text)
    if tree is None or tree["class"] not in ("COLUMN_REF", "FUNCTION", "CAST") or tree.get("is_operator"):
        return False
    return _reads_a_column(tree)


def _reads_a_column(tree: Tree) -> bool:
    return any(
        node.get("class") == "COLUMN_REF" and not is_value_keyword(node["column_names"][0]) for node in subtrees(tree)
    )


def _check_joined_columns(text: str, schema: Schema, argument: str) -> None:
    has_tilde, terms = _as_formula(text)
    operands = [operand for term in terms for operand in term]
    if len(operands) == 1 and not has_tilde:
        return
    names = list(map(_unquoted, operands))
    if not all(map(schema.get, names)):  # which also lets a sum with a name pass
        return
    problem = f"{argument}: SQL does not read {shorten(text)} as a formula would."
    if len(operands) == 1:
        raise LmError(f"{problem} Write {argument} := {literal(names[0])}.")
    if argument == "group_by":
        advice = f"For the combinations of these columns, give a list: group_by := [{', '.join(map(literal, names))}]."
    elif argument == "order_by":
        advice = "For one time from several columns, compute it, as in 'make_date(year, month, 1)'."
    else:
        row = literal(f"({', '.join(operands)})")
        advice = f"For the combinations of these columns, write {argument} := {row}."
    sum_of_powers = " + ".join("^".join(term) for term in terms)
    raise LmError(f"{problem} {advice} For arithmetic, use parentheses: {literal(f'({sum_of_powers})')}.")


def _unquoted(text: str) -> str:
    tree = _tree_of(text)
    return ".".join(tree["column_names"]) if tree and tree["class"] == "COLUMN_REF" else text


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


def _tree_of(body: str) -> Tree | None:
    return parse_tree(f"({body})") if _is_one_expression(body) else None


def _is_one_expression(body: str) -> bool:
    words = lexemes(body)
    if any(
        depth < 0 or (depth == 0 and word.text in (",", ";")) for word, depth in zip(words, depths(words), strict=True)
    ):
        return False
    return bool(words) and is_valid_syntax(f"({body})")


def _spans_rows(node: Tree) -> bool:
    function = node.get("function_name", "").lower()
    return node["class"] in ("WINDOW", "STAR") or function == "unnest" or function in builtins().aggregates
