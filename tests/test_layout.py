"""Imports point one way: each part of the package uses only the parts before it, and no modules form a cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import duckdb_lm
from duckdb_lm.catalog.functions import FUNCTIONS

PACKAGE = Path(duckdb_lm.__file__).parent
LAYERS = [
    *(
        "errors",
        "cancel",
        "memory",
        "catalog",
        "kernels",
        "formula",
        "state",
        "model",
        "storage",
        "inference",
        "binding",
    ),
    *("scoring", "calls", "extension", "python", "integrations", "precompile", "pipes", "cli"),
]


def imports(path):
    """The package's modules that a file imports, also lazily or only for its types."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    home = path.relative_to(PACKAGE).parts[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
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


def test_only_the_catalog_knows_a_function_by_name():
    compared = [
        f"{path.name}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Compare)
        and any(isinstance(each, ast.Constant) and each.value in FUNCTIONS for each in ast.walk(node))
    ]
    assert compared == []
