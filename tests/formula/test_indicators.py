"""i() has fixest's names and omitted levels, and the estimates of the same columns written out."""

import numpy as np
import pytest

import duckdb_lm
from duckdb_lm.model.fit import NOT_CONVERGED


@pytest.fixture(scope="module")
def db():
    con = duckdb_lm.connect()
    con.execute("""CREATE TABLE p AS SELECT n, n % 4 - 1 AS f, ['a', 'b'][1 + n // 4 % 2] AS g, n % 5 AS h,
        n % 7 AS k, n % 3 = 0 AS b, sin(n) AS x, cos(3 * n) + x * f + f AS y, (f / 2)::DECIMAL(4, 2) AS q
        FROM range(200) AS r(n)""")
    return con


def fit(db, formula, data="p", **options):
    return duckdb_lm.lm(formula, data, con=db, **options)


def estimates(model):
    return dict(model.coefficients().project("term, estimate").fetchall())


def dummies(levels, times="1"):
    return " + ".join(f"I((f = {level})::INT * {times})" for level in levels)


CELLS = [(f, g) for f in (-1, 0, 1, 2) for g in "ab"]


def crossed(cells):
    names = " ".join(f"f::{f}:g::{g}" for f, g in cells)
    return names, " + ".join(f"I((f = {f} AND g = '{g}')::INT)" for f, g in cells)


@pytest.mark.parametrize(
    ("written", "names", "by_hand"),
    [
        ("i(f)", "f::0 f::1 f::2", "factor(f)"),
        ("0 + i(f)", "f::-1 f::0 f::1 f::2", "0 + factor(f)"),
        ("0 + i(f) + i(g)", "f::-1 f::0 f::1 f::2 g::b", "0 + factor(f) + g"),
        ("0 + i(f, ref = 1)", "f::-1 f::0 f::2", "0 + " + dummies([-1, 0, 2])),
        ("i(f, 0) | h", "f::-1 f::1 f::2", dummies([-1, 1, 2]) + " | h"),
        ("i(f, ref = 0:1)", "f::-1 f::2", dummies([-1, 2])),
        ("i(q, ref = 0.5)", "q::-0.5 q::0 q::1", dummies([-1, 0, 2])),
        ("i(g, ref = 'b') + I(x)", "g::a I(x)", "I(g = 'a') + x"),
        ("i(f, x) + k", "f::-1:x f::0:x f::1:x f::2:x k", dummies([-1, 0, 1, 2], "x") + " + k"),
        ("i(f, x, ref = TRUE)", "f::0:x f::1:x f::2:x", dummies([0, 1, 2], "x")),
        ("i(f, b, ref = c(-1, 0)) | h + k", "f::1:b f::2:b", dummies([1, 2], "b::INT") + " | h + k"),
        ("x + i(f, g)", "x " + crossed(CELLS[1:])[0], "x + " + crossed(CELLS[1:])[1]),
        ("0 + i(f, g)", crossed(CELLS)[0], "0 + " + crossed(CELLS)[1]),
        ("i(f, g, ref = -1)", *crossed(CELLS[2:])),
        ("k | x ~ i(f)", "x k", "k | x ~ factor(f)"),
        ("x | h | i(b) ~ i(f, k)", "b::TRUE x", "x | h | b ~ " + dummies([-1, 0, 1, 2], "k")),
    ],
)
def test_names_estimates_and_predictions(db, written, names, by_hand):
    model = fit(db, f"y ~ {written}")
    other = fit(db, f"y ~ {by_hand}")
    found = estimates(model)
    assert [name for name in found if name != "(Intercept)"] == names.split()
    assert list(found.values()) == pytest.approx(list(estimates(other).values()))
    ours, theirs = (each.predict("FROM p LIMIT 9").project("predicted").fetchall() for each in (model, other))
    assert np.array(ours) == pytest.approx(np.array(theirs))


@pytest.mark.parametrize("formula", ["y ~ i(f, b, ref = c(0, 2)) | h", "y ~ x + i(f, g)", "y ~ k | x ~ i(f, ref = 2)"])
def test_parts_that_lack_a_reference_merge(db, formula):
    db.execute("CREATE OR REPLACE TABLE parts AS FROM lm_fit($1, p, group_by := f)", [formula])
    db.execute("CREATE OR REPLACE TABLE whole AS FROM lm_merge(parts)")
    merged = dict(db.sql("SELECT term, estimate FROM lm(models := whole)").fetchall())
    assert merged == pytest.approx(estimates(fit(db, formula)))


def test_a_group_that_lacks_a_reference(db):
    rows = "FROM p WHERE g = 'a' OR f <> 0"
    slopes = fit(db, "y ~ 0 + i(f, x, ref = c(0, 1))", rows, group_by="g").coefficients()
    assert slopes.filter("g = 'b'").project("term").fetchall() == [("f::-1:x",), ("f::2:x",)]
    levels = fit(db, "y ~ i(f, ref = 0)", rows, group_by="g").coefficients()
    names = ("(Intercept)", "f::-1", "f::1", "f::2")
    assert levels.filter("g = 'b'").project("term, estimate").fetchall() == [(name, None) for name in names]


def test_a_term_with_only_references_has_no_estimate(db):
    assert estimates(fit(db, "y ~ x + i(g, ref = c('a', 'b'))"))["g::"] is None


def test_anova_and_hypothesis_agree(db):
    model = fit(db, "y ~ k + i(f, x, ref = c(0, 1))")
    [(f,)] = model.hypothesis(["f::-1:x = 0", "f::2:x"]).project("f_value").limit(1).fetchall()
    for kind in (1, 2, 3):
        row = model.anova(type=kind).project("term, df, f_value").fetchall()[1]
        assert row == ("i(f, x, ref = c(0, 1))", 2, pytest.approx(f))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("i(f, ref = 9)", "no level 9"),
        ("i(f, x, ref = c(0, 9))", "no level 9"),
        ("i(f, keep = 1)", "takes: factor_var, var, ref"),
        ("i(f, ref = k)", "ref takes levels"),
        ("i(f, ref = c())", "ref takes levels"),
        ("i(f) * x", "interaction"),
        ("x | i(f)", "factor to absorb"),
        ("i(f, poly(x, 2))", "single variables"),
    ],
)
def test_refusals(db, written, message):
    with pytest.raises(duckdb_lm.LmError, match=message):
        estimates(fit(db, f"y ~ {written}"))


def test_means_are_refused(db):
    with pytest.raises(duckdb_lm.LmError, match="factor"):
        fit(db, "y ~ i(f) + i(f, x)").means("f").fetchall()


def test_the_event_study_has_its_reference_at_zero(db):
    model = fit(db, "y ~ x + i(f, b, ref = 0) | h + k")
    lines = {line.get_label(): line.get_xydata().tolist() for line in model.plot_coefficients().axes[0].lines}
    assert lines["reference"] == [[0, 0]]
    assert lines["estimate"] == [[f, estimates(model)[f"f::{f}:b"]] for f in (-1, 1, 2)]
    assert len(fit(db, "y ~ i(f)", group_by="g").plot_coefficients(se="HC1").axes) == 2


def test_summary_and_plot_of_a_panel_with_instruments(db):
    model = fit(db, "y ~ b | h + k^g | x ~ i(f)")
    text = str(model)
    assert "Absorbed: h (5 levels), k^g (14 levels)\nInstrumented: x\nInstruments: i(f)" in text
    assert "F-statistic (Wald)" in text
    assert "on 2 and 180 DF" in text
    assert [axes.get_title() for axes in model.plot().axes] == ["Residuals vs Fitted", "Normal Q-Q"]


def test_summary_of_groups_counts_their_own_levels_and_says_which_did_not_converge(db):
    model = fit(db, "y ~ x | h + k", "FROM p WHERE g = 'b' OR h < 3", group_by="g")
    assert "h (3 levels), k (7 levels)" in str(model).split("g = b")[0]
    assert "h (5 levels), k (7 levels)" in str(model).split("g = b")[1]
    [part] = model._backend.fit.parts
    part.status[:] = NOT_CONVERGED
    part.is_fitted[:] = False
    assert str(model).count("did not converge") == 2


def test_the_never_treated_may_have_an_infinite_period(con):
    rows = "SELECT [-1, 0, 'inf'::DOUBLE][1 + range % 3] AS period, 1 + 4 * (period = 0)::INT AS y FROM range(9)"
    found = con.execute("SELECT term, estimate FROM lm('y ~ i(period, ref = c(-1, Inf))', ?)", [rows]).fetchall()
    assert dict(found) == pytest.approx({"(Intercept)": 1, "period::0": 4})
