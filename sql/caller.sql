-- Each table function hands its arguments to Python while the query is bound, and runs the SQL that
-- comes back. This is what Python needs to know of the calling query.
-- Reading the clock makes DuckDB bind a prepared statement again for each execution.
CREATE OR REPLACE TEMP MACRO _lm_caller() AS concat_ws(
    '|', _lm_session(), current_query_id(), current_setting('threads'), current_setting('memory_limit'),
    now() IS NULL, hex(current_setting('search_path')),
    -- While a Python relation is only being described there is no query, and current_query() would fail.
    CASE WHEN current_query_id() = 18446744073709551615 THEN '' ELSE current_query() END
);

-- DuckDB never binds an argument that a macro does not use, but still names the column after it.
CREATE OR REPLACE TEMP MACRO _lm_unbound(_lm_given) AS 0;

-- The planner gets the arguments' values, and in alias() how they were computed. Only the column name of
-- _lm_written tells a bare name from a string, and it costs nothing unless the planner reads it.
CREATE OR REPLACE TEMP MACRO _lm_call(_lm_function, _lm_given) AS TABLE
WITH _lm_written AS (SELECT _lm_unbound(_lm_given))
FROM query(_lm_plan(_lm_function, _lm_given, alias(_lm_given), _lm_caller()));

-- Which feed read the rows of each call in the last query that fitted a model, and why.
CREATE OR REPLACE TEMP MACRO lm_last_feed() AS TABLE
SELECT unnest(_lm_feeds(_lm_session()), recursive := true);
