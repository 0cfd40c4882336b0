"""poly() and scale(), which learn constants from each group's rows."""

from functools import partial

import duckdb
import numpy as np
import pytest
from reference import COEFFICIENTS, Ols, close, design, load, numbers, sample

import duckdb_lm
from duckdb_lm.state.learnt.polynomials import Scale
from duckdb_lm.state.learnt.table import TRANSFORMS


def polynomials(x, degree, at):
    """Orthonormal on x, with positive leading coefficients."""
    _, r = np.linalg.qr(np.vander(x - x.mean(), degree + 1, increasing=True))
    return (np.vander(at - x.mean(), degree + 1, increasing=True) @ np.linalg.inv(r) * np.sign(np.diag(r)))[:, 1:]


@pytest.mark.parametrize("n", [120, 30_000])
def test_constants_are_learnt_for_each_group_and_kept(con, n):
    data, new = load(con, sample(n).eval("u = u + 10 * g")), load(con, sample(20, seed=1), "fresh")
    arguments, tables, predicted = "'y ~ poly(u, 3) + scale(x) * a', d, group_by := g, weights := w", [], new.y * 0

    def columns(rows, part):
        rows = rows.assign(x=(rows.x - part.x.mean()) / part.x.std())
        return np.hstack([design(rows, "1"), polynomials(part.u, 3, rows.u), design(rows, "x a x:a", part)])

    for g, part in data.groupby("g"):
        fit = Ols(columns(part, part), part.y, part.w)
        tables.append(fit.table())
        predicted[new.g == g] = columns(new[new.g == g], part) @ fit.beta
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm({arguments})"), np.vstack(tables), 1e-7)
    close(numbers(con, f"SELECT predicted FROM lm_predict({arguments}, newdata := fresh)"), predicted, 1e-7)


def test_scale_learns_before_incomplete_rows_are_dropped(con):
    data = load(con, sample(100, holes=True))
    used = data.assign(x=(data.x - data.x.mean()) / data.x.std()).dropna(subset=["x", "y"])
    close(numbers(con, "SELECT estimate FROM lm('y ~ scale(x)', d)"), Ols(design(used, "1 x"), used.y).beta)


def test_polynomials_far_from_zero(con):
    data = load(con, sample(50).eval("t = i + 1700000000"))
    x = np.hstack([design(data, "1"), polynomials(data.i, 4, data.i)])
    close(numbers(con, f"SELECT {COEFFICIENTS} FROM lm('y ~ poly(t, 4)', d)"), Ols(x, data.y).table())


def test_too_few_distinct_values(con):
    load(con, sample(90).eval("k = c % (2 + g)"))
    found = numbers(con, "SELECT rank FROM lm_summary('y ~ poly(k, 3)', d, group_by := g)")
    close(found, [np.nan, np.nan, 4])
    with pytest.raises(duckdb.Error, match="distinct values"):
        con.sql("FROM lm('y ~ poly(k, 4)', d)").fetchall()


def test_prediction_when_there_are_no_groups(con):
    load(con, sample(5))
    call = "lm_predict('y ~ poly(x, 2)', 'FROM d LIMIT 0', newdata := d, group_by := g)"
    assert con.sql(f"SELECT predicted FROM {call}").fetchall() == [(None,)] * 5


@pytest.mark.parametrize(
    "terms",
    ["scale(x) + I(scale(x)^2)", "poly(scale(x), 2)", "x + I(scale(x, center = 1)^2)", "x + I(scale(x, scale = 2)^2)"],
)
@pytest.mark.parametrize("keys", [[], ["g"], ["odd", "day"]])
def test_scale_inside_an_expression_keeps_its_constants(con, terms, keys):
    load(con, sample(120), "old")
    load(con, sample(15, seed=1).eval("x = 3 * x + 4"), "young")
    columns = """*, ['it''s, "a" \\]', '', NULL][g + 1] AS odd, DATE '2024-01-01' + g::INTEGER AS day"""
    con.execute(f"CREATE TABLE past AS SELECT {columns} FROM old; CREATE TABLE fresh AS SELECT {columns} FROM young")
    formula, by = f"y ~ {terms}", f"group_by := {keys}"
    expected = numbers(con, f"SELECT predicted FROM lm_predict('y ~ x + I(x^2)', past, newdata := fresh, {by})")
    assert np.isfinite(expected).all()
    con.execute(f"CREATE TABLE kept AS FROM lm_fit('{formula}', past, {by})")
    for origin in ("past", "models := kept"):
        close(
            numbers(con, f"SELECT predicted FROM lm_predict('{formula}', {origin}, newdata := fresh, {by})"), expected
        )
    found = numbers(con, f"SELECT fitted FROM lm_residuals('{formula}', fresh, models := kept, {by})")
    close(found, expected)
    for fit in (duckdb_lm.lm(formula, "past", group_by=keys, con=con), duckdb_lm.load("kept", formula, con=con)):
        close(fit.predict("fresh").df().predicted.to_numpy(), expected)
        close(fit.residuals("fresh").df().fitted.to_numpy(), expected)


@pytest.mark.parametrize(
    "term", ["I(x - avg(x) OVER ())", "row_number() OVER (ORDER BY i)", "sum(x) OVER (ORDER BY i)"]
)
def test_a_window_over_all_the_rows_is_refused_for_new_ones(con, term):
    load(con, sample(40))
    formula = f"y ~ {term}"
    con.execute(f"CREATE TABLE kept AS FROM lm_fit('{formula}', d)")
    for origin in ("d", "models := kept"):
        with pytest.raises(duckdb.Error, match="over newdata"):
            con.sql(f"FROM lm_predict('{formula}', {origin}, newdata := 'FROM d LIMIT 3')").fetchall()
    fit = duckdb_lm.lm(formula, "d", con=con)
    with pytest.raises(duckdb_lm.LmError, match="over newdata"):
        fit.predict("FROM d LIMIT 3")
    close(fit.predict().df().predicted.to_numpy(), fit.residuals().df().fitted.to_numpy())


class Farthest:
    nbytes = 0

    def __init__(self, centres):
        self.centres = centres
        self.largest = np.zeros(len(centres))

    def add(self, x, group, groups):
        np.maximum.at(self.largest, group, np.abs(x - self.centres[group]))

    def merge(self, other, group_of, groups):
        np.maximum.at(self.largest, group_of, other.largest)


class Shrunk(Scale):
    """x over its largest distance from its mean, which takes two passes to learn."""

    function = "shrunk"
    passes = 2

    def learn(self):
        records = yield from super().learn()
        records[:, 5] = (yield partial(Farthest, records[:, 1] + records[:, 2])).largest
        return records

    def apply(self, x, records):
        return [x / records[:, 5]]


@pytest.mark.parametrize("passes", [2, None])
def test_a_new_term_is_one_entry_and_may_take_several_passes(con, monkeypatch, passes):
    monkeypatch.setattr(Shrunk, "passes", passes)
    monkeypatch.setitem(TRANSFORMS, Shrunk.function, Shrunk)
    data = load(con, sample(200))
    expected = []
    for _, part in data.groupby("g"):
        shrunk = part.x / (part.x - part.x.mean()).abs().max()
        expected += list(Ols(np.column_stack([design(part, "1"), shrunk, polynomials(part.u, 2, part.u)]), part.y).beta)
    close(numbers(con, "SELECT estimate FROM lm('y ~ shrunk(x) + poly(u, 2)', d, group_by := g)"), expected)
