"""Every SQL and Python block in the README and the docs runs and prints what the page shows after it."""

import re
from pathlib import Path

import duckdb
import pytest

import duckdb_lm
from duckdb_lm.catalog.functions import FUNCTIONS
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


def test_these_tests_refuse_bare_names(con):
    for connection in (con, con.cursor(), duckdb.default_connection()):
        with pytest.raises(duckdb.BinderException, match="identifiers to strings"):
            connection.sql("FROM lm('y ~ x', sales)")


def open_page(con, name):
    """Runs the page's first SQL block, which makes its table, and gives its text."""
    text = (ROOT / "docs" / name).read_text(encoding="utf-8")
    con.execute(next(block[2] for block in BLOCK.finditer(text) if block[1] == "sql"))
    return text


def test_the_catalogs_examples_run_on_the_manuals_table(con):
    open_page(con, "functions.md")
    con.execute("CREATE TABLE fits AS FROM lm_fit('units ~ price', 'sales', group_by := ['store', 'channel'])")
    for function in FUNCTIONS.values():
        assert con.sql(f"FROM {function.example}").fetchall()


def test_the_calls_beside_rs_run(con):
    text = open_page(con, "from-r.md").replace("\\|", "|")
    con.execute("ALTER TABLE d ADD z DOUBLE; UPDATE d SET z = x + cos(t); CREATE TABLE new_rows AS FROM d LIMIT 2")
    calls = re.findall(r"^\| `[^`]*`[^|]* \| `(g?lm\w*\([^`]*)`", text, re.MULTILINE)
    assert len(calls) > 40
    for call in calls:
        assert con.sql("FROM " + call.replace("…", "'y ~ x * f', 'd'")).fetchall()


def test_the_reference_is_the_catalogs():
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == reference()


@PAGES
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", BLOCK.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
