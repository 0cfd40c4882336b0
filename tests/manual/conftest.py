import duckdb
import pytest

SETTING = "table_function_identifier_conversion"


@pytest.fixture(autouse=True)
def without_bare_names(monkeypatch):
    """DuckDB has deprecated bare names as arguments, so every database that the manual opens refuses them."""
    connect = duckdb.connect

    def strict(con):
        return con.execute(f"SET GLOBAL {SETTING} = 'DISABLE_IMPLICIT_STRING'")

    monkeypatch.setattr(duckdb, "connect", lambda *args, **options: strict(connect(*args, **options)))
    default = strict(duckdb.default_connection())
    yield
    default.execute(f"RESET GLOBAL {SETTING}")
