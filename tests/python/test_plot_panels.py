"""Plots of panels, event studies and unequal levels show what their captions say."""

import matplotlib
import numpy as np
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from pytest import approx

import duckdb_lm
from duckdb_lm import LmError

matplotlib.use("Agg")


@pytest.fixture
def fit(con):
    con.execute("""
        CREATE TABLE panel AS
        SELECT i // 6 AS id, i % 6 AS t, i % 2 AS g, ['a', 'b'][1 + id % 2] AS kind, id % 3 AS size, cos(i * 2.1) AS z,
               id + sin(i * 1.3) AS x, 2 * x - 5 * id + z + x * (id % 2) + sin(i * i) AS y
        FROM range(60) AS r(i)""")
    yield lambda formula, data="panel", **options: duckdb_lm.lm(formula, data, con=con, **options)
    pyplot.close("all")


@pytest.mark.parametrize(
    ("absorbed", "dummies"), [("id", "C(id)"), ("id + t", "C(id) + C(t)"), ("id^g", "C(I(10 * id + g))")]
)
def test_the_curve_of_a_panel_is_the_average_units(con, fit, absorbed, dummies):
    (axes,) = fit(f"y ~ x + z | {absorbed}", cluster="id").plot_fit("x").axes
    rows = con.table("panel").df()
    other = smf.ols(f"y ~ x + z + {dummies}", rows).fit()

    def average(x):
        return other.params["x"] * (x - rows["x"].mean()) + rows["y"].mean()

    x, y = axes.lines[0].get_data()
    [points] = (np.asarray(each.get_offsets()) for each in axes.collections)
    assert y == approx(average(x))
    assert np.sort(points[:, 1]) == approx(np.sort(average(rows["x"]) + other.resid))
    assert "average unit" in axes.get_title() and "band" not in axes.get_title()


def test_levels_that_are_constant_within_units_each_have_a_curve(con, fit):
    (axes,) = fit("y ~ x * kind + size | id").plot_fit("x", by="kind").axes
    rows = con.table("panel").df()
    slopes = smf.ols("y ~ x:kind + C(id)", rows).fit().params
    for line, (kind, own) in zip(axes.lines, rows.groupby("kind"), strict=True):
        x, y = line.get_data()
        assert y == approx(slopes[f"x:kind[{kind}]"] * (x - own["x"].mean()) + own["y"].mean())


def test_a_band_is_promised_only_where_one_is_drawn(fit):
    for se, has_band in (("classical", True), ("HC1", False)):
        (axes,) = fit("y ~ x | kind", se=se).plot_fit("x", by="kind").axes
        assert ("band" in axes.get_title()) == has_band == (len(axes.collections) == 4)
    with pytest.raises(LmError, match="no band"):
        fit("y ~ x | id").plot_fit("x", level=0.9)
    with pytest.raises(LmError, match="no curve"):
        fit("y ~ x + size | id").plot_fit("size")


def test_the_largest_level_is_not_the_faintest(fit):
    data = "SELECT if(i % 50 = 0, 'few', 'many') AS f, sin(i) AS x, x + cos(i * 1.7) AS y FROM range(40000) AS r(i)"
    few, many = fit("y ~ x + f", data).plot_fit("x", by="f").axes[0].collections[::2]
    assert many.get_alpha().min() >= few.get_alpha().max()


@pytest.mark.parametrize("code", [-1000, 9999])
@pytest.mark.parametrize("is_reference", [True, False])
def test_a_far_code_does_not_stretch_an_event_study(fit, code, is_reference):
    data = f"SELECT y, if(id < 3, {code}, t - 2) AS period FROM panel"
    model = fit(f"y ~ i(period, ref = {f'c(-1, {code})' if is_reference else -1})", data)
    (axes,) = model.plot_coefficients().axes
    low, high = axes.get_xlim()
    assert -5 < low < -2 and 3 < high < 6
    assert (str(code) in axes.get_xlabel()) == is_reference
    names = {text.get_position()[0]: text.get_text() for text in axes.get_xticklabels()}
    [estimates] = (line.get_xydata() for line in axes.lines if line.get_label() == "estimate")
    assert {f"period::{names[x]}": y for x, y in estimates} | {"(Intercept)": model.coef["(Intercept)"]} == model.coef
