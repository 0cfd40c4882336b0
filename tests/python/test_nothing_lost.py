"""A coefficient is never lost for its name, nor an option for being out of place."""

import matplotlib
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot

import duckdb_lm
from duckdb_lm import LmError

matplotlib.use("Agg")


@pytest.fixture
def fit(con):
    con.execute("""
        CREATE TABLE t AS
        SELECT i, sin(i) AS x, cos(i * 2.1) AS z, ['a', 'b', 'B'][1 + i % 3] AS f, (1 + i % 2)::VARCHAR AS q, x AS q2,
               i // 12 AS g, x + z + sin(i * i) AS y
        FROM range(48) AS r(i)""")
    yield lambda formula, data="t", **options: duckdb_lm.lm(formula, data, con=con, **options)
    pyplot.close("all")


def term_rows(*models):
    """The name and the estimates of each."""
    lines = duckdb_lm.table(models, "markdown").replace("\\*", "").split("| Standard errors")[0].splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[3:]]
    return [row for row in rows if row[0] and not row[0].startswith("Group")]


def test_a_table_has_a_row_for_each_of_two_coefficients_of_one_name(con, fit):
    _, level, column = (f"{value:.3f}" for value in smf.ols("y ~ q + q2", con.table("t").df()).fit().params)
    assert term_rows(fit("y ~ q + q2"), fit("y ~ q2 + q"))[1:] == [["q2", level, level], ["q2", column, column]]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("x * z * f", 'F * "Z" * X'),
        ("log(x + 2) + poly(z, 2):q", 'q:POLY(z,2) + LOG("x"+2)'),
        ("f + factor(g)", "factor(f) + as.factor(G)"),
        ("i(g, x, ref = 0) + i(q, f)", "i(G,X,ref=0) + i(q, F)"),
        ("x | g^q", "x | Q^g"),
        ("x + z | q2:z ~ f", "z + x | z:q2 ~ f"),
    ],
)
def test_a_table_has_one_row_for_a_term_however_it_is_spelt(fit, one, other):
    rows = term_rows(fit(f"y ~ {one}"), fit(f"y ~ {other}"))
    assert len(rows) == len(term_rows(fit(f"y ~ {one}")))
    assert all(first == second for name, first, second in rows if name != "Instrumented")


def test_a_table_keeps_apart_terms_that_differ(fit):
    for one, other in [
        (fit("y ~ q"), fit("y ~ q2")),
        (fit("y ~ I(f = 'b')"), fit("y ~ I(f = 'B')")),
        (fit("y ~ f", contrasts="sum"), fit("y ~ f", contrasts="helmert")),
    ]:
        assert all("" in row for row in term_rows(one, other)[1:])


def test_a_group_with_no_fit_shares_the_rows_of_the_others(fit):
    model = fit("y ~ x * poly(z, 2, raw = TRUE)", "SELECT * REPLACE (if(g > 0, y, NULL) AS y) FROM t", group_by="g")
    assert len(term_rows(model)) == 6


def test_what_goes_by_name_refuses_a_repeated_one(fit):
    model = fit("y ~ q + q2")
    grouped = fit("y ~ q + q2", group_by="g")
    for call in (lambda: model.coef, model.plot_added, grouped.plot_coefficients, grouped.model_matrix):
        with pytest.raises(LmError, match="Two coefficients are named q2"):
            call()
    assert len(model.plot_coefficients().axes[0].get_yticks()) == 2
    assert len(model.model_matrix().columns) == 4
    assert len(fit("y ~ factor(q) + q2").coef) == 3


@pytest.mark.parametrize("errors", [{"se": "HC1"}, {"cluster": "g"}, {"se": "HAC", "order_by": "i"}])
def test_only_the_checks_of_instruments_take_robust_errors(con, fit, errors):
    with pytest.raises(LmError, match="Fit it without se and cluster"):
        fit("y ~ x", **errors).checks()
    model = fit("y ~ 1 | x ~ z", **errors)
    named = "".join(f", {name} := '{value}'" for name, value in errors.items())
    expected = con.execute(f"FROM lm_checks('y ~ 1 | x ~ z', 't'{named})").fetchall()
    assert model.checks().fetchall() == [pytest.approx(row) for row in expected]
    with pytest.raises(LmError, match="Leave out order_by and lags"):
        model.checks(lags=3)


def test_classical_checks_can_be_asked_for(fit):
    assert fit("y ~ x", se="HC1").checks(se="classical").fetchall() == fit("y ~ x").checks().fetchall()


def test_latex_makes_no_ligature_of_a_name(fit):
    assert r"a-{}-b \textasciigrave{}c'{}'" in duckdb_lm.table({"a--b `c''": fit("y ~ x")}, "latex")
