"""Columns in several roles, and terms that a table or a group cannot have."""

import duckdb
import pytest


@pytest.fixture(autouse=True)
def table(con):
    con.execute(
        "CREATE TABLE t AS SELECT i % 2 AS g, i % 5 AS k, sin(i) + g AS x, i % 3 / 2 AS z, cos(3 * i) + k AS y FROM range(90) r(i)"
    )


def column(con, name, call):
    return [value for (value,) in con.sql(f"SELECT {name} FROM {call}").fetchall()]


@pytest.mark.parametrize("absorbed", ["k", "g^k"])
def test_a_predictor_may_also_be_absorbed(con, absorbed):
    found = column(con, "predicted", f"lm_predict('y ~ x + k | {absorbed}', t, newdata := t)")
    assert found == pytest.approx(column(con, "fitted", f"lm_residuals('y ~ x | {absorbed}', t)"))


def test_a_group_whose_range_lacks_a_knot_has_no_estimates(con):
    formula = "'y ~ ns(x, knots = c(1.5))'"
    grouped = f"lm({formula}, t, group_by := g)"
    assert set(column(con, "estimate", f"{grouped} WHERE g = 0")) == {None}
    alone = column(con, "estimate", f"lm({formula}, 'FROM t WHERE g = 1')")
    assert column(con, "estimate", f"{grouped} WHERE g = 1") == pytest.approx(alone)
    assert set(column(con, "predicted", f"lm_predict({formula}, t, group_by := g) WHERE g = 0")) == {None}


def test_splines_with_given_knots_merge(con):
    formula = "'y ~ bs(x, knots = c(1.5), Boundary.knots = c(-1, 2))'"
    con.execute(f"CREATE TABLE parts AS FROM lm_fit({formula}, t, group_by := g)")
    con.execute("CREATE TABLE whole AS FROM lm_merge(parts)")
    assert column(con, "estimate", "lm(models := whole)") == pytest.approx(column(con, "estimate", f"lm({formula}, t)"))


def test_scale_in_a_nested_scale_is_refused(con):
    with pytest.raises(duckdb.Error, match="cannot hold another scale"):
        column(con, "estimate", "lm('y ~ I(scale(scale(z)^2)^2)', t)")


def test_a_combination_takes_fractions_only_in_factor(con):
    with pytest.raises(duckdb.Error, match="z has fractional values"):
        column(con, "estimate", "lm('y ~ x | g^z', t)")
    found = column(con, "estimate", "lm('y ~ x | g^factor(z)', t)")
    assert found == pytest.approx(column(con, "estimate", "lm('y ~ x | g^I(2 * z)', t)"))


def test_a_group_without_a_spline_basis_says_so(con):
    statuses = column(con, "fit_status", "lm_summary('y ~ ns(x, knots = c(1.5))', t, group_by := g)")
    assert statuses == ["non_finite", "ok"]
