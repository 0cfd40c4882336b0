-- The body of every table function. $given is a struct of its arguments, from the catalog.
-- The planner runs while the query is bound, and returns the SQL that takes the call's place.
-- It gets the arguments' values, and in alias() how they were computed.
-- Only the column name of _lm_written tells a bare name from a string: _lm_unbound never binds its argument,
-- but DuckDB still names the column after it. That costs nothing unless the planner reads it.
WITH _lm_written AS (SELECT _lm_unbound($given))
FROM query(_lm_plan($function, $given, alias($given), _lm_caller()))
