-- The body of lm_last_feed().
SELECT unnest(_lm_feeds(_lm_caller()), recursive := true)
