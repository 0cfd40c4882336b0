"""Whether a source gives the same rows each time that a query reads it. If not, it is stored between passes."""

import json
from collections.abc import Iterator
from typing import Any

from ..binding.builtins import builtins
from ..binding.quoting import identifier, literal
from ..binding.schema import Asking, Question
from ..calls.work import Input

# Samples, limits, windows and sums of doubles all depend on the order in which threads happen to run.
_OPERATORS = frozenset(
    f"LOGICAL_{name}"
    for name in [
        "PROJECTION",
        "FILTER",
        "GET",
        "EXPRESSION_GET",
        "DUMMY_SCAN",
        "CHUNK_GET",
        "UNION",
        "UNNEST",
        "CROSS_PRODUCT",
        "COMPARISON_JOIN",
        "ANY_JOIN",
        "ORDER_BY",
    ]
)
_SCANS = ("seq_scan", "range", "generate_series", "unnest")


def is_steady(rows: Input) -> Asking[bool]:
    """By DuckDB's plan. What it cannot plan alone or write out, such as a CTE, is taken to be unsteady."""
    source = rows.source.sql
    if rows.source.is_steady:
        if not rows.scan.written and not rows.scan.reorders:
            return True
        nulls = (f"CAST(NULL AS {kind}) AS {identifier(name)}" for name, kind in rows.schema.columns)
        source = f"(SELECT {', '.join(nulls)})"
    query = f"SELECT {rows.scan.select_list()} FROM {source}"
    plan = f"system.main.json_serialize_plan({literal(query)}, skip_null := true, skip_empty := true)::VARCHAR"
    [text] = yield Question("(SELECT 0)", (plan,))
    try:
        answer = json.loads(text)
        return not answer["error"] and all(map(_is_steady_node, _nodes(answer["plans"])))
    except RecursionError:
        return False


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(child, dict | list):
            yield from _nodes(child)


def _is_steady_node(node: dict[str, Any]) -> bool:
    kind = node.get("type")
    name = node["qname"]["path"][-1].lower() if "qname" in node else None
    if isinstance(kind, str) and kind.startswith("LOGICAL_"):
        return kind in _OPERATORS and name in (None, *_SCANS)
    return name is None or name.startswith("__") or name in builtins().steady
