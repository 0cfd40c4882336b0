"""Asks whether a connection has a function, without a failing query, which would abort an open transaction."""

import json

import duckdb


def binds(con: duckdb.DuckDBPyConnection, call: str) -> bool:
    [(plan,)] = con.execute(f"SELECT system.main.json_serialize_plan('SELECT {call}')::VARCHAR").fetchall()
    return bool(json.loads(plan).get("error_type") != "catalog")
