-- The body of _lm_caller(): what the planner needs to know of the calling query.
concat_ws(
    '|', _lm_session(), current_connection_id(), current_query_id(),
    current_setting('threads'), current_setting('memory_limit'),
    -- Reading the clock makes DuckDB bind a prepared statement again for each execution.
    now() IS NULL,
    -- While a Python relation is only being described there is no query, and current_query() would fail.
    CASE WHEN current_query_id() = 18446744073709551615 THEN '' ELSE current_query() END
)
