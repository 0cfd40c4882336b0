-- Tests of hypotheses, and marginal means.

-- The incremental F test, one row for each formula.
CREATE OR REPLACE TEMP MACRO lm_compare(
    formulas := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_compare', {
    'formula': formulas, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'prefix': prefix
});

-- A test of linear equations in the coefficients, one row for each model.
CREATE OR REPLACE TEMP MACRO lm_hypothesis(
    formula := NULL, data := NULL, hypothesis := NULL, group_by := NULL, weights := NULL, contrasts := NULL,
    level := 0.95, se := NULL, cluster := NULL, models := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_hypothesis', {
    'formula': formula, 'data': data, 'hypothesis': hypothesis, 'group_by': group_by, 'weights': weights,
    'contrasts': contrasts, 'level': level, 'se': se, 'cluster': cluster, 'models': models, 'prefix': prefix
});

-- Estimated marginal means, one row for each combination of levels.
CREATE OR REPLACE TEMP MACRO lm_means(
    formula := NULL, data := NULL, factors := NULL, "at" := NULL, group_by := NULL, weights := NULL,
    contrasts := NULL, level := 0.95, se := NULL, cluster := NULL, models := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_means', {
    'formula': formula, 'data': data, 'factors': factors, 'at': "at", 'group_by': group_by,
    'weights': weights, 'contrasts': contrasts, 'level': level, 'se': se, 'cluster': cluster,
    'models': models, 'prefix': prefix
});

-- Differences of marginal means, one row for each pair of levels.
CREATE OR REPLACE TEMP MACRO lm_pairs(
    formula := NULL, data := NULL, factor := NULL, "within" := NULL, adjust := 'tukey', "at" := NULL,
    group_by := NULL, weights := NULL, contrasts := NULL, level := 0.95, se := NULL, cluster := NULL,
    models := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_pairs', {
    'formula': formula, 'data': data, 'factors': factor, 'within': "within", 'adjust': adjust, 'at': "at",
    'group_by': group_by, 'weights': weights, 'contrasts': contrasts, 'level': level, 'se': se,
    'cluster': cluster, 'models': models, 'prefix': prefix
});
