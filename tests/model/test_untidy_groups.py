"""Separated levels, nested means and entangled factors, in groups with missing values, against other computations."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from reference import close, numbers


@pytest.fixture
def groups(con):
    """Each group's complete rows. In group 0 the level c has no events."""
    con.execute("""
        CREATE TABLE t AS
        SELECT i % 2 AS g, if(i % 13 = 0, NULL, sin(i)) AS x, ['a', 'b', 'c'][1 + i % 3] AS f,
               if(i % 17 = 0, NULL, (i * i // 7) % 7) AS subject, if(subject < 2, 'p', 'q') AS arm,
               i // 2 % 5 AS age, i // 11 % 6 AS year, year - age AS cohort,
               if(g = 0 AND f = 'c', 0, i * i % 5) AS events, if(i % 19 = 0, NULL, cos(i * i) + i % 7) AS y
        FROM range(400) AS r(i)""")
    return lambda *columns: [rows for _, rows in con.table("t").df().dropna(subset=list(columns)).groupby("g")]


def test_separated_levels(con, groups):
    call = "'events ~ x + f', 't', 'poisson', group_by := 'g'"
    for g, rows in enumerate(groups("x")):
        kept = rows[(rows.f != "c") | (g == 1)]
        design = np.column_stack([np.ones(len(kept)), kept.x, pd.get_dummies(kept.f, drop_first=True)]).astype(float)
        fit = sm.GLM(kept.events.astype(float), design, sm.families.Poisson()).fit(tol=1e-12)
        found = numbers(con, f"SELECT estimate, std_error FROM glm({call}) WHERE g = {g} AND estimate IS NOT NULL")
        close(found, np.column_stack([fit.params, fit.bse]), 1e-6)
        found = numbers(con, f"SELECT n_dropped, deviance, null_deviance FROM glm_summary({call}) WHERE g = {g}")
        close(found, [200 - len(kept), fit.deviance, fit.null_deviance], 1e-6)


def test_nested_means(con, groups):
    expected = [rows.groupby(["arm", "subject"]).y.mean().groupby("arm").mean() for rows in groups("y", "subject")]
    found = numbers(con, "SELECT estimate FROM lm_means('y ~ arm + factor(subject)', 't', 'arm', group_by := 'g')")
    close(found, np.concatenate(expected).astype(float))


def test_entangled_factors(con, groups):
    call = "lm_summary('y ~ x | age + year + cohort', 't', group_by := 'g')"
    for g, rows in enumerate(groups("x", "y")):
        dummies = [pd.get_dummies(rows[name]) for name in ("age", "year", "cohort")]
        design = np.column_stack([rows.x, *dummies]).astype(float)
        y = rows.y.to_numpy(float)
        beta, _, rank, _ = np.linalg.lstsq(design, y, rcond=1e-9)
        sigma = np.linalg.norm(y - design @ beta) / np.sqrt(len(y) - rank)
        close(numbers(con, f"SELECT df_residual, sigma FROM {call} WHERE g = {g}"), [len(y) - rank, sigma], 1e-7)
