"""Exported SQL gives what predict() gives: in DuckDB without this package, in SQLite and in PostgreSQL."""

import json
import os
import pickle
import random
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import duckdb
import pytest
import sqlglot
from processes import run_python

import duckdb_lm
from duckdb_lm.errors import LmError

TABLES = r"""
    CREATE TABLE old AS
    SELECT i::INTEGER AS id, sin(i * i) * 2 AS x, 1.5 + cos(i * 7) AS z, (1 + i % 5)::INTEGER AS k, i % 7 < 3 AS flag,
           ['it''s', 'a\b', 'A"; --'][i % 3 + 1] AS a, ['p', 'q'][i // 3 % 2 + 1] AS "b ""c", 'u' || i % 11 AS unit,
           nullif(i // 7 % 3, 2)::INTEGER AS g, DATE '2024-01-01' + (i % 13)::INTEGER AS day, a::ENUM('it''s', 'a\b', 'A"; --') AS e,
           TIMESTAMP '2024-03-01' + INTERVAL (i * 37 % 101) SECOND AS t, (k / 4)::DECIMAL(5, 2) AS d, 2 * x - z AS twin,
           CASE WHEN k = 1 AND i % 3 = 0 THEN 2 ELSE k END AS gap, 0e0 AS zero, x + z + k + sin(i) + i % 3 AS y
    FROM range(400) AS r(i);
    CREATE TABLE new AS SELECT * REPLACE (
        CASE id % 23 WHEN 0 THEN NULL WHEN 1 THEN 'nan'::DOUBLE WHEN 2 THEN 'inf'::DOUBLE WHEN 3 THEN x * 3 ELSE x END AS x,
        CASE id % 19 WHEN 0 THEN 0 WHEN 1 THEN -1 ELSE z END AS z, if(id % 17 = 0, 'IT''S', a) AS a, k AS gap,
        if(id % 29 = 0, NULL, flag) AS flag, if(id % 13 = 0, 'u99', unit) AS unit, if(id % 31 = 0, 7, g) AS g, (id % 2)::DOUBLE AS zero)
    FROM old WHERE id < 150
"""
TERMS = [
    *(
        "x",
        "log(z)",
        "sqrt(z)",
        "I(x^2)",
        "I(k / 2)",
        "I(x / z)",
        "a",
        "e",
        "flag",
        '"b ""c"',
        "factor(k)",
        "ordered(k)",
    ),
    *(
        "poly(x, 3)",
        "scale(z)",
        "I(scale(z)^2)",
        "ns(x, df = 3)",
        "bs(z, df = 5)",
        "x:a",
        "z * flag",
        "a * factor(gap)",
    ),
    *(
        "offset(z)",
        "I(x > 0)",
        "pmax(x, 0)",
        "ifelse(flag, x, z)",
        "cut(x, c(-Inf, 0, 1, Inf))",
        "x + z + twin",
        "zero",
    ),
    *("factor(d)", "i(k, ref = 2)", "i(a, z)", "log1p(z)", "exp(x)", "I(log(z) > 0)", "log10(z)", "I(k % 2)", "sin(x)"),
    "I((k - 3) %% 3)",
]
TIMES = ["t", "t * a", "day", "factor(day)", "factor(month(day + 25))", "factor(t > '2024-03-01 00:00:30')"]
SCORE = """
import duckdb, json, sys
con = duckdb.connect()
tables, queries = json.load(sys.stdin)
con.execute(tables)
print(json.dumps([[row[-1] for row in sorted(con.execute(query).fetchall())] for query in queries]))
assert "duckdb_lm" not in sys.modules
"""


@pytest.fixture(scope="module")
def con():
    with duckdb.connect() as connection:
        yield connection.execute(TABLES)


def random_fits(con, terms, seed):
    """Every term has its turn, among others."""
    choose = random.Random(seed)
    for term in terms:
        right = " + ".join([term, *choose.sample(terms, choose.randint(0, 2))])
        yield duckdb_lm.lm(
            f"y ~ {right}{choose.choice(['', '', ' + k - 1', ' | unit'])}",
            "old",
            group_by=choose.choice([None, None, "g"]),
            weights=choose.choice([None, "k"]),
            contrasts=None if "i(" in right else choose.choice([None, "sum", "helmert"]),
            con=con,
        )


def assert_same(found, expected, formula):
    assert [value is None for value in found] == [value is None for value in expected], formula
    assert [value or 0 for value in found] == pytest.approx([value or 0 for value in expected], rel=1e-8, abs=1e-8), (
        formula
    )


def check(fit, found):
    expected = [value for (value,) in fit.predict("new").order("id").select("predicted").fetchall()]
    assert any(value is not None for value in expected), fit.formula
    assert_same(found, expected, fit.formula)


def scored(con, query):
    return [row[-1] for row in sorted(con.execute(query).fetchall())]


@pytest.fixture(scope="module")
def fits(con):
    instrumented = [
        duckdb_lm.lm(f"y ~ a {absorbed}| x ~ twin + factor(k)", "old", con=con) for absorbed in ("", "| unit ")
    ]
    return [*random_fits(con, TERMS, 1), *instrumented]


def test_random_formulas_without_the_package(con, fits):
    fits = [*fits, *random_fits(con, [*TIMES, "factor(t)"], 2), duckdb_lm.lm("y ~ x | a^flag", "old", con=con)]
    fits += [
        duckdb_lm.lm("y ~ x", "old", group_by=keys, con=con)
        for keys in (["e", "flag"], "day", "d", "t", "year(day) + k AS cohort")
    ]
    process = run_python(SCORE, stdin=json.dumps([TABLES, [fit.to_sql("new") for fit in fits]]))
    assert process.returncode == 0, process.stderr
    for fit, found in zip(fits, json.loads(process.stdout), strict=True):
        check(fit, found)


def test_sqlite(con, fits):
    rows = con.sql("SELECT * EXCLUDE (day, t) REPLACE (d::DOUBLE AS d) FROM new")
    other = sqlite3.connect(":memory:")
    other.execute("CREATE TABLE new ({})".format(", ".join("[" + name + "]" for name in rows.columns)))
    other.executemany(f"INSERT INTO new VALUES ({', '.join('?' * len(rows.columns))})", rows.fetchall())
    for fit in fits:
        check(fit, scored(other, fit.to_sql("new", "sqlite")))
    other.close()


@pytest.fixture(scope="module")
def psql():
    """Runs SQL on a server of its own, which listens only on a socket in its folder."""
    initdb = shutil.which("initdb")
    programs = os.environ.get("POSTGRES_BIN") or (initdb and Path(initdb).resolve().parent)
    if not programs:
        pytest.skip("PostgreSQL is not on the PATH, and POSTGRES_BIN does not name its folder")
    user = "nobody" if os.geteuid() == 0 else None  # it does not run as root
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments, stdin=None):
            command = [Path(programs, program), *arguments]
            done = subprocess.run(
                command, input=stdin, capture_output=True, text=True, user=user, cwd=folder, env=environment
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        run("initdb", "-D", "data", "-U", "tester", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-D", "data", "-l", "log", "-o", f"-c listen_addresses='' -c jit=off -k {folder}", "start")
        try:
            yield lambda sql: run(
                "psql", "-XAtq", "-vON_ERROR_STOP=1", "-h", folder, "-U", "tester", "postgres", stdin=sql
            )
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def test_postgresql(con, fits, psql, tmp_path):
    con.execute(f"COPY new TO '{tmp_path}/new.csv' (HEADER false)")
    columns = (
        f"$${name}$$".replace('"', '""').replace("$$", '"')
        + " "
        + {"DOUBLE": "float8", "ENUM": "text"}.get(kind.split("(")[0], kind)
        for name, kind, *_ in con.execute("DESCRIBE new").fetchall()
    )
    psql(
        f"CREATE TABLE new ({', '.join(columns)}); COPY new FROM STDIN CSV;\n{(tmp_path / 'new.csv').read_text()}\\.\n"
    )
    for fit in [*fits, *random_fits(con, [*TIMES[:4], "factor(day > DATE '2024-01-05') + month(day)"], 3)]:
        lines = psql(f"SELECT predicted FROM ({fit.to_sql('public.new', 'postgres')}) AS q ORDER BY id").splitlines()
        check(fit, [float(line) if line else None for line in lines])


@pytest.mark.parametrize(
    "formula", ["y ~ log(z) * a + poly(x, 2) + t + e | unit", "y ~ I(scale(z)^2) + flag + factor(k)"]
)
def test_stored_models(con, formula):
    fit = duckdb_lm.lm(formula, "old", group_by="g", con=con)
    fit.models().to_view("stored")
    check(fit, scored(con, duckdb_lm.load("stored", formula, con=con).to_sql("new")))
    for data in ("", "old, "):
        [(sql,)] = con.execute(
            f"SELECT expression FROM lm_sql(?, {data}models := stored) WHERE g = 1", [formula]
        ).fetchall()
        expected = fit.predict("FROM new WHERE g = 1").order("id").select("predicted").fetchall()
        assert_same(scored(con, f"SELECT id, {sql} FROM new WHERE g = 1"), [value for (value,) in expected], formula)
    with pytest.raises(LmError, match="never run"):
        duckdb_lm.load("stored", con=con).to_sql("new")


def test_types_that_were_not_stored_come_from_newdata(con):
    fit = duckdb_lm.lm("y ~ upper(a)", "old", con=con)
    loaded = duckdb_lm.load(fit.models(), fit.formula, con=con)
    with pytest.raises(LmError, match="Give newdata"):
        loaded.to_sql("new")
    check(fit, scored(con, loaded.to_sql("new", newdata="new")))


@pytest.mark.parametrize(
    ("right", "dialect", "message"),
    [
        ("lag(x) OVER (ORDER BY id)", "duckdb", "window"),
        ("x", "postgress", "Did you mean postgres"),
        *(("x", name, "valid numbers") for name in ("oracle", "teradata")),
        ("a", "mysql", "ignore case"),
        ("day", "sqlite", "may not compute"),
        *(
            (term, "postgres", "may not compute")
            for term in (
                "I(k // 2)",
                "I(a < 'b')",
                "round(x)",
                "upper(a)",
                "I(x / z > 1)",
                "base::round(x, 1)",
                "I(x %% 2)",
            )
        ),
    ],
)
def test_refusals(con, right, dialect, message):
    with pytest.raises(LmError, match=message):
        duckdb_lm.lm(f"y ~ {right}", "old", con=con).to_sql("new", dialect)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "trino"])
def test_levels_and_names_stay_text_in_other_dialects(con, dialect):
    query = duckdb_lm.lm("y ~ log(z) * a", "old", con=con).to_sql("my table; --", dialect)
    [tree] = sqlglot.parse(query, dialect)
    assert tree.find(sqlglot.exp.Table).name == "my table; --"
    assert {each.name for each in tree.find_all(sqlglot.exp.Literal) if each.is_string} == {"it's", "a\\b", 'A"; --'}


def test_a_collation_is_not_lost(con):
    fit = duckdb_lm.lm("y ~ I(a = 'IT''S')", "SELECT y, a COLLATE nocase AS a FROM old", con=con)
    with pytest.raises(LmError, match="collated text"):
        fit.to_sql("new", "sqlite")


@pytest.mark.parametrize("dialect", ["duckdb", "sqlite"])
def test_a_model_needs_no_connection(dialect):
    with duckdb.connect() as own:
        fit = duckdb_lm.lm(
            "y ~ a + I(a = 'x') + I(scale(z)^2)", "old", group_by="k % 2 AS odd", con=own.execute(TABLES)
        )
        query = fit.to_sql("new", dialect)
        expressions = fit.sql().fetchall()
    for each in (fit, pickle.loads(pickle.dumps(fit))):
        assert each.to_sql("new", dialect) == query
        assert each.sql().fetchall() == expressions
