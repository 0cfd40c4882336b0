import csv
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from duckdb_lm.cli import main

LINE = "SELECT term, round(estimate, 6) AS estimate FROM lm('y ~ x', 'SELECT i AS x, 3 * i + 1 AS y FROM range(9) AS r(i)')"


def run(*arguments, text=None, **options):
    command = [sys.executable, "-c", "from duckdb_lm.cli import main; raise SystemExit(main())", *arguments]
    return subprocess.run(command, input=text, capture_output=True, timeout=120, **{"encoding": "utf-8"} | options)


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


@pytest.mark.parametrize("form", ["box", "csv", "json", "markdown"])
@pytest.mark.parametrize(
    "script",
    [
        "SELECT 731 AS a; -- done; really",
        "SELECT 'é;' AS b, 731 AS a /* ; */ ; /* done */ ;",
        "SELECT 731 AS a -- as in report.sql",
        "-- first\nSELECT 731 AS a, 2 AS a",
        "SET VARIABLE v = 731; SELECT $v AS a",
        "SET VARIABLE v = 731; CREATE TABLE t AS SELECT $v AS a; FROM t",
        "PREPARE p AS SELECT $1 + 1; EXECUTE p(730); -- done",
        "CREATE TABLE t AS SELECT 'k' AS a, 731 AS b; PIVOT t ON a USING sum(b); -- done",
        "CREATE TABLE t (a INT); INSERT INTO t VALUES (731) RETURNING a; -- done",
        "CREATE TABLE t (c731 INT); DESCRIBE t; -- done",
    ],
)
def test_scripts_that_duckdb_runs(script, form, capsys):
    assert main(["--format", form, script]) == 0
    assert capsys.readouterr().out.count("731") == 1


PIPED = "x,y\n" + "".join(f"{i},{3 * i + i % 2}\n" for i in range(50_000))
on_posix = pytest.mark.skipif(os.name != "posix", reason="pipes have paths only there")


@on_posix
def test_every_statement_reads_every_piped_row():
    script = """
        SELECT count(*) AS n FROM read_csv('/dev/stdin');
        SELECT n_obs AS n FROM lm_summary('y ~ poly(x, 2)', 'FROM read_csv(''/dev/stdin'')')"""
    assert run("--format", "csv", script, text=PIPED).stdout.split() == ["n", "50000"] * 2


@on_posix
def test_copy_between_standard_streams():
    done = run("CREATE TABLE t (x INT, y INT); COPY t FROM STDIN; COPY t TO '/dev/stdout'", text=PIPED)
    assert done.stdout == PIPED


@on_posix
def test_a_named_pipe_is_read_whole(tmp_path):
    os.mkfifo(tmp_path / "rows.csv")
    threading.Thread(target=(tmp_path / "rows.csv").write_text, args=[PIPED], daemon=True).start()
    done = run("--format", "csv", "SELECT n_obs FROM lm_summary('y ~ x', 'rows.csv')", cwd=tmp_path)
    assert done.stdout.split() == ["n_obs", "50000"]


@on_posix
def test_an_inherited_pipe_is_read_whole():
    reading, writing = os.pipe()
    os.write(writing, b"x\n1\n2\n")
    os.close(writing)
    done = run("--format", "csv", f"SELECT sum(x) AS n FROM read_csv($$/dev/fd/{reading}$$)", pass_fds=[reading])
    os.close(reading)
    assert done.stdout.split() == ["n", "3"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a view does not keep the path of standard input")
def test_piped_rows_that_only_a_view_names_are_refused(tmp_path):
    options = ["--db", str(tmp_path / "db.duckdb"), "--format", "csv"]
    assert run(*options, "CREATE VIEW v AS FROM read_csv('/dev/stdin')", text=PIPED).returncode == 0
    done = run(*options, "SELECT count(*) FROM v", text=PIPED)
    assert (done.returncode, done.stdout) == (1, "")
    assert "Piped rows" in done.stderr


@pytest.mark.parametrize("encoding", ["ascii", "cp1252", "cp437"])
def test_any_console_encoding(encoding, monkeypatch):
    def printed(form):
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
        assert main(["--format", form, "SELECT 'é東😀' AS a"]) == 0
        return sys.stdout.buffer.getvalue().decode(encoding)

    escaped = "é東😀".encode(encoding, "backslashreplace").decode(encoding)
    assert json.loads(printed("json")) == [{"a": "é東😀"}]
    assert printed("csv").split() == ["a", escaped]
    assert escaped in printed("box")
    assert "\\u25" not in printed("box")


def test_csv_quotes_every_kind_of_line_break(capsys):
    assert main(["--format", "csv", "SELECT e'a\\rb' AS \"x\ry\", e'c\\r\\n' AS z"]) == 0
    assert capsys.readouterr().out == '"x\ry",z\n"a\rb","c\r\n"\n'


def test_markdown_cells_and_headers_stay_text(capsys):
    query = "SELECT e'a*b*c _d_ `e` [f](g) &lt; <i> ~h~ \\\\|\\r\\nend' AS \"*std_error*|\""
    assert main(["--format", "markdown", query]) == 0
    assert capsys.readouterr().out.splitlines()[:3] == [
        r"| \*std_error\*\| |",
        "| --- |",
        r"| a\*b\*c \_d\_ \`e\` \[f\](g) &amp;lt; &lt;i> \~h\~ \\\| end |",
    ]
