"""`duckdb_lm.glm`: what it prints, draws, pickles, writes as SQL and refuses."""

import pickle
import sqlite3

import duckdb
import numpy as np
import pytest
from scipy.stats import halfnorm

import duckdb_lm
from duckdb_lm import LmError

TABLE = """
    CREATE TABLE visits AS
    SELECT i, i % 2 AS site, ['a', 'b', 'c'][i % 3 + 1] AS arm, sin(i) AS x, 1 + i % 4 AS days,
           sin(i * i) + x / 2 > 0 AS bought, (i * i % 7 + 3 + 2 * x)::INTEGER AS clicks
    FROM range(120) AS r(i)
"""


@pytest.fixture
def con():
    with duckdb.connect() as connection:
        yield connection.execute(TABLE)


def test_the_printed_summary(con):
    model = duckdb_lm.glm("bought ~ x + arm", "visits", "binomial", con=con)
    [summary] = model.summary().df().to_dict("records")
    text = repr(model)
    assert "glm(formula = bought ~ x + arm, family = binomial(link = logit))" in text
    assert "z value Pr(>|z|)" in text
    assert f"Null deviance: {summary['null_deviance']:.2f} on 119 degrees" in text
    assert f"Residual deviance: {summary['deviance']:.2f} on 116 degrees" in text
    assert "Pr(&gt;|z|)" in model._repr_html_()
    quasi = repr(duckdb_lm.glm("clicks ~ 0 + arm", "visits", "quasipoisson", cluster="days", con=con))
    for part in ("t value", "AIC: NA", "on 120 degrees", "clustered by days (4)"):
        assert part in quasi


def test_a_group_without_a_fit_says_why(con):
    data = "SELECT i % 3 AS g, x, CASE g WHEN 0 THEN bought::INT WHEN 1 THEN (x > 0)::INT ELSE 2 END AS y FROM visits"
    model = duckdb_lm.glm("y ~ x", data, "binomial", group_by="g", con=con)
    assert "separation" in repr(model) and "outside the family's range" in repr(model)
    assert "binomial (logit)" in duckdb_lm.table(model)
    assert len(model.plot(group=0).axes) == 4
    with pytest.raises(LmError, match="separated"):
        model.plot(group=1)
    scored = con.sql(f"WITH given AS ({data}) {model.to_sql('given')}").df()
    assert scored.predicted.notna().tolist() == (scored.g == 0).tolist()


def test_a_pickle_needs_no_rows(con):
    model = duckdb_lm.glm("clicks ~ x + offset(log(days))", "visits", "poisson", se="HC1", con=con)
    rows = con.table("visits").df()
    printed = repr(model)
    predicted = model.predict(rows).df()
    pickled = pickle.dumps(model)
    con.close()
    copy = pickle.loads(pickled)
    assert (repr(copy), copy.coef, copy.family, copy.link) == (printed, model.coef, "poisson", "log")
    assert copy.predict(rows).df().equals(predicted)
    assert "exp(" in copy.to_sql("visits")


def test_changed_rows_are_noticed(con):
    model = duckdb_lm.glm("bought ~ x", "visits", "binomial", con=con)
    assert len(model.residuals().fetchall()) == 120
    con.execute("UPDATE visits SET bought = NOT bought WHERE i = 5")
    with pytest.raises(LmError, match="other rows"):
        model.residuals()


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        ("bought ~ x + arm", "binomial", "logit"),
        ("bought ~ x * arm", "binomial", "cloglog"),
        ("clicks ~ x + offset(log(days))", "poisson", "log"),
        ("clicks ~ x + arm", "gamma", "inverse"),
        ("clicks ~ x", "poisson", "identity"),
    ],
)
def test_sql_gives_the_predictions_even_far_out(con, formula, family, link):
    model = duckdb_lm.glm(formula, "visits", family, link=link, group_by="site", con=con)
    con.execute(
        "CREATE TABLE later AS SELECT site, arm, days, unnest([x, -40, 40, -1e6, 1e6, NULL]) AS x "
        "FROM visits WHERE i < 6"
    )
    expected = model.predict("later").df().predicted.replace(np.inf, np.nan)
    np.testing.assert_allclose(con.sql(model.to_sql("later")).df().predicted, expected, rtol=1e-9)
    other = sqlite3.connect(":memory:")
    con.table("later").df().to_sql("later", other)
    found = [row[-1] for row in other.execute(model.to_sql("later", "sqlite"))]
    other.close()
    np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-9)


def test_probit_needs_the_error_function(con):
    model = duckdb_lm.glm("bought ~ x", "visits", "binomial", link="probit", con=con)
    assert "erfc(" in model.to_sql("visits", "postgres")
    with pytest.raises(LmError, match="error function"):
        model.to_sql("visits")


def test_the_diagnostic_panels(con):
    model = duckdb_lm.glm("clicks ~ x + arm", "visits", "quasipoisson", con=con)
    rows = model.residuals().df()
    spread = np.sqrt(model.summary().df().dispersion[0] * (1 - rows.leverage))
    standardised = rows.pearson_residual / spread
    expected = [
        (rows.linear_predictor, rows.pearson_residual),
        (halfnorm.ppf((np.arange(120) + 0.5) / 120), abs(rows.deviance_residual) / spread),
        (rows.linear_predictor, np.sqrt(abs(standardised))),
        (rows.leverage, standardised),
    ]
    for axes, columns in zip(model.plot().axes, expected, strict=True):
        np.testing.assert_allclose(np.sort(axes.collections[0].get_offsets(), axis=0).T, np.sort(columns), atol=1e-9)


def test_the_curve_is_of_the_mean(con):
    model = duckdb_lm.glm("bought ~ x", "visits", "binomial", con=con)
    x, mean = model.plot_fit("x").axes[0].lines[0].get_data()
    np.testing.assert_allclose(mean, 1 / (1 + np.exp(-model.coef["(Intercept)"] - model.coef["x"] * x)))
    assert model.plot_coefficients().axes[0].lines[0].get_xdata() == pytest.approx([model.coef["x"]])
    assert len(model.plot_residuals("i").axes) == 2


def test_beside_a_linear_model(con):
    linear = duckdb_lm.lm("clicks ~ x", "visits", con=con)
    counts = duckdb_lm.glm("clicks ~ x", "visits", "poisson", con=con)
    text = duckdb_lm.table([linear, counts])
    for part in ("poisson (log)", "R²", f"{counts.summary().df().aic[0]:.3f}", f"{counts.coef['x']:.3f}"):
        assert part in text
    larger = duckdb_lm.glm("clicks ~ x + arm", "visits", "poisson", link="log", con=con)
    assert counts.compare(larger).fetchall() == counts.compare("clicks ~ x + arm").fetchall()
    for method, other in ((linear.compare, counts), (linear.cv, counts), (counts.compare, linear)):
        with pytest.raises(LmError, match="same family"):
            method(other)
    with pytest.raises(LmError, match="merges, which a generalised"):
        linear.merge(counts)
    with pytest.raises(LmError, match="no HC3"):
        counts.coefficients(se="HC3")
    assert not any(hasattr(counts, name) for name in ("anova", "save", "update", "plot_added", "plot_means"))


def test_residuals_refuse_data_that_has_changed(con):
    con.execute("CREATE TABLE counts AS SELECT i, sin(i) AS x, i % 7 AS y FROM range(200) AS r(i)")
    fit = duckdb_lm.glm("y ~ x", "counts", "poisson", con=con)
    assert len(fit.residuals().fetchall()) == 200
    con.execute("UPDATE counts SET y = y + 1 WHERE i = 5")
    with pytest.raises(duckdb_lm.LmError, match="other rows"):
        fit.residuals()


def test_a_scale_inside_an_expression_keeps_its_constants(con):
    con.execute("CREATE TABLE scaled AS SELECT i AS x, hash(i) % 5 AS n FROM range(1, 41) r(i)")
    nested, plain = (
        duckdb_lm.glm(f"n ~ I({term}^2)", "scaled", "poisson", con=con).predict("SELECT 3 AS x").df().predicted[0]
        for term in ("scale(x)", "(x - 20.5)")
    )
    assert nested == pytest.approx(plain)
