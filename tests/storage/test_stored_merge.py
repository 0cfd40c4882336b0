"""Any split of the rows, merged in any order, equals the whole fit. What cannot be exact is refused."""

import numpy as np
import pandas as pd
import pytest

import duckdb_lm
from duckdb_lm.model import compaction

FACTORS = {
    "VARCHAR": "['pear', '', 'Äpfel', 'fig'][k + 1]",
    "NOCASE": "['a', 'B', 'c', 'D'][k + 1] COLLATE nocase",
    "ENUM": "['lo', 'mid', 'hi', 'top'][k + 1]::ENUM('lo', 'unused', 'mid', 'hi', 'top')",
    "UUID": "md5(k::VARCHAR)::UUID",
    "BOOLEAN": "k > 1",
    "INTEGER": "(k * 7 - 9)::INTEGER",
    "UBIGINT": "(18446744073709551615 - k * 7)::UBIGINT",
    "HUGEINT": "(k - 2)::HUGEINT * 100000000000000000000",
    "FLOAT": "(k / 10)::FLOAT",
    "DOUBLE": "k / 3 - 0.5",
    "DECIMAL": "(k * 4.25)::DECIMAL(9, 2)",
    "WIDE_DECIMAL": "(k * 4.25)::DECIMAL(30, 2)",
    "DATE": "DATE '1969-12-30' + k::INTEGER",
    "TIME": "TIME '08:00' + to_hours(k)",
    "TIMESTAMP": "TIMESTAMP '2025-01-01' + to_hours(k)",
    "TIMESTAMPTZ": "TIMESTAMPTZ '2025-01-01 00:00+00' + to_hours(k)",
    "INTERVAL": "to_days(k * 9)",
}


def make_rows(con, seed, n=400):
    """Parts are of uneven size, and each sees only some values of k."""
    rng = np.random.default_rng(seed)
    k, seconds, x = rng.integers(0, 4, n), rng.integers(0, 900, n), rng.normal(size=n)
    frame = pd.DataFrame(
        {
            "y": x * k + seconds / 300 + rng.normal(size=n),
            "x": np.where(rng.random(n) < 0.05, np.nan, x),
            "z": rng.normal(size=n),
            "t": pd.Timestamp("2025-06-01") + pd.to_timedelta(seconds, "s"),
            "k": k,
            "a": rng.choice(["p", "q", "r"], n),
            "firm": rng.integers(0, 40, n),
            "w": rng.integers(0, 5, n) / 2,
            "g": rng.integers(0, 2, n),
            "part": k + rng.geometric(rng.uniform(0.15, 0.7), n),
        }
    )
    con.from_df(frame).create("rows")
    return rng


def assert_same(con, formula, options=""):
    for function in ("lm", "lm_summary", "lm_anova"):
        found = con.sql(f"FROM {function}(models := merged)").df()
        expected = con.sql(f"FROM {function}($${formula}$$, rows{options})").df()
        pd.testing.assert_frame_equal(found, expected, rtol=1e-9, atol=1e-11)


def merge_at_random(con, rng, keys=()):
    """In a random tree: each round shuffles the models into fewer buckets."""
    for buckets in (rng.integers(4, 9), rng.integers(2, 4), 1):
        salt, shown = rng.integers(1 << 30), ", ".join(["part", *keys])
        con.execute(f"""
            CREATE OR REPLACE TABLE parts AS
            WITH shuffled AS (
                SELECT * REPLACE (hash(part, {salt}) % {buckets} AS part) FROM parts ORDER BY hash(fit, {salt})
            )
            FROM lm_merge(shuffled, group_by := [{shown}])""")
    con.execute("CREATE OR REPLACE TABLE merged AS SELECT * EXCLUDE (part) FROM parts")


@pytest.mark.parametrize(
    ("seed", "formula", "weights"),
    [
        (1, "y ~ x + z", None),
        (2, "y ~ t", None),
        (3, "y ~ t * factor(k) + x", "w"),
        (4, "y ~ x * factor(k) + z * a", None),
        (5, "y ~ 0 + a:factor(k) + x:z", "w + 1"),
        (6, "y ~ x + t | firm", None),
        (7, "y ~ x * a + factor(k) | firm", "w"),
        (8, "y ~ poly(x, 3, raw = TRUE) + offset(z)", None),
        (9, "y ~ scale(x, center = 1, scale = 2) + ordered(k)", None),
        (10, "y ~ x + z + I(x - 2 * z)", None),
        (11, "y ~ 1", "w"),
    ],
)
@pytest.mark.parametrize("keys", [(), ("g",)])
def test_any_split_in_any_order(con, seed, formula, weights, keys):
    rng, options = make_rows(con, [seed, len(keys)]), f", weights := '{weights}'" if weights else ""
    con.execute(
        f"CREATE TABLE parts AS FROM lm_fit('{formula}', rows, group_by := [{', '.join(['part', *keys])}]{options})"
    )
    merge_at_random(con, rng, keys)
    assert_same(con, formula, options + ", group_by := g" * len(keys))


@pytest.mark.parametrize("kind", FACTORS)
def test_factors_of_each_type(con, kind):
    make_rows(con, 12)
    con.execute(f"CREATE OR REPLACE TABLE rows AS SELECT *, {FACTORS[kind]} AS f FROM rows")
    formula = "y ~ x * f" if kind in ("VARCHAR", "NOCASE", "ENUM", "UUID", "BOOLEAN") else "y ~ x * factor(f)"
    con.execute(f"CREATE TABLE parts AS FROM lm_fit('{formula}', rows, group_by := part) ORDER BY part DESC")
    con.execute("CREATE TABLE merged AS FROM lm_merge(parts)")
    assert_same(con, formula)
    found = con.sql(f"SELECT predicted FROM lm_predict('{formula}', newdata := rows, models := merged)").df()
    expected = con.sql(f"SELECT fitted AS predicted FROM lm_residuals('{formula}', rows)").df()
    pd.testing.assert_frame_equal(found, expected, rtol=1e-9)


@pytest.mark.parametrize("kind", FACTORS)
def test_keys_keep_their_type(con, kind):
    make_rows(con, 13)
    con.execute(f"CREATE TABLE keyed AS SELECT *, CASE WHEN k < 3 THEN {FACTORS[kind]} END AS key FROM rows")
    con.execute("CREATE TABLE parts AS FROM lm_fit('y ~ x', keyed, group_by := [key, a])")
    con.execute("CREATE TABLE merged AS FROM lm_merge(parts, group_by := key)")
    shown = "typeof(key), key::VARCHAR"
    expected = con.sql(f"SELECT {shown}, count(*) FILTER (x IS NOT NULL) FROM keyed GROUP BY key ORDER BY key")
    assert con.sql(f"SELECT {shown}, n_obs FROM lm_summary(models := merged)").fetchall() == expected.fetchall()


@pytest.mark.parametrize("options", ["", ", weights := w"])
def test_crossed_factors_stored_as_dense_triangles(con, monkeypatch, options):
    rng, formula = make_rows(con, 14, n=6000), "y ~ t + x * a + factor(k) + b + c + d"
    more = ", ".join(f"chr(65 + (hash(z, '{name}') % (5 + g))::INTEGER) AS {name}" for name in "bcd")
    con.execute(f"CREATE OR REPLACE TABLE rows AS SELECT *, {more} FROM rows")
    fitting = f"FROM lm_fit('{formula}', rows, group_by := part{options})"
    [(plain,)] = con.sql(f"SELECT max(octet_length(fit)) {fitting}").fetchall()
    with monkeypatch.context() as patch:
        patch.setattr(compaction, "_BUDGET", 0)
        con.execute(f"CREATE TABLE parts AS {fitting}")
        assert con.sql("SELECT max(octet_length(fit)) FROM parts").fetchall()[0][0] < plain / 2
        con.execute("CREATE TABLE merged AS FROM lm_merge(parts)")
    assert_same(con, formula, options)
    merge_at_random(con, rng)
    assert_same(con, formula, options)


@pytest.mark.parametrize("formula", ["y ~ poly(z, 3)", "y ~ scale(z) * a", "y ~ poly(z, 2):scale(firm) + a"])
def test_equal_learnt_constants(con, formula):
    """As in an experiment repeated at the same points."""
    make_rows(con, 15, n=60)
    con.execute("""
        CREATE OR REPLACE TABLE rows AS
        SELECT y + hash(y, i) % 100 / 50 AS y, z, a, firm, i AS part FROM rows, range(5) t(i) ORDER BY hash(y, i)""")
    con.execute(f"CREATE TABLE parts AS FROM lm_fit('{formula}', rows, group_by := part)")
    con.execute("CREATE TABLE merged AS FROM lm_merge(parts)")
    assert_same(con, formula)
    con.execute("CREATE TABLE halves AS FROM lm_merge('FROM parts WHERE part < 2')")
    con.execute("INSERT INTO halves FROM lm_merge('FROM parts WHERE part >= 3')")
    con.execute("CREATE OR REPLACE TABLE merged AS FROM lm_merge(halves); DELETE FROM rows WHERE part = 2")
    assert_same(con, formula)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("'y ~ x', rows", "'y ~ z', rows", "formulas differ"),
        ("'y ~ x', rows", "'y ~ x', rows, weights := w", "weights differ"),
        ("'y ~ x', rows, weights := k", "'y ~ x', rows, weights := w", "weights differ"),
        ("'y ~ .', 'SELECT y, x FROM rows'", "'y ~ .', 'SELECT y, z FROM rows'", "different columns"),
        ("'y ~ x', rows", "'y ~ x', 'SELECT y, a AS x FROM rows'", "kind, type or contrasts of the variable x"),
        ("'y ~ t', rows", "'y ~ t', 'SELECT y, t::DATE AS t FROM rows'", "variable t"),
        ("'y ~ a', rows", "'y ~ a', rows, contrasts := 'sum'", "variable a"),
        ("'y ~ a', rows", "'y ~ a', $$SELECT y, a::ENUM('r', 'q', 'p') AS a FROM rows$$", "variable a"),
        ("'y ~ lag(x) OVER (ORDER BY z)', rows", "'y ~ lag(x) OVER (ORDER BY z)', rows", "window function"),
        ("'y ~ poly(z, 2)', 'FROM rows WHERE g = 0'", "'y ~ poly(z, 2)', 'FROM rows WHERE g = 1'", "constants"),
        ("'y ~ scale(z)', rows", "'y ~ scale(z)', 'SELECT y, z + 1e-6 AS z FROM rows'", "constants"),
    ],
)
def test_refused(con, first, second, message):
    make_rows(con, 16)
    con.execute(f"CREATE TABLE parts AS SELECT 1 AS id, fit FROM lm_fit({first})")
    con.execute(f"INSERT INTO parts SELECT 2, fit FROM lm_fit({second})")
    with pytest.raises(Exception, match=f"cannot be merged: .*{message}"):
        con.sql("FROM lm_merge(parts)").fetchall()
    # Side by side in one table, each is still its own model.
    for number, call in enumerate((first, second), 1):
        found = con.sql(f"SELECT * EXCLUDE (id) FROM lm(models := parts) WHERE id = {number}").df()
        pd.testing.assert_frame_equal(found, con.sql(f"FROM lm({call})").df(), rtol=1e-9)


@pytest.mark.parametrize("formula", ["y ~ z", "y ~ z * a", "y ~ z | firm"])
def test_parts_with_no_rows_or_infinite_values(con, formula):
    make_rows(con, 17)
    con.execute("UPDATE rows SET y = NULL WHERE k = 0; UPDATE rows SET z = 'inf' WHERE k = 1 AND g = 1 AND w = 1")
    con.execute(f"CREATE TABLE parts AS FROM lm_fit('{formula}', rows, group_by := [g, k])")
    statuses = con.sql("SELECT fit_status FROM lm_summary(models := parts) WHERE k < 2").fetchall()
    assert statuses == [("no_rows",), ("ok",), ("no_rows",), ("non_finite",)]
    con.execute("CREATE TABLE merged AS FROM lm_merge(parts, group_by := g)")
    assert con.sql("SELECT fit_status FROM lm_summary(models := merged)").fetchall() == [("ok",), ("non_finite",)]
    assert_same(con, formula, ", group_by := g")


def test_python_update_and_merge(con):
    make_rows(con, 18)
    formula, options = "y ~ t + x * factor(k)", {"group_by": "g", "weights": "w", "con": con}
    parts = [con.sql(f"FROM rows WHERE k = {k}") for k in range(4)]
    fits = [duckdb_lm.lm(formula, part, **options) for part in parts]
    expected, before = duckdb_lm.lm(formula, "rows", **options).coefficients().df(), fits[2].coefficients().df()
    pd.testing.assert_frame_equal(fits[2].merge(fits[0], fits[3], fits[1]).coefficients().df(), expected, rtol=1e-9)
    pd.testing.assert_frame_equal(fits[2].coefficients().df(), before)
    pooled = duckdb_lm.lm(formula, "rows", weights="w", con=con).coefficients().df()
    pd.testing.assert_frame_equal(fits[0].merge(*fits[1:], group_by=[]).coefficients().df(), pooled, rtol=1e-9)
    for more in (parts[3].df(), parts[1].to_arrow_table(), parts[1].limit(0), "FROM rows WHERE k = 2"):
        assert fits[0].update(more) is fits[0]
    pd.testing.assert_frame_equal(fits[0].coefficients().df(), expected, rtol=1e-9)
    with pytest.raises(duckdb_lm.LmError, match="does not have"):
        fits[0].residuals()


def test_python_refusals_leave_the_model_as_it_was(con):
    make_rows(con, 19)
    fit = duckdb_lm.lm("y ~ scale(z)", "rows", con=con)
    before = fit.coefficients().fetchall()
    with pytest.raises(duckdb_lm.LmError, match="different constants"):
        fit.update("FROM rows WHERE g = 0")
    with pytest.raises(duckdb_lm.LmError, match="merges, which a model with robust"):
        fit.merge(duckdb_lm.lm("y ~ scale(z)", "rows", se="HC1", con=con))
    with pytest.raises(duckdb_lm.LmError, match="different keys"):
        fit.merge(duckdb_lm.lm("y ~ scale(z)", "rows", group_by="g", con=con))
    assert fit.coefficients().fetchall() == before


def test_a_part_may_lack_the_reference_level(con):
    con.execute("CREATE TABLE t AS SELECT 'abc'[i // 4 + 1] AS f, sin(i) AS y FROM range(12) AS r(i)")
    formula = "y ~ relevel(f, ref = 'c')"
    part = duckdb_lm.lm(formula, "FROM t WHERE f < 'c'", con=con)
    with pytest.raises(duckdb_lm.LmError, match="has no level c"):
        part.coefficients()
    merged, whole = part.update("FROM t WHERE f = 'c'").coefficients().df(), duckdb_lm.lm(formula, "t", con=con)
    pd.testing.assert_frame_equal(merged, whole.coefficients().df())
