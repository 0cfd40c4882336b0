"""Compiles every kernel into the cache, by running small fits that between them reach all."""

from .errors import LmError
from .extension.driver import Copies
from .extension.registration import connect
from .kernels import cache
from .kernels.shortcut import shortcut_address
from .python.model import lm

_WIDE = 20  # columns: more than the kernels for narrow models take
_ROWS = f"""
CREATE TABLE t AS
SELECT i, sin(i) AS x, cos(3 * i) + sin(i) AS y, 1 + i % 3 AS w, 'level ' || i % 4 AS f, i % 5 AS k, i % 7 AS g,
    i // 10 AS id, hash(i) % 3000 AS scattered, DATE '2024-01-01' + i::INTEGER AS day, if(i % 9 > 0, x, NULL) AS gaps,
    {", ".join(f"sin({j + 2} * i) AS x{j}" for j in range(_WIDE))}
FROM range(6000) AS r(i)
"""
_MODELS = [
    "'y ~ x + f', 't'",
    "'y ~ poly(x, 2) + gaps * f + factor(k)', 't', weights := 'w', group_by := 'g'",
    "'y ~ x + f | id', 't'",
    "'y ~ x + f', 't', group_by := 'scattered'",
    f"'y ~ f + {' + '.join(f'x{j}' for j in range(_WIDE))}', 't'",
]
_CALLS = [
    "lm({})",
    "lm({}, se := 'HC3')",
    "lm({}, cluster := 'id')",
    "lm_summary({})",
    "lm_anova({}, type := 2)",
    "lm_vcov({})",
    "lm_vif({})",
    "lm_residuals({})",
    "lm_predict({}, newdata := 't')",
]
_OTHERS = [
    "FROM lm_pairs('y ~ x + f', 't', 'f')",
    "FROM lm_means('y ~ x * f', 't', 'f', group_by := 'g')",
    "FROM lm('y ~ x', 'SELECT i AS x, sin(i) AS y FROM range(100000) AS r(i)', se := 'HC1')",
    "FROM lm_predict('y ~ x + f', 't', se := 'HC1')",
    "FROM lm('y ~ x + f | id + k + g', 't', weights := 'w', cluster := 'id')",
    "FROM lm_residuals('y ~ x | id + k', 't', group_by := 'g')",
    "FROM lm('y ~ f | id + k | x ~ x0 + x1', 't', se := 'HC1')",
    "FROM lm_predict('y ~ f | x ~ x0', 't')",
    "FROM lm('y ~ x', 't', cluster := ['id', 'g'])",
    "FROM lm('y ~ x', 't', se := 'HAC', order_by := 'day')",
    "FROM lm_checks('y ~ x | id', 't', order_by := 'i')",
    "FROM lm_checks('y ~ f | x ~ x0 + x1', 't', se := 'HC1')",
    "FROM lm_cv(['y ~ x', 'y ~ x * f | id'], 't', folds := 'k', weights := 'w')",
    "FROM lm_cv('y ~ x', 't')",
    "FROM lm_effects('y ~ x * f | id', 't')",
    "FROM lm_qr('y ~ x + f', 't')",
    "FROM glm_summary('y > 0 ~ x + f', 't', 'binomial', group_by := 'g')",
    "FROM glm('w ~ x', 't', 'poisson', weights := 'w', se := 'HC1')",
    "FROM glm_residuals('w ~ x', 't', 'gamma')",
    "FROM lm_predict('y ~ ns(x, 3) + bs(x0, 4)', 't', group_by := 'g')",
    "FROM lm('y ~ ns(x, 3)', 'SELECT sin(i) AS x, cos(i) AS y FROM range(1100000) AS r(i)')",
    "FROM lm_hypothesis('y ~ x + f', 't', 'x = 1')",
    "FROM lm_compare(['y ~ x', 'y ~ x + f'], 't')",
    "FROM lm_model_matrix('y ~ x * f', 't')",
    "FROM lm_rolling('y ~ x + f', 't', order_by := 'i', span := 50)",
    "FROM lm_rolling('y ~ x', 't', order_by := 'day', span := INTERVAL 90 DAYS, group_by := 'g', weights := 'w')",
    "FROM lm_rolling('y ~ x', 't', order_by := 'i')",
    "FROM lm('y ~ factor(i % 37) + factor(i % 41) + factor(i % 43) + x', 't')",
    "CREATE TABLE fits AS FROM lm_fit('y ~ x * f', 't', group_by := ['g', 'k'])",
    "FROM lm(models := 'fits')",
    "FROM lm_merge('fits', group_by := 'g')",
    "CREATE TABLE panels AS FROM lm_fit('y ~ x | id + k', 't', group_by := 'g', cluster := 'id')",
    "FROM lm_predict('y ~ x | id + k', newdata := 't', models := 'panels', group_by := 'g')",
]


def compile_all() -> None:
    shortcut_address()  # only a long scan would reach it
    Copies.always_merges = True
    try:
        _run_all()
    finally:
        Copies.always_merges = False
    if cache.unsaved:
        raise LmError(
            f"The compiled code could not be saved: {cache.unsaved[0]}. Set NUMBA_CACHE_DIR to a folder that can be "
            "written, both now and when the code runs."
        )


def _run_all() -> None:
    with connect() as con:
        con.execute("SET enable_progress_bar = false")
        con.execute("SET table_function_identifier_conversion = 'DISABLE_IMPLICIT_STRING'")
        con.execute(_ROWS)
        for sql in [f"FROM {call.format(model)}" for model in _MODELS for call in _CALLS] + _OTHERS:
            con.execute(sql).fetchall()
        for formula in ("y ~ x * f", "y ~ x | id"):
            fit = lm(formula, "t", con=con)
            fit.residuals().to_arrow_table()
            fit.update("t").coefficients().to_arrow_table()
        lm("y ~ x + f", con.table("t").to_arrow_table(), se="HC1", con=con)  # passes over a frame compare their rows
        lm("y ~ x * f", "t", con=con).model_matrix().to_arrow_table()
