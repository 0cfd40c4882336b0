"""Long fits show progress on a terminal, and nowhere else."""

import io
import re
import sys

import pytest

from duckdb_lm.functions import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def printed(con, monkeypatch, output, call, settings="SET enable_progress_bar = true; SET progress_bar_time = 0"):
    con.execute("CREATE TABLE t AS SELECT sin(i) AS x, cos(i) AS y FROM range(500000) AS r(i)")
    con.execute(settings)
    monkeypatch.setenv("DUCKDB_LM_FEED", "direct")
    monkeypatch.setattr(progress, "_PAUSE", 0)
    monkeypatch.setattr(sys, "stdout", output)
    con.execute(f"CREATE TABLE result AS FROM {call}")
    return output.getvalue()


@pytest.mark.parametrize("output", [Terminal, Notebook])
def test_each_phase_counts_up_and_the_line_is_cleared(con, monkeypatch, output):
    text = printed(con, monkeypatch, output(), "lm_residuals('y ~ poly(x, 2)', t)")
    for phase in ("reading", "pass 2", "applying"):
        shares = list(map(int, re.findall(rf"lm_residuals, {phase}: +(\d+)%", text)))
        assert shares == sorted(shares) and shares[0] < 20 and shares[-1] > 80
    assert re.search(r"\r +\r$", text)


def test_a_filtered_source_has_a_count_and_no_share(con, monkeypatch):
    text = printed(con, monkeypatch, Terminal(), "lm('y ~ x', 'FROM t WHERE x > 0')")
    assert re.search(r"lm, reading: 2\d\d,\d+ rows", text) and "%" not in text


@pytest.mark.parametrize(
    ("output", "settings"),
    [
        (io.StringIO, "SET enable_progress_bar = true; SET progress_bar_time = 0"),
        (Terminal, "SET progress_bar_time = 0; SET enable_progress_bar = false"),
        (Terminal, "SET enable_progress_bar = true; SET progress_bar_time = 600000"),
    ],
    ids=["a pipe", "turned off", "quick"],
)
def test_silence(con, monkeypatch, output, settings):
    assert printed(con, monkeypatch, output(), "lm('y ~ x', t)", settings) == ""
