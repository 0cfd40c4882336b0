"""A dbt-duckdb plugin. In profiles.yml: `plugins: [{module: duckdb_lm.integrations.dbt}]`."""

import duckdb
from dbt.adapters.duckdb.plugins import BasePlugin

from ..extension.registration import register


class Plugin(BasePlugin):
    def configure_cursor(self, cursor: duckdb.DuckDBPyConnection) -> None:
        """dbt runs every model on a cursor, and holds that cursor for as long as it is in use."""
        register(cursor)
