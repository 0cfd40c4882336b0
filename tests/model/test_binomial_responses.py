"""cbind() and an ENUM as the response of a binomial family. The expected values are R's."""

import duckdb
import pandas as pd
import pytest
from reference import close, numbers

import duckdb_lm


@pytest.fixture(autouse=True)
def rows(feed, con):
    con.execute("""
        CREATE TABLE d AS
        SELECT if(i % 11 = 3, NULL, sin(i)) AS x, i * i % 5 AS won, i * 7 % 4 AS lost, 1 + i % 3 / 2 AS w,
               if(won > lost, 'up', 'down') AS move
        FROM range(60) AS r(i)""")


@pytest.mark.parametrize(
    ("weights", "coefficients", "summary"),
    [
        (
            None,
            [[0.265239990446, 0.147838310524], [0.101164099427, 0.206962448398]],
            [51, 77.35143582164, 77.59049953688, 141.086104544475],
        ),
        (
            "w",
            [[0.272264873256, 0.121224947699], [0.238784067070, 0.171369566094]],
            [51, 114.667299189417, 116.617289066178, 207.458372057453],
        ),
    ],
)
def test_cbind_has_the_successes_and_failures(con, weights, coefficients, summary):
    rows = "SELECT won, lost, x, w FROM d" if weights else "SELECT won, lost, x FROM d"
    fit = duckdb_lm.glm("cbind(won, lost) ~ .", rows, "binomial", weights=weights, con=con)
    close(fit.coefficients().project("estimate, std_error").fetchall(), coefficients, 1e-7)
    close(fit.summary().project("n_obs, deviance, null_deviance, aic").fetchall(), summary)
    close(fit.residuals().aggregate("sum(deviance_residual ^ 2)").fetchall(), summary[1])
    close(fit.compare("cbind(won, lost) ~ 1").project("deviance").fetchall(), summary[1:3])
    assert len(fit.predict("SELECT 0.5 AS x").filter("predicted > 0").fetchall()) == 1


def test_a_negative_or_infinite_count_spoils_only_its_group(con):
    rows = "SELECT x, g, won, CASE WHEN won = 4 AND g = 1 THEN -4 WHEN won = 4 AND g = 2 THEN 'inf'::DOUBLE ELSE lost END AS lost FROM d, range(3) AS r(g)"
    found = con.execute(
        "SELECT fit_status FROM glm_summary('cbind(won, lost) ~ x', ?, 'binomial', group_by := 'g')", [rows]
    )
    assert found.fetchall() == [("ok",), ("bad_response",), ("non_finite",)]


@pytest.mark.parametrize(("levels", "sign"), [(["down", "up"], 1), (["up", "down"], -1)])
def test_the_first_level_of_an_enum_is_failure(con, levels, sign):
    expected = sign * numbers(con, "SELECT estimate FROM glm('won > lost ~ x', 'd', 'binomial')")
    con.execute(f"CREATE TABLE e AS SELECT x, move::ENUM{tuple(levels)} AS move FROM d")
    close(numbers(con, "SELECT estimate FROM glm('move ~ x', 'e', 'quasibinomial')"), expected)
    frame = con.table("d").df().astype({"move": pd.CategoricalDtype(levels)})
    fit = duckdb_lm.glm("move ~ x", frame, "binomial", con=con)
    close(list(fit.coef.values()), expected)
    with pytest.raises(duckdb_lm.LmError, match="what success is"):
        fit.residuals(frame.assign(move=frame.move.cat.reorder_categories(levels[::-1])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("glm('cbind(won, lost, w) ~ x', 'd', 'binomial')", "two counts"),
        ("glm('cbind(won, move) ~ x', 'd', 'binomial')", "a count must be a number"),
        ("glm('cbind(won, lost) ~ x', 'd', 'poisson')", "family := 'binomial'"),
        ("lm('cbind(won, lost) ~ x', 'd')", r"\['won ~ x', 'lost ~ x'\]"),
        ("glm('m ~ x', 'three', 'binomial')", "ENUM of 3 levels.*m = 'up'"),
        ("lm('m ~ x', 'three')", "must be a number.*m = 'up'"),
    ],
)
def test_refusals(con, call, message):
    con.execute("CREATE TABLE three AS SELECT x, move::ENUM('down', 'flat', 'up') AS m FROM d")
    with pytest.raises(duckdb.InvalidInputException, match=message):
        con.execute(f"FROM {call}").fetchall()
