"""A variable means in other rows, and in other parts of a merge, what it meant in the fit, or is refused."""

import duckdb
import pytest

import duckdb_lm
from duckdb_lm import LmError


@pytest.fixture
def tables(con):
    con.execute("""
        CREATE TABLE dated AS SELECT DATE '2024-03-01' + i::INT AS t, i AS x, i + sin(i) AS y FROM range(20) AS r(i);
        CREATE TABLE stamped AS SELECT * REPLACE (t::TIMESTAMP AS t) FROM dated;
        CREATE TABLE zoned AS SELECT * REPLACE (t::TIMESTAMPTZ AS t) FROM dated""")
    return con


@pytest.mark.parametrize(
    ("formula", "old", "new"),
    [
        ("y ~ as.numeric(t)", "dated", "stamped"),
        ("y ~ I(as.numeric(t) > 19790)", "dated", "stamped"),
        ("y ~ as.numeric(t - DATE '2024-01-01')", "dated", "stamped"),
        ("y ~ I(t.epoch() / 60)", "stamped", "zoned"),
        ("as.numeric(t) ~ y", "dated", "stamped"),
    ],
)
def test_a_stored_model_refuses_a_count_of_another_type_of_time(tables, formula, old, new):
    tables.execute(f"CREATE TABLE parts AS FROM lm_fit(?, '{old}')", [formula])
    with pytest.raises(duckdb.Error, match=r"was .* in the fit, but here it is"):
        tables.execute(f"FROM lm_residuals(?, '{new}', models := 'parts')", [formula]).fetchall()
    with pytest.raises(LmError, match=r"was .* in the fit, but here it is"):
        duckdb_lm.load("parts", formula, con=tables).residuals(new)
    tables.execute(f"INSERT INTO parts FROM lm_fit(?, '{new}')", [formula])
    with pytest.raises(duckdb.Error, match=r"whose argument is .* in one and"):
        tables.sql("FROM lm_merge(parts)").fetchall()


def test_the_epoch_of_a_date_is_that_of_its_midnight(tables):
    tables.execute("CREATE TABLE parts AS FROM lm_fit('y ~ epoch(t)', dated)")
    query = "SELECT predicted FROM lm_predict('y ~ epoch(t)', newdata := {}, models := parts)"
    assert tables.sql(query.format("stamped")).fetchall() == tables.sql(query.format("dated")).fetchall()


@pytest.mark.parametrize("term", ["I(x - avg(x) OVER ())", "row_number() OVER (ORDER BY t)"])
@pytest.mark.parametrize("method", ["residuals", "model_matrix"])
def test_a_window_over_all_rows_is_refused_for_other_rows(tables, term, method):
    model = duckdb_lm.lm(f"y ~ {term}", "dated", con=tables)
    assert len(getattr(model, method)().fetchall()) == 20
    with pytest.raises(LmError, match="over other rows"):
        getattr(model, method)("FROM dated WHERE x > 9")
    tables.execute(f"CREATE TABLE parts AS FROM lm_fit('y ~ {term}', dated)")
    with pytest.raises(duckdb.Error, match="over other rows"):
        tables.sql(f"FROM lm_{method}('y ~ {term}', 'FROM dated WHERE x > 9', models := parts)").fetchall()


def test_the_number_of_an_enum_must_be_spelt_out(con):
    con.execute("CREATE TABLE doses AS SELECT unnest(['50', '5'])::ENUM('5', '20', '50') AS dose")
    with pytest.raises(duckdb.Error, match=r"I\(enum_code\(dose\) \+ 1\).*as.numeric\(as.character\(dose\)\)"):
        con.sql("FROM lm_model_matrix('~ as.numeric(dose)', doses)").fetchall()
    query = "SELECT value FROM lm_model_matrix('~ 0 + {}', doses)"
    assert con.sql(query.format("I(enum_code(dose) + 1)")).fetchall() == [(3,), (1,)]
    assert con.sql(query.format("as.numeric(as.character(dose))")).fetchall() == [(50,), (5,)]


def test_rows_of_weight_zero_are_in_the_means_of_columns(con):
    con.execute("""
        CREATE TABLE weighed AS
        SELECT unnest([1, 2, 3, 4, 5, 6, 7, 100]) AS x, unnest([1, 3, 2, 5, 4, 7, 6, 9]) AS y,
               unnest(['a', 'b', 'a', 'b', 'a', 'b', 'a', 'b']) AS g, unnest([1, 2, 1, 1, 3, 1, 1, 0]) AS w;
        CREATE TABLE parts AS FROM lm_fit('y ~ x + g', weighed, weights := w, group_by := w);
        CREATE TABLE pooled AS FROM lm_merge(parts)""")
    from_emmeans = pytest.approx([13.96392, 15.71134], rel=1e-6)
    for call in ("lm_means('y ~ x + g', weighed, g, weights := w)", "lm_means(models := pooled, factors := g)"):
        assert [estimate for (estimate,) in con.sql(f"SELECT estimate FROM {call}").fetchall()] == from_emmeans


@pytest.mark.parametrize(("old", "new"), [("dated", "stamped"), ("stamped", "dated")])
@pytest.mark.parametrize("formula", ["y ~ t", "y ~ poly(t, 2)", "t ~ y"])
def test_a_date_is_its_midnight(tables, formula, old, new):
    tables.execute(f"CREATE TABLE parts AS FROM lm_fit('{formula}', '{old}')")
    query = f"SELECT residual FROM lm_residuals('{formula}', ?, models := 'parts')"
    assert tables.execute(query, [new]).fetchall() == tables.execute(query, [old]).fetchall()


def test_noon_lies_between_two_dates(tables):
    fit = duckdb_lm.lm("x ~ t", "dated", con=tables)
    assert fit.predict("SELECT TIMESTAMP '2024-03-04 12:00' AS t").df().predicted[0] == pytest.approx(3.5)
