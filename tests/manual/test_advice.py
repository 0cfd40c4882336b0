"""The queries of docs/recipes.md, on data less tidy than the page's."""

import re
from pathlib import Path

import numpy as np
import statsmodels.formula.api as smf
from pytest import approx

PAGE = (Path(__file__).parents[2] / "docs" / "recipes.md").read_text(encoding="utf-8")


def recipe(con, heading):
    """The statements of the first SQL block under the heading."""
    return con.extract_statements(re.search(rf"## {heading}.*?```sql\n(.*?)```", PAGE, re.DOTALL)[1])


def make_sales(con, change):
    for statement in (*recipe(con, "Elasticities"), change):
        con.execute(statement)
    return con.table("sales").df()


def test_holm_is_rs_with_ties_and_missing_p_values(con):
    con.execute(
        "CREATE TABLE tests AS SELECT unnest(range(8)) AS metric, 'arm' AS term, 0 AS estimate, unnest(?) AS p_value",
        [[0.01, None, 0.04, 0.03, 0.03, 0.6, None, 0.7]],
    )
    found = con.execute(recipe(con, "An A/B test")[-1]).df().sort_values("metric").p_holm
    # R 4.5: p.adjust(c(0.01, NA, 0.04, 0.03, 0.03, 0.6, NA, 0.7), "holm")
    assert list(found) == approx([0.06, np.nan, 0.15, 0.15, 0.15, 1, np.nan, 1], nan_ok=True)


def test_cuped_keeps_users_with_no_earlier_value_and_a_metric_of_one_arm_keeps_its_row(con):
    users, tests, _ = recipe(con, "An A/B test")
    con.execute(users)
    con.execute("UPDATE users SET revenue = revenue + 5 WHERE arm = 'treated' AND pre_revenue IS NULL")
    con.execute("UPDATE users SET returns = NULL WHERE arm = 'control'")
    con.execute(tests)
    found = con.table("tests").df().set_index("metric")
    other = smf.ols("revenue ~ arm + pre_revenue.fillna(7) + pre_revenue.isna()", con.table("users").df())
    fit = other.fit(cov_type="HC1", use_t=True)
    assert fit.nobs == 2000
    assert found.estimate["revenue"] == approx(fit.params["arm[T.treated]"])
    assert found.p_value["revenue"] == approx(fit.pvalues["arm[T.treated]"], abs=0, rel=1e-6)
    assert np.isnan(found.p_value["returns"])


def test_a_total_counts_a_null_region_once_and_does_not_compare_products(con):
    sales = make_sales(con, "UPDATE sales SET region = if(id % 7 = 0, NULL, region), price = price * (1 + sku)")
    *_, n_obs, elasticity = con.execute(recipe(con, "Totals")[0]).fetchall()[-1]
    assert n_obs == len(sales)
    expected = smf.ols("np.log(units) ~ np.log(price) + C(sku)", sales).fit().params["np.log(price)"]
    assert elasticity == approx(expected, abs=0.005)


def test_the_holdout_counts_rows_that_it_cannot_score(con):
    make_sales(con, "UPDATE sales SET sku = if(id = 5, 9, sku), price = if(id = 10, NULL, price)")
    assert con.execute(recipe(con, "A holdout")[0]).fetchall()[0][0] == 2
