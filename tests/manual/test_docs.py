"""Every SQL and Python block in the README and the docs runs, and every relative link resolves."""

import re
from pathlib import Path

import pytest

import duckdb_lm

ROOT = Path(__file__).parents[2]
PAGES = pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@PAGES
def test_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text(encoding="utf-8")
    namespace = {"duckdb_lm": duckdb_lm, "con": duckdb_lm.connect()}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            lines_before = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback names the page's line
            exec(compile(lines_before + block[2], str(page), "exec"), namespace)
        elif block[1] == "sql":
            for statement in namespace["con"].extract_statements(block[2]):
                namespace["con"].execute(statement).fetchall()


@PAGES
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
