"""Every SQL and Python block in the README and the docs runs and prints what the page shows after it."""

import re
from pathlib import Path

import pytest

import duckdb_lm
from duckdb_lm.catalog.reference import reference

ROOT = Path(__file__).parents[2]
PAGES = pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name)
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run(block, namespace, page, text):
    if block[1] == "python":
        lines_before = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback names the page's line
        exec(compile(lines_before + block[2], str(page), "exec"), namespace)
        return
    *earlier, last = namespace["con"].extract_statements(block[2])
    for statement in earlier:
        namespace["con"].execute(statement).fetchall()
    if (result := namespace["con"].sql(last)) is not None:
        result.show(max_width=200, max_rows=60)


@PAGES
def test_blocks_run_and_print_what_is_shown(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    text = page.read_text(encoding="utf-8")
    namespace = {"duckdb_lm": duckdb_lm, "con": duckdb_lm.connect()}
    blocks = list(BLOCK.finditer(text))
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        if block[1] not in ("python", "sql"):
            continue
        run(block, namespace, page, text)
        printed = capfd.readouterr().out
        if following and following[1] == "text" and not text[block.end() : following.start()].strip():
            assert printed.split() == following[2].split(), printed


def test_the_reference_is_the_catalogs():
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == reference()


@PAGES
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
