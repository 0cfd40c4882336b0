"""What a formula means on the caller's connection, for connections in other processes to follow."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import duckdb

from ..binding.builtins import is_of_the_session
from ..binding.quoting import identifier, literal
from ..errors import LmError, shorten
from ..formula.sqltext import Tree, parse_tree, subtrees
from ..python.data import Connection

# The settings that change an expression's value, or the values that are read from a file or a frame.
_SETTINGS = (
    "TimeZone",
    "Calendar",
    "default_collation",
    "default_order",
    "default_null_order",
    "integer_division",
    "ieee_floating_point_ops",
    "disable_timestamptz_casts",
    "dialect_compatibility_mode",
    "order_by_non_integer_literal",
    "preserve_identifier_case",
    "scalar_subquery_error_on_multiple_rows",
    "binary_as_string",
    "parquet_can_have_nan",
    "enable_geoparquet_conversion",
    "json_geometry_format",
    "ignore_unknown_crs",
    "pandas_analyze_sample",
)
_STATEFUL = ("ago", "nextval", "currval")  # like the environment's own functions, these differ between connections


@dataclass(frozen=True)
class Environment:
    statements: tuple[str, ...]

    def connect(self, config: Mapping[str, Any]) -> Connection:
        con = duckdb.connect(config=dict(config))
        for statement in self.statements:
            con.execute(statement)
        return con


def environment_of(con: Connection, expressions: tuple[str, ...], columns: list[str]) -> Environment:
    """Refuses expressions that use anything of `con` that another connection cannot be given."""
    nodes = [node for sql in expressions for node in subtrees(parse_tree(sql))]
    _check_portable(nodes, columns, con)
    settings = con.execute("SELECT name, value FROM duckdb_settings() WHERE list_contains(?, name)", [list(_SETTINGS)])
    statements = [f"SET {name} = {literal(value)}" for name, value in settings.fetchall() if value]
    if any(node.get("function_name", "").lower() == "getvariable" for node in nodes):
        statements += _variables(con)
    return Environment(tuple(statements))


def refusal(reason: str) -> LmError:
    return LmError(
        f"Dask's workers have connections of their own, and {reason}. "
        "Write its definition or its value in the formula, or compute a column first."
    )


def _check_portable(nodes: list[Tree], columns: list[str], con: Connection) -> None:
    if not nodes:
        return
    own = con.execute("SELECT lower(function_name) FROM duckdb_functions() WHERE NOT internal").fetchall()
    for node in nodes:
        if node.get("type") == "BASE_TABLE":
            raise refusal(f"cannot see the table {shorten(node['table_name'])}")
        function = node.get("function_name", "").lower()
        if (function,) in own and node.get("catalog") != "system":
            raise refusal(f"do not have your macro or function {shorten(function)}()")
        is_age_today = function == "age" and len(node["arguments"]) == 1
        word = ".".join(node.get("column_names", [])).lower()  # current_date is parsed as a column
        name = function or ("" if word in map(str.lower, columns) else word)
        if is_age_today or is_of_the_session(name) or name in _STATEFUL:
            raise refusal(f"would each have their own value of {shorten(name)}")


def _variables(con: Connection) -> list[str]:
    statements = []
    for name, sql_type in con.execute("SELECT name, type FROM duckdb_variables()").fetchall():
        variable = f"system.main.getvariable({literal(name)})"
        [(text,)] = con.execute(f"SELECT CAST({variable} AS VARCHAR)").fetchall()
        value = "NULL" if text is None else literal(text)
        if sql_type != '"NULL"':
            value = f"TRY_CAST({value} AS {sql_type})"
        [(is_kept,)] = con.execute(f"SELECT {value} IS NOT DISTINCT FROM {variable}").fetchall()
        if not is_kept:
            raise refusal(f"cannot be sent the variable {shorten(name)}, whose type is {shorten(sql_type)}")
        statements.append(f"SET VARIABLE {identifier(name)} = {value}")
    return statements
