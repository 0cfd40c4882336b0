-- Tables with rows for each input row.

-- The input rows, with fitted values, residuals and diagnostics.
CREATE OR REPLACE TEMP MACRO lm_residuals(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, prefix := NULL
) AS TABLE FROM query(_lm_plan('lm_residuals', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'prefix': prefix
}, _lm_caller()));
