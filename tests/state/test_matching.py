"""Keys, levels and times of another type than the fit's, against DuckDB's own `=`."""

from dataclasses import replace

import duckdb
import pytest

import duckdb_lm
from duckdb_lm.errors import LmError
from duckdb_lm.state.matching import ANY_SECONDS, merged_variable
from duckdb_lm.state.spec import Factor, KeyType, Numeric

DAYS = ["2024-02-10", "2024-02-11"]
TIMES = ["2024-02-10 00:00:00", "2024-02-10 08:30:00", "2024-02-10 08:30:00.25", "infinity"]
REALS = ["0.1", "1.5", "100", "-2"]
WHOLE = ["100", "-2", "0", "1"]
UUID = "0a1b2c3d-0000-4000-8000-00000000000f"
MATCHED = [
    ("DATE", DAYS, "TIMESTAMP", TIMES),
    ("DATE", DAYS, "TIMESTAMP_S", TIMES[:2]),
    ("TIMESTAMP", TIMES, "TIMESTAMP_NS", [*TIMES, "2024-02-10 08:30:00.250000001"]),
    ("TIMESTAMP_MS", TIMES, "TIMESTAMP", TIMES),
    ("TIME", ["08:30:00", "08:30:00.5"], "TIME_NS", ["08:30:00.5", "09:00:00"]),
    ("DECIMAL(18, 2)", REALS, "DOUBLE", REALS),
    ("DECIMAL(30, 4)", REALS, "DECIMAL(6, 1)", REALS),
    ("DECIMAL(18, 2)", REALS, "INTEGER", WHOLE),
    ("DECIMAL(6, 2)", REALS, "FLOAT", REALS),
    ("FLOAT", REALS, "DOUBLE", [*REALS, "0.10000000149011612"]),
    ("BIGINT", [*WHOLE, "1000000000000000"], "DOUBLE", [*REALS, "1e15"]),
    ("HUGEINT", WHOLE, "SMALLINT", WHOLE),
    ("BOOLEAN", ["true", "false"], "INTEGER", WHOLE),
    ("BOOLEAN", ["true", "false"], "VARCHAR", ["true", "FALSE"]),
    ("INTEGER", WHOLE, "VARCHAR", ["100", "01", "7"]),
    ("DATE", DAYS, "VARCHAR", ["2024-02-11", "2024-02-12"]),
    ("ENUM('b', 'a')", ["a", "b"], "VARCHAR", ["a", "B"]),
    ("ENUM('b', 'a')", ["a", "b"], "ENUM('a', 'c')", ["a", "c"]),
    ("UUID", [UUID, "f" * 32], "VARCHAR", [UUID.upper(), "0" * 32]),
    ("VARCHAR COLLATE nocase", ["Émile", "b"], "VARCHAR", ["éMILE", "c"]),
    ("VARCHAR COLLATE noaccent", ["é", "b"], "VARCHAR", ["e", "B"]),
    ("INTEGER[]", ["[1]", "[2]"], "BIGINT[]", ["[2]", "[3]"]),
]
MODELS = ["'y ~ 1', old, group_by := k", "'y ~ 0 + factor(k)', old", "'y ~ 1 | factor(k)', old"]


def fill(con, table, kind, values):
    con.execute(f"CREATE TABLE {table} (k {kind}, y DOUBLE)")
    con.executemany(f"INSERT INTO {table} VALUES (?::VARCHAR, ?)", [(value, i) for i, value in enumerate(values)])


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("case", MATCHED, ids=lambda case: f"{case[0]}-{case[2]}")
def test_new_rows_match_as_a_join_does(con, case, is_swapped):
    fill(con, "old", *(case[2:] if is_swapped else case[:2]))
    fill(con, "fresh", *(case[:2] if is_swapped else case[2:]))
    joined = con.sql("SELECT old.y FROM fresh LEFT JOIN old ON old.k = fresh.k ORDER BY fresh.y").fetchall()
    expected = [y for (y,) in joined]
    assert any(y is not None for y in expected)
    for model in MODELS:
        found = con.sql(f"SELECT predicted FROM lm_predict({model}, newdata := fresh)").fetchall()
        assert [y for (y,) in found] == pytest.approx(expected), model
    con.execute("CREATE TABLE stored AS FROM lm_fit('y ~ 0 + factor(k)', old)")
    found = con.sql("SELECT fitted FROM lm_residuals('y ~ 0 + factor(k)', fresh, models := stored)").fetchall()
    assert [y for (y,) in found] == pytest.approx(expected)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (("BOOLEAN", ["true", "false"]), ("VARCHAR", ["yes"]), "BOOLEAN.*VARCHAR.*yes"),
        (("TIMESTAMP", DAYS), ("TIMESTAMPTZ", DAYS), "TIMESTAMP in.*TIMESTAMPTZ"),
        (("TIMESTAMPTZ_NS", DAYS), ("DATE", DAYS), "TIMESTAMPTZ_NS.*DATE"),
        (("VARCHAR", ["a", "A"]), ("VARCHAR COLLATE nocase", ["a"]), "VARCHAR in.*nocase.*several"),
        (("BIGINT", [2**53, 2**53 + 1]), ("DOUBLE", [2**53]), "BIGINT.*DOUBLE.*several"),
    ],
)
def test_other_types_are_refused_by_name(con, model, old, new, message):
    fill(con, "old", *old)
    fill(con, "fresh", *new)
    with pytest.raises(duckdb.Error, match=message) as raised:
        con.sql(f"FROM lm_predict({model}, newdata := fresh)").fetchall()
    assert "Python" not in str(raised.value)


def test_a_null_key_of_any_type_is_the_null_group(con):
    fill(con, "old", "DATE", [*DAYS, None])
    found = con.sql(f"SELECT predicted FROM lm_predict({MODELS[0]}, newdata := 'SELECT NULL AS k')")
    assert found.fetchall() == [(2,)]


@pytest.mark.parametrize(
    ("formula", "old", "new", "message"),
    [
        ("y ~ k", ("TIMESTAMP", DAYS), ("TIMESTAMPTZ", DAYS), "TIMESTAMP in.*TIMESTAMPTZ"),
        ("y ~ k", ("TIMESTAMPTZ_NS", DAYS), ("TIMESTAMP_NS", DAYS), "TIMESTAMPTZ in.*TIMESTAMP"),
        ("y ~ k", ("DATE", DAYS), ("TIMESTAMP", DAYS), None),
        ("y ~ k", ("DATE", DAYS), ("TIMESTAMPTZ", DAYS), "DATE.*TIMESTAMPTZ"),
        ("y ~ k", ("TIME", ["01:00", "02:00"]), ("INTERVAL", ["1 hour"]), "TIME in.*INTERVAL"),
        ("y ~ factor(k)", ("FLOAT", REALS), ("DOUBLE", REALS), None),
        ("y ~ factor(k)", ("UUID", [UUID]), ("VARCHAR", [UUID.upper()]), None),
    ],
)
def test_unlike_variables_neither_predict_nor_merge(con, formula, old, new, message):
    fill(con, "old", *old)
    fill(con, "fresh", *new)
    model = duckdb_lm.lm(formula, "old", con=con)
    one, other = message.replace(" in", "").split(".*") if message else (old[0], new[0])
    with pytest.raises(LmError, match=rf"\b{one}\b.*\b{other}\b|\b{other}\b.*\b{one}\b"):  # either may be read first
        model.merge(duckdb_lm.lm(formula, "fresh", con=con))
    if message:
        with pytest.raises(LmError, match=message):
            model.predict("fresh")


@pytest.mark.parametrize(("term", "kind"), [("as.numeric(k)", "DATE"), ("I(epoch(k) / 60)", "TIMESTAMPTZ")])
def test_a_time_inside_a_count_keeps_its_type(con, term, kind):
    fill(con, "old", "TIMESTAMP", DAYS)
    fill(con, "fresh", kind, DAYS)
    with pytest.raises(duckdb.Error, match="was TIMESTAMP in the fit"):
        con.sql(f"FROM lm_predict('y ~ {term}', old, newdata := fresh)").fetchall()
    with pytest.raises(LmError, match="was TIMESTAMP in the fit"):
        duckdb_lm.lm(f"y ~ {term}", "old", con=con).predict("fresh")


def test_keys_of_text_and_of_another_type_do_not_merge(con):
    fill(con, "old", "BOOLEAN", ["true"])
    fill(con, "fresh", "VARCHAR", ["yes"])
    one, other = (duckdb_lm.lm("y ~ 1", table, group_by="k", con=con) for table in ("old", "fresh"))
    with pytest.raises(LmError, match=r"VARCHAR.*BOOLEAN"):
        one.merge(other)


def test_types_that_format_1_did_not_record_merge_with_any_of_their_family():
    zoned = Numeric("t", "t", "zoned seconds")
    assert merged_variable(replace(zoned, unit=ANY_SECONDS), zoned) == zoned
    assert merged_variable(replace(zoned, unit=ANY_SECONDS), replace(zoned, unit="days")) is None
    uuid = Factor("f", "f", KeyType("text", "UUID"))
    assert merged_variable(replace(uuid, type=KeyType("text")), uuid) == uuid


@pytest.mark.parametrize(
    "kind", ["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ", "TIMESTAMPTZ_NS"]
)
def test_every_timestamp_is_a_number_a_key_and_an_order(con, kind):
    con.execute("SET TimeZone = 'America/Lima'")
    fill(con, "d", kind, [f"1969-12-31 {hour}:00:00" for hour in range(16, 22)])
    [(slope,)] = con.sql("SELECT estimate FROM lm('y ~ k', d) WHERE term = 'k'").fetchall()
    assert slope == pytest.approx(1 / 3600)
    con.execute("INSERT INTO d VALUES ('infinity', 9)")
    with pytest.raises(duckdb.Error, match="infinite"):
        con.sql("FROM lm('y ~ k', d)").fetchall()
    keys = con.sql("SELECT k::VARCHAR, typeof(k), estimate FROM lm('y ~ 1', d, group_by := k)").fetchall()
    assert keys == con.sql("SELECT k::VARCHAR, typeof(k), y FROM d").fetchall()
    counts = con.sql("SELECT n_obs FROM lm_rolling('y ~ 1', d, order_by := k, span := INTERVAL 3 HOUR)").fetchall()
    assert [n for (n,) in counts] == [1, 2, 3, 3, 3, 3, 0]
