-- An A/B test with covariate adjustment and clustered errors. Run: duckdb-lm examples/ab_test.sql

-- 5,000 made-up users with ten sessions each. Arm B adds 0.5 to a session's spend. Hashes stand in for random numbers.
CREATE MACRO uniform(key) AS md5_number_lower(key::VARCHAR) / 2 ** 64;

CREATE TABLE sessions AS
SELECT
    user_id,
    if(uniform((user_id, 'arm')) < 0.5, 'A', 'B') AS arm,
    20 * uniform((user_id, 'before')) AS spend_before,
    0.5 * (arm = 'B')::INT + 0.8 * spend_before + 5 * uniform((user_id, 'taste')) + 4 * uniform((user_id, visit)) AS spend
FROM range(5000) AS users(user_id), range(10) AS visits(visit);

-- 1. The plain difference in means treats sessions as independent. Users were randomised, so its error is too small.
-- 2. Clustering by user gives the honest error.
-- 3. Spend before the test explains much of the noise, and cannot depend on the arm: adjusting narrows the interval.
--    scale() centres it, so with the interaction, armB is still the effect at the average.
WITH analyses AS (
    SELECT '1 plain' AS analysis, * FROM lm('spend ~ arm', 'sessions')
    UNION ALL
    SELECT '2 clustered', * FROM lm('spend ~ arm', 'sessions', cluster := 'user_id')
    UNION ALL
    SELECT '3 adjusted', * FROM lm('spend ~ arm * scale(spend_before)', 'sessions', cluster := 'user_id')
)
SELECT analysis, estimate, std_error, conf_low, conf_high
FROM analyses
WHERE term = 'armB'
ORDER BY analysis;
