-- Each table function hands its arguments to Python while the query is bound, and runs the SQL that
-- comes back. This is what Python needs to know of the calling query.
CREATE OR REPLACE TEMP MACRO _lm_caller() AS {
    'session': _lm_session(),
    'query': current_query_id(),
    -- NULL while a Python relation is only being described, when current_query() would fail.
    'text': CASE WHEN current_query_id() <> 18446744073709551615 THEN current_query() END,
    'threads': current_setting('threads'),
    'memory_limit': current_setting('memory_limit'),
    'search_path': current_setting('search_path'),
    -- Reading the clock makes DuckDB bind a prepared statement again for each execution.
    'is_bound_afresh': now() IS NOT NULL
};

-- Which feed read the rows of each call in the last query that fitted a model, and why.
CREATE OR REPLACE TEMP MACRO lm_last_feed() AS TABLE
SELECT unnest(_lm_feeds(_lm_session()), recursive := true);
