-- Tables with rows for each model.

-- One row for each coefficient.
CREATE OR REPLACE TEMP MACRO lm(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, level := 0.95,
    se := NULL, cluster := NULL, models := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'level': level, 'se': se, 'cluster': cluster, 'models': models, 'prefix': prefix
});

-- One row for each model.
CREATE OR REPLACE TEMP MACRO lm_summary(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, models := NULL,
    prefix := NULL, se := NULL, cluster := NULL
) AS TABLE FROM _lm_call('lm_summary', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'models': models, 'prefix': prefix, 'se': se, 'cluster': cluster
});

-- One row for each term, then the residuals.
CREATE OR REPLACE TEMP MACRO lm_anova(
    formula := NULL, data := NULL, type := 1, group_by := NULL, weights := NULL, contrasts := NULL,
    models := NULL, prefix := NULL, se := NULL, cluster := NULL
) AS TABLE FROM _lm_call('lm_anova', {
    'formula': formula, 'data': data, 'type': type, 'group_by': group_by, 'weights': weights,
    'contrasts': contrasts, 'models': models, 'prefix': prefix, 'se': se, 'cluster': cluster
});

-- One row for each pair of coefficients.
CREATE OR REPLACE TEMP MACRO lm_vcov(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, se := NULL,
    cluster := NULL, models := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_vcov', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'se': se, 'cluster': cluster, 'models': models, 'prefix': prefix
});

-- Generalised variance inflation, one row for each term.
CREATE OR REPLACE TEMP MACRO lm_vif(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, models := NULL,
    prefix := NULL
) AS TABLE FROM _lm_call('lm_vif', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'models': models, 'prefix': prefix
});
