-- Models as data.

-- Each model's whole state, as a BLOB.
CREATE OR REPLACE TEMP MACRO lm_fit(
    formula := NULL, data := NULL, group_by := NULL, weights := NULL, contrasts := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_fit', {
    'formula': formula, 'data': data, 'group_by': group_by, 'weights': weights, 'contrasts': contrasts,
    'prefix': prefix
});

-- Stored models merged, as if fitted on all their rows together.
CREATE OR REPLACE TEMP MACRO lm_merge(
    models := NULL, group_by := NULL, prefix := NULL
) AS TABLE FROM _lm_call('lm_merge', {
    'models': models, 'group_by': group_by, 'prefix': prefix
});
