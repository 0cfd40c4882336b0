"""An argument is never read as the name that DuckDB computes from bare names."""

import duckdb
import pytest


@pytest.fixture(autouse=True)
def table(con):
    con.execute("""
        CREATE TABLE t AS SELECT sin(i) AS y, i AS x, 1 + i % 3 AS w, 'g' || i % 2 AS g, i % 3 AS zip FROM range(30) r(i);
        SET VARIABLE chosen = 'g';
        CREATE MACRO on_one(predictor) AS 'y ~ ' || predictor;
        CREATE MACRO by_key(k) AS TABLE FROM lm('y ~ x', t, group_by := k);
        CREATE MACRO by_lower(tbl) AS TABLE FROM lm('y ~ x', tbl, group_by := lower(g));
        CREATE MACRO built(tbl, col) AS TABLE FROM lm(on_one(col), 'FROM ' || tbl, weights := '1 + ' || col)""")


@pytest.mark.parametrize(
    "call",
    [
        "lm('y ~ x', t, cluster := left(zip, 3))",
        "lm('y ~ x', t, cluster := zip::VARCHAR)",
        "lm('y ~ x', t, group_by := g.lower())",
        "lm('y ~ x', t, group_by := g COLLATE nocase)",
        "lm('y ~ x', t, group_by := g[1])",
        "lm('y ~ x', t, group_by := g || '')",
        "lm('y ~ x', t, group_by := [zip, upper(trim(g))])",
        "lm('y ~ x', t, weights := coalesce(w, x))",
        "lm('y ~ x', t, weights := CASE WHEN g = 'g0' THEN w ELSE x END)",
        "lm('y ~ x', t[1:10])",
        "lm_rolling('y ~ x', t, coalesce(x, w), 5)",
        "lm_means('y ~ g', t, upper(g))",
        "lm_pairs('y ~ g * factor(zip)', t, g, \"within\" := left(zip, 3))",
        "by_key(lower(g))",
        "by_lower(t)",
    ],
)
def test_a_bare_expression_is_refused(con, call):
    with pytest.raises(duckdb.InvalidInputException, match=r"bare expression .* string"):
        con.execute(f"FROM {call}")


@pytest.mark.parametrize(
    ("call", "parameters", "models"),
    [
        ("lm('y ~ x', t, group_by := [g] || [zip])", [], 6),
        ("lm('y ~ x', t, group_by := 'z' || 'ip')", [], 3),
        ("lm('y ~ x', t, group_by := lower(getvariable('chosen')))", [], 2),
        ("lm('y ~ x', t, group_by := [lower(k) for k in ['G', 'ZIP']])", [], 6),
        ("lm('y ~ x', t, group_by := [g, lower(?)])", ["ZIP"], 6),
        ("lm('y ~ ' || ?, t, group_by := ?)", ["x", ["g"]], 2),
        ("lm(format('y ~ {}', x), 'FROM t WHERE x < ' || year(current_date))", [], 1),
        ("lm('y ~ x', t, group_by := (g, zip))", [], 6),
        ("by_key(g)", [], 2),
        ("built(t, x)", [], 1),
    ],
)
def test_computed_text_means_what_it_says(con, call, parameters, models):
    assert con.execute(f"SELECT count(*) FROM {call} WHERE term = 'x'", parameters).fetchall() == [(models,)]


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("lm('y ~ x', 't', se = 'HC1')", "se := 'HC1'"),
        ("lm('y ~ x', 't', 'g', Weights = w)", "weights := 'w'"),
        ("lm('y ~ x', data = 't')", "data := 't'"),
        ("glm('w ~ x', 't', family = 'poisson')", "family := 'poisson'"),
    ],
)
def test_an_equals_sign_is_shown_the_sign_that_names_an_argument(con, call, advice):
    with pytest.raises(duckdb.InvalidInputException, match=advice):
        con.execute(f"FROM {call}")


def test_a_view_and_a_prepared_statement_are_checked_too(con):
    con.execute("PREPARE fit AS FROM lm('y ~ x', t, group_by := lower($1))")
    assert len(con.execute("EXECUTE fit('G')").fetchall()) == 4
    with pytest.raises(duckdb.InvalidInputException, match="bare expression"):
        con.execute("CREATE VIEW v AS FROM lm('y ~ x', t, group_by := lower(g))")
