"""Means of models with a nested factor. The expected values are those of emmeans."""

import pytest
from reference import close, numbers

import duckdb_lm
from duckdb_lm.model import compaction

# Nine subjects: three in one arm and six in the other. Seats are numbered afresh in each arm, and sites lie between.
ROWS = """
CREATE TABLE d AS
SELECT 's' || (i % 9) AS id, if(i % 9 < 3, 'control', 'drug') AS arm, 'seat' || if(i % 9 < 3, i % 9, i % 9 - 3) AS seat,
       'site' || [1, 1, 2, 3, 3, 3, 3, 4, 5][1 + i % 9] AS site, if(i % 3 = 0, 'm', 'f') AS sex,
       if(i // 9 % 3 > 0, 'late', 'early') AS phase, sin(i) AS x, 1 + i % 4 AS w, i % 9 + x + cos(i * i) AS y
FROM range(58) AS r(i)"""
BY_ARM = [[1.157426291, 0.1592793644], [5.765063576, 0.1247793070]]
BY_PHASE = [[3.603194617, 0.2269186470], [3.330384662, 0.1822551293]]
IN_SITES = [[4.235976929, 0.2398893038], [3.963166974, 0.1965173129]]
IN_CELLS = [[0.9395683711, 0.2449495234], [5.5237826814, 0.1864905111]]


@pytest.fixture(autouse=True)
def rows(con):
    con.execute(ROWS)


@pytest.mark.parametrize(
    ("formula", "factor", "expected"),
    [
        ("y ~ id + phase * arm + x", "arm", BY_ARM),
        ("y ~ phase * arm + x | id", "arm", BY_ARM),
        ("y ~ arm / seat + phase", "phase", BY_PHASE),
        ("y ~ id + phase | arm", "phase", BY_PHASE),
        ("y ~ arm + site + id + phase", "phase", IN_SITES),
        ("y ~ arm + site + phase | id", "phase", IN_SITES),
        ("y ~ id + arm + phase | site", "phase", IN_SITES),
        ("y ~ arm * sex + id + phase", "arm", IN_CELLS),
        ("y ~ arm * sex + phase | id", "arm", IN_CELLS),
        ("y ~ arm + x:id", "arm", [[1.130032612, 0.3791235562], [5.674260463, 0.2899589050]]),
        ("y ~ arm + id + phase", "id", [[0.3421518707, 0.3991258117], [1.0954878172, 0.3991258117]]),
    ],
)
def test_a_nested_factor_is_averaged_within_its_parents(con, formula, factor, expected):
    close(numbers(con, f"SELECT estimate, std_error FROM lm_means('{formula}', 'd', '{factor}') LIMIT 2"), expected)


def test_a_subject_has_a_mean_only_in_its_own_arm(con):
    found = con.sql("SELECT id, arm FROM lm_means('y ~ arm + id', 'd', ['id', 'arm']) WHERE estimate IS NOT NULL")
    assert found.fetchall() == con.sql("SELECT DISTINCT id, arm FROM d ORDER BY id").fetchall()


def test_arms_differ_by_their_absorbed_subjects_means_which_have_no_robust_error(con):
    fit = duckdb_lm.lm("y ~ phase * arm + x | id", "d", weights="w", con=con)
    close(fit.pairs("arm").project("estimate, std_error").fetchall(), [4.774157883, 0.2033199187])
    assert fit.pairs("arm", se="HC1").project("estimate, std_error").fetchall() == [(None, None)]
    assert None not in fit.pairs("phase", se="HC1").fetchall()[0]


@pytest.mark.parametrize("formula", ["y ~ id + phase * arm + x", "y ~ phase * arm + x | id"])
def test_each_stored_group_has_its_own_nesting(con, formula):
    con.execute("CREATE VIEW crossed AS SELECT * REPLACE (if(w > 2, 'control', 'drug') AS arm) FROM d")
    con.execute(f"""
        CREATE TABLE fits AS
        FROM lm_fit('{formula}', 'SELECT 1 AS g, * FROM crossed UNION ALL SELECT 2, * FROM d', group_by := 'g')""")
    found = numbers(con, "SELECT estimate, std_error FROM lm_means(factors := 'arm', models := 'fits')")
    close(found[:2], numbers(con, f"SELECT estimate, std_error FROM lm_means('{formula}', 'crossed', 'arm')"))
    close(found[2:], BY_ARM)


def test_nesting_is_found_in_a_state_that_has_given_up_its_cells(con, monkeypatch):
    others = " + ".join(f"factor(hash(i, {k}) % 3)" for k in range(8))
    query = f"SELECT estimate FROM lm_means('y ~ arm + id + {others}', 'SELECT *, hash(x, k) AS i FROM d, range(400) AS r(k)', 'arm')"
    with_cells = numbers(con, query)
    monkeypatch.setattr(compaction, "_BUDGET", 0)
    close(numbers(con, query), with_cells)
    close(
        with_cells,
        numbers(con, "SELECT avg(y) FROM (SELECT arm, avg(y) AS y FROM d GROUP BY arm, id) GROUP BY arm ORDER BY arm"),
        1e-2,
    )
