"""Each SQL type as a key, a factor and a number."""

import pytest

KEYS = {
    "HUGEINT": [2**127 - 1, 2**127 - 2],
    "DECIMAL(15, 3)": ["999999999999.999", "0.001"],
    "DECIMAL(38, 10)": ["1234567890123456789012345.0000000001", "1234567890123456789012345"],
    "FLOAT": ["0.1", "inf"],
    "DATE": ["infinity", "-infinity", "2020-01-01"],
    "TIMESTAMPTZ": ["infinity", "2020-01-01 01:02:03.456789+02"],
    "TIMESTAMP_NS": ["2020-01-01 01:02:03.456789123", "2020-01-01 01:02:03.456789124"],
    "INTERVAL": ["1 month", "-1 day"],
    "BLOB": ["\\x00\\xFF", ""],
    "ENUM('z''x', 'a,)')": ["z'x", "a,)"],
    "UUID": ["f" * 32, "0" * 32],
    "INTEGER[]": ["[1, NULL]", "[]"],
    "STRUCT(a INTEGER, b VARCHAR)": ["{a: 1, b: x}", "{a: NULL, b: NULL}"],
    "UNION(a INTEGER, b VARCHAR)": ["a", "b"],
    "VARCHAR COLLATE de": ["ä", "z", "B"],
}


@pytest.mark.parametrize("kind", KEYS)
def test_keys_and_levels_are_those_of_group_by(con, kind):
    con.execute(f"CREATE TABLE t (k {kind}, y DOUBLE)")
    for number, value in enumerate(KEYS[kind]):
        con.execute("INSERT INTO t SELECT ?::VARCHAR, i FROM range(?) AS r(i)", [value, number + 2])
    con.execute("INSERT INTO t (y) VALUES (1), (2)")
    shown = "SELECT typeof(k), k::VARCHAR, n_obs FROM"
    groups = con.sql(f"{shown} (SELECT k, count(*) AS n_obs FROM t GROUP BY k ORDER BY k)").fetchall()
    assert con.sql(f"{shown} lm_summary('y ~ 1', t, group_by := k)").fetchall() == groups
    means = con.sql("SELECT estimate FROM lm('y ~ 0 + factor(k)', t)").fetchall()
    assert [mean for (mean,) in means] == pytest.approx([(n - 1) / 2 for _, _, n in groups[:-1]])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("DATE '1969-12-30'", -2),
        ("TIMESTAMP_MS '1970-01-01 00:01:00.5'", 60.5),
        ("TIME '01:00:00'", 3600),
        ("INTERVAL 2 DAY", 172800),
        ("1.25::DECIMAL(30, 5)", 1.25),
        ("true", 1),
    ],
)
def test_numbers(con, value, expected):
    assert con.execute("SELECT estimate FROM lm('y ~ 1', ?)", [f"SELECT {value} AS y"]).fetchall() == [(expected,)]


def test_infinite_dates_are_levels_by_name(con):
    rows = "SELECT unnest(['infinity', '2020-01-31', '-infinity']::DATE[]) AS d, 1 AS y"
    terms = con.execute("SELECT term FROM lm('y ~ 0 + factor(d)', ?)", [rows]).fetchall()
    assert terms == [("factor(d)-infinity",), ("factor(d)2020-01-31",), ("factor(d)infinity",)]
