"""The functions beside one another, and through each interface."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from harness import MILLION, Row, agree, best, bounded, column, formula, make, rows_sql, shown, timed_sql

import duckdb_lm

_KEYS = "(hash(i * 4099 - 1) % {})::INT AS g, 'level ' || hash(i * 4099 - 2) % 3 AS f, i".format
_FORMULA = formula(3, " + f")
_FOR_MODELS = {
    "lm_summary": ("", lambda fit: fit.summary()),
    "lm_anova": (", type := 2", lambda fit: fit.anova(2)),
    "lm_vcov": ("", lambda fit: fit.vcov()),
    "lm_vif": ("", lambda fit: fit.vif()),
    "lm_hypothesis": (", ['x1 = x2', 'x3 = 0']", lambda fit: fit.hypothesis(["x1 = x2", "x3 = 0"])),
    "lm_means": (", 'f'", lambda fit: fit.means("f")),
    "lm_pairs": (", 'f'", lambda fit: fit.pairs("f")),
    "lm_compare": ("", lambda fit: fit.compare(formula(2))),
    "lm_fit": ("", lambda fit: fit.models()),
    "lm_wide": ("", lambda fit: fit.wide()),
    "lm_effects": ("", lambda fit: fit.effects()),
    "lm_qr": ("", lambda fit: fit.qr()),
}
_OTHERS = {
    "lm": ("", lambda fit: fit.coefficients()),
    "lm_residuals": ("", lambda fit: fit.residuals().to_arrow_table()),
    "lm_predict": (", newdata := 't'", lambda fit: fit.predict("t").to_arrow_table()),
    "lm_checks": ("", lambda fit: fit.checks()),
    "lm_cv": ("", lambda fit: fit.cv()),
    "lm_sql": ("", lambda fit: fit.sql()),
    "lm_model_matrix": ("", lambda fit: fit.model_matrix()),
    "lm_rolling": (", order_by := 'i', span := 60", lambda fit: fit.rolling("i", 60)),
    "lm_merge": ("", lambda fit: fit.merge(group_by=[])),
}
_FAMILY = ", family := 'quasipoisson'"
_GENERALISED = {
    "glm": (_FAMILY, lambda fit: fit.coefficients()),
    "glm_summary": (_FAMILY, lambda fit: fit.summary()),
    "glm_compare": (_FAMILY, lambda fit: fit.compare(formula(2))),
    "glm_residuals": (_FAMILY, lambda fit: fit.residuals().to_arrow_table()),
    "glm_predict": (f"{_FAMILY}, newdata := 't'", lambda fit: fit.predict("t").to_arrow_table()),
}


def _fitted(name: str, con: Any) -> Any:
    if name in _GENERALISED:
        return duckdb_lm.glm(_FORMULA, "t", "quasipoisson", group_by="g", con=con)
    return duckdb_lm.lm(_FORMULA, "t", group_by="g", con=con)


def _call(name: str, more: str, is_grouped: bool) -> str:
    if name == "lm_merge":
        return f"WITH m AS ({_call('lm_fit', '', is_grouped)}) FROM lm_merge('m')"
    first = f"['{_FORMULA}', '{formula(2)}']" if name.endswith("_compare") else f"'{_FORMULA}'"
    grouping = ", group_by := 'g'" if is_grouped else ""
    return f"FROM {name}({first}, 't'{more}{grouping})"


def beside_lm(con: Any) -> Iterator[Row]:
    calls = [(name, more) for name, (more, _) in _FOR_MODELS.items()] + [("lm_anova", ""), ("lm_anova", ", type := 3")]
    for rows, groups, repeats in ((100, 1, 30), (MILLION, 100, 5), (10 * MILLION, 100_000, 3)):
        make(con, rows, 3, _KEYS(groups))
        base = timed_sql(con, _call("lm", "", groups > 1), repeats)
        slowest, name = max((timed_sql(con, _call(*call, groups > 1), repeats), call[0]) for call in calls)
        what = f"slowest model table over `lm`, {rows:,} rows in {groups:,} group{'s' * (groups > 1)}"
        yield bounded(what, slowest / base, 2, "x", f"`{name}` {shown(slowest)}, `lm` {shown(base)}")
    make(con, 5 * MILLION, 3, _KEYS(1))
    predict, residuals = (
        timed_sql(con, _call(name, _OTHERS[name][0], False)) for name in ("lm_predict", "lm_residuals")
    )
    yield bounded(
        "`lm_predict` over `lm_residuals`, 5M rows",
        predict / residuals,
        1,
        "x",
        f"{shown(predict)}, {shown(residuals)}",
    )


def checking(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 5, "(hash(i * 4099 - 1) % 10)::INT AS fold")
    base = timed_sql(con, f"FROM lm('{formula(5)}', 't')")
    for what, call, limit in (
        ("`lm_checks`", "lm_checks({})", 4),
        ("ten-fold `lm_cv`", "lm_cv({}, folds := 'fold')", 5),
    ):
        taken = timed_sql(con, "FROM " + call.format(f"'{formula(5)}', 't'"))
        yield bounded(f"{what} over `lm`, 10M rows", taken / base, limit, "x", f"{shown(taken)}, {shown(base)}")


def merging(con: Any) -> Iterator[Row]:
    make(con, 100 * MILLION, 5, "(i // 273973)::SMALLINT AS day, (hash(i * 4099 - 1) % 1000)::SMALLINT AS store")
    con.execute(f"CREATE TABLE daily AS FROM lm_fit('{formula(5)}', 't', group_by := ['day', 'store'])")
    refit = timed_sql(con, f"FROM lm('{formula(5)}', 't', group_by := 'store')", 3)
    expected = column(con, "estimate")
    merge = timed_sql(con, "FROM lm_merge('daily', group_by := 'store')")
    con.execute("CREATE OR REPLACE TEMP TABLE result AS FROM lm(models := 'result')")
    agree(column(con, "estimate"), expected, 1e-10)
    what = "merging 365 days of 1,000 stores, over refitting their 100M rows"
    yield bounded(what, merge / refit, 0.1, "x", f"{shown(merge)}, {shown(refit)}")
    yield bounded(
        "a stored model of 5 predictors",
        con.sql("SELECT max(octet_length(fit)) FROM daily").fetchall()[0][0],
        600,
        " bytes",
    )


def interfaces(con: Any) -> Iterator[Row]:
    """200,000 rows in 200 groups, then ten times both. The command's time includes starting Python."""
    times: dict[str, list[list[float]]] = {}
    for rows in (200_000, 2 * MILLION):
        with tempfile.TemporaryDirectory() as folder:
            con.execute(
                f"ATTACH '{folder}/db.duckdb' AS db; USE db; CREATE TABLE t AS {rows_sql(rows, 3, _KEYS(rows // 1000))}"
            )
            con.execute("USE memory; CREATE OR REPLACE TABLE t AS FROM db.t; DETACH db")
            for name, (more, method) in (_FOR_MODELS | _OTHERS | _GENERALISED).items():
                query = _call(name, more, True)
                command = [
                    sys.executable,
                    "-c",
                    "import duckdb_lm.cli as c; exit(c.main())",
                    "--db",
                    f"{folder}/db.duckdb",
                ]
                command.append(f"CREATE TEMP TABLE result AS {query}")
                in_python = best(lambda method=method, name=name: method(_fitted(name, con)), 2)[0]
                in_sql = timed_sql(con, query, 2)
                times.setdefault(name, []).append(
                    [in_sql, in_python, best(lambda run=command: subprocess.run(run, check=True), 1)[0]]
                )
    for name, (small, large) in times.items():
        sql, python, command_line = (f"{shown(a)}, {shown(b)}" for a, b in zip(small, large, strict=True))
        growth = max(b / a for a, b in zip(small, large, strict=True))
        cells = (
            f"`{name}`, 200,000 and 2M rows",
            f"SQL {sql}",
            f"Python {python}; command {command_line}",
            f"{growth:.1f}x",
            "at most 11x",
        )
        yield Row(cells, growth <= 11)


def many_responses(con: Any) -> Iterator[Row]:
    make(con, 5 * MILLION, 5, ", ".join(f"hash(i * 4099 + {10 + k}) / 1e19 + x1 AS y{k}" for k in range(20)))
    formulas = [f"y{k} ~ x1 + x2 + x3 + x4 + x5" for k in range(20)]
    apart = 0.0
    expected = []
    for each in formulas:
        apart += timed_sql(con, f"FROM lm('{each}', 't')")
        expected.extend(column(con, "estimate"))
    together = timed_sql(con, f"FROM lm({formulas}, 't')")
    agree(column(con, "estimate"), expected, 1e-9)
    what = "a list of 20 responses on 5 predictors over 20 calls, 5M rows"
    yield bounded(what, together / apart, 0.25, "x", f"{shown(together)}, {shown(apart)}")


def maps(con: Any) -> Iterator[Row]:
    make(con, 10 * MILLION, 3, _KEYS(MILLION))
    wide, rows = (timed_sql(con, f"FROM {name}('{formula(3)}', 't', group_by := 'g')", 3) for name in ("lm_wide", "lm"))
    yield bounded("`lm_wide` over `lm`, 10M rows in 1M groups", wide / rows, 1.5, "x", f"{shown(wide)}, {shown(rows)}")


WORKLOADS = [beside_lm, checking, many_responses, maps, merging, interfaces]
