-- Each table function hands its arguments to Python while the query is bound, and runs the SQL that
-- comes back. This is what Python needs to know of the calling query.
-- Reading the clock makes DuckDB bind a prepared statement again for each execution.
CREATE OR REPLACE TEMP MACRO _lm_caller() AS concat_ws(
    '|', _lm_session(), current_query_id(), current_setting('threads'), current_setting('memory_limit'),
    now() IS NULL, hex(current_setting('search_path')),
    -- While a Python relation is only being described there is no query, and current_query() would fail.
    CASE WHEN current_query_id() = 18446744073709551615 THEN '' ELSE current_query() END
);

-- Which feed read the rows of each call in the last query that fitted a model, and why.
CREATE OR REPLACE TEMP MACRO lm_last_feed() AS TABLE
SELECT unnest(_lm_feeds(_lm_session()), recursive := true);
