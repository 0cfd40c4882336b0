import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from duckdb_lm.cli import main

LINE = "SELECT term, round(estimate, 6) AS estimate FROM lm('y ~ x', 'SELECT i AS x, 3 * i + 1 AS y FROM range(9) AS r(i)')"


def run(*arguments, text=None):
    command = [sys.executable, "-c", "from duckdb_lm.cli import main; raise SystemExit(main())", *arguments]
    return subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=120)


def test_csv_json_and_markdown(capsys):
    assert main(["--format", "csv", LINE]) == 0
    assert list(csv.reader(io.StringIO(capsys.readouterr().out))) == [
        ["term", "estimate"],
        ["(Intercept)", "1.0"],
        ["x", "3.0"],
    ]
    assert main(["--format", "json", LINE]) == 0
    assert json.loads(capsys.readouterr().out) == [
        {"term": "(Intercept)", "estimate": 1.0},
        {"term": "x", "estimate": 3.0},
    ]
    assert main(["--format", "markdown", "SELECT 'a|<b>' AS v, NULL AS w"]) == 0
    assert capsys.readouterr().out == "| v | w |\n| --- | --- |\n| a\\|&lt;b> | NULL |\n\n"


def test_json_stays_valid_for_no_rows_and_for_infinity(capsys):
    assert main(["--format", "json", "SELECT 1 AS a WHERE false; SELECT 'inf'::DOUBLE AS t"]) == 0
    assert capsys.readouterr().out == '[]\n[{"t":null}]\n'


def test_only_queries_print_and_the_database_is_kept(tmp_path, capsys):
    options = ["--db", str(tmp_path / "db.duckdb"), "--format", "csv"]
    assert main([*options, f"CREATE TABLE fit AS {LINE}"]) == 0
    assert main([*options, "SELECT count(*) AS n FROM fit"]) == 0
    assert capsys.readouterr().out == "n\n2\n"


def test_a_file_with_a_byte_order_mark_and_crlf(tmp_path, capsys):
    (tmp_path / "q.sql").write_bytes("\ufeff-- é\r\nSELECT 'é' AS a;\r\n".encode())
    assert main(["--format", "csv", str(tmp_path / "q.sql")]) == 0
    assert capsys.readouterr().out == "a\né\n"


def test_standard_input_and_silence_in_a_pipe():
    done = run("--format", "csv", text=f"SET progress_bar_time = 0; SET enable_progress_bar = true; {LINE}")
    assert (done.returncode, done.stdout, done.stderr) == (0, "term,estimate\n(Intercept),1.0\nx,3.0\n", "")


@pytest.mark.parametrize(
    ("argument", "word"),
    [("FROM lm('y ~ xx', 'SELECT 1 AS x, 2 AS y')", "Did you mean x"), ("missing.sql", "missing.sql")],
)
def test_a_failure_is_one_plain_message(argument, word, capsys):
    assert main([argument]) == 1
    printed = capsys.readouterr()
    assert (printed.out, word in printed.err, "Traceback" in printed.err) == ("", True, False)


@pytest.mark.parametrize(
    ("argument", "status", "word"),
    [("--help", 0, "exit status"), ("--version", 0, "duckdb-lm 0."), ("--format=xml", 2, "csv")],
)
def test_usage(argument, status, word, capsys):
    with pytest.raises(SystemExit) as stopped:
        main([argument])
    assert stopped.value.code == status
    assert word in "".join(capsys.readouterr())


def test_the_quickstart_recovers_its_elasticities(capsys):
    assert main(["--format", "csv", str(Path(__file__).parents[1] / "examples" / "quickstart.sql")]) == 0
    slopes = [float(row[2]) for row in csv.reader(io.StringIO(capsys.readouterr().out)) if row[1] == "log(price)"]
    assert slopes == pytest.approx([-0.8, -1.5, -2.1], abs=0.12)
