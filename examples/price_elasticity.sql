-- A price elasticity for each of 1,000 stores, from two million rows. Run: duckdb-lm examples/price_elasticity.sql

-- The data is made up, so each store's true elasticity is known. Hashes stand in for random numbers.
CREATE MACRO uniform(key) AS md5_number_lower(key::VARCHAR) / 2 ** 64;

CREATE TABLE stores AS
SELECT
    store,
    ['city', 'suburb', 'rural'][1 + store % 3] AS area,
    -2 + 0.5 * (store % 3) + 0.6 * (uniform(store) - 0.5) AS true_elasticity
FROM range(1000) AS t(store);

CREATE TABLE sales AS
WITH days AS (FROM stores, range(2000) AS t(day))
SELECT
    store,
    day % 7 AS weekday,
    2 + 3 * uniform((store, day, 'price')) AS price,
    exp(7 + true_elasticity * ln(price) + 0.3 * (weekday >= 5)::INT + uniform((store, day)) - 0.5) AS units
FROM days;

-- One scan fits every store. With logs on both sides, the slope is the % change in units for 1% on the price.
CREATE TABLE elasticities AS
SELECT store, estimate AS elasticity, conf_low, conf_high
FROM lm('log(units) ~ log(price) + factor(weekday)', 'sales', group_by := 'store')
WHERE term = 'log(price)';

-- Results are rows like any others, so they join back to the stores. A failed fit has NULLs, and is not counted.
-- Above -1, a higher price raises revenue, provided that prices were not set in answer to demand.
SELECT
    area,
    count(elasticity) AS stores,
    avg(elasticity).round(3) AS mean_elasticity,
    count(*) FILTER (conf_low > -1) AS could_charge_more
FROM elasticities JOIN stores USING (store)
GROUP BY area
ORDER BY mean_elasticity;
