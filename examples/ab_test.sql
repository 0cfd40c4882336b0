-- An A/B test with covariate adjustment and clustered errors. Run: duckdb-lm examples/ab_test.sql

-- 5,000 made-up users with ten sessions each. Arm B adds 0.5 to a session's spend. One user in five is new, and has no
-- earlier spend. Hashes stand in for random numbers.
CREATE MACRO uniform(key) AS md5_number_lower(key::VARCHAR) / 2 ** 64;

CREATE TABLE sessions AS
SELECT
    user_id,
    if(uniform((user_id, 'arm')) < 0.5, 'A', 'B') AS arm,
    if(user_id % 5 > 0, 20 * uniform((user_id, 'before')), NULL) AS spend_before,
    0.5 * (arm = 'B')::INT + 0.8 * coalesce(spend_before, 5)
        + 5 * uniform((user_id, 'taste')) + 4 * uniform((user_id, visit)) AS spend
FROM range(5000) AS users(user_id), range(10) AS visits(visit);

-- 1. The plain difference in means treats sessions as independent. Users were randomised, so its error is too small.
-- 2. Clustering by user gives the honest error.
-- 3. Spend before the test explains much of the noise, and cannot depend on the arm: adjusting narrows the interval.
--    A NULL would drop the new users, so their spend is filled with 0 and flagged.
--    scale() centres both, so with the interactions, armB is still the average effect.
WITH filled AS (SELECT *, coalesce(spend_before, 0) AS earlier, (spend_before IS NULL)::INT AS is_new FROM sessions),
analyses AS (
    SELECT '1 plain' AS analysis, * FROM lm('spend ~ arm', 'sessions')
    UNION ALL
    SELECT '2 clustered', * FROM lm('spend ~ arm', 'sessions', cluster := 'user_id')
    UNION ALL
    SELECT '3 adjusted', *
    FROM lm('spend ~ arm * (scale(earlier, scale = FALSE) + scale(is_new, scale = FALSE))', 'filled', cluster := 'user_id')
)
SELECT analysis, estimate, std_error, conf_low, conf_high
FROM analyses
WHERE term = 'armB'
ORDER BY analysis;
