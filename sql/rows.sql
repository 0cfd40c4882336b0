-- Tables with rows for each input row.

-- The input rows, with fitted values, residuals and diagnostics.
CREATE OR REPLACE TEMP MACRO lm_residuals(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, models := NULL,
    prefix := NULL
) AS TABLE FROM _lm_call('lm_residuals', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'models': models, 'prefix': prefix
});

-- The rows of newdata, with predictions and their intervals.
CREATE OR REPLACE TEMP MACRO lm_predict(
    formula := NULL, data := NULL, newdata := NULL, group_by := NULL, weights := NULL, contrasts := NULL,
    level := 0.95, models := NULL, prefix := NULL, se := NULL, cluster := NULL
) AS TABLE FROM _lm_call('lm_predict', {
    'formula': formula, 'data': data, 'newdata': newdata, 'group_by': group_by, 'weights': weights,
    'contrasts': contrasts, 'level': level, 'models': models, 'prefix': prefix, 'se': se, 'cluster': cluster
});

-- One row for each cell of the model matrix.
CREATE OR REPLACE TEMP MACRO lm_model_matrix(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, models := NULL,
    prefix := NULL
) AS TABLE FROM _lm_call('lm_model_matrix', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'models': models, 'prefix': prefix
});

-- The fit of each row's window, one row for each coefficient.
CREATE OR REPLACE TEMP MACRO lm_rolling(
    formula := NULL, data := NULL, order_by := NULL, span := NULL, min_obs := NULL, group_by := NULL,
    weights := NULL, contrasts := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_rolling', {
    'formula': formula, 'data': data, 'order_by': order_by, 'span': span::VARCHAR, 'min_obs': min_obs,
    'group_by': group_by, 'weights': weights, 'contrasts': contrasts, 'prefix': prefix
});
