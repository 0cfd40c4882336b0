"""Splines, cut(), listed levels and coding matrices. Reference values are from R 4.5."""

import duckdb
import numpy as np
import pytest
from pytest import approx

import duckdb_lm
from duckdb_lm.formula.tokens import tokenize
from duckdb_lm.state.learnt import quantiles
from duckdb_lm.state.learnt.table import TRANSFORMS

X = [1, 1, 1, 1, 1, 2, 3.5, 4, 6, 7, 9, 12, 13, 20]
FROM_R = [
    (
        "ns(x, df = 4)",
        [0.3441763081, 1.995616152, 1.640356106, 5.555524434, 7.265495605],
        [-1.115127251, 2.067489493, 10.9283854],
    ),
    ("ns(x, 1)", [0.3499407973, 8.268693421], [-0.6968545424, 1.745667917, 8.724303515]),
    ("ns(x, 2)", [0.5127626343, 5.55946327, 6.397384914], [-0.1949749565, 1.539095484, 9.692186425]),
    (
        "0 + ns(x, df = 3, intercept = TRUE)",
        [1.839742672, 5.819383303, 7.046431504],
        [-0.1949749565, 1.539095484, 9.692186425],
    ),
    (
        "bs(x, df = 6)",
        [0.3685656633, -0.7142517479, -0.1495263824, 3.486710507, -2.137917156, 10.2420068, 7.290701032],
        [712.1165356, 2.466415871, -4.506402627],
    ),
    (
        "bs(x, df = 4, degree = 2, Boundary.knots = c(2, 15))",
        [1.140116577, 0.9300906087, 0.5808946672, 2.341576909, 3.935322169],
        [-4.073676326, 1.893253933, 10.8867723],
    ),
    (
        "ns(x, knots = c(4, 8), Boundary.knots = c(2, 15))",
        [0.912277438, 0.32860828, 4.204703405, 3.372667243],
        [-1.463420412, 2.157734497, 10.65602026],
    ),
]


@pytest.fixture
def db(con):
    con.execute(f"CREATE TABLE t AS SELECT {X}[i]::DOUBLE x, sin(i) + x / 3 y, i % 3 k FROM range(1, 15) r(i)")
    con.execute("CREATE TABLE fresh AS SELECT unnest([-2, 5, 25]) x")
    return con


def column(db, query):
    return [row[0] for row in db.execute(query).fetchall()]


def learnt(learning, x, group):
    """Each pass has two tallies, which are merged."""
    passes = 0
    groups = int(group.max()) + 1
    tally = None
    try:
        while True:
            start = learning.send(tally)
            tally, other = start(), start()
            tally.add(x[:5], group[:5], groups)
            other.add(x[5:], group[5:], groups)
            tally.merge(other, np.arange(groups), groups)
            passes += 1
    except StopIteration as finished:
        return finished.value, passes


@pytest.mark.parametrize(("term", "estimates", "predictions"), FROM_R)
def test_splines_match_r(db, term, estimates, predictions):
    assert column(db, f"SELECT estimate FROM lm('y ~ {term}', t)") == approx(estimates)
    db.execute(f"CREATE TABLE m AS FROM lm_fit('y ~ {term}', t)")
    query = f"SELECT predicted FROM lm_predict('y ~ {term}', models := 'm', newdata := 'fresh')"
    assert column(db, query) == approx(predictions)


def test_knots_found_in_several_passes_are_the_same(db, monkeypatch):
    db.execute("CREATE TABLE big AS SELECT i % 2 g, exp(3 * sin(i)) x, cos(i) + sqrt(x) y FROM range(3000) r(i)")
    query = "SELECT estimate FROM lm('y ~ ns(x, 4)', big, group_by := 'g', se := 'HC1')"
    expected = column(db, query)
    monkeypatch.setattr(quantiles, "MOST_KEPT", 0)
    assert column(db, query) == approx(expected, rel=1e-10)


@pytest.mark.parametrize("shape", [lambda z: z, np.round, lambda z: np.sign(z) * np.exp(150 * z)])
def test_quantiles_are_exact(monkeypatch, shape):
    monkeypatch.setattr(quantiles, "MOST_KEPT", 0)
    x = shape(np.random.default_rng(1).normal(size=9000))
    group = (np.arange(9000) % 3).astype(np.int32)
    probabilities = np.array([0.25, 0.5, 0.75])
    records, passes = learnt(quantiles.learn(probabilities, -np.inf, np.inf), x, group)
    assert 1 < passes < 6
    for g in range(3):
        assert records[g, 3:] == approx(np.quantile(x[group == g], probabilities), rel=1e-13)


@pytest.mark.parametrize("term", ["poly(x, 4)", "poly(x, 2, raw = TRUE)", "scale(x)", "ns(x, 4)", "bs(x, 6)"])
def test_sql_gives_the_columns(db, term):
    transform = TRANSFORMS[term.split("(")[0]].read(tokenize(term))[1]
    records = learnt(transform.learn(), np.array(X), np.zeros(14, np.int32))[0] if transform.is_learnt else None
    x = np.arange(-3.0, 26)
    sql = transform.sql("i::DOUBLE", None if records is None else records[0])
    found = db.execute(f"SELECT {', '.join(sql)} FROM range(-3, 26) r(i)").fetchall()
    assert np.array(found) == approx(np.column_stack(transform.apply(x, records)), rel=1e-8, abs=1e-10)


@pytest.mark.parametrize(
    ("term", "labels", "rows"),
    [
        ("cut(x, c(1, 4, 13))", ["(1,4]", "(4,13]"], 8),
        ("cut(x, c(1, 4, 13), right = FALSE, include.lowest = TRUE)", ["[1,4)", "[4,13]"], 13),
        ("cut(x, c(-Inf, 4, Inf))", ["(-Inf,4]", "(4, Inf]"], 14),
        ("cut(x, c(0, 4, 30), labels = c($$lo'w$$, $$high$$))", ["lo'w", "high"], 14),
        ("factor(k, levels = c(2, 0, 7))", ["2", "0"], 9),
    ],
)
def test_listed_levels(db, term, labels, rows):
    formula = f"y ~ 0 + {term}".replace("'", "''")
    assert column(db, f"SELECT term FROM lm('{formula}', t)") == [term + label for label in labels]
    assert column(db, f"SELECT n_obs FROM lm_summary('{formula}', t)") == [rows]


def test_means_of_a_spline_are_at_the_mean(db):
    formula = "y ~ ns(x, 3) + factor(k, levels = 2:0)"
    db.execute("CREATE TABLE grid AS SELECT unnest([2, 1, 0]) k, (SELECT avg(x) FROM t) x")
    expected = column(db, f"SELECT predicted FROM lm_predict('{formula}', t, newdata := 'grid')")
    assert column(db, f"SELECT estimate FROM lm_means('{formula}', t, 'k')") == approx(expected)


def test_coding_matrix(db):
    expected = column(db, "SELECT estimate FROM lm('y ~ factor(k)', t, contrasts := 'helmert')")
    matrix = [[-1, -1], [1, -1], [0, 2]]
    db.execute(f"CREATE TABLE m AS FROM lm_fit('y ~ factor(k)', t, contrasts := {{k: {matrix}}})")
    assert column(db, "SELECT estimate FROM lm(models := 'm')") == approx(expected)
    model = duckdb_lm.lm("y ~ factor(k)", "t", contrasts={"k": np.array(matrix)}, con=db)
    assert model.coefficients().to_arrow_table()["estimate"].to_pylist() == approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("lm('y ~ cut(x, 3)', t)", "breaks themselves"),
        ("lm('y ~ bs(x, 2)', t)", "from 3 to"),
        ("lm('y ~ ns(x, knots = 50)', t)", "not inside the range"),
        ("lm('y ~ factor(k)', t, contrasts := {k: [[1], [0], [-1]]})", "3 by 1"),
        ("lm('y ~ factor(k)', t, contrasts := {k: [[1], [-1]]})", "has 3 levels"),
    ],
)
def test_refusals(db, call, message):
    with pytest.raises(duckdb.Error, match=message):
        db.execute(f"FROM {call}").fetchall()


def test_indicators_and_arithmetic_have_different_keys():
    assert tokenize("y ~ i(x)").key != tokenize("y ~ I(x)").key
