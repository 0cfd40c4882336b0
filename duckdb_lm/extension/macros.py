"""The macros that users call: the SQL in `sql/`, with each function's arguments from the catalog."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from string import Template

import duckdb

from ..catalog.arguments import ARGUMENTS
from ..catalog.functions import FUNCTIONS, Function


@dataclass(frozen=True)
class Macro:
    name: str
    parameters: tuple[str, ...]  # each is NULL by default
    body: str
    is_table: bool = False
    description: str = ""
    example: str = ""


@cache
def _sql(name: str) -> str:
    """Without its comments, which DuckDB would parse for every function of every database."""
    package = Path(__file__).parents[1]
    folder = package / "sql" if (package / "sql").is_dir() else package.parent / "sql"  # a wheel, or a checkout
    lines = (folder / f"{name}.sql").read_text(encoding="utf-8").splitlines()
    return " ".join(line for line in map(str.strip, lines) if not line.startswith("--"))


def _macro_of(function: Function) -> Macro:
    fields = (
        f"'{name}': \"{name}\"" + ("::VARCHAR" if ARGUMENTS[name].is_passed_as_text else "")
        for name in function.arguments
    )
    body = Template(_sql("call")).substitute(function=f"'{function.name}'", given="{" + ", ".join(fields) + "}")
    return Macro(function.name, function.arguments, body, True, function.description, f"FROM {function.example}")


def macros(session: str) -> list[Macro]:
    """Each comes after those that it uses. `session` is the name of the `Session` that their calls belong to."""
    feeds = "Which feed read the rows of each call in the last query that fitted a model, and why."
    return [
        Macro("_lm_session", (), f"'{session}'"),
        Macro("_lm_caller", (), _sql("caller")),
        Macro("_lm_unbound", ("_lm_given",), "0"),
        Macro("lm_last_feed", (), _sql("last_feed"), True, feeds, "FROM lm_last_feed()"),
        *map(_macro_of, FUNCTIONS.values()),
    ]


def binds(con: duckdb.DuckDBPyConnection, call: str) -> bool:
    [(plan,)] = con.execute(f"SELECT system.main.json_serialize_plan('SELECT {call}')::VARCHAR").fetchall()
    return bool(json.loads(plan).get("error_type") != "catalog")
