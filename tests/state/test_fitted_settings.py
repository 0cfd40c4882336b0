"""A model keeps the settings that its terms depend on. Under others it is refused, with the SET that mends it."""

import pickle
import re

import duckdb
import pytest
from pytest import approx

import duckdb_lm
from duckdb_lm import LmError

NEW = "SELECT TIMESTAMPTZ '2024-06-01 00:00+00' AS ts"  # 9 o'clock in Tokyo
TOKYO = "SET TimeZone = 'Asia/Tokyo'"
LIMA = "SET TimeZone = 'America/Lima'"


@pytest.fixture(autouse=True)
def table(con):
    con.execute(f"""
        {TOKYO}; SET VARIABLE k = 3;
        CREATE MACRO hour_of(seconds) AS hour(to_timestamp(seconds));
        CREATE MACRO squared(x) AS x * x;
        CREATE TABLE t AS
        SELECT i, sin(i) AS x, TIMESTAMPTZ '2024-01-01' + to_hours(5 * i) AS ts, ts::TIMESTAMP AS naive,
               3 * hour(ts) AS y, ['a', 'A', 'b'][1 + i % 3] AS f
        FROM range(40) AS r(i)""")


def predictions(con, formula, arguments=""):
    query = f"SELECT predicted FROM lm_predict(?, newdata := 't', models := 'stored'{arguments})"
    return con.execute(query, [formula]).fetchall()


@pytest.mark.parametrize(
    ("formula", "arguments", "change"),
    [
        ("y ~ hour(ts)", "", LIMA),
        ("y ~ I(ts > '2024-01-04')", "", LIMA),
        ("y ~ I(ts > naive + INTERVAL (i) HOUR - INTERVAL 9 HOUR)", "", LIMA),
        ("y ~ x | ts::DATE", "", LIMA),
        ("y ~ hour_of(i * 5000)", "", LIMA),
        ("y ~ x", ", group_by := 'ts::DATE AS day'", LIMA),
        ("y ~ year(timezone('UTC', ts))", "", "SET Calendar = 'buddhist'"),
        ("y ~ x", ", group_by := 'i / 20 < 0.5 AS half'", "SET integer_division = true"),
        ("y ~ I(f = 'a')", "", "SET default_collation = 'nocase'"),
        ("y ~ lag(x) OVER (ORDER BY i)", "", "SET default_order = 'DESC'"),
        ("y ~ lag(x) OVER (ORDER BY nullif(i, 9) ASC)", "", "SET default_null_order = 'NULLS FIRST'"),
        ("y ~ I(x * getvariable('k'))", "", "SET VARIABLE k = 4"),
    ],
)
def test_a_stored_model_is_refused_until_its_setting_is_restored(con, formula, arguments, change):
    con.execute(f"CREATE TABLE stored AS FROM lm_fit(?, 't'{arguments})", [formula])
    expected = predictions(con, formula, arguments)
    con.execute(change)
    with pytest.raises(duckdb.Error, match="changed since the fit") as raised:
        predictions(con, formula, arguments)
    con.execute(re.findall("Run (.*) on the connection", str(raised.value))[0])
    assert predictions(con, formula, arguments) == expected


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ ts + epoch(ts) + as.numeric(ts) + hour(naive) + I(i / 7) + f",
        "y ~ factor(ts)",
        "y ~ I(ts > '2024-01-04 00:00+09') + hour(ts AT TIME ZONE 'Asia/Tokyo')",
        "hour(ts) ~ x",
    ],
)
def test_a_term_that_depends_on_no_setting_is_not_refused(con, formula):
    con.execute("CREATE TABLE stored AS FROM lm_fit(?, 't')", [formula])
    expected = predictions(con, formula)
    con.execute(f"{LIMA}; SET integer_division = true; SET default_order = 'DESC'; SET VARIABLE k = 4")
    assert predictions(con, formula) == expected


def test_a_macro_that_reads_no_time_and_two_names_of_utc_are_not_refused(con):
    con.execute("SET TimeZone = 'Etc/UTC'")
    fits = [duckdb_lm.lm(formula, "t", con=con) for formula in ("y ~ hour(ts)", "y ~ squared(x)")]
    for fit, zone in zip(fits, ["UTC", "Asia/Tokyo"], strict=True):
        con.execute(f"SET TimeZone = '{zone}'")
        assert len(fit.predict("t").fetchall()) == 40


def test_a_pickled_model_is_refused_in_another_zone(con):
    fit = pickle.loads(pickle.dumps(duckdb_lm.lm("y ~ hour(ts)", "t", con=con)))
    assert fit.predict(con.sql(NEW)).df().predicted[0] == approx(27)
    con.execute(LIMA)
    for method in (fit.predict, fit.residuals, fit.model_matrix, fit.update):
        with pytest.raises(LmError, match=TOKYO if method != fit.update else "Asia/Tokyo"):
            method(con.table("t"))


def test_a_relation_is_refused_if_the_zone_changes_before_it_is_read(con, feed):
    fit = duckdb_lm.lm("y ~ hour(ts)", "t", con=con)
    relations = [fit.predict(NEW), fit.residuals()]
    con.execute(LIMA)
    for relation in relations:
        with pytest.raises(duckdb.Error, match=TOKYO):
            relation.fetchall()
    with pytest.raises(LmError, match=TOKYO):
        fit.checks()
    con.execute(TOKYO)
    assert relations[0].df().predicted[0] == approx(27)


def test_models_of_two_zones_do_not_merge_and_are_not_applied_together(con):
    fit = "FROM lm_fit('y ~ x', 'FROM t WHERE i % 2 = {}', group_by := 'i % 2 AS odd', weights := '1 + hour(ts)')"
    con.execute(f"CREATE TABLE stored AS {fit.format(0)}; {LIMA}; INSERT INTO stored {fit.format(1)}")
    assert len(con.sql("FROM lm_summary(models := 'stored')").fetchall()) == 2
    with pytest.raises(duckdb.Error, match=r"cannot be merged.*TimeZone"):
        con.sql("FROM lm_merge('stored')").fetchall()
    with pytest.raises(duckdb.Error, match=r"in one call.*TimeZone"):
        predictions(con, "y ~ x", ", group_by := 'i % 2 AS odd'")


def test_a_merged_model_keeps_its_zone(con):
    halves = [duckdb_lm.lm("y ~ hour(ts)", f"FROM t WHERE i % 2 = {k}", con=con) for k in (0, 1)]
    con.execute(LIMA)
    with pytest.raises(LmError, match=TOKYO):
        halves[0].merge(halves[1]).predict(NEW)


def test_the_fitted_rows_are_not_read_again_in_another_zone(con):
    fit = duckdb_lm.lm("y ~ hour(ts) + f", "t", con=con)
    con.execute(LIMA)
    uses = [fit.residuals, fit.cv, lambda: fit.compare("y ~ f"), lambda: fit.vcov(se="HC1"), lambda: fit.means("f")]
    for use in uses:
        with pytest.raises(LmError, match=TOKYO):
            use()
    assert len(fit.coefficients().fetchall()) == 4


def test_the_means_of_a_stored_model_keep_its_zone(con):
    formula = "y ~ hour(to_timestamp(i * 5000)) + f"
    con.execute(f"CREATE TABLE stored AS FROM lm_fit('{formula}', 't'); {LIMA}")
    with pytest.raises(duckdb.Error, match=TOKYO):
        con.execute(f"FROM lm_means('{formula}', factors := 'f', models := 'stored')").fetchall()


def test_exported_sql_keeps_its_zone(con):
    fit = pickle.loads(pickle.dumps(duckdb_lm.lm("y ~ hour(ts)", "t", con=con)))
    [(expression,)] = con.sql("FROM lm_sql('y ~ hour(ts)', 't')").fetchall()
    con.execute(f"CREATE TABLE fresh AS {NEW}")
    for query in (f"SELECT {expression} FROM fresh", fit.to_sql("fresh")):
        assert con.execute(f"{TOKYO}; {query}").fetchone()[-1] == approx(27)
        with pytest.raises(duckdb.Error, match=TOKYO):
            con.execute(f"{LIMA}; {query}").fetchall()
    pytest.importorskip("sqlglot")
    with pytest.raises(LmError, match="column"):
        duckdb_lm.lm("y ~ I(ts > naive)", "t", con=con).to_sql("t", dialect="postgres")


@pytest.mark.parametrize(
    "change",
    [
        "CREATE OR REPLACE MACRO squared(x) AS x * x * x",
        "CREATE OR REPLACE MACRO shifted(x, shift := 1) AS shift + getvariable('k') - squared(x)",
        "SET VARIABLE k = 4",
    ],
)
def test_a_macro_that_has_changed_is_refused(con, change):
    con.execute("CREATE MACRO shifted(x, shift := 1) AS squared(x) - getvariable('k') + shift")
    formula = "I(5 * (x * x - 1)) ~ 0 + shifted(x, shift := 2)"
    con.execute("CREATE TABLE stored AS FROM lm_fit(?, 't')", [formula])
    fit = duckdb_lm.lm(formula, "t", con=con)
    query = "SELECT predicted FROM lm_predict(?, newdata := 'SELECT 3 AS x', models := 'stored')"
    assert con.execute(query, [formula]).fetchall() == [(approx(40),)]
    con.execute(change)
    with pytest.raises(duckdb.Error, match=r"call shifted\(\)"):
        con.execute(query, [formula]).fetchall()
    with pytest.raises(LmError, match=r"call shifted\(\)"):
        fit.predict("SELECT 3 AS x")
    con.execute("INSERT INTO stored FROM lm_fit(?, 't')", [formula])
    with pytest.raises(duckdb.Error, match=r"call shifted\(\)"):
        con.execute("FROM lm_merge('stored')").fetchall()


def test_another_connection_must_have_the_same_macro(con):
    fit = pickle.loads(pickle.dumps(duckdb_lm.lm("I(2 * x * x) ~ squared(x)", "t", con=con)))
    with duckdb.connect() as other:
        other.execute("CREATE MACRO squared(value) AS value * value")
        assert fit.predict(other.sql("SELECT 3 AS x")).project("predicted").fetchall() == [(approx(18),)]
        other.execute("CREATE OR REPLACE MACRO squared(x) AS x * 200")
        with pytest.raises(LmError, match=r"call squared\(\)"):
            fit.predict(other.sql("SELECT 3 AS x"))


def test_a_copy_reads_no_table_through_its_formula(con):
    con.execute("CREATE TABLE rates AS SELECT 2 AS rate")
    fit = pickle.loads(pickle.dumps(duckdb_lm.lm("I(6 * x) ~ I(x * (SELECT rate FROM rates))", "t", con=con)))
    with pytest.raises(LmError, match="read the table rates"):
        fit.predict("SELECT 1 AS x")
    assert fit.predict(con.sql("SELECT 1 AS x")).project("predicted").fetchall() == [(approx(6),)]


def test_exported_sql_keeps_the_settings_of_its_keys(con):
    query = duckdb_lm.lm("y ~ x", "t", group_by="hour(ts) // 12 AS half", con=con).to_sql("t")
    assert len(con.execute(query).fetchall()) == 40
    con.execute(LIMA)
    with pytest.raises(duckdb.Error, match="TimeZone"):
        con.execute(query).fetchall()
