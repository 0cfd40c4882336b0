"""Imports point one way: each part of the package uses only the parts before it, and no modules form a cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import duckdb_lm

PACKAGE = Path(duckdb_lm.__file__).parent
LAYERS = [
    *("errors", "cancel", "catalog", "kernels", "formula", "state", "model", "storage", "inference", "binding"),
    *("calls", "extension", "python", "integrations", "precompile", "pipes", "cli"),
]


def imports(path):
    """The package's modules that a file imports when it runs."""
    tree, home = ast.parse(path.read_text(encoding="utf-8")), path.relative_to(PACKAGE).parts[:-1]
    for_types = {
        id(each)
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
        for each in ast.walk(node)
    }
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level and id(node) not in for_types:
            base = (*home[: len(home) + 1 - node.level], *filter(None, (node.module or "").split(".")))
            for alias in node.names:
                is_module = (
                    PACKAGE.joinpath(*base, alias.name + ".py").exists() or PACKAGE.joinpath(*base, alias.name).is_dir()
                )
                yield (*base, alias.name) if is_module else base


GRAPH = {
    path.relative_to(PACKAGE).with_suffix("").parts: set(imports(path))
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def test_each_layer_imports_only_earlier_ones():
    pairs = [(module, used) for module, uses in GRAPH.items() for used in uses]
    assert len(pairs) > 100
    assert [(module, used) for module, used in pairs if LAYERS.index(used[0]) > LAYERS.index(module[0])] == []


def test_modules_form_no_cycle():
    assert set(TopologicalSorter(GRAPH).static_order()) >= set(GRAPH)
