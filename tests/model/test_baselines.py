"""A group that lacks the level which relevel() or i() names, or enough values for poly(), gets no other meaning."""

import numpy as np
import pytest
from reference import close, load, numbers, ols, sample

import duckdb_lm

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
