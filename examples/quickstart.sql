-- A year of sales in three stores. Each store has its own price elasticity, and weekends sell more.
CREATE TABLE sales AS
WITH stores(store, elasticity) AS (VALUES ('north', -0.8), ('south', -1.5), ('west', -2.1))
SELECT
    store,
    day % 7 >= 5 AS weekend,
    round(2 + hash(store, day) % 300 / 100, 2) AS price,
    round(exp(6 + elasticity * ln(price) + 0.3 * weekend::INT + (hash(day, store, 1) % 1000 / 1000 - 0.5) / 2)) AS units
FROM stores, range(365) AS days(day);

-- Coefficients for each store. The slope of log(price) is the elasticity.
SELECT store, term, estimate.round(3) AS estimate, std_error.round(3) AS std_error, p_value
FROM lm('log(units) ~ log(price) + weekend', 'sales', group_by := 'store');

-- How well each model fits.
SELECT store, n_obs, r_squared.round(3) AS r_squared, sigma.round(3) AS sigma
FROM lm_summary('log(units) ~ log(price) + weekend', 'sales', group_by := 'store');

-- Do the stores really differ? The interaction's F test says so.
SELECT term, df, f_value.round(1) AS f_value, p_value
FROM lm_anova('log(units) ~ log(price) * store + weekend', 'sales');

-- The three days that the models explain least well.
SELECT store, price, units, student_residual.round(2) AS student_residual
FROM lm_residuals('log(units) ~ log(price) + weekend', 'sales', group_by := 'store')
ORDER BY abs(student_residual) DESC
LIMIT 3;
