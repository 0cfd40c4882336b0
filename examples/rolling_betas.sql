-- Each ticker's beta over its last 60 trading days. Run: duckdb-lm examples/rolling_betas.sql

-- A year of made-up daily returns. TURN's beta jumps from 0.5 to 1.5 in July. Hashes stand in for random numbers.
CREATE MACRO uniform(key) AS md5_number_lower(key::VARCHAR) / 2 ** 64;

CREATE TABLE returns AS
WITH tickers(ticker, early, late) AS (VALUES ('CALM', 0.6, 0.6), ('TURN', 0.5, 1.5), ('WILD', 1.8, 1.8))
SELECT
    ticker,
    DATE '2025-01-01' + i::INT AS day,
    0.04 * (uniform(i) - 0.5) AS market,
    if(month(day) < 7, early, late) * market + 0.01 * (uniform((ticker, i)) - 0.5) AS stock
FROM tickers, range(365) AS t(i);

-- Every row gets the fit of its window. A ticker's first 59 are NULL, as their windows are not yet full.
-- `span := INTERVAL 2 MONTH` would go by the calendar instead.
CREATE TABLE betas AS
SELECT ticker, day, estimate AS beta, std_error
FROM lm_rolling('stock ~ market', 'returns', group_by := 'ticker', order_by := 'day', span := 60)
WHERE term = 'market';

-- The betas on each month's last trading day. TURN takes 60 days to reach its new level.
PIVOT (FROM betas QUALIFY day = max(day) OVER (PARTITION BY last_day(day)))
ON ticker IN ('CALM', 'TURN', 'WILD') USING first(beta.round(2))
GROUP BY day
ORDER BY day;
