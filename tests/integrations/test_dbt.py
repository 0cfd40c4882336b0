"""The example project, built by dbt itself."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

pytest.importorskip("dbt.adapters.duckdb")

QUIET = {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "DO_NOT_TRACK": "1", "DBT_VERSION_CHECK": "false"}


def build(project, days, *flags):
    command = [sys.executable, "-m", "dbt.cli.main", "build", "--profiles-dir", ".", "--vars", f"days: {days}"]
    done = subprocess.run([*command, *flags], cwd=project, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def project(tmp_path):
    copy = shutil.copytree(
        Path(__file__).parents[2] / "examples" / "dbt",
        tmp_path / "shop",
        ignore=shutil.ignore_patterns("target", "logs", "shop.duckdb*"),
    )
    with open(copy / "profiles.yml", "a") as profile:
        profile.write("      settings:\n        table_function_identifier_conversion: DISABLE_IMPLICIT_STRING\n")
    return copy


def test_an_empty_run_makes_the_columns_and_no_rows(project):
    build(project, 3, "--empty")
    with duckdb.connect(project / "shop.duckdb") as con:
        for model, column in {
            "daily_fits": "fit",
            "elasticities": "term",
            "refitted": "term",
            "overall": "n_obs",
        }.items():
            assert con.table(model).project(column).fetchall() == []


def test_a_sample_fits_the_sampled_days(project):
    build(project, 5, "--sample", "{'start': '2025-01-02', 'end': '2025-01-04'}")
    with duckdb.connect(project / "shop.duckdb") as con:
        assert con.sql("SELECT n_obs FROM overall").fetchall() == [(400,)]
        found = con.sql("SELECT region, estimate FROM refitted WHERE term = 'log(price)'").fetchall()
        expected = con.sql(
            "SELECT region, regr_slope(ln(units), ln(price)) FROM sales WHERE day(day) IN (2, 3) GROUP BY region"
        ).fetchall()
    assert dict(found) == pytest.approx(dict(expected), rel=1e-10)


def test_incremental_build(project):
    sales = project / "models" / "sales.sql"  # with a NULL region, whose models must be replaced like any other's
    sales.write_text(sales.read_text().replace("'south'", "null"))
    build(project, 3)
    with duckdb.connect(project / "shop.duckdb") as con:
        assert con.sql("SELECT count(*) FROM daily_fits").fetchall() == [(6,)]
        # Moving a day's models leaves the merge as it was. Were that day fitted again, they would move back.
        con.execute("UPDATE daily_fits SET day = '2024-12-31' WHERE day = '2025-01-01'")
    build(project, 5)
    with duckdb.connect(project / "shop.duckdb") as con:
        assert con.sql("SELECT count(*), min(day)::VARCHAR FROM daily_fits").fetchall() == [(10, "2024-12-31")]
        found = con.sql("SELECT region, estimate FROM elasticities WHERE term = 'log(price)'").fetchall()
        expected = con.sql("SELECT region, regr_slope(ln(units), ln(price)) FROM sales GROUP BY region").fetchall()
    assert dict(found) == pytest.approx(dict(expected), rel=1e-10)


def test_a_program_that_imports_duckdb_lm_needs_no_plugin(project):
    profile = project / "profiles.yml"
    profile.write_text(profile.read_text().partition("      plugins:")[0])
    program = "import duckdb_lm; from dbt.cli.main import cli; cli()"
    command = [sys.executable, "-c", program, "build", "--profiles-dir", ".", "--vars", "days: 2"]
    done = subprocess.run(command, cwd=project, env=os.environ | QUIET, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    with duckdb.connect(project / "shop.duckdb") as con:
        assert con.sql("SELECT n_obs FROM overall").fetchall() == [(400,)]


def test_a_python_model_needs_no_connection(project):
    build(project, 2, "--select", "+scored")
    with duckdb.connect(project / "shop.duckdb") as con:
        found = con.sql("SELECT region, regr_slope(predicted, ln(price)) FROM scored GROUP BY region").fetchall()
        expected = con.sql("SELECT region, regr_slope(ln(units), ln(price)) FROM sales GROUP BY region").fetchall()
    assert len(found) == 2
    assert dict(found) == pytest.approx(dict(expected), rel=1e-10)
