"""A group that lacks the level which relevel() or i() names, or enough values for poly(), gets no other meaning."""

import numpy as np
import pytest
from reference import close, load, numbers, ols, sample

import duckdb_lm
from duckdb_lm.model import compaction

RELEVELLED = "relevel(a, ref = 'q')"


@pytest.fixture
def lacking(con):
    """The rows of group 1, which has no level q."""
    data = sample(400)
    data = load(con, data[(data.g != 1) | (data.a != "q")])
    return data[data.g == 1]


@pytest.mark.parametrize(
    ("side", "terms", "kept"),
    [
        (f"x + {RELEVELLED}", "1 x a", ["x"]),
        (f"z + x * {RELEVELLED}", "1 z x a x:a", ["z"]),
        (f"b + {RELEVELLED}", "1 b a", ["bf", "bg", "bh"]),
        (f"0 + z + b + {RELEVELLED}", "z b! a", ["z"]),
        (f"0 + {RELEVELLED} + x", "a! x", [f"{RELEVELLED}p", f"{RELEVELLED}r", "x"]),
        ("x + i(a, ref = 'q')", "1 x a", ["x"]),
    ],
)
def test_only_coefficients_that_do_not_depend_on_the_baseline_are_given(con, lacking, side, terms, kept):
    con.execute("CREATE TABLE fits AS FROM lm_fit(?, 'd', group_by := 'g')", [f"y ~ {side}"])
    fit = ols(lacking, terms)
    for call, given in (("lm(?, 'd', group_by := 'g')", [f"y ~ {side}"]), ("lm(models := 'fits')", [])):
        rows = con.execute(f"SELECT term, estimate FROM {call} WHERE g = 1 AND estimate IS NOT NULL", given).fetchall()
        assert [term for term, _ in rows] == kept
        assert all(np.isclose(fit.beta, estimate).any() for _, estimate in rows)


def test_every_table_of_coefficients_agrees_and_the_fit_stands(con, lacking):
    fit = duckdb_lm.lm(f"y ~ x + {RELEVELLED}", "d", group_by="g", con=con)

    def own(relation, columns):
        return relation.filter("g = 1").project(columns).fetchall()

    assert own(fit.effects().filter("estimate IS NOT NULL OR std_error IS NOT NULL"), "term") == [("x",)]
    assert own(fit.vcov().filter("covariance IS NOT NULL"), "term_1, term_2") == [("x", "x")]
    assert own(fit.hypothesis(f'"{RELEVELLED}r" = 0'), "estimate, p_value") == [(None, None)]
    assert own(fit.wide(), "estimate['(Intercept)']") == [(None,)]
    assert set(own(fit.rolling("i", 40).filter("estimate IS NOT NULL"), "term")) == {("x",)}
    expected = ols(lacking, "1 x a")
    close(own(fit.pairs("a"), "estimate"), expected.beta[2])
    close(own(fit.residuals(), "residual"), expected.residual)


def test_an_event_study_without_its_reference_period_has_no_effects(con):
    rows = "SELECT i // 48 AS g, i % 8 AS id, i // 8 % 6 AS t, i % 2 AS treated, sin(i) AS x, x + cos(i * i) + 9 * treated * (t > 2)::INT AS y FROM range(96) AS r(i) WHERE g = 0 OR t <> 2"
    query = f"SELECT count(estimate) FROM lm('y ~ x + i(t, treated, ref = 2) | id + t', '{rows}', group_by := 'g') GROUP BY g ORDER BY g"
    close(numbers(con, query), [6, 1])


def test_a_group_with_too_few_values_for_poly_has_no_fit(con):
    load(con, sample(200).eval("x = x * (g != 1) + (i % 2) * (g == 1)"))
    con.execute("CREATE TABLE fits AS FROM lm_fit('y ~ poly(x, 2)', 'd', group_by := 'g')")
    for call in ("lm('y ~ poly(x, 2)', 'd', group_by := 'g')", "lm(models := 'fits')"):
        close(
            numbers(con, f"SELECT count(*), count(estimate) FROM {call} GROUP BY g ORDER BY g"),
            [[3, 3], [3, 0], [3, 3]],
        )


@pytest.mark.parametrize("term", ["relevel(f, ref = 'ctl')", "i(f, ref = 'ctl')"])
def test_a_baseline_with_no_weight_is_absent(con, term):
    con.execute("""
        CREATE TABLE arms AS FROM (VALUES (1, 'ctl', 0, 0), (1, 'b', 10, 100), (1, 'c', 30, 100),
            (2, 'ctl', 50, 100), (2, 'b', 20, 100), (2, 'c', 0, 0)) AS v(g, f, k, n)""")
    for call, last in (("glm($1, 'arms', 'binomial'", np.log(1 / 4)), ("lm($1, 'arms', weights := 'n'", -30)):
        response = "cbind(k, n - k)" if call.startswith("glm") else "k"
        found = con.execute(f"SELECT estimate FROM {call}, group_by := 'g')", [f"{response} ~ {term}"]).fetchall()
        assert [value for (value,) in found[:3] + found[4:]] == [None, None, None, pytest.approx(last), None]


@pytest.mark.parametrize("absorbed", ["", " | k"])
def test_a_baseline_with_no_weight_in_a_compacted_state(con, monkeypatch, absorbed):
    monkeypatch.setattr(compaction, "_BUDGET", 0)
    con.execute("""
        CREATE TABLE crossed AS SELECT i % 2 AS g, hash(i, 1) % 9 AS a, hash(i, 2) % 9 AS b, hash(i, 3) % 9 AS c,
            hash(i, 4) % 9 AS d, hash(i, 5) % 3 AS k, ['p', 'q', 'r'][1 + i % 3] AS f, a + 2.0 * (f = 'r')::INT AS y,
            (g = 1 OR f <> 'q')::INT AS w
        FROM range(40000) AS r(i)""")
    formula = f"y ~ factor(a) + factor(b) + factor(c) + factor(d) + relevel(f, ref = 'q'){absorbed}"
    fit = duckdb_lm.lm(formula, "crossed", group_by="g", weights="w", con=con)
    assert fit._backend.fit.parts[0].index.dense
    found = fit.coefficients().filter("term LIKE 'relevel%'").project("estimate").fetchall()
    assert [value for (value,) in found] == [None, None, pytest.approx(0, abs=1e-9), pytest.approx(2)]
