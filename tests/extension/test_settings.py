"""DuckDB's settings change no result."""

import pandas as pd
import pytest

CALLS = [
    "lm('y ~ x * f + day', t, group_by := [g, flag])",
    "lm_residuals('y ~ f + lag(x) OVER (ORDER BY i ASC)', t, group_by := g)",
    "lm_model_matrix('~ x + f', t)",
    "lm_pairs('y ~ f * flag', t, f, \"within\" := flag, cluster := g)",
    "lm_rolling('y ~ x', t, order_by := day, span := INTERVAL 1 MONTH, group_by := g)",
    "lm_summary(models := 'FROM lm_fit(''y ~ x + f'', t, group_by := g)')",
]


@pytest.mark.parametrize(
    "settings",
    [
        "SET default_order = 'DESC'; SET default_null_order = 'NULLS FIRST'",
        "SET integer_division = true; SET TimeZone = 'America/New_York'",
        "SET arrow_large_buffer_size = true; SET arrow_lossless_conversion = true",
        "SET arrow_output_version = '1.5'; SET arrow_output_list_view = true",
        "SET threads = 1",
        "SET threads = 9",
        "SET enable_optimizer = false",
    ],
)
def test_a_setting_changes_no_result(con, settings, feed):
    con.execute("""
        CREATE TABLE t AS
        SELECT i, DATE '2026-01-01' + i::INT AS day, nullif('a long group name ' || i % 3, 'a long group name 1') AS g,
               'f' || i % 4 AS f, i % 5 < 2 AS flag, sin(i) AS x, sin(i) + cos(i * 1.7) AS y
        FROM range(200) AS r(i)""")
    expected = [con.execute(f"FROM {call}").df() for call in CALLS]
    con.execute(settings)
    for call, table in zip(CALLS, expected, strict=True):
        pd.testing.assert_frame_equal(con.execute(f"FROM {call}").df(), table, rtol=1e-7)
