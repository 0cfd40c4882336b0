"""However many formulas there are, they share their questions to DuckDB's binder."""

COUNT = 270


def test_hundreds_of_formulas_with_expressions_and_text(con):
    con.execute("""
        CREATE TABLE t AS SELECT sin(i) AS x, 2 + cos(i) AS y, ['a', 'A', 'b'][1 + i % 3] COLLATE NOCASE AS k
        FROM range(30) AS r(i)""")
    formulas = [f"log(y + {n}) ~ {'k' if n % 2 else 'x'}" for n in range(COUNT)]
    found = con.execute("SELECT formula, n_obs FROM lm_summary(?, 't')", [formulas]).fetchall()
    assert found == [(formula, 30) for formula in formulas]
    assert con.execute("SELECT formula, n_obs FROM lm_cv(?, 't')", [formulas]).fetchall() == found


def test_each_formula_gets_its_own_answers(con):
    con.execute("""
        CREATE TABLE t AS SELECT i AS x, cos(i) AS y, ['a', 'A', 'b'][1 + i % 3] AS k FROM range(30) AS r(i)""")
    formulas = ["y ~ x", "y ~ I(k COLLATE NOCASE)", "y ~ sqrt(x) + k", "y ~ I(x > 3) + upper(k)"]
    assert con.execute("SELECT rank FROM lm_summary(?, 't')", [formulas]).fetchall() == [(2,), (2,), (4,), (3,)]
